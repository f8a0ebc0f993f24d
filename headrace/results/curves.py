"""Learning curves from progress.csv, with the runs that differ only in their seed taken together."""

import json
import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from headrace.config.identity import flatten
from headrace.config.schema import POPULATION
from headrace.config.section import suggestion
from headrace.errors import ConfigError
from headrace.runs.folder import RunFolder
from headrace.runs.progress import read_progress
from headrace.spaces import Array

log = logging.getLogger(__name__)

AXES = {"steps": "env_steps", "updates": "updates", "time": "wall_seconds"}
IRRELEVANT = ("seed", "name", "steps", "store", "log", "network", "gateway", "recovery")
"""They do not change what a run has learned by a given step."""


class Group(NamedTuple):
    label: str
    x: Array
    values: Array
    """One row per run, over the stretch of `x` that all of them cover."""
    cost_limit: float | None = None


def group_runs(paths: Iterable[Path], x: str, y: str, optional: bool = False, apart: bool = False) -> list[Group]:
    """With `optional`, runs that lack `y` are left out in silence. With `apart`, each is a group of its own."""
    curves: dict[str, dict[int, Array]] = defaultdict(dict)  # by settings, then by seed
    columns: dict[str, None] = {}
    for folder in find_runs(paths):
        config = folder.config()
        settings = flatten({key: value for key, value in config.portable().items() if key not in IRRELEVANT})
        settings |= {"run": os.path.relpath(folder.path)} if apart else {}
        settings["env.id"] = config.env_name
        settings["schedule_steps"] = folder.manifest().schedule_steps
        seeds, (names, rows) = curves[json.dumps(settings, sort_keys=True)], read_progress(folder)
        curve = np.array([(float(row[AXES[x]]), float(row[y])) for row in rows if row.get(y)])
        columns |= dict.fromkeys(names)
        if len(curve) and config.seed not in seeds:
            seeds[config.seed] = curve
        elif not optional:
            why = "another run has the same settings and seed" if len(curve) else f"it has no {y} yet"
            log.warning("left out %s: %s", folder.path, why)
    if not any(curves.values()) and not optional:
        if columns and y not in columns:
            raise ConfigError(f"--y: progress.csv has no {y}; {suggestion(y, columns)}")
        raise ConfigError(f"none of these runs has a value of {y} yet")
    described = [json.loads(settings) for settings in curves]
    return [
        _aligned(label, list(seeds.values()))._replace(cost_limit=settings.get("algo.cost_limit"))
        for label, settings, seeds in zip(_labels(described), described, curves.values(), strict=True)
        if seeds
    ]


def find_runs(paths: Iterable[Path]) -> list[RunFolder]:
    found: dict[Path, RunFolder] = {}
    for path in paths:
        below = sorted(file.parent for file in path.rglob("run.json"))
        if not below:
            raise ConfigError(f"{path} is not a run's folder, and holds none")
        runs = [folder for folder in map(RunFolder, below) if not (folder.path / POPULATION).is_dir()]  # but its agents
        found |= {folder.path: folder for folder in runs}
    return list(found.values())


def _labels(groups: list[dict[str, Any]]) -> list[str]:
    """The algorithm and the env, and whatever sets a group apart from others with those two."""

    def title(settings: dict[str, Any]) -> str:
        return f"{settings['algo.name']} on {settings['env.id']}"

    labels = []
    for own in groups:
        alike = [other for other in groups if title(other) == title(own)]
        apart = [
            f"{key}={value}"
            for key, value in own.items()
            if key == "run" or any(other.get(key) != value for other in alike)
        ]
        labels.append(", ".join([title(own), *apart]))
    return labels


def _aligned(label: str, curves: list[Array]) -> Group:
    """A mean over only the seeds that got further would jump, so a curve ends where its shortest run does."""
    start, end = max(curve[0, 0] for curve in curves), min(curve[-1, 0] for curve in curves)
    if start > end:  # as when each run has one point, at its own time
        last = np.array([curve[-1] if curve[-1, 0] < start else curve[0] for curve in curves])
        return Group(label, last[:, 0].mean(keepdims=True), last[:, 1:])
    x = np.unique(np.concatenate([curve[:, 0] for curve in curves]).clip(start, end))
    return Group(label, x, np.array([np.interp(x, *curve.T) for curve in curves]))
