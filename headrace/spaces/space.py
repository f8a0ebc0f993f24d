"""One Gymnasium space as plain data."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces as gym_spaces
from pydantic import BaseModel

from headrace.errors import ConfigError
from headrace.spaces.arrays import Array

Path = tuple[str | int, ...]
"""The keys that lead to a part of an observation."""

SMALLEST_IMAGE_SIDE = 5
MAX_CLASSES = 2**20
MAX_DEPTH = 16


def name_of(path: Path) -> str:
    return ".".join(map(str, ("observation", *path)))


class Space(BaseModel, frozen=True):
    type: Literal["box", "discrete", "multi_discrete", "dict", "tuple"]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    """Of actions only."""
    n: int = 0
    start: int = 0
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    """Of each element of a `multi_discrete`."""
    parts: dict[str, "Space"] = {}
    frames: int = 1
    """Above 1, the first axis holds that many consecutive frames, and an episode starts with copies of its first."""

    @classmethod
    def of_observations(cls, space: gym_spaces.Space[Any], path: Path = ()) -> Self:
        if len(path) > MAX_DEPTH:
            raise ConfigError(f"env: the observation space is nested deeper than {MAX_DEPTH}")
        match space:
            case gym_spaces.Box() | gym_spaces.MultiBinary():
                return cls(type="box", shape=space.shape, dtype=np.dtype(space.dtype).name)
            case gym_spaces.Discrete():
                described = cls(type="discrete", n=int(space.n), start=int(space.start))
            case gym_spaces.MultiDiscrete():
                counts, starts = (tuple(values.ravel().tolist()) for values in (space.nvec, space.start))
                described = cls(type="multi_discrete", shape=space.shape, counts=counts, starts=starts)
            case gym_spaces.Dict() if space.spaces and all(isinstance(key, str) for key in space.spaces):
                parts = {key: Space.of_observations(space[key], (*path, key)) for key in sorted(space.spaces)}
                return cls(type="dict", parts=parts)  # sorted, so that equal spaces have the same rows
            case gym_spaces.Tuple() if space.spaces:
                return cls(
                    type="tuple", parts={f"{k}": cls.of_observations(v, (*path, k)) for k, v in enumerate(space)}
                )
            case _:
                raise ConfigError(
                    f"env: {name_of(path)} is {space!s:.60}, which is not supported; use Box, Discrete, MultiDiscrete, "
                    "MultiBinary, or a Dict (with text as keys) or Tuple of them"
                )
        if described.width > MAX_CLASSES:
            raise ConfigError(f"env: {name_of(path)} has {described.width} classes, more than {MAX_CLASSES}; use a Box")
        return described

    @classmethod
    def of_actions(cls, space: gym_spaces.Space[Any]) -> Self:
        if isinstance(space, gym_spaces.Discrete):
            return cls(type="discrete", n=int(space.n), start=int(space.start))
        if not isinstance(space, gym_spaces.Box):
            raise ConfigError(f"env: {type(space).__name__} actions are not supported; use a Box or a Discrete")
        dtype = np.dtype(space.dtype)
        if not space.is_bounded():
            raise ConfigError(f"env: the action space needs finite bounds, but is {space}")
        if dtype.kind != "f":
            raise ConfigError(f"env: a Box of {dtype} actions is not supported; use floats or a Discrete")
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        return cls(type="box", shape=space.shape, dtype=dtype.name, low=low, high=high)

    @property
    def discrete(self) -> bool:
        return self.type == "discrete"

    @property
    def classes(self) -> tuple[int, ...]:
        """Of each element that names a class."""
        return (self.n,) if self.discrete else self.counts

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        """How many inputs or outputs a network needs for it."""
        return sum(part.width for part in self.parts.values()) or sum(self.classes) or self.size

    @property
    def image_axes(self) -> tuple[int, ...] | None:
        """The order of its axes that puts height and width last. None unless it is an image, or a stack of them."""
        axes = tuple(range(len(self.shape)))
        frame = self.shape[self.frames > 1 :]
        if self.type != "box" or self.dtype != "uint8" or not 2 <= len(frame) <= 4:
            return None
        if len(frame) > 2 and frame[-1] < frame[-3]:  # channels come last
            axes = (*axes[:-3], axes[-1], axes[-3], axes[-2])
        return axes if min(self.shape[axis] for axis in axes[-2:]) >= SMALLEST_IMAGE_SIDE else None

    def matches(self, other: "Space") -> bool:
        """Whether values of the one are values of the other, whatever floats each is written in."""

        def form(space: Space) -> tuple[object, ...]:
            classes = space.classes, space.starts or space.start
            return space.type, space.shape, space.dtype == "uint8", classes, list(space.parts)

        return (
            form(self) == form(other)
            and np.allclose((self.low, self.high), (other.low, other.high))
            and all(part.matches(other.parts[key]) for key, part in self.parts.items())
        )

    def stacked(self, frames: int) -> "Space":
        """As FrameStackObservation gives it, but classes stay classes and only images make images."""
        if self.parts:
            return self.model_copy(update={"parts": {key: part.stacked(frames) for key, part in self.parts.items()}})
        shape, starts = (frames, *self.shape), self.starts or (self.start,)
        if self.classes:
            return Space(type="multi_discrete", shape=shape, counts=self.classes * frames, starts=starts * frames)
        return self.model_copy(update={"shape": shape, "frames": frames})

    def uniform(self, count: int, random: np.random.Generator) -> Array:
        """Actions."""
        return random.integers(self.n, size=count) if self.discrete else random.uniform(-1, 1, (count, self.width))

    def leaves(self, path: Path = ()) -> Iterator[tuple[Path, "Space"]]:
        if not self.parts:
            yield path, self
        for key, part in self.parts.items():
            yield from part.leaves((*path, int(key) if self.type == "tuple" else key))

    def assemble(self, value_of: Callable[[Path], Any], path: Path = ()) -> Any:
        """Dicts and tuples in this space's form, with a value for each leaf."""
        if self.type == "dict":
            return {key: part.assemble(value_of, (*path, key)) for key, part in self.parts.items()}
        if self.type == "tuple":
            return tuple(part.assemble(value_of, (*path, int(key))) for key, part in self.parts.items())
        return value_of(path)
