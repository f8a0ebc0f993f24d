"""What one process runs: one service, the updater with a lone learner, or everything.

Services are imported where they are built, so that a replay process never loads torch.
"""

import gc
import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Literal

from headrace.config.schema import Config
from headrace.launcher.in_process import DirectLink
from headrace.runtime import Pulse, Runtime
from headrace.spaces import Spaces
from headrace.store.records import Role
from headrace.system import keep_freed_memory, usable_cores
from headrace.wire.links import Link, SocketLink, for_agent
from headrace.wire.messages import Message

if TYPE_CHECKING:
    from headrace.model import Model
    from headrace.services.learner.core import Learner
    from headrace.services.updater.learners import LocalLearners

log = logging.getLogger(__name__)

Placement = Role | Literal["trainer", "single"]
Tick = Callable[[], str | None]


class Process:
    def __init__(self, config: Config, pulse: Pulse, cleanup: ExitStack, spaces: Spaces | None = None) -> None:
        self._spaces = spaces
        self._config, self._pulse, self._cleanup = config, pulse, cleanup
        self._learners: list[Learner] = []

    def run(self, placement: Placement, index: int | None) -> None:
        """Runs until it is stopped, which raises `Stopped`."""
        runtime = self._runtime("updater" if placement in ("trainer", "single") else placement)
        keep_freed_memory()
        runtime.run(self._build(placement, runtime, index))

    def _build(self, placement: Placement, runtime: Runtime, index: int | None) -> Tick:
        if placement in ("sampler", "evaluator") and not self._config.services_needed[runtime.role]:
            log.info("this run has no use for the %s, so it idles", placement)  # a container that ended would restart
            return lambda: "finish"
        match placement:
            case "replay":
                from headrace.services.replay.service import ReplayService

                return ReplayService(runtime, index).tick
            case "sampler":
                from headrace.services.sampler.service import SamplerService

                runtime.claim(index)
                shards = self._shard_links(runtime)
                agents = runtime.agents(runtime.index, self._config.services_needed["sampler"])
                return in_turn([SamplerService(own, index, for_agent(shards, own.agent)).tick for own in agents])
            case "gateway":
                from headrace.services.gateway.service import GatewayService

                return GatewayService(runtime, index, self._shard_links(runtime)).tick
            case "learner":
                from headrace.services.learner.service import LearnerService

                updater = SocketLink(runtime, "updater", 0)
                return LearnerService(runtime, index, self._shard_links(runtime), updater).tick
            case "evaluator":
                from headrace.services.evaluator.service import EvaluatorService

                return in_turn([EvaluatorService(own, index).tick for own in runtime.agents()])
            case "updater":
                from headrace.services.updater.service import UpdaterService

                return UpdaterService(runtime, spaces=self._spaces).tick
            case "trainer":
                from headrace.services.updater.service import UpdaterService

                return UpdaterService(
                    runtime, lambda models: self._local_learners(models, self._shard_links), self._spaces
                ).tick
            case "single":
                return self._single(runtime)

    def _single(self, runtime: Runtime) -> Tick:
        """The services take turns in a fixed order, so nothing that is learned depends on the clock."""
        from headrace.services.evaluator.service import EvaluatorService
        from headrace.services.replay.service import ReplayService
        from headrace.services.sampler.service import SamplerService
        from headrace.services.updater.service import UpdaterService

        topology = self._config.topology
        shards: list[ReplayService] = []  # they can start only after the updater

        def ask(index: int, request: Message) -> Message:
            return shards[index].handle(request)

        def links(_: Runtime) -> list[Link]:
            return [DirectLink(partial(ask, index)) for index in range(topology.shards)]

        updater = UpdaterService(runtime, lambda models: self._local_learners(models, links), self._spaces)
        shards += [ReplayService(self._runtime("replay"), index) for index in range(topology.shards)]
        samplers = [
            in_turn([SamplerService(own, index, for_agent(links(own), own.agent)).tick for own in agents])
            for index, agents in enumerate(self._runtime("sampler").agents() for _ in range(topology.samplers))
        ]
        evaluator = in_turn([EvaluatorService(own, 0).tick for own in self._runtime("evaluator").agents()])
        # After a restart the turns go on where they were.
        episodes = int(sum(shard.tally.episodes for shard in runtime.board.shards(topology.shards) or ()))
        turn = episodes // self._config.sampler.envs % topology.samplers
        samplers = samplers[turn:] + samplers[:turn]

        def tick() -> str | None:
            worked = False
            for sampler in samplers:
                while updater.tick() is None or evaluator() is None:
                    runtime.check_stop()
                for learner in self._learners:
                    learner.settle()
                worked |= sampler() is None
            return None if worked else "finish"

        return tick

    def _local_learners(self, models: list["Model"], links: Callable[[Runtime], Sequence[Link]]) -> "LocalLearners":
        from headrace.services.learner.core import Learner

        learners = {}
        cores = max(1, usable_cores() - self._config.services_needed["gateway"])  # so that no answer waits for one
        for _ in range(self._config.topology.learners):
            runtime = self._runtime("learner")
            runtime.claim(None)
            shards = links(runtime)
            by_agent = [
                Learner(own.config, model, for_agent(shards, own.agent), runtime.index, cores, own.metrics)
                for own, model in zip(runtime.agents(), models, strict=True)
            ]
            self._learners += by_agent
            learners[runtime.index] = [learner.compute for learner in by_agent]
            runtime.update_presence(ready=True)
        return learners

    def _runtime(self, role: Role) -> Runtime:
        runtime = Runtime(self._config, role, self._pulse)
        self._cleanup.callback(runtime.close)
        return runtime

    def _shard_links(self, runtime: Runtime) -> list[Link]:
        return [SocketLink(runtime, "replay", shard) for shard in range(self._config.topology.shards)]


def in_turn(ticks: list[Tick]) -> Tick:
    """For a service that works for each agent of a population. It waits only if all of them do."""

    def tick() -> str | None:
        waiting_for = [each() for each in ticks]
        return None if None in waiting_for else min(waiting_for, key=lambda whom: whom == "finish")

    return tick


def set_up_torch() -> None:
    gc.disable()  # sweeping torch's objects, as they are imported and again at exit, takes 0.4 s and frees nothing
    import torch

    gc.freeze()
    gc.enable()
    torch.set_num_threads(1)  # its pool spins while idle, on cores that other services need; learners bring threads
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which some processors handle very slowly
