"""The Socket.IO server, on a thread of its own: who may connect, and which run each connection talks to."""

import asyncio
import hmac
import json
import logging
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import socketio
from aiohttp import web
from pydantic_core import from_json

from headrace.config.gateway import GatewaySettings
from headrace.config.projects import Request
from headrace.config.validation import validate
from headrace.errors import ConfigError
from headrace.runtime import Pulse
from headrace.services.gateway.clients import Seat
from headrace.services.gateway.core import Gateway
from headrace.services.gateway.protocol import Answer, Refusal, as_error

log = logging.getLogger(__name__)

PING_SECONDS, PONG_SECONDS = 10, 20
TOKEN_SECONDS = 3.0
"""A connection has between this and twice as long to show its token."""
MOST_UNREAD_ANSWERS = 10_000
UNREADABLE = "\0unreadable"


class Joined(NamedTuple):
    gateway: Gateway
    seat: Seat
    answer: Answer


Admit = Callable[[Request, Seat | None], Joined]
"""Finds a request's run, and may take seconds to start it. The seat is the one that the connection will give up."""


@dataclass
class Connection:
    joined: Joined | None = None
    is_joining: bool = False

    def leave(self) -> None:
        if self.joined:
            self.joined.gateway.leave(self.joined.seat)


class Server:
    def __init__(self, settings: GatewaySettings, host: str, token: str, admit: Admit, pulse: Pulse) -> None:
        self._settings, self._token, self._admit, self._pulse = settings, token.encode(), admit, pulse
        self._connections: dict[str, Connection] = {}
        self._joining = ThreadPoolExecutor(settings.max_connections, "session")
        self._server = server = socketio.AsyncServer(
            async_mode="aiohttp",
            serializer=_packet_class(settings.max_message_bytes),
            max_http_buffer_size=2 * settings.max_message_bytes,
            cors_allowed_origins=self._is_welcome,
            ping_interval=PING_SECONDS,
            ping_timeout=PONG_SECONDS,
            engineio_logger=_silent_logger(),  # it would log strangers' text as it comes
        )
        server.on("connect", self._connect)
        server.on("disconnect", self._disconnect)
        server.on("*", self._answer)
        tls = _tls(settings)
        try:
            listener = socket.create_server((host, settings.port), backlog=1024)
        except OSError as error:
            raise ConfigError(f"port: cannot listen on {host}:{settings.port}: {error.strerror}") from None
        self.url = f"{'https' if tls else 'http'}://{host}:{listener.getsockname()[1]}"
        self._closing = threading.Event()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(listener, tls)], name="clients", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    async def _serve(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        @web.middleware
        async def limit(request: web.Request, handler: Callable[[web.Request], Awaitable[Any]]) -> Any:
            if "sid" not in request.query and len(self._server.eio.sockets) >= 2 * self._settings.max_connections:
                raise web.HTTPServiceUnavailable(text="too many connections")
            return await handler(request)

        app = web.Application(middlewares=[limit])
        self._server.attach(app)
        runner = web.AppRunner(app, access_log=None, logger=_silent_logger(), shutdown_timeout=0.05)
        await runner.setup()
        await web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start()
        strangers: set[str] = set()
        while not await asyncio.to_thread(self._closing.wait, TOKEN_SECONDS):
            strangers = await self._sweep(strangers)
        await runner.cleanup()

    async def _sweep(self, earlier: set[str]) -> set[str]:
        """Hangs up on those that have shown no token since the last sweep, and those that never read their answers."""
        lines = dict(self._server.eio.sockets)
        strangers = {key for key in lines if self._server.manager.sid_from_eio_sid(key, "/") not in self._connections}
        for key, line in lines.items():
            if (key in strangers and key in earlier) or line.queue.qsize() > MOST_UNREAD_ANSWERS:
                await line.close(wait=False)
                self._server.eio.sockets.pop(key, None)
        return strangers

    def _is_welcome(self, origin: str | None, request: dict[str, Any]) -> bool:
        """Clients that are no browsers send no origin, or ours."""
        is_ours = origin is not None and origin.partition("://")[2] == request.get("HTTP_HOST")
        return is_ours or bool({origin, "*"} & set(self._settings.origins))

    async def _connect(self, sid: str, _: object, auth: Any) -> None:
        token = auth.get("token") if isinstance(auth, dict) else None
        if not isinstance(token, str) or not hmac.compare_digest(token.encode(errors="replace"), self._token):
            raise socketio.exceptions.ConnectionRefusedError("token: is missing or wrong; connect with auth: {token}")
        if len(self._connections) >= (most := self._settings.max_connections):
            raise socketio.exceptions.ConnectionRefusedError(f"the gateway has its {most} connections")
        self._connections[sid] = Connection()

    async def _disconnect(self, sid: str, _: object) -> None:
        if connection := self._connections.pop(sid, None):
            connection.leave()

    async def _answer(self, event: Any, sid: str, *arguments: Any) -> Answer:
        connection, payload = self._connections.get(sid), arguments[0] if arguments else None
        try:
            if event == UNREADABLE or len(arguments) > 1:
                raise ConfigError(f"the message {payload if event == UNREADABLE else 'has more than one payload'}")
            if not connection or self._pulse.stopping:
                raise Refusal("stopping", "the gateway is stopping")
            if connection.is_joining:
                raise Refusal("no_session", "wait for the answer to session")
            if event == "session":
                return await self._join(sid, connection, payload)
            if not connection.joined:
                raise Refusal("no_session", "send session first")
            return connection.joined.gateway.answer(connection.joined.seat, str(event), payload)
        except ConfigError as error:
            return as_error(error)
        except Exception:
            log.exception("answering %.40r failed", event)
            return as_error(ConfigError("the gateway failed on this event; its log has the cause"))

    async def _join(self, sid: str, connection: Connection, payload: Any) -> Answer:
        """A session that is refused leaves the one before as it was."""
        seat, connection.is_joining = connection.joined and connection.joined.seat, True
        try:
            joined = await asyncio.wrap_future(
                self._joining.submit(lambda: self._admit(validate(Request, payload), seat))
            )
        finally:
            connection.is_joining = False
        connection.leave()
        connection.joined = joined
        if sid not in self._connections:
            connection.leave()
        return joined.answer


def _packet_class(most_bytes: int) -> type:
    """With which an event that cannot be read still gets an answer."""

    def loads(text: str) -> Any:
        try:
            return from_json(text) if len(text) <= most_bytes else [UNREADABLE, f"is over {most_bytes} bytes"]
        except (ValueError, TypeError):
            return [UNREADABLE, "is no JSON, or is nested too deeply"]

    return type("Packet", (socketio.packet.Packet,), {"json": SimpleNamespace(loads=loads, dumps=json.dumps)})


def _silent_logger() -> logging.Logger:
    return logging.Logger("silent", logging.CRITICAL)


def _tls(settings: GatewaySettings) -> ssl.SSLContext | None:
    if not settings.certificate and not settings.key:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.certificate or "", settings.key, password="")
    except OSError as error:
        raise ConfigError(
            f"certificate, key: {settings.certificate} and {settings.key} are no matching PEM files: {error}"
        ) from None
    return context
