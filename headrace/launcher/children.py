"""Starting, watching and stopping one service's process."""

import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import IO, NamedTuple

from headrace.launcher.interpreter import fresh_interpreter

CRASHED, WRONG_CONFIG, GAVE_UP = 1, 2, 3
"""A worker's exit codes."""
END_OF_MESSAGE = "\0"
FROZEN_SECONDS = 3.0


class Ending(NamedTuple):
    code: int
    cause: str


class Child:
    """Beside its output it sends messages through a pipe. What it sends last, with no end mark, is why it died."""

    def __init__(
        self,
        arguments: tuple[object, ...],
        config: bytes,
        lock: IO[bytes],
        show: Callable[[str], None],
        tell: Callable[[str], None],
    ) -> None:
        lifeline, self._lifeline = os.pipe()
        messages, their_end = os.pipe()
        self._process = subprocess.Popen(
            **fresh_interpreter("headrace.launcher.worker", *arguments, lifeline, their_end, lock.fileno()),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[lifeline, their_end, lock.fileno()],
            start_new_session=True,  # Ctrl-C reaches the supervisor alone, which stops the services in order
        )
        self.pid = self._process.pid
        os.close(lifeline)
        os.close(their_end)
        self._last_words = ""
        self._frozen_since: float | None = None
        self._relays = [
            threading.Thread(target=self._relay_output, args=[config, show], daemon=True),
            threading.Thread(target=self._relay_messages, args=[messages, tell], daemon=True),
        ]
        for relay in self._relays:
            relay.start()

    def is_working(self) -> bool:
        """False once it has ended, or has been stopped by a signal for some seconds."""
        while self._process.returncode is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if not pid:
                return self._frozen_since is None or time.monotonic() - self._frozen_since < FROZEN_SECONDS
            if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                self._frozen_since = time.monotonic() if os.WIFSTOPPED(status) else None
            else:
                self._process.returncode = os.waitstatus_to_exitcode(status)
        return False

    def ask_to_stop(self) -> None:
        self._process.terminate()
        self._process.send_signal(signal.SIGCONT)

    def wait(self, deadline: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0.0, deadline - time.monotonic()))

    def end(self) -> Ending:
        """Kills what is left of its process group, which includes what an env has started."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        code = self._process.wait()
        for relay in self._relays:
            relay.join(timeout=1)
        os.close(self._lifeline)
        return Ending(code, self._cause(code))

    def _cause(self, code: int) -> str:
        # Without what differs each time, so that a fault that repeats is shown once.
        words = re.sub(r"(?m) 0x[0-9a-f]+(?= \(most)|^Extension modules.*", "", self._last_words).rstrip()
        if self._frozen_since:
            return "it was frozen"
        if words.startswith("Timeout"):  # from the watchdog
            return f"it hung for longer than recovery.timeout:\n{words.rpartition(chr(10) * 2)[2]}"
        if not code:
            return "it was asked to stop"
        if words and code > 0:
            return words
        ending = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
        return f"it ended with {ending}\n{words}".rstrip()

    def _relay_output(self, config: bytes, show: Callable[[str], None]) -> None:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(config)
        with self._process.stdout as lines:
            for line in lines:
                show(line.decode(errors="replace").rstrip("\n"))

    def _relay_messages(self, descriptor: int, tell: Callable[[str], None]) -> None:
        with os.fdopen(descriptor, encoding="utf-8", errors="replace") as lines:
            for line in lines:
                self._last_words += line
                if line.endswith(f"{END_OF_MESSAGE}\n"):
                    message, self._last_words = self._last_words, ""
                    tell(message.removesuffix(f"{END_OF_MESSAGE}\n"))


def stop_all(children: Iterable[Child], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.wait(deadline)
