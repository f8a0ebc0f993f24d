"""A trained policy, loaded from a run's folder."""

import logging
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from headrace.errors import ConfigError
from headrace.model import Model
from headrace.runs.checkpoints import Checkpoint, read_counters
from headrace.runs.folder import RunFolder

log = logging.getLogger(__name__)

CHECKPOINTS = ("best", "latest")


class Policy:
    def __init__(self, model: Model, checkpoint: str, env_steps: int) -> None:
        self.model = model
        self.checkpoint = checkpoint
        self.env_steps = env_steps

    @classmethod
    def load(cls, folder: RunFolder, checkpoint: str | int) -> Self:
        path = _find(folder, checkpoint)
        saved = Checkpoint.read(path)
        model = Model(folder.config(), folder.manifest().spaces)
        model.restore(saved.arrays)
        return cls(model, path.stem, saved.counters.trained_steps)

    def predict(self, observation: ArrayLike) -> Any:
        """One observation, as the env gives it, to one greedy action that `env.step` accepts."""
        spaces = self.model.spaces
        space, values = spaces.observation, np.asarray(observation)
        if values.shape != space.shape:
            raise ValueError(f"predict takes one observation of shape {space.shape}, not {values.shape}")
        action = spaces.to_env(self.model.act(spaces.from_env(values)))
        return int(action[0]) if spaces.action.discrete else action[0, ...]


def _find(folder: RunFolder, checkpoint: str | int) -> Path:
    paths = {name: folder.checkpoint_path(name) for name in CHECKPOINTS}
    steps = {name: counters.trained_steps for name, path in paths.items() if (counters := read_counters(path))}
    if not steps:
        raise ConfigError(f"{folder.path} has no checkpoint yet")
    if checkpoint == "best" and "best" not in steps:
        log.warning("no checkpoint has been evaluated yet, so this is the latest")
        return paths["latest"]
    for name, step in steps.items():
        if str(checkpoint) in (name, str(step)):
            return paths[name]
    kept = " and ".join(f"{name} (step {step})" for name, step in steps.items())
    raise ConfigError(f"checkpoint: {folder.path} has no {checkpoint}; it has {kept}")
