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
from headrace.launcher.nursery import Nursery

CRASHED, WRONG_CONFIG, GAVE_UP = 1, 2, 3
"""A worker's exit codes."""
END_OF_MESSAGE = "\0"
FROZEN_SECONDS, EXIT_POLL_SECONDS = 3.0, 0.005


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
        nursery: Nursery | None = None,
    ) -> None:
        (lifeline, self._lifeline), (their_config, config_end) = os.pipe(), os.pipe()
        (output, their_output), (messages, their_messages) = os.pipe(), os.pipe()
        descriptors = [their_config, their_output, lifeline, their_messages, lock.fileno()]
        try:
            self.pid = (nursery and nursery.fork(arguments, descriptors)) or _spawn(arguments, descriptors)
        finally:
            for descriptor in descriptors[:-1]:
                os.close(descriptor)
        self._code: int | None = None
        self._last_words = ""
        self._frozen_since: float | None = None
        self._relays = [
            threading.Thread(target=self._relay_output, args=[config, config_end, output, show], daemon=True),
            threading.Thread(target=self._relay_messages, args=[messages, tell], daemon=True),
        ]
        for relay in self._relays:
            relay.start()

    def is_working(self) -> bool:
        """False once it has ended, or has been stopped by a signal for some seconds."""
        while self._code is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if not pid:
                return self._frozen_since is None or time.monotonic() - self._frozen_since < FROZEN_SECONDS
            if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                self._frozen_since = time.monotonic() if os.WIFSTOPPED(status) else None
            else:
                self._code = os.waitstatus_to_exitcode(status)
        return False

    def ask_to_stop(self) -> None:
        for number in (signal.SIGTERM, signal.SIGCONT) if self._code is None else ():
            os.kill(self.pid, number)

    def wait(self, deadline: float) -> None:
        while self.is_working() and time.monotonic() < deadline:
            time.sleep(EXIT_POLL_SECONDS)

    def end(self) -> Ending:
        """Kills what is left of its process group, which includes what an env has started."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        if self._code is None:
            self._code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        for relay in self._relays:
            relay.join(timeout=1)
        os.close(self._lifeline)
        return Ending(self._code, self._cause(self._code))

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

    def _relay_output(self, config: bytes, config_end: int, output: int, show: Callable[[str], None]) -> None:
        with suppress(BrokenPipeError), os.fdopen(config_end, "wb") as stdin:
            stdin.write(config)
        with os.fdopen(output, "rb") as lines:
            for line in lines:
                show(line.decode(errors="replace").rstrip("\n"))

    def _relay_messages(self, descriptor: int, tell: Callable[[str], None]) -> None:
        with os.fdopen(descriptor, encoding="utf-8", errors="replace") as lines:
            for line in lines:
                self._last_words += line
                if line.endswith(f"{END_OF_MESSAGE}\n"):
                    message, self._last_words = self._last_words, ""
                    tell(message.removesuffix(f"{END_OF_MESSAGE}\n"))


def _spawn(arguments: tuple[object, ...], descriptors: list[int]) -> int:
    config, output, *others = descriptors
    process = subprocess.Popen(
        **fresh_interpreter("headrace.launcher.worker", *arguments, *others),
        stdin=config,
        stdout=output,
        stderr=output,
        pass_fds=others,
        start_new_session=True,  # Ctrl-C reaches the supervisor alone, which stops the services in order
    )
    process.returncode = 0  # or `subprocess` would wait for it in our place
    return process.pid


def stop_all(children: Iterable[Child], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.wait(deadline)
