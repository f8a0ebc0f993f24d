"""The learner service, for a learner in a process of its own: a gradient out, a ticket and weights back."""

from collections.abc import Sequence

import torch

from headrace.model import Model, choose_device
from headrace.runtime import Runtime
from headrace.services.learner.core import Learner
from headrace.spaces import Array
from headrace.system import usable_cores
from headrace.wire.links import Link, for_agent
from headrace.wire.messages import BadMessage, Gradient, Message, Ticket


class LearnerService:
    def __init__(self, runtime: Runtime, index: int | None, shards: Sequence[Link], updater: Link) -> None:
        self._runtime, self._updater = runtime, updater
        device, cores = choose_device(runtime.config.device), max(1, usable_cores() // runtime.config.topology.learners)
        runtime.claim(index)
        self._learners: list[Learner] = []
        for agent in runtime.agents():
            spaces = agent.join_run().spaces
            # Weights come with each ticket, so agents with the same spaces need only one model.
            twin = next((learner for learner in self._learners if learner.model.spaces == spaces), None)
            model, engine = (twin.model, twin.engine) if twin else (Model(agent.config, spaces, device), None)
            links = for_agent(shards, agent.agent)
            self._learners.append(Learner(agent.config, model, links, runtime.index, cores, agent.metrics, engine))
        runtime.update_presence(ready=True)
        updater.send(Message(Gradient(learner=runtime.index)))

    def tick(self) -> None:
        (agent, ticket, weights), metrics = self._updater.receive(self._read), self._runtime.metrics
        with metrics.phase("weights"):
            self._learners[agent].model.weights.copy_(torch.from_numpy(weights))
        answer, tensors = self._learners[agent].compute(ticket)
        with metrics.phase("send"):
            self._updater.send(Message(answer, {name: tensor.cpu().numpy() for name, tensor in tensors.items()}, agent))

    def _read(self, reply: Message) -> tuple[int, Ticket, Array]:
        ticket, model = reply.body_as(Ticket), self._learners[reply.agent].model
        if not all(name in model.groups and model.groups[name].loss for name in ticket.groups):
            raise BadMessage(f"not all of {ticket.groups} are groups that we train")
        if ticket.rows > self._runtime.config.algo.batch_size:
            raise BadMessage(f"{ticket.rows} rows are more than algo.batch_size")
        return reply.agent, ticket, reply.columns({"weights": ("float32", ())}, rows=len(model.weights))["weights"]
