"""How the updater reaches its learners: those in its own process, and any that come and go over its socket."""

import time
from collections.abc import Callable, Mapping

import torch

from headrace.model import Model
from headrace.runtime import Runtime
from headrace.services.updater.dispatch import Dispatcher
from headrace.store.board import HEARTBEAT_SECONDS
from headrace.wire.messages import HISTOGRAM_SAMPLES, BadMessage, Gradient, Message, Ticket
from headrace.wire.server import Server

WAIT_MILLISECONDS = 50

LocalLearners = Mapping[int, Callable[[Ticket], tuple[Gradient, dict[str, torch.Tensor]]]]
"""By index. They work on the updater's own model: no weights or gradients are copied, and no process has to wake."""


class Learners:
    def __init__(self, runtime: Runtime, model: Model, dispatcher: Dispatcher, local: LocalLearners) -> None:
        self._runtime, self._model, self._dispatcher, self._local = runtime, model, dispatcher, local
        self._server = Server(runtime)
        if runtime.config.topology.mode != "single":  # a visitor would end its repeatability
            self._server.announce()
        self._clients: dict[int, bytes] = {}
        self._checked_at = time.monotonic()
        for index in local:
            dispatcher.receive(Gradient(learner=index), {})

    def work(self, until_updates: int) -> None:
        """Hands out the tickets that are due, and takes in what comes back within a short time."""
        dispatcher = self._dispatcher
        tickets = dispatcher.assign(until_updates)
        for learner in tickets.keys() - self._local.keys():
            with self._runtime.metrics.phase("send"):
                weights = {"weights": self._model.weights.numpy(force=True)}
                self._server.reply(self._clients[learner], Message(tickets[learner], weights))
        own = [learner for learner in tickets if learner in self._local]
        for learner in own:
            dispatcher.receive(*self._local[learner](tickets[learner]))
        if self._clients or not own:
            patience = 0 if own or dispatcher.can_reapply else WAIT_MILLISECONDS
            if not self._receive(patience) and dispatcher.can_reapply:
                dispatcher.reapply()

    def attend(self) -> None:
        """Takes in what has come meanwhile: a newcomer, or a learner that got no ticket and asks again."""
        deadline = time.monotonic() + WAIT_MILLISECONDS / 1000
        while self._receive(0) and time.monotonic() < deadline:
            pass

    def _receive(self, milliseconds: int) -> bool:
        if self._clients and time.monotonic() - self._checked_at > HEARTBEAT_SECONDS:
            self._checked_at = time.monotonic()
            for learner in self._clients.keys() - self._runtime.board.services("learner").keys():
                self._dispatcher.dismiss(learner)
                del self._clients[learner]
        return self._server.serve(self._handle, "learner", milliseconds)

    def _handle(self, client: bytes, message: Message) -> None:
        answer, arrays = message.body_as(Gradient), {}
        if answer.learner in self._local:
            raise BadMessage(f"learner {answer.learner} is the updater's own")
        if answer.ticket:
            arrays = message.columns({"gradient": ("float32", ())}, rows=self._model.trainable_size)
        for name in message.arrays.keys() & HISTOGRAM_SAMPLES:
            arrays |= message.columns({name: ("float32", ())})
        self._clients[answer.learner] = client
        device = self._model.weights.device
        self._dispatcher.receive(answer, {name: torch.from_numpy(array).to(device) for name, array in arrays.items()})
