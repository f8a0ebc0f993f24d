"""Pendulum as a slow simulator, for trying many samplers: `headrace.envs.slow:SlowPendulum-v0`."""

import time
from typing import Any

import gymnasium as gym
from gymnasium.envs.classic_control.pendulum import PendulumEnv


class SlowPendulum(PendulumEnv):
    def __init__(self, seconds: float = 0.01, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._seconds = seconds

    def step(self, u: Any) -> Any:
        time.sleep(self._seconds)
        return super().step(u)


gym.register("SlowPendulum-v0", "headrace.envs.slow:SlowPendulum", max_episode_steps=200)
