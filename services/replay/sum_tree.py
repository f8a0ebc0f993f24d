"""Draws indices in proportion to their values, in logarithmic time."""

import numpy as np

from headrace.spaces import Array

FAN_OUT = 16
"""A wide tree has few levels to loop over in Python, and its inner nodes add about a byte per leaf."""


def padded(count: int) -> int:
    return -(-count // FAN_OUT) * FAN_OUT


class SumTree:
    def __init__(self, leaves: Array) -> None:
        """`leaves` is kept and written to. Its length is a multiple of FAN_OUT, and 0 marks an empty leaf."""
        self.leaves = leaves
        self._sums = [leaves]
        self._minima = [leaves]
        nodes = len(leaves)
        while nodes > 1:
            nodes = padded(nodes) // FAN_OUT
            self._sums.append(np.zeros(padded(nodes)))
            self._minima.append(np.zeros(padded(nodes), dtype=leaves.dtype))
        self._refresh_above(np.flatnonzero(leaves))

    @property
    def total(self) -> float:
        return float(self._sums[-1][0])

    @property
    def minimum(self) -> float:
        """Of the leaves that are not empty."""
        return float(self._minima[-1][0])

    def set(self, indices: Array, values: Array | float) -> None:
        self.leaves[indices] = values
        self._refresh_above(np.sort(indices))

    def draw(self, uniform: Array) -> Array:
        remaining = uniform * self.total
        nodes = np.zeros(len(uniform), dtype=np.int64)
        each = np.arange(len(uniform))
        for level in reversed(self._sums[:-1]):
            children = level.reshape(-1, FAN_OUT).take(nodes, axis=0)
            cumulative = children.cumsum(axis=1, dtype=np.float64)
            # Rounding must not carry a draw past the last child that has any mass.
            remaining = np.clip(remaining, 0, np.nextafter(cumulative[:, -1], 0))
            child = (cumulative > remaining[:, None]).argmax(axis=1)
            remaining -= cumulative[each, child] - children[each, child]
            nodes = nodes * FAN_OUT + child
        return nodes

    def _refresh_above(self, sorted_nodes: Array) -> None:
        """Sums are recomputed, never adjusted, so no rounding error builds up."""
        for level in range(len(self._sums) - 1):
            parents = sorted_nodes // FAN_OUT
            sorted_nodes = parents = parents[np.diff(parents, prepend=-1) > 0]
            self._sums[level + 1][parents] = self._sums[level].reshape(-1, FAN_OUT)[parents].sum(1, dtype=np.float64)
            minima = self._minima[level].reshape(-1, FAN_OUT)[parents]
            self._minima[level + 1][parents] = np.where(minima > 0, minima, np.inf).min(axis=1)
