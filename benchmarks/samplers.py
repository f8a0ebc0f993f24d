"""What more samplers give on an env that sleeps 10 ms a step."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import gymnasium as gym
import psutil

import headrace
from headrace.runs.folder import RunFolder
from headrace.runs.status import read_status

CONFIG = Path(__file__).parents[1] / "configs" / "slow-pendulum-sac-many-samplers.yaml"
TARGET, EPISODES, SEEDS = -200, 50, (0, 1, 2)
MEASURED_SECONDS = 20
CONTENDERS = {
    "16 samplers": [],
    "1 sampler": ["topology.samplers=1"],
    "1 sampler, default replay settings": [
        "topology.samplers=1", "replay.updates_per_step=1", "replay.warmup=1000", "replay.slack=256", "steps=8000"
    ],
}  # fmt: skip


@contextmanager
def training(*settings):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "headrace", "train", CONFIG, "--out", out, *(f"--set={s}" for s in settings)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                yield RunFolder(Path(out)), process
            finally:
                process.terminate()


def rates(samplers):
    """With the limiter off, so that the learner competes for the cores."""
    settings = "replay.updates_per_step=null", "replay.warmup=200", f"topology.samplers={samplers}", "steps=1e9"
    with training(*settings) as (folder, process):
        while not (folder.config_path.exists() and read_status(folder.config()).updates > 2000):
            assert process.poll() is None, "training failed"
            time.sleep(1)
        before, started = read_status(folder.config()), time.monotonic()
        time.sleep(MEASURED_SECONDS)
        after, seconds = read_status(folder.config()), time.monotonic() - started
        memory = max(psutil.Process(s.pid).memory_info().rss for s in after.services if s.role == "sampler")
    return (after.env_steps - before.env_steps) / seconds, (after.updates - before.updates) / seconds, memory


def score(run):
    policy = headrace.load(run, "latest")
    envs, total = gym.make_vec("Pendulum-v1", EPISODES), 0.0
    observations = envs.reset(seed=0)[0]
    for _ in range(200):
        observations, rewards, *_ = envs.step([policy.predict(observation) for observation in observations])
        total += rewards.mean()
    return total


def seconds_to_target(seed, settings):
    """Start-up included. It copies the run once a second, and scores the copies only after it has stopped."""
    started, copies = time.monotonic(), {}
    with tempfile.TemporaryDirectory() as kept:
        with training(f"seed={seed}", "log.checkpoint_seconds=0.5", *settings) as (folder, process):
            while process.poll() is None:
                time.sleep(1)
                copy = copies[time.monotonic() - started] = Path(kept, str(len(copies)))
                with suppress(shutil.Error):  # a checkpoint was just being replaced
                    shutil.copytree(folder.path, copy, ignore=shutil.ignore_patterns(".*", "replay", "tensorboard"))
        saved = {seconds: copy for seconds, copy in copies.items() if any(copy.glob("checkpoints/latest*"))}
        return next((seconds for seconds, copy in saved.items() if score(copy) >= TARGET), float("inf"))


def main():
    results = {samplers: rates(samplers) for samplers in (1, 16)}
    print(
        "| samplers | steps per second | ÷ one sampler | updates per second | largest sampler |\n|---|---|---|---|---|"
    )
    for samplers, (steps, updates, memory) in results.items():
        print(f"| {samplers} | {steps:.0f} | {steps / results[1][0]:.1f} | {updates:.0f} | {memory / 1e6:.0f} MB |")
    print(f"\n| | seconds to {TARGET}, by seed | median |\n|---|---|---|", flush=True)
    for name, settings in CONTENDERS.items():
        times = [
            seconds_to_target(seed, settings) for seed in SEEDS[: 1 if name == "1 sampler" else None]
        ]  # that one takes minutes
        print(f"| {name} | {', '.join(f'{t:.0f}' for t in times)} | {statistics.median(times):.0f} |", flush=True)


if __name__ == "__main__":
    main()
