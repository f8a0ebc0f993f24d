"""When a dead service is started again, and when its fault ends the run. It does no I/O."""

from collections.abc import Hashable

from headrace.store.records import Control

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 10.0


class Milestones:
    """The furthest that a run has been. Updates that are made again after a crash are no progress."""

    def __init__(self) -> None:
        self._env_steps = self._trained_steps = self._updates = 0
        self._control: Control | None = None

    def note(self, control: Control, env_steps: int) -> None:
        self._control = control
        self._env_steps = max(self._env_steps, env_steps)
        self._trained_steps = max(self._trained_steps, control.trained_steps)
        self._updates = max(self._updates, control.updates)

    def of(self, placement: str) -> Hashable:
        """Something that changes when the work of this placement has gone on."""
        if placement == "evaluator" and self._control and self._control.snapshot:
            return "snapshot", self._control.snapshot
        if placement in ("sampler", "replay", "evaluator"):
            return self._env_steps, self._trained_steps
        return (self._updates, 0) if self._updates else (0, self._env_steps)


class Streak:
    """The deaths of one service since its work last went on."""

    def __init__(self) -> None:
        self.deaths = 0
        self._causes: dict[str, None] = {}
        self._milestone: Hashable = None

    @property
    def pause(self) -> float:
        return min(LONGEST_PAUSE, FIRST_PAUSE * 4.0 ** min(self.deaths - 1, 10))

    def add(self, cause: str) -> None:
        self.deaths += 1
        self._causes[cause] = None

    def ends_at(self, milestone: Hashable) -> bool:
        moved, self._milestone = milestone != self._milestone, milestone
        return moved

    def close(self) -> list[str]:
        """Its distinct causes, the original one first."""
        causes, self._causes, self.deaths = list(self._causes), {}, 0
        return causes
