"""Replay over its socket beside cpprb, and a sampler beside the bare vector env. Run nothing else meanwhile."""

import argparse
import time
from statistics import median

import gymnasium as gym
import numpy as np

from benchmarks.apart import per_second, services
from headrace.acting.delivery import Sender, acknowledged, send
from headrace.wire.links import SocketLink
from headrace.wire.messages import EPISODES, Message, SampleRows, chunk_layout

ENV, ENVS, ROWS = "HalfCheetah-v5", 16, 4096


def filled(layout, rows):
    random = np.random.default_rng(0)
    return {name: random.random((rows, *shape)).astype(dtype) for name, (dtype, shape) in layout.items()}


def replay_rates(capacity):
    """Rows per second into a full shard, and out of it. Each request for rows sets the priorities of the last."""
    settings = {"env": ENV, "replay": {"capacity": capacity, "prioritized": True}}
    with services(settings, "updater", "replay") as (runtime, _):
        links, sender, random = [SocketLink(runtime, "replay", 0)], Sender(), np.random.default_rng(0)
        chunk = filled(chunk_layout(runtime.config.stored_layout(runtime.join_run().spaces)), ROWS)
        never = np.zeros(ROWS, dtype=bool)
        chunk |= filled(EPISODES, 0) | {
            "env": np.arange(ROWS, dtype=np.int32) % ENVS,
            "ended": never,
            "terminated": never,
        }
        last = {"row": np.zeros(0, np.int64)}

        def add():
            send(parcel := sender.address({0: chunk}), links)
            list(acknowledged(parcel, links))

        def sample():
            feedback = last | {"td_error": random.random(len(last["row"]), dtype=np.float32)}
            links[0].send(Message(SampleRows(rows=ROWS, n_step=1, seed=int(random.integers(2**62))), feedback))
            last["row"] = links[0].receive(lambda reply: reply.arrays["row"])

        for _ in range(capacity // ROWS + 1):
            add()
        return ROWS * per_second(add), ROWS * per_second(sample)


def cpprb_rates(capacity):
    from cpprb import PrioritizedReplayBuffer

    shapes = {"obs": (17,), "act": (6,), "rew": (1,), "next_obs": (17,), "done": (1,)}
    buffer = PrioritizedReplayBuffer(capacity, {name: {"shape": shape} for name, shape in shapes.items()})
    chunk, random = filled({name: ("float32", shape) for name, shape in shapes.items()}, ROWS), np.random.default_rng(0)
    for _ in range(capacity // ROWS + 1):
        buffer.add(**chunk)

    def sample():
        buffer.update_priorities(buffer.sample(ROWS)["indexes"], random.random(ROWS, dtype=np.float32))

    return ROWS * per_second(lambda: buffer.add(**chunk)), ROWS * per_second(sample)


def replay():
    print("| rows stored | in, millions per second | out | cpprb in | cpprb out |\n|---|---|---|---|---|")
    for capacity in (10**5, 10**6, 10**7):
        rates = " | ".join(f"{rate / 1e6:.2f}" for rate in (*replay_rates(capacity), *cpprb_rates(capacity)))
        print(f"| {capacity:,} | {rates} |", flush=True)


def bare_rate():
    envs, random = gym.make_vec(ENV, ENVS, vectorization_mode="sync"), np.random.default_rng(0)
    envs.reset(seed=0)
    actions = np.tanh(random.standard_normal((1000, ENVS, 6), dtype=np.float32))  # as a new policy's are
    return ENVS * per_second(lambda: envs.step(actions[random.integers(len(actions))]), seconds=3)


def sampler_rate():
    """Steps that replay has stored, with the policy acting and no limiter."""
    settings = {"env": ENV, "sampler": {"envs": ENVS}, "replay": {"warmup": 0, "updates_per_step": None}}
    with services(settings | {"eval": {"every": 10**12}}, "updater", "replay", "sampler") as (runtime, _):
        time.sleep(1)
        before, started = runtime.board.shards(1).env_steps, time.perf_counter()
        time.sleep(3)
        return (runtime.board.shards(1).env_steps - before) / (time.perf_counter() - started)


def sampler():
    ours, bare = map(median, zip(*((sampler_rate(), bare_rate()) for _ in range(7)), strict=True))
    print(f"One sampler with {ENVS} envs: {ours:,.0f} steps per second; bare, {bare:,.0f}: {ours / bare:.0%}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (replay, sampler)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for part in parser.parse_args().parts:
        parts[part]()
