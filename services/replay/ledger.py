"""Which rows of a shard are committed, and which chunk each sender last delivered."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from headrace.services.replay.mapped import GrowingArray, mapped, read_only
from headrace.spaces import Array

_RESERVED, _WRITTEN, _CARRIED = range(3)
_SENDER, _SEQUENCE, _END = range(3)


class _Cursor:
    _cursor: Array
    capacity: int

    @property
    def written(self) -> int:
        return int(self._cursor[_WRITTEN])

    @property
    def oldest(self) -> int:
        return max(0, int(self._cursor[_RESERVED]) - self.capacity)

    @property
    def size(self) -> int:
        return self.written - self.oldest

    @property
    def env_steps(self) -> int:
        """A rebuilt shard has not written the rows that were gone by then, and another run's rows do not count."""
        return self.written + int(self._cursor[_CARRIED])


class StoredRows(_Cursor):
    """A shard's folder, to read from and never to change."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._cursor, self.capacity = self.array("cursor"), len(self.array("link"))

    @classmethod
    def of(cls, folder: Path) -> Self | None:
        """None if it has never had a row."""
        try:
            stored = cls(folder)
        except FileNotFoundError:
            return None
        return stored if stored.written else None

    def array(self, name: str) -> Array:
        return read_only(self.folder / f"{name}.npy")

    def has(self, name: str) -> bool:
        return (self.folder / f"{name}.npy").exists()

    def slots(self, rows_at_a_time: int) -> Iterator[Array]:
        """Of its live rows, oldest first."""
        for start in range(self.oldest, self.written, rows_at_a_time):
            yield np.arange(start, min(start + rows_at_a_time, self.written)) % self.capacity


class Ledger(_Cursor):
    """Rows are numbered from the run's start; row r lies in slot r % capacity.

    A write is `reserve`, the rows, then `commit`, whose last step is one 8-byte store. A process that dies in
    between leaves the chunk absent and its slots outside the live rows, and the sender's retry is accepted.
    """

    def __init__(self, folder: Path, capacity: int) -> None:
        self.capacity = capacity
        self._cursor = mapped(folder / "cursor.npy", "int64", (3,))
        self._senders = GrowingArray(folder / "senders.npy", "int64", (3,))
        senders = self._senders.rows
        uncommitted = senders[:, _END] > self.written
        senders[uncommitted, _SEQUENCE] = 0
        senders[uncommitted, _END] = self.written
        self._positions = {int(senders[position, _SENDER]): int(position) for position in np.flatnonzero(senders[:, 0])}

    def has(self, sender: int, sequence: int) -> bool:
        return sender in self._positions and sequence <= self._senders.rows[self._positions[sender], _SEQUENCE]

    def reserve(self, count: int) -> None:
        """Retires the rows that the next `count` will overwrite."""
        self._cursor[_RESERVED] = max(self._cursor[_RESERVED], self.written + count)

    def commit(self, count: int, sender: int, sequence: int) -> None:
        self.enter(count, sender, sequence)
        self._cursor[_WRITTEN] += count

    def enter(self, count: int, sender: int, sequence: int) -> None:
        """It holds once the next `count` rows are committed. A gateway's clients are entered like senders."""
        position = self._positions.setdefault(sender, len(self._positions))
        self._senders.reserve(position + 1)
        entry = self._senders.rows[position]
        entry[_END] = self.written + count
        entry[_SENDER] = sender
        entry[_SEQUENCE] = sequence

    def entries(self) -> tuple[Array, Array]:
        """The senders, and the last sequence of each."""
        entries = self._senders.rows[self._senders.rows[:, _SEQUENCE] > 0]
        return entries[:, _SENDER], entries[:, _SEQUENCE]

    def commit_copied(self, count: int) -> None:
        """Rows from another folder, which are no env steps of this run until `take_over` says so."""
        self._cursor += (count, count, -count)

    def take_over(self, stored: StoredRows) -> None:
        """Its count of steps, and its senders, which may still be sending."""
        self._cursor[_CARRIED] += stored.env_steps
        for sender, sequence, end in stored.array("senders").tolist():
            if sender and end <= stored.written and not self.has(sender, sequence):
                self.commit(0, sender, sequence)
