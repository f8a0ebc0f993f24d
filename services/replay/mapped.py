"""Arrays in memory-mapped .npy files, which outlive the process that writes them."""

from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from headrace.runs.disk import replacing
from headrace.spaces import Array


def mapped(path: Path, dtype: str, shape: tuple[int, ...]) -> Array:
    """Opens the file, or creates it full of zeros."""
    if not path.exists():
        with replacing(path) as partial:
            open_memmap(partial, "w+", dtype, shape)
    return np.asarray(open_memmap(path))  # a plain array indexes faster than np.memmap


class GrowingArray:
    """A mapped array whose number of rows is not known in advance."""

    def __init__(self, path: Path, dtype: str, row_shape: tuple[int, ...]) -> None:
        self._path = path
        self.rows = mapped(path, dtype, (16, *row_shape))

    def reserve(self, count: int) -> None:
        if count > len(self.rows):
            shape = (max(count, len(self.rows) * 5 // 4), *self.rows.shape[1:])
            with replacing(self._path) as partial:
                larger = np.asarray(open_memmap(partial, "w+", self.rows.dtype, shape))
                larger[: len(self.rows)] = self.rows
            self.rows = larger
