"""A service's Prometheus metrics, and those that every service has. docs/metrics.md defines them all."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

DropReason = Literal[
    "stale",
    "non_finite",
    "old_incarnation",
    "round_abandoned",
    "evaluation_skipped",
    "duplicate",
    "bad_message",
    "env_fault",
    "queue_overflow",
]

disable_created_metrics()


class Stopwatch:
    """Adds up the time spent inside it."""

    seconds = 0.0

    def __enter__(self) -> None:
        self._start = time.perf_counter()

    def __exit__(self, *exception: object) -> None:
        self.seconds += time.perf_counter() - self._start


class Metrics:
    def __init__(self, role: str, run: str = "") -> None:
        self._labels = {"run": run, "role": role}
        self._registry = CollectorRegistry()
        self._phases: dict[str, Stopwatch] = {}
        self._waits: dict[str, Stopwatch] = {}
        self._texts: list[tuple[str, str, str, Callable[[], str]]] = []
        self._agents: list[Metrics] = []
        ProcessCollector(namespace="headrace", registry=self._registry)
        self.gauge("service_info", "Always 1").set(1)
        self._drops = self.counter("dropped", "What was set aside", "reason")
        for reason in get_args(DropReason):
            self._drops.labels(reason)  # from 0, or Prometheus would miss the first rise

    def of_agent(self, agent: int, env: str) -> "Metrics":
        """What is registered there has those two labels. Times and drops stay the whole service's."""
        part = copy.copy(self)
        part._labels, part._registry = {"agent": str(agent), "env": env}, CollectorRegistry()
        self._agents.append(part)
        return part

    def counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"headrace_{name}", description, labels, registry=self._registry)

    def gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"headrace_{name}", description, labels, registry=self._registry)

    def histogram(self, name: str, description: str, buckets: Sequence[float]) -> Histogram:
        return Histogram(f"headrace_{name}", description, buckets=buckets, registry=self._registry)

    def text(self, name: str, description: str, label: str, read: Callable[[], str]) -> None:
        """A gauge of 1, whose label is worked out at each scrape."""
        self._texts.append((f"headrace_{name}", description, label, read))

    def phase(self, name: str) -> Stopwatch:
        return self._phases.get(name) or self._phases.setdefault(name, Stopwatch())

    def waiting_for(self, whom: str) -> Stopwatch:
        return self._waits.get(whom) or self._waits.setdefault(whom, Stopwatch())

    def drop(self, reason: DropReason, count: int = 1) -> None:
        self._drops.labels(reason).inc(count)

    def seconds(self) -> dict[str, float]:
        """So far, in each phase and in each `wait:<whom>`."""
        watches = self._phases | {f"wait:{whom}": watch for whom, watch in self._waits.copy().items()}
        return {name: watch.seconds for name, watch in watches.items()}

    def collect(self) -> Iterator[Metric]:
        """Every sample gets the run's name and the service's role."""
        families = {family.name: family for family in (*self._registry.collect(), *self._own_families())}
        for part in self._agents:
            for family in part._registry.collect():
                samples, family.samples = family.samples, []
                merged = families.setdefault(family.name, family)
                merged.samples += [sample._replace(labels=part._labels | sample.labels) for sample in samples]
        for family in families.values():
            family.samples = [sample._replace(labels=self._labels | sample.labels) for sample in family.samples]
            yield family

    def _own_families(self) -> Iterator[Metric]:
        for name, description, label, watches in (
            ("headrace_phase_seconds", "Time spent working", "phase", self._phases),
            ("headrace_wait_seconds", "Time spent waiting, and for whom", "waiting_for", self._waits),
        ):
            counter = CounterMetricFamily(name, description, labels=[label])
            for value, watch in watches.copy().items():
                counter.add_metric([value], watch.seconds)
            yield counter
        for name, description, label, read in self._texts:
            gauge = GaugeMetricFamily(name, description, labels=[label])
            gauge.add_metric([read()], 1)
            yield gauge
