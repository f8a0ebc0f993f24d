"""Greedy episodes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace.config.schema import Config
from headrace.envs.stepping import EnvBatch
from headrace.errors import ConfigError, RunFailed
from headrace.model import Model
from headrace.seeds import derived_seed, preserving_global_generators
from headrace.spaces import Array

DEFAULT_CAP = 10_000
"""On the length of an episode, for an env that has no time limit."""
MAX_TRIES = 100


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
        **env_kwargs: Any,
    ) -> None:
        env = config.eval.env or config.env
        self.env = EnvBatch(env, 1, on_fault, config.recovery.timeout, **env_kwargs)
        if self.env.spaces != model.spaces:
            raise ConfigError(f"{'eval.' * bool(config.eval.env)}env: {env.id} has other spaces than the policy has")
        self._cap = config.eval.max_episode_steps or self.env.time_limit or DEFAULT_CAP
        self._model, self._seed, self._on_step = model, config.seed, on_step

    def play(self, episodes: int, seeds: str) -> Episodes:
        return Episodes(*map(np.array, zip(*(self.play_one(seeds, n) for n in range(episodes)), strict=True)))

    def play_one(self, seeds: str, number: int, tries: int = 0) -> tuple[float, int]:
        """Its return and length. The same name for `seeds` gives the same starts; another gives unrelated ones.

        If the env fails, another episode takes its place. So it does after `tries` that killed their process.
        """
        with preserving_global_generators():
            for attempt in range(tries, tries + MAX_TRIES):
                path = (number, attempt) if attempt else (number,)
                if result := self._episode(derived_seed(self._seed, f"evaluation/{seeds}", *path)):
                    self.env.note_progress()
                    return result
        raise RunFailed(f"evaluation: the env failed in {MAX_TRIES} episodes in a row, with the error shown above")

    def close(self) -> None:
        self.env.close()

    def _episode(self, seed: int) -> tuple[float, int] | None:
        self.env.abandon_episodes()
        total, length, ended = 0.0, 0, False
        while not ended and length < self._cap:
            observation = self.env.observe(lambda: seed)
            self._on_step()
            step = self.env.step(self._model.act(observation))
            if step.failed[0]:
                return None
            total, length, ended = total + float(step.reward[0]), length + 1, step.ended[0]
        return total, length
