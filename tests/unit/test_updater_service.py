"""The updater's loop, a tick at a time, with the test in the shard's place."""

from contextlib import closing, contextmanager

import torch
from support import dropped, progress, small_config, wait_until

from headrace.runtime import Pulse, Runtime
from headrace.services.updater.service import UpdaterService
from headrace.store.records import Control, ShardState
from headrace.wire.links import SocketLink
from headrace.wire.messages import AddRows, Gradient, Message


class ZeroLearner:
    def __init__(self, model):
        self.gradient = torch.zeros(model.trainable_size)

    def compute(self, ticket):
        return Gradient(learner=0, ticket=ticket), {"gradient": self.gradient}


@contextmanager
def running(config, env_steps):
    with closing(Runtime(config, "updater", Pulse(600))) as runtime:
        service = UpdaterService(runtime, lambda model: {0: ZeroLearner(model).compute})
        totals = {"episodes": 0, "return_sum": 0, "length_sum": 0, "moments": {}}
        runtime.board.publish(ShardState(env_steps=env_steps, size=env_steps, **totals))
        yield runtime, service


def test_a_stop_exactly_at_a_milestone_does_not_lose_its_row():
    config = small_config(log={"every": 110})
    with running(config, env_steps=150) as (runtime, service):
        while runtime.board.read(Control).updates < 10:
            service.tick()
    assert progress(config.out) == []
    with running(config, env_steps=150) as (_, service):
        wait_until(service.tick)
    assert [(row["env_steps"], row["updates"]) for row in progress(config.out)] == [(110, 10)]


def test_an_updater_with_no_work_still_reads_its_socket():
    with running(small_config(), env_steps=0) as (runtime, service):
        SocketLink(runtime, "updater", 0).send(Message(AddRows(sender=1, sequence=1)))
        wait_until(lambda: service.tick() == "sampler" and dropped(runtime.metrics, "bad_message"), seconds=30)
