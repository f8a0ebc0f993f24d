"""The sampler service: collects a chunk whenever the limiter allows one, and delivers it."""

import math
import time
from collections.abc import Sequence

from headrace.acting.delivery import Sender, acknowledged, send
from headrace.errors import ConfigError
from headrace.runtime import Runtime
from headrace.services.sampler.core import Sampler, make_envs
from headrace.store.records import Control, PolicyVersion, PolicyWeights, Starts
from headrace.wire.links import Link

FLUSH_SECONDS = 0.5
"""A slow env's steps are delivered at least this often, full chunk or not."""


class SamplerService:
    def __init__(self, runtime: Runtime, index: int | None, shards: Sequence[Link]) -> None:
        self._runtime, self._shards = runtime, shards
        config, metrics = runtime.config, runtime.metrics
        runtime.claim(index)
        self._envs = envs = make_envs(config, runtime.note_env_fault)
        runtime.on_close(envs.close)
        run = runtime.join_run()
        if envs.spaces != run.spaces:
            raise ConfigError(f"env: {config.env.id} has other spaces here than at the updater")
        episodes = int(runtime.wait_for("replay", lambda: runtime.board.shards(len(shards))).tally.episodes)
        # The episode that killed our predecessor must not come again, so a successor has streams of its own.
        earlier = (runtime.board.read(Starts, runtime.index) or Starts(count=0)).count
        runtime.board.publish(Starts(count=earlier + 1), runtime.index)
        self._sampler = Sampler(config, envs, (runtime.index, earlier), episodes, run.schedule_steps, metrics)

        # The last vector step may carry a chunk past its size, and it must still fit a shard.
        self._chunk_rows = min(
            config.sampler.chunk, config.sampler.weights_every, config.shard_capacity(0) - envs.count + 1
        )
        # In `single` nothing depends on the clock, and nothing carries over an episode's end, where a run may stop.
        # But agents of a population must keep level, whatever their episodes' lengths.
        self._repeatable = config.topology.mode == "single"
        self._stops_at_ends = self._repeatable and runtime.agent_count == 1
        self._sender = Sender()
        self._version: PolicyVersion | None = None
        self._steps_on_version = 0
        self._steps = metrics.counter("sampler_steps", "Env steps that replay has acknowledged")
        self._episodes = metrics.counter("sampler_episodes", "Episodes finished")
        self._return = metrics.gauge("sampler_episode_return", "Return of the last episode, exploration included")
        self._length = metrics.gauge("sampler_episode_length", "Steps in the last episode")
        self._exploration = metrics.gauge("sampler_exploration", "Current ε or σ")
        self._lag = metrics.gauge("sampler_policy_lag", "Updates applied since the weights in use were published")
        self._return.set(math.nan)
        runtime.update_presence(ready=True)

    def tick(self) -> str | None:
        control, shards = self._runtime.board.read(Control), self._runtime.board.shards(len(self._shards))
        if control is None or shards is None:
            return "updater" if control is None else "replay"
        if (env_steps := shards.env_steps) >= control.steps or control.finishing:
            self._runtime.note_flushed(control.steps)
            return "finish"
        if env_steps >= control.sample_below or (control.episodes and shards.tally.episodes >= control.episodes):
            return "limiter"
        self._take_weights(control)
        self._collect(env_steps, min(self._chunk_rows, control.steps - env_steps))
        with self._runtime.pulse.seeing_through():  # a sampler that is scaled away hands in what it has
            self._deliver()
        return None

    def _take_weights(self, control: Control) -> None:
        due = self._version is None or self._steps_on_version >= self._runtime.config.sampler.weights_every
        due |= self._stops_at_ends and self._envs.between_episodes
        if due and control.policy != self._version:
            with self._runtime.metrics.phase("weights"):
                policy = self._runtime.wait_for("updater", lambda: self._runtime.board.read(PolicyWeights))
                self._sampler.model.load_acting_weights(policy.weights)
            self._version = policy.version
        if due:
            self._steps_on_version = 0
        self._lag.set(max(0, control.updates - self._version[1]) if self._version else 0)

    def _collect(self, env_steps: int, rows: int) -> None:
        chunks, pulse, deadline = self._sampler.chunks, self._runtime.pulse, time.monotonic() + FLUSH_SECONDS
        while chunks.rows < rows:
            self._sampler.step(env_steps + chunks.rows)
            pulse.beat()
            is_late = not self._repeatable and time.monotonic() > deadline
            if pulse.stopping or is_late or (self._stops_at_ends and self._envs.between_episodes):
                break
        self._steps_on_version += chunks.rows
        self._exploration.set(self._sampler.actor.exploration.level(env_steps))

    def _deliver(self) -> None:
        with self._runtime.metrics.phase("send"):
            send(parcel := self._sender.address(self._sampler.chunks.take()), self._shards)
        for chunk in acknowledged(parcel, self._shards):
            self._steps.inc(len(chunk["env"]))
            if episodes := len(chunk["episode_return"]):
                self._episodes.inc(episodes)
                self._return.set(chunk["episode_return"][-1])
                self._length.set(chunk["episode_length"][-1])
