"""A run's settings. docs/configuration.md describes each key."""

import os
import re
from collections.abc import Callable, Iterable
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from headrace.config.algorithms import AlgoSettings, settings_class
from headrace.config.algorithms.sequential import LONGEST_SEQUENCE
from headrace.config.gateway import GatewaySettings
from headrace.config.section import (
    AnyPlugin,
    Count,
    Kwargs,
    Number,
    Port,
    Positive,
    PositiveCount,
    Section,
    Share,
    as_list,
    as_recipe,
    one_cost,
    suggestion,
)
from headrace.config.spaces import SpaceSettings
from headrace.seeds import derived_seed
from headrace.spaces import Layout, Spaces

RUNS = "runs"
"""The folder in which runs lie, unless `out` says otherwise."""

POPULATION = "population"
"""The folder in a population's run, in which each agent has a run of its own."""
MAX_AGENTS = 256
UNLIMITED = 2**62
OPEN_ENDED_SCHEDULE = 50_000

Role = Literal["sampler", "replay", "learner", "updater", "evaluator", "gateway"]
OptionalSpace = Annotated[SpaceSettings | None, Field(exclude_if=lambda space: space is None)]
InfoKey = Annotated[str, Field(min_length=1, max_length=200)]
Preprocessing = Literal["none", "scale", "normalize"]


class EnvSettings(Section):
    """The env. `env: Pendulum-v1` is short for its `id`; see [own-env.md](own-env.md)."""

    id: str = ""
    """A registered id, `module:Name-v0`, or the import path of a class or a function that makes the env."""
    observation_space: OptionalSpace = None
    """In place of an `id`, for an env that connects to [the gateway](gateway.md): as in [its
    protocol](protocol.md#spaces)."""
    action_space: OptionalSpace = None
    """Likewise."""
    kwargs: Kwargs = {}
    """Passed to the env. Plain data only: a tuple or an array arrives as a list."""
    max_episode_steps: PositiveCount | None = None
    """A time limit in place of the env's own, counted under the wrappers."""
    wrappers: Annotated[list[AnyPlugin], Field(max_length=64)] = []
    """Innermost first. Each is an import path, or `{id: ..., kwargs: ...}`."""
    frame_stack: Annotated[PositiveCount, Field(le=256)] = 1
    """The policy sees this many of the last observations. Replay stores each frame of a Box once."""
    cost_key: InfoKey | None = None
    """Where `info` has a step's [cost](safe-rl.md#costs). By default `cost`, or `h` for `rac`. Name it if it appears
    only on violations, so that a warm-up without any is not refused."""

    @field_validator("cost_key", mode="before")
    @classmethod
    def _one_cost(cls, value: Any) -> Any:
        return one_cost(value)

    @field_validator("wrappers", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return as_list(value)

    @model_validator(mode="after")
    def _is_made_or_described(self) -> Self:
        if bool(self.id) == bool(self.observation_space) or bool(self.id) == bool(self.action_space):
            raise ValueError("needs either an id, or else observation_space and action_space")
        for key in () if self.id else ("kwargs", "max_episode_steps", "wrappers", "frame_stack", "cost_key"):
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} has no effect without an id, since the clients run the env")
        return self

    @property
    def described_spaces(self) -> Spaces:
        assert self.observation_space and self.action_space
        return Spaces.of(self.observation_space.as_gymnasium(), self.action_space.as_gymnasium())


class SamplerSettings(Section):
    envs: PositiveCount = 1
    """Per sampler, stepped as one batch."""
    chunk: PositiveCount = 64
    """Steps per message to replay, rounded up to whole steps of all envs. Except in `single`, a slow env sends what it
    has every 0.5 s. With many envs the default is 32 for each, up to 512."""
    weights_every: PositiveCount = 64
    """A sampler takes the newest weights between chunks, once it has made this many steps. A chunk is never longer.
    Its default grows like the chunk's."""


class ReplaySettings(Section):
    capacity: PositiveCount = 1_000_000
    """Steps kept, over all shards."""
    warmup: Count = 1000
    """Steps with uniform actions, before the first update. For ACER, steps before the first replayed batch."""
    updates_per_step: Positive | None = 1.0
    """After warm-up; may be a fraction. `null` lets both sides run free (not in `single`)."""
    train_every: PositiveCount | Literal["episode"] = 1
    """The updates that are owed are made after every this many steps, or at each `episode`'s end."""
    slack: Count = 256
    """Samplers start no chunk while they are this many steps ahead of the updates."""
    prioritized: bool = False
    """Sample in proportion to (|TD error| + ε)^α."""
    priority: Literal["reward", "cost"] = "reward"
    """Whose TD error that is: the reward critics' or the cost critic's."""
    alpha: Share = 0.6
    """That α."""
    beta: Share = 0.4
    """A row's loss is weighted by (least priority in replay / its own)^β."""
    anneal_beta: bool = True
    """β rises to 1 over the schedule."""
    epsilon: Positive = 1e-6
    """That ε."""

    @field_validator("train_every", mode="wrap")
    @classmethod
    def _steps_or_episode(cls, value: Any, check: Callable[[Any], Any]) -> Any:
        try:
            return check(value.lower() if isinstance(value, str) else value)
        except ValueError:
            raise ValueError(f"should be a number of steps, or episode, not {value!r:.60}") from None


class LearnerSettings(Section):
    prefetch: PositiveCount | None = None
    """Batches per request to replay. By default 32, 64 of small ones, or 4 if prioritized, and fewer where that would
    pass 16 MB."""
    precision: Literal["auto", "float32"] = "auto"
    """`auto` multiplies wide hidden layers in bfloat16 on processors with AVX-512 BF16. Weights, first and last layers,
    and acting are always float32."""
    trace: bool = True
    """On a CPU, [compile](architecture.md#the-compiler) the losses. Turn it off to debug one."""
    threads: PositiveCount | None = None
    """CPU threads that share a batch's rows. By default it depends on the network's size."""


class PreprocessSettings(Section):
    """Replay stores raw values. The statistics are saved with the weights, and `predict` and ONNX apply them."""

    observation: Preprocessing = "none"
    """Of its numbers, not its classes or images. `scale`: s × scale. `normalize`: (s − mean)/√(variance + 1e-8),
    clipped to ±10."""
    observation_scale: list[Number] = [1.0]
    """One number, or one for each number of an observation."""
    reward: Preprocessing = "none"
    """`scale`: (r + shift) × scale. `normalize`: r/√(Var[G] + 1e-8), clipped to ±10, where G ← γG + r within each
    episode."""
    reward_scale: Positive = 1.0
    """That scale."""
    reward_shift: Number = 0.0
    """That shift."""
    cost: Literal["none", "scale"] = "none"
    """`scale`: c × scale, for the cost critic. The limit and all reported costs stay in the env's units."""
    cost_scale: Positive = 1.0
    """That scale."""

    @field_validator("observation_scale", mode="before")
    @classmethod
    def _one_scale_for_all(cls, value: Any) -> Any:
        return as_list(value)

    @model_validator(mode="after")
    def _scales_take_effect(self) -> Self:
        for key in ("observation_scale", "reward_scale", "reward_shift", "cost_scale"):
            mode = key.partition("_")[0]
            if getattr(self, key) != type(self).model_fields[key].default and getattr(self, mode) != "scale":
                raise ValueError(f"{key} has no effect unless preprocess.{mode} is scale")
        return self


class TopologySettings(Section):
    mode: Literal["sync", "async", "single"] = "sync"
    """See [architecture.md](architecture.md#modes)."""
    samplers: Annotated[Count, Field(le=4096)] = 1
    """Raise it when the env is slow. With 0, the default for an env with no `id`, a gateway takes their place."""
    learners: Annotated[PositiveCount, Field(le=256)] = 1
    """On a small machine one is fastest."""
    shards: Annotated[PositiveCount, Field(le=256)] = 1
    """Replay processes."""
    max_staleness: Count = 2
    """In `async`, a gradient is dropped if more updates than this came since its weights. At most one more learner than
    this works at a time."""
    max_reapplies: Count = 0
    """In `async`, how often the last gradient may be applied again while the updater waits for the next. These count as
    `reapplied_updates`, not as `updates`."""


class EvalSettings(Section):
    env: EnvSettings | None = None
    """Another env to evaluate on, with the same spaces and the keys of `env`. Without an `id` it lists only what
    differs."""
    every: PositiveCount = 5000
    """Env steps between snapshots. An evaluator that falls behind skips some, never the last."""
    episodes: PositiveCount = 10
    """Greedy episodes per snapshot. Under a cost limit below 0.5 the default is 5 ÷ the limit, up to 100."""
    info: Annotated[list[InfoKey], Field(max_length=64)] = []
    """Keys of the env's `info` to average: over an episode's steps that have the key, then over those episodes."""
    milestones: Annotated[list[Number], Field(max_length=64)] = []
    """Returns. The summary has the step, update and time at which an evaluation first reached each."""
    max_episode_steps: PositiveCount | None = None
    """A cap on their length. By default the env's limit, or else 10,000."""
    final_wait: Positive = 600.0
    """Seconds to wait for the last evaluation. After that `eval_return` is null, and the same command tries again."""

    @field_validator("info", "milestones", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return as_list(value)


class LogSettings(Section):
    every: PositiveCount = 1000
    """Env steps between rows of `progress.csv`."""
    histograms_every: PositiveCount = 10_000
    """Env steps between TensorBoard histograms."""
    checkpoint_seconds: Positive = 10.0
    """Between saves."""
    snapshot_every: PositiveCount | None = 100_000
    """Env steps between checkpoints that are kept for good; `null` for none."""
    metrics_port: Port = 0
    """Of a service command; 0 is any free one. `headrace train` always takes free ports."""


class NetworkSettings(Section):
    bind: str | None = None
    """An IPv4 address to listen on, or 0.0.0.0 for all. Beyond loopback it needs `HEADRACE_SECRET`. By default services
    use ipc sockets, and metrics 127.0.0.1."""
    advertise: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    """The address or name at which other services reach this one. By default `bind`, or for 0.0.0.0 the address of the
    host's name."""
    port: Port = 0
    """Of a `replay` or `updater` command; 0 is any free one."""
    max_message_bytes: Annotated[Count, Field(ge=100_000, le=2**40)] = 256_000_000
    """The most array data in one message: a batch, a chunk, or all the weights."""

    @field_validator("bind")
    @classmethod
    def _an_address(cls, host: str | None) -> str | None:
        try:
            return str(IPv4Address("127.0.0.1" if host == "localhost" else host)) if host else None
        except ValueError:
            raise ValueError(f"should be an IPv4 address of this machine, or 0.0.0.0 for all, not {host}") from None

    @model_validator(mode="after")
    def _advertises_what_it_binds(self) -> Self:
        if self.advertise and not self.bind:
            raise ValueError("advertise has no effect unless network.bind is set")
        return self


class RecoverySettings(Section):
    """See [recovery.md](recovery.md)."""

    attempts: Count = 3
    """How often `headrace train` restarts a service with no progress in between."""
    timeout: Annotated[Positive, Field(le=1e6)] = 300.0
    """Seconds after which an env that is stuck in one call counts as hung, and for which `headrace train` waits for a
    lost Redis. A service that has seen a slow call return allows 10 times that call's time. Services with no env allow
    at least 300."""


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


class Member(Section):
    """Of a population."""

    env: EnvSettings
    agents: Annotated[PositiveCount, Field(le=MAX_AGENTS)] = 1

    @field_validator("env", mode="before")
    @classmethod
    def _just_an_id(cls, value: Any) -> Any:
        return as_recipe(value)


def as_members(value: Any) -> list[Any]:
    return [member if isinstance(member, dict | Member) else {"env": member} for member in as_list(value)]


class Config(Section):
    env: EnvSettings
    algo: SerializeAsAny[AlgoSettings]
    population: Annotated[list[Member], Field(max_length=MAX_AGENTS)] = []
    """In place of `env`, for [MetaGenRL](metagenrl.md): a list of `{env: ..., agents: N}`."""
    steps: PositiveCount | None = 20_000
    """Env steps, over all samplers. Each may pass it by one chunk. `null` is no limit, and the default for an env with
    no `id`."""
    episodes: PositiveCount | None = None
    """The run also ends once this many have. Each sampler may pass it by those of one chunk."""
    schedule_steps: PositiveCount | None = None
    """The length of the schedules for rates, ε and β. By default the `steps` that the run was created with, or
    50,000 if it had no limit."""
    seed: Count = 0
    """Every random stream derives from it."""
    name: Annotated[str, Field(max_length=200, coerce_numbers_to_str=True)] | None = None
    """The run's Redis prefix and its `run` label in metrics. By default the folder's path, after `runs/`."""
    out: Path
    """The run's folder. By default `runs/<name>`, or with no name `runs/<env>/<algo>/seed-<n>`."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """For learners and the updater: `cpu`, `cuda`, `cuda:N`, or `auto` for CUDA where there is one."""
    store: str | None = None
    """A `redis://`, `rediss://` or `unix://` URL. By default an embedded store."""
    init_from: list[Source] = []
    """[Runs to start from](recovery.md#starting-from-other-runs)."""
    sampler: SamplerSettings = SamplerSettings()
    replay: ReplaySettings = ReplaySettings()
    learner: LearnerSettings = LearnerSettings()
    preprocess: PreprocessSettings = PreprocessSettings()
    topology: TopologySettings = TopologySettings()
    eval: EvalSettings = EvalSettings()
    log: LogSettings = LogSettings()
    network: NetworkSettings = NetworkSettings()
    gateway: GatewaySettings = GatewaySettings()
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
        samplers = min(len(self.agent_envs), self.topology.samplers)  # a population's agents are dealt out among them
        roles: dict[Role, int] = {"sampler": samplers, "replay": self.topology.shards, "learner": 1, "updater": 1}
        return roles | {"evaluator": int(self.evaluates), "gateway": int(not samplers)}

    @property
    def agent_envs(self) -> list[EnvSettings]:
        return [member.env for member in self.population for _ in range(member.agents)] or [self.env]

    def agents(self) -> list["Config"]:
        """The config of each agent's own run. Without a population that is this one."""
        if not self.population:
            return [self]
        network, configs = NetworkSettings(max_message_bytes=self.network.max_message_bytes), []
        for agent, env in enumerate(self.agent_envs):
            folder = f"{POPULATION}/agent-{agent}"
            own = {"env": env, "seed": derived_seed(self.seed, "agent", agent), "out": self.out / folder}
            own["name"] = self.name and f"{self.name[:170]}/{folder}"
            configs.append(self.model_copy(update=own | {"population": [], "store": None, "network": network}))
        return configs

    @property
    def env_name(self) -> str:
        return " and ".join(dict.fromkeys(env.id for env in self.agent_envs)) or self.name or "gateway"

    @property
    def evaluates(self) -> bool:
        return bool((self.eval.env or self.env).id)

    def last_step(self, env_steps: int = 0, episodes: float = 0) -> int:
        """At which the run ends, as far as can be told at those counts."""
        has_its_episodes = self.episodes is not None and episodes >= self.episodes
        return min(self.steps or UNLIMITED, env_steps if has_its_episodes else UNLIMITED)

    @property
    def rows_per_learner(self) -> int:
        """In one update, while all the learners are there."""
        return self.algo.batch_size // (self.topology.learners if self.shares_rows else 1)

    @property
    def shares_rows(self) -> bool:
        """Whether learners share each batch."""
        return self.topology.mode != "async" and not self.algo.needs_whole_batches

    def layout(self, spaces: Spaces) -> Layout:
        """The columns of a step."""
        return spaces.layout | self.algo.extra_columns(spaces)

    def stored_layout(self, spaces: Spaces) -> Layout:
        return spaces.stored_layout | self.algo.extra_columns(spaces)

    def shard_capacity(self, shard: int) -> int:
        return (self.replay.capacity + shard) // self.topology.shards

    @field_validator("algo", mode="plain")
    @classmethod
    def _settings_of_the_named_algorithm(cls, value: Any) -> AlgoSettings:
        name = str(value.get("name"))
        name = name if ":" in name else name.lower()
        return settings_class(name).model_validate(value | {"name": name})

    @field_validator("population", mode="before")
    @classmethod
    def _members_or_just_their_envs(cls, value: Any) -> Any:
        return as_members(value)

    @field_validator("init_from", mode="before")
    @classmethod
    def _one_or_many_sources(cls, value: Any) -> Any:
        return [source if isinstance(source, dict) else {"run": source} for source in as_list(value)]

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
        if self.population:
            self._check_population()
        if topology.samplers and not self.env.id:
            raise ValueError("topology.samplers: must be 0, as the env has no id to make it from")
        if not topology.samplers and topology.mode == "single":
            raise ValueError("topology.mode: single takes turns with samplers, so it cannot serve a gateway")
        if not topology.samplers and not self.algo.suits_a_gateway:
            raise ValueError(f"algo: {self.algo.name} needs samplers, and cannot learn through a gateway")
        if self.eval.env and not self.eval.env.id:
            raise ValueError("eval.env: needs an id")
        if replay.train_every != 1 and replay.updates_per_step is None:
            raise ValueError("replay.train_every: has no effect unless replay.updates_per_step is a number")
        if self.algo.learns_from_queue and self.algo.n_step < LONGEST_SEQUENCE:
            least = (self.algo.batch_size + topology.samplers * self.sampler.envs) * self.algo.n_step
            if replay.capacity < least:
                raise ValueError(
                    f"replay.capacity: must be at least {least}, to hold a batch and a sequence of each env"
                )
        if replay.priority == "cost" and not (replay.prioritized and "cost_critic" in groups):
            raise ValueError("replay.priority: cost needs replay.prioritized, and an algorithm with a cost critic")
        if self.algo.limit is not None and self.eval.max_episode_steps:
            raise ValueError("eval.max_episode_steps: the cost limit is for whole episodes; use env.max_episode_steps")
        if self.preprocess.cost != "none" and "cost_critic" not in groups:
            raise ValueError(f"preprocess.cost: has no effect, as {self.algo.name} has no cost critic")
        if replay.warmup > replay.capacity:
            raise ValueError(f"replay.warmup: {replay.warmup} is more than replay.capacity, {replay.capacity}")
        if self.shard_capacity(0) < self.sampler.envs:
            raise ValueError("replay.capacity: each shard must hold at least one step of each of sampler.envs")
        if self.env.frame_stack > 1 and self.shard_capacity(0) < (
            least := 4 * self.env.frame_stack * self.sampler.envs
        ):
            raise ValueError(f"replay.capacity: each shard must hold {least} steps, to have whole stacks of frames")
        if self.shard_capacity(topology.shards - 1) >= 2**31:
            raise ValueError("replay.capacity: a shard holds fewer than 2^31 steps; raise topology.shards")
        if self.shares_rows and topology.learners > self.algo.batch_size:
            raise ValueError("topology.learners: there are more learners than rows in algo.batch_size")
        if topology.mode != "async" and topology.max_reapplies:
            raise ValueError("topology.max_reapplies: has no effect unless topology.mode is async")
        if topology.mode == "single" and replay.updates_per_step is None:
            raise ValueError("replay.updates_per_step: in single mode the services take turns, so it needs a number")
        return self

    def _check_population(self) -> None:
        if not self.algo.portable_group:
            raise ValueError(f"population: its agents would share nothing under {self.algo.name}; use metagenrl")
        if self.env != self.population[0].env:
            raise ValueError("env: leave it out, since the population names each agent's")
        if len(self.agent_envs) > MAX_AGENTS or not all(env.id for env in self.agent_envs):
            raise ValueError(f"population: may have up to {MAX_AGENTS} agents, and each env needs an id")
        for key, value in {"eval.env": self.eval.env, "episodes": self.episodes, "init_from": self.init_from}.items():
            if value:
                raise ValueError(f"{key}: is not supported for a population")
        if self.topology.mode == "async":
            raise ValueError("topology.mode: learners take a population's agents side by side already; use sync")
