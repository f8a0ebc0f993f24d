"""Trains with default settings on three seeds, and scores each checkpoint over 100 episodes."""

import argparse
import json
import subprocess
import sys
import tempfile
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import headrace

SEEDS = (0, 1, 2)


class Case(NamedTuple):
    env: str
    algo: str
    steps: int
    target: float | None = None
    mode: str = "sync"
    learners: int = 1

    @property
    def name(self):
        return f"{self.env} {self.algo} {self.mode}×{self.learners}"


CASES = [
    Case("Pendulum-v1", "sac", 12_000, -200, "async", 2),
    Case("Pendulum-v1", "sac", 12_000, -200, "sync", 2),
    Case("Pendulum-v1", "sac", 12_000, -200, "single"),
    Case("Pendulum-v1", "sac", 12_000, -200),
    Case("Pendulum-v1", "td3", 20_000, -200),
    Case("Pendulum-v1", "ddpg", 20_000, -200),
    Case("CartPole-v1", "dqn", 50_000, 475),
    # Defaults were not chosen on these, except that InvertedPendulum showed the need for algo.saturation_penalty.
    *(Case(env, algo, 20_000) for env in ("InvertedPendulum-v5", "Reacher-v5") for algo in ("sac", "td3", "ddpg")),
    Case("Acrobot-v1", "dqn", 50_000),
    Case("FrozenLake-v1", "dqn", 50_000),
    Case("CartPole-v1", "acer", 150_000, 475),
    Case("CartPole-v1", "a3c", 300_000, 475),
    Case("Pendulum-v1", "a3c", 1_000_000, -300),
    Case("Taxi-v4", "q-learning", 100_000, 7),
    Case("FrozenLake-v1", "q-learning", 100_000),
    # Nor were their defaults chosen on these.
    *(Case(env, algo, 150_000) for env in ("Acrobot-v1", "LunarLander-v3") for algo in ("acer", "a3c")),
    Case("InvertedPendulum-v5", "a3c", 150_000),
    Case("FrozenLake8x8-v1", "q-learning", 100_000),
    Case("Blackjack-v1", "q-learning", 100_000),
]


def score(run, checkpoint):
    command = [sys.executable, "-m", "headrace", "eval", run, "--episodes", "100", "--checkpoint", checkpoint, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["eval_return"]


def share_of_optimum(run):
    """On FrozenLake: the greedy policy's chance of the goal within the time limit, over that of value iteration's."""
    env, policy = gym.make("FrozenLake-v1"), headrace.load(run, "latest")
    moves = env.unwrapped.P

    def backup(values, gamma):
        return np.array(
            [
                [
                    sum(p * (r + gamma * values[to] * (not ends)) for p, to, r, ends in outcomes)
                    for outcomes in moves[state].values()
                ]
                for state in moves
            ]
        )

    def chance(actions):
        values = np.zeros(len(moves))
        for _ in range(env.spec.max_episode_steps):
            values = backup(values, 1)[np.arange(len(moves)), actions]
        return values[0]

    values = np.zeros(len(moves))
    for _ in range(2000):
        values = backup(values, 0.99).max(axis=1)
    return chance([policy.predict(state) for state in moves]) / chance(backup(values, 0.99).argmax(axis=1))


def train_and_score(case, seed):
    with tempfile.TemporaryDirectory() as out:
        topology = {"mode": case.mode, "learners": case.learners}
        headrace.train(
            case.env, algo=case.algo, steps=case.steps, seed=seed, out=out, topology=topology, progress=False
        )
        if (case.env, case.algo) == ("FrozenLake-v1", "q-learning"):
            print(f"Seed {seed}: {share_of_optimum(out):.1%} of value iteration's chance", file=sys.stderr)
        return score(out, "best"), score(out, "latest")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose name has all of these")
    words = parser.parse_args().words
    print("| case | steps | target | best checkpoint, by seed | final weights, by seed |\n|---|---|---|---|---|")
    missed = []
    for case in CASES:
        if all(word in case.name for word in words):
            scores = list(zip(*(train_and_score(case, seed) for seed in SEEDS), strict=True))
            best, latest = (", ".join(f"{value:.4g}" for value in column) for column in scores)
            print(f"| {case.name} | {case.steps} | {case.target or ''} | {best} | {latest} |", flush=True)
            if case.target is not None and min(map(min, scores)) < case.target:
                missed.append(case.name)
    if missed:
        sys.exit(f"Below the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
