"""Adam, clipping, the rate schedule and the target network, for one parameter group."""

import torch
from torch import Tensor

from headrace.config.algorithms import AlgoSettings
from headrace.model import Model
from headrace.spaces import Columns

BETAS = (0.9, 0.999)
EPSILON = 1e-8


class GroupOptimizer:
    def __init__(self, model: Model, name: str, algo: AlgoSettings) -> None:
        group = model.groups[name]
        self.slice = model.slices[name]
        self.period = group.period
        own = algo.of_group(name)
        self._lr, self._clip, self._weight_decay = own.lr or algo.lr, own.clip, own.weight_decay or 0.0
        self._lr_floor = algo.lr_floor if own.lr_schedule == "linear" else 1.0
        self._tau, self._target_period = algo.tau, group.target_period
        self._weights = model.weights[self.slice]
        self._target = model.weights[model.target_slices[name]] if group.target else None
        self._rule = group.rule
        self._mean, self._variance = (
            self._weights.new_zeros(0 if group.rule else len(self._weights)) for _ in range(2)
        )
        self._steps = self._weights.new_zeros(())
        self._state = {
            f"optimizer/{name}/{key}": tensor
            for key, tensor in {"mean": self._mean, "variance": self._variance, "steps": self._steps}.items()
        }

    def lr(self, progress: float) -> float:
        return self._lr * (1 - progress * (1 - self._lr_floor))

    def step(self, gradient: Tensor, norm: float, progress: float) -> None:
        if self._rule:
            return self._rule(gradient, self.lr(progress))
        if self._clip and norm > self._clip:
            gradient.mul_(self._clip / norm)
        self._steps.add_(1)
        # What torch.optim.AdamW(fused=True) calls, without its bookkeeping, which costs more than the step.
        torch._fused_adamw_(
            [self._weights], [gradient], [self._mean], [self._variance], [], [self._steps],
            lr=self.lr(progress), beta1=BETAS[0], beta2=BETAS[1], eps=EPSILON,
            weight_decay=self._weight_decay, amsgrad=False, maximize=False,
        )  # fmt: skip

    def follow(self, updates: int) -> None:
        if self._target is not None and updates % self._target_period == 0:
            self._target.lerp_(self._weights, self._tau)

    def state(self) -> Columns:
        return {name: tensor.numpy(force=True).copy() for name, tensor in self._state.items()}

    def restore(self, state: Columns) -> None:
        for name, tensor in self._state.items():
            tensor.copy_(torch.from_numpy(state[name]))
