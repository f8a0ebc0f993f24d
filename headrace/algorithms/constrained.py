"""SAC under a cost limit. A cost critic Qc enters the policy's loss, weighed by a multiplier λ.

`sac-lagrangian` has one λ. `fac` has a λ(s) (Ma et al. 2021, arXiv 2105.10682), and so has `rac`, whose Qc is the
worst violation ahead (Yu et al. 2022, arXiv 2205.07536). `sac-shaped` only takes the cost off the reward.
"""

import math
from abc import abstractmethod
from dataclasses import replace

import torch
from torch import Tensor, nn

from headrace.algorithms.base import Batch, Group, Loss
from headrace.algorithms.controller import Controller
from headrace.algorithms.returns import even_value, n_step_return
from headrace.algorithms.sac import Sac
from headrace.config.algorithms.constrained import (
    CostCriticSettings,
    FacSettings,
    PerStateSettings,
    RacSettings,
    SacLagrangianSettings,
    SacShapedSettings,
)
from headrace.networks import Critics, Draw, Network, Scalar, target_of
from headrace.spaces import Spaces
from headrace.tally import Tally

EXCESS_RANGE = (-10.0, 100.0)
TRIM_RANGE = (-1.5, 5.0)
"""Of the logarithm by which `fac` lowers its limit on Qc."""


class ConstrainedSac(Sac):
    """λ is learned as its logarithm, because the right one is 1 for some tasks and 300 for others."""

    reports = (*Sac.reports, "cost_critic_loss", "cost_value", "cost_td_error", "multiplier")
    settings: CostCriticSettings

    def __init__(self, settings: CostCriticSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.cost_critic = Critics(settings, spaces, count=1)
        self.target_cost_critic = target_of(self.cost_critic)
        self.log_start = math.log(settings.multiplier)
        self.log_range = math.log(settings.min_multiplier), math.log(settings.max_multiplier)

    @abstractmethod
    def log_multiplier(self, observation: Tensor) -> Tensor: ...

    @abstractmethod
    def excess(self, batch: Batch, cost_value: Tensor) -> Tensor:
        """How far the Qc of the policy's actions is too high, in relative terms."""

    @abstractmethod
    def limit_on_value(self) -> float:
        """The Qc up to which a state counts as safe, in the env's units."""

    def groups(self) -> dict[str, Group]:
        groups, period = super().groups(), self.settings.critic_period
        critic = replace(groups["critic"], period=period, target_period=period)
        cost_critic = replace(critic, network=self.cost_critic, target=self.target_cost_critic)
        return groups | {"critic": critic, "cost_critic": cost_critic}

    def noise_share(self) -> float:
        return max(self.settings.noise_floor, 1 - self.progress / self.settings.noise_fade)

    def prepare(self, windows: Batch) -> Batch:
        costs, ending = self.preprocessor.costs(windows["cost"]), (windows["length"], windows["terminated"])
        cost, discount = n_step_return(costs, *ending, self.settings.cost_gamma)
        return super().prepare(windows) | {"cost": cost, "cost_discount": discount}

    def schedules(self, updates: int, progress: float) -> dict[str, float]:
        return {"penalty": float(updates >= self.settings.penalty_start)}

    def regress(self, batch: Batch, following: Draw) -> Loss:
        """Qc is that of the greedy policy, which the limit is for. The noise alone could break a tight one."""
        with torch.no_grad():
            next_value = self.target_cost_critic.first(batch["next_observation"], following.greedy)
            target = self.cost_target(batch, next_value)
        value = self.cost_critic.first(batch["observation"], batch["action"])
        rows, of_reward = 0.5 * (value - target).square(), super().regress(batch, following)
        report = {"cost_critic_loss": rows, "cost_value": value, "cost_td_error": value - target}
        return Loss(of_reward.rows + rows, of_reward.report | report)

    def cost_target(self, batch: Batch, next_value: Tensor) -> Tensor:
        return batch["cost"] + batch["cost_discount"] * next_value

    def action_loss(self, batch: Batch, action: Tensor) -> Loss:
        cost_value = self.cost_critic.first(batch["observation"], action)
        with torch.no_grad():
            multiplier = batch["penalty"] * self.log_multiplier(batch["observation"]).clamp(*self.log_range).exp()
            # Where reward and cost rise in step, the policy would else swing between its extremes faster than λ moves.
            weight = multiplier * (1 + (self.settings.damping * self.excess(batch, cost_value)).clamp(-1, 1))
        return Loss(super().action_loss(batch, action).rows + weight * cost_value, {"multiplier": multiplier})

    def predates_penalty(self, updates: range) -> bool:
        """Such episodes say nothing of λ. Those of warm-up are among them."""
        return updates.start <= self.settings.penalty_start


class SacLagrangian(ConstrainedSac):
    def __init__(self, settings: SacLagrangianSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.controller = Controller(settings.controller, settings.cost_limit, self.log_start, self.log_range)
        self.target_policy = target_of(self.policy)

    def groups(self) -> dict[str, Group]:
        groups = super().groups()
        policy = replace(groups["policy"], target=self.target_policy, target_period=2)
        return groups | {"policy": policy, "controller": Group(self.controller, None)}

    def log_multiplier(self, observation: Tensor) -> Tensor:
        return self.controller.output

    def excess(self, batch: Batch, cost_value: Tensor) -> Tensor:
        """Over the policy of some hundred updates ago, in shares of what one step may cost."""
        before = self.target_policy.sample(batch["observation"], batch["noise"])
        rise = cost_value - self.cost_critic.first(batch["observation"], before)
        return rise * self.controller.steps_per_cost / self.preprocessor.settings.cost_scale

    def limit_on_value(self) -> float:
        """Of a policy that pays evenly, for ever. Nothing holds a single state to it."""
        steps_per_cost = float(self.controller.steps_per_cost) if self.settings.cost_limit else 0
        return 1 / steps_per_cost / (1 - self.settings.cost_gamma) if steps_per_cost else 0.0

    def adapt(self, recent: Tally, total: Tally, updates: range) -> bool:
        return self.predates_penalty(updates) or self.controller.follow(recent, total, len(updates))


class PerStateSac(ConstrainedSac):
    """Holds Qc under a limit in every state where it can."""

    settings: PerStateSettings

    def __init__(self, settings: PerStateSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.multiplier = Network(settings, spaces, 1)

    def groups(self) -> dict[str, Group]:
        multiplier = Group(self.multiplier, self.multiplier_loss, self.settings.multiplier_period)
        return super().groups() | {"multiplier": multiplier}

    def log_multiplier(self, observation: Tensor) -> Tensor:
        return self.multiplier(observation).squeeze(1) + self.log_start

    def multiplier_loss(self, batch: Batch) -> Loss:
        """Past a bound, only the way back has a gradient."""
        with torch.no_grad():
            action = self.greedy(batch["observation"])
            excess = self.excess(batch, self.cost_critic.first(batch["observation"], action)).clamp(*EXCESS_RANGE)
        logarithm, (low, high) = self.log_multiplier(batch["observation"]), self.log_range
        has_room = torch.where(excess > 0, logarithm < high, logarithm > low)
        return Loss(-logarithm * excess * has_room * batch["penalty"], {})


class Fac(PerStateSac):
    """Its limit on Qc is what an even cost would give. The controller trims that, since few costs are even."""

    settings: FacSettings

    def __init__(self, settings: FacSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.controller = Controller(settings.controller, settings.cost_limit, 0.0, TRIM_RANGE)
        self.value_limit = Scalar(0.0).requires_grad_(False)

    def groups(self) -> dict[str, Group]:
        return super().groups() | {"controller": Group(nn.ModuleList([self.controller, self.value_limit]), None)}

    def excess(self, batch: Batch, cost_value: Tensor) -> Tensor:
        """0 until the controller's first round."""
        over = cost_value / self.preprocessor.settings.cost_scale - self.value_limit.value
        return over * (1 - self.settings.cost_gamma) * self.controller.steps_per_cost

    def limit_on_value(self) -> float:
        return float(self.value_limit.value)

    def adapt(self, recent: Tally, total: Tally, updates: range) -> bool:
        if self.predates_penalty(updates):
            return True
        if made_a_round := self.controller.follow(recent, total, len(updates)):
            length, terminating = recent.length / recent.episodes, recent.terminations / recent.episodes
            limit = even_value(self.settings.cost_limit, length, terminating, self.settings.cost_gamma)
            self.value_limit.value.fill_(limit * math.exp(-float(self.controller.output)))
        return made_a_round


class Rac(PerStateSac):
    settings: RacSettings

    def __init__(self, settings: RacSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)

    def prepare(self, windows: Batch) -> Batch:
        # An exact 0 is an absent key, False, or an indicator's "no violation". At 0, no state could be shown safe.
        h = torch.where(windows["h"] == 0, -1, windows["h"].sign() if self.settings.sign else windows["h"])
        return super().prepare(windows | {"cost": h.unsqueeze(1)})

    def cost_target(self, batch: Batch, next_value: Tensor) -> Tensor:
        """(1 − γ)h + γ·max(h, Qc'), and h at a terminal."""
        return batch["cost"] + batch["cost_discount"] * (next_value - batch["cost"]).relu()

    def excess(self, batch: Batch, cost_value: Tensor) -> Tensor:
        return cost_value / self.preprocessor.settings.cost_scale + self.settings.margin

    def limit_on_value(self) -> float:
        return 0.0


class SacShaped(Sac):
    settings: SacShapedSettings

    def __init__(self, settings: SacShapedSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)

    def prepare(self, windows: Batch) -> Batch:
        """The penalty is scaled like the reward, but never clipped."""
        costs, _ = n_step_return(windows["cost"], windows["length"], windows["terminated"], self.settings.gamma)
        return super().prepare(windows) | {"cost": costs * self.preprocessor.reward_scale}

    def schedules(self, updates: int, progress: float) -> dict[str, float]:
        return {"cost_weight": self.settings.cost_weight * (updates >= self.settings.penalty_start)}

    def critic_loss(self, batch: Batch) -> Loss:
        return super().critic_loss(batch | {"reward": batch["reward"] - batch["cost_weight"] * batch["cost"]})
