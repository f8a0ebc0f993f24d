"""Whether a process's loop is ticking, and whether it should go on."""

import faulthandler
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

GRACE_SECONDS = 8.0
SLOWEST_TICK_MARGIN = 10
"""A loop that has been slow, and came back, gets this many times as long from then on."""
REWIND_SECONDS = 1.0


class Stopped(Exception):
    """The service was asked to stop."""


class Pulse:
    def __init__(self, timeout: float) -> None:
        self._patience = timeout
        self._ticked_at = time.monotonic()
        self._stopped_at = math.inf
        self._seeing_through_since: float | None = None
        self._watchdog: TextIO | None = None
        self._wound_at = -math.inf

    @property
    def healthy(self) -> bool:
        return time.monotonic() - self._ticked_at < self._patience

    @property
    def stopping(self) -> bool:
        return self._stopped_at < math.inf

    def stop(self) -> None:
        self._stopped_at = min(self._stopped_at, time.monotonic())

    def beat(self) -> None:
        now = time.monotonic()
        patience = max(self._patience, SLOWEST_TICK_MARGIN * (now - self._ticked_at))
        if self._watchdog and (now - self._wound_at > REWIND_SECONDS or patience > self._patience):
            faulthandler.dump_traceback_later(patience + REWIND_SECONDS, exit=True, file=self._watchdog)
            self._wound_at = now
        self._ticked_at, self._patience = now, patience

    def tick(self) -> None:
        """A beat at a point where the loop may end: it raises `Stopped` once the process has been asked to stop."""
        self.beat()
        if self.stopping and self._ticked_at >= self._spared_until():
            raise Stopped

    @contextmanager
    def watched(self, stream: TextIO) -> Iterator[None]:
        """If the loop hangs, the process writes where and exits. faulthandler can do that without the GIL."""
        self._watchdog, self._ticked_at = stream, time.monotonic()
        self.beat()
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """Work of our own that may take any time."""
        faulthandler.cancel_dump_traceback_later()
        self._ticked_at = math.inf
        try:
            yield
        finally:
            self._wound_at = -math.inf
            self.beat()

    @contextmanager
    def seeing_through(self) -> Iterator[None]:
        """Work that a request to stop interrupts only after a period of grace."""
        self._seeing_through_since = time.monotonic()
        try:
            yield
        finally:
            self._seeing_through_since = None

    def _spared_until(self) -> float:
        since = self._seeing_through_since
        return -math.inf if since is None else max(since, self._stopped_at) + GRACE_SECONDS
