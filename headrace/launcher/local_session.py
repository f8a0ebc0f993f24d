"""`headrace.session`: a project and its one client, in the user's own process."""

import atexit
import logging
import math
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from headrace.client import Session
from headrace.config.projects import Request
from headrace.config.validation import validate
from headrace.launcher.project import Project, clear_for_start, config_for, set_aside

log = logging.getLogger(__name__)


def _show(line: str) -> None:
    with suppress(OSError):
        print(line, file=sys.stderr)


class LocalSession(Session):
    def __init__(self, request: dict[str, Any], path: Path, progress: bool) -> None:
        super().__init__(request)
        checked = validate(Request, self._request)
        config = config_for(checked, path, trusted=True)
        clear_for_start(config)
        if checked.retrain:
            set_aside(path)
        self.path, self.algo = config.out, config.algo.name
        self._project = Project(config, math.inf, _show if progress else lambda _: None)
        atexit.register(self._close_at_exit)
        try:
            self._project.wait_until(self._project.gateway.ready.is_set)
        except BaseException:
            self.close(wait=False)
            raise
        self._seat, answer = self._project.gateway.join(checked.client or "python")
        self._note_session(answer)

    def __fspath__(self) -> str:
        return str(self.path)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(wait=kind is None)

    def close(self, wait: bool = True) -> None:
        """Makes the updates that are owed, unless told not to wait, and saves."""
        atexit.unregister(self._close_at_exit)
        project, gateway = self._project, self._project.gateway
        was_open = not gateway.closed_because
        try:
            gateway.close("the session is closed")
            if wait and was_open:
                if gateway.updates_owed > 1000:
                    log.warning(
                        "Making the %d updates that are owed; Ctrl-C leaves them for later", gateway.updates_owed
                    )
                project.wait_until(lambda: gateway.is_settled)
        finally:
            project.close("the session is closed")
        if wait and project.failure:
            raise project.failure

    def _close_at_exit(self) -> None:
        self.close(wait=not hasattr(sys, "last_value"))  # which an uncaught exception sets

    def _exchange(self, event: str, payload: dict[str, Any]) -> dict[str, Any]:
        if self._project.failure:
            raise self._project.failure
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # a second one would wait for the core that the learner is on
        try:
            return self._project.gateway.answer(self._seat, event, payload)
        finally:
            torch.set_num_threads(threads)
