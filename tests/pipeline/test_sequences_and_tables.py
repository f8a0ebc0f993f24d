"""ACER, A3C and Q-learning, through the whole pipeline. Echo scores 10 at best, and about 5 without learning."""

import os
import signal

import numpy as np
import onnxruntime
import pytest
from support import SMALL, cli_in_background, progress, save_config, small_config, status_once, train_here

import headrace
from headrace.results.onnx_file import write_onnx
from headrace.runs.folder import RunFolder

DISCRETE = {"id": "tiny_envs:Echo-v0", "kwargs": {"discrete": True}}
QUICK = {"gamma": 0.5, "batch_size": 8}


@pytest.mark.parametrize(
    ("env", "algo", "steps"),
    [
        (DISCRETE, QUICK | {"name": "acer", "lr": 0.003}, 2000),
        (DISCRETE, QUICK | {"name": "a3c", "n_step": "episode", "v_trace": False}, 4000),
        ("tiny_envs:Echo-v0", QUICK | {"name": "a3c", "n_step": 4}, 8000),
        (DISCRETE, {"name": "q-learning"}, 300),
    ],
    ids=["acer", "a3c-episodes", "a3c-gaussian", "q-learning"],
)
def test_it_learns_across_a_resume_and_exports(env, algo, steps):
    train_here(env, algo=algo, steps=steps // 2, schedule_steps=steps)
    run = train_here(env, algo=algo, steps=steps)
    assert run.summary["eval_return"] > 8.5
    policy = headrace.load(run)
    write_onnx(policy, RunFolder(run.path).config(), run.path / "policy.onnx")
    observations = np.int64([7, 8]) if env is DISCRETE else np.float32([[0], [1]])
    (actions,) = onnxruntime.InferenceSession(run.path / "policy.onnx").run(None, {"observation": observations})
    np.testing.assert_allclose(actions, [policy.predict(each) for each in observations], atol=1e-5)


@pytest.mark.parametrize(
    ("algo", "topology"),
    [
        (QUICK | {"name": "a3c", "n_step": 4}, {"mode": "async", "learners": 2, "shards": 2}),
        (QUICK | {"name": "acer", "lr": 0.003}, {"learners": 2, "shards": 2}),
    ],
    ids=["a3c", "acer"],
)
def test_it_learns_with_services_apart(algo, topology):
    run = headrace.train(SMALL, env=DISCRETE, algo=algo, steps=6000, topology=topology, progress=False)
    assert run.summary["eval_return"] > 8.5
    assert algo["name"] != "acer" or {"fresh_kl", "replay_entropy"} <= {key for row in progress(run) for key in row}


def test_a3c_uses_each_step_once_and_with_no_slack_on_the_very_weights_that_played_it():
    algo, sampler = {"name": "a3c", "n_step": 5, "batch_size": 4}, {"envs": 4, "chunk": 20, "weights_every": 20}
    settings = {"sampler": sampler, "replay": {"slack": 0}, "preprocess": {"reward": "none"}, "log": {"every": 200}}
    run = headrace.train(SMALL, env=DISCRETE, algo=algo, steps=2000, progress=False, **settings)
    assert run.summary["updates"] == 100
    assert max(row["lag_kl"] for row in progress(run) if "lag_kl" in row) < 1e-10


def test_stacked_frames_come_as_sequences_and_single_mode_repeats():
    env = {"id": "CartPole-v1", "frame_stack": 3}
    first, second = (train_here(env, algo=QUICK | {"name": "acer"}, steps=600, out=out) for out in "ab")
    assert first.summary["updates"] > 10 and headrace.load(first).model.weights.equal(
        headrace.load(second).model.weights
    )


def test_the_queue_goes_on_after_its_shard_and_its_updater_are_killed(tmp_path):
    config = small_config(
        DISCRETE, algo=QUICK | {"name": "acer"}, steps=10**9, out="run", log={"checkpoint_seconds": 1}
    )
    with cli_in_background("train", save_config(tmp_path / "config.yaml", config)):
        status = status_once("run", lambda status: status.updates > 20)
        for role in ("replay", "updater"):
            (victim,) = [service.pid for service in status.services if service.role == role]
            os.kill(victim, signal.SIGKILL)

            def has_gone_on(now, before=status, role=role, victim=victim):
                successors = [service for service in now.services if service.role == role and service.pid != victim]
                return successors and now.env_steps > before.env_steps + 5000 and now.updates > before.updates + 200

            status = status_once("run", has_gone_on)
