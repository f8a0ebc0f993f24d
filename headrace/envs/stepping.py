"""Steps a batch of envs as one. An env that fails loses its episode and is made anew, while the others go on."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from headrace.config.schema import EnvSettings
from headrace.envs.drivers import Driver, Outcome, make_driver
from headrace.envs.faults import Faults
from headrace.envs.info import Field, WrongInfo
from headrace.errors import ConfigError
from headrace.seeds import SEED_RANGE, seed_global_generators
from headrace.spaces import Array, BadValue, Columns, WrongForm

log = logging.getLogger(__name__)

FIRST_RETRY_PAUSE, LONGEST_RETRY_PAUSE = 0.01, 1.0


class Step(NamedTuple):
    """One value per env."""

    reward: Array
    next_observation: Array
    """At an episode's end, its true final observation."""
    terminated: Array
    ended: Array
    """Terminated or truncated."""
    real: Array
    """False where there was no step: the env only reset, or it failed."""
    failed: Array
    info: Columns
    """Those of the batch's `fields` that an env has shown, and NaN for the envs that have not."""


class Member:
    """A driver, and its rows of the batch."""

    def __init__(self, driver: Driver, start: int, faults: Faults) -> None:
        self.driver, self.faults = driver, faults
        self.rows = slice(start, start + driver.count)
        self.broken = self.has_stepped = False


class EnvBatch:
    """Takes and gives values in the form that replay stores."""

    def __init__(
        self,
        settings: EnvSettings,
        count: int,
        on_fault: Callable[[], object] = lambda: None,
        patience: float = 0,
        fields: Sequence[Field] = (),
        **more: Any,
    ) -> None:
        """`patience` is for how many seconds an env that has worked may refuse to be made anew."""
        self._patience = patience
        self.count, self._on_fault = count, on_fault
        self._make = partial(make_driver, settings, count, fields, **more)
        self._members: list[Member] = []
        reported: set[str] = set()
        while (row := self._members[-1].rows.stop if self._members else 0) < count:
            self._members.append(Member(self._make(), row, Faults(settings.id, reported)))
        first = self._members[0].driver
        self.spaces, self.time_limit, self.metadata = first.spaces, first.time_limit, first.metadata
        dtype, shape = self.spaces.layout["observation"]
        self._observations = np.zeros((count, *shape), dtype)

    @property
    def first(self) -> Any:
        """The first env, under its wrappers."""
        return self._members[0].driver.env.unwrapped

    @property
    def between_episodes(self) -> bool:
        return all(member.driver.needs_reset for member in self._members)

    def abandon_episodes(self) -> None:
        for member in self._members:
            member.driver.needs_reset = True

    def note_progress(self) -> None:
        """For a caller that ends episodes itself."""
        for member in self._members:
            member.faults.note_step(ended=True)

    def observe(self, seed: Callable[[], int]) -> Array:
        """What to act on. An episode starts only here, so that its seed can follow from the moment when it does."""
        if starting := [member for member in self._members if member.driver.needs_reset]:
            first_seed = seed()
            seed_global_generators(first_seed)
            self._observations = self._observations.copy()  # a step's record may still hold the old array
            for member in starting:
                self._reset(member, first_seed)
        return self._observations

    def step(self, actions: Array) -> Step:
        sound = np.count_nonzero(np.isfinite(actions)) == actions.size
        actions, failed, outcomes = self.spaces.to_env(actions), np.zeros(self.count, dtype=bool), []
        for member in self._members:
            rows = member.rows
            try:
                if not sound and not np.isfinite(actions[rows]).all():
                    raise BadValue("the policy's action is not finite; are the observations huge?")
                outcome = member.driver.step(actions[rows])
            except Exception as error:
                self._refuse_if_never_right(member, error)
                failed[rows], outcome = True, self._no_step(member)
                self._discard(member, error)
            else:
                member.has_stepped = True
                if member.faults.in_a_row:
                    member.faults.note_step(ended=bool(np.any(outcome.ended)))
            outcomes.append(outcome)
        rewards, next_observations, *flags, observations, infos = zip(*outcomes, strict=True)
        terminated, ended, real = np.array(flags).reshape(3, -1)
        self._observations = np.concatenate(observations)
        info = self._gathered(infos) if any(infos) else {}
        return Step(np.array(rewards).ravel(), np.concatenate(next_observations), terminated, ended, real, failed, info)

    def render(self) -> Any:
        """Of the first env."""
        return self._members[0].driver.render()

    def close(self) -> None:
        for member in self._members:
            member.faults.report()
            if not member.broken:
                member.driver.close()

    def _no_step(self, member: Member) -> Outcome:
        observations, zeros = np.zeros_like(self._observations[member.rows]), np.zeros(member.driver.batch_shape)
        return Outcome(zeros, observations, zeros > 0, zeros > 0, zeros > 0, observations, {})

    def _gathered(self, infos: Sequence[dict[str, Any]]) -> Columns:
        return {
            key: np.array([info.get(key, np.nan) for info in infos], dtype=np.float64).ravel()
            for key in {key: None for info in infos for key in info}
        }

    def _reset(self, member: Member, first_seed: int) -> None:
        while True:
            if member.broken:
                self._make_anew(member)
            seed = (first_seed + member.rows.start + self.count * member.faults.in_a_row) % SEED_RANGE
            try:
                self._observations[member.rows] = member.driver.reset(seed)
                return
            except Exception as error:
                self._refuse_if_never_right(member, error)
                self._discard(member, error)

    def _make_anew(self, member: Member) -> None:
        """Its simulator, or that one's licence server, may be restarting."""
        started, pause = time.monotonic(), FIRST_RETRY_PAUSE
        while member.broken:
            try:
                member.driver, member.broken = self._make(), False
            except ConfigError as error:
                if time.monotonic() - started >= self._patience:
                    raise member.faults.giving_up(f"could not be made anew within recovery.timeout ({error})") from None
                if pause == FIRST_RETRY_PAUSE:
                    log.warning("the env failed, and cannot be made anew yet; trying for up to %g s", self._patience)
                self._on_fault()
                time.sleep(pause := min(LONGEST_RETRY_PAUSE, 2 * pause))

    def _refuse_if_never_right(self, member: Member, error: Exception) -> None:
        if isinstance(error, WrongInfo) or (not member.has_stepped and isinstance(error, ConfigError | WrongForm)):
            raise error if isinstance(error, ConfigError) else ConfigError(f"env: {error}")

    def _discard(self, member: Member, error: Exception) -> None:
        member.broken = member.driver.needs_reset = True
        with suppress(Exception):
            member.driver.close()
        self._on_fault()
        member.faults.note_failure(error)
