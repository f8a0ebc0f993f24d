"""What clients send with each step, checked and turned into the form that replay stores. See docs/protocol.md."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from headrace.config.section import Count, Section
from headrace.errors import ConfigError
from headrace.spaces import Array, BadValue, Spaces
from headrace.spaces.arrays import LARGEST_VALUE, holds_only_numbers

Answer = dict[str, Any]
Code = Literal["invalid", "busy", "unknown_action", "no_session", "stopping"]
Amount = Annotated[float, Field(strict=True, ge=-LARGEST_VALUE, le=LARGEST_VALUE)]

ROUNDING = 1e-4
"""By how much an action may be off, in the networks' units, after it has been text or a float32 in a client."""
LONGEST_ERROR = 600


class Refusal(ConfigError):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def as_error(error: ConfigError) -> Answer:
    return {"error": str(error)[:LONGEST_ERROR], "code": error.code if isinstance(error, Refusal) else "invalid"}


class Predict(Section):
    state: Any
    greedy: bool | None = None


class Transition(Section):
    state: Any
    action: Any
    reward: Amount
    next_state: Any
    terminated: bool
    truncated: bool
    cost: Amount | None = None
    seq: Count | None = None


def read_state(key: str, value: Any, spaces: Spaces) -> Array:
    """As a batch of one."""
    space = spaces.observation
    if isinstance(value, bytes) and space.type == "box":
        dtype = np.dtype("u1" if space.dtype == "uint8" else "<f4")
        if len(value) != (size := space.size * dtype.itemsize):
            raise ConfigError(f"{key}: has {len(value)} bytes, but as {dtype} it should have {size}")
        value = np.frombuffer(value, dtype).reshape(space.shape)
    _require_numbers(key, value)
    if space.parts and isinstance(value, dict | list | tuple) and len(value) != len(space.parts):
        raise ConfigError(f"{key}: has {len(value)} parts, but its space has {', '.join(space.parts)}")
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            return spaces.observations.pack(value)
    except BadValue as error:
        raise ConfigError(f"{key}: {error}") from None


def read_action(value: Any, spaces: Spaces) -> Array:
    """As a batch of one, in the networks' units."""
    _require_numbers("action", value)
    space = spaces.action
    try:
        given = np.array(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ConfigError("action: is no array of numbers") from None
    if given.shape != space.shape:
        raise ConfigError(f"action: has the shape {given.shape}, but its space has {space.shape}")
    if space.discrete:
        if not (0 <= given - space.start < space.n and given % 1 == 0):
            raise ConfigError(
                f"action: should be a whole number from {space.start} to {space.start + space.n - 1}, not {value}"
            )
        return (given - space.start).astype(np.int32).reshape(1)
    action = spaces.from_env(given.reshape(1, -1))
    if not (np.abs(action) <= 1 + ROUNDING).all():
        raise ConfigError(f"action: {value!r:.100} is NaN or outside its space; send the action that was carried out")
    return action.clip(-1, 1).astype(np.float32)


def _require_numbers(key: str, value: Any) -> None:
    if not holds_only_numbers(value):
        raise ConfigError(f"{key}: should hold only numbers, not text or null (as which JSON writes a NaN)")
