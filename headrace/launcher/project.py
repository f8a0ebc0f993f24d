"""A run whose gateway is in this process. Its other services run only while there is something to store or learn."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from headrace.config.projects import Request, continued_config, new_config
from headrace.config.schema import Config
from headrace.errors import ConfigError, RunFailed
from headrace.launcher.crew import plan
from headrace.launcher.preflight import Preflight
from headrace.launcher.supervisor import supervising
from headrace.runs.folder import RunFolder
from headrace.runtime import Pulse, Runtime, Stopped
from headrace.services.gateway.core import Gateway
from headrace.services.gateway.courier import Courier
from headrace.wire.links import SocketLink

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.05


def config_for(request: Request, path: Path, trusted: bool = False) -> Config:
    """Of the project in that folder, or of a new one. It changes nothing."""
    folder = RunFolder(path)
    saved = folder.config() if folder.exists() else None
    if (saved is None or saved.env.id) and path.exists() and not folder.is_blank():
        raise ConfigError(f"project: the folder {path.name} holds something else; choose another name")
    if request.retrain or saved is None:
        return new_config(request, path, trusted)
    renamed = saved.model_copy(update={"name": request.project})
    return continued_config(request, renamed, folder.manifest().spaces, trusted)


def set_aside(path: Path) -> Path | None:
    """Renames the run there, if there is one, to NAME.old-N."""
    if not (folder := RunFolder(path)).exists():
        return None
    names = (path.with_name(f"{path.name[:50]}.old-{number}") for number in count(1))
    with folder.lock("run"), folder.lock("updater"):
        return path.rename(next(name for name in names if not name.exists()))


def clear_for_start(config: Config) -> None:
    preflight = Preflight()
    preflight.probe(config.env, config.recovery.timeout)
    preflight.clear(config)


class Project:
    def __init__(self, config: Config, idle_seconds: float, say: Callable[[str], None]) -> None:
        self._config, self._idle_seconds, self._say = config, idle_seconds, say
        folder = RunFolder(config.out)
        folder.check(config)
        self.gateway = Gateway(config, config.env.described_spaces, say)
        self.failure: Exception | None = None
        self.is_resting = False
        self._lock, self._closing = folder.lock("run"), threading.Event()
        self._thread = threading.Thread(target=self._live, name="project", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self.failure:
                raise self.failure
            if not self.is_alive:
                raise ConfigError(self.gateway.closed_because or "the project was closed")
            time.sleep(LOOK_SECONDS)

    def begin_closing(self, because: str) -> None:
        self.gateway.close(because)
        self._closing.set()

    def close(self, because: str = "the project was closed") -> None:
        """Stores and saves. Updates that are owed are made when it is next opened."""
        self.begin_closing(because)
        self._thread.join()

    def _live(self) -> None:
        try:
            while not self._train() and self._rest():
                pass
        except Exception as error:
            self.failure = error
            self._fail(error)
            expected = isinstance(error, ConfigError | RunFailed)
            log.error("project %r failed: %s", self._config.run_name, error, exc_info=not expected)
        finally:
            self._lock.close()
        if lost := self.gateway.outbox.steps:
            log.warning("project %r: %d steps that were answered have not reached replay", self._config.run_name, lost)

    def _train(self) -> bool:
        """Until it is idle, or closing, which it returns."""
        config, gateway, pulse = self._config, self.gateway, Pulse(self._config.recovery.timeout)
        posts = plan(config)
        del posts["gateway"]
        self._is_carrying = False

        def show(line: str) -> None:
            log.warning("project %r: %s", config.run_name, line)

        with supervising(config, gateway.spaces, posts, show) as look, ExitStack() as cleanup:
            courier = threading.Thread(target=self._carry, args=[pulse, errors := list[Exception]()], daemon=True)
            courier.start()
            cleanup.callback(courier.join)
            cleanup.callback(pulse.stop)
            try:
                is_last = self._watch(courier, pulse, look)
                for error in errors:
                    raise error
            except Exception as error:
                self._fail(error)  # at once, since stopping takes seconds, in which steps would still be answered
                raise
        return is_last

    def _watch(self, courier: threading.Thread, pulse: Pulse, look: Callable[[], object]) -> bool:
        gateway, is_last = self.gateway, False
        while courier.is_alive():
            if not pulse.stopping and (self._is_carrying or not gateway.outbox):  # steps wait until services are up
                is_idle = time.monotonic() - gateway.stepped_at > self._idle_seconds and gateway.is_settled
                if (is_last := self._closing.is_set()) or is_idle:
                    pulse.stop()
            look()
        return is_last

    def _fail(self, error: Exception) -> None:
        self.gateway.close(f"training has failed: {str(error).partition(chr(10))[0]}")

    def _carry(self, pulse: Pulse, errors: list[Exception]) -> None:
        try:
            with suppress(Stopped), pulse.seeing_through(), ExitStack() as cleanup:
                runtime = Runtime(self._config, "gateway", pulse)
                cleanup.callback(runtime.close_endpoint)
                cleanup.callback(runtime.close)
                runtime.claim(None)
                shards = [SocketLink(runtime, "replay", shard) for shard in range(self._config.topology.shards)]
                courier = Courier(runtime, self.gateway, runtime.join_run(), shards)
                self._is_carrying = True
                courier.run()
                courier.deliver()
        except Exception as error:
            errors.append(error)

    def _rest(self) -> bool:
        """Clients are still answered. Returns whether there is work again."""
        log.info("project %r is idle, and is saved", self._config.run_name)
        self.is_resting = True
        while not self.gateway.outbox and not self._closing.wait(LOOK_SECONDS):
            pass
        self.is_resting = False
        return bool(self.gateway.outbox)
