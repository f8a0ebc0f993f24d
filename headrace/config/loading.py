"""From an env id or a file, and overrides, to a complete config."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from headrace.config.algorithms import ALGORITHMS, default_algorithm, settings_class
from headrace.config.files import parse_yaml, read_yaml
from headrace.config.schema import RUNS, Config, EnvSettings, Member, RecoverySettings, as_members
from headrace.config.section import as_recipe
from headrace.config.validation import validate
from headrace.envs.drivers import probe_spaces
from headrace.errors import ConfigError
from headrace.imports import path_of
from headrace.runs.folder import RunFolder
from headrace.spaces import Spaces

Overrides = Iterable[tuple[str, Any]]
"""Dotted keys and their values. A later one wins."""

Probe = Callable[[EnvSettings, float], Spaces]
"""Finds an env's spaces, if it can within so many seconds."""

RECIPES = ("env", "eval.env", "algo.encoder", "algo.model")
"""Sections that may be given as just their `id`."""
STEPS_PER_ENV_IN_A_CHUNK, LONGEST_USUAL_CHUNK = 32, 512
"""A message costs as much as some tens of steps."""
CRASHES_TO_TELL, LEAST_RISK = 5, 0.05
"""Ten episodes cannot show whether a policy crashes in under 5% of them."""


def parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ConfigError(f"--set {text}: should be KEY=VALUE, as in algo.lr=3e-4")
    return key.strip(), parse_yaml(value, key)


def _probe_here(env: EnvSettings, timeout: float) -> Spaces:
    return probe_spaces(env)


def load_config(
    source: str | Path | Mapping[str, Any],
    overrides: Overrides = (),
    probe: Probe | None = _probe_here,
    default_name: str | None = None,
) -> Config:
    """Without `probe`, the env is built only if the algorithm has to be chosen for it."""
    settings: dict[str, Any] = {}
    for key, value in [*_read(source).items(), *overrides]:
        for path, leaf in _leaves(str(key).split("."), value):
            _assign(settings, path, leaf)
    if settings.get("name") is None:
        settings["name"] = default_name
    if members := as_members(settings.get("population")):
        settings.setdefault("env", validate(Member, members[0], "population", "0").env.model_dump())
        _assign_defaults(settings, {"algo.name": "metagenrl"})
    if "env" not in settings:
        validate(Config, settings)  # names a misspelt key, or else the missing one
    env = validate(EnvSettings, settings["env"], "env")
    _complete_eval_env(settings, env)
    if not env.id:
        settings.setdefault("steps", None)
        _assign_defaults(settings, {"topology.samplers": 0})
    algo = settings["algo"] = settings.get("algo") or {}
    if not isinstance(algo, dict):
        raise ConfigError("algo: should be a name or a section of keys")
    timeout = validate(RecoverySettings, settings.get("recovery"), "recovery").timeout

    @cache
    def probe_env() -> Spaces:
        return (probe or _probe_here)(env, timeout)

    spaces = probe_env() if probe or "name" not in algo else None
    if spaces:
        algo.setdefault("name", default_algorithm(spaces.action.discrete))
    _add_usual(settings, probe_env)
    config = validate(Config, settings | {"out": settings.get("out") or "."})
    if spaces:
        check_spaces(config, spaces)
    if (limit := config.algo.limit) is not None and "episodes" not in config.eval.model_fields_set:
        episodes = max(config.eval.episodes, math.ceil(CRASHES_TO_TELL / max(limit, LEAST_RISK)))
        config = config.model_copy(update={"eval": config.eval.model_copy(update={"episodes": episodes})})
    chunk = min(LONGEST_USUAL_CHUNK, STEPS_PER_ENV_IN_A_CHUNK * config.sampler.envs)
    longer = {
        key: max(chunk, getattr(config.sampler, key))
        for key in {"chunk", "weights_every"} - config.sampler.model_fields_set
    }
    config = config.model_copy(update={"sampler": config.sampler.model_copy(update=longer)})
    out = config.out.expanduser() if settings.get("out") else _default_folder(config)
    return config.model_copy(update={"out": out.resolve()})


def check_spaces(config: Config, spaces: Spaces) -> None:
    discrete = spaces.action.discrete
    if config.algo.discrete_actions not in (None, discrete):
        usable = {name: kind for name, kind in ALGORITHMS.items() if config.topology.samplers or kind.suits_a_gateway}
        suitable = ", ".join(name for name, kind in usable.items() if kind.discrete_actions in (None, discrete))
        kind = "discrete" if discrete else "continuous"
        raise ConfigError(
            f"algo: {config.algo.name} does not suit the {kind} actions of {config.env_name}; use {suitable}"
        )
    config.algo.check_spaces(spaces)
    numbers = spaces.observations.numbers
    if not numbers and config.preprocess.observation != "none":
        raise ConfigError("preprocess.observation: must be none, as Discrete values and images have a fixed scale")
    if (scales := len(config.preprocess.observation_scale)) not in (1, numbers):
        raise ConfigError(f"preprocess.observation_scale: has {scales} values, but an observation has {numbers}")


def _add_usual(settings: dict[str, Any], probe_env: Callable[[], Spaces]) -> None:
    """The algorithm's own defaults, under what the user has set. The env is built only if they depend on it."""
    try:
        kind = settings_class(str(settings["algo"]["name"]))
    except ValueError:  # validation will name it
        return

    def unset(discrete: bool) -> dict[str, Any]:
        return {key: value for key, value in kind.usual(discrete).items() if _is_unset(settings, key)}

    depends_on_actions = unset(discrete=True) != unset(discrete=False)
    _assign_defaults(settings, kind.usual(probe_env().action.discrete if depends_on_actions else True))


def _assign_defaults(settings: dict[str, Any], defaults: dict[str, Any]) -> None:
    for key, value in defaults.items():
        if _is_unset(settings, key):
            _assign(settings, key.split("."), value)


def _is_unset(settings: dict[str, Any], key: str) -> bool:
    *path, name = key.split(".")
    given: Any = settings
    for section in path:
        given = (given.get(section) or {}) if isinstance(given, dict) else given
    return isinstance(given, dict) and name not in given


def _complete_eval_env(settings: dict[str, Any], env: EnvSettings) -> None:
    """Without an `id` of its own, it says only how it differs from the training env."""
    own = settings["eval"].get("env") if isinstance(settings.get("eval"), dict) else None
    if isinstance(own, dict) and "id" not in own and isinstance(own.get("kwargs", {}), dict):
        settings["eval"]["env"] = env.model_dump() | own | {"kwargs": env.kwargs | own.get("kwargs", {})}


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
    """Sections merge key by key. Each of any kwargs is one value, whatever it holds."""
    key = ".".join(path)
    try:
        if key in RECIPES:
            value = as_recipe(value)
        elif key in ("algo", "algo.name") and isinstance(value, type):
            value = path_of(value)
    except ValueError as error:
        raise ConfigError(f"{key}: {error}") from None
    if key == "algo" and isinstance(value, str):
        yield ["algo", "name"], value
    elif isinstance(value, Mapping) and "kwargs" not in path[:-1]:
        for name, inner in value.items():
            yield from _leaves([*path, str(name)], inner)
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
    return Path(
        RUNS, *(re.sub(r"[^\w.-]", "_", part) for part in (config.env_name, config.algo.name)), f"seed-{config.seed}"
    )
