"""One parameter group from another run: out of its checkpoint, or out of a file that holds just that group."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from headrace.config.schema import POPULATION, Config
from headrace.errors import ConfigError
from headrace.model import Model
from headrace.runs.checkpoints import Checkpoint, Counters, section
from headrace.runs.disk import write_atomically
from headrace.runs.folder import RunFolder

SHAPING_KEYS = ("n_step", "gamma")
"""Of `algo`. A portable group has learned to expect their values."""


def load_group(model: Model, name: str, checkpoint: Checkpoint) -> None:
    names = {parameter: key for key, parameter in model.named_parameters()}
    saved, group = section(checkpoint.arrays, "model/"), model.groups[name]
    ours = {names[parameter]: tuple(parameter.shape) for parameter in group.network.parameters()}
    if {key: array.shape for key, array in saved.items() if key.startswith(_prefix(model, name))} != ours:
        raise ConfigError(
            f"it has no {name} of this network's shape; match its algorithm and layers, or leave {name} out of groups"
        )
    target: nn.Module = group.target or group.network
    for parameter, follower in zip(group.network.parameters(), target.parameters(), strict=True):
        values = saved[names[parameter]]
        follower.data.copy_(torch.from_numpy(saved.get(names[follower], values)))
        parameter.data.copy_(torch.from_numpy(values))


def save_portable_group(config: Config, model: Model, folder: RunFolder) -> None:
    """If the run trains one. Its file is a checkpoint that holds little else."""
    if (name := config.algo.portable_group) and model.groups[name].loss:
        prefix = f"model/{_prefix(model, name)}"
        arrays = {key: values for key, values in model.state().items() if key.startswith(prefix)}
        arrays |= {f"algo/{key}": np.array([getattr(config.algo, key)]) for key in SHAPING_KEYS}
        write_atomically(folder.group_path(name), Checkpoint(Counters(), arrays).to_bytes())


def load_portable_group(config: Config, model: Model) -> list[str]:
    """If the config names a source. Returns warnings."""
    if not (name := config.algo.portable_group) or not config.algo.portable_source:
        return []
    try:
        load_group(model, name, saved := Checkpoint.read(_find(Path(config.algo.portable_source).expanduser(), name)))
    except (OSError, ConfigError) as error:
        raise ConfigError(f"algo.{name}_from: {error}") from None
    return [
        f"algo.{key} is {getattr(config.algo, key):g}, but the {name} was trained with {value.item():g}"
        for key, value in section(saved.arrays, "algo/").items()
        if value.item() != getattr(config.algo, key)
    ]


def _find(path: Path, name: str) -> Path:
    if not path.exists():
        raise ConfigError(f"there is no run or file {path}")
    if path.is_dir() and not (path := RunFolder.existing(path).group_path(name)).exists():
        raise ConfigError(
            f"that run has saved no {path.name}; if each agent has its own, name RUN/{POPULATION}/agent-N"
        )
    return path


def _prefix(model: Model, name: str) -> str:
    return next(key for key, module in model.named_modules() if module is model.groups[name].network) + "."
