"""Which rows of a shard are committed, and which chunk each sender last delivered."""

from pathlib import Path

import numpy as np

from headrace.services.replay.mapped import GrowingArray, mapped

_RESERVED, _WRITTEN = range(2)
_SENDER, _SEQUENCE, _END = range(3)


class Ledger:
    """Rows are numbered from the run's start; row r lies in slot r % capacity.

    A write is `reserve`, the rows, then `commit`, whose last step is one 8-byte store. A process that dies in
    between leaves the chunk absent and its slots outside the live rows, and the sender's retry is accepted.
    """

    def __init__(self, folder: Path, capacity: int) -> None:
        self._capacity = capacity
        self._cursor = mapped(folder / "cursor.npy", "int64", (2,))
        self._senders = GrowingArray(folder / "senders.npy", "int64", (3,))
        senders = self._senders.rows
        uncommitted = senders[:, _END] > self.written
        senders[uncommitted, _SEQUENCE] = 0
        senders[uncommitted, _END] = self.written
        self._positions = {int(senders[position, _SENDER]): int(position) for position in np.flatnonzero(senders[:, 0])}

    @property
    def written(self) -> int:
        return int(self._cursor[_WRITTEN])

    @property
    def oldest(self) -> int:
        return max(0, int(self._cursor[_RESERVED]) - self._capacity)

    def has(self, sender: int, sequence: int) -> bool:
        return sender in self._positions and sequence <= self._senders.rows[self._positions[sender], _SEQUENCE]

    def reserve(self, count: int) -> None:
        """Retires the rows that the next `count` will overwrite."""
        self._cursor[_RESERVED] = max(self._cursor[_RESERVED], self.written + count)

    def commit(self, count: int, sender: int, sequence: int) -> None:
        position = self._positions.setdefault(sender, len(self._positions))
        self._senders.reserve(position + 1)
        entry, end = self._senders.rows[position], self.written + count
        entry[_END] = end
        entry[_SENDER] = sender
        entry[_SEQUENCE] = sequence
        self._cursor[_WRITTEN] = end
