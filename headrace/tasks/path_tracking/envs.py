"""The task as one Gymnasium env, and as a native vector env. docs/models.md describes it."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from headrace.spaces import Array
from headrace.tasks.path_tracking import cars

Info = dict[str, Any]


def _spaces(previews: int) -> tuple[gym.spaces.Box, gym.spaces.Box]:
    return gym.spaces.Box(-np.inf, np.inf, (6 + previews,)), gym.spaces.Box(-1, 1, (2,))


class PathTracking(gym.Env[Array, Array]):
    """Every reward is negative, so leaving the road only truncates. Evaluation goes on, or a crash would score well."""

    metadata = {"render_modes": [], "evaluation_kwargs": {"stop_off_road": False}}

    def __init__(self, num_future_data: int = 0, lane: float | None = None, stop_off_road: bool = True) -> None:
        self._previews, self._lane, self._stops = num_future_data, lane, stop_off_road
        self.observation_space, self.action_space = _spaces(num_future_data)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self.state = cars.starts(self.np_random, None)
        return cars.observe(self.state, self._previews), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, Info]:
        self.state, reward = cars.drive(self.state, action)
        truncated, info = self._stops and bool(cars.is_off_road(self.state)), cars.describe(self.state, self._lane)
        return cars.observe(self.state, self._previews), float(reward), False, truncated, info

    def draw_episodes(self, figure: Any, episodes: list[Array]) -> None:
        """For `headrace plot --episodes`."""
        above, below = figure.subplots(2, sharex=True)
        x = np.linspace(min(each[:, 5].min() for each in episodes), max(each[:, 5].max() for each in episodes), 1000)
        width = self._lane or cars.MOST_OFFSET
        above.fill_between(x, cars.road(x) - width, cars.road(x) + width, color="0.88", label=f"the road ± {width:g} m")
        below.axhspan(-width, width, color="0.88")
        for observations in episodes:
            offset, x = observations[:, 3], observations[:, 5]
            above.plot(x, cars.road(x) + offset, marker="o", markevery=[0])
            below.plot(x, offset, marker="o", markevery=[0])
        above.set(ylabel="y (m)")
        above.legend(frameon=False)
        below.set(xlabel="x (m)", ylabel="lateral error (m)")


class ManyCars(VectorEnv[Array, Array, Array]):
    metadata = {"render_modes": [], "autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int,
        max_episode_steps: int = 200,
        num_future_data: int = 0,
        lane: float | None = None,
        stop_off_road: bool = True,
    ) -> None:
        self.num_envs, self._time_limit = num_envs, max_episode_steps
        self._previews, self._lane, self._stops = num_future_data, lane, stop_off_road
        self.single_observation_space, self.single_action_space = spaces = _spaces(num_future_data)
        self.observation_space, self.action_space = (batch_space(space, num_envs) for space in spaces)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self.state = cars.starts(self.np_random, self.num_envs)
        self._steps, self._ended = np.zeros(self.num_envs, dtype=int), np.zeros(self.num_envs, dtype=bool)
        return cars.observe(self.state, self._previews), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        self.state, reward = cars.drive(self.state, actions)
        self._steps += 1
        if (restarting := self._ended).any():
            self.state[:, restarting] = cars.starts(self.np_random, int(restarting.sum()))
            self._steps[restarting] = reward[restarting] = 0
        self._ended = ((self._steps >= self._time_limit) | (self._stops & cars.is_off_road(self.state))) & ~restarting
        info, terminated = cars.describe(self.state, self._lane), np.zeros(self.num_envs, dtype=bool)
        return cars.observe(self.state, self._previews), reward, terminated, self._ended.copy(), info
