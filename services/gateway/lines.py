"""Prints the episodes' lines from a thread of its own, so that a full or closed pipe holds up no client."""

import queue
import threading
from contextlib import suppress

MOST_WAITING = 100_000
LAST_SECONDS = 1.0


class Lines:
    def __init__(self) -> None:
        self._waiting: queue.Queue[str | None] = queue.Queue(MOST_WAITING)
        self._thread = threading.Thread(target=self._print, name="lines", daemon=True)
        self._thread.start()

    def say(self, line: str | None) -> None:
        with suppress(queue.Full):
            self._waiting.put_nowait(line)

    def close(self) -> None:
        self.say(None)
        self._thread.join(LAST_SECONDS)

    def _print(self) -> None:
        # Not through sys.stdout, whose lock would be held, and waited for at exit, while a pipe is full.
        with suppress(OSError), open(1, "wb", buffering=0, closefd=False) as stdout:
            for line in iter(self._waiting.get, None):
                stdout.write(f"{line}\n".encode())
