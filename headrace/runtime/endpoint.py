"""A service's HTTP port: /metrics and /health. It needs no secret, and changes nothing."""

import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from headrace.errors import ConfigError
from headrace.metrics import Metrics
from headrace.runtime.pulse import Pulse


def serve_http(host: str, port: int, metrics: Metrics, pulse: Pulse) -> ThreadingHTTPServer:

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    self._answer(HTTPStatus.OK, generate_latest(metrics))
                case "/health" if pulse.healthy:
                    self._answer(HTTPStatus.OK, b"ok\n")
                case "/health":
                    self._answer(HTTPStatus.SERVICE_UNAVAILABLE, b"the service's loop is stuck\n")
                case _:
                    self._answer(HTTPStatus.NOT_FOUND, b"there is only /metrics and /health\n")

        def _answer(self, status: HTTPStatus, body: bytes) -> None:
            with suppress(ConnectionError):  # the asker gave up
                self.send_response(status)
                self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise ConfigError(f"network.bind, log.metrics_port: cannot listen on {host}:{port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
    return server
