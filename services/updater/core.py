"""The weights, their optimizers and the run's counters."""

import math

import torch
from torch import Tensor

from headrace.config.schema import Config
from headrace.model import Model
from headrace.moments import Moments
from headrace.runs.checkpoints import Checkpoint, Counters, section
from headrace.seeds import derived_seed, random_stream
from headrace.services.updater.intake import Intake
from headrace.services.updater.limiter import Limiter, pace_for
from headrace.services.updater.optimizer import GroupOptimizer
from headrace.spaces import Columns
from headrace.tally import Tally


class Updater:
    def __init__(self, config: Config, model: Model, schedule_steps: int, saved: Checkpoint | None = None) -> None:
        self.model, self._config = model, config
        self.counters = saved.counters if saved else Counters()
        self.counters.pace = pace_for(config.replay, self.counters)
        by_queue = config.algo.learns_from_queue
        self.limiter = Intake(config, self.counters) if by_queue else Limiter(self.counters.pace, config.replay.slack)
        optimizers = self.all_optimizers = {name: GroupOptimizer(model, name, config.algo) for name in model.groups}
        self.optimizers = {name: optimizers[name] for name, group in model.groups.items() if group.loss}
        self._mortal = {name: group.reset_chance for name, group in model.groups.items() if group.reset_chance}
        self.gradient_norms: dict[str, float] = {}
        self._schedule_steps = schedule_steps
        waited = self.counters.updates_since_due
        for name, optimizer in self.optimizers.items():
            waited[name] = min(waited.get(name, 0), optimizer.period - 1)  # the period may have changed
        self._moments: Columns = section(saved.arrays, "moments/") if saved else {}
        self._inherited: Columns = section(saved.arrays, "inherited/") if saved else {}
        if saved:
            model.restore(saved.arrays)
            for optimizer in optimizers.values():
                optimizer.restore(saved.arrays)

    @property
    def trained_steps(self) -> int:
        return self.limiter.steps_trained(self.counters.updates, self.counters.env_steps)

    @property
    def progress(self) -> float:
        return min(1.0, self.trained_steps / self._schedule_steps)

    @property
    def steps_in_statistics(self) -> int:
        return max((int(Moments.unpack(packed).count) for packed in self._moments.values()), default=0)

    def inherit(self, moments: Columns) -> None:
        """The statistics of the run that our first weights come from. Ours add to them."""
        self._inherited = moments
        self.adopt({})

    def adopt(self, seen: dict[str, Moments]) -> None:
        """Takes replay's statistics, unless they rest on fewer steps than ours, as when replay was lost."""
        merged = {name: Moments.unpack(packed) for name, packed in self._inherited.items()}
        for name, moments in seen.items():
            merged[name] = merged[name].merge(moments) if name in merged else moments
        for name, moments in merged.items():
            if name not in self._moments or moments.count >= Moments.unpack(self._moments[name]).count:
                self._moments[name] = moments.pack()
                self.model.preprocessor.adopt({name: moments})

    def adapt(self, total: Tally) -> None:
        counters = self.counters
        recent, updates = total.since(counters.adapted_to), range(counters.adapted_at, counters.updates)
        was_lost = recent.episodes < 0
        if was_lost or self.model.algorithm.adapt(recent, total, updates):
            counters.adapted_to, counters.adapted_at = total, counters.updates

    def groups_due(self, promised: list[tuple[str, ...]]) -> tuple[str, ...]:
        """The groups of the next update, given those of the updates under way.

        It counts what was applied, so a group whose gradient was dropped is due again and its period holds exactly.
        """
        waited = self.counters.updates_since_due
        return tuple(
            name
            for name, optimizer in self.optimizers.items()
            if waited[name] + len(promised) + 1 >= optimizer.period * (1 + sum(name in groups for groups in promised))
        )

    def apply(self, gradient: Tensor, groups: tuple[str, ...]) -> bool:
        """Makes one update. If any of the gradient is not finite, changes nothing and returns False."""
        if not self._step(gradient, groups):
            return False
        counters = self.counters
        counters.updates += 1
        for name, optimizer in self.optimizers.items():
            counters.updates_since_due[name] += 1 - optimizer.period * (name in groups)
            optimizer.follow(counters.updates)
        if self._mortal:
            self._reset_by_chance()
        return True

    def reapply(self, gradient: Tensor, groups: tuple[str, ...]) -> None:
        """Moves the weights only: the limiter, periods and targets count fresh gradients."""
        self.counters.reapplied_updates += self._step(gradient, groups)

    def checkpoint(self) -> Checkpoint:
        arrays = self.model.state()
        arrays |= {f"moments/{name}": packed for name, packed in self._moments.items()}
        arrays |= {f"inherited/{name}": packed for name, packed in self._inherited.items()}
        for optimizer in self.all_optimizers.values():
            arrays |= optimizer.state()
        return Checkpoint(self.counters.model_copy(update={"trained_steps": self.trained_steps}, deep=True), arrays)

    def _reset_by_chance(self) -> None:
        config, counters = self._config, self.counters
        draw = random_stream(config.seed, "resets", counters.updates).random()
        if names := [name for name, chance in self._mortal.items() if draw < chance]:
            seed = derived_seed(config.seed, "resets", counters.updates)
            fresh = Model(config.model_copy(update={"seed": seed}), self.model.spaces)
            for name in names:
                self.all_optimizers[name].start_afresh(fresh.weights[fresh.slices[name]])
            counters.resets += 1

    def _step(self, gradient: Tensor, groups: tuple[str, ...]) -> bool:
        parts = {name: gradient[self.optimizers[name].slice] for name in groups}
        norms = {name: math.sqrt(torch.dot(part, part)) for name, part in parts.items()}
        if not math.isfinite(sum(norms.values())):
            return False
        progress = self.progress
        for name, part in parts.items():
            self.optimizers[name].step(part, norms[name], progress)
        self.gradient_norms |= norms
        return True
