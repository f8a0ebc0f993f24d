"""Trains one library on one workload, in a process of its own."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.workloads import DQN_TARGET_PERIOD, LEARNING_RATE, WARMUP, Workload

EVAL_EVERY, EVAL_EPISODES = 5000, 10
TIMED_FROM, SETTLING_SECONDS = 2000, 1.5
"""Headrace's step, and a peer's time after its first updates, by which compiling is over."""


def in_own_process(task, *arguments, **options):
    """`task` is a function of a module here. It gets plain data, and so gives it."""
    module = sys.modules[task.__module__].__spec__.name
    with tempfile.TemporaryDirectory() as folder:
        request = json.dumps([module, task.__name__, arguments, options])
        command = [sys.executable, "-m", "benchmarks.contenders", request, folder]
        finished = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TMPDIR": folder})
        if finished.returncode:
            raise RuntimeError(f"{request} failed:\n{finished.stderr}")
        return json.loads(Path(folder, "result.json").read_text())


def headrace_config(workload):
    """What the peers lack is off."""
    algo = {"name": workload.algo, "hidden": workload.hidden, "batch_size": workload.batch_size, "lr": LEARNING_RATE}
    if workload.algo == "td3":
        algo |= {"saturation_penalty": 0}
    if workload.algo == "dqn":
        algo |= {"double": False, "dueling": False, "n_step": 1, "lr_schedule": "constant"}
        algo |= {"target_period": DQN_TARGET_PERIOD}
    env = {"id": workload.env, "kwargs": workload.kwargs}
    return {"env": env, "algo": algo, "device": "cpu", "replay": {"warmup": WARMUP}}


def headrace_column(config, column, **settings):
    """Of progress.csv, by step, from a run in the default topology."""
    import headrace

    with tempfile.TemporaryDirectory() as out:
        run = headrace.train(config, out=out, progress=False, **settings)
        with (run.path / "progress.csv").open() as file:
            return {int(row["env_steps"]): float(row[column]) for row in csv.DictReader(file) if row[column]}


def headrace_rate(workload, episodes=EVAL_EPISODES, precision="auto"):
    """Its evaluator cannot be turned off, so what that plays counts against it."""
    every, last = min(EVAL_EVERY, workload.timed_steps), TIMED_FROM + workload.timed_steps
    scoring = {"every": every, "episodes": max(1, episodes * every // EVAL_EVERY)}
    # The run goes on past the timed steps, or the sampler, which works ahead, would rest during the last ones.
    settings = {"steps": last + 400, "eval": scoring, "learner": {"precision": precision}}
    clock = headrace_column(headrace_config(workload), "wall_seconds", **settings)
    return workload.timed_steps / (clock[last] - clock[TIMED_FROM])


def make_peer(library, workload, seed=0, threads=1, updates_per_call=1):
    if library == "sbx" and threads == 1:
        os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
        os.environ["NPROC"] = "1"
    import gymnasium as gym
    import numpy as np
    import torch
    from stable_baselines3.common.noise import NormalActionNoise

    torch.set_num_threads(threads)
    env, own = gym.make(workload.env, **workload.kwargs), {}
    if workload.algo == "td3":
        shape = env.action_space.shape
        own = {"action_noise": NormalActionNoise(np.zeros(shape), np.full(shape, 0.1))}
    if workload.algo == "dqn":
        own = {"target_update_interval": DQN_TARGET_PERIOD, "exploration_fraction": 0.2, "exploration_final_eps": 0.05}
    return getattr(__import__("sbx" if library == "sbx" else "stable_baselines3"), workload.algo.upper())(
        "MlpPolicy",
        env,
        learning_rate=LEARNING_RATE,
        learning_starts=WARMUP,
        batch_size=workload.batch_size,
        train_freq=updates_per_call,
        gradient_steps=updates_per_call,
        policy_kwargs={"net_arch": workload.hidden},
        seed=seed,
        device="cpu",
        **own,
    )


def peer_rate(library, workload, seconds, **options):
    """On the schedules of Headrace's timed run, which may end it sooner."""
    workload = Workload(*workload)
    model, marks = make_peer(library, workload, **options), []

    def on_step(*_):
        step, now = model.num_timesteps, time.monotonic()
        if step >= WARMUP + 48 and step % 16 == 0:
            marks.append((step, now))
        return not marks or now < marks[0][1] + SETTLING_SECONDS + seconds

    model.learn(TIMED_FROM + workload.timed_steps, callback=on_step)
    first, last = next(mark for mark in marks if mark[1] >= marks[0][1] + SETTLING_SECONDS), marks[-1]
    return (last[0] - first[0]) / (last[1] - first[1])


def peer_returns(library, workload, seed):
    """Greedy, every 5,000 steps."""
    workload = Workload(*workload)
    model, returns = make_peer(library, workload, seed), []
    import gymnasium as gym
    from stable_baselines3.common.evaluation import evaluate_policy

    def on_step(*_):
        if model.num_timesteps % EVAL_EVERY == 0:
            env = gym.make(workload.env, **workload.kwargs)
            returns.append(float(evaluate_policy(model, env, EVAL_EPISODES, warn=False)[0]))
        return True

    model.learn(workload.learning_steps, callback=on_step)
    return returns


def main(request, folder):
    module, task, arguments, options = json.loads(request)
    result = getattr(__import__(module, fromlist=[task]), task)(*arguments, **options)
    Path(folder, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
