"""A new run's first weights, from other runs: their checkpoints, or a group that they have saved on its own."""

import logging
from pathlib import Path

from headrace.config.identity import changes
from headrace.config.schema import Config, Source
from headrace.errors import ConfigError
from headrace.groups import load_group, load_portable_group
from headrace.model import Model
from headrace.runs.checkpoints import Checkpoint, section
from headrace.runs.folder import RunFolder
from headrace.runs.shelf import Shelf
from headrace.spaces import Columns

log = logging.getLogger(__name__)


def inherit(config: Config, model: Model) -> Columns:
    """Loads the weights, and returns the statistics that they were trained under. A later source wins."""
    moments: Columns = {}
    for source in config.init_from:
        try:
            checkpoint = _read(source, config, model)
            for name in source.groups_among(model.groups):
                load_group(model, name, checkpoint)
        except ConfigError as error:
            raise ConfigError(f"init_from: {source.run}: {error}") from None
        moments = section(checkpoint.arrays, "moments/")
    for warning in load_portable_group(config, model):
        log.warning("Warning: %s", warning)
    return moments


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
