"""A group that several agents train together."""

from functools import partial

import torch
from torch import Tensor

from headrace.services.updater.optimizer import GroupOptimizer


class Pool:
    """Each agent keeps its own copy, with its optimizer, and all copies take the same steps on the mean gradient.

    A step is taken once all agents have given a gradient, or one gives its second. So none waits for one that is stuck.
    """

    def __init__(self, optimizers: list[GroupOptimizer]) -> None:
        self._optimizers = optimizers
        self._gradients: dict[int, Tensor] = {}
        furthest = max(optimizers, key=lambda optimizer: optimizer.steps)  # they were not all saved at one moment
        for agent, optimizer in enumerate(optimizers):
            optimizer.copy_from(furthest)
            optimizer.take = partial(self._add, agent)

    def _add(self, agent: int, gradient: Tensor, progress: float) -> None:
        if agent in self._gradients:
            self._step(progress)
        self._gradients[agent] = gradient.clone()
        if len(self._gradients) == len(self._optimizers):
            self._step(progress)

    def _step(self, progress: float) -> None:
        mean = torch.stack([self._gradients.pop(agent) for agent in sorted(self._gradients)]).mean(dim=0)
        for optimizer in self._optimizers:
            optimizer.descend(mean, progress)
