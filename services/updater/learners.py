"""How the updater reaches its learners: those in its own process, and any that come and go over its socket."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

from headrace.model import Model
from headrace.runtime import Runtime
from headrace.services.updater.dispatch import Dispatcher
from headrace.store.board import HEARTBEAT_SECONDS
from headrace.wire.messages import HISTOGRAM_SAMPLES, BadMessage, Gradient, Message, Ticket
from headrace.wire.server import Server

WAIT_MILLISECONDS = 50
# A learner that keeps others waiting is passed over after this long, or this many times as long as it took last.
OVERDUE_SECONDS, OVERDUE_FACTOR = 3.0, 5

LocalLearners = Mapping[int, Sequence[Callable[[Ticket], tuple[Gradient, dict[str, torch.Tensor]]]]]
"""By index and agent. They work on the updater's own models, so nothing is copied and no process has to wake."""


@dataclass
class Remote:
    client: bytes
    ticket: Ticket | None = None
    asked_at: float = 0.0
    took: float = 0.0

    @property
    def overdue(self) -> bool:
        return time.monotonic() - self.asked_at > max(OVERDUE_SECONDS, OVERDUE_FACTOR * self.took)


class Learners:
    def __init__(
        self, runtime: Runtime, models: list[Model], dispatchers: list[Dispatcher], local: LocalLearners
    ) -> None:
        """A model and a dispatcher for each agent. Any learner can work for any agent."""
        self._runtime, self._models, self._dispatchers, self._local = runtime, models, dispatchers, local
        self._server = Server(runtime)
        if runtime.config.topology.mode != "single":  # a visitor would end its repeatability
            self._server.announce()
        self._remotes: dict[int, Remote] = {}
        self._checked_at = time.monotonic()
        for index in local:
            dispatchers[0].receive(Gradient(learner=index), {})

    def work(self, until_updates: dict[int, int]) -> None:
        """Hands out the tickets that are due, to the agents in that order, and takes in what comes back in a moment."""
        dispatchers, own = self._dispatchers, []
        for agent, until in until_updates.items():
            for learner, ticket in dispatchers[agent].assign(until).items():
                if learner in self._local:
                    own.append((agent, learner, ticket))
                else:
                    self._send(agent, learner, ticket)
        for agent, learner, ticket in own:
            dispatchers[agent].receive(*self._local[learner][agent](ticket))
        if not own or any(dispatcher.awaited for dispatcher in dispatchers):
            patience = 0 if own or dispatchers[0].can_reapply else WAIT_MILLISECONDS
            if not self._receive(patience) and dispatchers[0].can_reapply:
                dispatchers[0].reapply()

    def attend(self) -> None:
        """Takes in what has come meanwhile: a newcomer, or a learner that got no ticket and asks again."""
        deadline = time.monotonic() + WAIT_MILLISECONDS / 1000
        while self._receive(0) and time.monotonic() < deadline:
            pass

    def _send(self, agent: int, learner: int, ticket: Ticket) -> None:
        with self._runtime.metrics.phase("send"):
            remote, weights = self._remotes[learner], self._models[agent].weights.numpy(force=True)
            remote.ticket, remote.asked_at = ticket, time.monotonic()
            self._server.reply(remote.client, Message(ticket, {"weights": weights}, agent))

    def _receive(self, milliseconds: int) -> bool:
        received = self._server.serve(self._handle, "learner", milliseconds)
        if self._remotes and time.monotonic() - self._checked_at > HEARTBEAT_SECONDS:
            self._checked_at = time.monotonic()
            self._pass_over_the_silent()
        return received

    def _pass_over_the_silent(self) -> None:
        """One that is alive after all joins again with its answer."""
        alive = self._runtime.board.services("learner")
        for dispatcher in self._dispatchers:
            for learner in dispatcher.awaited & self._remotes.keys():
                if learner not in alive or (dispatcher.has_idle_learner and self._remotes[learner].overdue):
                    dispatcher.dismiss(learner)

    def _handle(self, client: bytes, message: Message) -> None:
        answer, arrays = message.body_as(Gradient), {}
        model, dispatcher = self._models[message.agent], self._dispatchers[message.agent]
        if answer.learner in self._local:
            raise BadMessage(f"learner {answer.learner} is the updater's own")
        if answer.ticket:
            arrays = message.columns({"gradient": ("float32", ())}, rows=model.trainable_size)
        for name in message.arrays.keys() & HISTOGRAM_SAMPLES:
            arrays |= message.columns({name: ("float32", ())})
        remote = self._remotes.setdefault(answer.learner, Remote(client))
        remote.client = client
        if answer.ticket and answer.ticket == remote.ticket:
            remote.ticket, remote.took = None, time.monotonic() - remote.asked_at
        for other in self._dispatchers:
            if other is not dispatcher:
                other.dismiss(answer.learner)
        device = model.weights.device
        dispatcher.receive(answer, {name: torch.from_numpy(array).to(device) for name, array in arrays.items()})
