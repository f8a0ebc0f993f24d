"""A run's settings. docs/configuration.md describes each key."""

import os
import re
from collections.abc import Iterable
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import parse_qs, urlsplit

from pydantic import Field, JsonValue, SerializeAsAny, field_validator, model_validator
from pydantic_core import to_jsonable_python

from headrace.config.algorithms import ALGORITHMS, AlgoSettings
from headrace.config.section import Count, Number, Positive, PositiveCount, Section, Share, suggestion

RUNS = "runs"
"""The folder in which runs lie, unless `out` says otherwise."""

Role = Literal["sampler", "replay", "learner", "updater", "evaluator"]
Port = Annotated[Count, Field(le=65535)]
Preprocessing = Literal["none", "scale", "normalize"]


class EnvSettings(Section):
    id: Annotated[str, Field(min_length=1)]
    kwargs: dict[str, JsonValue] = {}
    max_episode_steps: PositiveCount | None = None

    @field_validator("kwargs", mode="before")
    @classmethod
    def _plain_data(cls, value: Any) -> Any:
        """They are saved with the run and read by other processes, so a tuple becomes a list."""
        return to_jsonable_python({} if value is None else value)


class SamplerSettings(Section):
    envs: PositiveCount = 1
    chunk: PositiveCount = 64
    weights_every: PositiveCount = 64


class ReplaySettings(Section):
    capacity: PositiveCount = 1_000_000
    warmup: Count = 1000
    updates_per_step: Positive | None = 1.0
    slack: Count = 256
    prioritized: bool = False
    alpha: Share = 0.6
    beta: Share = 0.4
    anneal_beta: bool = True
    epsilon: Positive = 1e-6


class LearnerSettings(Section):
    prefetch: PositiveCount | None = None
    precision: Literal["auto", "float32"] = "auto"
    trace: bool = True
    threads: PositiveCount | None = None


class PreprocessSettings(Section):
    observation: Preprocessing = "none"
    observation_scale: list[Number] = [1.0]
    reward: Preprocessing = "none"
    reward_scale: Positive = 1.0
    reward_shift: Number = 0.0

    @field_validator("observation_scale", mode="before")
    @classmethod
    def _one_scale_for_all(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value]

    @model_validator(mode="after")
    def _scales_take_effect(self) -> Self:
        for key in ("observation_scale", "reward_scale", "reward_shift"):
            mode = key.partition("_")[0]
            if getattr(self, key) != type(self).model_fields[key].default and getattr(self, mode) != "scale":
                raise ValueError(f"{key} has no effect unless preprocess.{mode} is scale")
        return self


class TopologySettings(Section):
    mode: Literal["sync", "async", "single"] = "sync"
    samplers: Annotated[PositiveCount, Field(le=4096)] = 1
    learners: Annotated[PositiveCount, Field(le=256)] = 1
    shards: Annotated[PositiveCount, Field(le=256)] = 1
    max_staleness: Count = 2
    max_reapplies: Count = 0


class EvalSettings(Section):
    every: PositiveCount = 5000
    episodes: PositiveCount = 10
    max_episode_steps: PositiveCount | None = None
    final_wait: Positive = 600.0


class LogSettings(Section):
    every: PositiveCount = 1000
    histograms_every: PositiveCount = 10_000
    checkpoint_seconds: Positive = 10.0
    snapshot_every: PositiveCount | None = 100_000
    metrics_port: Port = 0


class NetworkSettings(Section):
    bind: str | None = None
    advertise: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    port: Port = 0
    max_message_bytes: Annotated[Count, Field(ge=100_000, le=2**40)] = 256_000_000

    @field_validator("bind")
    @classmethod
    def _an_address(cls, host: str | None) -> str | None:
        try:
            return str(IPv4Address("127.0.0.1" if host == "localhost" else host)) if host else None
        except ValueError:
            raise ValueError(f"should be an IPv4 address of this machine, or 0.0.0.0 for all, not {host}") from None


class RecoverySettings(Section):
    attempts: Count = 3
    timeout: Annotated[Positive, Field(le=1e6)] = 300.0


class Source(Section):
    """Another run, for `init_from`."""

    run: Annotated[str, Field(min_length=1)]
    checkpoint: Literal["best", "latest"] | Count = "best"
    groups: list[str] | None = None
    replay: bool = False

    def groups_among(self, names: Iterable[str]) -> list[str]:
        return list(names) if self.groups is None else self.groups

    @field_validator("run", mode="before")
    @classmethod
    def _path_as_text(cls, run: Any) -> Any:
        return os.fspath(run) if isinstance(run, os.PathLike) else run


class Config(Section):
    env: EnvSettings
    algo: SerializeAsAny[AlgoSettings]
    steps: PositiveCount = 20_000
    schedule_steps: PositiveCount | None = None
    seed: Count = 0
    name: Annotated[str, Field(max_length=200, coerce_numbers_to_str=True)] | None = None
    out: Path
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    store: str | None = None
    init_from: list[Source] = []
    sampler: SamplerSettings = SamplerSettings()
    replay: ReplaySettings = ReplaySettings()
    learner: LearnerSettings = LearnerSettings()
    preprocess: PreprocessSettings = PreprocessSettings()
    topology: TopologySettings = TopologySettings()
    eval: EvalSettings = EvalSettings()
    log: LogSettings = LogSettings()
    network: NetworkSettings = NetworkSettings()
    recovery: RecoverySettings = RecoverySettings()

    def portable(self) -> dict[str, Any]:
        """As plain data, and without the folder's path, so that the folder can move."""
        return self.model_dump(exclude={"out"})

    @property
    def run_name(self) -> str:
        """In the store and in metrics. Without a `name` it is the folder's path, from `runs/` on if it has that."""
        return self.name or self.out.as_posix().rpartition(f"/{RUNS}/")[2]

    @property
    def services_needed(self) -> dict[Role, int]:
        return dict.fromkeys(get_args(Role), 1) | {"replay": self.topology.shards}

    @property
    def rows_per_learner(self) -> int:
        """In one update, while all the learners are there."""
        return self.algo.batch_size // (1 if self.topology.mode == "async" else self.topology.learners)

    def shard_capacity(self, shard: int) -> int:
        return (self.replay.capacity + shard) // self.topology.shards

    @field_validator("algo", mode="plain")
    @classmethod
    def _settings_of_the_named_algorithm(cls, value: Any) -> AlgoSettings:
        name = str(value.get("name")).lower()
        if name not in ALGORITHMS:
            raise ValueError(f"unknown algorithm {value.get('name')}; {suggestion(name, ALGORITHMS)}")
        return ALGORITHMS[name].model_validate(value | {"name": name})

    @field_validator("init_from", mode="before")
    @classmethod
    def _one_or_many_sources(cls, value: Any) -> Any:
        sources = [] if value is None else value if isinstance(value, list | tuple) else [value]
        return [source if isinstance(source, dict) else {"run": source} for source in sources]

    @field_validator("name")
    @classmethod
    def _stays_inside_runs(cls, name: str | None) -> str | None:
        if name is not None and not all(re.fullmatch(r"[^.\x00-\x1f][^\x00-\x1f]*", part) for part in name.split("/")):
            raise ValueError(f"should be a folder's name, such as pendulum or pendulum/fast, not {name!r}")
        return name

    @field_validator("store")
    @classmethod
    def _redis_url_without_password(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("redis", "rediss", "unix"):
                raise ValueError("should be a redis://, rediss:// or unix:// URL, or null for the embedded store")
            if parts.password or "password" in parse_qs(parts.query):
                raise ValueError("a password here would be saved with the run; put it in HEADRACE_SECRET")
        return url

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        replay, topology, groups = self.replay, self.topology, self.algo.group_names
        for name in {name for source in self.init_from for name in source.groups_among(groups)} - {*groups}:
            raise ValueError(f"init_from: {name} is no group of {self.algo.name}; {suggestion(name, groups)}")
        if replay.warmup > replay.capacity:
            raise ValueError(f"replay.warmup: {replay.warmup} is more than replay.capacity, {replay.capacity}")
        if self.shard_capacity(0) < self.sampler.envs:
            raise ValueError("replay.capacity: each shard must hold at least one step of each of sampler.envs")
        if self.shard_capacity(topology.shards - 1) >= 2**31:
            raise ValueError("replay.capacity: a shard holds fewer than 2^31 steps; raise topology.shards")
        if topology.mode != "async" and topology.learners > self.algo.batch_size:
            raise ValueError("topology.learners: there are more learners than rows in algo.batch_size")
        if topology.mode != "async" and topology.max_reapplies:
            raise ValueError("topology.max_reapplies: has no effect unless topology.mode is async")
        if topology.mode == "single" and replay.updates_per_step is None:
            raise ValueError("replay.updates_per_step: in single mode the services take turns, so it needs a number")
        return self
