"""A trained policy, loaded from a run's folder."""

from typing import Any, Self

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

    def predict(self, observation: Any) -> Any:
        """One observation, as the env gives it, to one greedy action that `env.step` accepts."""
        spaces = self.model.spaces
        action = spaces.to_env(self.model.act(spaces.observations.pack(observation)))
        return int(action[0]) if spaces.action.discrete else action[0, ...]

    def reset(self) -> None:
        """Call it before each episode. Only a recurrent policy needs that."""
        self.model.forget()
