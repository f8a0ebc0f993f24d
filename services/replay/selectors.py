"""Which rows to sample."""

from pathlib import Path

import numpy as np

from headrace.services.replay.ledger import StoredRows
from headrace.services.replay.mapped import mapped
from headrace.services.replay.ring import Ring
from headrace.services.replay.sum_tree import SumTree, padded
from headrace.spaces import Array


class Uniform:
    least_priority = 1.0

    def __init__(self, ring: Ring) -> None:
        self._ring = ring

    @property
    def mass(self) -> float:
        return self._ring.size

    def draw(self, count: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Rows and their priorities."""
        ledger = self._ring.ledger
        return ledger.oldest + random.integers(max(self._ring.size, 1), size=count), np.ones(count, dtype=np.float32)

    def admit(self, count: int) -> None:
        pass

    def copy_in(self, stored: StoredRows) -> None:
        pass

    def update(self, rows: Array, td_errors: Array) -> None:
        pass


class Prioritized:
    """P(i) ∝ (|TD error| + ε)^α (Schaul et al. 2016, arXiv 1511.05952). Priorities are stored raised to α."""

    def __init__(self, ring: Ring, folder: Path, alpha: float, epsilon: float) -> None:
        self._ring, self._alpha, self._epsilon = ring, alpha, epsilon
        priorities = mapped(folder / "priority.npy", "float32", (padded(ring.capacity),))
        self._largest = mapped(folder / "largest_priority.npy", "float32", (1,))
        self._largest[0] = self._largest[0] or 1.0
        # A crash, or a stretch of uniform sampling, can leave the priorities out of step with the rows.
        live = np.zeros(len(priorities), dtype=bool)
        live[np.arange(ring.ledger.oldest, ring.ledger.written) % ring.capacity] = True
        priorities[~live & (priorities > 0)] = 0
        priorities[live & (priorities == 0)] = self._largest[0]
        self._tree = SumTree(priorities)

    @property
    def mass(self) -> float:
        return self._tree.total

    @property
    def least_priority(self) -> float:
        return self._tree.minimum

    def draw(self, count: int, random: np.random.Generator) -> tuple[Array, Array]:
        slots = self._tree.draw(random.random(count))
        oldest = self._ring.ledger.oldest
        return oldest + (slots - oldest) % self._ring.capacity, self._tree.leaves[slots]

    def admit(self, count: int) -> None:
        """Gives the newest rows the largest priority so far."""
        written = self._ring.ledger.written
        self._tree.set(np.arange(written - count, written) % self._ring.capacity, self._largest[0])

    def copy_in(self, stored: StoredRows) -> None:
        """The priorities of the rows that the ring has just copied from there. Without any, they count as new."""
        if stored.has("priority") and stored.size:
            (slots,) = stored.slots(stored.size)
            written = self._ring.ledger.written
            self._tree.set(np.arange(written - stored.size, written), stored.array("priority")[slots])
            self._largest[0] = max(self._largest[0], stored.array("largest_priority")[0])

    def update(self, rows: Array, td_errors: Array) -> None:
        """A row's number is never reused, so a late priority cannot land on the row that replaced it."""
        ledger = self._ring.ledger
        usable = (rows >= ledger.oldest) & (rows < ledger.written) & np.isfinite(td_errors)
        if usable.any():
            priorities = (np.abs(td_errors[usable]) + self._epsilon) ** self._alpha
            self._largest[0] = max(self._largest[0], priorities.max())
            self._tree.set(rows[usable] % self._ring.capacity, priorities)
