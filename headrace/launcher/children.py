"""Starting, watching and stopping the services' processes."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from headrace.errors import ConfigError, RunFailed
from headrace.launcher.interpreter import fresh_interpreter


class Child:
    def __init__(self, config_path: Path, placement: str, index: int, show: Callable[[str], None]) -> None:
        self.placement = placement
        self._name = f"{placement} {index}"
        self._failure_path = config_path.with_name(f"{placement}-{index}.failure")
        lifeline, self._lifeline = os.pipe()
        arguments = config_path, placement, index, self._failure_path, lifeline
        self._process = subprocess.Popen(
            **fresh_interpreter("headrace.launcher.worker", *arguments),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[lifeline],
            text=True,
            errors="replace",
            start_new_session=True,  # Ctrl-C reaches the supervisor alone, which stops the services in order
        )
        os.close(lifeline)
        self._relay = threading.Thread(target=self._relay_output, args=[show], daemon=True)
        self._relay.start()

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            self.check_no_failure()
            raise RunFailed(f"{self._name} ended with {self._ending()}")

    def check_no_failure(self) -> None:
        if self._failure_path.exists():
            failure = self._failure_path.read_text(encoding="utf-8").rstrip()
            raise (
                ConfigError(failure) if self._process.returncode == 2 else RunFailed(f"{self._name} failed: {failure}")
            )

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def wait(self, deadline: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0.0, deadline - time.monotonic()))

    def kill(self) -> None:
        """Ends its whole process group, which includes what an env has started."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._relay.join(timeout=1)
        os.close(self._lifeline)

    def _ending(self) -> str:
        code = self._process.returncode
        return f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"

    def _relay_output(self, show: Callable[[str], None]) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                show(line.rstrip("\n"))


def stop_all(children: Iterable[Child], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.wait(deadline)
