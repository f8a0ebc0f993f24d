"""Through `headrace serve`: what is learned, how soon an answer comes, and whether a crowd loses steps."""

import argparse
import asyncio
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import gymnasium as gym
import numpy as np
import socketio

import headrace
from headrace.client import describe
from headrace.runs.folder import RunFolder
from headrace.runs.status import read_status

TASKS = {"Pendulum-v1": 20_000, "CartPole-v1": 50_000}


@contextmanager
def server():
    os.environ["HEADRACE_TOKEN"] = secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as out, (log := Path(out, ".log")).open("w") as lines:
        command = [sys.executable, "-m", "headrace", "serve", "--port", "0", "--out", out]
        with subprocess.Popen(command, stdout=lines) as process:
            try:
                while not (url := re.search(r"http://\S+", log.read_text())):
                    assert process.poll() is None
                    time.sleep(0.1)
                yield url[0], Path(out)
            finally:
                process.terminate()


def score(client, env, episodes=30):
    returns = []
    for seed in range(10_000, 10_000 + episodes):
        (state, _), total, ended = env.reset(seed=seed), 0.0, False
        while not ended:
            state, reward, *ending, _ = env.step(client.predict(state, greedy=True))
            total, ended = total + reward, any(ending)
        returns.append(total)
    return fmean(returns)


def learning(seeds):
    """With the default settings, and so no step limit."""
    for name, steps in TASKS.items():
        for keep_pace in (True, False):
            for seed in seeds:
                with server() as (url, _), gym.make(name) as env:
                    client = headrace.Client(url, "p", env.observation_space, env.action_space, seed=seed)
                    started = time.monotonic()
                    client.play(env, steps, keep_pace, seed)
                    played, owed = time.monotonic() - started, client.status()["updates_owed"]
                    client.wait_for_updates()
                    print(
                        f"{name}, keep_pace={keep_pace}, seed {seed}: {score(client, env):.0f}, after {played:.0f} s "
                        f"and {time.monotonic() - started - played:.0f} more for {owed} updates",
                        flush=True,
                    )
                    client.close()


def percentiles(seconds):
    median, p99, worst = 1e3 * np.percentile(seconds, [50, 99, 100])
    return f"median {median:.2f} ms, p99 {p99:.2f}, worst {worst:.1f}"


def time_answers(session, spaces, steps, pause):
    """On made-up steps, with the learner at work throughout."""
    states, seconds = [spaces[0].sample() for _ in range(101)], []
    action = session.predict(states[0])
    for step in range(steps):
        started, place = time.perf_counter(), step % 100
        action, _ = session.train_and_predict(states[place], action, 1, states[place + 1], False, place == 99)
        seconds.append(time.perf_counter() - started)
        action = session.predict(states[0]) if action is None else action
        time.sleep(pause)
    return seconds


def latency(_):
    box = gym.spaces.Box
    cases = {
        "SAC, 3 numbers": ("sac", box(-1, 1, (3,)), box(-1, 1, (1,))),
        "SAC, 348 numbers": ("sac", box(-1, 1, (348,)), box(-1, 1, (17,))),
        "DQN, 4 numbers": ("dqn", box(-1, 1, (4,)), gym.spaces.Discrete(2)),
        "DQN, 84×84×4 pixels": ("dqn", box(0, 255, (4, 84, 84), np.uint8), gym.spaces.Discrete(6)),
    }
    for name, (algo, *spaces) in cases.items():
        settings = {"algo": algo, "updates_per_step": 32, "warmup": 200}
        with server() as (url, _), headrace.Client(url, "p", *spaces, **settings) as client:
            time_answers(client, spaces, 1000, 0)
            while not client.status()["updates"]:
                time.sleep(0.1)
            before = client.status()["updates"]
            flat_out, paced = time_answers(client, spaces, 5000, 0), time_answers(client, spaces, 1000, 0.01)
            status = client.status()
            assert status["updates"] > before and status["updates_owed"]
        with tempfile.TemporaryDirectory() as out:
            session = headrace.session("p", *spaces, out=out, progress=False, capacity=10_000, **settings)
            local = time_answers(session, spaces, 3000, 0.001)[1500:]
            session.close(wait=False)
        print(f"{name}\n  flat out: {percentiles(flat_out)}\n  at 100 Hz: {percentiles(paced)}", flush=True)
        print(f"  headrace.session: {percentiles(local)}", flush=True)


async def crowd_member(url, number, steps, everyone, seconds):
    env, socket = gym.make("Pendulum-v1"), socketio.AsyncClient()
    await socket.connect(url, auth={"token": os.environ["HEADRACE_TOKEN"]}, transports=["websocket"], wait_timeout=30)
    spaces = {key: describe(getattr(env, key)) for key in ("observation_space", "action_space")}
    assert "session" in await socket.call("session", {"project": "p", "client": str(number)} | spaces)
    await everyone.wait()
    start, action = time.monotonic() + np.random.uniform(0, 0.05), None
    for seq in range(steps):
        await asyncio.sleep(start + seq / 20 - time.monotonic())
        if action is None:
            state = env.reset()[0].tolist()
            action = (await socket.call("predict", {"state": state}))["action"]
        following, reward, _, truncated, _ = env.step(np.float32(action))
        step = {"state": state, "action": action, "reward": float(reward), "next_state": following.tolist(), "seq": seq}
        asked = time.perf_counter()
        action = (await socket.call("train_and_predict", step | {"terminated": False, "truncated": truncated}))[
            "action"
        ]
        seconds.append(time.perf_counter() - asked)
        state = step["next_state"]
    await socket.disconnect()
    return time.monotonic() - start


def crowd(_, clients=100, steps=1200):
    async def gather(url):
        everyone = asyncio.Barrier(clients)
        return await asyncio.gather(*(crowd_member(url, n, steps, everyone, seconds) for n in range(clients)))

    seconds = []
    with server() as (url, out):
        took = max(asyncio.run(gather(url)))
        time.sleep(1)
        status = read_status(RunFolder(out / "p").config())
    print(
        f"{clients} clients at {steps / took:.1f} Hz: {len(seconds)} answers, {status.env_steps} steps in replay, "
        f"{status.updates} updates and {status.updates_owed} owed; {percentiles(seconds)}"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, crowd, learning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.seeds)
