"""Hands tickets to learners and applies what comes back."""

import logging
from dataclasses import dataclass, field
from itertools import count

from torch import Tensor

from headrace.config.schema import Config
from headrace.errors import RunFailed
from headrace.metrics import Metrics
from headrace.services.updater.core import Updater
from headrace.services.updater.reports import Reports
from headrace.wire.messages import Gradient, Ticket

log = logging.getLogger(__name__)

MAX_NON_FINITE_IN_A_ROW = 100


@dataclass
class Round:
    """One update under way."""

    groups: tuple[str, ...]
    awaited: int
    fresh: bool = False
    steps: int = 0
    """In the sequences that have come back, if its rows are those."""
    gradient: Tensor | None = None
    report: dict[str, float] = field(default_factory=dict)


class Dispatcher:
    """In `async` each learner has a round of its own. Otherwise there is one round, and the learners share its rows."""

    def __init__(
        self, config: Config, updater: Updater, incarnation: int, metrics: Metrics, idle: list[int] | None = None
    ) -> None:
        """The agents of a population share one list of `idle` learners."""
        self.reports = Reports(updater, metrics)
        self._updater, self._incarnation, self._metrics = updater, incarnation, metrics
        self._topology, self._batch_size = config.topology, config.algo.batch_size
        self._idle = [] if idle is None else idle
        self._shares_rows = config.shares_rows
        self._tickets: dict[int, Ticket] = {}  # by learner
        self._rounds: dict[int, Round] = {}  # by ticket number
        self._numbers = count()
        self._env, self._non_finite_in_a_row, self._has_warned = config.env_name, 0, False
        self._advice = config.algo.divergence_advice
        self._reusable: list[tuple[Tensor, tuple[str, ...]]] = []
        self._applied = metrics.counter("updates_applied", "By this process, so that a resume is no leap in the rate")
        self._staleness = metrics.histogram("staleness", "Updates since a gradient's weights", (0, 1, 2, 4, 8, 16, 32))

    @property
    def awaited(self) -> set[int]:
        """The learners that hold a ticket."""
        return set(self._tickets)

    @property
    def under_way(self) -> list[bool]:
        """Of each open round, whether it is fresh."""
        return [update.fresh for update in self._rounds.values()]

    @property
    def has_idle_learner(self) -> bool:
        return bool(self._idle)

    @property
    def can_reapply(self) -> bool:
        return bool(self._reusable and self._rounds)

    def assign(self, until_updates: int) -> dict[int, Ticket]:
        """New tickets by learner, for as many updates as can start without passing `until_updates`."""
        assigned: dict[int, Ticket] = {}
        while self._idle and self._updater.counters.updates + len(self._rounds) < until_updates:
            # More rounds at once than the staleness bound allows would only be dropped.
            if len(self._tickets) > (self._topology.max_staleness if self._topology.mode == "async" else 0):
                break
            if (fresh := self._updater.limiter.start_update()) is None:
                break
            assigned |= self._open_round(
                sorted(self._idle)[: self._batch_size] if self._shares_rows else self._idle[:1], fresh
            )
        return assigned

    def receive(self, answer: Gradient, tensors: dict[str, Tensor]) -> None:
        """Whatever it holds, a message from a learner also says that the learner is free."""
        ticket = self._tickets.get(answer.learner)
        if (
            ticket
            and answer.ticket
            and (answer.ticket.incarnation, answer.ticket.number) == (ticket.incarnation, ticket.number)
        ):
            del self._tickets[answer.learner]
            self._add_share(ticket, answer, tensors)
        else:
            if answer.ticket and answer.ticket.incarnation != self._incarnation:
                self._metrics.drop("old_incarnation")
            self.dismiss(answer.learner)  # it restarted, or never got its ticket
        self._idle.append(answer.learner)

    def dismiss(self, learner: int) -> None:
        """Forgets a learner. The update that it was working on starts over."""
        if learner in self._idle:
            self._idle.remove(learner)
        if ticket := self._tickets.pop(learner, None):
            self._rounds.pop(ticket.number, None)

    def abandon_rounds(self) -> None:
        self._rounds.clear()

    def reapply(self) -> None:
        with self._metrics.phase("apply"):
            self._updater.reapply(*self._reusable.pop())

    def _open_round(self, learners: list[int], fresh: bool) -> dict[int, Ticket]:
        updater, number = self._updater, next(self._numbers)
        groups = updater.groups_due([under_way.groups for under_way in self._rounds.values()])
        self._rounds[number] = Round(groups, awaited=len(learners), fresh=fresh)
        report = self.reports.wants_report(groups)
        for position, learner in enumerate(learners):
            self._idle.remove(learner)
            self._tickets[learner] = Ticket(
                incarnation=self._incarnation,
                number=number,
                version=updater.counters.updates,
                groups=groups,
                rows=(self._batch_size + position) // len(learners),
                progress=updater.progress,
                report=report,
                fresh=fresh,
            )
        return {learner: self._tickets[learner] for learner in learners}

    def _add_share(self, ticket: Ticket, answer: Gradient, tensors: dict[str, Tensor]) -> None:
        if (update := self._rounds.get(ticket.number)) is None:
            self._metrics.drop("round_abandoned")
            return
        if answer.steps != 0:  # each share is already divided by the whole batch's size
            share, update.steps = tensors["gradient"], update.steps + (answer.steps or 0)
            update.gradient = share if update.gradient is None else update.gradient.add_(share)
        for name, mean in answer.report.items():
            update.report[name] = update.report.get(name, 0.0) + mean * (answer.steps or ticket.rows)
        update.awaited -= 1
        if update.awaited:
            return
        del self._rounds[ticket.number]
        if update.gradient is None:
            return
        if update.steps:  # from a mean over sequences to one over their steps
            update.gradient.mul_(self._batch_size / update.steps)
        if self._apply(ticket, update.gradient) and ticket.report:
            means = {name: total / (update.steps or self._batch_size) for name, total in update.report.items()}
            self.reports.add(means, tensors | {"gradient": update.gradient}, ticket.groups)

    def _apply(self, ticket: Ticket, gradient: Tensor) -> bool:
        staleness = self._updater.counters.updates - ticket.version
        self._staleness.observe(staleness)
        if staleness > self._topology.max_staleness:
            self._metrics.drop("stale")
            return False
        with self._metrics.phase("apply"):
            applied = self._updater.apply(gradient, ticket.groups)
        if applied:
            self._applied.inc()
            self._non_finite_in_a_row = 0
            self._reusable = [(gradient, ticket.groups)] * self._topology.max_reapplies
            return True
        self._metrics.drop("non_finite")
        self._non_finite_in_a_row += 1
        slices = self._updater.model.slices
        groups = [name for name in ticket.groups if not gradient[slices[name]].square().sum().isfinite()]
        what = f"{self._env}: the gradient of {' and '.join(groups)} was NaN or infinite"
        advice = f"lower algo.lr, or {self._advice}"
        if self._non_finite_in_a_row >= MAX_NON_FINITE_IN_A_ROW:
            raise RunFailed(f"{what}, {MAX_NON_FINITE_IN_A_ROW} times in a row; {advice}")
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s, so it was dropped; if that goes on, %s", what, advice)
        return False
