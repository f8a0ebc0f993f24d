"""The updater's loop, a tick at a time, with the test in the shard's place."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import numpy as np
import pytest
import torch
from support import dropped, progress, small_config, small_model, wait_until

from headrace.runtime import Pulse, Runtime, Stopped
from headrace.services.updater.service import UpdaterService
from headrace.store.records import Control, ShardState
from headrace.wire.links import SocketLink
from headrace.wire.messages import AddRows, Gradient, Message, Ticket


class ZeroLearner:
    def __init__(self, model):
        self.gradient = torch.zeros(model.trainable_size)

    def compute(self, ticket):
        return Gradient(learner=0, ticket=ticket), {"gradient": self.gradient}


@contextmanager
def running(config, env_steps, local=True):
    with closing(Runtime(config, "updater", Pulse(600))) as runtime:
        service = UpdaterService(runtime, lambda models: {0: [ZeroLearner(*models).compute]} if local else {})
        totals = {"tally": (), "moments": {}}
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


def test_rows_that_waited_for_a_score_outlive_a_kill():
    config = small_config(out="run", log={"every": 10, "checkpoint_seconds": 1e-9}, eval={"every": 120})
    with running(config, env_steps=150) as (_, service):
        wait_until(service.tick)
        shutil.copytree("run", "killed", ignore=shutil.ignore_patterns(".live"))
    assert progress("killed")[-1]["env_steps"] == 110
    with running(small_config(out="killed", log={"every": 10}), env_steps=150) as (_, service):
        wait_until(service.tick)
    assert progress("killed") == progress("run") and progress("run")[-1]["env_steps"] == 150


@pytest.mark.parametrize("trouble", ["dead", "cut off"])
def test_in_sync_a_silent_learner_does_not_stall_the_other(monkeypatch, trouble):
    config = small_config()
    zeros = {"gradient": np.zeros(small_model(config).trainable_size, np.float32)}
    with (
        running(config, env_steps=150, local=False) as (runtime, service),
        closing(Runtime(config, "learner", Pulse(600))) as silent,
        closing(Runtime(config, "learner", Pulse(600))) as busy,
        ThreadPoolExecutor() as pool,
    ):
        links, rows = [SocketLink(learner, "updater", 0) for learner in (silent, busy)], []
        for learner, link in zip((silent, busy), links, strict=True):
            learner.claim(None)
            link.send(Message(Gradient(learner=learner.index)))

        def work():
            with suppress(Stopped):
                while ticket := links[1].receive(lambda reply: reply.body_as(Ticket)):
                    rows.append(ticket.rows)
                    links[1].send(Message(Gradient(learner=1, ticket=ticket), zeros))

        def die_with_a_ticket():
            links[0].receive(lambda reply: reply.body_as(Ticket))
            silent.close()

        pool.submit(work)
        if trouble == "dead":  # it must then be noticed by its lease alone
            monkeypatch.setattr("headrace.services.updater.learners.OVERDUE_SECONDS", 1000)
            pool.submit(die_with_a_ticket)
        try:
            wait_until(lambda: service.tick() and runtime.board.read(Control).updates == 50, seconds=30)
        finally:
            busy.pulse.stop()
            silent.pulse.stop()
    assert rows[-1] == 32 and rows.count(32) >= 49
