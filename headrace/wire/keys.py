"""Encryption and authentication for TCP sockets: CURVE, with both ends' keys derived from the shared secret."""

import hashlib
from contextlib import ExitStack
from functools import cache

import zmq
from zmq.utils import z85


class Keys:
    def __init__(self, secret: str) -> None:
        # scrypt makes it dear to guess a weak secret from a recorded handshake.
        seed = hashlib.scrypt(secret.encode(), salt=b"headrace curve", n=2**14, r=8, p=1, dklen=64)
        self._server_secret, self._client_secret = z85.encode(seed[:32]), z85.encode(seed[32:])
        self.server: bytes = zmq.curve_public(self._server_secret)
        self._client: bytes = zmq.curve_public(self._client_secret)

    def guard_server(self, socket: zmq.Socket[bytes], cleanup: ExitStack) -> None:
        """CURVE alone would admit any client, so a ZAP handler checks its key. It takes the socket's whole context."""
        from zmq.auth.thread import ThreadAuthenticator  # brings asyncio, which runs on one machine do without

        authenticator = ThreadAuthenticator(socket.context)
        authenticator.configure_curve_callback(credentials_provider=self)
        authenticator.start()
        cleanup.callback(authenticator.stop)
        socket.curve_server, socket.curve_secretkey = True, self._server_secret

    def guard_client(self, socket: zmq.Socket[bytes]) -> None:
        socket.curve_serverkey = self.server
        socket.curve_publickey, socket.curve_secretkey = self._client, self._client_secret

    def callback(self, domain: str, client_key: bytes) -> bool:
        """What the ZAP handler asks."""
        return client_key == self._client


keys_from = cache(Keys)
