"""`headrace serve`: one server for many projects, which its clients create."""

import logging
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from headrace.config.gateway import ServeSettings
from headrace.config.identity import changes
from headrace.config.projects import Request, continued_config
from headrace.errors import ConfigError, RunFailed
from headrace.launcher.allowance import check_algorithm, within_limits
from headrace.launcher.project import Project, clear_for_start, config_for, set_aside
from headrace.runs.disk import lock
from headrace.runs.folder import RunFolder
from headrace.runtime import Pulse
from headrace.services.gateway.clients import Seat
from headrace.services.gateway.lines import Lines
from headrace.services.gateway.protocol import Refusal
from headrace.services.gateway.server import Joined, Server
from headrace.services.gateway.tokens import find_token

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.1


class Host:
    def __init__(self, settings: ServeSettings, folder: Path, say: Callable[[str], None]) -> None:
        self._settings, self._folder, self._say = settings, folder, say
        self._projects: dict[str, Project] = {}
        self._closing: dict[str, Project] = {}
        self._awaited: Counter[str] = Counter()  # by clients that are about to join
        self._turns: dict[str, threading.Lock] = {}
        self._mutex, self._is_closed = threading.Lock(), False
        """Never held while a project starts or saves: only sessions for that project wait, for its turn."""

    def admit(self, request: Request, leaving: Seat | None) -> Joined:
        check_algorithm(request)
        name = request.project
        with self._mutex:
            self._awaited[name] += 1
            turn = self._turns.setdefault(name, threading.Lock())
        try:
            with turn:
                project = self._find(request, leaving)
                try:
                    project.wait_until(project.gateway.ready.is_set)
                except RunFailed:
                    raise ConfigError(project.gateway.closed_because or "the project could not start") from None
                return Joined(project.gateway, *project.gateway.join(request.client))
        finally:
            with self._mutex:
                self._awaited -= Counter([name])
                if name not in self._awaited:
                    del self._turns[name]

    def sweep(self) -> None:
        with self._mutex:
            for name, project in list(self._projects.items()):
                if (project.failure or project.is_resting) and self._is_deserted(name):
                    self._begin_closing(name, "the project was closed")
            self._closing = {name: project for name, project in self._closing.items() if project.is_alive}

    def close(self) -> None:
        with self._mutex:
            self._is_closed = True
            for name in list(self._projects):
                self._begin_closing(name, "the gateway is stopping")
        for project in list(self._closing.values()):
            project.close()

    def _find(self, request: Request, leaving: Seat | None) -> Project:
        """All that can refuse the request comes before anything is closed or moved."""
        name, settings = request.project, self._settings
        self._await_closed(name)
        path, current = self._folder / name, self._projects.get(name)
        if current and not current.failure and not request.retrain:
            gateway = current.gateway
            config = continued_config(request, gateway.config, gateway.spaces)
            if not (changed := changes(gateway.config, config)):
                return current
            if any(seat is not leaving and key != request.client for key, seat in gateway.seats.copy().items()):
                key, change = changed.popitem()
                raise ConfigError(f"{key}: cannot change ({change}) while the project has other clients")
        else:
            config = config_for(request, path)
        config = within_limits(config, request, settings)
        clear_for_start(config)
        with self._mutex:
            if (request.retrain or not RunFolder(path).exists()) and self._count_projects() >= settings.max_projects:
                raise ConfigError(f"project: this server keeps at most {settings.max_projects}, and has that many")
            if name in self._projects:
                self._begin_closing(name, "the project was started afresh, or with other settings; send session again")
        self._await_closed(name)
        with self._mutex:
            if self._is_closed:
                raise Refusal("stopping", "the gateway is stopping")
            self._make_room()
            if request.retrain and (kept := set_aside(path)):
                log.info("project %r starts afresh, and its earlier run is now %r", name, kept.name)
            project = self._projects[name] = Project(config, settings.idle_seconds, self._say)
        return project

    def _make_room(self) -> None:
        if len(self._projects) >= (most := self._settings.max_open_projects):
            if not (deserted := list(filter(self._is_deserted, self._projects))):
                raise Refusal("busy", f"project: at most {most} may be open, and each of those has a client")
            longest_unused = min(deserted, key=lambda name: self._projects[name].gateway.stepped_at)
            self._begin_closing(longest_unused, "the project was closed")

    def _count_projects(self) -> int:
        return len({path.parent.name for path in self._folder.glob("*/run.json")} | self._projects.keys())

    def _is_deserted(self, name: str) -> bool:
        return not self._projects[name].gateway.seats and name not in self._awaited

    def _begin_closing(self, name: str, because: str) -> None:
        self._closing[name] = project = self._projects.pop(name)
        project.begin_closing(because)

    def _await_closed(self, name: str) -> None:
        if project := self._closing.get(name):
            project.close()


def serve_projects(settings: ServeSettings, host: str, folder: Path) -> None:
    """Returns after SIGTERM or SIGINT, once every project is saved."""
    pulse, folder = Pulse(0), folder.expanduser().resolve()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: pulse.stop())
    with ExitStack() as cleanup:
        try:
            cleanup.enter_context(lock(folder / ".serve.lock"))
        except OSError as error:
            cause = "another server uses it" if isinstance(error, BlockingIOError) else error.strerror
            raise ConfigError(f"--out: cannot keep projects in {folder}: {cause}") from None
        token, about_token = find_token(folder / ".token")
        cleanup.callback((lines := Lines()).close)
        projects = Host(settings, folder, lines.say)
        cleanup.callback(projects.close)
        server = Server(settings, host, token, projects.admit, pulse)
        cleanup.callback(server.close)
        print(f"Serving the projects in {folder} on {server.url}\n{about_token}", flush=True)
        while not pulse.stopping:
            projects.sweep()
            time.sleep(LOOK_SECONDS)
