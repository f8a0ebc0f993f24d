"""Answers a ticket with a gradient."""

from collections.abc import Sequence

import torch

from headrace.algorithms.base import Batch
from headrace.config.schema import Config
from headrace.metrics import Metrics
from headrace.model import Model
from headrace.seeds import derived_seed, random_stream
from headrace.services.learner.batches import Batches
from headrace.services.learner.gradients import GradientEngine
from headrace.services.learner.sequences import Sequences
from headrace.wire.links import Link
from headrace.wire.messages import Gradient, Ticket

TD_ERRORS = {"reward": "td_error", "cost": "cost_td_error"}
"""The report that sets priorities, by `replay.priority`."""


class Learner:
    def __init__(
        self,
        config: Config,
        model: Model,
        shards: Sequence[Link],
        index: int,
        cores: int,
        metrics: Metrics,
        engine: GradientEngine | None = None,
    ) -> None:
        """Learners that share a model can share its `engine`, and with it the compiled losses."""
        self._config, self.model, self._shards, self._index, self._metrics = config, model, shards, index, metrics
        settings = config.learner.model_copy(update={"threads": 1} if config.algo.needs_whole_batches else {})
        self.engine = engine or GradientEngine(model, settings, config.algo.batch_size, config.rows_per_learner, cores)
        self._batches: Batches | Sequences | None = None
        self._has_examined = False
        self._gradients = metrics.counter("learner_gradients", "Gradients computed")
        metrics.gauge("learner_threads", "Threads at work on a gradient").set(self.engine.threads)

    def compute(self, ticket: Ticket) -> tuple[Gradient, dict[str, torch.Tensor]]:
        """Uses the weights that the model has now. The `gradient` tensor is overwritten by the next call."""
        if self._batches is None:  # not before the first ticket, which says that warm-up is over
            random = random_stream(self._config.seed, "learner", self._index, ticket.version)
            source = Sequences if self._config.algo.learns_from_sequences else Batches
            self._batches = source(self._config, self.model, self._shards, random)
        with self._metrics.phase("batch"):
            batch, steps = self._batches.take(ticket)
        answer, tensors = Gradient(learner=self._index, ticket=ticket, steps=steps), {"gradient": self.engine.gradient}
        if batch is None:
            return answer, tensors
        if not self._has_examined:
            list(self.model.algorithm.examine(self._batches.in_hand()))
            self._has_examined = True
        for name, value in self.model.algorithm.schedules(ticket.version, ticket.progress).items():
            batch[name] = batch["weight"].new_full((ticket.rows,), value)
        with self._metrics.phase("gradient"):
            reports = self._gradient(ticket, batch)
        self._gradients.inc()

        errors = TD_ERRORS[self._config.replay.priority]
        if isinstance(self._batches, Batches) and self._config.replay.prioritized and errors in reports[0]:
            self._batches.prioritize(torch.cat([report[errors] for report in reports]))
        if ticket.report:
            values = {name: torch.cat([report[name].flatten() for report in reports]) for name in reports[0]}
            actions = batch["action"]
            if "valid" in batch:  # no padding enters a statistic
                real = batch["valid"] * batch["weight"].unsqueeze(1) > 0
                values, actions = {name: value[real.flatten()] for name, value in values.items()}, actions[real]
            answer.report = {
                name: float((value.abs() if name in TD_ERRORS.values() else value).mean())
                for name, value in values.items()
            }
            tensors["actions"] = actions.flatten().float()
            if "value" in values:
                tensors["values"] = values["value"]
        return answer, tensors

    def settle(self) -> None:
        """For `single` mode: forgets what it has fetched, and so is as it would be after a restart."""
        if isinstance(self._batches, Batches):
            self._batches.prefetcher.settle()
        self._batches = None

    def _gradient(self, ticket: Ticket, batch: Batch) -> list[dict[str, torch.Tensor]]:
        """In `single`, the user's random draws must repeat too, so they come from one thread."""
        if not (self._config.topology.mode == "single" and self.model.algorithm.draws_at_random(batch)):
            return self.engine.compute(ticket.groups, batch)
        self.engine.prepare(ticket.groups, batch, alone=True)  # compiling draws too
        torch.manual_seed(derived_seed(self._config.seed, "losses", self._index, ticket.version))
        return self.engine.compute(ticket.groups, batch, alone=True)
