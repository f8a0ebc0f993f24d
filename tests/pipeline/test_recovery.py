"""Real processes, killed, frozen, hung and out of disk."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
from support import (
    SMALL,
    audit,
    cli,
    cli_in_background,
    is_alive,
    progress,
    save_config,
    small_config,
    status_once,
    wait_until,
)

import headrace
from headrace.runs.folder import RunFolder
from headrace.runs.shelf import Shelf

FOREVER = 10**9
CHUNK, SLACK = 16, 32
QUICK = {"sampler": {"chunk": CHUNK}, "replay": {"slack": SLACK, "capacity": 10**6}, "log": {"checkpoint_seconds": 0.5}}


def pids(status, role):
    return {service.pid for service in status.services if service.role == role}


def all_at_work(status):
    return status.updates and "wait" in status.bottleneck.split() and not status.bottleneck.startswith("the run")


@contextmanager
def updates_flow_again(seconds, victims=()):
    """Past what the samplers' lead allows, so steps must be flowing too."""
    yield
    started = time.monotonic()

    def replaced(status):
        return status.services and all_at_work(status) and not {service.pid for service in status.services} & {*victims}

    resumed = status_once("run", replaced)
    status_once("run", lambda status: status.updates > resumed.updates + 2 * (SLACK + CHUNK))
    assert time.monotonic() - started < seconds


def traced(tmp_path, **settings):
    (tmp_path / "tally").mkdir()
    env = {"id": "tiny_envs:Traced-v0", "kwargs": {"tally": str(tmp_path / "tally")}}
    algo = {"gamma": 0.5, "lr": 0.003}
    return save_config(tmp_path / "config.yaml", small_config(env, algo=algo, out="run", **QUICK | settings))


def echo_score(run):
    policy, env, total = headrace.load(run, "latest"), gym.make("tiny_envs:Traced-v0", tally=None), 0
    for seed in range(10):
        observation, truncated = env.reset(seed=seed)[0], False
        while not truncated:
            observation, reward, _, truncated, _ = env.step(policy.predict(observation))
            total += reward
    return total / 10


@pytest.mark.timed
def test_each_role_then_redis_then_everything_is_killed_and_nothing_is_lost(redis_server, tmp_path):
    config = traced(tmp_path, store=redis_server.url, topology={"learners": 2, "shards": 2}, **{"log.every": 100})
    with cli_in_background("train", config, "--steps", FOREVER) as training:
        status_once("run", lambda status: status.updates and len(status.services) == 7)
        for role in ("sampler", "replay", "learner", "updater", "evaluator"):
            victim = min(pids(status_once("run", lambda status: len(status.services) == 7), role))
            with updates_flow_again(10, [victim]):
                os.kill(victim, signal.SIGKILL)
        with updates_flow_again(10):
            redis_server.stop()
            redis_server.start()
        acknowledged = status_once("run", lambda status: len(status.services) == 7).env_steps
        family = [psutil.Process(training.pid), *psutil.Process(training.pid).children(recursive=True)]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        redis_server.stop()

    assert audit("run", tmp_path / "tally", CHUNK) >= acknowledged
    with ExitStack() as running:
        with updates_flow_again(20, [process.pid for process in family]):
            redis_server.start()
            training = running.enter_context(cli_in_background("train", config, "--steps", FOREVER))
        status_once("run", lambda status: status.updates > 2000)
    run = headrace.train(config, steps=status_once("run", bool).env_steps, topology={"learners": 1}, progress=False)
    assert audit(run, tmp_path / "tally", CHUNK) == run.summary["env_steps"] == run.summary["updates"] + 100
    assert Shelf(RunFolder(run.path)).newest().checkpoint.arrays["optimizer/critic/steps"] == run.summary["updates"]
    rows = progress(run)
    assert [row["env_steps"] for row in rows[:-1]] == list(range(100, run.summary["env_steps"], 100))
    assert all(row["updates"] == row["env_steps"] - 100 for row in rows)
    assert [row["wall_seconds"] for row in rows] == sorted(row["wall_seconds"] for row in rows)
    assert echo_score(run) > 8.5


@pytest.mark.timed
def test_frozen_services_are_killed_and_their_successors_get_their_locks(tmp_path):
    with cli_in_background("train", traced(tmp_path), "--steps", FOREVER) as training:
        status = status_once("run", lambda status: status.updates)
        frozen = {role: psutil.Process(*pids(status, role)) for role in ("updater", "replay", "sampler")}
        with updates_flow_again(20, [process.pid for process in frozen.values()]):
            for process in frozen.values():
                process.suspend()
        assert not any(map(is_alive, frozen.values()))
        training.terminate()
        assert training.communicate()[1].count("Restarting") == 3
    assert audit("run", tmp_path / "tally", CHUNK) == status_once("run", bool).env_steps


@pytest.mark.timed
def test_a_killed_supervisor_leaves_no_process_however_stuck_and_the_run_is_saved(tmp_path):
    env = {"id": "tiny_envs:Faulty-v0", "kwargs": {"fault": "hang", "at": 400}}
    config = small_config(env, steps=FOREVER, out="run", log={"checkpoint_seconds": 1000}, sampler={"chunk": 1})
    with cli_in_background("train", save_config(tmp_path / "config.yaml", config)) as training:
        status = status_once("run", lambda status: status.updates == 299 and pids(status, "evaluator"))
        family = psutil.Process(training.pid).children(recursive=True)
        psutil.Process(*pids(status, "evaluator")).suspend()
        training.kill()
        wait_until(lambda: not any(map(is_alive, family)), seconds=10)
    assert headrace.load("run", "latest").env_steps == 399


@pytest.mark.parametrize(
    ("fault", "cause"), [("hang", "hung for longer than recovery.timeout"), ("raise", "Error: the simulator broke")]
)
def test_an_env_that_hangs_or_crashes_once_does_not_end_the_run(tmp_path, fault, cause):
    env = {"id": "tiny_envs:Faulty-v0", "kwargs": {"fault": fault, "at": 150, "marker": str(tmp_path / "done")}}
    config = small_config(env, steps=400, out="run", recovery={"timeout": 6})
    result = cli("train", save_config(tmp_path / "config.yaml", config))
    assert result.returncode == 0 and result.stderr.count(cause) == 1 and "tiny_envs.py" in result.stderr
    assert status_once("run", bool).updates == 300


@pytest.mark.parametrize(
    ("kwargs", "cause"),
    [({"fault": "raise", "at": 3}, "ZeroDivisionError: the simulator broke"), ({"fault": "exit"}, "exit code 7")],
)
def test_a_fault_that_repeats_ends_the_run_with_its_cause_once(tmp_path, kwargs, cause):
    settings = {
        "topology": {"samplers": 2},
        "sampler": {"chunk": 2 if "at" in kwargs else 64},
        "recovery": {"attempts": 1},
    }
    config = small_config({"id": "tiny_envs:Faulty-v0", "kwargs": kwargs}, out="run", **settings)
    result = cli("train", save_config(tmp_path / "config.yaml", config))
    assert result.returncode == 1 and result.stderr.count(cause) == 1
    if "at" in kwargs:
        assert result.stderr.count("Traceback") == 1 and headrace.load("run", "latest").env_steps >= 18


def test_an_episode_that_kills_its_process_does_not_come_again():
    """The first seed that each service gives the env is fatal, for good."""
    run = headrace.train(SMALL | {"env": "tiny_envs:Cursed-v0"}, steps=200, recovery={"attempts": 1})
    assert run.summary["eval_return"] == 3 and len(list(Path().glob("cursed-*"))) == 2


def test_a_redis_that_stays_away_ends_the_run_with_a_checkpoint(redis_server, tmp_path):
    settings = {"store": redis_server.url, "recovery": {"timeout": 3}, "log": {"checkpoint_seconds": 1000}}
    with cli_in_background("train", traced(tmp_path, **settings), "--steps", FOREVER) as training:
        seen = status_once("run", lambda status: status.updates)
        redis_server.stop()
        _, errors = training.communicate()
    assert training.returncode == 1 and errors.count("the store does not answer") == 1 and "Traceback" not in errors
    assert status_once("run", lambda status: status.state == "unknown").updates >= seen.updates


FILL_THE_DISK = f"""
import os, threading, time, headrace
from pathlib import Path

config = {SMALL} | dict(env="Pendulum-v1", out="disk/run", log=dict(checkpoint_seconds=0.1))

def fill():
    while not Path("disk/run/checkpoints/previous.safetensors").exists():
        time.sleep(0.05)
    os.system("while :; do cat /dev/zero; sleep 0.01; test -e full && break; done >> disk/filler 2> /dev/null")

(filling := threading.Thread(target=fill)).start()
try:
    headrace.train(config, steps=10**9)
except headrace.RunFailed as error:
    print(error)
Path("full").touch()
filling.join()
saved = headrace.load("disk/run", "latest").env_steps
os.remove("disk/filler")
print(headrace.train(config, steps=saved + 1000).summary["updates"] >= saved + 900)
"""


def test_a_full_disk_gives_a_clear_error_and_the_run_resumes_once_there_is_room():
    Path("disk").mkdir()
    on_small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=30m tmpfs disk && exec "$@"', "sh"]
    if sys.platform != "linux" or subprocess.run([*on_small_disk, "true"]).returncode:
        pytest.skip("this user cannot mount a small disk")
    result = subprocess.run([*on_small_disk, sys.executable, "-c", FILL_THE_DISK], capture_output=True, text=True)
    assert "No space left on device. What was saved before is whole" in result.stdout, result.stderr
    assert result.stdout.endswith("True\n") and "Traceback" not in result.stderr and "damaged" not in result.stderr
