"""Whether a process's loop is ticking, and whether it should go on."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

GRACE_SECONDS = 8.0
SLOWEST_TICK_MARGIN = 10


class Stopped(Exception):
    """The service was asked to stop."""


class Pulse:
    def __init__(self, timeout: float) -> None:
        self._patience = timeout
        self._ticked_at = time.monotonic()
        self._stopped_at = math.inf
        self._grace = 0.0

    @property
    def healthy(self) -> bool:
        return time.monotonic() - self._ticked_at < self._patience

    @property
    def stopping(self) -> bool:
        return self._stopped_at < math.inf

    def stop(self) -> None:
        self._stopped_at = min(self._stopped_at, time.monotonic())

    def tick(self) -> None:
        """Every loop calls this. It raises `Stopped` once the process has been asked to stop."""
        now = time.monotonic()
        self._patience = max(self._patience, SLOWEST_TICK_MARGIN * (now - self._ticked_at))
        self._ticked_at = now
        if now >= self._stopped_at + self._grace:
            raise Stopped

    @contextmanager
    def seeing_through(self) -> Iterator[None]:
        """Work that a request to stop interrupts only after a period of grace."""
        self._grace = GRACE_SECONDS
        try:
            yield
        finally:
            self._grace = 0.0
