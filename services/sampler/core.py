"""Acts in a batch of envs and records what happens."""

from headrace.config.schema import Config
from headrace.envs.stepping import EnvBatch
from headrace.metrics import Metrics
from headrace.model import Model
from headrace.seeds import derived_seed, random_stream, seed_global_generators
from headrace.services.sampler.chunks import ChunkBuilder
from headrace.services.sampler.exploration import make_exploration, uniform_actions
from headrace.spaces import Array


class Sampler:
    def __init__(
        self, config: Config, envs: EnvBatch, index: int, env_steps: int, schedule_steps: int, metrics: Metrics
    ) -> None:
        """`env_steps` is where the run stands, so that a resumed sampler draws other numbers than before."""
        spaces = envs.spaces
        self.model = Model(config, spaces)
        self.chunks = ChunkBuilder(spaces.layout, envs.count, config.topology.shards, index, config.algo.gamma)
        self._envs, self._warmup, self._metrics = envs, config.replay.warmup, metrics
        self._random = random_stream(config.seed, "exploration", index, env_steps)
        self.exploration = make_exploration(
            config.algo.exploration, spaces.action, envs.count, schedule_steps, self._random
        )
        seed_global_generators(derived_seed(config.seed, "globals", index, env_steps))
        envs.reset(derived_seed(config.seed, "envs", index, env_steps))

    def step(self, env_steps: int) -> None:
        """Steps every env once."""
        observations = self._envs.observations
        with self._metrics.phase("act"):
            actions = self._act(observations, env_steps)
        with self._metrics.phase("env"):
            step = self._envs.step(actions)
        self.chunks.add(observations, actions, step)
        self.exploration.restart(step.ended | ~step.real)

    def _act(self, observations: Array, env_steps: int) -> Array:
        spaces = self._envs.spaces
        if env_steps < self._warmup:
            actions = uniform_actions(spaces.action, len(observations), self._random)
        else:
            actions = self.exploration.perturb(self.model.act(observations, self._random), env_steps)
        return actions.astype(spaces.layout["action"][0], copy=False)  # before the env runs it, so both agree
