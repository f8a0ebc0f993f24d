"""The settings of the algorithms that train under a cost limit."""

from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from headrace.config.algorithms.base import CostColumn, GroupSettings, Schedule
from headrace.config.algorithms.standard import SacSettings
from headrace.config.section import Count, NonNegative, Positive, PositiveCount, Section, Share, one_cost

CostLimit = Annotated[NonNegative, BeforeValidator(one_cost)]


class ControllerSettings(Section):
    """Follows the measured cost of training episodes: see [safe-rl.md](safe-rl.md#the-controller)."""

    period: PositiveCount = 500
    """The least updates in one of its rounds."""
    ki: Positive = 0.5
    """The integral gain, at most."""
    kp: NonNegative = 3.0
    """The proportional gain, in multiples of the integral one. With 0 here and in `kd`, it is plain dual ascent."""
    kd: NonNegative = 0.0
    """The derivative gain, likewise. It acts only on a rising cost."""
    clip: Positive = 2.0
    """The largest relative error that it acts on."""
    margin: Annotated[Share, Field(lt=1)] = 0.04
    """It aims this share below the limit, since a policy that is right on it is over it half of the time."""


class GentleControllerSettings(ControllerSettings):
    ki: Positive = 0.1
    kp: NonNegative = 0.0


class CostCriticSettings(SacSettings):
    cost_column: ClassVar[CostColumn] = "cost"

    cost_limit: CostLimit = 0.0
    """On the mean of an episode's total cost, in the env's units."""
    cost_gamma: Annotated[Share, Field(lt=1)] = 0.99
    """The cost critic's discount."""
    penalty_start: Count = 0
    """Updates before the penalty begins, and the multiplier starts to move."""
    multiplier: Positive = 1.0
    """λ, at the start."""
    min_multiplier: Positive = 1e-4
    """Its floor. From any lower, it takes long to come back when costs appear."""
    max_multiplier: Positive = 1e4
    """Its cap."""
    damping: NonNegative = 0.2
    """How much a rise in Qc adds to the penalty at once: see [safe-rl.md](safe-rl.md#damping)."""
    noise_floor: Share = 0.2
    """The noise in samplers' actions fades to this share. The limit is for the greedy policy, but is measured on
    training episodes."""
    noise_fade: Positive = 0.4
    """The share of the schedule in which it would fade to nothing."""
    critic_period: PositiveCount = 1
    """The critics train on every this many updates. It or `policy_period` is 1."""
    policy_period: PositiveCount = 2
    lr_schedule: Schedule = "linear"

    group_defaults = {
        "temperature": GroupSettings(lr=3e-3, lr_schedule="constant"),
        "cost_critic": GroupSettings(lr=3e-4, weight_decay=1.0),
    }

    @model_validator(mode="after")
    def _has_a_meaning(self) -> Self:
        if min(self.critic_period, self.policy_period) > 1:
            raise ValueError("critic_period or policy_period must be 1; to train less, lower replay.updates_per_step")
        if not self.min_multiplier <= self.multiplier <= self.max_multiplier:
            raise ValueError("multiplier should lie between min_multiplier and max_multiplier")
        if "controller" in self.groups:
            raise ValueError("groups.controller has no optimizer; its settings are under algo.controller")
        return self


class SacLagrangianSettings(CostCriticSettings):
    implementation = "headrace.algorithms.constrained:SacLagrangian"
    group_names = (*SacSettings.group_names, "cost_critic", "controller")

    name: str = "sac-lagrangian"
    controller: ControllerSettings = ControllerSettings()


class PerStateSettings(CostCriticSettings):
    multiplier_period: PositiveCount = 12
    """The multiplier's network trains on every this many updates."""


class FacSettings(PerStateSettings):
    implementation = "headrace.algorithms.constrained:Fac"
    group_names = (*SacSettings.group_names, "cost_critic", "multiplier", "controller")
    group_defaults = CostCriticSettings.group_defaults | {"multiplier": GroupSettings(lr=2.5e-5, clip=3)}

    name: str = "fac"
    damping: NonNegative = 2.0
    cost_gamma: Annotated[Share, Field(lt=1)] = 0.9
    controller: GentleControllerSettings = GentleControllerSettings()


class RacSettings(PerStateSettings):
    implementation = "headrace.algorithms.constrained:Rac"
    group_names = (*SacSettings.group_names, "cost_critic", "multiplier")
    group_defaults = CostCriticSettings.group_defaults | {"multiplier": GroupSettings(lr=1e-4, clip=3)}
    cost_column = "h"

    name: str = "rac"
    damping: NonNegative = 1.0
    min_multiplier: Positive = 1.0
    max_multiplier: Positive = 100.0
    noise_floor: Share = 1.0
    sign: bool = True
    """Learn from h's sign alone. Its size helps only if the env goes on after a violation."""
    margin: NonNegative = 0.5
    """The policy keeps Qc this far below 0: in h's units, or with `sign` from 0 to 1."""

    @model_validator(mode="after")
    def _is_about_reachability(self) -> Self:
        if self.sign and self.margin >= 1:
            raise ValueError("margin must be below 1, as with sign no Qc is below −1")
        if self.cost_limit:
            raise ValueError("cost_limit must be 0, as rac allows no violation; fac and sac-lagrangian take others")
        if self.n_step != 1:
            raise ValueError("n_step must be 1, as the worst h ahead is no sum")
        return self


class SacShapedSettings(SacSettings):
    implementation = "headrace.algorithms.constrained:SacShaped"
    cost_column = "cost"

    name: str = "sac-shaped"
    cost_weight: NonNegative = 1.0
    """w in r − w·c, in the env's units."""
    cost_limit: CostLimit | None = None
    """It only chooses the best checkpoint: nothing holds the policy to it."""
    penalty_start: Count = 0
    """Updates before the penalty begins."""
