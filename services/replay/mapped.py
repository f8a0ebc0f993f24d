"""Arrays in memory-mapped .npy files, which outlive the process that writes them.

Disk space is claimed before it is written to, because on a full disk a write to a map kills the process.
"""

from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from headrace.runs.disk import replacing
from headrace.spaces import Array
from headrace.system import claim_disk_space

MARGIN_BYTES = 4 << 20
"""The kernel may back a write with a huge page."""


def mapped(path: Path, dtype: str, shape: tuple[int, ...], sparse: bool = False) -> Array:
    """Opens the file, or creates it full of zeros. The rows of a sparse one need `claim_rows`."""
    if not path.exists():
        with replacing(path) as partial:
            open_memmap(partial, "w+", dtype, shape)
    if not sparse:
        claim_disk_space(path, path.stat().st_size)
    return np.asarray(open_memmap(path))  # a plain array indexes faster than np.memmap


def claim_rows(path: Path, share: float) -> None:
    """That share of the file's rows, from the first on."""
    size = path.stat().st_size
    claim_disk_space(path, min(size, int(size * share) + MARGIN_BYTES))


def read_only(path: Path) -> Array:
    return np.asarray(open_memmap(path, "r"))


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
                claim_rows(partial, 1)
                larger[: len(self.rows)] = self.rows
            self.rows = larger
