"""One way to step a plain env, or a native vector env in any autoreset mode."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.vector import AutoresetMode

from headrace.config.schema import EnvSettings
from headrace.envs.info import Field, read_info, read_vector_info
from headrace.envs.making import find_recipe, make_env, make_native_envs, time_limit_of, unstacked
from headrace.spaces import Array, BadValue, Spaces
from headrace.spaces.arrays import LARGEST_VALUE


class Outcome(NamedTuple):
    """Each field has a value per env, or one for a plain env. Values are as replay stores them."""

    reward: Any
    next_observation: Array
    terminated: Any
    ended: Any
    real: Any
    observation: Array
    """To act on next, unless the driver needs a reset."""
    info: dict[str, Any]
    """Those of the driver's `fields` that an env has shown, and NaN for the envs that have not."""


class Driver(Protocol):
    spaces: Spaces
    env: Any
    observation_space: Any
    """Of one env, as Gymnasium has it."""
    metadata: dict[str, Any]
    count: int
    batch_shape: tuple[int, ...]
    """Of an outcome's reward and flags."""
    needs_reset: bool
    time_limit: int | None
    info: dict[str, Any]
    """Of the last step."""

    def reset(self, seed: int) -> Array: ...

    def step(self, actions: Array) -> Outcome: ...

    def render(self) -> Any: ...

    def close(self) -> None: ...


def _check_reward(largest: float) -> None:
    if not largest <= LARGEST_VALUE:
        raise BadValue(f"a reward is NaN or infinite: {largest}")


class SingleDriver:
    count = 1
    batch_shape: tuple[int, ...] = ()

    def __init__(self, settings: EnvSettings, fields: Sequence[Field], **more: Any) -> None:
        self._fields = fields
        self.env = env = make_env(settings, **more)
        frame, frames = unstacked(env)
        self.spaces = Spaces.of(frame, env.action_space, frames)
        self.observation_space, self.metadata = env.observation_space, env.metadata
        self.needs_reset, self.time_limit = True, time_limit_of(env)
        self._stored = self.spaces.observations.pack

    def reset(self, seed: int) -> Array:
        self.needs_reset = False
        return self._stored(self.env.reset(seed=seed)[0])

    def step(self, actions: Array) -> Outcome:
        observation, reward, terminated, truncated, info = self.env.step(actions[0])
        self.info = info
        stored, reward = self._stored(observation), float(reward)
        _check_reward(abs(reward))
        self.needs_reset = bool(terminated or truncated)
        return Outcome(reward, stored, bool(terminated), self.needs_reset, True, stored, read_info(self._fields, info))

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


class NativeDriver:
    """Seeded once: its later episodes follow its own generator."""

    def __init__(self, settings: EnvSettings, count: int, fields: Sequence[Field], **more: Any) -> None:
        self._fields = fields
        self.env = envs = make_native_envs(settings, count, **more)
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.spaces = Spaces.of(envs.single_observation_space, envs.single_action_space)
        self.observation_space, self.metadata = envs.single_observation_space, envs.metadata
        self.count, self.needs_reset = count, True
        self.batch_shape: tuple[int, ...] = (count,)
        limit = settings.max_episode_steps or settings.kwargs.get("max_episode_steps")
        self.time_limit = limit if isinstance(limit, int) else find_recipe(settings.id).time_limit
        self._stored = self.spaces.observations.pack

    def reset(self, seed: int) -> Array:
        self.needs_reset, self._real = False, np.ones(self.count, dtype=bool)
        return self._stored(self.env.reset(seed=seed)[0], self.count)

    def step(self, actions: Array) -> Outcome:
        observations, reward, terminated, truncated, info = self.env.step(actions)
        self.info = info
        following = current = self._stored(observations, self.count)
        real, ended = self._real, np.logical_or(terminated, truncated)
        reward, terminated = np.array(reward, dtype=np.float64), np.array(terminated, dtype=bool)
        _check_reward(np.abs(reward).max())
        readings = read_vector_info(self._fields, info, real, ended)
        if "final_obs" in info:  # whatever it has declared
            self._mode = AutoresetMode.SAME_STEP
        if self._mode is AutoresetMode.NEXT_STEP:
            self._real = ~ended
        elif ended.any():
            current = following.copy()
            if self._mode is AutoresetMode.SAME_STEP:
                following[ended] = np.concatenate(
                    [self._stored(info["final_obs"][env]) for env in np.flatnonzero(ended)]
                )
            else:
                fresh, _ = self.env.reset(options={"reset_mask": ended.copy()})
                current[ended] = self._stored(fresh, self.count)[ended]
        return Outcome(reward, following, terminated, ended, real, current, readings)

    def render(self) -> Any:
        frames = self.env.render()
        return frames[0] if frames else None

    def close(self) -> None:
        self.env.close()


def make_driver(settings: EnvSettings, count: int, fields: Sequence[Field] = (), **more: Any) -> Driver:
    """For all `count` envs if the env has a native vector form and that suits. Otherwise for one."""
    recipe = find_recipe(settings.id)
    suits_native = count > 1 and not settings.wrappers and settings.frame_stack == 1
    if recipe.native and (suits_native or not recipe.plain):
        return NativeDriver(settings, count, fields, **more)
    return SingleDriver(settings, fields, **more)


def probe_spaces(settings: EnvSettings) -> Spaces:
    if not settings.id:
        return settings.described_spaces
    with closing(make_driver(settings, 1)) as driver:
        return driver.spaces
