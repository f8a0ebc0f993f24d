"""What the services need to know of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from headrace.algorithms.returns import n_step_return
from headrace.config.algorithms import AlgoSettings
from headrace.preprocessing import Preprocessor
from headrace.spaces import Spaces
from headrace.tally import Tally

Batch = dict[str, Tensor]
"""Preprocessed rows: `observation`, `action`, the n-step `reward`, `next_observation` and the `discount` that
applies to its value (0 after a termination), an importance `weight`, and the algorithm's noise and schedules."""

WARNING = "Warning: "
"""Starts a line of `examine` that is one."""


class Loss(NamedTuple):
    rows: Tensor
    """One loss per row. The learner weights and averages them, so a batch can be shared among learners."""
    report: dict[str, Tensor]
    """Values to log. A `td_error` among them sets the rows' priorities."""


LossFunction = Callable[[Batch], Loss]
"""Pure, and free of branches on tensor values, so that it can be compiled. Randomness comes in with the batch."""


BETAS = (0.9, 0.999)
"""Adam's."""


class AdamMoments(nn.Module):
    """Of a network. As untrained parameters they travel with the weights, for a loss that needs them."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        size = sum(parameter.numel() for parameter in network.parameters())
        self.mean, self.variance, self.steps = (nn.Parameter(torch.zeros(shape), False) for shape in (size, size, ()))

    def split(self, like: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The means and the variances, by parameter."""
        sizes = [weights.numel() for weights in like.values()]
        mean, variance = (
            {name: part.view_as(like[name]) for name, part in zip(like, flat.split(sizes), strict=True)}
            for flat in (self.mean, self.variance)
        )
        return mean, variance


def further_batch(batch: Batch, number: int) -> Batch:
    """One of those that `Algorithm.further_batches` has asked for."""
    return {name.partition("/")[2]: column for name, column in batch.items() if name.startswith(f"{number}/")}


@dataclass(frozen=True)
class Group:
    """Parameters that share an optimizer. Groups that name the same loss share its computation."""

    network: nn.Module
    loss: LossFunction | None
    """None holds the group fixed."""
    period: int = 1
    target: nn.Module | None = None
    target_period: int = 1
    rule: Callable[[Tensor, float], None] | None = None
    """Moves the parameters in Adam's place, given the flat gradient and the rate."""
    moments: AdamMoments | None = None
    """Where Adam keeps its own."""
    warm_up: Callable[[float], float] | None = None
    """The share of its rate, by the updates since it started."""
    reset_chance: float = 0.0
    """Per update, that it starts afresh. Groups with the same chance do so together."""


class Algorithm(nn.Module, ABC):
    acting_group: ClassVar[str]
    """The one group that samplers need."""
    reports: ClassVar[tuple[str, ...]]
    """The names in its losses' reports."""
    noise_columns: ClassVar[tuple[str, ...]] = ()
    """Standard normal columns, as wide as an action, that the learner adds to each batch."""

    preprocessor: Preprocessor
    """Set once it is built. A batch's observations have passed through it."""
    memory_size = 0
    """Of a recurrent policy. The settings' `extra_columns` then store each step's `memory`, as it was before."""
    progress = 0.0
    """How far along the schedules are, from 0 to 1, for `sample`. A loss gets such values from `schedules`."""

    def __init__(self, settings: AlgoSettings, spaces: Spaces) -> None:
        super().__init__()
        self._gamma = settings.gamma

    @abstractmethod
    def groups(self) -> dict[str, Group]: ...

    @abstractmethod
    def greedy(self, observation: Tensor) -> Tensor: ...

    def recall(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """For a recurrent policy: what `greedy` and `sample` get in the observation's place, and the next memory."""
        return observation, memory

    def sample(self, observation: Tensor, random: np.random.Generator) -> Tensor:
        """The action while training, before exploration is added."""
        return self.greedy(observation)

    def behave(self, observation: Tensor, random: np.random.Generator) -> Batch:
        """That `action`, with those of the settings' `extra_columns` that say how it was chosen."""
        return {"action": self.sample(observation, random)}

    def examine(self, windows: Batch) -> Iterable[str]:
        """Tries what the user has supplied on raw steps, and raises ConfigError if it cannot work.

        Each learner calls it before its first gradient. `headrace check` prints the lines.
        """
        return ()

    def prepare(self, windows: Batch) -> Batch:
        """From replay's raw windows to what the losses take. It gets many batches at once."""
        batch = dict(windows)
        ending = batch.pop("length"), batch.pop("terminated")
        rewards = self.preprocessor.rewards(batch["reward"])
        batch["reward"], batch["discount"] = n_step_return(rewards, *ending, self._gamma)
        return batch

    def further_batches(self, groups: tuple[str, ...]) -> int:
        """How many more batches of sequences these groups' losses need. They come as the columns `0/<name>` and on."""
        return 0

    def schedules(self, updates: int, progress: float) -> dict[str, float]:
        """Values that follow the run's counters. Each is a column of the batch, so a compiled loss sees it change."""
        return {}

    def can_be_compiled(self, batch: Batch) -> bool:
        """False where a loss runs code of the user's whose compiled form would not hold for other batches."""
        return True

    def draws_at_random(self, batch: Batch) -> bool:
        """Whether it runs code of the user's that draws from torch's global generator."""
        return False

    def adapt(self, recent: Tally, total: Tally, updates: range) -> bool:
        """The updater's chance to move fixed groups by what training episodes have shown.

        `recent` came in during `updates`. If it returns False, they come again with the next.
        """
        return True
