"""Acts in a batch of envs and records what happens."""

from collections.abc import Callable

import numpy as np

from headrace.config.schema import Config
from headrace.envs.costs import Costs
from headrace.envs.stepping import EnvBatch
from headrace.metrics import Metrics
from headrace.model import Model
from headrace.seeds import derived_seed, random_stream
from headrace.services.sampler.chunks import ChunkBuilder
from headrace.services.sampler.exploration import make_exploration
from headrace.spaces import Array, Columns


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
        self.chunks = ChunkBuilder(config, spaces, envs.count, first_shard)
        self._envs, self._metrics = envs, metrics
        self._warmup = 0 if config.algo.learns_from_queue else config.replay.warmup
        self._seed, self._who, self._schedule_steps = config.seed, who, schedule_steps
        self._random = np.random.default_rng(0)
        self.exploration = make_exploration(
            config.algo.exploration, spaces.action, envs.count, schedule_steps, self._random
        )

    def step(self, env_steps: int) -> None:
        """Steps every env once."""
        if not self.chunks.rows:
            stream = random_stream(self._seed, "exploration", *self._who, env_steps)
            self._random.bit_generator.state = stream.bit_generator.state
        with self._metrics.phase("env"):
            observations = self._envs.observe(lambda: derived_seed(self._seed, "envs", *self._who, env_steps))
        with self._metrics.phase("act"):
            choice = self._choose(observations, env_steps)
        with self._metrics.phase("env"):
            step = self._envs.step(choice["action"])
        self.chunks.add(observations, choice, step)
        self.exploration.restart(step.ended | ~step.real)

    def _choose(self, observations: Array, env_steps: int) -> Columns:
        spaces, choice = self._envs.spaces, {}
        if env_steps < self._warmup:
            actions = spaces.action.uniform(len(observations), self._random)
        else:
            self.model.algorithm.progress = min(1.0, env_steps / self._schedule_steps)
            choice = self.model.behave(observations, self._random)
            actions = self.exploration.perturb(choice["action"], env_steps)
        # Before the env runs it, so that both agree.
        return choice | {"action": actions.astype(spaces.layout["action"][0], copy=False)}
