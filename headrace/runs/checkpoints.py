"""Checkpoints: named arrays and counters in a safetensors file. Nothing in one can run code."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open

from headrace.errors import ConfigError
from headrace.runs.folder import AGENT, FORMAT
from headrace.spaces import Columns
from headrace.tally import Tally

PREFIX = f"agent-{AGENT}/"


class Damaged(ConfigError):
    """A checkpoint that cannot be trusted."""


class Pace(BaseModel):
    """`updates_per_step` holds from the moment when the run had `env_steps` and `updates`."""

    updates_per_step: float | None
    warmup: int
    env_steps: int
    updates: int


class Counters(BaseModel):
    """They are the random state too: every stream derives from the seed and from one of these."""

    env_steps: int = 0
    trained_steps: int = 0
    """The env steps whose updates have all been applied."""
    recorded_steps: int = 0
    """Of the last row of progress.csv."""
    recorded_episodes: tuple[float, float, float] = (0, 0, 0)
    """By that row: how many there were, and the sums of their returns and lengths."""
    recorded_episode_cost: float = 0.0
    adapted_to: Tally = Tally()
    adapted_at: int = 0
    """What the algorithm has taken in of the training episodes, and at which update."""
    replay_size: int = 0
    updates: int = 0
    reapplied_updates: int = 0
    resets: int = 0
    fresh_batches: int = 0
    replays_owed: int = 0
    """Of an algorithm that follows each fresh batch with replayed ones."""
    updates_since_due: dict[str, int] = Field(default_factory=dict)
    """By group."""
    pace: Pace | None = None
    eval_return: float | None = None
    eval_cost: float | None = None
    """Of these weights, on the evaluator's fixed seeds."""
    eval_test: int | None = None
    """A CRC of the settings that those two were measured under."""


class _Metadata(BaseModel):
    format: int = FORMAT
    agents: dict[int, Counters]


def _checksum(metadata: str, arrays: Columns) -> str:
    """The same in every format, or a newer file would pass for a damaged one."""
    value = zlib.crc32(metadata.encode())
    for name, array in sorted(arrays.items()):
        value = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), value)
        value = zlib.crc32(np.ascontiguousarray(array).data, value)
    return f"{value:08x}"


@dataclass(frozen=True)
class Checkpoint:
    counters: Counters
    arrays: Columns
    """`model/<parameter>`, `optimizer/<group>/<state>`, and preprocessing's `moments/<of>` and `inherited/<of>`."""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with safe_open(path, framework="numpy") as file:
                checksum, _, text = (file.metadata() or {})["headrace"].partition(" ")
                arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        except (SafetensorError, KeyError, TypeError) as error:
            raise Damaged(f"{path} is damaged: {error}") from None
        if checksum != _checksum(text, arrays):
            raise Damaged(f"{path} is damaged: its checksum is wrong")
        if (version := json.loads(text)["format"]) > FORMAT:
            raise ConfigError(f"{path} has format {version}, which needs a newer Headrace")
        return cls(_Metadata.model_validate_json(text).agents[AGENT], section(arrays, PREFIX))

    def to_bytes(self) -> bytes:
        text = _Metadata(agents={AGENT: self.counters}).model_dump_json()
        arrays = {PREFIX + name: array for name, array in self.arrays.items()}
        # One entry, because safetensors writes several in a random order.
        return safetensors.numpy.save(arrays, {"headrace": f"{_checksum(text, arrays)} {text}"})


def section(arrays: Columns, prefix: str) -> Columns:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
