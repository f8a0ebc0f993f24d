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


class BadValue(ValueError):
    """An observation or a reward that no network can use."""


class WrongForm(BadValue):
    """An observation that is not built as its space says."""


def row_bytes(layout: Layout) -> int:
    return sum(np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in layout.values())
