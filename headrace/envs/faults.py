"""Tells an env that fails now and then from one that cannot work, and shows each error once."""

import logging
import traceback

from headrace.errors import ConfigError, RunFailed
from headrace.spaces import BadValue

log = logging.getLogger(__name__)

MAX_IN_A_ROW = 10
STEPS_THAT_COUNT_AS_PROGRESS = 1000
"""Since the first of the failures in a row. So does a whole episode."""


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, BadValue | ConfigError) else "".join(traceback.format_exception(error))


def _place(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} {frame.filename}:{frame.lineno}"


class Faults:
    """An error is held back until it is known whether it is a warning or the end of the run."""

    def __init__(self, env_name: str, reported: set[str]) -> None:
        self.in_a_row = 0
        self._name, self._reported = env_name, reported
        self._held: dict[str, str] = {}  # by where it was raised
        self._steps = 0

    def note_failure(self, error: Exception) -> None:
        self.in_a_row += 1
        place = _place(error)
        self._held.setdefault(place, "as shown above" if place in self._reported else _describe(error).rstrip())
        if self.in_a_row >= MAX_IN_A_ROW:
            raise self.giving_up(f"failed {MAX_IN_A_ROW} times without finishing an episode")

    def giving_up(self, why: str) -> RunFailed:
        errors, self._held = "\n".join(self._held.values()), {}
        return RunFailed(f"{self._name} {why}:\n{errors}")

    def note_step(self, ended: bool) -> None:
        self._steps += 1
        if ended or self._steps >= STEPS_THAT_COUNT_AS_PROGRESS:
            self.in_a_row = self._steps = 0
            self.report()

    def report(self) -> None:
        for place in self._held.keys() - self._reported:
            log.warning("%s failed and was made anew, which cost its episode:\n%s", self._name, self._held[place])
        self._reported.update(self._held)
        self._held = {}
