"""Stacks of frames, gathered from rows that hold one frame each."""

from pathlib import Path

import numpy as np

from headrace.services.replay.ledger import StoredRows
from headrace.services.replay.ring import Ring
from headrace.spaces import Array, Columns, Layout


class StackedRing(Ring):
    """`back` says how many rows earlier a row's predecessor is. It is 0 where there is none, or it is lost."""

    def __init__(self, folder: Path, layout: Layout, capacity: int, frames: int) -> None:
        super().__init__(folder, layout | {"back": ("int32", ())}, capacity)
        self._frames = frames

    def append(self, chunk: Columns, sender: int, sequence: int) -> None:
        order = np.argsort(chunk["env"], kind="stable")
        env, back = chunk["env"][order], np.ones(len(order), dtype=np.int32)
        for position in np.flatnonzero(np.append(True, env[1:] != env[:-1])).tolist():
            row = self.ledger.written + position
            distance = row - self._open_episodes.get((sender, int(env[position])), row)
            back[position] = distance if distance < self.capacity else 0
        super().append(chunk | {"back": back[np.argsort(order)] * ~chunk["first"]}, sender, sequence)

    def copy_in(self, stored: StoredRows) -> None:
        start = self.ledger.written
        super().copy_in(stored)
        back = self._columns["back"][start : self.ledger.written]
        back[back > np.arange(len(back))] = 0

    def is_whole(self, rows: Array) -> Array:
        return super().is_whole(rows) & self._history(rows)[1]

    def windows(self, rows: Array, n_step: int) -> Columns:
        window, last = self._walk(rows, n_step)
        frames = self._columns["observation"]
        stack = frames[self._history(rows)[0]]
        earlier = stack[:, 1:] if n_step == 1 else frames[self._history(last)[0][:, 1:]]
        following = np.concatenate([earlier, window["next_observation"][:, None]], axis=1)
        del window["first"], window["back"]
        flat = len(rows), frames.shape[1] * self._frames
        return window | {"observation": stack.reshape(flat), "next_observation": following.reshape(flat)}

    def _observations(self, rows: Array, stored: Array) -> Array:
        stacks = self._columns["observation"][self._history(rows.ravel())[0]]
        return stacks.reshape(*rows.shape, stored.shape[-1] * self._frames)

    def _history(self, rows: Array) -> tuple[Array, Array]:
        """The slots of each row's frames, oldest first, and whether all of them are still here."""
        slots, whole = [rows % self.capacity], np.ones(len(rows), dtype=bool)
        for _ in range(self._frames - 1):
            back = self._columns["back"][slots[0]]
            goes_back = (back > 0) & (rows - back >= self.ledger.oldest)
            whole &= goes_back | self._columns["first"][slots[0]]
            rows = rows - back * goes_back
            slots.insert(0, rows % self.capacity)
        return np.stack(slots, axis=1), whole
