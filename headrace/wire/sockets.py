"""Requests and replies over ZeroMQ. A client has one request in flight, so no queue can fill."""

import logging
import tempfile
import time
from collections.abc import Callable
from typing import Protocol

import zmq

from headrace.runtime import Runtime
from headrace.store.records import Role
from headrace.wire.messages import BadMessage, Message

log = logging.getLogger(__name__)

POLL_MILLISECONDS = 500
RESEND_SECONDS = 10.0


def _socket(kind: int) -> zmq.Socket[bytes]:
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
    socket.linger = 0
    return socket


class Link(Protocol):
    """A client's line to one server."""

    def send(self, request: Message) -> None: ...

    def receive(self) -> Message:
        """Waits for the reply to the last request."""


class SocketLink:
    """Finds its server in the store. When the server moves or stays silent, sends the request again."""

    def __init__(self, runtime: Runtime, role: Role, index: int) -> None:
        self._runtime, self._role, self._index = runtime, role, index
        self._address: str | None = None
        self._socket = _socket(zmq.DEALER)
        runtime.on_close(lambda: self._socket.close())

    def send(self, request: Message) -> None:
        self._request = request
        self._sent_at = time.monotonic()
        if self._address is None:
            self._address = self._runtime.wait_for(self._role, self._find_server)
            self._socket.connect(self._address)
        self._socket.send_multipart(self._runtime.codec.encode(request))

    def receive(self) -> Message:
        while True:
            with self._runtime.metrics.waiting_for(self._role):
                answered = self._socket.poll(POLL_MILLISECONDS)
            if answered:
                return self._runtime.codec.decode([frame.buffer for frame in self._socket.recv_multipart(copy=False)])
            self._runtime.check_stop()
            if self._find_server() not in (None, self._address) or time.monotonic() - self._sent_at > RESEND_SECONDS:
                # A new socket, so that a late reply to the first attempt is not taken for a later one.
                self._socket.close()
                self._socket, self._address = _socket(zmq.DEALER), None
                self.send(self._request)

    def _find_server(self) -> str | None:
        server = self._runtime.board.services(self._role).get(self._index)
        return server.address if server else None


class Server:
    """Listens on an ipc socket, in a folder that only this user can enter."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        folder = tempfile.TemporaryDirectory(prefix="headrace-", dir="/tmp")  # $TMPDIR may not fit an ipc path
        runtime.on_close(folder.cleanup)
        self.address = f"ipc://{folder.name}/socket"
        self._socket = _socket(zmq.ROUTER)
        runtime.on_close(self._socket.close)
        self._socket.bind(self.address)

    def serve(self, handle: Callable[[bytes, Message], None], waiting_for: str, milliseconds: int) -> bool:
        """Passes one request and its client to `handle`, if one comes in time."""
        with self._runtime.metrics.waiting_for(waiting_for):
            if not self._socket.poll(milliseconds):
                return False
        client, *frames = self._socket.recv_multipart(copy=False)
        try:
            handle(client.bytes, self._runtime.codec.decode([frame.buffer for frame in frames]))
        except BadMessage as error:
            self._runtime.metrics.drop("bad_message")
            log.warning("dropped a message: %s", error)
        return True

    def reply(self, client: bytes, message: Message) -> None:
        self._socket.send_multipart([client, *self._runtime.codec.encode(message)])
