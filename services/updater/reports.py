"""What learners report of their losses, kept for metrics, progress.csv and histograms."""

from collections import defaultdict

from torch import Tensor

from headrace.metrics import Metrics
from headrace.services.updater.core import Updater
from headrace.wire.messages import HISTOGRAM_SAMPLES

REPORT_EVERY = 32
"""Of a group's updates. Reducing each update's values to numbers would slow small networks by a tenth."""


class Reports:
    def __init__(self, updater: Updater, metrics: Metrics) -> None:
        self._updater = updater
        self._tickets: dict[str, int] = defaultdict(int)  # by group
        self._reports: dict[str, list[float]] = defaultdict(list)
        self._samples: dict[str, Tensor] = {}
        self._training = metrics.gauge("training", "Losses and other values from the learners", "name")
        self._norm = metrics.gauge("gradient_norm", "Before clipping", "group")
        self._lr = metrics.gauge("learning_rate", "After the schedule", "group")

    def wants_report(self, groups: tuple[str, ...]) -> bool:
        wanted = any(self._tickets[name] % REPORT_EVERY == 0 for name in groups)
        for name in groups:
            self._tickets[name] += 1
        return wanted

    def add(self, report: dict[str, float], tensors: dict[str, Tensor], groups: tuple[str, ...]) -> None:
        updater = self._updater
        for name in report.keys() & updater.model.algorithm.reports:
            self._training.labels(name).set(report[name])
            self._reports[name].append(report[name])
        for name in groups:
            self._norm.labels(name).set(updater.gradient_norms[name])
            self._lr.labels(name).set(updater.optimizers[name].lr(updater.progress))
            self._samples[f"gradients/{name}"] = tensors["gradient"][updater.model.slices[name]].clone()
        self._samples |= {f"batch/{name}": tensors[name] for name in HISTOGRAM_SAMPLES if name in tensors}

    def take_means(self) -> dict[str, float]:
        """Since the last call."""
        means = {name: sum(values) / len(values) for name, values in self._reports.items()}
        self._reports.clear()
        self._tickets.clear()  # so that each row has a report, however few its updates
        return means

    def histograms(self) -> dict[str, Tensor]:
        model = self._updater.model
        return self._samples | {f"parameters/{name}": model.weights[part] for name, part in model.slices.items()}
