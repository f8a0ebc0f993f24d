"""One settings class per algorithm. They live apart from the algorithms so that checking a config needs no torch."""

from typing import Annotated, ClassVar, Literal, Self, get_type_hints

from pydantic import Field, model_validator

from headrace.config.section import (
    AnyPlugin,
    Count,
    NonNegative,
    Number,
    Positive,
    PositiveCount,
    Section,
    Share,
    suggestion,
)
from headrace.errors import ConfigError
from headrace.imports import import_object

Schedule = Literal["constant", "linear"]


class NoiseSettings(Section):
    """Noise on continuous actions, in the networks' units: each action spans [−1, 1]."""

    kind: Literal["gaussian", "ou", "none"] = "gaussian"
    """`ou` is Ornstein-Uhlenbeck: x ← x + θ(μ − x)Δ + σ√Δ·N(0, 1), from μ at each episode's start."""
    sigma: NonNegative = 0.1
    """σ, where each action spans [−1, 1]."""
    theta: NonNegative = 0.15
    """θ."""
    mu: Number = 0.0
    """μ."""
    dt: Positive = 1.0
    """Δ."""
    until_step: Count | None = None
    """The run's step at which the noise stops."""


class OptionalNoiseSettings(NoiseSettings):
    kind: Literal["gaussian", "ou", "none"] = "none"


class EpsilonSettings(Section):
    """The chance of a uniform action, which falls from `start` to `floor` over `fraction` of the schedule."""

    start: Share = 1.0
    """The chance ε of a uniform action, at first."""
    floor: Share = 0.05
    """What ε falls to, linearly."""
    fraction: Share = 0.2
    """The share of `schedule_steps` that it takes to."""


class GroupSettings(Section):
    """Overrides for one parameter group. What is left out comes from the algorithm's settings."""

    lr: Positive | None = None
    lr_schedule: Schedule | None = None
    clip: Positive | None = None


class AlgoSettings(Section):
    """`algo: sac` is short for its `name`; see [algorithms.md](algorithms.md)."""

    implementation: ClassVar[str]
    discrete_actions: ClassVar[bool]
    group_names: ClassVar[tuple[str, ...]]

    name: str
    """Or the import path of [your own](own-env.md#your-own-algorithm). By default `sac` or `dqn`, to suit the
    actions."""
    hidden: Annotated[list[PositiveCount], Field(max_length=64)] = [256, 256]
    """Widths of the hidden layers."""
    activation: Literal["relu", "leaky_relu", "elu", "gelu", "silu", "tanh"] = "relu"
    """After each hidden layer."""
    layer_norm: bool = False
    """LayerNorm before each activation."""
    encoder: AnyPlugin | None = None
    """[Your own](own-env.md#your-own-encoder), as an import path or `{id: ..., kwargs: ...}`."""
    batch_size: PositiveCount = 256
    """Rows per update, however many learners share them."""
    gamma: Share = 0.99
    """The discount."""
    n_step: Annotated[PositiveCount, Field(le=1000)] = 1
    """Rewards per target."""
    lr: Positive = 1e-3
    """Adam's rate."""
    lr_schedule: Schedule = "constant"
    """`linear` falls to `lr_floor` × the rate over `schedule_steps`."""
    lr_floor: Share = 0.1
    """That share."""
    clip: Positive | None = None
    """The largest gradient norm, per group."""
    tau: Annotated[Share, Field(gt=0)] = 0.005
    """How far a target network moves each time."""
    policy_period: PositiveCount = 1
    """The policy trains on every this many updates. TD3's and DDPG's targets move then."""
    groups: dict[str, GroupSettings] = {}
    """`lr`, `lr_schedule` and `clip` for one parameter group, as in `{critic: {lr: 3e-3}}`."""
    exploration: NoiseSettings | EpsilonSettings

    @property
    def import_path(self) -> str:
        """Of the `Algorithm` class."""
        return self.name if ":" in self.name else self.implementation

    @model_validator(mode="after")
    def _known_groups_only(self) -> Self:
        for name in self.groups.keys() - self.group_names:
            raise ValueError(f"groups.{name} is no group of {self.name}; {suggestion(name, self.group_names)}")
        return self


class SacSettings(AlgoSettings):
    implementation = "headrace.algorithms.sac:Sac"
    discrete_actions = False
    group_names = ("policy", "critic", "temperature")

    name: str = "sac"
    exploration: OptionalNoiseSettings = OptionalNoiseSettings()
    temperature: Positive = 1.0
    """The weight of entropy, at the start."""
    learn_temperature: bool = True
    """`false` holds it fixed."""
    target_entropy: Number | None = None
    """By default −(action dimensions)."""


class Td3Settings(AlgoSettings):
    implementation = "headrace.algorithms.td3:Td3"
    discrete_actions = False
    group_names = ("policy", "critic")

    name: str = "td3"
    exploration: NoiseSettings = NoiseSettings()
    policy_period: PositiveCount = 2
    critics: Annotated[PositiveCount, Field(le=64)] = 2
    """The target takes the lowest."""
    target_noise: NonNegative = 0.2
    """σ of the noise on the target's action."""
    target_noise_clip: NonNegative = 0.5
    """Its bound."""
    saturation_penalty: NonNegative = 0.1
    """Weight of Σ max(0, |u| − 2.5)² in the policy's loss, where the action is tanh u. Without it a policy can stick at
    a bound, where no gradient reaches it. The papers have none: set 0 to match them."""


class DdpgSettings(Td3Settings):
    """DDPG is TD3 without its three additions."""

    name: str = "ddpg"
    policy_period: PositiveCount = 1
    critics: Annotated[PositiveCount, Field(le=64)] = 1
    target_noise: NonNegative = 0.0


class DqnSettings(AlgoSettings):
    implementation = "headrace.algorithms.dqn:Dqn"
    discrete_actions = True
    group_names = ("q",)

    name: str = "dqn"
    exploration: EpsilonSettings = EpsilonSettings()
    hidden: Annotated[list[PositiveCount], Field(max_length=64)] = [128, 128]
    batch_size: PositiveCount = 64
    n_step: Annotated[PositiveCount, Field(le=1000)] = 3
    lr_schedule: Schedule = "linear"
    clip: Positive | None = 10.0
    tau: Annotated[Share, Field(gt=0)] = 1.0
    policy_period: Annotated[PositiveCount, Field(le=1)] = 1  # its Q network is its policy
    target_period: PositiveCount = 128
    """Updates between moves of the target."""
    double: bool = True
    """The online network chooses the next action, and the target values it."""
    dueling: bool = True
    """Separate heads for the state's value and the advantages."""


ALGORITHMS: dict[str, type[AlgoSettings]] = {
    "sac": SacSettings,
    "td3": Td3Settings,
    "ddpg": DdpgSettings,
    "dqn": DqnSettings,
}


def settings_class(name: str) -> type[AlgoSettings]:
    """That of a user's own algorithm is the one that its constructor's `settings` is annotated with."""
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    if ":" not in name:
        raise ValueError(f"unknown algorithm {name}; {suggestion(name, ALGORITHMS)}")
    try:
        algorithm = import_object(name, "algo")
    except ConfigError as error:
        raise ValueError(str(error).removeprefix("algo: ")) from error
    settings = get_type_hints(algorithm.__init__).get("settings")
    if not (isinstance(settings, type) and issubclass(settings, AlgoSettings) and hasattr(settings, "group_names")):
        raise ValueError(
            f"{name} should be an Algorithm, with its settings' class as the type of `settings` in __init__"
        )
    return settings


def default_algorithm(discrete_actions: bool) -> str:
    return "dqn" if discrete_actions else "sac"
