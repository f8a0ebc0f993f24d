"""Greedy episodes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from headrace.config.schema import Config
from headrace.envs.making import find_spec
from headrace.envs.stepping import EnvBatch
from headrace.errors import ConfigError
from headrace.model import Model
from headrace.seeds import derived_seed, preserving_global_generators
from headrace.spaces import Array

DEFAULT_CAP = 10_000
"""On the length of an episode, for an env that has no time limit."""


class Episodes(NamedTuple):
    returns: Array
    lengths: Array


class Evaluator:
    def __init__(
        self,
        config: Config,
        model: Model,
        on_step: Callable[[], object] = lambda: None,
        on_fault: Callable[[], object] = lambda: None,
    ) -> None:
        env = config.env
        self._env = EnvBatch(env, 1, on_fault)
        if self._env.spaces != model.spaces:
            raise ConfigError(f"env: {env.id} has other spaces here than the policy was trained on")
        own_limit = env.max_episode_steps or env.kwargs.get("max_episode_steps") or find_spec(env.id).max_episode_steps
        self._cap = config.eval.max_episode_steps or (own_limit if isinstance(own_limit, int) else DEFAULT_CAP)
        self._model, self._seed, self._on_step = model, config.seed, on_step

    def play(self, episodes: int, seeds: str) -> Episodes:
        """The same name for `seeds` gives the same starts; another name gives unrelated ones."""
        with preserving_global_generators():
            results = [self._episode(derived_seed(self._seed, f"evaluation/{seeds}", n)) for n in range(episodes)]
        return Episodes(*map(np.array, zip(*results, strict=True)))

    def close(self) -> None:
        self._env.close()

    def _episode(self, seed: int) -> tuple[float, int]:
        """If the env fails, another episode takes its place."""
        self._env.abandon_episodes()
        total, length, ended = 0.0, 0, False
        while not ended and length < self._cap:
            self._on_step()
            step = self._env.step(self._model.act(self._env.observe(lambda: seed)))
            total, length = (0.0, 0) if step.failed[0] else (total + float(step.reward[0]), length + 1)
            ended = step.ended[0]
        self._env.note_progress()
        return total, length
