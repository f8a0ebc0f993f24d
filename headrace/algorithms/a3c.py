"""A3C (Mnih et al. 2016, arXiv 1602.01783), with V-trace (Espeholt et al. 2018, arXiv 1802.01561)."""

import numpy as np
import torch
from torch import Tensor

from headrace.algorithms.base import Batch, Group, Loss
from headrace.algorithms.returns import backward_sum
from headrace.algorithms.sequences import SequenceAlgorithm, along, following
from headrace.config.algorithms.sequential import A3cSettings
from headrace.networks import Network
from headrace.policies import CategoricalPolicy, ClippedGaussianPolicy
from headrace.spaces import Spaces

OVERREACH_WEIGHT = 0.01


def v_trace(batch: Batch, value: Tensor, final: Tensor, ratio: Tensor, decay: float) -> tuple[Tensor, Tensor]:
    """The critic's targets and the policy's advantages. With `ratio` and `decay` at 1, those of n-step returns."""
    weight, carried = ratio.clamp(max=1), decay * batch["discount"] * batch["goes_on"]
    error = batch["reward"] + batch["discount"] * following(value, final, batch["goes_on"]) - value
    advantage = backward_sum(weight * error, weight * carried)
    return value + advantage, advantage


class A3c(SequenceAlgorithm):
    acting_group = "policy"
    reports = ("critic_loss", "value", "policy_loss", "entropy", "lag_kl")

    def __init__(self, settings: A3cSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.settings = settings
        self.policy = (
            CategoricalPolicy(settings, spaces)
            if spaces.action.discrete
            else ClippedGaussianPolicy(settings, spaces, settings.deviation)
        )
        self.critic = Network(settings, spaces, 1)

    def groups(self) -> dict[str, Group]:
        policy = Group(self.policy, self.loss, self.settings.policy_period)
        return {"policy": policy, "critic": Group(self.critic, self.loss)}

    def greedy(self, observation: Tensor) -> Tensor:
        return self.policy.greedy(observation)

    def behave(self, observation: Tensor, random: np.random.Generator) -> Batch:
        outputs = self.policy(observation)
        action = self.policy.draw(outputs, random)
        return {"action": action, "log_behaviour": self.policy.log_probability(outputs, action)}

    def loss(self, batch: Batch) -> Loss:
        outputs = self.policy(batch["observation"].flatten(0, 1)).unflatten(0, batch["reward"].shape)
        log_probability, entropy = self.policy.log_probability(outputs, batch["action"]), self.policy.entropy(outputs)
        value, final = (part.squeeze(-1) for part in along(self.critic, batch))
        with torch.no_grad():
            log_ratio = log_probability - batch["log_behaviour"]
            ratio = log_ratio.exp() if self.settings.v_trace else torch.ones_like(value)
            target, advantage = v_trace(batch, value, final, ratio, self.settings.trace_decay)
        policy_loss = -advantage * log_probability - self.settings.entropy_weight * entropy
        policy_loss = policy_loss + OVERREACH_WEIGHT * self.policy.overreach(outputs)
        critic_loss = 0.5 * (target - value).square()
        report = {"critic_loss": critic_loss, "value": value, "policy_loss": policy_loss, "entropy": entropy}
        report["lag_kl"] = 0.5 * log_ratio.square()
        return Loss(((policy_loss + critic_loss) * batch["valid"]).sum(dim=1), report)
