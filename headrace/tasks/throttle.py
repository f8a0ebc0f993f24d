"""A task whose best policy under any cost limit can be worked out by hand."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from headrace.spaces import Array

CRASH_RISK = 0.02
"""Of a step at full throttle."""


class Throttle(gym.Env[Array, Array]):
    """A throttle u from 0 to 1 earns u and costs u². It observes a number that does not matter.

    With `crashes`, the only cost is 1 for a crash, which ends the episode and has the chance 0.02·u² per step.
    """

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, crashes: bool = False) -> None:
        self._crashes = crashes

    def best_return(self, limit: float, length: int) -> float:
        """Of a steady throttle, which is best because the cost is convex, and nearly so with crashes."""
        if not self._crashes:
            return length * min(1.0, math.sqrt(limit / length))
        risk = min(CRASH_RISK, 1 - (1 - limit) ** (1 / length))
        return math.sqrt(risk / CRASH_RISK) * (1 - (1 - risk) ** length) / risk

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        throttle = float(action[0])
        crashed = self._crashes and self.np_random.random() < CRASH_RISK * throttle**2
        return self._observe(), throttle, crashed, False, {"cost": float(crashed) if self._crashes else throttle**2}

    def _observe(self) -> Array:
        return self.np_random.uniform(-1, 1, 1).astype(np.float32)
