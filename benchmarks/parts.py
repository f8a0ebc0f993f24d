"""Times PathTracking, a rollout's gradient, and updates under a cost limit. Run nothing else."""

import tempfile
import timeit
from pathlib import Path
from statistics import median

import gymnasium as gym
import numpy as np
import torch

import headrace
from headrace.config.loading import load_config
from headrace.envs.drivers import probe_spaces
from headrace.launcher.placements import set_up_torch
from headrace.model import Model
from headrace.runs.folder import RunFolder
from headrace.runs.progress import read_progress
from headrace.services.learner.gradients import GradientEngine

TRACKING = "headrace.tasks:PathTracking-v0"


def seconds(work, number):
    work()
    return median(timeit.repeat(work, number=number, repeat=5)) / number


def model_for(env, **algo):
    config = load_config({"env": env, "algo": algo})
    return config, Model(config, probe_spaces(config.env))


def cars():
    for count in (16, 256, 4096):
        envs, actions = gym.make_vec(TRACKING, count), np.random.default_rng(0).uniform(-0.2, 0.2, (count, 2))
        envs.reset(seed=0)
        print(f"PathTracking, {count} cars: {count / seconds(lambda e=envs, a=actions: e.step(a), 100):,.0f} steps/s")


def rollout():
    config, model = model_for(TRACKING, name="mpg", model="headrace.tasks.path_tracking.model:step")
    states = torch.tensor(gym.make_vec(TRACKING, 256).reset(seed=0)[0].copy())
    batch = dict.fromkeys(("observation", "next_observation", "raw_observation"), states)
    batch |= dict.fromkeys(("weight", "reward", "model_weight"), torch.ones(256))
    for name, changes in {"as written": {"trace": False}, "2 threads": {"threads": 2}, "compiled": {}}.items():
        engine = GradientEngine(model, config.learner.model_copy(update={"threads": 1} | changes), 256, 256, cores=2)
        took = seconds(lambda engine=engine: engine.compute(("policy",), batch), 10)
        print(f"The gradient of 25 steps, 2×256, 256 rows, {name}: {1e3 * took:.1f} ms")


def updates_per_second(algo):
    with tempfile.TemporaryDirectory() as out:
        env = "headrace.tasks:HalfCheetahSpeedLimit-v0"
        headrace.train(env, algo=algo, steps=4500, out=out, progress=False, eval={"episodes": 1})
        clock = {row["env_steps"]: float(row["wall_seconds"]) for row in read_progress(RunFolder(Path(out)))[1]}
    return 2000 / (clock["4000"] - clock["2000"])


def under_a_limit():
    limited = {"name": "sac-lagrangian", "cost_limit": 25, "policy_period": 1}
    plain, ours = map(median, zip(*([updates_per_second(a) for a in ("sac", limited)] for _ in range(3)), strict=True))
    print(f"Updates per second: SAC {plain:.0f}, sac-lagrangian at its periods {ours:.0f}: {ours / plain:.0%}")


if __name__ == "__main__":
    set_up_torch()
    for part in (cars, rollout, under_a_limit):
        part()
