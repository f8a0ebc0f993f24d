"""On CartPole-v1: A3C's time to 475 beside Stable-Baselines3's A2C, and ACER's steps with and without replay."""

import argparse
import tempfile
import time
from contextlib import closing
from statistics import median

import headrace
from headrace.evaluation import Evaluator
from headrace.runs.folder import RunFolder
from headrace.runs.progress import read_progress
from headrace.tally import Results

ENV, GOAL, EVERY, EPISODES, SEEDS = "CartPole-v1", 475, 5000, 10, range(9)
A3C_STEPS, A2C_STEPS = 300_000, 500_000


def headrace_reaches(seed, steps, **settings):
    """The env steps, and the seconds since the first 1,000. As for A2C, the snapshots are scored off the clock."""
    with tempfile.TemporaryDirectory() as out:
        scoring = {"eval": {"every": steps, "episodes": 1}, "log": {"every": 1000, "snapshot_every": EVERY}}
        run = headrace.train(ENV, seed=seed, steps=steps, out=out, progress=False, **scoring, **settings)
        folder = RunFolder(run.path)
        clock = {int(row["env_steps"]): float(row["wall_seconds"]) for row in read_progress(folder)[1]}
        for step in range(EVERY, steps + 1, EVERY):
            policy = headrace.load(run, step)
            with closing(Evaluator(folder.config(), policy.model)) as evaluator:
                if Results.of(evaluator.play(EPISODES, "selection")).means()["eval_return"] >= GOAL:
                    return step, clock[policy.env_steps] - min(clock.values())
    return float("inf"), float("inf")


def a2c_reaches(seed):
    """At the settings of RL Baselines3 Zoo. The clock stops while it is evaluated."""
    import torch
    from stable_baselines3 import A2C
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)  # faster than 2, for so small a network
    model, seconds = A2C("MlpPolicy", make_vec_env(ENV, 8, seed), ent_coef=0, seed=seed, device="cpu"), 0.0
    model.learn(1000)
    for steps in range(EVERY, A2C_STEPS + 1, EVERY):
        started = time.perf_counter()
        model.learn(steps - model.num_timesteps, reset_num_timesteps=False)
        seconds += time.perf_counter() - started
        if evaluate_policy(model, make_vec_env(ENV, EPISODES, seed + 1000), EPISODES)[0] >= GOAL:
            return steps, seconds
    return float("inf"), float("inf")


def show(name, values):
    print(f"| {name} | {', '.join(f'{value:.6g}' for value in values)} | {median(values):.6g} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["a3c", "acer"])
    parts = parser.parse_args().parts
    print("| | by seed | median |\n|---|---|---|")
    if "a3c" in parts:
        rounds = [(headrace_reaches(seed, A3C_STEPS, algo="a3c"), a2c_reaches(seed)) for seed in SEEDS]
        for name, results in zip(("A3C", "A2C"), zip(*rounds, strict=True), strict=True):
            show(f"{name}, steps", [steps for steps, _ in results])
            show(f"{name}, seconds", [round(seconds, 2) for _, seconds in results])
    for ratio in (4, 0) if "acer" in parts else ():
        settings = {"algo": {"name": "acer", "replay_ratio": ratio}, "topology": {"mode": "single"}}
        show(
            f"ACER at a replay ratio of {ratio}, steps", [headrace_reaches(s, 100_000, **settings)[0] for s in range(3)]
        )


if __name__ == "__main__":
    main()
