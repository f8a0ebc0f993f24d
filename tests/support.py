"""What several test files share."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

from headrace.config.loading import load_config
from headrace.envs.making import probe_spaces
from headrace.model import Model
from headrace.runs.folder import RunFolder
from headrace.runs.status import read_status
from headrace.store.records import Presence

TESTS = Path(__file__).parent
ROOT = TESTS.parent
SMALL = {
    "algo": {"hidden": [32, 32], "batch_size": 32},
    "replay": {"warmup": 100, "capacity": 20_000},
    "eval": {"episodes": 3},
    "device": "cpu",
}


def small_config(env="tiny_envs:Echo-v0", **settings):
    return load_config({"env": env} | SMALL, settings.items())


def small_model(config):
    return Model(config, probe_spaces(config.env))


def random_batch(model, rows, seed=0):
    random, spaces = torch.Generator().manual_seed(seed), model.spaces
    widths = dict.fromkeys(("observation", "next_observation"), spaces.observation.width)
    widths |= dict.fromkeys(("action", *model.algorithm.noise_columns), spaces.action.width)
    batch = {name: torch.randn(rows, width, generator=random) for name, width in widths.items()}
    batch |= {name: torch.rand(rows, generator=random) for name in ("reward", "discount", "weight")}
    if spaces.action.discrete:
        batch["action"] = batch["action"].argmax(dim=1)
    return batch


def chunk(observations, rewards=None, ended=(), terminated=(), env=0, next_observations=None):
    """Steps with one-number observations, each followed by the next whole number."""
    observations = np.array(observations, np.float32).reshape(-1, 1)
    count = len(observations)
    following = observations + 1 if next_observations is None else np.array(next_observations, np.float32)
    return {
        "observation": observations,
        "next_observation": following.reshape(-1, 1),
        "action": np.zeros((count, 1), np.float32),
        "reward": np.array(observations[:, 0] if rewards is None else rewards, np.float32),
        "terminated": np.isin(np.arange(count), terminated),
        "ended": np.isin(np.arange(count), [*ended, *terminated]),
        "env": np.broadcast_to(np.int32(env), count).copy(),
        "discounted_return": np.zeros(count),
        "episode_return": np.zeros(0),
        "episode_length": np.zeros(0, np.int64),
    }


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def status_once(out, condition):
    """Waits for a status of the run that meets the condition."""
    folder = RunFolder(Path(out))
    return wait_until(
        lambda: folder.config_path.exists() and condition(status := read_status(folder.config())) and status
    )


def progress(out):
    with Path(out, "progress.csv").open() as file:
        return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(file)]


def require(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return program


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read().decode()


def scrape(url):
    return [sample for family in text_string_to_metric_families(get(url)) for sample in family.samples]


def dropped(metrics, reason):
    samples = [sample for family in metrics.collect() for sample in family.samples]
    return sum(s.value for s in samples if s.name == "headrace_dropped_total" and s.labels["reason"] == reason)


def presence_of(role, **fields):
    return Presence(**{"role": role, "instance": 1, "host": "", "pid": 1, "metrics_url": "", "ready": True} | fields)


def save_config(path, config):
    path.write_text(json.dumps(config.model_dump(mode="json")))
    return path


def _command(arguments):
    return {
        "args": [sys.executable, "-P", "-m", "headrace", *map(str, arguments)],
        "env": os.environ | {"PYTHONPATH": str(TESTS)},
        "text": True,
    }


def cli(*arguments, **options):
    return subprocess.run(**_command(arguments) | options, capture_output=True)


@contextmanager
def cli_in_background(*arguments, **options):
    with subprocess.Popen(**_command(arguments) | options, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
