"""What several test files share."""

import csv
import json
import math
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families
from tiny_envs import Traced

import headrace
from headrace.algorithms.sequences import SequenceAlgorithm
from headrace.config.loading import load_config
from headrace.envs.drivers import probe_spaces
from headrace.launcher.placements import Process
from headrace.model import Model
from headrace.runs.folder import RunFolder
from headrace.runs.status import read_status
from headrace.runtime import Pulse, Stopped
from headrace.services.replay.core import open_ring
from headrace.services.replay.ledger import StoredRows
from headrace.store.board import Board
from headrace.store.records import Control, Presence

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


def train_here(env="tiny_envs:Echo-v0", **settings):
    """`single` mode in this process, which spares a test the seconds that a new one takes to import torch."""
    config = load_config({"env": env} | SMALL, [("out", "run"), *settings.items(), ("topology.mode", "single")])
    folder, pulse = RunFolder(config.out), Pulse(600)
    folder.check(config)
    folder.remove_store()
    with ThreadPoolExecutor() as pool, closing(Board.open(config)) as board:

        def serve():
            with suppress(Stopped), ExitStack() as cleanup:
                Process(config, pulse, cleanup).run("single", None)

        serving = pool.submit(serve)
        try:
            wait_until(lambda: serving.done() or ((control := board.read(Control)) and control.finished))
        finally:
            pulse.stop()
        serving.result()
    return headrace.Run(config.out, folder.summary().model_dump())


def stored_windows(run, n_step=1):
    """Every row of every shard, as one window each."""
    folder = RunFolder(Path(run))
    for stored in filter(None, (StoredRows.of(folder.shard_path(shard)) for shard in folder.shards())):
        ring = open_ring(stored.folder, folder.config(), folder.manifest().spaces, stored.capacity)
        window = ring.windows(np.arange(stored.oldest, stored.written), n_step)
        yield from ({name: column[index] for name, column in window.items()} for index in range(stored.size))


def states_on_the_way(folder, action):
    """A copy of the folder as it was before each line of Headrace that `action` ran: what a kill there would leave."""
    copies, seen = [], set()

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(str(ROOT / "headrace")):
            return None
        state = tuple((path, path.is_file() and path.read_bytes()) for path in sorted(folder.rglob("*")))
        if state not in seen:
            seen.add(state)
            copies.append(shutil.copytree(folder, f"{folder}-killed-{len(copies)}"))
        return trace

    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(None)
    return [*map(Path, copies), folder]


def make_constant(mlp, *outputs):
    mlp.layers[-1].weight.data.zero_()
    mlp.layers[-1].bias.data[:] = torch.tensor(outputs)


def random_batch(model, rows, seed=0, updates=0):
    random, spaces = torch.Generator().manual_seed(seed), model.spaces
    if isinstance(model.algorithm, SequenceAlgorithm):
        return _random_sequences(model, rows, random)
    widths = dict.fromkeys(("observation", "next_observation"), spaces.observation.width)
    widths |= dict.fromkeys(("action", *model.algorithm.noise_columns), spaces.action.width)
    batch = {name: torch.randn(rows, width, generator=random) for name, width in widths.items()}
    batch |= {name: torch.rand(rows, generator=random) for name in ("reward", "discount", "weight")}
    batch |= {name: torch.rand(rows, generator=random) for name in ("cost", "cost_discount")}
    batch |= {name: torch.full((rows,), value) for name, value in model.algorithm.schedules(updates, 0).items()}
    batch["raw_observation"] = batch["observation"].clone()
    if model.algorithm.settings.takes_indices:
        batch |= dict.fromkeys(("observation", "next_observation"), torch.zeros(rows, 1))
    if spaces.action.discrete:
        batch["action"] = batch["action"].argmax(dim=1)
    return batch


def _random_sequences(model, rows, random, steps=5):
    observation, action = model.spaces.observation, model.spaces.action
    shapes = {"observation": (steps, observation.width), "next_observation": (observation.width,), "weight": ()}
    shapes |= {"reward": (steps,), "log_behaviour": (steps,), "behaviour": (steps, action.width)}
    batch = {name: torch.rand(rows, *shape, generator=random) for name, shape in shapes.items()}
    actions = torch.randn(rows, steps, action.width, generator=random)
    batch |= {
        "length": torch.arange(rows) % steps + 1,
        "terminated": torch.arange(rows) % 2 == 0,
        "next_noise": actions,
    }
    batch = model.algorithm.prepare(batch | {"action": actions.argmax(-1) if action.discrete else actions.clamp(-1, 1)})
    further = range(model.algorithm.further_batches(tuple(model.groups)))
    return batch | {f"{number}/{name}": column for number in further for name, column in batch.items()}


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
        "paid": np.zeros(count),
        "shows_cost": np.zeros(count, bool),
        "episode_cost": np.zeros(0),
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


def check_panels(query, run, of_a_population):
    """Waits until each of the dashboard's panels has numbers, and returns the last query of each, by its title."""
    shown, row = {}, ""
    for panel in json.loads((ROOT / "monitoring/grafana/headrace.json").read_text())["panels"]:
        row = panel["title"] if panel["type"] == "row" else row
        for target in panel.get("targets", []) if row.startswith("A population") == of_a_population else []:
            expression = shown[panel["title"]] = target["expr"].replace("$run", run).replace("$__rate_interval", "5s")

            def has_numbers(expression=expression):
                return [series for series in query(expression) if math.isfinite(float(series["value"][1]))]

            labels = wait_until(has_numbers, seconds=60)[0]["metric"].keys() - {"run"}
            assert all(f"{{{{{label}}}}}" in target["legendFormat"] for label in labels)
    assert shown
    return shown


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
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(**_command(arguments) | pipes | options) as process:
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


def audit(run, tally, chunk):
    """For the Traced env: checks that every acknowledged row is there once, and returns how many rows there are.

    A sampler starts a chunk only once the last is acknowledged, so an env can have lost only its last `chunk` steps.
    """
    rows = Counter(tuple((row["observation"][1:] / Traced.SCALE).astype(int).tolist()) for row in stored_windows(run))
    assert max(rows.values()) == 1
    for path in tally.iterdir():
        made = int(path.read_text() or 0)
        assert [step for step in range(made - chunk) if (int(path.name), step) not in rows] == []
    return len(rows)


class RedisServer:
    """A real one with a password, on a socket of its own."""

    def __init__(self, folder):
        self._socket = Path(folder, "redis.sock")
        self.url = f"unix://{self._socket}"

    def start(self):
        settings = [
            "--port",
            "0",
            "--unixsocket",
            self._socket,
            "--save",
            "",
            "--requirepass",
            os.environ["HEADRACE_SECRET"],
        ]
        self._process = subprocess.Popen([require("redis-server"), *settings], stdout=subprocess.DEVNULL)
        wait_until(self._socket.exists)

    def stop(self):
        self._process.kill()
        self._process.wait()
        self._socket.unlink(missing_ok=True)
