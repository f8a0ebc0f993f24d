"""Every algorithm and every command, at its usual size and at ten times that. Run nothing else meanwhile."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

import headrace
from benchmarks.apart import per_second
from headrace.config.loading import load_config
from headrace.envs.drivers import probe_spaces
from headrace.model import Model
from headrace.policy import Policy
from headrace.runs.folder import RunFolder
from headrace.runs.shelf import Shelf
from headrace.runs.status import read_status
from headrace.system import keep_freed_memory

LIMITED, TRACKING = "headrace.tasks:HalfCheetahSpeedLimit-v0", "headrace.tasks:PathTracking-v0"
ALGORITHMS = {
    "ddpg": ("HalfCheetah-v5", {}),
    "sac-lagrangian": (LIMITED, {"cost_limit": 25}),
    "fac": (LIMITED, {"cost_limit": 25}),
    "sac-shaped": (LIMITED, {}),
    "rac": ("headrace.tasks:Braking-v0", {}),
    "mpg": (TRACKING, {"model": "headrace.tasks.path_tracking.model:step"}),
    "metagenrl": ("Pendulum-v1", {"hidden": [64, 64], "batch_size": 32, "n_step": 3}),
    "a3c": ("CartPole-v1", {}),
    "acer": ("CartPole-v1", {}),
    "q-learning": ("Taxi-v4", {}),
    "dqn, 10×10×4 pixels": ({"id": "benchmarks.corners:Pixels", "kwargs": {"side": 10}}, {"batch_size": 32}),
    "dqn, 84×84×4 pixels": ({"id": "benchmarks.corners:Pixels", "kwargs": {"side": 84}}, {"batch_size": 32}),
}
WIDTHS = ([256, 256], [850, 850])
"""The second has ten times the weights."""


class Pixels(gym.Env):
    def __init__(self, side):
        self.observation_space, self.action_space = (
            gym.spaces.Box(0, 255, (4, side, side), np.uint8),
            gym.spaces.Discrete(6),
        )
        self._frame = self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._frame, {}

    def step(self, action):
        return self._frame, float(action == 0), self.np_random.random() < 0.01, False, {}


def show(name, usual, tenfold):
    print(f"| {name} | {1e3 * usual:.3g} | {1e3 * tenfold:.3g} | {tenfold / usual:.1f} |", flush=True)


def seconds_per_update(config):
    """Through `headrace train`, over 2 s and at least 8 updates, once those are under way."""
    with tempfile.TemporaryDirectory() as out:
        (file := Path(out, "given.yaml")).write_text(config.model_dump_json(exclude={"out"}))
        command = [sys.executable, "-m", "headrace", "train", file, "--out", run := Path(out, "run")]
        config, marks = config.model_copy(update={"out": run}), []
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as training:
            try:
                while not marks or marks[-1][1] < marks[0][1] + 2 or marks[-1][0] < marks[0][0] + 8:
                    assert training.poll() is None, "training has failed"
                    time.sleep(0.03)
                    updates = read_status(config).updates if (run / "run.json").exists() else 0
                    if updates > (marks[-1][0] if marks else 16):
                        marks.append((updates, time.monotonic()))
            finally:
                training.terminate()
    return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])


def algorithms(names):
    for name in names or ALGORITHMS:
        env, algo = ALGORITHMS[name]
        settings = {"env": env, "steps": 10**7, "replay": {"capacity": 100_000}, "eval": {"every": 10**9}}
        algo = algo | {"name": name.partition(",")[0]}
        usual = load_config(settings | {"algo": algo})
        tenfold = load_config(settings | {"algo": algo | {"batch_size": 10 * usual.algo.batch_size}})
        show(f"an update of `{name}`, batch {usual.algo.batch_size}", *map(seconds_per_update, (usual, tenfold)))


def predict(_):
    def seconds(env, **algo):
        config = load_config({"env": env, "algo": algo})
        policy, made = Policy(Model(config, probe_spaces(config.env)), "new", 0), config.env
        observation = gym.make(made.id, **made.kwargs).reset(seed=0)[0]
        return 1 / per_second(lambda: policy.predict(observation), seconds=0.5)

    show("`predict`, 2×256", *(seconds("HalfCheetah-v5", hidden=hidden) for hidden in WIDTHS))


def command(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "headrace", *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def of_a_run(run, hidden, steps):
    """With those steps in replay, and a row of progress.csv for each thousand."""
    settings = {
        "algo": {"hidden": hidden},
        "replay": {"capacity": steps, "warmup": steps},
        "eval": {"every": 10**9, "episodes": 1},
    }
    settings |= {"sampler": {"envs": 1000, "chunk": 10_000, "weights_every": 10_000}, "log": {"snapshot_every": None}}
    headrace.train(TRACKING, out=run, steps=steps, progress=False, **settings)
    header, *rows = (run / "progress.csv").read_text().splitlines(keepends=True)
    cells = rows[-1].partition(",")[2]
    (run / "progress.csv").write_text(header + "".join(f"{step},{cells}" for step in range(1000, steps + 1, 1000)))
    shelf = Shelf(RunFolder(run))
    checkpoint = shelf.newest().checkpoint
    return {
        "a save": 1 / per_second(lambda: shelf.save("latest", checkpoint), seconds=0.5),
        "`status`": command("status", run),
        "`plot`": command("plot", run, "--out", run / "plot.png"),
        "`export`": command("export", run),
        "resuming, with 1,000 more steps": command(
            "train", shutil.copy(run / "config.yaml", run.parent), "--out", run, "--steps", str(steps + 1000),
            "--set", "replay.updates_per_step=0.001",
        ),
    }  # fmt: skip


def commands(_):
    keep_freed_memory()  # as the updater does
    with tempfile.TemporaryDirectory() as out:
        usual, tenfold = (
            of_a_run(Path(out, str(n)), hidden, n) for hidden, n in zip(WIDTHS, (10**6, 10**7), strict=True)
        )
    for name in usual:
        show(name, usual[name], tenfold[name])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (algorithms, predict, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--algorithms", nargs="+")
    arguments = parser.parse_args()
    print("| | ms | at ten times the size | ratio |\n|---|---|---|---|")
    for part in arguments.parts:
        parts[part](arguments.algorithms)
