"""The settings of SAC, TD3, DDPG and DQN."""

from typing import Annotated, ClassVar

from pydantic import Field

from headrace.config.algorithms.base import AlgoSettings, Hidden, Schedule
from headrace.config.algorithms.exploration import EpsilonSettings, NoiseSettings, OptionalNoiseSettings
from headrace.config.section import NonNegative, Number, Positive, PositiveCount, Share


class SacSettings(AlgoSettings):
    implementation = "headrace.algorithms.sac:Sac"
    discrete_actions = False
    group_names: ClassVar[tuple[str, ...]] = ("policy", "critic", "temperature")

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
    group_names: ClassVar[tuple[str, ...]] = ("policy", "critic")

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
    hidden: Hidden = [128, 128]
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
