"""A space as a config or a client of the gateway describes it."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from gymnasium import spaces as gym_spaces
from pydantic import Field, model_serializer, model_validator

from headrace.config.section import PositiveCount, Section
from headrace.spaces import Array
from headrace.spaces.arrays import holds_only_numbers
from headrace.spaces.space import MAX_CLASSES

MAX_VALUES = 2**20
MAX_LISTED = 4096
"""Bounds and counts that are listed one by one, so that the run's config.yaml stays within its own limit."""

Whole = Annotated[int, Field(strict=True, gt=-(2**31), lt=2**31)]
KEYS = {
    "box": {"low", "high", "shape", "dtype"},
    "discrete": {"n", "start"},
    "multi_discrete": {"n", "start"},
    "dict": {"spaces"},
    "tuple": {"spaces"},
}


class SpaceSettings(Section):
    """As in [the protocol](protocol.md#spaces)."""

    type: Literal["box", "discrete", "multi_discrete", "dict", "tuple"]
    low: Any = None
    high: Any = None
    shape: Annotated[list[PositiveCount], Field(max_length=8)] | None = None
    dtype: Literal["float32", "float64", "uint8", "int32", "int64"] | None = None
    n: Whole | list[Whole] | None = None
    start: Whole | list[Whole] | None = None
    spaces: Annotated[dict[str, "SpaceSettings"] | list["SpaceSettings"], Field(max_length=64)] | None = None

    @model_validator(mode="after")
    def _is_a_space(self) -> Self:
        for key in (key for key, value in self if value is not None and key not in {"type", *KEYS[self.type]}):
            raise ValueError(f"a {self.type} has no {key}")
        if self.type == "box":
            self._settle_box()
        elif self.type in ("dict", "tuple"):
            if not self.spaces or isinstance(self.spaces, dict) != (self.type == "dict"):
                raise ValueError(f"a {self.type} needs its spaces, {'by name' if self.type == 'dict' else 'in a list'}")
        elif np.ndim(self.n or 0) != (self.type == "multi_discrete") or np.min(self.n or 0) < 1:
            raise ValueError(f"n should be {'a count' if self.type == 'discrete' else 'a list of counts'} of 1 or more")
        elif np.sum(self.n or 0) > MAX_CLASSES or np.shape(self.start or 0) not in ((), np.shape(self.n or 0)):
            raise ValueError(f"it may have {MAX_CLASSES} classes in all, and one start for each n")
        if self._total("values") > MAX_VALUES:
            raise ValueError(f"has more than {MAX_VALUES} values")
        if self._total("listed") > MAX_LISTED:
            raise ValueError(f"lists more than {MAX_LISTED} bounds, counts and parts; give one low and high for all")
        return self

    @model_serializer(mode="wrap")
    def _without_blanks(self, dump: Any) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value is not None}

    def as_gymnasium(self) -> gym_spaces.Space[Any]:
        match self.spaces:
            case dict(parts):
                return gym_spaces.Dict({key: part.as_gymnasium() for key, part in parts.items()})
            case list(parts):
                return gym_spaces.Tuple(part.as_gymnasium() for part in parts)
        if isinstance(self.n, int):
            return gym_spaces.Discrete(self.n, start=np.array(self.start or 0).item())
        if self.n:
            return gym_spaces.MultiDiscrete(self.n, start=np.broadcast_to(self.start or 0, len(self.n)))
        dtype = np.dtype(self.dtype or "float32")
        low, high = self.bounds()
        if dtype.kind != "f":
            low, high = (
                bound.clip(max(np.iinfo(dtype).min, -(2**53)), min(np.iinfo(dtype).max, 2**53)) for bound in (low, high)
            )
        with np.errstate(over="ignore"):
            return gym_spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype.type)

    def bounds(self) -> tuple[Array, Array]:
        low, high = _bound(self.low, -math.inf), _bound(self.high, math.inf)
        return np.broadcast_to(low, self.shape or ()), np.broadcast_to(high, self.shape or ())

    def _settle_box(self) -> None:
        """To one form, in which bounds that are all the same are one number."""
        given = {"low": _bound(self.low, -math.inf), "high": _bound(self.high, math.inf)}
        shapes = {bound.shape for bound in given.values() if bound.ndim} | (
            {tuple(self.shape)} if self.shape is not None else set()
        )
        if len(shapes) == 2 and self.shape and (math.prod(self.shape),) in shapes:  # flat bounds
            shapes = {tuple(self.shape)}
        if len(shapes) != 1 or not math.prod(shape := shapes.pop()):
            raise ValueError("a box needs a shape, or lists as low and high, and all of these must agree")
        low, high = (bound.reshape(shape) if bound.ndim else bound for bound in given.values())
        if (low > high).any() or np.isposinf(low).any() or np.isneginf(high).any():
            raise ValueError("low is above high")
        self.__dict__.update(low=_listed(low), high=_listed(high), shape=list(shape))

    def _total(self, of: Literal["values", "listed"]) -> int:
        if self.spaces:
            parts = self.spaces.values() if isinstance(self.spaces, dict) else self.spaces
            return sum(part._total(of) + 8 * (of == "listed") for part in parts)
        if of == "values":
            return math.prod(self.shape or np.shape(self.n or 0))
        return sum(np.array(values).size for values in (self.low, self.high, self.n, self.start))


def _bound(given: Any, unbounded: float) -> Array:
    try:
        if not holds_only_numbers(given, or_none=True):
            raise TypeError
        values = np.array(given, dtype=object)
        bound = np.where(np.equal(values, np.array(None)), unbounded, values).astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("low and high should be numbers, or lists of them, with null for no bound") from None
    if np.isnan(bound).any():
        raise ValueError("a bound is NaN")
    return bound


def _listed(bound: Array) -> Any:
    bound = bound.flat[:1].reshape(()) if (bound == bound.flat[0]).all() else bound
    return np.where(np.isinf(bound), np.array(None), bound).tolist()
