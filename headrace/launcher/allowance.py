"""What a client of `headrace serve` may ask for."""

import torch

from headrace.config.algorithms import ALGORITHMS
from headrace.config.gateway import ServeSettings
from headrace.config.projects import Request
from headrace.config.schema import Config
from headrace.config.section import suggestion
from headrace.config.validation import validate
from headrace.errors import ConfigError
from headrace.imports import import_object
from headrace.launcher.preflight import describe_bytes, replay_bytes
from headrace.runs.folder import RunFolder

SERVED = [name for name, settings in ALGORITHMS.items() if settings.suits_a_gateway]
MOST_UPDATES_PER_STEP = 32
MOST_BATCH_VALUES = 100_000_000
"""Of a batch's observations, activations and outputs."""
LONG_EPISODE = 1000


def check_algorithm(request: Request) -> None:
    """Before anything else, since another name would be imported."""
    if request.algo is not None and request.algo.lower() not in SERVED:
        raise ConfigError(f"algo: {request.algo!r:.60} is not served; {suggestion(request.algo[:60], SERVED)}")


def within_limits(config: Config, request: Request, limits: ServeSettings) -> Config:
    """With a default capacity cut down to fit."""
    algo, spaces = config.algo, config.env.described_spaces
    if not 0 < (config.replay.updates_per_step or 0) <= MOST_UPDATES_PER_STEP:
        raise ConfigError(f"replay.updates_per_step: should be a number up to {MOST_UPDATES_PER_STEP}")
    if max(algo.hidden, default=0) > limits.max_parameters or _parameters(config) > limits.max_parameters:
        raise ConfigError(f"algo.hidden: with these spaces, the networks pass {limits.max_parameters:,} parameters")
    steps = algo.batch_size * (min(algo.n_step, LONG_EPISODE) if algo.learns_from_queue else 1)
    if steps * (spaces.observation.width + sum(algo.hidden) + spaces.action.width + algo.n_step) > MOST_BATCH_VALUES:
        raise ConfigError(f"algo.batch_size: with these spaces and layers, a batch passes {MOST_BATCH_VALUES:,} values")
    fitting = limits.max_replay_bytes // replay_bytes(config, spaces, 1)
    if config.replay.capacity <= fitting:
        return config
    if "replay.capacity" in dict(request.overrides()) or (RunFolder(config.out).exists() and not request.retrain):
        raise ConfigError(
            f"replay.capacity: at most {fitting:,} of these steps fit {describe_bytes(limits.max_replay_bytes)}"
        )
    settings = config.portable()
    settings["replay"]["capacity"] = fitting
    return validate(Config, settings | {"out": config.out})


def _parameters(config: Config) -> int:
    with torch.device("meta"):  # which takes no memory
        algorithm = import_object(config.algo.import_path, "algo")(config.algo, config.env.described_spaces)
    return sum(parameter.numel() for parameter in algorithm.parameters())
