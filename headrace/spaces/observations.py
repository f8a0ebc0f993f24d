"""Observations of any space as flat rows."""

import operator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from headrace.spaces.arrays import LARGEST_VALUE, Array, BadValue, WrongForm
from headrace.spaces.space import Path, Space, name_of


class Leaf(NamedTuple):
    path: Path
    space: Space
    values: slice
    """Its place in a row."""


class Observations:
    """A row holds the numbers, then the indices of classes, then the pixels.

    Pixels are stored as uint8. Beside them, the rest is stored as the bytes of its float32 values.
    """

    def __init__(self, space: Space) -> None:
        self.space, self.leaves, end = space, [], 0
        for path, part in sorted(space.leaves(), key=lambda leaf: (bool(leaf[1].image_axes), bool(leaf[1].classes))):
            self.leaves.append(Leaf(path, part, slice(end, end := end + part.size)))
        self.images = [leaf for leaf in self.leaves if leaf.space.image_axes]
        self.classes = np.array([count for leaf in self.leaves for count in leaf.space.classes], dtype=np.int64)
        self.pixels = sum(leaf.space.size for leaf in self.images)
        self.numbers = end - self.pixels - len(self.classes)
        self._floats = end - self.pixels
        self._mixed = bool(self.pixels and self._floats)
        self.dtype = "int32" if space.discrete else "uint8" if self.pixels or space.dtype == "uint8" else "float32"
        self.shape = () if space.discrete else (end + 3 * self._floats * self._mixed,)

    def pack(self, observations: Any, count: int | None = None) -> Array:
        """One observation as the env gives it, or a batch of `count`. A copy, since an env may reuse its array."""
        parts = [self._flat(leaf, observations, count) for leaf in self.leaves]
        if len(parts) > 1:
            parts = [
                np.concatenate(
                    [np.ascontiguousarray(part).view(np.uint8) if self._mixed else part for part in parts], axis=1
                )
            ]
        return parts[0].reshape(-1, *self.shape)

    def values(self, rows: Array) -> Array:
        """Stored rows with one column per value, which is what the networks' preprocessing takes."""
        if not self._mixed:
            return rows[:, None] if self.space.discrete else rows
        return np.concatenate([self.floats(rows), rows[:, 4 * self._floats :]], axis=1, dtype=np.float32)

    def floats(self, rows: Array) -> Array:
        """The numbers and the indices."""
        return (
            rows[:, : 4 * self._floats].copy().view(np.float32) if self._mixed else self.values(rows)[:, : self._floats]
        )

    def are_sound(self, rows: Array) -> bool:
        floats = self.floats(rows)
        indices = floats[:, self.numbers :]
        return bool(np.isfinite(floats).all() and ((indices >= 0) & (indices < self.classes)).all())

    def _flat(self, leaf: Leaf, observations: Any, count: int | None) -> Array:
        space = leaf.space
        try:
            values = np.asarray(reduce(operator.getitem, leaf.path, observations))
        except (LookupError, TypeError, ValueError):
            raise WrongForm(f"{name_of(leaf.path)} is missing, or is no array") from None
        if values.shape != (shape := space.shape if count is None else (count, *space.shape)):
            raise WrongForm(f"{name_of(leaf.path)} has the shape {values.shape}, but its space has {shape}")
        if values.dtype.kind not in "biuf":
            raise WrongForm(f"{name_of(leaf.path)} should hold numbers, not {values!r:.60}")
        values = values.reshape(count or 1, -1)
        if space.classes:
            indices = values - np.array(space.starts or space.start)
            if not ((indices >= 0) & (indices < space.classes) & (indices % 1 == 0)).all():
                raise BadValue(f"{name_of(leaf.path)} lies outside its space: {values!s:.60}")
            return indices.astype("int32" if self.space.discrete else "float32")
        if space.dtype == "uint8" and (space is self.space or leaf in self.images):
            pixels = values.astype(np.uint8)
            if values.dtype != np.uint8 and not np.array_equal(pixels, values):
                raise BadValue(f"{name_of(leaf.path)} should hold whole numbers from 0 to 255, as its space is uint8")
            return pixels
        numbers = values.astype(np.float32)
        is_small = np.vdot(numbers, numbers) <= LARGEST_VALUE**2  # a third of the time of a look at each
        if not is_small and not (usable := np.abs(numbers) <= LARGEST_VALUE).all():
            row, element = np.argwhere(~usable)[0]
            raise BadValue(f"element {element} of an {name_of(leaf.path)} is NaN or infinite: {values[row, element]}")
        return numbers
