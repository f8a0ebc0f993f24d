"""Trains one library on one workload, in a process of its own."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.workloads import DQN_TARGET_PERIOD, LEARNING_RATE, WARMUP, WORKLOADS

EVAL_EVERY = 5000
EVAL_EPISODES = 10


def run(library, workload, steps, seed=0, evaluate=False, **options):
    """The clock at each 1,000th step (`seconds`), and the greedy return at each 5,000th (`returns`)."""
    request = json.dumps([library, workload, steps, seed, evaluate, options])
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.contenders", request, folder]
        finished = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TMPDIR": folder})
        if finished.returncode:
            raise RuntimeError(f"{library} failed on {workload}:\n{finished.stderr}")
        result = json.loads(Path(folder, "result.json").read_text())
    return {name: {int(step): value for step, value in values.items()} for name, values in result.items()}


def train_headrace(workload, steps, seed, evaluate, folder, precision="auto"):
    """Default topology. Its evaluator cannot be turned off, so what it plays during timed steps counts against it."""
    import headrace

    algo = {"name": workload.algo, "hidden": workload.hidden, "batch_size": workload.batch_size, "lr": LEARNING_RATE}
    if workload.algo == "td3":  # the peers have no such penalty
        algo |= {"saturation_penalty": 0}
    if workload.algo == "dqn":  # the peers have plain DQN only
        algo |= {"double": False, "dueling": False, "n_step": 1, "lr_schedule": "constant"}
        algo |= {"target_period": DQN_TARGET_PERIOD}
    run = headrace.train(
        workload.env,
        algo=algo,
        steps=steps,
        seed=seed,
        out=folder / "run",
        device="cpu",
        replay={"warmup": WARMUP},
        learner={"precision": precision},
        eval={"every": EVAL_EVERY, "episodes": EVAL_EPISODES},
    )
    with (run.path / "progress.csv").open() as file:
        rows = list(csv.DictReader(file))
    return {
        name: {row["env_steps"]: float(row[column]) for row in rows if row[column]}
        for name, column in (("seconds", "wall_seconds"), ("returns", "eval_return"))
    }


def train_peer(library, workload, steps, seed, evaluate, threads=1, updates_per_call=1):
    if library == "sbx" and threads == 1:
        os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
        os.environ["NPROC"] = "1"
    import gymnasium as gym
    import numpy as np
    import sbx
    import stable_baselines3
    import torch
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.noise import NormalActionNoise

    torch.set_num_threads(threads)
    env, eval_env = gym.make(workload.env), gym.make(workload.env)
    own = {}
    if workload.algo == "td3":
        own = {
            "action_noise": NormalActionNoise(np.zeros(env.action_space.shape), np.full(env.action_space.shape, 0.1))
        }
    if workload.algo == "dqn":
        own = {"target_update_interval": DQN_TARGET_PERIOD, "exploration_fraction": 0.2, "exploration_final_eps": 0.05}
    model = getattr(sbx if library == "sbx" else stable_baselines3, workload.algo.upper())(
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
    result = {"seconds": {}, "returns": {}}

    def on_step(*_):
        step = model.num_timesteps
        if step % 1000 == 0:
            result["seconds"][step] = time.monotonic()
        if evaluate and step % EVAL_EVERY == 0:
            result["returns"][step] = float(evaluate_policy(model, eval_env, EVAL_EPISODES, warn=False)[0])
        return True

    model.learn(steps, callback=on_step)
    return result


def main(request, folder):
    library, name, steps, seed, evaluate, options = json.loads(request)
    if library == "headrace":
        result = train_headrace(WORKLOADS[name], steps, seed, evaluate, Path(folder), **options)
    else:
        result = train_peer(library, WORKLOADS[name], steps, seed, evaluate, **options)
    Path(folder, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
