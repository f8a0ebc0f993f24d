"""Checkpoints: named arrays and counters in a safetensors file. Nothing in one can run code."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.numpy
from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open

from headrace.errors import ConfigError
from headrace.runs.disk import write_atomically
from headrace.runs.folder import AGENT, FORMAT
from headrace.spaces import Columns

PREFIX = f"agent-{AGENT}/"


class Pace(BaseModel):
    """`updates_per_step` holds from the moment when the run had `env_steps` and `updates`."""

    updates_per_step: float | None
    warmup: int
    env_steps: int
    updates: int


class Counters(BaseModel):
    env_steps: int = 0
    trained_steps: int = 0
    """The env steps whose updates have all been applied."""
    recorded_steps: int = 0
    """Of the last row of progress.csv."""
    replay_size: int = 0
    updates: int = 0
    reapplied_updates: int = 0
    updates_since_due: dict[str, int] = Field(default_factory=dict)
    """By group."""
    pace: Pace | None = None
    eval_return: float | None = None
    """Of these weights, on the evaluator's fixed seeds."""


class _Metadata(BaseModel):
    format: int = FORMAT
    agents: dict[int, Counters]


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Counters]]:
    try:
        with safe_open(path, framework="numpy") as file:
            yield file, _Metadata.model_validate_json((file.metadata() or {})["headrace"]).agents[AGENT]
    except (SafetensorError, KeyError, ValueError) as error:
        raise ConfigError(f"{path} is damaged: {error}") from None


def read_counters(path: Path) -> Counters | None:
    if not path.exists():
        return None
    with _opened(path) as (_, counters):
        return counters


@dataclass(frozen=True)
class Checkpoint:
    counters: Counters
    arrays: Columns
    """`model/<parameter>`, and `optimizer/<group>/<state>`."""

    @classmethod
    def read(cls, path: Path) -> Self:
        with _opened(path) as (file, counters):
            names = [name for name in file.offset_keys() if name.startswith(PREFIX)]
            return cls(counters, {name.removeprefix(PREFIX): file.get_tensor(name) for name in names})

    def write(self, path: Path) -> None:
        metadata = {"headrace": _Metadata(agents={AGENT: self.counters}).model_dump_json()}
        arrays = {PREFIX + name: array for name, array in self.arrays.items()}
        write_atomically(path, safetensors.numpy.save(arrays, metadata))
