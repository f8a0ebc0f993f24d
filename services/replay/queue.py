"""The use-once queue: a cursor on a shard's log, which hands out each whole sequence once, oldest first."""

from collections import deque
from pathlib import Path

import numpy as np

from headrace.services.replay.mapped import mapped
from headrace.services.replay.ring import Ring
from headrace.spaces import Array, Columns, Layout

LAYOUT: Layout = {"closes": ("int32", ()), "closed_steps": ("int32", ())}
"""On the last row of a sequence: how many rows earlier its first is, and its length. Elsewhere both are 0."""


class Queue:
    """An env's episodes are cut into sequences of `length` steps. One joins the queue when its last step has come."""

    def __init__(self, ring: Ring, folder: Path, length: int) -> None:
        self._ring, self._length = ring, length
        self._cursor = mapped(folder / "queue_cursor.npy", "int64", (1,))
        self._open: dict[tuple[int, int], tuple[int, int]] = {}  # the first row and the steps, by sender and env
        self._waiting: deque[tuple[int, int, int]] = deque()  # the first row, the last, and the steps
        self.dropped_steps = 0
        self.admit(ring.ledger.written - max(ring.ledger.oldest, int(self._cursor[0])))

    def __len__(self) -> int:
        return len(self._waiting)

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

    def admit(self, count: int) -> None:
        """Takes in the newest rows, and drops the sequences that they have overwritten."""
        ledger = self._ring.ledger
        rows = np.arange(ledger.written - count, ledger.written)
        lasts = rows[self._ring.column("closed_steps", rows) > 0]
        firsts, steps = lasts - self._ring.column("closes", lasts), self._ring.column("closed_steps", lasts)
        self._waiting += zip(firsts.tolist(), lasts.tolist(), steps.tolist(), strict=True)
        self._drop_overwritten()

    def take(self, count: int) -> tuple[Array, Array]:
        """The first rows and the lengths of as many sequences, or of all that wait."""
        taken: list[tuple[int, int]] = []
        while self._waiting and len(taken) < count:
            first, last, steps = self._waiting.popleft()
            taken.append((first, steps))
            self._cursor[0] = last + 1
            self._drop_overwritten()
        firsts, lengths = np.array(taken, dtype=np.int64).reshape(-1, 2).T
        return firsts, lengths

    def skip_all(self) -> None:
        """For rows that were copied in, of which some have been used."""
        self._waiting.clear()
        self._cursor[0] = self._ring.ledger.written

    def _drop_overwritten(self) -> None:
        while self._waiting and not self._ring.is_whole(np.array(self._waiting[0][:1]))[0]:
            self.dropped_steps += self._waiting.popleft()[2]
