"""The answering side: an ipc socket in a private folder, or TCP where `network.bind` says so."""

import logging
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import zmq

from headrace.errors import ConfigError
from headrace.network import read_secret
from headrace.runtime import Runtime
from headrace.wire.codec import Codec
from headrace.wire.keys import keys_from
from headrace.wire.messages import BadMessage, Message, Refused

log = logging.getLogger(__name__)

POLL_MILLISECONDS = 500
UNREAD_FACTOR = 4
"""A frame this many times the limit is not even read: ZeroMQ hangs up on it, so we cannot count it."""


def open_socket(context: zmq.Context[Any], kind: int, codec: Codec) -> zmq.Socket[bytes]:
    socket: zmq.Socket[bytes] = context.socket(kind)
    socket.linger = 0
    socket.sndtimeo = POLL_MILLISECONDS  # after a failed handshake, a send would wait for ever
    socket.maxmsgsize = UNREAD_FACTOR * codec.max_bytes
    socket.tcp_keepalive = 1  # or the connection of a vanished machine would stay open for good
    return socket


def count_bad_message(runtime: Runtime, error: BadMessage) -> None:
    runtime.metrics.drop("bad_message")
    log.warning("dropped a message: %.300r", str(error))


def remove_ipc_socket(address: str) -> None:
    """What a killed server has left."""
    if match := re.fullmatch(r"ipc://(/tmp/headrace-\w+)/socket", address):
        shutil.rmtree(match[1], ignore_errors=True)


class Server:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        cleanup = ExitStack()
        runtime.on_close(cleanup.close)
        context = cleanup.enter_context(zmq.Context())
        self._socket = cleanup.enter_context(open_socket(context, zmq.ROUTER, runtime.codec))
        self._key: bytes | None = None
        self._address = self._bind_tcp(cleanup) if runtime.config.network.bind else self._bind_ipc(cleanup)

    def announce(self) -> None:
        self._runtime.update_presence(address=self._address, key=self._key)

    def serve(self, handle: Callable[[bytes, Message], None], waiting_for: str, milliseconds: int) -> bool:
        """Passes one request and its client to `handle`, if one comes in time."""
        with self._runtime.metrics.waiting_for(waiting_for):
            if not self._socket.poll(milliseconds):
                return False
        client, *frames = self._socket.recv_multipart(copy=False)
        try:
            handle(client.bytes, self._runtime.codec.decode([frame.buffer for frame in frames]))
        except BadMessage as error:
            count_bad_message(self._runtime, error)
            self.reply(client.bytes, Message(Refused(reason=str(error)[:300])))
        return True

    def reply(self, client: bytes, message: Message) -> None:
        self._socket.send_multipart([client, *self._runtime.codec.encode(message)])

    def _bind_ipc(self, cleanup: ExitStack) -> str:
        private = tempfile.TemporaryDirectory(prefix="headrace-", dir="/tmp")  # $TMPDIR may not fit an ipc path
        address = f"ipc://{cleanup.enter_context(private)}/socket"
        self._socket.bind(address)
        return address

    def _bind_tcp(self, cleanup: ExitStack) -> str:
        network = self._runtime.config.network
        if secret := read_secret():
            keys = keys_from(secret)
            keys.guard_server(self._socket, cleanup)
            self._key = keys.server
        try:
            self._socket.bind(f"tcp://{network.bind}:{network.port or '*'}")
        except zmq.ZMQError as error:
            raise ConfigError(f"network.port: cannot listen on {network.bind}:{network.port}: {error}") from None
        port = self._socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2]
        return f"tcp://{self._runtime.host}:{port}"
