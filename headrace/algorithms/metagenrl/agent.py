"""One agent: TD3's critics, a policy that descends the objective, and the objective's gradient through such a step."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.func import functional_call

from headrace.algorithms.base import BETAS, AdamMoments, Batch, Group, Loss, further_batch
from headrace.algorithms.metagenrl.objective import Objective, masked_mean
from headrace.algorithms.returns import backward_sum
from headrace.algorithms.sequences import SequenceAlgorithm, following
from headrace.algorithms.td3 import Td3
from headrace.config.algorithms.metagenrl import MetaGenRlSettings
from headrace.recurrence import RecurrentNetwork
from headrace.spaces import Spaces

Weights = dict[str, Tensor]

WARMUP_BASE = 25
ROOT_EPSILON = 1e-12
"""Inside the root, so that the derivative of Adam's step stays finite where the variance is 0."""


class MetaGenRl(SequenceAlgorithm, Td3):
    reports = (*Td3.reports, "meta_loss", "meta_gain", "inner_step")
    settings: MetaGenRlSettings

    def __init__(self, settings: MetaGenRlSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.memory_size = 2 * settings.memory
        self.objective = Objective()
        self.moments = AdamMoments(self.policy) if settings.inner_optimizer == "adam" else None

    def make_policy(self, spaces: Spaces) -> nn.Module:
        if units := self.settings.memory:
            return RecurrentNetwork(self.settings, spaces, units, spaces.action.width)
        return super().make_policy(spaces)

    def groups(self) -> dict[str, Group]:
        settings = self.settings
        groups = {name: replace(group, reset_chance=settings.reset_chance) for name, group in super().groups().items()}
        groups["policy"] = replace(groups["policy"], moments=self.moments, warm_up=self.rate_share)
        meta_loss = self.policy_loss if settings.objective == "meta" else None
        groups["objective"] = Group(self.objective, meta_loss, settings.policy_period)
        return groups | ({"moments": Group(self.moments, None)} if self.moments else {})

    def recall(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        assert isinstance(self.policy, RecurrentNetwork)
        return self.policy.recall(observation, memory)

    def greedy(self, observation: Tensor) -> Tensor:
        return (self.policy.body if isinstance(self.policy, RecurrentNetwork) else self.policy)(observation).tanh()

    def rate_share(self, updates: float) -> float:
        done = min(1, updates / self.settings.lr_warmup) if self.settings.lr_warmup else 1
        return (WARMUP_BASE**done - 1) / (WARMUP_BASE - 1)

    def further_batches(self, groups: tuple[str, ...]) -> int:
        return self.settings.inner_steps if "objective" in groups else 0

    def schedules(self, updates: int, progress: float) -> dict[str, float]:
        anneals = self.settings.objective == "meta" and updates < self.settings.anneal_updates
        return {"critic_share": 1 - updates / self.settings.anneal_updates} if anneals else {}

    def critic_loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            states = _with_final_state(batch)
            unsquashed = self._run(self.target_policy, states, batch)[:, 1:]
        steps = {name: batch[name] for name in ("observation", "action", "reward", "discount", "next_noise")}
        steps = {name: column.flatten(0, 1) for name, column in (steps | {"next_observation": states[:, 1:]}).items()}
        loss, shape = self.regress(steps, unsquashed.flatten(0, 1)), batch["valid"].shape
        report = {name: values.reshape(*shape, -1)[..., 0] for name, values in loss.report.items()}
        return Loss((loss.rows.reshape(shape) * batch["valid"]).sum(dim=1), report)

    def policy_loss(self, batch: Batch) -> Loss:
        """Under `meta` it trains the objective too. Neither term reaches the other's parameters."""
        valid, kind = batch["valid"], self.settings.objective
        if kind == "meta":
            return self._meta_loss(batch)
        unsquashed = self._run(self.policy, _with_final_state(batch), batch)
        if kind == "off":
            loss = -self._value(batch["observation"], unsquashed[:, :-1].tanh())
        else:
            loss = (self._reinforce if kind == "reinforce" else self._learned)(batch, unsquashed.tanh())[0]
        return Loss(((loss + self.saturation(unsquashed[:, :-1])) * valid).sum(dim=1), {"policy_loss": loss})

    def _meta_loss(self, batch: Batch) -> Loss:
        """The policy's real step has the gradient of the first trial step, so that is worked out once."""
        settings, valid = self.settings, batch["valid"]
        batches = [batch, *(further_batch(batch, number) for number in range(settings.inner_steps))]
        trial = {name: weights.detach().requires_grad_() for name, weights in self.policy.named_parameters()}
        moments = self.moments.split(trial) if self.moments else None
        for number, inner in enumerate(batches[:-1]):
            action = self._run(self.policy, _with_final_state(inner), inner, trial).tanh()
            loss, value = self._learned(inner, action)
            parts = torch.autograd.grad(loss.sum(), list(trial.values()), create_graph=True, materialize_grads=True)
            gradient = dict(zip(trial, parts, strict=True))
            if not number:
                first_loss, first_gradient, action_before, value_before = loss, gradient, action[:, :-1], value
            if moments:
                trial, moments = self._adam_step(trial, gradient, moments, inner["valid"].sum(), number)
            else:
                trial = {name: trial[name] - settings.inner_lr * gradient[name] for name in trial}

        joint = {
            name: torch.cat([each[name] for each in batches])
            for name in batch.keys() & {"observation", "valid", "memory"}
        }
        action_after = self._run(self.policy, joint["observation"], joint, trial).tanh()
        value_after = self._value(joint["observation"], action_after)
        meta_loss = -masked_mean(value_after, joint["valid"])

        slope = sum((weights * first_gradient[name].detach()).sum() for name, weights in self.policy.named_parameters())
        critic_share = batch.get("critic_share", torch.zeros_like(batch["weight"]))
        rows = (1 - critic_share) * slope / len(valid) + meta_loss * valid.sum(dim=1)
        if "critic_share" in batch or settings.saturation_penalty:
            unsquashed = self._run(self.policy, batch["observation"], batch)
            rows = rows + (self.saturation(unsquashed) * valid).sum(dim=1)
        if "critic_share" in batch:
            rows = rows - critic_share * (self._value(batch["observation"], unsquashed.tanh()) * valid).sum(dim=1)
        report = {"policy_loss": first_loss, "meta_loss": meta_loss.expand_as(valid)}
        report["meta_gain"] = value_after[: len(valid)] - value_before
        report["inner_step"] = (action_after[: len(valid)] - action_before).abs().mean(dim=-1)
        return Loss(rows, report)

    def _adam_step(
        self, trial: Weights, gradient: Weights, moments: tuple[Weights, Weights], steps: Tensor, number: int
    ) -> tuple[Weights, tuple[Weights, Weights]]:
        """On the gradient of the mean, like the real steps whose moments it starts from."""
        assert self.moments
        count = self.moments.steps + number + 1
        mean = {name: torch.lerp(gradient[name] / steps, moments[0][name], BETAS[0]) for name in trial}
        variance = {name: torch.lerp((gradient[name] / steps).square(), moments[1][name], BETAS[1]) for name in trial}
        rate, correction = self.settings.inner_lr / (1 - BETAS[0] ** count), 1 - BETAS[1] ** count
        moved = {
            name: trial[name] - rate * mean[name] * (variance[name] / correction + ROOT_EPSILON).rsqrt()
            for name in trial
        }
        return moved, (mean, variance)

    def _learned(self, batch: Batch, action: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's loss and value. `action` also has the final state's."""
        value, next_value = self._values(batch, action)
        return self.objective(batch, action[:, :-1], value, next_value, self.settings.n_step), value

    def _reinforce(self, batch: Batch, action: Tensor) -> tuple[Tensor, Tensor]:
        value, next_value = self._values(batch, action)
        error = batch["reward"] + batch["discount"] * next_value - value
        advantage = backward_sum(error, self.settings.trace_decay * batch["discount"] * batch["goes_on"])
        return (batch["action"] - action[:, :-1]).square().mean(dim=-1) * advantage, value

    def _values(self, batch: Batch, action: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            value = self._value(_with_final_state(batch), action)
        return value[:, :-1], value[:, 1:]

    def _value(self, states: Tensor, action: Tensor) -> Tensor:
        return self.critic.first(states.flatten(0, 1), action.flatten(0, 1)).reshape(states.shape[:2])

    def _run(self, policy: nn.Module, states: Tensor, batch: Batch, weights: Weights | None = None) -> Tensor:
        """Its outputs before tanh. A recurrent one starts from the memory that the sampler had."""
        if self.memory_size:
            return functional_call(policy, weights or {}, (states, batch["memory"][:, 0]))
        return functional_call(policy, weights or {}, states.flatten(0, 1)).unflatten(0, states.shape[:2])


def _with_final_state(batch: Batch) -> Tensor:
    """One step longer, with each window's last next state right after its last valid step."""
    observation = batch["observation"]
    return torch.cat(
        [observation[:, :1], following(observation, batch["next_observation"], batch["goes_on"].unsqueeze(-1))], dim=1
    )
