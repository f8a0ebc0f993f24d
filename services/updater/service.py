"""The updater service: in turns, its agents look at how far they are, and learners make the updates that are owed."""

import time
from collections.abc import Callable
from functools import partial

from headrace.bottleneck import find_bottleneck
from headrace.model import Model
from headrace.runtime import Runtime
from headrace.services.updater.agent import Agent
from headrace.services.updater.learners import Learners, LocalLearners
from headrace.services.updater.population import Population
from headrace.spaces import Spaces
from headrace.store.board import Board

BURST_SECONDS = 0.2
"""Updates come in bursts, and the store is read and written only between them."""


class UpdaterService:
    def __init__(
        self,
        runtime: Runtime,
        local_learners: Callable[[list[Model]], LocalLearners] = lambda _: {},
        spaces: Spaces | None = None,
    ) -> None:
        """`spaces` are those of the first agent, if they are known."""
        config, idle_learners = runtime.config, list[int]()
        self._population = Population(runtime, spaces) if config.population else None
        self._agents = [Agent(own, None if own.agent else spaces, idle_learners) for own in runtime.agents()]
        if self._population:
            self._population.gather(self._agents)
        models = [agent.updater.model for agent in self._agents]
        self._learners = Learners(runtime, models, [agent.dispatcher for agent in self._agents], local_learners(models))
        impatient = Board(runtime.board.store)  # a scrape must not wait for a store that is down
        runtime.metrics.text(
            "bottleneck", "What holds the run back", "verdict", partial(find_bottleneck, impatient, config)
        )
        self._publish()
        runtime.update_presence(ready=True)

    def tick(self) -> str | None:
        waiting_for = {agent.look() for agent in self._agents}
        self._update()
        for agent in self._agents:
            agent.recorder.tick()
        self._publish()
        self._learners.attend()
        return next(whom for whom in (None, "replay", "sampler", "evaluator", "finish") if whom in waiting_for)

    def _update(self) -> None:
        deadline = time.monotonic() + BURST_SECONDS
        busy = {number: agent for number, agent in enumerate(self._agents) if agent.allowed}
        counters = {number: agent.updater.counters for number, agent in busy.items()}
        while busy and all(counters[number].updates < agent.burst_end for number, agent in busy.items()):
            # The agent that is furthest behind gets the next learner, so all give a shared group equally much.
            updates = sorted((counters[number].updates, number) for number in busy)
            self._learners.work({number: busy[number].allowed for _, number in updates})
            has_moved = any(counters[number].updates != before for before, number in updates)
            if time.monotonic() > deadline or not (
                has_moved or any(agent.dispatcher.under_way for agent in busy.values())
            ):
                break  # or there is no learner, or a queue had less than it seemed

    def _publish(self) -> None:
        controls = [agent.publish() for agent in self._agents]
        if self._population:
            self._population.publish(controls)
