"""Greedy episodes."""

import math
from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any

from headrace.config.schema import Config
from headrace.envs.costs import Costs
from headrace.envs.info import Field
from headrace.envs.stepping import EnvBatch
from headrace.errors import ConfigError, RunFailed
from headrace.model import Model
from headrace.runs.folder import Row
from headrace.runs.summary import INFO_PREFIX
from headrace.seeds import derived_seed, preserving_global_generators
from headrace.spaces import Array

DEFAULT_CAP = 10_000
"""On the length of an episode, for an env that has no time limit."""
MAX_TRIES = 100


class Evaluator:
    def __init__(
        self,
        config: Config,
        model: Model,
        on_step: Callable[[], object] = lambda: None,
        on_fault: Callable[[], object] = lambda: None,
        on_observation: Callable[[Array], object] = lambda _: None,
        **env_kwargs: Any,
    ) -> None:
        """`on_observation` is called before each step of an episode, and `on_step` before any."""
        env = config.eval.env or config.env
        self._costs, self._limit, self._averaged = Costs(config, env), config.algo.limit, config.eval.info
        fields = [self._costs.field, *(Field(key, "eval.info") for key in self._averaged)]
        make = partial(EnvBatch, env, 1, on_fault, config.recovery.timeout, fields, **env_kwargs)
        self.env = make()
        if asked := {k: v for k, v in self.env.metadata.get("evaluation_kwargs", {}).items() if k not in env.kwargs}:
            self.env.close()
            self.env = make(**asked)
        if not self.env.spaces.matches(model.spaces):
            raise ConfigError(f"{'eval.' * bool(config.eval.env)}env: {env.id} has other spaces than the policy has")
        if env != config.env:
            with preserving_global_generators():
                self._costs.require_of(self.env, on_step)
        self._cap = config.eval.max_episode_steps or self.env.time_limit or DEFAULT_CAP
        self._model, self._seed, self._on_step, self._on_observation = model, config.seed, on_step, on_observation

    def play(self, episodes: int, seeds: str) -> list[Row]:
        return [self.play_one(seeds, number) for number in range(episodes)]

    def play_one(self, seeds: str, number: int, tries: int = 0) -> Row:
        """Its values for progress.csv. The same name for `seeds` gives the same starts; another gives unrelated ones.

        If the env fails, another episode takes its place. So it does after `tries` that killed their process.
        """
        with preserving_global_generators():
            for attempt in range(tries, tries + MAX_TRIES):
                path = (number, attempt) if attempt else (number,)
                if result := self._episode(derived_seed(self._seed, f"evaluation/{seeds}", *path)):
                    self.env.note_progress()
                    return result | ({"eval_failed": float(attempt > 0)} if attempt and self._limit is not None else {})
        raise RunFailed(f"evaluation: the env failed in {MAX_TRIES} episodes in a row, with the error shown above")

    def close(self) -> None:
        self.env.close()

    def _episode(self, seed: int) -> Row | None:
        self.env.abandon_episodes()
        self._model.forget()
        total, length, ended = 0.0, 0, False
        paid: list[float] = []
        shown: dict[str, list[float]] = {key: [] for key in self._averaged}
        while not ended and length < self._cap:
            observation = self.env.observe(lambda: seed)
            self._on_step()
            self._on_observation(observation)
            step = self.env.step(self._model.act(observation))
            if step.failed[0]:
                return None
            total, length, ended = total + float(step.reward[0]), length + 1, step.ended[0]
            if costs := self._costs.of(step):
                paid.append(float(costs["paid"][0]))
            for key in step.info.keys() & shown.keys():
                shown[key].append(float(step.info[key][0]))
        row = {"eval_return": total, "eval_length": length}
        if paid or self._costs.field.setting:
            row["eval_cost"] = math.fsum(paid)
        if self._limit is not None:
            row["eval_over_limit"] = float(row["eval_cost"] > self._limit)
        return row | {INFO_PREFIX + key: fmean(values) for key, values in shown.items() if values}
