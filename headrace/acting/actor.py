"""Chooses the actions of training."""

import numpy as np

from headrace.acting.exploration import make_exploration
from headrace.config.schema import Config
from headrace.model import Model
from headrace.spaces import Array, Columns


class Actor:
    """For a batch of envs, each with its own noise. Several may share a model."""

    def __init__(
        self, config: Config, model: Model, envs: int, schedule_steps: int, random: np.random.Generator
    ) -> None:
        self.exploration = make_exploration(config.algo.exploration, model.spaces.action, envs, schedule_steps, random)
        self.warmup = 0 if config.algo.learns_from_queue else config.replay.warmup
        self._spaces, self._schedule_steps, self._random = model.spaces, schedule_steps, random
        self.chooser, self._algorithm = model.behaviour(random), model.algorithm

    def choose(self, observations: Array, env_steps: int) -> Columns:
        """The `action`, and what else the algorithm stores of its choice."""
        spaces = self._spaces
        if env_steps < self.warmup:
            choice = self.chooser(observations) if self._algorithm.memory_size else {}
            actions = spaces.action.uniform(len(observations), self._random)
        else:
            vars(self._algorithm)["progress"] = min(1.0, env_steps / self._schedule_steps)  # past torch's setattr
            choice = self.chooser(observations)
            actions = self.exploration.perturb(choice["action"], env_steps)
        # Before the env runs it, so that both agree.
        return choice | {"action": actions.astype(spaces.layout["action"][0], copy=False)}

    def restart(self, envs: Array) -> None:
        """Called with a mask of the envs whose next step is the first of an episode."""
        self.exploration.restart(envs)
        self.chooser.forget(envs)
