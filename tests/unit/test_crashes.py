"""What a kill at any line of a write leaves on disk."""

import subprocess
import sys
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest
from support import chunk, small_config, states_on_the_way, wait_until

from headrace import ConfigError
from headrace.envs.drivers import probe_spaces
from headrace.launcher.restarts import Milestones, Streak, next_pause
from headrace.runs.checkpoints import Checkpoint, Counters
from headrace.runs.folder import RunFolder
from headrace.runs.shelf import Shelf
from headrace.services.replay.rebuilding import open_shard
from headrace.store.records import Control, RunInfo
from headrace.wire.messages import AddRows, Message, SampleRows

SPACES = probe_spaces(small_config().env)


def test_a_kill_at_any_line_of_a_save_leaves_the_old_or_the_new_checkpoint(caplog, tmp_path):
    def save(updates):
        Shelf(RunFolder(tmp_path / "run")).save("latest", Checkpoint(Counters(updates=updates), {"a": np.ones(9)}))

    save(1)
    save(2)
    states = states_on_the_way(tmp_path / "run", lambda: save(3))
    found = [Shelf(RunFolder(state)).resume().counters.updates for state in states]
    assert len(states) >= 4 and found == sorted(found) and set(found) == {2, 3} and not caplog.text


SAVE_FOREVER = """
import itertools, pathlib, numpy
from headrace.runs.shelf import Checkpoint, RunFolder, Shelf
from headrace.runs.checkpoints import Counters
for n in itertools.count(1):
    Shelf(RunFolder(pathlib.Path())).save("latest", Checkpoint(Counters(updates=n), {"a": numpy.full(10**6, n)}))
"""


@pytest.mark.parametrize("during", [".latest.safetensors.partial", "previous.safetensors"])
def test_a_real_kill_among_saves_leaves_a_whole_checkpoint(during):
    folder = RunFolder(Path())
    with subprocess.Popen([sys.executable, "-c", SAVE_FOREVER]) as saver:
        wait_until(lambda: folder.checkpoint_path("previous").exists() and Path("checkpoints", during).exists())
        saver.kill()
    saved = Shelf(folder).resume()
    assert (saved.arrays["a"] == saved.counters.updates).all()


def shard_of(out, index, shards, capacity=6, run_id="ours", **settings):
    replay = {"capacity": capacity, "warmup": 0, "prioritized": True, "alpha": 1}
    config = small_config(out=out, topology={"shards": shards}, replay=replay, **settings)
    run = RunInfo(
        id=run_id, identity="", earlier_shards=2, spaces=SPACES, schedule_steps=1, shards=shards, inheriting_shards=1
    )
    return open_shard(config, run, index)


def drawn(shard, feedback=((), ())):
    arrays = {"row": np.int64(feedback[0]), "td_error": np.float32(feedback[1])}
    rows = shard.sample(Message(SampleRows(rows=500, n_step=1, seed=0), arrays)).arrays
    columns = rows["observation"][:, 0], rows["next_observation"][:, 0], rows["priority"].round(3)
    return set(zip(*(column.tolist() for column in columns), strict=True))


def test_a_kill_at_any_line_of_a_merge_loses_no_row_priority_or_count(tmp_path):
    first, second = (shard_of("run", index, shards=2) for index in (0, 1))
    for sequence, values in enumerate(([0, 1], [2, 3]), start=1):
        first.add(Message(AddRows(sender=1, sequence=sequence), chunk(values)))
    second.add(Message(AddRows(sender=2, sequence=1), chunk([10, 11], ended=[0], next_observations=[-1, 12])))
    expected = drawn(first, ([1], [5])) | drawn(second, ([1], [2]))
    assert expected == {(1, 2, 5), (2, 3, 1), (3, 4, 1), (10, -1, 1), (11, 12, 2)}

    states = states_on_the_way(tmp_path / "run", lambda: shard_of("run", 0, shards=1))
    assert len(states) > 20
    for state in states:
        merged = shard_of(state, 0, shards=1)
        assert (drawn(merged), merged.state().env_steps) == (expected, 6)
        assert [path.name for path in state.glob("replay/*/*")] == ["shard-0"]
        assert not merged.add(Message(AddRows(sender=1, sequence=2), chunk([2, 3]))), "a chunk that is sent again"


def test_a_kill_at_any_line_of_an_add_counts_the_chunk_once_and_shrinks_no_shard(tmp_path):
    def reopen(out):
        return shard_of(out, 0, shards=1, capacity=2, preprocess={"observation": "normalize"})

    def episode(values, sequence):
        totals = {"episode_return": np.float64([sum(values)]), "episode_length": np.int64([len(values)])}
        totals["episode_cost"] = np.zeros(1)
        return Message(AddRows(sender=1, sequence=sequence), chunk(values, ended=[len(values) - 1]) | totals)

    shard_of("run", 0, shards=1, preprocess={"observation": "normalize"}).add(episode([1, 2, 3, 4], 1))
    shard = reopen("run")
    for state in states_on_the_way(tmp_path / "run", lambda: shard.add(episode([5, 6], 2))):
        (restarted := reopen(state)).add(episode([5, 6], 2))
        totals = restarted.state()
        assert (totals.env_steps, totals.size, totals.tally.episodes, totals.tally.returns) == (6, 4, 2, 21)
        assert np.frombuffer(totals.moments["observation"]).tolist() == [6, 3.5, 17.5]


def test_a_shard_refuses_the_rows_of_an_earlier_run_of_its_name():
    shard_of("run", 0, shards=1).add(Message(AddRows(sender=1, sequence=1), chunk([0])))
    with pytest.raises(ConfigError, match="steps of an earlier run"):
        shard_of("run", 0, shards=1, run_id="theirs")


def test_heirs_read_a_source_side_by_side_and_a_shard_that_is_added_later_inherits_nothing():
    for index in (0, 1):
        shard_of("source", index, shards=2).add(Message(AddRows(sender=1, sequence=1), chunk([index])))
    source, heir = RunFolder(Path("source")), {"init_from": {"run": "source", "replay": True}}
    with source.lock("shard-1"), pytest.raises(ConfigError, match="is training"):
        shard_of("heir", 0, shards=1, **heir)
    with source.keep_still("shard-1"):
        assert [shard_of("heir", index, shards=index + 1, **heir).state().size for index in (0, 1)] == [2, 0]


def test_updates_that_are_made_again_are_no_progress():
    milestones, streak = Milestones(), Streak()
    for updates in (400, 500, 450, 500):
        milestones.note(Control.model_construct(updates=updates, trained_steps=updates, snapshot=None), 900)
        if streak.ends_at(milestones.of("updater")):
            streak.close()
        streak.add(f"at {updates}")
    assert (streak.deaths, streak.close()) == (3, ["at 500", "at 450"])


def test_the_pause_before_a_restart_grows_while_lives_are_short():
    pauses = accumulate([1, 1, 1, 1, 1, 1, 1, 60], next_pause, initial=0)
    assert list(pauses)[1:] == pytest.approx([0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 0.1])
