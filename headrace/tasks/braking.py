"""A car before a wall, for which the states that can still be saved are known exactly."""

from typing import Any

import gymnasium as gym
import numpy as np

from headrace.spaces import Array

STEP_SECONDS, ACCELERATION, CRUISING_SPEED = 0.1, 5.0, 5.0


class Braking(gym.Env[Array, Array]):
    """Observes (gap, speed), and is rewarded for cruising. It ends with a stop, or in the wall: there h = −gap > 0.

    Starts are uniform, and a third of them too fast to save. With `clearance`, they can stop that far from the wall.
    """

    observation_space = gym.spaces.Box(np.array([-2, 0], np.float32), np.array([10, 15], np.float32))
    action_space = gym.spaces.Box(-1, 1, (1,))
    state_names, state_ranges = ("gap (m)", "speed (m/s)"), ((0, 10), (0, 10))

    def __init__(self, clearance: float | None = None) -> None:
        if clearance is not None and not 0 <= clearance <= 9:
            raise ValueError(f"clearance should be from 0 to 9 m, not {clearance}")
        self._clearance = clearance

    @staticmethod
    def is_safe(states: Array) -> Array:
        return states[..., 1] ** 2 <= 2 * ACCELERATION * states[..., 0]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        while True:
            self._gap, self._speed = state = self.np_random.uniform(0, 10, 2)
            if self._clearance is None or self.is_safe(state - [self._clearance, 0]):
                return state.astype(np.float32), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        acceleration = ACCELERATION * float(action[0])
        stops = self._speed + acceleration * STEP_SECONDS <= 0
        seconds = self._speed / -acceleration if stops and acceleration else STEP_SECONDS
        self._gap -= self._speed * seconds + acceleration * seconds**2 / 2  # exact, so that `is_safe` is too
        self._speed = 0.0 if stops else self._speed + acceleration * seconds
        reward, crashed = -0.01 * (self._speed - CRUISING_SPEED) ** 2, bool(self._gap < 0)
        info = {"h": -self._gap, "cost": float(crashed)}
        return np.array([self._gap, self._speed], np.float32), reward, crashed or bool(stops), False, info
