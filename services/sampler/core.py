"""Acts in a batch of envs and records what happens."""

import time
from collections.abc import Callable

import numpy as np

from headrace.acting.actor import Actor
from headrace.acting.rows import ChunkBuilder, Episodes
from headrace.config.schema import Config
from headrace.envs.costs import Costs
from headrace.envs.stepping import EnvBatch
from headrace.metrics import Metrics
from headrace.model import Model
from headrace.seeds import derived_seed, random_stream
from headrace.wire.messages import chunk_layout

SLOW_STEP_SECONDS = 0.002
"""Beside an env that slow, a compiled policy gains too little to be worth LLVM's memory in each of many samplers."""


def make_envs(config: Config, on_fault: Callable[[], object] = lambda: None) -> EnvBatch:
    return EnvBatch(config.env, config.sampler.envs, on_fault, config.recovery.timeout, [Costs(config).field])


class Sampler:
    """Its random numbers follow from the run's step count, so a restarted sampler goes on as the old one would have."""

    def __init__(
        self, config: Config, envs: EnvBatch, who: tuple[int, int], episodes: int, schedule_steps: int, metrics: Metrics
    ) -> None:
        """`who` is its index, and how many have had that before it. `episodes` is how many the run has had."""
        spaces, topology = envs.spaces, config.topology
        self.model = Model(config, spaces)
        index, rounds = who[0], episodes // envs.count
        first_shard = index + (rounds + topology.samplers - 1 - index % topology.samplers) // topology.samplers
        self._episodes = Episodes(config, spaces, envs.count, first_shard)
        self.chunks = ChunkBuilder(chunk_layout(config.stored_layout(spaces)))
        self._envs, self._metrics, self._seed, self._who = envs, metrics, config.seed, who
        self._random = np.random.default_rng(0)
        self.actor = Actor(config, self.model, envs.count, schedule_steps, self._random)
        self.actor.chooser.compiles = topology.mode == "single"  # there, nothing may depend on the clock

    def step(self, env_steps: int) -> None:
        """Steps every env once."""
        if not self.chunks.rows:
            stream = random_stream(self._seed, "exploration", *self._who, env_steps)
            self._random.bit_generator.state = stream.bit_generator.state
        with self._metrics.phase("env"):
            observations = self._envs.observe(lambda: derived_seed(self._seed, "envs", *self._who, env_steps))
        with self._metrics.phase("act"):
            choice = self.actor.choose(observations, env_steps)
        started = time.perf_counter()
        with self._metrics.phase("env"):
            step = self._envs.step(choice["action"])
        if not self.actor.chooser.compiles and step.real.all():  # a reset or a failure may be quick in any env
            self.actor.chooser.compiles = time.perf_counter() - started < SLOW_STEP_SECONDS * self._envs.count
        self.chunks.add(self._episodes.advance(observations, choice, step))
        if np.count_nonzero(step.real > step.ended) < len(step.real):
            self.actor.restart(step.ended | ~step.real)
