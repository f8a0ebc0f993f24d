"""Long runs: one under random kills, one that watches memory, and the cost of saving. It borrows the tests' parts."""

import argparse
import os
import random
import secrets
import signal
import statistics
import tempfile
import time
from contextlib import chdir, contextmanager
from pathlib import Path

import psutil
from support import RedisServer, audit, cli_in_background, progress, save_config, scrape, status_once

import headrace
from headrace.config.loading import load_config
from headrace.runs.folder import RunFolder
from headrace.runs.shelf import Shelf

KILL_SECONDS = 20
CHUNK, WARMUP, SAVE_SECONDS = 64, 1000, 10


@contextmanager
def training(settings):
    config = save_config(Path("config.yaml"), load_config({"out": "run", "steps": 10**9} | settings))
    with cli_in_background("train", config, stderr=None) as process:
        yield process
        assert process.poll() is None, "the run ended"


def kills(minutes):
    """Each victim is a random service, or Redis."""
    tally = Path("tally").resolve()
    tally.mkdir()
    os.environ["HEADRACE_SECRET"] = secrets.token_hex()
    (redis := RedisServer(Path.cwd())).start()
    settings = {
        "env": {"id": "tiny_envs:Traced-v0", "kwargs": {"tally": str(tally)}},
        "algo": {"hidden": [64, 64], "gamma": 0.5},
        "replay": {"capacity": 10**7, "prioritized": True},
        "topology": {"samplers": 2, "learners": 2, "shards": 2},
        "store": redis.url,
    }
    recoveries, save_ages = {}, []
    try:
        with training(settings):
            status_once("run", lambda status: status.updates)
            for _ in range(int(minutes * 60 / KILL_SECONDS)):
                status = status_once("run", lambda status: len(status.services) == 8)
                victim, killed_at = random.choice([*status.services, None]), time.monotonic()
                if victim:
                    os.kill(victim.pid, signal.SIGKILL)
                else:
                    redis.stop()
                    redis.start()
                if victim and victim.role == "updater":
                    save_ages.append(
                        time.time() - max(f.stat().st_mtime for f in Path("run/checkpoints").glob("[lp]*"))
                    )
                back = status_once("run", lambda now, victim=victim: replaced(now, victim))
                status_once("run", lambda now, back=back: now.updates > back.updates)
                recoveries.setdefault(victim.role if victim else "redis", []).append(time.monotonic() - killed_at)
                time.sleep(max(0, killed_at + KILL_SECONDS - time.monotonic()))
        summary = headrace.train("config.yaml", steps=status_once("run", bool).env_steps, progress=False).summary
    finally:
        redis.stop()
    steps, rows = summary["env_steps"], progress("run")
    print("| killed | times | slowest return to work, s |\n|---|---|---|")
    for role, seconds in sorted(recoveries.items()):
        print(f"| {role} | {len(seconds)} | {max(seconds):.1f} |")
    print(f"{steps} steps, {summary['updates']} updates, a score of {summary['eval_return']:.1f} out of 10")
    print(f"The last save was at most {max(save_ages, default=0):.1f} s old when the updater was killed")
    assert audit("run", tally, CHUNK) == steps
    assert Shelf(RunFolder(Path("run"))).newest().checkpoint.arrays["optimizer/critic/steps"] == steps - WARMUP
    assert [(row["env_steps"], row["updates"]) for row in rows[:-1]] == [
        (n, n - WARMUP) for n in range(1000, steps, 1000)
    ]
    assert max(save_ages, default=0) < SAVE_SECONDS + 1
    print("Every acknowledged row is there once, every update was made once, and progress.csv has each row once")


def replaced(status, victim):
    return (
        len(status.services) == 8
        and status.bottleneck.startswith(("samplers", "learners"))
        and victim not in status.services
    )


def memory(minutes):
    """From when replay has been full for a minute."""
    settings = {"env": "Pendulum-v1", "algo": {"hidden": [64, 64]}, "replay": {"capacity": 10_000, "prioritized": True}}

    def sizes():
        services = status_once("run", bool).services
        return {
            f"{service.role} {service.index}": psutil.Process(service.pid).memory_info().rss for service in services
        }

    with training(settings | {"topology": {"learners": 2}}) as supervisor:
        status_once("run", lambda status: status.replay_size == 10_000)
        time.sleep(60)
        first, before = (
            status_once("run", bool),
            sizes() | {"supervisor": psutil.Process(supervisor.pid).memory_info().rss},
        )
        time.sleep(minutes * 60)
        last, after = (
            status_once("run", bool),
            sizes() | {"supervisor": psutil.Process(supervisor.pid).memory_info().rss},
        )
    print(f"| process | MB | after {last.updates - first.updates} more updates | growth |\n|---|---|---|---|")
    for role, size in before.items():
        print(f"| {role} | {size / 1e6:.1f} | {after[role] / 1e6:.1f} | {after[role] / size - 1:.1%} |")
    assert all(after[role] <= 1.05 * size for role, size in before.items())


def cost(_):
    """Against a run that never saves and keeps its folder in memory, in turns, for 20 s each."""
    print("| run | updates per second | with no saves, in memory | ratio | time in saves |\n|---|---|---|---|---|")
    for env in ("Pendulum-v1", "CartPole-v1"):
        durable, fleeting = zip(*((rate(env, ".", 10), rate(env, "/dev/shm", 1e9)) for _ in range(3)), strict=True)
        ours, theirs = (statistics.median(speed for speed, _ in runs) for runs in (durable, fleeting))
        print(
            f"| {env} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.3f} | {max(s for _, s in durable):.2%} |",
            flush=True,
        )


def rate(env, place, save_seconds):
    def reading():
        (url,) = (service.metrics_url for service in status_once("run", bool).services if service.role == "updater")
        samples = scrape(url)
        updates = next(sample.value for sample in samples if sample.name == "headrace_updates")
        return time.monotonic(), updates, sum(s.value for s in samples if s.labels.get("phase") == "save")

    log = {"checkpoint_seconds": save_seconds, "snapshot_every": 100_000 if place == "." else None}
    with (
        tempfile.TemporaryDirectory(dir=place) as folder,
        chdir(folder),
        training({"env": env, "log": log, "eval": {"every": 10**9}}),
    ):
        status_once("run", lambda status: status.updates > 500)
        before = reading()
        time.sleep(20)
        seconds, updates, saving = (now - then for now, then in zip(reading(), before, strict=True))
    return updates / seconds, saving / seconds


def main():
    parts = {"kills": (kills, 30), "memory": (memory, 10), "cost": (cost, None)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--minutes", type=float, help="of kills [30] or memory [10]")
    arguments = parser.parse_args()
    for part, minutes in map(parts.__getitem__, arguments.parts):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            part(arguments.minutes or minutes)
        print(flush=True)


if __name__ == "__main__":
    main()
