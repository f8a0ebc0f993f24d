"""The networks that algorithms are built from."""

import copy
import math
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class InnerLinear(nn.Linear):
    """A layer between two hidden ones. Only these may multiply in bfloat16, which keeps under three digits."""

    in_bfloat16 = False

    def forward(self, input: Tensor) -> Tensor:
        if not self.in_bfloat16:
            return super().forward(input)
        return nn.functional.linear(input.bfloat16(), self.weight.bfloat16(), self.bias.bfloat16()).float()


class Mlp(nn.Module):
    def __init__(self, inputs: int, hidden: list[int], outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            (InnerLinear if 0 < index < len(hidden) else nn.Linear)(*sizes)
            for index, sizes in enumerate(pairwise([inputs, *hidden, outputs]))
        )

    def forward(self, values: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            values = layer(values).relu()
        return last(values)


class Critics(nn.Module):
    """Independent estimates of Q(s, a)."""

    def __init__(self, observations: int, actions: int, hidden: list[int], count: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(Mlp(observations + actions, hidden, 1) for _ in range(count))

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        """One column per critic."""
        inputs = torch.cat([observation, action], dim=1)
        return torch.cat([member(inputs) for member in self.members], dim=1)

    def first(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.members[0](torch.cat([observation, action], dim=1)).squeeze(1)


class SquashedGaussianPolicy(nn.Module):
    LOG_STD_RANGE = (-20.0, 2.0)

    def __init__(self, observations: int, hidden: list[int], actions: int) -> None:
        super().__init__()
        self.body = Mlp(observations, hidden, 2 * actions)

    def forward(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The action that standard normal `noise` stands for, and its log-probability."""
        unsquashed, log_std = self._draw(observation, noise)
        log_gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
        # log(1 − tanh²u), in a form that stays finite where tanh rounds to 1.
        log_slope = 2 * (math.log(2) - unsquashed - nn.functional.softplus(-2 * unsquashed))
        return unsquashed.tanh(), (log_gaussian - log_slope).sum(dim=1)

    def sample(self, observation: Tensor, noise: Tensor) -> Tensor:
        return self._draw(observation, noise)[0].tanh()

    def greedy(self, observation: Tensor) -> Tensor:
        return self.body(observation).chunk(2, dim=1)[0].tanh()

    def _draw(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.body(observation).chunk(2, dim=1)
        log_std = log_std.clamp(*self.LOG_STD_RANGE)
        return mean + log_std.exp() * noise, log_std


class QNetwork(nn.Module):
    """Q(s, ·) for discrete actions. Dueling (Wang et al. 2016) adds a state value to centred advantages."""

    def __init__(self, observations: int, hidden: list[int], actions: int, dueling: bool) -> None:
        super().__init__()
        self.dueling = dueling
        self.body = Mlp(observations, hidden, actions + dueling)

    def forward(self, observation: Tensor) -> Tensor:
        outputs = self.body(observation)
        if not self.dueling:
            return outputs
        value, advantages = outputs.split([1, outputs.shape[1] - 1], dim=1)
        return value + advantages - advantages.mean(dim=1, keepdim=True)


class Scalar(nn.Module):
    def __init__(self, initial: float) -> None:
        super().__init__()
        self.value = nn.Parameter(torch.tensor([initial]))


def target_of(network: ModuleT) -> ModuleT:
    return copy.deepcopy(network).requires_grad_(False)
