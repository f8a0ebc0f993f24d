"""What every service has around it: its config, the board, metrics, a heartbeat and a way to stop."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from headrace.config.identity import fingerprint
from headrace.config.schema import Config
from headrace.errors import ConfigError, RunFailed
from headrace.metrics import Metrics
from headrace.runs.folder import AGENT
from headrace.store.board import LEASE_SECONDS, Board
from headrace.store.records import Presence, Role, RunInfo
from headrace.wire.codec import Codec

log = logging.getLogger(__name__)

T = TypeVar("T")

HEARTBEAT_SECONDS = LEASE_SECONDS / 5
SHORTEST_PAUSE, LONGEST_PAUSE = 0.001, 0.1


class Stopped(Exception):
    """The service was asked to stop."""


class Runtime:
    def __init__(self, config: Config, role: Role, stop: threading.Event, metrics_port: int = 0) -> None:
        self.config = config
        self.stop = stop
        self.started = time.monotonic()
        self.codec = Codec(fingerprint(config), AGENT)
        self.metrics = Metrics(role)
        self._presence = Presence(role=role, pid=os.getpid(), metrics_url=self.metrics.serve(metrics_port))
        self._presence_mutex = threading.Lock()
        self._cleanup = ExitStack()
        self.board = Board.open(config)
        self.on_close(self.board.close)

    def claim(self, index: int | None) -> None:
        """Announces the service under an index that no live one of its role has: `index`, or the lowest free."""
        deadline = time.monotonic() + LEASE_SECONDS + HEARTBEAT_SECONDS  # by then a dead one has lost its index

        def attempt() -> int | None:
            if index is not None and time.monotonic() > deadline:
                raise ConfigError(f"--index: another {self._presence.role} is running as number {index}")
            return self.board.claim(self._presence, index)

        self.announce(self.wait_for(self._presence.role, attempt))

    def announce(self, index: int, address: str | None = None) -> None:
        """Makes the service known, and keeps it so. The index must be its own, by a claim or by a lock."""
        self.index, self._presence.address = index, address
        self.update_presence()
        self.on_close(lambda: self.board.withdraw(self._presence.role, self.index))
        closing = threading.Event()

        def beat() -> None:
            while not closing.wait(HEARTBEAT_SECONDS):
                with suppress(RunFailed):  # a lost store is for the service's own loop to report
                    self.update_presence()

        heartbeat = threading.Thread(target=beat, name="heartbeat", daemon=True)
        heartbeat.start()
        self.on_close(heartbeat.join)
        self.on_close(closing.set)
        log.debug("%s %d is up; metrics at %s", self._presence.role, self.index, self._presence.metrics_url)

    def update_presence(self, **fields: Any) -> None:
        with self._presence_mutex:
            self._presence = self._presence.model_copy(update=fields)
            self.board.announce(self._presence, self.index)

    def join_run(self) -> RunInfo:
        """Waits for a live updater, and checks that it trains the run that our config describes."""
        log.debug("waiting for the updater of %s", self.config.out)
        run = self.wait_for("updater", lambda: self.board.read(RunInfo) if self.board.services("updater") else None)
        if run.fingerprint != self.codec.run:
            raise ConfigError("the updater's config differs from this one in env, algorithm, network or seed")
        return run

    def wait_for(self, whom: str, look: Callable[[], T | None]) -> T:
        """Looks until there is something, less and less often: a long wait costs little, a short one ends soon."""
        since = time.monotonic()
        while (found := look()) is None:
            self.pause(whom, since)
        return found

    def pause(self, whom: str, waiting_since: float) -> None:
        with self.metrics.waiting_for(whom):
            time.sleep(min(max((time.monotonic() - waiting_since) / 4, SHORTEST_PAUSE), LONGEST_PAUSE))
        self.check_stop()

    def run(self, tick: Callable[[], str | None]) -> None:
        """A service's loop. `tick` does a piece of work, or else says whom it is waiting for."""
        idle_since = time.monotonic()
        while True:
            self.check_stop()
            if whom := tick():
                self.pause(whom, idle_since)
            else:
                idle_since = time.monotonic()

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise Stopped

    def on_close(self, callback: Callable[[], object]) -> None:
        """Callbacks run in reverse order."""
        self._cleanup.callback(callback)

    def close(self) -> None:
        self._cleanup.close()
