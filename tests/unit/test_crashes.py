"""What a kill at any line of a write leaves on disk."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import chunk, small_config, states_on_the_way, wait_until

from headrace import ConfigError
from headrace.envs.drivers import probe_spaces
from headrace.launcher.restarts import Milestones, Streak
from headrace.runs.checkpoints import Checkpoint, Counters
from headrace.runs.folder import RunFolder
from headrace.runs.shelf import Shelf
from headrace.services.replay.rebuilding import open_shard
from headrace.store.records import Control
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


def shard_of(out, index, shards, **settings):
    replay = {"capacity": 6, "warmup": 0, "prioritized": True, "alpha": 1}
    config = small_config(out=out, topology={"shards": shards}, replay=replay, **settings)
    return open_shard(config, SPACES, index, inherit=False)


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


def test_a_shard_refuses_the_rows_of_another_run():
    shard_of("run", 0, shards=1).add(Message(AddRows(sender=1, sequence=1), chunk([0])))
    with pytest.raises(ConfigError, match=r"seed: .* holds the steps of a run in which it is 0"):
        shard_of("run", 0, shards=1, seed=1)


def test_updates_that_are_made_again_are_no_progress_and_pauses_grow():
    milestones, streak, pauses = Milestones(), Streak(), []

    def dies_at(updates):
        milestones.note(Control.model_construct(updates=updates, trained_steps=updates, snapshot=None), 900)
        if streak.ends_at(milestones.of("updater")):
            streak.close()
        streak.add(f"at {updates}")
        pauses.append(streak.pause)

    for updates in (400, 500, 450, 500):
        dies_at(updates)
    assert pauses == pytest.approx([0.1, 0.1, 0.4, 1.6]) and streak.close() == ["at 500", "at 450"]
