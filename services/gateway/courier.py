"""Between a gateway and its run: carries steps to replay, and brings back weights and counts."""

import time
from collections.abc import Sequence
from typing import get_args

from headrace.acting.delivery import acknowledged, send
from headrace.runtime import Runtime
from headrace.services.gateway.core import Gateway
from headrace.services.gateway.protocol import Code
from headrace.spaces import Columns
from headrace.store.records import Control, PolicyVersion, PolicyWeights, RunInfo, Shards
from headrace.wire.links import Link
from headrace.wire.messages import RECEIPTS, AskReceipts, Message, Receipts

ROUND_SECONDS = 0.02


class Courier:
    def __init__(self, runtime: Runtime, gateway: Gateway, run: RunInfo, shards: Sequence[Link]) -> None:
        self._runtime, self._gateway, self._shards = runtime, gateway, shards
        self._version: PolicyVersion | None = None
        self._flushed_for = 0
        metrics = runtime.metrics
        self._steps = metrics.counter("gateway_steps", "Clients' steps that replay has acknowledged")
        self._episodes = metrics.counter("gateway_episodes", "Clients' episodes")
        self._errors = metrics.counter("gateway_errors", "Events that were answered with an error", "code")
        for code in get_args(Code):
            self._errors.labels(code)
        metrics.gauge("gateway_clients", "Clients with a session").set_function(lambda: len(gateway.seats))
        queued = metrics.gauge("gateway_queued_steps", "Answered, and not yet in replay")
        queued.set_function(lambda: gateway.outbox.steps)
        runtime.update_presence(ready=True)  # first, so that the updater cannot finish without our steps
        if not gateway.ready.is_set():
            gateway.schedule_steps = run.schedule_steps
            self._fetch_receipts()
            self._bring_news()
            gateway.ready.set()

    def run(self) -> None:
        """Until the process is asked to stop. The caller then calls `deliver` once more."""
        runtime = self._runtime
        while not runtime.pulse.stopping:
            self.deliver()
            self._bring_news()
            runtime.check_stop()
            with runtime.metrics.waiting_for("request"):
                time.sleep(ROUND_SECONDS)

    def deliver(self) -> None:
        gateway = self._gateway
        with gateway.mutex, self._runtime.metrics.phase("send"):
            waiting = gateway.outbox.waiting()
        for parcel, steps, episodes in waiting:
            send(parcel, self._shards)
            list(acknowledged(parcel, self._shards))
            with gateway.mutex:
                gateway.outbox.remove_oldest()
                gateway.stored_steps += steps
                gateway.stored_episodes += episodes
            self._steps.inc(steps)
            self._episodes.inc(episodes)

    def _bring_news(self) -> None:
        runtime, gateway, weights = self._runtime, self._gateway, None
        control = runtime.wait_for("updater", lambda: runtime.board.read(Control))
        if control.policy != self._version:
            with runtime.metrics.phase("weights"):
                weights = runtime.wait_for("updater", lambda: runtime.board.read(PolicyWeights))
        shards: Shards = runtime.wait_for("replay", lambda: runtime.board.shards(len(self._shards)))
        with gateway.mutex:
            if weights:
                gateway.model.load_acting_weights(weights.weights)
                self._version = weights.version
            gateway.control = control
            gateway.stored_steps, gateway.stored_episodes = shards.env_steps, int(shards.tally.episodes)
            is_flushed = gateway.finished and not gateway.outbox
            for code, errors in gateway.errors.items():
                self._errors.labels(code).inc(errors)
            gateway.errors.clear()
        if is_flushed and self._flushed_for != control.steps:
            self._flushed_for = control.steps
            runtime.update_presence(flushed_for=control.steps)

    def _fetch_receipts(self) -> None:
        def read(reply: Message) -> Columns:
            reply.body_as(Receipts)
            return reply.columns(RECEIPTS)

        seqs = self._gateway.stored_seqs
        for shard in self._shards:
            shard.send(Message(AskReceipts()))
            receipts = shard.receive(read)
            for client, seq in zip(receipts["client"].tolist(), receipts["seq"].tolist(), strict=True):
                seqs[client] = max(seq, seqs.get(client, 0))
