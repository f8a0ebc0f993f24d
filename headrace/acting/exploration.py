"""Randomness on top of the policy's action. Schedules follow the run's step count, so all samplers agree."""

import math
from typing import Protocol

import numpy as np

from headrace.config.algorithms.exploration import (
    EpsilonSettings,
    ExplorationSettings,
    NoExplorationSettings,
    NoiseSettings,
)
from headrace.spaces import Array, Space


class Exploration(Protocol):
    def level(self, env_steps: int) -> float:
        """σ or ε."""

    def perturb(self, actions: Array, env_steps: int) -> Array: ...

    def restart(self, envs: Array) -> None:
        """Called with a mask of the envs whose next step is the first of an episode."""


class GaussianNoise:
    def __init__(self, settings: NoiseSettings, random: np.random.Generator) -> None:
        self._settings, self._random = settings, random

    def level(self, env_steps: int) -> float:
        return self._settings.sigma if self._active(env_steps) else 0.0

    def perturb(self, actions: Array, env_steps: int) -> Array:
        return (actions + self._noise(actions.shape)).clip(-1, 1) if self._active(env_steps) else actions

    def restart(self, envs: Array) -> None:
        pass

    def _active(self, env_steps: int) -> bool:
        until = self._settings.until_step
        return self._settings.kind != "none" and (until is None or env_steps < until)

    def _noise(self, shape: tuple[int, ...]) -> Array:
        return self._random.normal(0, self._settings.sigma, shape)


class OrnsteinUhlenbeckNoise(GaussianNoise):
    """x ← x + θ(μ − x)Δ + σ√Δ·N(0, 1), with one x per env and action dimension, which starts each episode at μ."""

    def __init__(self, settings: NoiseSettings, random: np.random.Generator, shape: tuple[int, int]) -> None:
        super().__init__(settings, random)
        self._state = np.full(shape, settings.mu)

    def restart(self, envs: Array) -> None:
        self._state[envs] = self._settings.mu

    def _noise(self, shape: tuple[int, ...]) -> Array:
        settings = self._settings
        drift = settings.theta * (settings.mu - self._state) * settings.dt
        self._state = self._state + drift + math.sqrt(settings.dt) * super()._noise(shape)
        return self._state


class EpsilonGreedy:
    def __init__(self, settings: EpsilonSettings, random: np.random.Generator, space: Space, schedule: int) -> None:
        self._settings, self._random, self._space = settings, random, space
        self._decay_steps = settings.fraction * schedule

    def level(self, env_steps: int) -> float:
        start, floor = self._settings.start, self._settings.floor
        if env_steps >= self._decay_steps:
            return floor
        return max(floor, start + (floor - start) * env_steps / self._decay_steps)

    def perturb(self, actions: Array, env_steps: int) -> Array:
        explores, picks = self._random.random((2, len(actions)))
        return np.where(explores < self.level(env_steps), (picks * self._space.n).astype(np.int64), actions)

    def restart(self, envs: Array) -> None:
        pass


def make_exploration(
    settings: ExplorationSettings, space: Space, envs: int, schedule_steps: int, random: np.random.Generator
) -> Exploration:
    if isinstance(settings, EpsilonSettings):
        return EpsilonGreedy(settings, random, space, schedule_steps)
    if isinstance(settings, NoExplorationSettings):
        return GaussianNoise(NoiseSettings(kind="none"), random)
    if settings.kind == "ou":
        return OrnsteinUhlenbeckNoise(settings, random, (envs, space.width))
    return GaussianNoise(settings, random)
