"""Sequences and the use-once queue, from a counting env through the sampler and a shard, and their limiter."""

from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from support import chunk, dropped, small_config, small_model

from headrace.launcher.in_process import DirectLink
from headrace.metrics import Metrics
from headrace.runs.checkpoints import Counters
from headrace.runtime import Pulse, Runtime
from headrace.services.learner.core import Learner
from headrace.services.replay.core import Shard
from headrace.services.replay.service import ReplayService
from headrace.services.sampler.core import Sampler, make_envs
from headrace.services.updater.core import Updater
from headrace.services.updater.dispatch import Dispatcher
from headrace.services.updater.intake import Intake
from headrace.services.updater.service import UpdaterService
from headrace.wire.messages import AddRows, Gradient, Message, SampleSequences

ID, TOTAL, IN_EPISODE = range(3)


def config_for(env="tiny_envs:Counting-v0", envs=1, **algo):
    return small_config(env, algo={"name": "a3c"} | algo, sampler={"envs": envs})


def draw(shard, rows, fresh):
    return shard.sample(Message(SampleSequences(rows=rows, fresh=fresh, seed=0))).arrays


def steps(values, sequence, **more):
    rows = chunk(values, **more) | {"log_behaviour": np.zeros(len(values), np.float32)}
    return Message(AddRows(sender=1, sequence=sequence), rows)


def check(sequences, live, most):
    """Each is consecutive live steps of one episode of one env. Returns them all."""
    seen = []
    for row, length in enumerate(sequences["length"].tolist()):
        observations, following = sequences["observation"][row], sequences["next_observation"][row]
        path = np.concatenate([observations[:length], following[None]])[:, :3]
        assert 1 <= length <= most and (np.diff(path, axis=0) == [0, 1, 1]).all()
        assert (observations[length:] == observations[length - 1]).all()
        assert (sequences["reward"][row, :length] == path[1:, TOTAL]).all()
        assert not sequences["terminated"][row] or following[IN_EPISODE] % 2 == 0
        seen += [(int(step[ID]), int(step[TOTAL])) for step in path[:-1]]
    assert set(seen) <= live
    return seen


@examples(max_examples=40)
@given(
    st.integers(1, 3),
    st.integers(1, 8),
    st.sampled_from([15, 40, 1000]),
    st.lists(
        st.tuples(st.integers(0, 1), st.integers(1, 5), st.integers(0, 4), st.booleans()), min_size=1, max_size=25
    ),
)
def test_no_sequence_joins_episodes_or_envs_or_has_an_overwritten_row(tmp_path_factory, envs, most, capacity, turns):
    config, folder = config_for(envs=envs, n_step=most), tmp_path_factory.mktemp("shard")
    samplers = [Sampler(config, make_envs(config), (index, 0), 0, 1000, Metrics("sampler")) for index in (0, 1)]
    shard, log, used = Shard(config, samplers[0].model.spaces, folder, capacity), [], []
    for sequence, (sender, rounds, wanted, restarts) in enumerate(turns, start=1):
        for _ in range(rounds):
            samplers[sender].step(len(log))
        rows = samplers[sender].chunks.take()[0]
        shard.add(Message(AddRows(sender=sender + 1, sequence=sequence), rows))
        log += map(tuple, rows["observation"][np.argsort(rows["env"], kind="stable"), :2].astype(int).tolist())
        if restarts and sequence % 5 == 0:
            shard = Shard(config, samplers[0].model.spaces, folder, capacity)
        used += check(draw(shard, wanted, fresh=True), set(log[-capacity:]), most)
        check(draw(shard, 20, fresh=False), set(log[-capacity:]), most)
    used += check(draw(shard, 1000, fresh=True), set(log[-capacity:]), most)
    assert max(Counter(used).values(), default=1) == 1
    if capacity == 1000 and len(turns) < 5:
        assert len(log) - len(used) <= 2 * envs * (most - 1), "only each env's unfinished sequence is left"


def test_a_sequence_waits_for_its_last_step_and_is_whole_across_chunks_and_the_wrap(tmp_path):
    config = config_for("tiny_envs:Echo-v0", n_step=4)
    shard = Shard(config, small_model(config).spaces, tmp_path, 6)
    lengths = []
    for sequence, values in enumerate([[0, 1, 2], [3, 4], [5, 6], [7, 8]], start=1):
        shard.add(steps(values, sequence, terminated=[1] if sequence == 4 else []))
        lengths.append((taken := draw(shard, 9, fresh=True))["length"].tolist())
    assert lengths == [[], [4], [], [4, 1]]
    assert taken["reward"].tolist() == [[4, 5, 6, 7], [8] * 4] and taken["terminated"].tolist() == [False, True]


def test_replay_draws_each_step_as_often_as_any_other(tmp_path):
    config = config_for("tiny_envs:Echo-v0", n_step=4)
    shard = Shard(config, small_model(config).spaces, tmp_path, 99)
    shard.add(steps(range(10), 1, ended=[9]))
    drawn = draw(shard, 3000, fresh=False)
    counts = np.bincount(drawn["reward"][np.arange(4) < drawn["length"][:, None]].astype(int))
    assert counts.tolist() == pytest.approx([1000] * 10, rel=0.1)


def test_an_overfilled_queue_drops_its_oldest_steps_and_counts_them():
    config = small_config(
        algo={"name": "a3c", "n_step": 5, "batch_size": 2}, sampler={"envs": 1}, replay={"capacity": 20, "warmup": 0}
    )
    with (
        closing(Runtime(config, "updater", Pulse(600))) as updater,
        closing(Runtime(config, "replay", Pulse(600))) as own,
    ):
        UpdaterService(updater)
        service = ReplayService(own, 0)
        for sequence in range(5):
            service.handle(steps(range(10 * sequence, 10 * sequence + 10), sequence + 1))
        taken = service.handle(Message(SampleSequences(rows=99, fresh=True, seed=0))).arrays
        assert taken["reward"].ravel().tolist() == list(range(30, 50)) and dropped(own.metrics, "queue_overflow") == 30


def test_samplers_pause_only_while_a_whole_batch_waits():
    intake = Intake(
        small_config(algo={"name": "a3c", "batch_size": 4, "n_step": 5}, replay={"slack": 0}), Counters(env_steps=100)
    )
    for queued, owed, room in ((0, 0, 20), (3, 0, 5), (4, 1, 0), (9, 2, 0)):
        intake.note(queued, [])
        assert (intake.updates_owed(0, 0), intake.sample_below(0)) == (owed, 100 + room)
    assert [intake.start_update() for _ in range(3)] == [True, True, None]
    intake.note(0, [], episodes=50)
    assert intake.sample_below(0) == 100 + 4 * 2


@pytest.mark.parametrize(("env_steps", "mean"), [(100, 0), (101, 2.5)])
def test_replayed_batches_follow_each_fresh_one_as_poisson_says_once_warm_up_is_over(env_steps, mean):
    intake = Intake(
        small_config("CartPole-v1", algo={"name": "acer", "replay_ratio": 2.5}), Counters(env_steps=env_steps)
    )
    intake.note(32 * 3000, [])
    counts = np.diff(np.flatnonzero(list(iter(intake.start_update, None)))) - 1
    assert (counts.mean(), counts.var()) == pytest.approx((mean, mean), rel=0.1)


@pytest.mark.parametrize("learners", [2, 3])
def test_the_gradient_is_the_mean_over_valid_steps_however_many_learners_share_them(tmp_path_factory, learners):
    def gradient(count, batch_size):
        config = config_for("tiny_envs:Echo-v0", n_step=6, batch_size=batch_size)
        model = small_model(config)
        shard = Shard(config, model.spaces, tmp_path_factory.mktemp("shard"), 99)
        shard.add(steps(np.linspace(0, 1, 12), 1, ended=[0, 2], terminated=[8, 11]))
        updater, applied = Updater(config, model, 99), []
        apply = updater.apply
        updater.apply = lambda gradient, groups: applied.append(gradient.clone()) or apply(gradient, groups)
        dispatcher = Dispatcher(config, updater, 0, Metrics("updater"))
        updater.limiter.note(batch_size, [])
        for index in range(count):
            dispatcher.receive(Gradient(learner=index), {})
        for index, ticket in dispatcher.assign(1).items():
            learner = Learner(config, model, [DirectLink(shard.sample)], index, 1, Metrics("learner"))
            dispatcher.receive(*learner.compute(ticket))
        return np.append(applied[0].numpy(), dispatcher.reports.take_means()["critic_loss"])

    np.testing.assert_allclose(gradient(learners, 4), gradient(1, 4), atol=1e-6)
    np.testing.assert_allclose(gradient(learners, 12), gradient(1, 4), atol=1e-6, err_msg="the queue had too few")
