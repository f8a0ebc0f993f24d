"""The randomness that samplers add to a policy's actions."""

from typing import Literal

from headrace.config.section import Count, NonNegative, Number, Positive, Section, Share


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


class NoExplorationSettings(Section):
    """For a policy that is learned from the probabilities of its own actions."""


class EpsilonSettings(Section):
    """The chance of a uniform action, which falls from `start` to `floor` over `fraction` of the schedule."""

    start: Share = 1.0
    """The chance ε of a uniform action, at first."""
    floor: Share = 0.05
    """What ε falls to, linearly."""
    fraction: Share = 0.2
    """The share of `schedule_steps` that it takes to."""


ExplorationSettings = NoiseSettings | EpsilonSettings | NoExplorationSettings
