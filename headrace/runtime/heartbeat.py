"""Keeps a service's presence in the store, and puts back what a restarted store has lost."""

import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

from headrace.errors import StoreDown, Superseded
from headrace.metrics import Metrics
from headrace.store.board import HEARTBEAT_SECONDS, Board
from headrace.store.records import Presence

WINDOW_BEATS = 10
"""Over how many beats a service says how it spends its time."""


class Heartbeat:
    def __init__(self, board: Board, presence: Presence, index: int, metrics: Metrics) -> None:
        """The index has just been claimed."""
        self.failure: Exception | None = None
        """For the service's own loop to raise."""
        self._board, self._presence, self._index, self._metrics = board, presence, index, metrics
        self._history = deque([(time.monotonic(), metrics.seconds())], WINDOW_BEATS + 1)
        self._records_lost = False
        self._mutex, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)
        self._thread.start()

    def update(self, **fields: Any) -> None:
        with self._mutex, suppress(StoreDown):  # the next beat tries again
            self._presence = self._presence.model_copy(update=fields)
            self._renew()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        if not self.failure:
            with suppress(StoreDown):
                self._board.withdraw(self._presence.role, self._index)

    def _run(self) -> None:
        try:
            while not self._closing.wait(HEARTBEAT_SECONDS):
                self.update(beats=self._presence.beats + 1, time=self._shares_of_time())
        except Exception as error:
            self.failure = error

    def _renew(self) -> None:
        role = self._presence.role
        holder = self._board.holder(role, self._index)
        if holder and holder.instance != self._presence.instance:
            self.failure = Superseded(f"{role} {self._index} was silent for so long that another has taken its place")
            raise self.failure
        self._records_lost |= holder is None
        self._board.announce(self._presence, self._index)
        if self._records_lost:
            self._board.publish_again()
            self._records_lost = False

    def _shares_of_time(self) -> dict[str, float]:
        self._history.append((time.monotonic(), self._metrics.seconds()))
        (start, before), (end, after) = self._history[0], self._history[-1]
        return {name: (seconds - before.get(name, 0)) / (end - start) for name, seconds in after.items()}
