"""Stand-ins for sockets, between services that share a process."""

from collections.abc import Callable, Sequence

from headrace.services.learner.core import Learner
from headrace.services.updater.dispatch import Dispatcher
from headrace.wire.messages import Gradient, Message


class DirectLink:
    def __init__(self, handle: Callable[[Message], Message]) -> None:
        self._handle = handle

    def send(self, request: Message) -> None:
        self._reply = self._handle(request)

    def receive(self) -> Message:
        return self._reply


class LocalLearners:
    """Learners on the updater's own model: no weights or gradients are copied, and no process has to wake."""

    address: str | None = None

    def __init__(self, learners: Sequence[Learner]) -> None:
        self._learners = learners
        self._absent = list(range(len(learners)))

    def work(self, dispatcher: Dispatcher, until_updates: int) -> None:
        self.attend(dispatcher)
        for index, ticket in dispatcher.assign(until_updates).items():
            dispatcher.receive(*self._learners[index].compute(ticket))

    def attend(self, dispatcher: Dispatcher) -> None:
        while self._absent:
            dispatcher.receive(Gradient(learner=self._absent.pop()), {})
