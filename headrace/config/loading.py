"""From an env id or a file, and overrides, to a complete config."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from headrace.config.algorithms import ALGORITHMS, default_algorithm
from headrace.config.files import parse_yaml, read_yaml
from headrace.config.schema import RUNS, Config, EnvSettings
from headrace.config.validation import validate
from headrace.envs.drivers import probe_spaces
from headrace.errors import ConfigError
from headrace.runs.folder import RunFolder
from headrace.spaces import Spaces

Overrides = Iterable[tuple[str, Any]]
"""Dotted keys and their values. A later one wins."""

SHORTHANDS = {"env": "id", "algo": "name"}


def parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ConfigError(f"--set {text}: should be KEY=VALUE, as in algo.lr=3e-4")
    return key.strip(), parse_yaml(value, key)


def load_config(
    source: str | Path | Mapping[str, Any],
    overrides: Overrides = (),
    check_env: bool = True,
    probe: Callable[[EnvSettings], Spaces] = probe_spaces,
    default_name: str | None = None,
) -> Config:
    """Without `check_env`, the env is built only if the algorithm has to be chosen for it."""
    settings: dict[str, Any] = {}
    for key, value in [*_read(source).items(), *overrides]:
        for path, leaf in _leaves(str(key).split("."), value):
            _assign(settings, path, leaf)
    if settings.get("name") is None:
        settings["name"] = default_name
    if "env" not in settings:
        validate(Config, settings)  # names a misspelt key, or else the missing one
    env = validate(EnvSettings, settings["env"], "env")
    algo = settings["algo"] = settings.get("algo") or {}
    if not isinstance(algo, dict):
        raise ConfigError("algo: should be a name or a section of keys")
    spaces = probe(env) if check_env or "name" not in algo else None
    if spaces:
        algo.setdefault("name", default_algorithm(spaces.action.discrete))
    config = validate(Config, settings | {"out": settings.get("out") or "."})
    if spaces:
        check_spaces(config, spaces)
    out = config.out.expanduser() if settings.get("out") else _default_folder(config)
    return config.model_copy(update={"out": out.resolve()})


def check_spaces(config: Config, spaces: Spaces) -> None:
    discrete = spaces.action.discrete
    if config.algo.discrete_actions != discrete:
        suitable = ", ".join(name for name, settings in ALGORITHMS.items() if settings.discrete_actions == discrete)
        kind = "discrete" if discrete else "continuous"
        raise ConfigError(
            f"algo: {config.algo.name} does not suit the {kind} actions of {config.env.id}; use {suitable}"
        )
    if spaces.observation.discrete and config.preprocess.observation != "none":
        raise ConfigError("preprocess.observation: a Discrete observation has no scale, so this must be none")
    scales, width = len(config.preprocess.observation_scale), spaces.observation.width
    if scales not in (1, width):
        raise ConfigError(f"preprocess.observation_scale: has {scales} values, but an observation has {width}")


def _read(source: str | Path | Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        return source
    path = Path(source)
    if RunFolder(path).exists() and len(path.parts) > 1:  # a bare name may be an env's as well
        raise ConfigError(f"{source} is a run's folder; to go on with it, name its config.yaml")
    if isinstance(source, str) and path.suffix.lower() not in (".yaml", ".yml", ".json"):
        return {"env": source}
    folder = RunFolder(path.parent)
    saved_with_a_run = folder.exists() and path.name == folder.config_path.name
    return ({"out": folder.path} if saved_with_a_run else {}) | read_yaml(path.expanduser())


def _leaves(path: list[str], value: Any) -> Iterator[tuple[list[str], Any]]:
    """Sections merge key by key. Each of the env's kwargs is one value, whatever it holds."""
    if len(path) == 1 and path[0] in SHORTHANDS and isinstance(value, str):
        yield [*path, SHORTHANDS[path[0]]], value
    elif isinstance(value, Mapping) and not (path[:2] == ["env", "kwargs"] and len(path) > 2):
        for key, inner in value.items():
            yield from _leaves([*path, str(key)], inner)
    else:
        yield path, value


def _assign(settings: dict[str, Any], path: list[str], value: Any) -> None:
    for depth, key in enumerate(path[:-1], start=1):
        section = {} if settings.get(key) is None else settings[key]
        if not isinstance(section, dict):
            raise ConfigError(f"{'.'.join(path)}: {'.'.join(path[:depth])} is a value, not a section")
        settings[key] = dict(section)  # a copy, since the caller may own it
        settings = settings[key]
    settings[path[-1]] = value


def _default_folder(config: Config) -> Path:
    if config.name:
        return Path(RUNS, config.name)
    return Path(RUNS, re.sub(r"[^\w.-]", "_", config.env.id), config.algo.name, f"seed-{config.seed}")
