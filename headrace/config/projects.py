"""The config of a project, from what a client says of it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from headrace.config.identity import changes, is_fixed
from headrace.config.loading import load_config
from headrace.config.schema import Config
from headrace.config.section import Section, suggestion
from headrace.config.spaces import SpaceSettings
from headrace.errors import ConfigError
from headrace.spaces import Spaces

ALLOWED = (
    *("steps", "episodes", "schedule_steps", "seed", "log.every"),
    *(f"replay.{key}" for key in ("capacity", "warmup", "updates_per_step", "train_every", "prioritized")),
    *(f"algo.{key}" for key in ("hidden", "activation", "layer_norm", "batch_size", "gamma", "n_step", "tau", "clip")),
    *(f"algo.{key}" for key in ("lr", "lr_schedule", "policy_period", "temperature", "learn_temperature")),
    *(f"algo.{key}" for key in ("target_entropy", "target_period", "double", "dueling", "initial_value")),
    *(f"algo.{key}" for key in ("entropy_weight", "replay_ratio", "cost_limit", "cost_gamma", "cost_weight")),
    *(f"algo.exploration.{key}" for key in ("kind", "sigma", "theta", "until_step", "start", "floor", "fraction")),
    *(f"preprocess.{key}" for key in ("observation", "observation_scale", "reward", "reward_scale")),
)
"""What clients may set. None of these names code or a file."""
ENDINGS = {key.split(".", start)[-1]: key for key in ALLOWED for start in range(3)}
MAX_DEPTH = 3
AFRESH = "; choose another project, or start afresh with retrain"


def _plain_name(name: str) -> str:
    if not name.isprintable() or name != name.strip() or name.startswith(".") or {"/", "\\"} & set(name):
        raise ValueError(f"should be a plain name, with no slash, control character or leading dot, not {name!r}")
    return name


Name = Annotated[str, Field(min_length=1, max_length=60, coerce_numbers_to_str=True), AfterValidator(_plain_name)]


class Request(Section):
    """The payload of `session`."""

    project: Name
    observation_space: SpaceSettings
    action_space: SpaceSettings
    algo: str | None = None
    client: Name | None = None
    settings: dict[str, Any] | None = None
    retrain: bool | None = None

    def overrides(self, trusted: bool = False) -> list[tuple[str, Any]]:
        """A trusted caller may also give any key of the config."""
        overrides = []
        for key, value in _dotted(self.settings or {}):
            if key not in ENDINGS and not trusted:
                raise ConfigError(f"settings.{key}: unknown key; {suggestion(key, ENDINGS, 'see the protocol')}")
            overrides.append((ENDINGS.get(key, key), value))
        return overrides

    def check_fits(self, config: Config, spaces: Spaces) -> None:
        """Refuses other spaces, or another algorithm, than a run has."""
        asked = Spaces.of(self.observation_space.as_gymnasium(), self.action_space.as_gymnasium())
        for key in ("observation", "action"):
            described, ours = getattr(config.env, f"{key}_space"), getattr(self, f"{key}_space")
            has = getattr(spaces, key)
            if not has.matches(getattr(asked, key)) or (
                described and not np.allclose(described.bounds(), ours.bounds())
            ):
                wanted = (described or has).model_dump_json(exclude_defaults=True)
                raise ConfigError(f"{key}_space: differs from the project's, which is {wanted:.300}{AFRESH}")
        if self.algo and self.algo.lower() != config.algo.name.lower():
            raise ConfigError(f"algo: the project has {config.algo.name}, not {self.algo}{AFRESH}")


def _dotted(settings: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping) and len(path) + 1 < MAX_DEPTH and key != "kwargs":
            yield from _dotted(value, (*path, key))
        else:
            yield ".".join((*path, key)), value


def new_config(request: Request, out: Path, trusted: bool = False) -> Config:
    env = request.model_dump(include={"observation_space", "action_space"})
    settings = {"env": env, "name": request.project, "out": out} | ({"algo": request.algo} if request.algo else {})
    return load_config(settings, request.overrides(trusted))


def continued_config(request: Request, config: Config, spaces: Spaces, trusted: bool = False) -> Config:
    """What a request leaves out stays as it is."""
    request.check_fits(config, spaces)
    if not request.settings:
        return config
    wanted = load_config(config.portable() | {"out": config.out}, request.overrides(trusted), probe=lambda *_: spaces)
    for key, change in changes(config, wanted).items():
        if is_fixed(key):
            raise ConfigError(f"{key}: cannot change ({change}) in a project{AFRESH}")
    return wanted
