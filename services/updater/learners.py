"""How the updater reaches its learners."""

import time
from typing import Protocol

import torch

from headrace.model import Model
from headrace.runtime import HEARTBEAT_SECONDS, Runtime
from headrace.services.updater.dispatch import Dispatcher
from headrace.wire.messages import Gradient, Message
from headrace.wire.sockets import Server

WAIT_MILLISECONDS = 50


class Learners(Protocol):
    address: str | None

    def work(self, dispatcher: Dispatcher, until_updates: int) -> None:
        """Hands out the tickets that are due, and takes in what comes back within a short time."""

    def attend(self, dispatcher: Dispatcher) -> None:
        """Takes in what has come while there is no work: a learner that gets no ticket keeps asking."""


class RemoteLearners:
    """Learners in other processes, which may come and go."""

    def __init__(self, runtime: Runtime, model: Model) -> None:
        self._runtime, self._model = runtime, model
        self._server = Server(runtime)
        self.address: str | None = self._server.address
        self._clients: dict[int, bytes] = {}
        self._checked_at = time.monotonic()

    def work(self, dispatcher: Dispatcher, until_updates: int) -> None:
        if tickets := dispatcher.assign(until_updates):
            with self._runtime.metrics.phase("send"):
                weights = {"weights": self._model.weights.numpy(force=True)}
                for learner, ticket in tickets.items():
                    self._server.reply(self._clients[learner], Message(ticket, weights))

        patience = 0 if dispatcher.can_reapply else WAIT_MILLISECONDS
        if not self._receive(dispatcher, patience) and dispatcher.can_reapply:
            dispatcher.reapply()

    def attend(self, dispatcher: Dispatcher) -> None:
        while self._receive(dispatcher, 0):
            pass

    def _receive(self, dispatcher: Dispatcher, milliseconds: int) -> bool:
        def handle(client: bytes, message: Message) -> None:
            answer, device = message.body_as(Gradient), self._model.weights.device
            if answer.ticket:
                message.columns({"gradient": ("float32", ())}, rows=self._model.trainable_size)
            self._clients[answer.learner] = client
            tensors = {name: torch.from_numpy(array).to(device) for name, array in message.arrays.items()}
            dispatcher.receive(answer, tensors)

        if time.monotonic() - self._checked_at > HEARTBEAT_SECONDS:
            self._checked_at = time.monotonic()
            for learner in dispatcher.learners - self._runtime.board.services("learner").keys():
                dispatcher.dismiss(learner)
        return self._server.serve(handle, "learner", milliseconds)
