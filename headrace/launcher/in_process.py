"""Stands in for a socket, between services that share a process."""

from collections.abc import Callable
from typing import TypeVar

from headrace.wire.messages import Message

T = TypeVar("T")


class DirectLink:
    def __init__(self, handle: Callable[[Message], Message]) -> None:
        self._handle = handle

    def send(self, request: Message) -> None:
        self._reply = self._handle(request)

    def receive(self, read: Callable[[Message], T]) -> T:
        return read(self._reply)
