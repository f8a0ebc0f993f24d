"""Holds the ratio of updates to env steps, for any number of samplers and learners."""

import sys
from fractions import Fraction

from headrace.config.schema import ReplaySettings
from headrace.runs.checkpoints import Counters, Pace

UNLIMITED = sys.maxsize


def pace_for(settings: ReplaySettings, saved: Counters) -> Pace:
    """A changed ratio or warm-up counts from the checkpoint on, instead of reopening the past."""
    ratio, warmup = settings.updates_per_step, settings.warmup
    if saved.pace and (saved.pace.updates_per_step, saved.pace.warmup) == (ratio, warmup):
        return saved.pace
    return Pace(
        updates_per_step=ratio, warmup=warmup, env_steps=max(warmup, saved.trained_steps), updates=saved.updates
    )


class Limiter:
    """It cannot deadlock: samplers pause only at a step count at which the next update is allowed."""

    def __init__(self, pace: Pace, slack: int) -> None:
        self.free_running = pace.updates_per_step is None
        self._pace, self._slack = pace, slack
        # Whole numbers, so that 0.1 × 30 is 3 and the two directions below agree exactly.
        self._updates, self._per_steps = Fraction(str(pace.updates_per_step or 1)).as_integer_ratio()

    def note(self, queued: int, under_way: list[bool], episodes: float = 0, held: bool = False) -> None:
        """A ratio does not depend on what `Intake` goes by."""

    def start_update(self) -> bool | None:
        return False

    def updates_owed(self, updates: int, env_steps: int) -> int:
        return 0 if self.free_running else max(0, self.updates_allowed(env_steps) - updates)

    def updates_allowed(self, env_steps: int) -> int:
        counted = env_steps - self._pace.env_steps
        if self.free_running and counted > 0:
            return UNLIMITED
        return self._pace.updates + max(0, counted) * self._updates // self._per_steps

    def steps_trained(self, updates: int, env_steps: int) -> int:
        """How many of the env steps have had all their updates."""
        return env_steps if self.free_running else min(env_steps, self._steps_needed(updates + 1) - 1)

    def sample_below(self, updates: int) -> int:
        return UNLIMITED if self.free_running else min(UNLIMITED, self._steps_needed(updates + 1) + self._slack)

    def _steps_needed(self, updates: int) -> int:
        return self._pace.env_steps - (self._pace.updates - updates) * self._per_steps // self._updates
