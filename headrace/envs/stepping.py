"""One way to step a vector env, whichever autoreset mode it has."""

from typing import NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from headrace.envs.making import AnyVectorEnv, spaces_of
from headrace.errors import RunFailed
from headrace.spaces import Array, BadValue

LARGEST_REWARD = np.finfo(np.float32).max


class Step(NamedTuple):
    """One value per env."""

    reward: Array
    next_observation: Array
    """At an episode's end, its true final observation."""
    terminated: Array
    ended: Array
    """Terminated or truncated."""
    real: Array
    """False where the env ignored the action and only reset."""


class EnvBatch:
    """Takes and gives values in the form that replay stores."""

    def __init__(self, envs: AnyVectorEnv, name: str) -> None:
        self.spaces = spaces_of(envs)
        self.count = envs.num_envs
        self._envs = envs
        self._name = name
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))

    def reset(self, seed: int) -> None:
        self.observations = self._stored(self._envs.reset(seed=seed)[0])
        self._real = np.ones(self.count, dtype=bool)

    def step(self, actions: Array) -> Step:
        """Afterwards `observations` holds what to act on next."""
        observations, reward, terminated, truncated, info = self._envs.step(self.spaces.to_env(actions))
        following = self.observations = self._stored(observations)
        real, ended = self._real, np.logical_or(terminated, truncated)
        step = Step(np.array(reward, dtype=np.float64), following, np.array(terminated, dtype=bool), ended, real)
        if not np.abs(step.reward).max() <= LARGEST_REWARD:
            raise RunFailed(f"{self._name}: a reward is NaN or infinite as a float32: {step.reward}")
        if self._mode is AutoresetMode.NEXT_STEP:
            self._real = ~ended
        elif ended.any():
            self.observations = following.copy()
            if self._mode is AutoresetMode.SAME_STEP:
                following[ended] = self._stored([info["final_obs"][env] for env in np.flatnonzero(ended)])
            else:
                fresh, _ = self._envs.reset(options={"reset_mask": ended.copy()})
                self.observations[ended] = self._stored(fresh[ended])
        return step

    def close(self) -> None:
        self._envs.close()

    def _stored(self, observations: ArrayLike) -> Array:
        try:
            return self.spaces.from_env(observations)
        except BadValue as error:
            raise RunFailed(f"{self._name}: {error}") from None
