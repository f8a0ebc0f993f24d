"""Stacks of frames, of which replay keeps each frame once."""

import tempfile
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from support import chunk, small_config

from headrace.services.replay.core import Shard
from headrace.services.replay.ledger import StoredRows
from headrace.spaces import Spaces
from headrace.wire.messages import AddRows, Message, SampleRows

SPACES = Spaces.of(Box(0, np.inf, (1,)), Box(-1, 1, (1,)), frames=3)
CHUNKS = st.lists(st.lists(st.tuples(st.integers(0, 2), st.sampled_from("----E")), min_size=1, max_size=6), min_size=1)


def stack(frame):
    """A frame is 100 × its episode + its step."""
    return [max(frame - back, frame // 100 * 100) for back in (2, 1, 0)]


@given(CHUNKS, st.integers(6, 40), st.integers(1, 3), st.integers(0, 9))
def test_a_whole_stack_is_the_envs_own_across_chunks_envs_restarts_rebuilds_and_the_wrap(
    chunks, capacity, n_step, restart
):
    with tempfile.TemporaryDirectory() as folder:
        frames, episodes = {env: 100 * env for env in range(3)}, iter(range(300, 10**6, 100))
        for sequence, steps in enumerate(chunks, start=1):
            if sequence in (1, restart):
                shard = Shard(small_config(), SPACES, Path(folder, "old"), capacity)
            seen = []
            for env, ending in steps:
                seen.append(frames[env])
                frames[env] = next(episodes) if ending == "E" else frames[env] + 1
            ended = [index for index, (_, ending) in enumerate(steps) if ending == "E"]
            rows = chunk(seen, ended=ended, env=[env for env, _ in steps]) | {"first": np.array(seen) % 100 == 0}
            shard.add(Message(AddRows(sender=1, sequence=sequence), rows))
        rebuilt = Shard(small_config(), SPACES, Path(folder, "new"), 2 * capacity)
        for _ in range(2):
            rebuilt.inherit(StoredRows(Path(folder, "old")))

        for ring in (shard.ring, rebuilt.ring):
            rows = np.arange(ring.ledger.oldest, ring.ledger.written)
            window = ring.windows(rows := rows[ring.is_whole(rows)], n_step)
            for observation, following, length in zip(
                *(window[k].tolist() for k in ("observation", "next_observation", "length")), strict=True
            ):
                assert (observation, following) == (stack(observation[-1]), stack(observation[-1] + length))
        if not shard.ring.ledger.oldest and not 1 < restart <= len(chunks):
            assert len(rows) == rebuilt.ring.size


def test_a_row_whose_earlier_frames_are_gone_is_not_served(tmp_path):
    shard = Shard(small_config(), SPACES, tmp_path, 6)
    for sequence, frames in enumerate((np.arange(5), np.arange(5, 10)), start=1):
        shard.add(Message(AddRows(sender=1, sequence=sequence), chunk(frames) | {"first": frames == 0}))
    feedback = {"row": np.int64([]), "td_error": np.float32([])}
    drawn = shard.sample(Message(SampleRows(rows=500, n_step=1, seed=0), feedback)).arrays["observation"]
    assert np.unique(drawn, axis=0).tolist() == [stack(frame) for frame in (6, 7, 8, 9)]


def test_100k_stacked_atari_steps_take_under_900_mb(tmp_path):
    """By a tenth of them, in episodes of 200 steps."""
    spaces = Spaces.of(Box(0, 255, (84, 84), np.uint8), Discrete(2), frames=4)
    shard, frames = Shard(small_config(), spaces, tmp_path, 10_000), np.ones((200, 84 * 84), np.uint8)
    own = {
        "observation": frames,
        "next_observation": frames,
        "action": np.zeros(200, np.int32),
        "first": np.arange(200) == 0,
    }
    for sequence in range(1, 60):
        shard.add(Message(AddRows(sender=1, sequence=sequence), chunk(range(200), ended=[199]) | own))
    assert shard.ring.size == 10_000 and sum(path.stat().st_size for path in tmp_path.iterdir()) < 72e6
