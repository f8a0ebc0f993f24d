"""A TCP relay on loopback that records what passes, or silently loses it."""

import select
import socket
import threading
from contextlib import ExitStack


class Tap:
    def __init__(self, target_port):
        self.heard = bytearray()
        self.losing, self.losses = False, 0
        self._target, self._closed = ("127.0.0.1", target_port), False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._thread = threading.Thread(target=self._relay, daemon=True)
        self._thread.start()

    def close(self):
        self._closed = True
        self._thread.join()

    def _relay(self):
        """A connection that has lost bytes stays open, and carries nothing more."""
        peers = {}
        with self._listener, ExitStack() as sockets:
            while not self._closed:
                for source in select.select([self._listener, *peers], [], [], 0.05)[0]:
                    if source is self._listener:
                        near = sockets.enter_context(source.accept()[0])
                        far = sockets.enter_context(socket.create_connection(self._target))
                        peers |= {near: far, far: near}
                    elif source in peers and not self._forward(source, peers[source]):
                        del peers[peers.pop(source)]

    def _forward(self, source, destination):
        try:
            data = source.recv(1 << 16)
            self.losses += bool(data and self.losing)
            if data and not self.losing:
                self.heard += data
                destination.sendall(data)
                return True
        except ConnectionError:
            pass
        return False
