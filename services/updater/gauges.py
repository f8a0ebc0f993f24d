"""The columns of progress.csv that Prometheus gets, apart from the learners' reports."""

from headrace.metrics import Metrics
from headrace.runs.folder import Row
from headrace.runs.summary import info_among


class Gauges:
    def __init__(self, metrics: Metrics, cost_limit: float | None) -> None:
        returns = metrics.gauge("return", "Mean return, as last written to progress.csv", "kind")
        costs = metrics.gauge("cost", "Mean cost of an episode, and its limit", "kind")
        self._by_column = {
            "episode_return": (returns, "episode"),
            "eval_return": (returns, "eval"),
            "episode_cost": (costs, "episode"),
            "eval_cost": (costs, "eval"),
            "training_cost": (metrics.gauge("cost_paid", "The cost of all steps so far", "kind"), "training"),
            "eval_over_limit": (metrics.gauge("over_limit", "The share of episodes over the limit", "kind"), "eval"),
        }
        self._info = metrics.gauge("eval_info", "Means of the fields in eval.info", "key")
        if cost_limit is not None:
            costs.labels("limit").set(cost_limit)

    def show(self, values: Row) -> None:
        for column in values.keys() & self._by_column.keys():
            gauge, kind = self._by_column[column]
            gauge.labels(kind).set(values[column])
        for key, value in info_among(values).items():
            self._info.labels(key).set(value)
