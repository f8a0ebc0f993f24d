"""The use-once queue: a cursor on a shard's log, which hands out each whole sequence once, oldest first."""

from bisect import bisect_left
from pathlib import Path
from typing import NamedTuple

import numpy as np

from headrace.services.replay.mapped import mapped
from headrace.services.replay.ring import Ring
from headrace.spaces import Array, Columns, Layout

LAYOUT: Layout = {"closes": ("int32", ()), "closed_steps": ("int32", ())}
"""On the last row of a sequence: how many rows earlier its first is, and its length. Elsewhere both are 0."""


class Closed(NamedTuple):
    first: int
    last: int
    steps: int


class Queue:
    """An env's episodes are cut into sequences of `length` steps. One joins the queue when its last step has come."""

    def __init__(self, ring: Ring, folder: Path, length: int) -> None:
        self._ring, self._length = ring, length
        self._cursor = mapped(folder / "queue_cursor.npy", "int64", (1,))
        self._open: dict[tuple[int, int], tuple[int, int]] = {}  # the first row and the steps, by sender and env
        self._closed: list[Closed] = []
        """The sequences whose last row is live, in that row's order, behind some whose last is not."""
        self._next = self.dropped_steps = 0
        self.admit(ring.size, restarted=True)

    def __len__(self) -> int:
        return len(self._closed) - self._next

    @property
    def stored(self) -> int:
        return len(self._closed) - self._position(self._ring.ledger.oldest)

    def mark(self, chunk: Columns, sender: int) -> Columns:
        """The columns of `LAYOUT`, for a chunk that the ring is about to append."""
        order = np.argsort(chunk["env"], kind="stable")
        closes, lengths = np.zeros((2, len(order)), dtype=np.int32)
        steps = zip(order.tolist(), chunk["env"][order].tolist(), chunk["ended"][order].tolist(), strict=True)
        for row, (place, env, ended) in enumerate(steps, start=self._ring.ledger.written):
            first, before = self._open.pop((sender, env), (row, 0))
            if ended or before + 1 >= self._length:
                closes[place], lengths[place] = min(row - first, self._ring.capacity), before + 1
            else:
                self._open[sender, env] = first, before + 1
        return {"closes": closes, "closed_steps": lengths}

    def admit(self, count: int, restarted: bool = False) -> None:
        """Takes in the newest rows, and drops the sequences that they have overwritten."""
        ring, ledger = self._ring, self._ring.ledger
        rows = np.arange(ledger.written - count, ledger.written)
        lasts = rows[ring.column("closed_steps", rows) > 0]
        firsts, steps = lasts - ring.column("closes", lasts), ring.column("closed_steps", lasts)
        self._closed += map(Closed, firsts.tolist(), lasts.tolist(), steps.tolist())
        if restarted:
            self._next = self._position(int(self._cursor[0]))
        self._drop_overwritten()
        if (gone := self._position(ledger.oldest)) > len(self._closed) // 2:
            del self._closed[:gone]
            self._next -= gone

    def cut(self, sender: int, env: int) -> None:
        """Its open sequence joins the queue as it is, and stands there as if the newest row had closed it."""
        if sequence := self._open.pop((sender, env), None):
            self._closed.append(Closed(sequence[0], self._ring.ledger.written - 1, sequence[1]))
            self._drop_overwritten()

    def take(self, count: int) -> tuple[Array, Array]:
        """The first rows and the lengths of as many sequences, or of all that wait."""
        taken: list[Closed] = []
        while len(self) and len(taken) < count:
            taken.append(self._closed[self._next])
            self._advance()
            self._drop_overwritten()
        return _starts_and_lengths(taken)

    def replay(self, count: int, random: np.random.Generator) -> tuple[Array, Array]:
        """The same of stored ones, used or not. From random rows, an episode's first steps would be too rare."""
        drawn = random.integers(len(self._closed) - self.stored, len(self._closed), count) if self.stored else ()
        firsts, lengths = _starts_and_lengths([self._closed[index] for index in drawn])
        whole = self._ring.is_whole(firsts)
        return firsts[whole], lengths[whole]

    def skip_all(self) -> None:
        """For rows that were copied in, of which some have been used."""
        self._next, self._cursor[0] = len(self._closed), self._ring.ledger.written

    def _position(self, row: int) -> int:
        return bisect_left(self._closed, row, key=lambda sequence: sequence.last)

    def _advance(self) -> None:
        self._cursor[0] = self._closed[self._next].last + 1
        self._next += 1

    def _drop_overwritten(self) -> None:
        while len(self) and not self._ring.is_whole(np.array([self._closed[self._next].first]))[0]:
            self.dropped_steps += self._closed[self._next].steps
            self._advance()


def _starts_and_lengths(sequences: list[Closed]) -> tuple[Array, Array]:
    firsts, _, lengths = np.array(sequences, dtype=np.int64).reshape(-1, 3).T
    return firsts, lengths
