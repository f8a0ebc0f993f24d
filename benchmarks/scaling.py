"""What each role costs, and what a second learner gives in time and takes in steps. Run nothing else meanwhile."""

import argparse
import os
import re
import socket
import subprocess
import time
from contextlib import contextmanager
from statistics import fmean
from unittest.mock import patch
from urllib.request import urlopen

import psutil
import redis

from benchmarks.apart import services
from benchmarks.contenders import headrace_column
from headrace.model import Model
from headrace.store.records import Control

ROLES, SECONDS = ("updater", "replay", "sampler", "learner"), 8
SEEDS, STEPS, GOAL = range(3), 7000, -250


@contextmanager
def redis_server():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["redis-server", "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            yield f"redis://127.0.0.1:{port}", psutil.Process(server.pid)
        finally:
            server.terminate()


def costs(label, settings, secret=None):
    """Each role in a process of its own, over TCP and around a Redis, as in containers."""
    with redis_server() as (url, server), patch.dict(os.environ, {"HEADRACE_SECRET": secret} if secret else {}):
        if secret:
            time.sleep(0.5)
            redis.Redis.from_url(url).config_set("requirepass", secret)
        settings = settings | {"store": url, "network": {"bind": "127.0.0.1"}, "eval": {"every": 10**12}}
        with services(settings, *ROLES) as (runtime, processes):
            board, client = runtime.board, redis.Redis.from_url(url, password=secret)

            def totals():
                seconds = {role: sum(each.cpu_times()[:2]) for role, each in (processes | {"redis": server}).items()}
                for role in ROLES:
                    page = urlopen(board.service(role, 0).metrics_url).read().decode()
                    for phase, value in re.findall(r'phase_seconds_total\{phase="(\w+)".* (.*)', page):
                        seconds[f"{role} {phase}"] = float(value)
                counts = {"updates": board.read(Control).updates, "steps": board.shards(1).env_steps}
                return seconds, counts | {"commands": client.info()["total_commands_processed"]}

            runtime.wait_for("updates", lambda: board.read(Control).updates > 50 or None)
            before, _, after = totals(), time.sleep(SECONDS), totals()
            model = Model(runtime.config, runtime.join_run().spaces)
    seconds, counts = ({key: new[key] - old.get(key, 0) for key in new} for old, new in zip(before, after, strict=True))
    sizes = {"weights": len(model.weights), "gradient": model.trainable_size, "policy": len(model.acting_weights)}
    print(f"{label}: " + ", ".join(f"{count / SECONDS:,.0f} {name}/s" for name, count in counts.items()))
    print(
        "  ms per update: " + ", ".join(f"{key} {1e3 * each / counts['updates']:.3f}" for key, each in seconds.items())
    )
    print("  kB: " + ", ".join(f"{name} {size * 4 / 1e3:,.0f}" for name, size in sizes.items()), flush=True)


def roles():
    usual = {"env": "HalfCheetah-v5", "learner": {"threads": 1}}
    costs("SAC, 2×256, batch 256", usual)
    costs("the same, encrypted", usual, secret="benchmark")
    costs("at 64 steps per update", usual | {"replay": {"updates_per_step": 1 / 64, "slack": 4096}})


def learners():
    """Updates per second by batch, and the steps that SAC needs on Pendulum-v1."""
    arms = {"one learner, one thread": ("sync", 1), "two, sync": ("sync", 2), "two, async": ("async", 2)}
    for name, (mode, count) in arms.items():
        config = {"env": "Pendulum-v1", "topology": {"mode": mode, "learners": count}, "learner": {"threads": 1}}
        rates = {}
        for batch, timed in ((256, 2000), (4096, 200)):
            quiet = {"eval": {"every": 10**6, "episodes": 1}, "log": {"every": 100}, "algo": {"batch_size": batch}}
            clock = headrace_column(config, "wall_seconds", steps=1200 + timed, **quiet)
            rates[batch] = timed / (clock[1200 + timed] - clock[1200])
        scoring = {"steps": STEPS, "eval": {"every": 500, "episodes": 10}}
        curves = [headrace_column(config, "eval_return", seed=seed, **scoring) for seed in SEEDS]
        needed = [next((step for step, score in curve.items() if score >= GOAL), STEPS) for curve in curves]
        by_batch = ", ".join(f"{rate:.0f}/s at a batch of {batch}" for batch, rate in rates.items())
        print(f"{name}: {by_batch}; steps to {GOAL}: {needed}, mean {fmean(needed):.0f}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (roles, learners)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for part in parser.parse_args().parts:
        parts[part]()
