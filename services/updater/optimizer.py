"""Adam, clipping, the rate schedule and the target network, for one parameter group."""

from collections.abc import Callable
from functools import cached_property, partial

import torch
from torch import Tensor

from headrace.algorithms.base import BETAS
from headrace.compiler import Sweep
from headrace.config.algorithms import AlgoSettings
from headrace.model import Model
from headrace.spaces import Array, Columns

EPSILON = 1e-8


def adamw(rates: Tensor, weights: Tensor, mean: Tensor, variance: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
    """The weights and moments after a step (Loshchilov and Hutter 2019). `rates` has the bias corrections in it."""
    decay, rate, correction = rates
    mean, variance = mean.lerp(gradient, 1 - BETAS[0]), variance.lerp(gradient * gradient, 1 - BETAS[1])
    return weights * decay - rate * mean / (variance.sqrt() * correction + EPSILON), mean, variance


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
        self._steps, self._rates = self._weights.new_zeros(()), self._weights.new_zeros(3)
        if group.moments:
            self._mean, self._variance, self._steps = (parameter.data for parameter in group.moments.parameters())
        self._warm_up = group.warm_up
        self.take: Callable[[Tensor, float], None] = self.descend
        """Where a clipped gradient goes. For a group that agents share, that is their pool."""
        self._state = {
            f"optimizer/{name}/{key}": tensor
            for key, tensor in {"mean": self._mean, "variance": self._variance, "steps": self._steps}.items()
        }

    def lr(self, progress: float) -> float:
        share = self._warm_up(float(self._steps) * self.period) if self._warm_up else 1
        return share * self._lr * (1 - progress * (1 - self._lr_floor))

    @property
    def steps(self) -> int:
        return int(self._steps)

    def step(self, gradient: Tensor, norm: float, progress: float) -> None:
        if self._rule:
            return self._rule(gradient, self.lr(progress))
        if self._clip and norm > self._clip:
            gradient.mul_(self._clip / norm)
        self.take(gradient, progress)

    def descend(self, gradient: Tensor, progress: float) -> None:
        if not self._weights.is_cpu:
            return self._descend_on_gpu(gradient, progress)
        step, steps, rates = self._compiled
        steps[0] = count = steps.item() + 1
        lr = self.lr(progress)
        rates[0], rates[1], rates[2] = (
            1 - lr * self._weight_decay,
            lr / (1 - BETAS[0] ** count),
            (1 - BETAS[1] ** count) ** -0.5,
        )
        step(gradient)

    @cached_property
    def _compiled(self) -> tuple[Sweep, Array, Array]:
        """It takes a fifth of the time of torch's fused step."""
        step = Sweep(partial(adamw, self._rates), [self._weights, self._mean, self._variance], changed=3, arguments=1)
        return step, self._steps.numpy().reshape(1), self._rates.numpy()

    def _descend_on_gpu(self, gradient: Tensor, progress: float) -> None:
        self._steps.add_(1)
        # What torch.optim.AdamW(fused=True) calls, without its bookkeeping, which costs more than the step.
        torch._fused_adamw_(
            [self._weights], [gradient], [self._mean], [self._variance], [], [self._steps],
            lr=self.lr(progress), beta1=BETAS[0], beta2=BETAS[1], eps=EPSILON,
            weight_decay=self._weight_decay, amsgrad=False, maximize=False,
        )  # fmt: skip

    def follow(self, updates: int) -> None:
        if self._target is not None and updates % self._target_period == 0:
            self._move_target()

    @cached_property
    def _move_target(self) -> Callable[[], object]:
        assert self._target is not None
        if not self._target.is_cpu or self._tau == 1:
            return partial(self._target.lerp_, self._weights, self._tau)
        return Sweep(
            lambda target, weights: (target.lerp(weights, self._tau),), [self._target, self._weights], changed=1
        )

    def start_afresh(self, weights: Tensor) -> None:
        for tensor in (self._weights, *([] if self._target is None else [self._target])):
            tensor.copy_(weights)
        for tensor in self._state.values():
            tensor.zero_()

    def copy_from(self, other: "GroupOptimizer") -> None:
        self._weights.copy_(other._weights)
        self.restore(other.state())

    def state(self) -> Columns:
        return {name: tensor.numpy(force=True).copy() for name, tensor in self._state.items()}

    def restore(self, state: Columns) -> None:
        for name, tensor in self._state.items():
            tensor.copy_(torch.from_numpy(state[name]))
