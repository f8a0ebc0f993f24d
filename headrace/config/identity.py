"""The keys that give a run's stored data its meaning, and so cannot change."""

import hashlib
import json
from fnmatch import fnmatch
from typing import Any

from headrace.config.schema import Config
from headrace.errors import ConfigError

IDENTITY = (
    "env.*",
    "algo.name",
    "algo.hidden",
    "algo.activation",
    "algo.layer_norm",
    "algo.encoder*",
    "algo.critics",
    "algo.dueling",
    "algo.memory",
    "algo.inner_optimizer",
    "algo.objective",
    "algo.objective_from",
    "algo.private_objectives",
    "population",
    "seed",
    "preprocess.*",
)


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_section = isinstance(value, dict) and not prefix.endswith("kwargs.")
        flat |= flatten(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return flat


def is_fixed(key: str) -> bool:
    return any(fnmatch(key, pattern) for pattern in IDENTITY)


def identity(config: Config) -> dict[str, Any]:
    return {key: value for key, value in flatten(config.portable()).items() if is_fixed(key)}


def fingerprint(config: Config) -> str:
    """Not for storing: it changes when a release adds a key."""
    return hashlib.sha256(json.dumps(identity(config), sort_keys=True).encode()).hexdigest()[:16]


def differences(before: dict[str, Any], after: dict[str, Any]) -> dict[str, str]:
    """Each key that differs, and how."""
    absent = "not set"
    return {
        key: f"{before.get(key, absent)} → {after.get(key, absent)}"
        for key in after | before
        if before.get(key, absent) != after.get(key, absent)
    }


def changes(saved: Config, config: Config) -> dict[str, str]:
    return differences(flatten(saved.portable()), flatten(config.portable()))


def check_resumable(saved: Config, config: Config) -> None:
    for key, change in changes(saved, config).items():
        if is_fixed(key) or (key == "init_from" and config.init_from):  # it may be left out later
            group = config.algo.portable_group
            along = (
                f"algo.{group}_from can bring the {group}" if group else "init_from can bring the weights and replay"
            )
            raise ConfigError(
                f"{key}: cannot change{f' ({change})' * (key != 'population')} for the run in {config.out}; "
                f"start another, with --out or HEADRACE_NAME in containers. {along} along"
            )
