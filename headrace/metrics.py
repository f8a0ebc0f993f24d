"""A service's Prometheus endpoint, and the metrics that every service has. docs/metrics.md defines them all."""

import time
from collections.abc import Sequence

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    start_http_server,
)

from headrace.errors import ConfigError

HOST = "127.0.0.1"

disable_created_metrics()


class Stopwatch:
    """Adds the time spent inside it to a counter."""

    def __init__(self, counter: Counter) -> None:
        self._counter = counter

    def __enter__(self) -> None:
        self._start = time.perf_counter()

    def __exit__(self, *exception: object) -> None:
        self._counter.inc(time.perf_counter() - self._start)


class Metrics:
    def __init__(self, role: str) -> None:
        self.registry = CollectorRegistry()
        self._role = role
        ProcessCollector(namespace="headrace", registry=self.registry)
        self.gauge("service_info", "Always 1; names this endpoint's role", "role").labels(role).set(1)
        self._phases = self.counter("phase_seconds", "Time spent working", "role", "phase")
        self._waits = self.counter("wait_seconds", "Time spent waiting, and for whom", "role", "waiting_for")
        self._drops = self.counter("dropped", "Messages and gradients set aside", "role", "reason")
        self._stopwatches: dict[tuple[Counter, str], Stopwatch] = {}

    def serve(self, port: int) -> str:
        """Serves until the process ends, and returns the URL."""
        try:
            server, _ = start_http_server(port, HOST, self.registry)
        except OSError as error:
            raise ConfigError(f"log.metrics_port: cannot listen on {port}: {error.strerror}") from None
        return f"http://{HOST}:{server.server_port}/metrics"

    def counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"headrace_{name}", description, labels, registry=self.registry)

    def gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"headrace_{name}", description, labels, registry=self.registry)

    def histogram(self, name: str, description: str, buckets: Sequence[float]) -> Histogram:
        return Histogram(f"headrace_{name}", description, buckets=buckets, registry=self.registry)

    def phase(self, name: str) -> Stopwatch:
        return self._stopwatch(self._phases, name)

    def waiting_for(self, whom: str) -> Stopwatch:
        return self._stopwatch(self._waits, whom)

    def drop(self, reason: str) -> None:
        self._drops.labels(self._role, reason).inc()

    def _stopwatch(self, counter: Counter, label: str) -> Stopwatch:
        if (counter, label) not in self._stopwatches:
            self._stopwatches[counter, label] = Stopwatch(counter.labels(self._role, label))
        return self._stopwatches[counter, label]
