"""A trained policy, loaded from a run's folder."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from headrace.model import Model
from headrace.runs.folder import RunFolder
from headrace.runs.shelf import Shelf


class Policy:
    def __init__(self, model: Model, checkpoint: str, env_steps: int) -> None:
        self.model = model
        self.checkpoint = checkpoint
        self.env_steps = env_steps

    @classmethod
    def load(cls, folder: RunFolder, checkpoint: str | int) -> Self:
        name, saved = Shelf(folder).find(checkpoint)
        model = Model(folder.config(), folder.manifest().spaces)
        model.restore(saved.arrays)
        return cls(model, name, saved.counters.trained_steps)

    def predict(self, observation: ArrayLike) -> Any:
        """One observation, as the env gives it, to one greedy action that `env.step` accepts."""
        spaces = self.model.spaces
        space, values = spaces.observation, np.asarray(observation)
        if values.shape != space.shape:
            raise ValueError(f"predict takes one observation of shape {space.shape}, not {values.shape}")
        action = spaces.to_env(self.model.act(spaces.from_env(values, count=1)))
        return int(action[0]) if spaces.action.discrete else action[0, ...]
