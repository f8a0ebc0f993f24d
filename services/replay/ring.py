"""A shard's steps, each stored once, and the n-step windows gathered from them."""

from pathlib import Path

import numpy as np

from headrace.services.replay.ledger import Ledger, StoredRows
from headrace.services.replay.mapped import GrowingArray, claim_rows, mapped
from headrace.spaces import Array, Columns, Layout, row_bytes
from headrace.wire.messages import SUMMED

COPY_BYTES = 64 << 20


class Ring:
    """One preallocated column per field, overwritten oldest first.

    A step's next observation is the observation of its env's next step, and `link` says how many rows further
    on that is. Links point forward only, so a live row's successor is live too. Where there is no next step, at
    an episode's end or the newest step of an env, the observation is kept in `tails`, at index ~link.
    No link is 0, which is what a page holds that never reached the disk.
    """

    def __init__(self, folder: Path, layout: Layout, capacity: int) -> None:
        self.capacity = capacity
        self.ledger = Ledger(folder, capacity)
        self._paths = {name: folder / f"{name}.npy" for name in (*layout, "link")}
        self._columns = {
            name: mapped(self._paths[name], dtype, (capacity, *shape), sparse=True)
            for name, (dtype, shape) in layout.items()
        }
        self._link = mapped(self._paths["link"], "int32", (capacity,), sparse=True)
        self._claimed_rows, self._row_bytes = 0, row_bytes(layout)
        self._tails = GrowingArray(folder / "tails.npy", *layout["observation"])
        in_use = self._tails_of(self.ledger.oldest, self.ledger.written)
        self._free_tails: list[int] = np.setdiff1d(np.arange(len(self._tails.rows)), in_use).tolist()
        self._open_episodes: dict[tuple[int, int], int] = {}  # the newest row, by sender and env

    @property
    def size(self) -> int:
        return self.ledger.size

    def append(self, chunk: Columns, sender: int, sequence: int) -> None:
        order = np.argsort(chunk["env"], kind="stable")
        env, ended = chunk["env"][order], chunk["ended"][order]
        rows = np.arange(len(env)) + self.ledger.written
        slots = rows % self.capacity
        last_of_env = np.append(env[1:] != env[:-1], True)
        has_tail = last_of_env | ended

        self._claim_disk(len(rows))
        oldest = self.ledger.oldest
        self.ledger.reserve(len(rows))
        self._free_tails += self._tails_of(oldest, self.ledger.oldest).tolist()
        for name, column in self._columns.items():
            column[slots] = chunk[name][order]
        self._link[slots] = 1
        self._link[slots[has_tail]] = ~self._keep_tails(chunk["next_observation"][order[has_tail]])
        self.ledger.commit(len(rows), sender, sequence)

        first_of_env = np.roll(last_of_env, 1)
        for index, row in zip(env[first_of_env].tolist(), rows[first_of_env].tolist(), strict=True):
            self._continue_episode(self._open_episodes.pop((sender, index), -1), row)
        goes_on = last_of_env & ~ended
        for index, row in zip(env[goes_on].tolist(), rows[goes_on].tolist(), strict=True):
            self._open_episodes[sender, index] = row

    def cut(self, sender: int, env: int) -> None:
        """Its newest step is its last."""
        self._open_episodes.pop((sender, env), None)

    def copy_in(self, stored: StoredRows) -> None:
        """Adds all its live rows, for which there is room. Links are distances, so they hold in the new place."""
        for slots in stored.slots(max(1, COPY_BYTES // self._row_bytes)):
            self._claim_disk(len(slots))
            ours = slice(self.ledger.written, self.ledger.written + len(slots))
            for name, column in self._columns.items():
                column[ours] = stored.array(name)[slots]
            link = stored.array("link")[slots]
            if (has_tail := link <= 0).any():
                link[has_tail] = ~self._keep_tails(stored.array("tails")[~link[has_tail]])
            self._link[ours] = link
            self.ledger.commit_copied(len(slots))

    def windows(self, rows: Array, n_step: int) -> Columns:
        """Up to `n_step` steps from each row on, stopping at an episode's end or at the env's newest step."""
        return self._walk(rows, n_step)[0]

    def sequences(self, rows: Array, most_steps: Array) -> Columns:
        """From each row on, as in `sequence_layout`. They stop where windows do."""
        steps, length = [rows], np.ones(len(rows), dtype=np.int32)
        while (goes_on := ((link := self._link[steps[-1] % self.capacity]) > 0) & (length < most_steps)).any():
            steps.append(steps[-1] + link * goes_on)
            length += goes_on
        every = np.stack(steps, axis=1)
        columns = {name: column.take(every % self.capacity, axis=0) for name, column in self._columns.items()}
        last = self.windows(steps[-1], 1)
        ending = {"terminated": last["terminated"], "next_observation": last["next_observation"], "length": length}
        return columns | ending | {"observation": self._observations(every, columns["observation"])}

    def column(self, name: str, rows: Array) -> Array:
        return self._columns[name][rows % self.capacity]

    def is_whole(self, rows: Array) -> Array:
        """Whether all that each row needs is still here."""
        return rows >= self.ledger.oldest

    def _observations(self, rows: Array, stored: Array) -> Array:
        """Of rows in any shape, given what is stored for them."""
        return stored

    def _walk(self, rows: Array, n_step: int) -> tuple[Columns, Array]:
        """The windows, and the last row of each."""
        last = rows % self.capacity
        window = {name: column.take(last, axis=0) for name, column in self._columns.items()}
        summed = {name: np.zeros((len(rows), n_step), dtype=np.float32) for name in SUMMED if name in window}
        for name, values in summed.items():
            values[:, 0] = window[name]
        length = np.ones(len(rows), dtype=np.int32)
        link = self._link[last]
        for offset in range(1, n_step):
            goes_on = link > 0
            last = (last + link * goes_on) % self.capacity
            for name, values in summed.items():
                values[:, offset] = np.where(goes_on, self._columns[name][last], 0)
            length += goes_on
            link = self._link[last]
        has_tail = link <= 0
        next_observation = self._columns["observation"].take((last + link * ~has_tail) % self.capacity, axis=0)
        next_observation[has_tail] = self._tails.rows[~link[has_tail]]
        terminated = self._columns["terminated"][last]
        ending = {"length": length, "terminated": terminated, "next_observation": next_observation}
        return window | ending | summed | {"row": rows}, rows + (last - rows) % self.capacity

    def _claim_disk(self, count: int) -> None:
        """A little ahead, so that a short run does not take the disk for its whole capacity."""
        needed = min(self.capacity, self.ledger.written + count)
        if needed > self._claimed_rows:
            rows = needed * 9 // 8
            for path in self._paths.values():
                claim_rows(path, rows / self.capacity)
            self._claimed_rows = rows

    def _continue_episode(self, previous: int, row: int) -> None:
        if previous >= self.ledger.oldest:
            slot = previous % self.capacity
            self._free_tails.append(~int(self._link[slot]))
            self._link[slot] = row - previous

    def _tails_of(self, start: int, stop: int) -> Array:
        link = self._link[np.arange(start, stop) % self.capacity]
        return ~link[link < 0]

    def _keep_tails(self, observations: Array) -> Array:
        count, before = len(observations), len(self._tails.rows)
        self._tails.reserve(before + count - len(self._free_tails))
        self._free_tails += range(before, len(self._tails.rows))
        indices = np.array(self._free_tails[-count:])
        del self._free_tails[-count:]
        self._tails.rows[indices] = observations
        return indices
