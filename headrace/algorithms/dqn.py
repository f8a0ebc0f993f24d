"""DQN (Mnih et al. 2015), with double Q-learning (van Hasselt et al. 2016) and dueling heads as options."""

import torch
from torch import Tensor, nn

from headrace.algorithms.base import Algorithm, Batch, Group, Loss
from headrace.config.algorithms import DqnSettings
from headrace.networks import QNetwork, target_of
from headrace.policies import at_action
from headrace.spaces import Spaces


class Dqn(Algorithm):
    acting_group = "q"
    reports = ("critic_loss", "value", "td_error")

    def __init__(self, settings: DqnSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.settings = settings
        self.q = QNetwork(settings, spaces, settings.dueling)
        self.target_q = target_of(self.q)

    def groups(self) -> dict[str, Group]:
        return {"q": Group(self.q, self.q_loss, target=self.target_q, target_period=self.settings.target_period)}

    def greedy(self, observation: Tensor) -> Tensor:
        return self.q(observation).argmax(dim=1)

    def q_loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            next_q = self.target_q(batch["next_observation"])
            next_action = self.greedy(batch["next_observation"]) if self.settings.double else next_q.argmax(dim=1)
            target = batch["reward"] + batch["discount"] * at_action(next_q, next_action)
        value = at_action(self.q(batch["observation"]), batch["action"])
        rows = nn.functional.huber_loss(value, target, reduction="none")
        return Loss(rows, {"critic_loss": rows, "value": value, "td_error": value - target})
