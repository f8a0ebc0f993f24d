"""The shapes in which steps travel."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Columns = dict[str, Array]
Layout = dict[str, tuple[str, tuple[int, ...]]]
"""The dtype and the shape of one row, by column."""
LARGEST_VALUE = 1e18
"""Beyond it a value counts as infinite, because its square is, in float32."""
MAX_NESTING = 32


class BadValue(ValueError):
    """An observation or a reward that no network can use."""


class WrongForm(BadValue):
    """An observation that is not built as its space says."""


def holds_only_numbers(value: Any, or_none: bool = False, depth: int = 0) -> bool:
    """Of data from outside, before numpy sees it: one long text would make every element as large."""
    if not isinstance(value, dict | list | tuple):
        return or_none if value is None else not isinstance(value, str | bytes)
    members = value.values() if isinstance(value, dict) else value
    if set(map(type, members)) <= {int, float}:
        return True
    return depth < MAX_NESTING and all(holds_only_numbers(member, or_none, depth + 1) for member in members)


def row_bytes(layout: Layout) -> int:
    return sum(np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in layout.values())
