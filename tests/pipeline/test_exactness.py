"""Whole runs, on real processes, whose results are known exactly."""

from collections import defaultdict
from pathlib import Path

import pytest
import torch
from support import (
    SMALL,
    cli_in_background,
    progress,
    save_config,
    small_config,
    status_once,
    stored_windows,
    train_here,
)

import headrace
from headrace.runs.checkpoints import Checkpoint
from headrace.runs.folder import RunFolder
from headrace.services.replay.ledger import StoredRows
from headrace.store.board import LEASE_SECONDS

SINGLE = {"mode": "single"}


@pytest.mark.parametrize(
    ("algo", "terminate", "value"), [("dqn", False, 10), ("dqn", True, 1), ("td3", False, 10), ("sac", True, 1)]
)
def test_q_bootstraps_through_a_time_limit_but_not_a_termination(algo, terminate, value):
    env = {"id": "tiny_envs:OneState-v0", "kwargs": {"terminate": terminate, "discrete": algo == "dqn"}}
    own = {"target_period": 1} if algo == "dqn" else {}
    settings = {"name": algo, "gamma": 0.9, "tau": 0.2, "lr": 0.01, "lr_schedule": "linear", "lr_floor": 0.0} | own
    run = train_here(env, algo=settings, steps=2000)
    algorithm, state = headrace.load(run, "latest").model.algorithm, torch.ones(1, 1)
    q = algorithm.q(state) if algo == "dqn" else algorithm.critic(state, algorithm.greedy(state))
    assert q.flatten().tolist() == pytest.approx([value, value], rel=0.01)


def stored_steps(run):
    """Every row of every shard, by the id of the env that made it."""
    folder, by_env = RunFolder(run.path), defaultdict(list)
    assert all(StoredRows.of(folder.shard_path(shard)) for shard in range(folder.config().topology.shards))
    for row in stored_windows(run, n_step=8):
        by_env[int(row["observation"][0])].append(row)
    return by_env


def expected_steps():
    """Of the counting env: the step within the episode, and the episode's length."""
    while True:
        for length in range(1, 8):
            yield from ((step, length) for step in range(length))


@pytest.mark.parametrize(
    ("kwargs", "topology", "ratio"),
    [
        ({"mode": "NEXT_STEP"}, {"samplers": 3, "shards": 2}, 1),
        ({"mode": "SAME_STEP"}, {"samplers": 2, "shards": 3, "learners": 2, "mode": "async"}, 2.5),
        ({"mode": "DISABLED"}, {"samplers": 2, "shards": 2, "learners": 2}, 0.7),
        ({"reuse_array": True}, {"samplers": 8, "shards": 3}, 0.25),
        ({"reuse_array": True}, {"samplers": 1, "shards": 1}, 1),
    ],
    ids=str,
)
def test_every_step_is_stored_once_and_updates_keep_their_ratio(tmp_path, kwargs, topology, ratio):
    env_id = "tiny_envs:CountingVector-v0" if "mode" in kwargs else "tiny_envs:Counting-v0"
    steps, chunk, envs, slack, samplers = 1500, 20, 3, 40, topology["samplers"]
    run = headrace.train(
        SMALL | {"env": {"id": env_id, "kwargs": kwargs | {"tally": str(tmp_path), "samplers": samplers}}},
        algo="td3",
        steps=steps,
        topology=topology,
        sampler={"envs": envs, "chunk": chunk},
        replay={"updates_per_step": ratio, "slack": slack},
        log={"every": 100},
    )
    env_steps, updates = run.summary["env_steps"], run.summary["updates"]
    assert steps <= env_steps <= steps + samplers * (chunk + envs)
    assert updates == pytest.approx(ratio * (env_steps - 100), abs=1)
    for row in progress(run):
        # Episodes count what the samplers had really sent: 4 steps on average, and at most 6 fewer in all per env.
        sent = 4 * row["episodes"] - 6 * envs * samplers
        assert sent <= 100 + (row["updates"] + 1) / ratio + slack + samplers * (chunk + envs)
    assert Checkpoint.read(run.path / "checkpoints/latest.safetensors").arrays["optimizer/policy/steps"] == updates // 2

    by_env = stored_steps(run)
    assert sum(map(len, by_env.values())) == env_steps
    assert len(by_env) == envs * samplers
    for env, rows in by_env.items():
        taken = int(Path(tmp_path, str(env)).read_text())  # by the env's own count
        rows.sort(key=lambda row: row["observation"][1])
        assert [row["observation"][1] for row in rows] == list(range(taken))
        for total, (row, (step, length)) in enumerate(zip(rows, expected_steps(), strict=False)):
            rest = min(length - step, taken - total)
            assert (row["observation"][2], row["length"]) == (step, rest)
            assert row["reward"][:rest].tolist() == list(range(total + 1, total + rest + 1))
            assert row["next_observation"][:3].tolist() == [env, total + rest, step + rest]
            assert row["next_observation"][3] == pytest.approx(rows[total + rest - 1]["action"][0], abs=1e-6)
            assert row["terminated"] == (step + rest == length and length % 2 == 0)


def test_single_mode_gives_the_same_bytes_twice_and_others_for_another_seed():
    def files(out, seed):
        run = train_here(
            "Pendulum-v1",
            steps=600,
            seed=seed,
            out=out,
            algo={"batch_size": 256, "hidden": [256, 256], "n_step": 2},
            topology=SINGLE | {"samplers": 2, "learners": 2, "shards": 2},
            replay={"prioritized": True, "warmup": 400},
            preprocess={"observation": "normalize", "reward": "normalize"},
            eval={"every": 250},
        )
        paths = [*run.path.glob("checkpoints/[bl]*"), *run.path.glob("replay/*/*/*")]
        curves = [row | {"wall_seconds": 0} for row in progress(run)]
        return {
            path.relative_to(run.path): path.read_bytes()
            for path in paths
            if path.name not in ("senders.npy", "shard.json")
        }, curves

    first, again, other = files("first", 0), files("again", 0), files("other", 1)
    assert first == again
    latest = Path("checkpoints/latest.safetensors")
    assert first[0][latest] != other[0][latest]


@pytest.mark.parametrize(
    ("train", "settings"),
    [
        (lambda env, **settings: headrace.train(SMALL | {"env": env}, **settings), {}),
        (train_here, {"replay": {"prioritized": True}, "algo": {"n_step": 3}, "topology": SINGLE | {"shards": 3}}),
        (
            train_here,
            {
                "algo": {"name": "td3", "exploration": {"kind": "ou"}, "lr_schedule": "linear"},
                "preprocess": {"observation": "normalize", "reward": "normalize"},
                "replay": {"updates_per_step": 0.07, "capacity": 250},
                "sampler": {"envs": 2, "chunk": 12, "weights_every": 40},
                "topology": SINGLE | {"samplers": 2, "learners": 2, "shards": 2},
            },
        ),
        (train_here, {"env": {"id": "tiny_envs:Lottery-v0", "max_episode_steps": 75}, "algo": "dqn"}),
        (
            train_here,
            {"env": {"id": "Pendulum-v1", "max_episode_steps": 20}, "topology": SINGLE | {"samplers": 2, "shards": 3}},
        ),
    ],
    ids=["sac", "prioritized", "everything", "dqn", "between turns"],
)
def test_in_single_mode_a_restart_at_an_episodes_end_changes_no_bit(train, settings):
    def weights_after(*stops):
        env = {"id": "Pendulum-v1", "max_episode_steps": 75}
        for steps in stops:
            run = train(**{"env": env, "topology": SINGLE} | settings, steps=steps, schedule_steps=600, out=f"{stops}")
        saved = Checkpoint.read(run.path / "checkpoints/latest.safetensors")
        return saved.counters.updates, {name: array.tobytes() for name, array in saved.arrays.items()}

    assert weights_after(300, 600) == weights_after(600)


def test_single_mode_goes_on_after_an_evaluation_that_outlasts_a_lease():
    env = {"id": "tiny_envs:Endless-v0", "kwargs": {"seconds": 0.01}}
    evaluation = {"every": 150, "episodes": 1, "max_episode_steps": int(100 * LEASE_SECONDS) + 20, "final_wait": 0.001}
    run = train_here(env, steps=250, topology={"shards": 2}, eval=evaluation)
    assert run.summary["updates"] == 150


@pytest.mark.parametrize("topology", [{}, {"mode": "async", "learners": 2}], ids=str)
def test_without_the_limiter_updates_pass_the_steps_and_the_run_still_stops(tmp_path, topology):
    """The env holds its last step back until there have been more updates than steps."""
    env = {"id": "tiny_envs:Gated-v0", "kwargs": {"gate": str(tmp_path / "gate"), "at": 200}}
    config = small_config(env, steps=200, out="run", replay={"updates_per_step": None}, topology=topology)
    with cli_in_background("train", save_config(tmp_path / "config.yaml", config)) as training:
        status_once("run", lambda status: status.updates > 300)
        (tmp_path / "gate").touch()
        assert training.wait() == 0
    assert status_once("run", lambda status: status.state == "finished").env_steps == 200
