"""ACER for discrete actions (Wang et al. 2017, arXiv 1611.01224), with Retrace (Munos et al. 2016)."""

import numpy as np
import torch
from torch import Tensor

from headrace.algorithms.base import Batch, Group, Loss
from headrace.algorithms.returns import backward_sum
from headrace.algorithms.sequences import SequenceAlgorithm, along, following
from headrace.config.algorithms.sequential import AcerSettings
from headrace.networks import Network, target_of
from headrace.policies import CategoricalPolicy, at_action
from headrace.spaces import Spaces

LEAST_PROBABILITY = 1e-8


def retrace(batch: Batch, q: Tensor, value: Tensor, final: Tensor, ratio: Tensor) -> Tensor:
    """Rₜ = rₜ + γ·(Vₜ₊₁ + min(1, ρₜ₊₁)·(Rₜ₊₁ − Qₜ₊₁)), where `q` and `ratio` are of the actions taken."""
    error = batch["reward"] + batch["discount"] * following(value, final, batch["goes_on"]) - q
    return q + backward_sum(error, batch["discount"] * batch["goes_on"] * ratio.clamp(max=1).roll(-1, dims=1))


def policy_slope(policy: Tensor, ratio: Tensor, action: Tensor, taken: Tensor, others: Tensor, cut: float) -> Tensor:
    """g = ∂objective/∂π. The advantage of the action `taken` counts up to the `cut`, and Q makes up the rest."""
    is_taken = action.unsqueeze(-1) == torch.arange(policy.shape[-1], device=policy.device)
    return is_taken * ratio.clamp(max=cut) * taken.unsqueeze(-1) / policy + (1 - cut / ratio).relu() * others


def within_trust_region(slope: Tensor, policy: Tensor, average: Tensor, radius: float) -> Tensor:
    """The nearest z to g that raises KL(average ‖ policy) by at most the `radius`, to first order."""
    k = -average / policy
    excess = ((k * slope).sum(dim=-1, keepdim=True) - radius) / k.square().sum(dim=-1, keepdim=True)
    return slope - excess.relu() * k


class Acer(SequenceAlgorithm):
    acting_group = "policy"
    reports = ("critic_loss", "value", "fresh_entropy", "fresh_kl", "replay_entropy", "replay_kl")

    def __init__(self, settings: AcerSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.settings = settings
        self.policy = CategoricalPolicy(settings, spaces)
        self.critic = Network(settings, spaces, spaces.action.n)
        self.average_policy = target_of(self.policy)

    def groups(self) -> dict[str, Group]:
        period = self.settings.policy_period
        policy = Group(self.policy, self.loss, period, target=self.average_policy, target_period=period)
        return {"policy": policy, "critic": Group(self.critic, self.loss)}

    def greedy(self, observation: Tensor) -> Tensor:
        return self.policy.greedy(observation)

    def behave(self, observation: Tensor, random: np.random.Generator) -> Batch:
        log_policy = self.policy(observation)
        return {"action": self.policy.draw(log_policy, random), "behaviour": log_policy.exp()}

    def loss(self, batch: Batch) -> Loss:
        settings, action = self.settings, batch["action"]
        (log_policy, final_log_policy), (q, final_q) = along(self.policy, batch), along(self.critic, batch)
        entropy, q_taken = self.policy.entropy(log_policy), at_action(q, action)
        with torch.no_grad():
            policy, log_average = log_policy.exp().clamp(min=LEAST_PROBABILITY), along(self.average_policy, batch)[0]
            ratio = policy / batch["behaviour"].clamp(min=LEAST_PROBABILITY)
            value, final = (policy * q).sum(dim=-1), (final_log_policy.exp() * final_q).sum(dim=-1)
            target = retrace(batch, q_taken, value, final, at_action(ratio, action))
            slope = policy_slope(policy, ratio, action, target - value, q - value.unsqueeze(-1), settings.truncation)
            if settings.trust_region:
                slope = within_trust_region(slope, policy, log_average.exp(), settings.trust_region)
            kl = (log_average.exp() * (log_average - log_policy)).sum(dim=-1)
        policy_loss = -(log_policy.exp() * slope).sum(dim=-1) - settings.entropy_weight * entropy
        critic_loss = 0.5 * (target - q_taken).square()
        phase = "fresh" if "fresh" in batch else "replay"
        report = {"critic_loss": critic_loss, "value": value, f"{phase}_entropy": entropy, f"{phase}_kl": kl}
        return Loss(((policy_loss + critic_loss) * batch["valid"]).sum(dim=1), report)
