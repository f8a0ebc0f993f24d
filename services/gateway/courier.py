"""Between a gateway and its run: carries steps to replay, and brings back weights and counts."""

import time
from collections.abc import Sequence
from typing import get_args

from headrace.acting.delivery import acknowledged, send
from headrace.runtime import Runtime
from headrace.services.gateway.core import Gateway
from headrace.services.gateway.protocol import Code
from headrace.spaces import Columns
from headrace.store.records import Control, PolicyVersion, PolicyWeights, RunInfo
from headrace.wire.links import Link
from headrace.wire.messages import RECEIPTS, AskReceipts, Message, Receipts

ROUND_SECONDS = 0.02


class Courier:
    def __init__(self, runtime: Runtime, gateway: Gateway, run: RunInfo, shards: Sequence[Link]) -> None:
        self._runtime, self._gateway, self._shards = runtime, gateway, shards
        self._version: PolicyVersion | None = None
        metrics = runtime.metrics
        self._steps = metrics.counter("gateway_steps", "Clients' steps that replay has acknowledged")
        self._episodes = metrics.counter("gateway_episodes", "Clients' episodes")
        self._errors = metrics.counter("gateway_errors", "Events that were answered with an error", "code")
        for code in set(get_args(Code)) - {"stopping"}:
            self._errors.labels(code)
        metrics.gauge("gateway_clients", "Clients with a session").set_function(lambda: len(gateway.seats))
        queued = metrics.gauge("gateway_queued_steps", "Answered, and not yet in replay")
        queued.set_function(lambda: gateway.outbox.steps)
        runtime.update_presence(ready=True)  # first, so that the updater cannot finish without our steps
        if not gateway.ready.is_set():
            self._bring_news()
            gateway.begin(run.schedule_steps, self._fetch_receipts())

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
        for parcel, steps, episodes in self._gateway.undelivered():
            with self._runtime.metrics.phase("send"):
                send(parcel, self._shards)
            list(acknowledged(parcel, self._shards))
            self._gateway.note_delivered()
            self._steps.inc(steps)
            self._episodes.inc(episodes)

    def _bring_news(self) -> None:
        runtime, gateway, weights = self._runtime, self._gateway, None
        control = runtime.wait_for("updater", lambda: runtime.board.read(Control))
        if control.policy != self._version:
            with runtime.metrics.phase("weights"):
                policy = runtime.wait_for("updater", lambda: runtime.board.read(PolicyWeights))
            self._version, weights = policy.version, policy.weights
        gateway.note_run(control, runtime.wait_for("replay", lambda: runtime.board.shards(len(self._shards))), weights)
        if gateway.finished and not gateway.outbox:  # in this order, since nothing is added once it is finished
            runtime.note_flushed(control.steps)
        for code, errors in gateway.take_errors().items():
            self._errors.labels(code).inc(errors)

    def _fetch_receipts(self) -> dict[int, int]:
        def read(reply: Message) -> Columns:
            reply.body_as(Receipts)
            return reply.columns(RECEIPTS)

        seqs: dict[int, int] = {}
        for shard in self._shards:
            shard.send(Message(AskReceipts()))
            receipts = shard.receive(read)
            for client, seq in zip(receipts["client"].tolist(), receipts["seq"].tolist(), strict=True):
                seqs[client] = max(seq, seqs.get(client, 0))
        return seqs
