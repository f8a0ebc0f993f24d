"""Imports torch once and forks a run's first workers, which would otherwise each take a second and 200 MB for it."""

import json
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from headrace.launcher.interpreter import fresh_interpreter
from headrace.system import CAN_ADOPT, adopting_orphans

READY = b"ready"
PATIENCE_SECONDS = 120


class Nursery:
    """It starts importing at once, so make it early. The workers become the caller's own children."""

    def __init__(self) -> None:
        self._line, theirs = socket.socketpair()
        self._line.settimeout(PATIENCE_SECONDS)
        self._process, self._is_ready = None, False
        with theirs:
            if CAN_ADOPT:
                command, nowhere = fresh_interpreter("headrace.launcher.forking"), subprocess.DEVNULL
                self._process = subprocess.Popen(
                    **command, stdin=theirs.fileno(), stdout=nowhere, stderr=nowhere, start_new_session=True
                )

    def fork(self, arguments: Sequence[object], descriptors: Sequence[int]) -> int | None:
        """The worker's pid. None if there is no nursery, or it has died."""
        with suppress(OSError, ValueError):
            self._is_ready = self._is_ready or self._line.recv(len(READY)) == READY
            with adopting_orphans():
                socket.send_fds(self._line, [json.dumps(arguments).encode()], descriptors)
                return int(self._line.recv(32))
        self.close()
        return None

    def close(self) -> None:
        self._line.close()
        if self._process:
            self._process.kill()
            self._process.wait()
