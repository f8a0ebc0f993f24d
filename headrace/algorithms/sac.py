"""Soft Actor-Critic (Haarnoja et al. 2018, arXiv 1812.05905)."""

import math
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from headrace.algorithms.base import Algorithm, Batch, Group, Loss
from headrace.algorithms.losses import critic_regression
from headrace.choosing import drawn
from headrace.config.algorithms import SacSettings
from headrace.networks import Critics, Draw, Scalar, SquashedGaussianPolicy, target_of
from headrace.spaces import Spaces


class Sac(Algorithm):
    acting_group = "policy"
    reports: ClassVar[tuple[str, ...]] = ("critic_loss", "value", "td_error", "policy_loss", "entropy", "temperature")
    noise_columns = ("noise", "next_noise")

    def __init__(self, settings: SacSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.actions = spaces.action.width
        self.settings = settings
        self.target_entropy = -self.actions if settings.target_entropy is None else settings.target_entropy
        self.policy = SquashedGaussianPolicy(settings, spaces)
        self.critic = Critics(settings, spaces, count=2)
        self.target_critic = target_of(self.critic)
        self.log_temperature = Scalar(math.log(settings.temperature))

    def groups(self) -> dict[str, Group]:
        period = self.settings.policy_period
        temperature_loss = self.policy_loss if self.settings.learn_temperature else None
        return {
            "policy": Group(self.policy, self.policy_loss, period),
            "temperature": Group(self.log_temperature, temperature_loss, period),
            "critic": Group(self.critic, self.critic_loss, target=self.target_critic),
        }

    def greedy(self, observation: Tensor) -> Tensor:
        return self.policy.greedy(observation)

    def sample(self, observation: Tensor, random: np.random.Generator) -> Tensor:
        shape = len(observation), self.actions
        noise = drawn(lambda: self.noise_share() * random.standard_normal(shape, dtype=np.float32))
        return self.policy.sample(observation, noise)

    def noise_share(self) -> float:
        return 1.0

    def critic_loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            following = self.policy.draw(batch["next_observation"], batch["next_noise"])
        return self.regress(batch, following)

    def regress(self, batch: Batch, following: Draw) -> Loss:
        with torch.no_grad():
            next_q = self.target_critic(batch["next_observation"], following.action).amin(dim=1)
            next_value = next_q - self.log_temperature.value.exp() * following.log_probability
            target = batch["reward"] + batch["discount"] * next_value
        return critic_regression(self.critic(batch["observation"], batch["action"]), target)

    def policy_loss(self, batch: Batch) -> Loss:
        """Trains the temperature too: each term is detached from the other's parameters."""
        action, log_probability = self.policy(batch["observation"], batch["noise"])
        temperature, critics = self.log_temperature.value.detach().exp(), self.action_loss(batch, action)
        policy_loss = temperature * log_probability + critics.rows
        entropy = -log_probability.detach()
        temperature_loss = self.log_temperature.value * (entropy - self.target_entropy)
        report = {"policy_loss": policy_loss, "entropy": entropy, "temperature": temperature}
        return Loss(policy_loss + temperature_loss, report | critics.report)

    def action_loss(self, batch: Batch, action: Tensor) -> Loss:
        """What the critics hold against the policy's action."""
        return Loss(-self.critic(batch["observation"], action).min(dim=1).values, {})
