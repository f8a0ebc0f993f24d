"""The replay service: a shard behind a socket."""

import logging
from contextlib import suppress

from headrace.errors import ConfigError, InUse
from headrace.runs.folder import RunFolder
from headrace.runtime import Runtime
from headrace.services.replay.rebuilding import open_shard
from headrace.wire.messages import Added, AddRows, AskReceipts, Message, SampleSequences
from headrace.wire.server import POLL_MILLISECONDS, Server

log = logging.getLogger(__name__)


class Keeper:
    """One agent's shard, and what the store and the metrics are told of it."""

    def __init__(self, runtime: Runtime, index: int) -> None:
        self._runtime, self._index, self._has_overflowed = runtime, index, False
        run, metrics = runtime.join_run(), runtime.metrics
        with runtime.pulse.unwatched():  # copying a large shard takes its time
            self._shard = open_shard(runtime.config, run, index)
        self._added = metrics.counter("replay_rows_added", "Steps stored")
        self._sampled = metrics.counter("replay_rows_sampled", "Rows served to learners")
        metrics.gauge("replay_capacity", "Steps that this shard can hold").set(self._shard.ring.capacity)
        metrics.gauge("replay_size", "Steps that this shard holds").set_function(lambda: self._shard.ring.size)

    def handle(self, request: Message) -> Message:
        metrics = self._runtime.metrics
        if isinstance(request.body, AskReceipts):
            return self._shard.receipts()
        if not isinstance(request.body, AddRows):
            with metrics.phase("sample"):
                reply = self._shard.sample(request)
            self._sampled.inc(len(reply.arrays["length"]))
            if isinstance(request.body, SampleSequences) and request.body.fresh:
                self.publish()  # before the reply, so that the updater never counts on what has been taken
            return reply
        with metrics.phase("add"):
            if self._shard.add(request):
                self._added.inc(len(request.arrays["env"]))
            else:
                metrics.drop("duplicate")
            self.publish()  # before the reply, so that the sampler's next look at the total includes its own chunk
        return Message(Added())

    def publish(self) -> None:
        if (queue := self._shard.queue) is not None and queue.dropped_steps:
            self._runtime.metrics.drop("queue_overflow", queue.dropped_steps)
            queue.dropped_steps = 0
            if not self._has_overflowed:
                self._has_overflowed = True
                log.warning("sequences were overwritten before they were used, long ones first; raise replay.capacity")
        self._runtime.board.publish(self._shard.state(), self._index)


class ReplayService:
    def __init__(self, runtime: Runtime, index: int | None) -> None:
        self._runtime = runtime
        runtime.claim(self._lock_shard(RunFolder(runtime.config.out), index))
        self._keepers = [Keeper(agent, runtime.index) for agent in runtime.agents()]
        self._server = Server(runtime)
        self._server.announce()
        runtime.update_presence(ready=True)
        self._publish()

    def tick(self) -> None:
        if not self._server.serve(self._answer, "request", POLL_MILLISECONDS):
            self._publish()  # an updater that starts just as we do may have taken our state for a leftover

    def handle(self, request: Message) -> Message:
        return self._keepers[request.agent].handle(request)

    def _answer(self, client: bytes, request: Message) -> None:
        self._server.reply(client, self.handle(request))

    def _publish(self) -> None:
        for keeper in self._keepers:
            keeper.publish()

    def _lock_shard(self, folder: RunFolder, index: int | None) -> int:
        shards = self._runtime.config.topology.shards
        if index is not None and index >= shards:
            raise ConfigError(f"--index: {index} is not below topology.shards, {shards}")
        for candidate in range(shards) if index is None else [index]:
            with suppress(InUse):
                self._runtime.on_close(folder.lock(f"shard-{candidate}").close)
                return candidate
        raise ConfigError(
            f"topology.shards (HEADRACE_SHARDS in containers): is {shards}, "
            f"and another replay service already holds {'each' if index is None else 'that'} shard"
        )
