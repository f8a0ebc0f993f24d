"""When a dead service is started again, and when its fault ends the run. It does no I/O."""

from collections.abc import Hashable

from headrace.store.records import Control, Playing

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 5.0
SHORT_LIFE_SECONDS = 15.0


def next_pause(last_pause: float, seconds_lived: float) -> float:
    """Before a restart. It grows while lives are short, even if peers keep the run going."""
    return min(LONGEST_PAUSE, max(FIRST_PAUSE, 2 * last_pause)) if seconds_lived < SHORT_LIFE_SECONDS else FIRST_PAUSE


class Milestones:
    """The furthest that a run has been. Updates that are made again after a crash are no progress."""

    def __init__(self) -> None:
        self._env_steps = self._trained_steps = self._updates = 0
        self._played: dict[int, int] = {}  # episodes, by the weights that were evaluated
        self._control: Control | None = None

    def note(self, control: Control, env_steps: int, playing: Playing | None = None) -> None:
        self._control = control
        if playing:
            self._played[playing.task] = max(self._played.get(playing.task, 0), playing.episodes)
        self._env_steps = max(self._env_steps, env_steps)
        self._trained_steps = max(self._trained_steps, control.trained_steps)
        self._updates = max(self._updates, control.updates)

    def of(self, placement: str) -> Hashable:
        """Something that changes when the work of this placement has gone on."""
        played = sum(self._played.values())
        if placement == "evaluator" and self._control and self._control.snapshot:
            return self._control.snapshot, played
        if placement in ("sampler", "gateway", "replay", "evaluator"):
            return self._env_steps, self._trained_steps
        return self._updates or -self._env_steps, played if placement == "single" else 0


class Streak:
    """The deaths of one service since its work last went on."""

    def __init__(self) -> None:
        self.deaths = 0
        self._causes: dict[str, None] = {}
        self._milestone: Hashable = None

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
