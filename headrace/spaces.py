"""An environment's spaces as plain data, and the conversion between its values and ours."""

import math
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces as gym_spaces
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from headrace.errors import ConfigError

Array = NDArray[Any]
Columns = dict[str, Array]
Layout = dict[str, tuple[str, tuple[int, ...]]]
"""The dtype and the shape of one row, by column."""


def row_bytes(layout: Layout) -> int:
    return sum(np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in layout.values())


class BadValue(ValueError):
    """An observation or a reward that no network can use."""


class Space(BaseModel, frozen=True):
    type: Literal["box", "discrete"]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    n: int = 0
    start: int = 0

    @property
    def discrete(self) -> bool:
        return self.type == "discrete"

    @property
    def width(self) -> int:
        """How many inputs or outputs a network needs for it."""
        return self.n if self.discrete else math.prod(self.shape)


def _describe(space: gym_spaces.Space[Any], what: str) -> Space:
    if isinstance(space, gym_spaces.Discrete):
        return Space(type="discrete", n=int(space.n), start=int(space.start))
    if not isinstance(space, gym_spaces.Box):
        raise ConfigError(f"env: {type(space).__name__} {what}s are not supported; use a Box or a Discrete")
    dtype = np.dtype(space.dtype)
    if what == "observation":
        return Space(type="box", shape=space.shape, dtype=dtype.name)
    if not space.is_bounded():
        raise ConfigError(f"env: the action space needs finite bounds, but is {space}")
    if dtype.kind != "f":
        raise ConfigError(f"env: a Box of {dtype} actions is not supported; use floats or a Discrete")
    low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
    return Space(type="box", shape=space.shape, dtype=dtype.name, low=low, high=high)


class Spaces(BaseModel, frozen=True):
    """Inside Headrace observations are flat, continuous actions span [−1, 1] and discrete values count from 0."""

    observation: Space
    action: Space

    @classmethod
    def of(cls, observation: gym_spaces.Space[Any], action: gym_spaces.Space[Any]) -> Self:
        return cls(observation=_describe(observation, "observation"), action=_describe(action, "action"))

    @cached_property
    def layout(self) -> Layout:
        """The columns that replay stores for every algorithm."""
        observation, action = self.observation, self.action
        stored_as = "uint8" if observation.dtype == "uint8" else "float32"
        return {
            "observation": ("int32", ()) if observation.discrete else (stored_as, (observation.width,)),
            "action": ("int32", ()) if action.discrete else ("float32", (action.width,)),
            "reward": ("float32", ()),
            "terminated": ("bool", ()),
        }

    def from_env(self, observations: ArrayLike, count: int) -> Array:
        """A batch of observations as stored. Always a copy, since an env may reuse its array."""
        dtype, shape = self.layout["observation"]
        space, rows = self.observation, np.array(observations, dtype=dtype).reshape(count, *shape)
        if not space.discrete:
            if dtype != "uint8" and not np.isfinite(rows).all():
                raise BadValue(
                    f"element {np.argwhere(~np.isfinite(rows))[0, 1]} of an observation is NaN or infinite as a float32"
                )
            return rows
        rows -= space.start
        if rows.min() < 0 or rows.max() >= space.n:
            raise BadValue(f"an observation lies outside Discrete({space.n}, start={space.start})")
        return rows

    def to_env(self, actions: Array) -> Array:
        """A batch of actions as the env takes them."""
        space = self.action
        if space.discrete:
            return actions.astype(np.int64) + space.start
        low, high = self._bounds
        scaled = np.minimum(low + (actions.astype(np.float64) + 1) / 2 * (high - low), high)
        return scaled.astype(space.dtype).reshape(-1, *space.shape)

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:
        return np.array(self.action.low), np.array(self.action.high)
