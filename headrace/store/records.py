"""Everything that services publish in the store. Each record can be published again by its owner."""

from pydantic import BaseModel

from headrace.config.schema import Role as Role
from headrace.spaces import Spaces
from headrace.tally import Results, Tally

Version = tuple[int, int]
"""The updater's incarnation and a count within the run."""
PolicyVersion = tuple[int, int, int]
"""The incarnation, the updates, and the env steps behind any running statistics."""


class Presence(BaseModel):
    """From every service, for as long as it lives."""

    role: Role
    instance: int
    """New each time a service starts."""
    host: str
    pid: int
    metrics_url: str
    beats: int = 0
    ready: bool = False
    """It has joined the run and is at work."""
    address: str | None = None
    key: bytes | None = None
    """The public CURVE key behind `address`."""
    time: dict[str, float] = {}
    """The share of the last seconds that went on each phase and each `wait:<whom>`."""
    flushed_for: int = 0
    """A sampler or a gateway has seen the run reach this step limit, and has nothing more to send."""


class RunInfo(BaseModel):
    """From the updater: what the other services need in order to start."""

    id: str
    identity: str
    """As JSON."""
    spaces: Spaces
    schedule_steps: int
    shards: int
    earlier_shards: int
    """How many there were when all were last heard from."""
    inheriting_shards: int
    """Among how many the replay of `init_from` is dealt out. 0 once the run has steps of its own."""


class Control(BaseModel):
    """From the updater, after each burst of updates."""

    steps: int
    """At which the run ends. It falls to the steps that there are, once the run has its `episodes`."""
    episodes: int | None = None
    env_steps: int = 0
    updates_owed: int = 0
    """For those env steps."""
    sample_below: int
    """Samplers start a chunk only while the run has fewer env steps than this."""
    updates: int
    trained_steps: int
    policy: PolicyVersion
    snapshot: Version | None
    latest: dict[str, float]
    """The last value in each column of progress.csv."""
    finishing: bool
    """Nothing more will be learned. Once the last evaluation is in, the run is finished."""
    finished: bool


class PolicyWeights(BaseModel):
    """From the updater, for samplers."""

    version: PolicyVersion
    weights: bytes


class ShardState(BaseModel):
    """From each shard, before it acknowledges a chunk."""

    shards: int = 1
    """Of how many it is one. A shard that has not yet heard of a change may lack rows that it will take over."""
    env_steps: int
    size: int
    queued: int = 0
    """Sequences that wait to be used once."""
    tally: Tally
    moments: dict[str, bytes]


class Shards(list[ShardState]):
    @property
    def env_steps(self) -> int:
        return sum(shard.env_steps for shard in self)

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self)

    @property
    def tally(self) -> Tally:
        return Tally(*map(sum, zip(*(shard.tally for shard in self), strict=True)))


class Snapshot(BaseModel):
    """From the updater, for the evaluator."""

    version: Version
    weights: bytes
    final: bool


class Score(BaseModel):
    """From the evaluator."""

    snapshot: Version
    means: dict[str, float]
    """By their column in progress.csv."""
    fresh_means: dict[str, float] | None = None
    """Of a final snapshot, on seeds that took no part in choosing the best."""


class Starts(BaseModel):
    """From each sampler, for its successor under the same index."""

    count: int


class Playing(BaseModel):
    """From the evaluator before each episode, for its successor."""

    task: int
    """A CRC of the weights and of the settings."""
    episodes: int = 0
    """That are done: first those on the fixed seeds, then those on fresh ones."""
    fixed: Results = Results()
    fresh: Results = Results()
    tries: int = 0
    """Of the next."""
