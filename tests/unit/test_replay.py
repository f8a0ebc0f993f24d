import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import chunk, small_config

from headrace.algorithms.returns import n_step_return
from headrace.envs.drivers import probe_spaces
from headrace.launcher.in_process import DirectLink
from headrace.moments import Moments
from headrace.services.learner.prefetch import Prefetcher
from headrace.services.replay.core import Shard
from headrace.services.replay.ledger import Ledger
from headrace.services.replay.ring import Ring
from headrace.services.replay.sum_tree import SumTree, padded
from headrace.wire.messages import AddRows, BadMessage, Message, SampleRows

SPACES = probe_spaces(small_config().env)


def shard_in(folder, capacity=100, **settings):
    return Shard(small_config(**settings), SPACES, folder, capacity)


def add(shard, rows, sequence=1, sender=1):
    return shard.add(Message(AddRows(sender=sender, sequence=sequence), rows))


def sample(shard, count, td_errors=None):
    rows, errors = np.array(list(td_errors or {}), np.int64), np.array(list((td_errors or {}).values()), np.float32)
    return shard.sample(Message(SampleRows(rows=count, n_step=1, seed=0), {"row": rows, "td_error": errors})).arrays


def returns_and_discounts(ring, count):
    window = ring.windows(np.arange(count), n_step=3)
    columns = (torch.from_numpy(window[name]) for name in ("reward", "length", "terminated"))
    return *(values.tolist() for values in n_step_return(*columns, gamma=0.9)), window["next_observation"][:, 0]


def test_n_step_windows_bootstrap_through_a_time_limit_from_its_final_observation(tmp_path):
    ring = Ring(tmp_path, SPACES.layout, 10)
    ring.append(chunk([0, 1, 2, 50], rewards=[1, 2, 3, 100], ended=[2]), 1, 1)
    returns, discounts, following = returns_and_discounts(ring, 3)
    assert returns == pytest.approx([5.23, 4.7, 3])
    assert discounts == pytest.approx([0.729, 0.81, 0.9])
    assert following.tolist() == [3, 3, 3]


def test_only_windows_that_reach_a_termination_lose_their_tail(tmp_path):
    ring = Ring(tmp_path, SPACES.layout, 10)
    ring.append(chunk([0, 1, 2, 3], rewards=[0, 1, 2, 3], terminated=[3]), 1, 1)
    returns, discounts, _ = returns_and_discounts(ring, 4)
    assert returns == pytest.approx([2.52, 5.23, 4.7, 3])
    assert discounts == pytest.approx([0.729, 0, 0, 0])


STEPS = st.lists(st.tuples(st.integers(0, 2), st.sampled_from("---TL")), min_size=1, max_size=6)


@given(st.integers(6, 20), st.integers(1, 5), st.lists(st.tuples(st.integers(1, 2), STEPS), min_size=1, max_size=15))
def test_windows_follow_one_episode_across_chunks_and_the_wrap_around(tmp_path_factory, capacity, n_step, chunks):
    """Against plain lists. An observation is 100 × its episode's number plus its step, and is also the reward."""
    ring = Ring(tmp_path_factory.mktemp("ring"), SPACES.layout, capacity)
    episodes, current = [], {}
    for sequence, (sender, steps) in enumerate(chunks, start=1):
        observations = []
        for env, ending in steps:
            if (sender, env) not in current:
                current[sender, env] = len(episodes)
                episodes.append([])
            number = current[sender, env] if ending == "-" else current.pop((sender, env))
            observations.append(100 * number + len(episodes[number]))
            episodes[number].append(ending)
        limits, terminations = ([i for i, (_, ending) in enumerate(steps) if ending == kind] for kind in "LT")
        ring.append(chunk(observations, None, limits, terminations, [env for env, _ in steps]), sender, sequence)

    assert ring.size == min(capacity, sum(map(len, episodes)))
    window = ring.windows(np.arange(ring.ledger.oldest, ring.ledger.written), n_step)
    assert len(set(window["observation"][:, 0])) == ring.size
    for index, first in enumerate(window["observation"][:, 0].astype(int)):
        endings = episodes[first // 100][first % 100 :][:n_step]
        assert window["length"][index] == len(endings)
        assert window["reward"][index, : len(endings)].tolist() == list(range(first, first + len(endings)))
        assert window["next_observation"][index, 0] == first + len(endings)
        assert window["terminated"][index] == (endings[-1] == "T")


def test_a_chunk_sent_again_is_stored_once_even_after_a_restart(tmp_path):
    shard = shard_in(tmp_path)
    assert all(add(shard, chunk([sender]), sender=sender) for sender in range(1, 41))
    restarted = shard_in(tmp_path)
    assert not any(add(restarted, chunk([sender]), sender=sender) for sender in range(1, 41))
    assert restarted.state().env_steps == 40


@pytest.mark.parametrize("prioritized", [False, True])
def test_a_chunk_cut_off_before_its_commit_is_never_served_and_can_be_sent_again(tmp_path, monkeypatch, prioritized):
    settings = {"capacity": 8, "replay": {"prioritized": prioritized}}
    shard = shard_in(tmp_path, **settings)
    add(shard, chunk(range(8)))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Ledger, "commit", lambda *_: 1 / 0)
        add(shard, chunk([8, 9, 10]), sequence=2)
    restarted = shard_in(tmp_path, **settings)
    assert set(sample(restarted, 500)["observation"][:, 0]) == set(range(3, 8))
    assert add(restarted, chunk([8, 9, 10]), sequence=2)
    rows = sample(restarted, 500)
    assert set(rows["observation"][:, 0]) == set(range(3, 11))
    assert (rows["next_observation"] == rows["observation"] + 1).all()


@pytest.mark.parametrize(
    "change", [{"reward": np.zeros(3, np.float32)}, {"observation": np.zeros((2, 2), np.float32)}, {"env": np.zeros(2)}]
)
def test_a_wrongly_shaped_chunk_changes_nothing(tmp_path, change):
    shard = shard_in(tmp_path)
    with pytest.raises(BadMessage):
        add(shard, chunk([0, 1]) | change)
    assert shard.state().env_steps == 0


def test_prioritized_frequencies_and_weights_match_the_formula_across_uneven_shards(tmp_path):
    replay = {"prioritized": True, "alpha": 0.6}
    errors = np.array([0.1, 0.5, 1, 2, 4, 8, 0.25])
    shards = []
    for index, members in enumerate([[0, 1, 2, 3, 4], [5, 6], []]):
        shards.append(shard_in(tmp_path / str(index), replay=replay))
        if members:
            add(shards[-1], chunk(members))
            sample(shards[-1], 0, dict(enumerate(-errors[members])))
    config = small_config(replay=replay, learner={"prefetch": 10_000})
    links = [DirectLink(shard.sample) for shard in shards]
    block = Prefetcher(config, SPACES.layout, links, np.random.default_rng(0)).next_block()

    drawn, expected = block["observation"][:, 0].astype(int), errors**0.6 / (errors**0.6).sum()
    assert np.bincount(drawn) / len(drawn) == pytest.approx(expected, rel=0.04)
    assert np.bincount(drawn[:32_000]) / 32_000 == pytest.approx(expected, rel=0.15), "any part is a fair sample"
    weights = (7 * expected) ** -0.4
    assert np.allclose(block["relative_priority"] ** 0.4, (weights / weights.max())[drawn], rtol=1e-4)


def test_uniform_sampling_is_even_across_uneven_shards(tmp_path):
    shards = [shard_in(tmp_path / name) for name in "ab"]
    add(shards[0], chunk([0]))
    add(shards[1], chunk([1, 2, 3]))
    links = [DirectLink(shard.sample) for shard in shards]
    config = small_config(learner={"prefetch": 2000})
    block = Prefetcher(config, SPACES.layout, links, np.random.default_rng(0)).next_block()
    assert np.bincount(block["observation"][:, 0].astype(int)) / 64_000 == pytest.approx([0.25] * 4, rel=0.03)
    assert (block["relative_priority"] == 1).all()


def test_new_rows_get_the_largest_priority_and_late_or_broken_ones_land_nowhere(tmp_path):
    shard = shard_in(tmp_path, capacity=3, replay={"prioritized": True, "alpha": 1})
    add(shard, chunk([0, 1, 2]))
    sample(shard, 0, {0: 9, 1: 2, 2: 3})
    add(shard, chunk([3]), sequence=2)
    rows = sample(shard, 200, {0: 0.5, 1: np.nan})
    assert dict(zip(rows["observation"][:, 0], rows["priority"].round(3), strict=True)) == {1: 2, 2: 3, 3: 9}


@given(st.lists(st.sampled_from([0, 0, 1e-12, 0.1, 1, 3e9]), min_size=1, max_size=600).filter(any))
def test_the_sum_tree_never_draws_an_empty_leaf(values):
    tree = SumTree(np.zeros(padded(len(values)), np.float32))
    tree.set(np.arange(len(values)), np.array(values))
    assert tree.total == pytest.approx(sum(values))
    assert tree.minimum == pytest.approx(min(filter(None, values)))
    assert (tree.leaves[tree.draw(np.linspace(0, 1, 101))] > 0).all()


def test_variance_is_right_for_values_near_1800_that_differ_by_a_hundredth():
    values = 1800 + 0.01 * np.random.default_rng(0).integers(2, size=(30_000, 1))
    empty = Moments.unpack(np.zeros(3))
    shards = [empty, empty, empty, empty]
    for index, part in enumerate(np.array_split(values, 500)):
        shards[index % 3] = Moments.unpack(shards[index % 3].merge(Moments.of(part)).pack())
    merged = shards[0].merge(shards[1]).merge(shards[2]).merge(shards[3])
    assert merged.variance == pytest.approx(values.var(), rel=1e-9)
    assert merged.variance == pytest.approx(0.005**2, rel=1e-3)
    assert merged.mean == pytest.approx(values.mean(), abs=1e-9)


@pytest.mark.parametrize(
    ("observations", "actions", "episode", "prioritized"),
    [(3, 1, 200, False), (3, 1, 200, True), (17, 6, 1000, False), (17, 6, 1000, True)],
)
def test_replay_takes_at_most_a_fifth_more_than_its_raw_bytes(tmp_path, observations, actions, episode, prioritized):
    """Raw is one observation, the action, the reward, a flag and any priority. A chunk is one step of 50 envs."""
    capacity, envs = 60_000, 50
    shapes = {"observation": (observations,), "action": (actions,)}
    spaces = type(SPACES)(**{key: getattr(SPACES, key).model_copy(update={"shape": shapes[key]}) for key in shapes})
    shard = Shard(small_config(replay={"prioritized": prioritized}), spaces, tmp_path, capacity)
    wide = {
        name: np.ones((envs, *shapes[name.removeprefix("next_")]), np.float32) for name in (*shapes, "next_observation")
    }
    for step in range(1, 2 * capacity // envs):
        add(shard, chunk(range(envs), ended=range(envs * (step % episode == 0)), env=range(envs)) | wide, step)
    assert shard.state().size == capacity
    raw = capacity * (4 * (observations + actions + 1 + prioritized) + 1)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1.2 * raw
