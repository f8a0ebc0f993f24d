"""One way to step a plain env, or a native vector env in any autoreset mode."""

from contextlib import closing
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.vector import AutoresetMode

from headrace.config.schema import EnvSettings
from headrace.envs.making import find_spec, make_env, make_native_envs
from headrace.spaces import Array, BadValue, Spaces

LARGEST_REWARD = float(np.finfo(np.float32).max)


class Outcome(NamedTuple):
    """Each field has a value per env, or one for a plain env. Values are as replay stores them."""

    reward: Any
    next_observation: Array
    terminated: Any
    ended: Any
    real: Any
    observation: Array
    """To act on next, unless the driver needs a reset."""


class Driver(Protocol):
    spaces: Spaces
    count: int
    needs_reset: bool

    def reset(self, seed: int) -> Array: ...

    def step(self, actions: Array) -> Outcome: ...

    def close(self) -> None: ...


def _check_reward(largest: float) -> None:
    if not largest <= LARGEST_REWARD:
        raise BadValue("a reward is NaN or infinite as a float32")


class SingleDriver:
    count = 1

    def __init__(self, settings: EnvSettings) -> None:
        self._env = make_env(settings)
        self.spaces = Spaces.of(self._env.observation_space, self._env.action_space)
        self.needs_reset = True

    def reset(self, seed: int) -> Array:
        self.needs_reset = False
        return self._stored(self._env.reset(seed=seed)[0])

    def step(self, actions: Array) -> Outcome:
        observation, reward, terminated, truncated, _ = self._env.step(actions[0])
        stored, reward = self._stored(observation), float(reward)
        _check_reward(abs(reward))
        self.needs_reset = bool(terminated or truncated)
        return Outcome(reward, stored, bool(terminated), self.needs_reset, True, stored)

    def close(self) -> None:
        self._env.close()

    def _stored(self, observation: Any) -> Array:
        return self.spaces.from_env(observation, count=1)


class NativeDriver:
    """Seeded once: its later episodes follow its own generator."""

    def __init__(self, settings: EnvSettings, count: int) -> None:
        self._envs = envs = make_native_envs(settings, count)
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.spaces = Spaces.of(envs.single_observation_space, envs.single_action_space)
        self.count, self.needs_reset = count, True

    def reset(self, seed: int) -> Array:
        self.needs_reset, self._real = False, np.ones(self.count, dtype=bool)
        return self.spaces.from_env(self._envs.reset(seed=seed)[0], self.count)

    def step(self, actions: Array) -> Outcome:
        observations, reward, terminated, truncated, info = self._envs.step(actions)
        following = current = self.spaces.from_env(observations, self.count)
        real, ended = self._real, np.logical_or(terminated, truncated)
        reward, terminated = np.array(reward, dtype=np.float64), np.array(terminated, dtype=bool)
        _check_reward(np.abs(reward).max())
        if self._mode is AutoresetMode.NEXT_STEP:
            self._real = ~ended
        elif count := int(ended.sum()):
            current = following.copy()
            if self._mode is AutoresetMode.SAME_STEP:
                following[ended] = self.spaces.from_env(
                    [info["final_obs"][env] for env in np.flatnonzero(ended)], count
                )
            else:
                fresh, _ = self._envs.reset(options={"reset_mask": ended.copy()})
                current[ended] = self.spaces.from_env(fresh[ended], count)
        return Outcome(reward, following, terminated, ended, real, current)

    def close(self) -> None:
        self._envs.close()


def make_driver(settings: EnvSettings, count: int) -> Driver:
    """For all `count` envs where the env has a native vector form, unless one plain env would do. Else for one."""
    spec = find_spec(settings.id)
    native = spec.vector_entry_point and (count > 1 or not spec.entry_point)
    return NativeDriver(settings, count) if native else SingleDriver(settings)


def probe_spaces(settings: EnvSettings) -> Spaces:
    with closing(make_driver(settings, 1)) as driver:
        return driver.spaces
