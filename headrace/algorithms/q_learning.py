"""Tabular Q-learning (Watkins 1989), on replayed steps: Q(s, a) += rate·(r + γ·max Q(s') − Q(s, a))."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from headrace.algorithms.base import Algorithm, Batch, Group, Loss
from headrace.choosing import drawn
from headrace.config.algorithms.tabular import QLearningSettings
from headrace.spaces import Spaces


class Table(nn.Module):
    """One row per state. Beside each value, it counts the rows that have moved it."""

    def __init__(self, classes: list[int], actions: int, initial_value: float) -> None:
        super().__init__()
        self.values = nn.Parameter(torch.full((math.prod(classes), actions), initial_value))
        self.counts = nn.Parameter(torch.zeros_like(self.values))
        self.strides = nn.Buffer(torch.tensor([math.prod(classes[place + 1 :]) for place in range(len(classes))]))

    def state_of(self, observation: Tensor) -> Tensor:
        return (observation.long() * self.strides).sum(dim=1)


class QLearning(Algorithm):
    acting_group = "table"
    reports = ("value", "td_error")

    def __init__(self, settings: QLearningSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.settings = settings
        self.table = Table(spaces.observations.classes.tolist(), spaces.action.n, settings.initial_value)

    def groups(self) -> dict[str, Group]:
        return {"table": Group(self.table, self.table_loss, rule=self.move)}

    def greedy(self, observation: Tensor) -> Tensor:
        """Among the actions that it has learned anything of."""
        state = self.table.state_of(observation)
        return self.table.values[state].where(self.table.counts[state] > 0, -math.inf).argmax(dim=1)

    def sample(self, observation: Tensor, random: np.random.Generator) -> Tensor:
        """Ties are broken at random, or a new table would only ever try its first action."""
        values = self.table.values[self.table.state_of(observation)]
        is_best = values == values.amax(dim=1, keepdim=True)
        return (is_best + drawn(partial(random.random, values.shape))).argmax(dim=1)

    def table_loss(self, batch: Batch) -> Loss:
        """Its gradient holds each entry's sum of TD errors, and how many rows it had. Learners' shares then add up."""
        table = self.table
        with torch.no_grad():
            next_value = table.values[table.state_of(batch["next_observation"])].amax(dim=1)
        entry = table.state_of(batch["observation"]), batch["action"]
        error = table.values[entry] - (batch["reward"] + batch["discount"] * next_value)
        rows = self.settings.batch_size * (0.5 * error.square() + table.counts[entry])
        return Loss(rows, {"value": table.values[entry], "td_error": error})

    def move(self, gradient: Tensor, rate: float) -> None:
        """As if each of an entry's k rows moved it in turn, to their mean target. So it never overshoots."""
        errors, counts = gradient.chunk(2)
        (entries,) = counts.nonzero(as_tuple=True)
        rows = counts[entries]
        self.table.values.data.view(-1)[entries] -= (1 - (1 - rate) ** rows) * errors[entries] / rows
        self.table.counts.data.view(-1)[entries] += rows
