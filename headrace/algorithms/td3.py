"""TD3 (Fujimoto et al. 2018, arXiv 1802.09477).

With one critic, no target noise and a policy period of 1 it is DDPG (Lillicrap et al. 2016, arXiv 1509.02971).
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from headrace.algorithms.base import Algorithm, Batch, Group, Loss
from headrace.algorithms.losses import critic_regression
from headrace.config.algorithms import Td3Settings
from headrace.networks import Critics, Network, target_of
from headrace.spaces import Spaces

SATURATION = 2.5
"""tanh of it is 0.987."""


class Td3(Algorithm):
    acting_group = "policy"
    reports: ClassVar[tuple[str, ...]] = ("critic_loss", "value", "td_error", "policy_loss")
    noise_columns = ("next_noise",)

    def __init__(self, settings: Td3Settings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.settings = settings
        self.policy = self.make_policy(spaces)
        self.critic = Critics(settings, spaces, settings.critics)
        self.target_policy = target_of(self.policy)
        self.target_critic = target_of(self.critic)

    def make_policy(self, spaces: Spaces) -> nn.Module:
        return Network(self.settings, spaces, spaces.action.width)

    def groups(self) -> dict[str, Group]:
        period = self.settings.policy_period
        return {
            "policy": Group(self.policy, self.policy_loss, period, target=self.target_policy, target_period=period),
            "critic": Group(self.critic, self.critic_loss, target=self.target_critic, target_period=period),
        }

    def greedy(self, observation: Tensor) -> Tensor:
        return self.policy(observation).tanh()

    def critic_loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            next_unsquashed = self.target_policy(batch["next_observation"])
        return self.regress(batch, next_unsquashed)

    def regress(self, batch: Batch, next_unsquashed: Tensor) -> Loss:
        with torch.no_grad():
            limit = self.settings.target_noise_clip
            smoothing = (self.settings.target_noise * batch["next_noise"]).clamp(-limit, limit)
            next_action = (next_unsquashed.tanh() + smoothing).clamp(-1, 1)
            next_value = self.target_critic(batch["next_observation"], next_action).amin(dim=1)
            target = batch["reward"] + batch["discount"] * next_value
        return critic_regression(self.critic(batch["observation"], batch["action"]), target)

    def policy_loss(self, batch: Batch) -> Loss:
        unsquashed = self.policy(batch["observation"])
        policy_loss, report = self.action_loss(batch, unsquashed.tanh())
        return Loss(policy_loss + self.saturation(unsquashed), {"policy_loss": policy_loss} | report)

    def saturation(self, unsquashed: Tensor) -> Tensor:
        """Deep in tanh's tails no gradient gets through, and a policy that is pushed there early never comes back."""
        excess = (unsquashed.abs() - SATURATION).relu()
        return self.settings.saturation_penalty * (excess * excess).sum(dim=-1)

    def action_loss(self, batch: Batch, action: Tensor) -> Loss:
        """What the first critic holds against the policy's action."""
        return Loss(-self.critic.first(batch["observation"], action), {})
