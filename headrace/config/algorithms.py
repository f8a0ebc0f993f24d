"""One settings class per algorithm. They live apart from the algorithms so that checking a config needs no torch."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from headrace.config.section import Count, NonNegative, Number, Positive, PositiveCount, Section, Share, suggestion

Schedule = Literal["constant", "linear"]


class NoiseSettings(Section):
    """Noise on continuous actions, in the networks' units: each action spans [−1, 1]."""

    kind: Literal["gaussian", "ou", "none"] = "gaussian"
    sigma: NonNegative = 0.1
    theta: NonNegative = 0.15
    mu: Number = 0.0
    dt: Positive = 1.0
    until_step: Count | None = None


class OptionalNoiseSettings(NoiseSettings):
    kind: Literal["gaussian", "ou", "none"] = "none"


class EpsilonSettings(Section):
    """The chance of a uniform action, which falls from `start` to `floor` over `fraction` of the schedule."""

    start: Share = 1.0
    floor: Share = 0.05
    fraction: Share = 0.2


class GroupSettings(Section):
    """Overrides for one parameter group. What is left out comes from the algorithm's settings."""

    lr: Positive | None = None
    lr_schedule: Schedule | None = None
    clip: Positive | None = None


class AlgoSettings(Section):
    implementation: ClassVar[str]
    discrete_actions: ClassVar[bool]
    group_names: ClassVar[tuple[str, ...]]

    name: str
    hidden: Annotated[list[PositiveCount], Field(max_length=64)] = [256, 256]
    batch_size: PositiveCount = 256
    gamma: Share = 0.99
    n_step: Annotated[PositiveCount, Field(le=1000)] = 1
    lr: Positive = 1e-3
    lr_schedule: Schedule = "constant"
    lr_floor: Share = 0.1
    clip: Positive | None = None
    tau: Annotated[Share, Field(gt=0)] = 0.005
    policy_period: PositiveCount = 1
    groups: dict[str, GroupSettings] = {}
    exploration: NoiseSettings | EpsilonSettings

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
    learn_temperature: bool = True
    target_entropy: Number | None = None


class Td3Settings(AlgoSettings):
    implementation = "headrace.algorithms.td3:Td3"
    discrete_actions = False
    group_names = ("policy", "critic")

    name: str = "td3"
    exploration: NoiseSettings = NoiseSettings()
    policy_period: PositiveCount = 2
    critics: Annotated[PositiveCount, Field(le=64)] = 2
    target_noise: NonNegative = 0.2
    target_noise_clip: NonNegative = 0.5
    saturation_penalty: NonNegative = 0.1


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
    double: bool = True
    dueling: bool = True


ALGORITHMS: dict[str, type[AlgoSettings]] = {
    "sac": SacSettings,
    "td3": Td3Settings,
    "ddpg": DdpgSettings,
    "dqn": DqnSettings,
}


def default_algorithm(discrete_actions: bool) -> str:
    return "dqn" if discrete_actions else "sac"
