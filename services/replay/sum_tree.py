"""Draws indices in proportion to their values, in logarithmic time."""

import numpy as np

from headrace.spaces import Array

FAN_OUT = 16
"""A wide tree has few levels to loop over in Python, and its inner nodes add about a byte per leaf."""
WIDEST_TOP = 8192
"""Up to this many nodes, going through them all takes less time than another level."""


def padded(count: int) -> int:
    return -(-count // FAN_OUT) * FAN_OUT


class SumTree:
    def __init__(self, leaves: Array) -> None:
        """`leaves` is kept and written to. Its length is a multiple of FAN_OUT, and 0 marks an empty leaf."""
        self.leaves = leaves
        self._sums, self._minima = [leaves], [leaves]
        while len(self._sums) == 1 or len(self._sums[-1]) > WIDEST_TOP:
            nodes = padded(len(self._sums[-1]) // FAN_OUT)
            self._sums.append(np.zeros(nodes))
            self._minima.append(np.full(nodes, np.inf, dtype=leaves.dtype))
        self._refresh_above(np.flatnonzero(leaves))

    @property
    def total(self) -> float:
        return float(self._sums[-1].sum())

    @property
    def minimum(self) -> float:
        """Of the leaves that are not empty."""
        return float(self._minima[-1].min()) if self.total else 0.0

    def set(self, indices: Array, values: Array | float) -> None:
        self.leaves[indices] = values
        self._refresh_above(np.sort(indices))

    def draw(self, uniform: Array) -> Array:
        if not len(uniform):
            return np.zeros(0, dtype=np.int64)
        order = np.argsort(uniform)  # in order, neighbours find the same nodes in the cache
        top = np.concatenate([[0], self._sums[-1].cumsum()])
        remaining = _below(uniform[order] * top[-1], top[-1])
        nodes = top.searchsorted(remaining, side="right") - 1
        remaining -= top[nodes]
        each, cumulative = np.arange(len(nodes)), np.zeros((1 + FAN_OUT, len(nodes)))
        for level in reversed(self._sums[:-1]):
            for child, masses in enumerate(_children(level, nodes)):
                np.add(cumulative[child], masses, out=cumulative[child + 1])
            remaining = _below(remaining, cumulative[-1])
            passed = (cumulative[1:] <= remaining).sum(axis=0, dtype=np.uint8)
            remaining -= cumulative[passed, each]
            nodes = nodes * FAN_OUT + passed
        drawn = np.empty_like(nodes)
        drawn[order] = nodes
        return drawn

    def _refresh_above(self, sorted_nodes: Array) -> None:
        """Sums are recomputed, never adjusted, so no rounding error builds up."""
        for level in range(len(self._sums) - 1):
            parents = sorted_nodes // FAN_OUT
            sorted_nodes = parents = parents[np.diff(parents, prepend=-1) > 0]
            masses = _children(self._sums[level], parents)
            minima = _children(self._minima[level], parents) if level else np.where(masses > 0, masses, np.inf)
            self._sums[level + 1][parents] = masses.sum(axis=0, dtype=np.float64)
            self._minima[level + 1][parents] = minima.min(axis=0)


def _children(level: Array, parents: Array) -> Array:
    """A column for each parent, since numpy is slow along short rows."""
    return level.reshape(-1, FAN_OUT).take(parents, axis=0).T.copy()


def _below(remaining: Array, total: Array) -> Array:
    """Rounding must not carry a draw past the last child that has any mass."""
    return np.minimum(remaining, total * (1 - 2**-52))
