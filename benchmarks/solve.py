"""Seconds from the command to a solved task, start-up included, beside both peers. Run nothing else meanwhile."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.contenders import headrace_config, in_own_process, make_peer
from benchmarks.workloads import Workload

EVERY, EPISODES, SEEDS = 500, 20, range(5)


class Task(NamedTuple):
    workload: Workload
    goal: float
    best_episode: float
    threads: int
    """That suit the peers."""


TASKS = {
    "pendulum": Task(Workload("sac", "Pendulum-v1", [256, 256], 256, 0, 8000), -200, 0, 2),
    "cartpole": Task(Workload("dqn", "CartPole-v1", [128, 128], 64, 0, 50_000), 475, 500, 1),
}


def is_solved(task, predict):
    """Every library's policy plays the same episodes. It stops once the goal is out of reach."""
    import gymnasium as gym

    env, lost = gym.make(task.workload.env), 0.0
    for episode in range(EPISODES):
        observation, ended, lost = env.reset(seed=1000 + episode)[0], False, lost + task.best_episode
        while not ended:
            observation, reward, *ending, _ = env.step(predict(observation))
            lost, ended = lost - reward, any(ending)
        if lost > EPISODES * (task.best_episode - task.goal):
            return False
    return True


def headrace_solves(task, seed, config):
    """Its snapshots are scored afterwards. Each has the time at which it was written."""
    import headrace

    steps = task.workload.learning_steps
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "config.yaml"), Path(folder, "run")
        file.write_text(json.dumps(config | {"steps": steps, "seed": seed, "log": {"snapshot_every": EVERY}}))
        started = time.time()
        subprocess.run([sys.executable, "-m", "headrace", "train", file, "--out", out], capture_output=True, check=True)
        for step in range(EVERY, steps + 1, EVERY):
            if is_solved(task, headrace.load(out, step).predict):
                return step, next(out.glob(f"checkpoints/step-{step}.*")).stat().st_mtime - started
    return math.inf, math.inf


def peer_solves(library, name, seed, started):
    """The clock stops while it is scored."""
    task, paused, result = TASKS[name], [], [math.inf, math.inf]
    model = make_peer(library, task.workload, seed, task.threads, updates_per_call=16)

    def on_step(*_):
        if model.num_timesteps % EVERY:
            return True
        now = time.time()
        if is_solved(task, lambda observation: model.predict(observation, deterministic=True)[0]):
            result[:] = model.num_timesteps, now - started - sum(paused)
            return False
        paused.append(time.time() - now)
        return True

    model.learn(task.workload.learning_steps, callback=on_step)
    return result


def one_round(name, seed):
    task = TASKS[name]
    results = {"Headrace": headrace_solves(task, seed, headrace_config(task.workload))}
    if task.workload.algo == "dqn":  # SAC's defaults are those settings
        results["Headrace, its defaults"] = headrace_solves(task, seed, {"env": task.workload.env})
    return results | {
        peer.upper(): in_own_process(peer_solves, peer, name, seed, time.time()) for peer in ("sbx", "sb3")
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    print("| task | library | seconds, by seed | median | median steps |\n|---|---|---|---|---|")
    for name in parser.parse_args().tasks:
        rounds = [one_round(name, seed) for seed in SEEDS]
        for library in rounds[0]:
            steps, seconds = zip(*(results[library] for results in rounds), strict=True)
            by_seed = ", ".join(f"{each:.1f}" for each in seconds).replace("inf", "never")
            print(f"| {name} | {library} | {by_seed} | {median(seconds):.1f} | {median(steps):,} |", flush=True)


if __name__ == "__main__":
    main()
