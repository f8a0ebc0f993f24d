"""A new run's first weights, from other runs: their checkpoints, or a group that they have saved on its own."""

from pathlib import Path

import torch
from torch import nn

from headrace.config.identity import changes
from headrace.config.schema import Config, Source
from headrace.errors import ConfigError
from headrace.model import Model
from headrace.runs.checkpoints import Checkpoint, Counters, section
from headrace.runs.disk import write_atomically
from headrace.runs.folder import RunFolder
from headrace.runs.shelf import Shelf
from headrace.spaces import Columns


def inherit(config: Config, model: Model) -> Columns:
    """Loads the weights, and returns the statistics that they were trained under. A later source wins."""
    moments: Columns = {}
    for source in config.init_from:
        try:
            checkpoint = _read(source, config, model)
            for name in source.groups_among(model.groups):
                _load_group(model, name, checkpoint)
        except ConfigError as error:
            raise ConfigError(f"init_from: {source.run}: {error}") from None
        moments = section(checkpoint.arrays, "moments/")
    if (group := config.algo.portable_group) and config.algo.portable_source:
        path = Path(config.algo.portable_source).expanduser()
        path = RunFolder(path).group_path(group) if path.is_dir() else path
        try:
            _load_group(model, group, Checkpoint.read(path))
        except (OSError, ConfigError) as error:
            cause = f"{path} cannot be read" if isinstance(error, OSError) else error
            raise ConfigError(f"algo.{group}_from: {cause}") from None
    return moments


def save_portable_group(config: Config, model: Model, folder: RunFolder) -> None:
    """As a checkpoint that holds nothing else."""
    if (name := config.algo.portable_group) and model.groups[name].loss:
        prefix = f"model/{_prefix(model, name)}"
        arrays = {key: values for key, values in model.state().items() if key.startswith(prefix)}
        write_atomically(folder.group_path(name), Checkpoint(Counters(), arrays).to_bytes())


def _prefix(model: Model, name: str) -> str:
    return next(key for key, module in model.named_modules() if module is model.groups[name].network) + "."


def _read(source: Source, config: Config, model: Model) -> Checkpoint:
    folder = RunFolder.existing(Path(source.run))
    if folder.manifest().spaces != model.spaces:
        raise ConfigError("its env has other spaces")
    for key, change in changes(folder.config(), config).items():
        if key.startswith(("preprocess.", "algo.activation")):
            raise ConfigError(f"its weights depend on {key}, which differs ({change})")
        if key == "env.cost_key" and source.replay and config.algo.cost_column:
            raise ConfigError(f"the costs in its replay are from another {key} ({change})")
    return Shelf(folder).find(source.checkpoint).checkpoint


def _load_group(model: Model, name: str, checkpoint: Checkpoint) -> None:
    names = {parameter: key for key, parameter in model.named_parameters()}
    saved, group = section(checkpoint.arrays, "model/"), model.groups[name]
    prefix = _prefix(model, name)
    ours = {names[parameter]: tuple(parameter.shape) for parameter in group.network.parameters()}
    if {key: array.shape for key, array in saved.items() if key.startswith(prefix)} != ours:
        raise ConfigError(
            f"it has no {name} of this network's shape; match its algorithm and layers, or leave {name} out of groups"
        )
    target: nn.Module = group.target or group.network
    for parameter, follower in zip(group.network.parameters(), target.parameters(), strict=True):
        values = saved[names[parameter]]
        follower.data.copy_(torch.from_numpy(saved.get(names[follower], values)))
        parameter.data.copy_(torch.from_numpy(values))
