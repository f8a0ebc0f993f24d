"""The learner service, for a learner in a process of its own: a gradient out, a ticket and weights back."""

from collections.abc import Sequence

import torch

from headrace.model import Model, choose_device
from headrace.runtime import Runtime
from headrace.services.learner.core import Learner
from headrace.spaces import Array
from headrace.system import usable_cores
from headrace.wire.links import Link
from headrace.wire.messages import BadMessage, Gradient, Message, Ticket


class LearnerService:
    def __init__(self, runtime: Runtime, index: int | None, shards: Sequence[Link], updater: Link) -> None:
        self._runtime, self._updater = runtime, updater
        config = runtime.config
        device = choose_device(config.device)
        runtime.claim(index)
        self._model = Model(config, runtime.join_run().spaces, device)
        cores = max(1, usable_cores() // config.topology.learners)
        self._learner = Learner(config, self._model, shards, runtime.index, cores, runtime.metrics)
        runtime.update_presence(ready=True)
        updater.send(Message(Gradient(learner=runtime.index)))

    def tick(self) -> None:
        (ticket, weights), metrics = self._updater.receive(self._read), self._runtime.metrics
        with metrics.phase("weights"):
            self._model.weights.copy_(torch.from_numpy(weights))
        answer, tensors = self._learner.compute(ticket)
        with metrics.phase("send"):
            self._updater.send(Message(answer, {name: tensor.cpu().numpy() for name, tensor in tensors.items()}))

    def _read(self, reply: Message) -> tuple[Ticket, Array]:
        ticket, model = reply.body_as(Ticket), self._model
        if not all(name in model.groups and model.groups[name].loss for name in ticket.groups):
            raise BadMessage(f"not all of {ticket.groups} are groups that we train")
        if ticket.rows > self._runtime.config.algo.batch_size:
            raise BadMessage(f"{ticket.rows} rows are more than algo.batch_size")
        return ticket, reply.columns({"weights": ("float32", ())}, rows=len(model.weights))["weights"]
