"""A service's loop, and how it joins a run and waits for others."""

import json
import logging
import os
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from headrace.config.identity import differences, fingerprint, identity
from headrace.config.schema import Config
from headrace.errors import ConfigError, StoreDown
from headrace.metrics import Metrics
from headrace.network import advertised_host, check_closed
from headrace.runtime.endpoint import serve_http
from headrace.runtime.heartbeat import Heartbeat
from headrace.runtime.pulse import Pulse
from headrace.store.board import Board
from headrace.store.records import Presence, Role, RunInfo
from headrace.wire.codec import Codec

log = logging.getLogger(__name__)

T = TypeVar("T")

SHORTEST_PAUSE, LONGEST_PAUSE = 0.001, 0.1


class Runtime:
    agent, agent_count = 0, 1

    def __init__(self, config: Config, role: Role, pulse: Pulse) -> None:
        check_closed(config.network)
        self.config, self.role, self.pulse = config, role, pulse
        self.started = time.monotonic()
        self.codec = Codec(
            f"{config.run_name}@{fingerprint(config)}", len(config.agent_envs) - 1, config.network.max_message_bytes
        )
        self.metrics = Metrics(role, config.run_name)
        needed = self.metrics.gauge("services_needed", "How many of each role the run needs at least", "role")
        for other, count in config.services_needed.items():
            needed.labels(other).set(count)
        self.host = advertised_host(config.network)
        self._endpoint = serve_http(config.network.bind or self.host, config.log.metrics_port, self.metrics, pulse)
        self._metrics_url = f"http://{self.host}:{self._endpoint.server_port}/metrics"
        self._heartbeat: Heartbeat | None = None
        self._flushed_for = 0
        self._cleanup = ExitStack()
        self.board = Board.open(config, self._outlast_store)
        self.on_close(self.board.close)

    def claim(self, index: int | None) -> None:
        """Announces the service under an index that no live one of its role has: `index`, or the lowest free."""
        if self._heartbeat:  # for an earlier agent
            return
        presence = Presence(
            role=self.role,
            instance=secrets.randbits(62),
            host=socket.gethostname(),
            pid=os.getpid(),
            metrics_url=self._metrics_url,
        )
        if index is not None:
            self.board.await_vacancy(self.role, index)
        self.index = self.wait_for(self.role, lambda: self.board.claim(presence, index))
        self._heartbeat = Heartbeat(self.board, presence, self.index, self.metrics)
        self.on_close(self._heartbeat.close)
        log.debug(
            "%s %d of run %s is up; metrics at %s", self.role, self.index, self.config.run_name, self._metrics_url
        )

    def update_presence(self, **fields: Any) -> None:
        assert self._heartbeat
        self._heartbeat.update(**fields)

    def note_flushed(self, steps: int) -> None:
        """The service has seen the run reach that limit, and has nothing more to send."""
        if steps != self._flushed_for:
            self._flushed_for = steps
            self.update_presence(flushed_for=steps)

    def agents(self, share: int = 0, of: int = 1) -> list["Runtime"]:
        """One for each agent that the service works for: all, or one share of several. Without a population, this."""
        if not self.config.population:
            return [self]
        configs = dict(list(enumerate(self.config.agents()))[share % of :: of])
        flushed = dict.fromkeys(configs, 0)
        return [AgentRuntime(self, agent, config, flushed) for agent, config in configs.items()]

    def join_run(self) -> RunInfo:
        """Waits for a live updater, and checks that it trains the run that our config describes."""

        def look() -> RunInfo | None:
            updater = self.board.service("updater", 0)
            return self.board.read(RunInfo) if updater and updater.ready else None

        log.debug("waiting for the updater")
        run = self.wait_for("updater", look)
        for key, change in differences(json.loads(run.identity), identity(self.config)).items():
            raise ConfigError(f"{key}: differs from the updater's ({change}); give all services one config")
        if run.shards != self.config.topology.shards:
            raise ConfigError(f"topology.shards: is {self.config.topology.shards} here but {run.shards} at the updater")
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
        self.pulse.tick()
        if self._heartbeat and self._heartbeat.failure:
            raise self._heartbeat.failure

    def note_env_fault(self) -> None:
        self.metrics.drop("env_fault")
        self.check_stop()

    def on_close(self, callback: Callable[[], object]) -> None:
        """Callbacks run in reverse order."""
        self._cleanup.callback(callback)

    def close(self) -> None:
        self._cleanup.close()

    def close_endpoint(self) -> None:
        """For a process that goes on without this service. Any other keeps it to the end, for a last scrape."""
        self._endpoint.shutdown()
        self._endpoint.server_close()

    def _outlast_store(self, attempt: Callable[[], T]) -> T:
        down_since = None
        while True:
            try:
                return attempt()
            except StoreDown as error:
                if down_since is None:
                    down_since = time.monotonic()
                    log.debug("waiting, because %s", error)
                self.pause("store", down_since)


class AgentRuntime(Runtime):
    """An agent's own config, records and metrics. The presence, the loop and the sockets are the whole service's."""

    def __init__(self, whole: Runtime, agent: int, config: Config, flushed: dict[int, int]) -> None:
        self._whole, self._flushed = whole, flushed
        self.agent, self.agent_count, self.config = agent, len(whole.config.agent_envs), config
        self.board, self.metrics = whole.board.of_agent(agent), whole.metrics.of_agent(agent, config.env_name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def claim(self, index: int | None) -> None:
        self._whole.claim(index)

    def update_presence(self, **fields: Any) -> None:
        """Agents start in order, so the last speaks for all."""
        if self.agent == max(self._flushed):
            self._whole.update_presence(**fields)

    def note_flushed(self, steps: int) -> None:
        self._flushed[self.agent] = steps
        self._whole.note_flushed(min(self._flushed.values()))
