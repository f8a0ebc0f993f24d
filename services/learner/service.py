"""The learner service, for a learner in a process of its own: a gradient out, a ticket and weights back."""

from collections.abc import Sequence

import torch

from headrace.model import Model, choose_device
from headrace.runtime import Runtime
from headrace.services.learner.core import Learner
from headrace.system import usable_cores
from headrace.wire.messages import Gradient, Message, Ticket
from headrace.wire.sockets import Link


class LearnerService:
    def __init__(self, runtime: Runtime, index: int | None, shards: Sequence[Link], updater: Link) -> None:
        self._runtime, self._updater = runtime, updater
        config = runtime.config
        device = choose_device(config.device)
        runtime.claim(index)
        self._model = Model(config, runtime.join_run().spaces, device)
        cores = usable_cores() // config.topology.learners
        self._learner = Learner(config, self._model, shards, runtime.index, cores, runtime.metrics)
        updater.send(Message(Gradient(learner=runtime.index)))

    def tick(self) -> None:
        reply, metrics = self._updater.receive(), self._runtime.metrics
        with metrics.phase("weights"):
            weights = reply.columns({"weights": ("float32", ())}, rows=len(self._model.weights))["weights"]
            self._model.weights.copy_(torch.from_numpy(weights))
        answer, tensors = self._learner.compute(reply.body_as(Ticket))
        with metrics.phase("send"):
            self._updater.send(Message(answer, {name: tensor.cpu().numpy() for name, tensor in tensors.items()}))
