"""Sums over all the steps that a shard has had, which count a chunk exactly when the ledger does."""

from pathlib import Path

import numpy as np

from headrace.services.replay.mapped import mapped
from headrace.spaces import Array


def counted(copies: Array, env_steps: int) -> int:
    """Which of the two copies holds at that count. Each starts with the count that it is for."""
    return int(np.where(copies[:, 0] <= env_steps, copies[:, 0], -1).argmax())


class Total:
    def __init__(self, path: Path, size: int, env_steps: int) -> None:
        self._copies = mapped(path, "float64", (2, 1 + size))
        self._copies[self._copies[:, 0] > env_steps, 0] = np.inf  # of a chunk that was never committed

    def at(self, env_steps: int) -> Array:
        return self._copies[counted(self._copies, env_steps), 1:]

    def stage(self, value: Array, now: int, after: int) -> None:
        """It takes effect when the ledger goes from `now` to `after` steps."""
        current, spare = self._copies[:: -1 if counted(self._copies, now) else 1]
        spare[0] = np.inf
        spare[1:] = value
        spare[0] = after
        if after == now:
            current[0] = np.inf
