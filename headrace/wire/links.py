"""The asking side. A client has one request in flight, so no queue can fill."""

import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Protocol, TypeVar
from urllib.parse import urlsplit

import zmq

from headrace.errors import ConfigError, RunFailed
from headrace.network import is_local, read_secret
from headrace.runtime import Runtime
from headrace.store.records import Presence, Role
from headrace.wire.keys import keys_from
from headrace.wire.messages import BadMessage, Message, Refused
from headrace.wire.server import POLL_MILLISECONDS, count_bad_message, open_socket

T = TypeVar("T")

RESEND_SECONDS = 8.0


class Link(Protocol):
    """A client's line to one server."""

    def send(self, request: Message) -> None: ...

    def receive(self, read: Callable[[Message], T]) -> T:
        """Waits for a reply to the last request that `read` accepts. It refuses one by raising `BadMessage`."""


class AgentLink:
    """Says in each request which agent it is for. Several can share a link, as long as they take turns."""

    def __init__(self, link: Link, agent: int) -> None:
        self._link, self._agent = link, agent

    def send(self, request: Message) -> None:
        self._link.send(replace(request, agent=self._agent))

    def receive(self, read: Callable[[Message], T]) -> T:
        return self._link.receive(read)


def for_agent(links: Sequence[Link], agent: int) -> Sequence[Link]:
    return [AgentLink(link, agent) for link in links] if agent else links


class SocketLink:
    """Finds its server in the store. When the server is replaced or stays silent, sends the request again."""

    def __init__(self, runtime: Runtime, role: Role, index: int) -> None:
        self._runtime, self._role, self._index = runtime, role, index
        self._socket: zmq.Socket[bytes] | None = None
        runtime.on_close(self._disconnect)

    def send(self, request: Message) -> None:
        self._runtime.check_stop()
        self._request = request
        self._socket = self._socket or self._connect()
        self._sent_at = time.monotonic()
        with suppress(zmq.Again):  # it then counts as unanswered
            self._socket.send_multipart(self._runtime.codec.encode(request))

    def receive(self, read: Callable[[Message], T]) -> T:
        runtime = self._runtime
        while True:
            assert self._socket
            with runtime.metrics.waiting_for(self._role):
                answered = self._socket.poll(POLL_MILLISECONDS)
            if answered:
                try:
                    reply = runtime.codec.decode([part.buffer for part in self._socket.recv_multipart(copy=False)])
                    if isinstance(reply.body, Refused):
                        raise RunFailed(f"the {self._role} refused our {self._request.body.kind}: {reply.body.reason}")
                    return read(reply)
                except BadMessage as error:
                    count_bad_message(runtime, error)
            runtime.check_stop()
            server = self._find_server()
            if (server and server.instance != self._instance) or time.monotonic() - self._sent_at > RESEND_SECONDS:
                self._disconnect()  # so that a late reply to the first attempt is not taken for a later one
                self.send(self._request)

    def _find_server(self) -> Presence | None:
        server = self._runtime.board.service(self._role, self._index)
        return server if server and server.address else None

    def _connect(self) -> zmq.Socket[bytes]:
        server = self._runtime.wait_for(self._role, self._find_server)
        assert server.address
        secret, host = read_secret(), urlsplit(server.address).hostname
        keys = keys_from(secret) if secret and host else None
        if (server.key or not is_local(host)) and not (keys and keys.server == server.key):
            raise ConfigError(f"HEADRACE_SECRET: is missing or differs from that of the {self._role} on {server.host}")
        if not host and server.host != socket.gethostname():
            raise ConfigError(f"network.bind: the {self._role} on {server.host} needs it, to be reached from here")
        line = open_socket(zmq.Context.instance(), zmq.DEALER, self._runtime.codec)
        if keys and server.key:
            keys.guard_client(line)
        line.connect(server.address)
        self._instance = server.instance
        return line

    def _disconnect(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
