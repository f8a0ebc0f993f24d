"""Mixed Policy Gradient (Guan et al. 2021, arXiv 2102.11513).

It is TD3, but for its policy's loss: early on that follows rollouts in the user's model, and later the critic.
"""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from headrace.algorithms.base import Batch, Loss
from headrace.algorithms.plant import Plant
from headrace.algorithms.td3 import Td3
from headrace.config.algorithms.mpg import MpgSettings
from headrace.spaces import Spaces

NEGLIGIBLE = 1e-4
"""Below this weight the rollout is left out, and an update costs what TD3's does."""


def model_weight(updates: int, settings: MpgSettings) -> float:
    """w_H. The critic's w₀ is the rest."""
    if settings.gradient != "mixed":
        return float(settings.gradient == "model")
    eta, horizon = settings.mix_rate, settings.horizon
    decay = min(1.5, 1 - eta + 2 * eta * updates / settings.mix_updates)
    biases = (1.0, decay**horizon) if decay < 1 else ((2 - decay) ** horizon, 1.0)
    return float((1 / (torch.tensor(biases, dtype=torch.float64) + 1e-8)).softmax(dim=0)[1])


class Mpg(Td3):
    reports = (*Td3.reports, "model_weight")
    settings: MpgSettings

    def __init__(self, settings: MpgSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self._spaces = spaces
        # A rollout ends in the critic's value, and that of a random one can drown the model's rewards.
        for critic in (self.critic, self.target_critic):
            critic.start_at_zero()
        self._all_actions = settings.gradient == "model" if settings.all_actions is None else settings.all_actions

    @cached_property
    def plant(self) -> Plant:
        """Only learners import it, so a trained policy opens without."""
        assert self.settings.model
        return Plant(self.settings.model, self._spaces, self.preprocessor.reward_scale.device)

    def examine(self, windows: Batch) -> Iterator[str]:
        if self.settings.model:
            from headrace.algorithms.plant_checks import examine_plant  # it loads LLVM, which a sampler may not need

            yield from examine_plant(self.plant, windows, self.settings.horizon)

    def can_be_compiled(self, batch: Batch) -> bool:
        return "model_weight" not in batch or self.plant.can_be_compiled

    def draws_at_random(self, batch: Batch) -> bool:
        return "model_weight" in batch and self.plant.is_random

    def prepare(self, windows: Batch) -> Batch:
        return super().prepare(windows) | {"raw_observation": windows["observation"].float()}

    def schedules(self, updates: int, progress: float) -> dict[str, float]:
        weight = model_weight(updates, self.settings)
        return {"model_weight": weight} if weight > NEGLIGIBLE else {}

    def action_loss(self, batch: Batch, action: Tensor) -> Loss:
        """−w₀J₀ − w_H·J_H."""
        if (weight := batch.get("model_weight")) is None:
            return Loss(super().action_loss(batch, action).rows, {"model_weight": torch.zeros_like(batch["weight"])})
        first = action if self._all_actions else action.detach().requires_grad_()
        rows = (1 - weight) * super().action_loss(batch, first).rows - weight * self.roll_out(batch, first)
        if not self._all_actions:  # later actions pass the gradient on to the first, and only that trains the policy
            (slope,) = torch.autograd.grad(rows.sum(), first)
            rows = rows.detach() + (slope * (action - action.detach())).sum(dim=1)
        return Loss(rows, {"model_weight": weight})

    def roll_out(self, batch: Batch, action: Tensor) -> Tensor:
        """J_H: the model's rewards from this action on, and then the critic's value."""
        state, rewards, gamma = batch["raw_observation"], [], self.settings.gamma
        for _ in range(self.settings.horizon):
            state, reward = self.plant.step(state, action)
            observation = self.preprocessor.observations(state)
            action = self.greedy(observation)
            rewards.append(reward)
        discounts = gamma ** torch.arange(len(rewards), dtype=action.dtype, device=action.device)
        tail = gamma ** len(rewards) * self.critic.first(observation, action)
        return self.preprocessor.rewards(torch.stack(rewards, dim=1)) @ discounts + tail
