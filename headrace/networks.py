"""The networks that algorithms are built from."""

import copy
import math
from itertools import pairwise
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from headrace.config.algorithms import AlgoSettings
from headrace.encoders import make_encoder
from headrace.spaces import Spaces

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class InnerLinear(nn.Linear):
    """A layer between two hidden ones. Only these may multiply in bfloat16, which keeps under three digits."""

    in_bfloat16 = False

    def forward(self, input: Tensor) -> Tensor:
        if not self.in_bfloat16:
            return super().forward(input)
        return nn.functional.linear(input.bfloat16(), self.weight.bfloat16(), self.bias.bfloat16()).float()


class Mlp(nn.Module):
    def __init__(self, settings: AlgoSettings, inputs: int, outputs: int) -> None:
        super().__init__()
        hidden = settings.hidden
        self.layers = nn.ModuleList(
            (InnerLinear if 0 < index < len(hidden) else nn.Linear)(*sizes)
            for index, sizes in enumerate(pairwise([inputs, *hidden, outputs]))
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in hidden) if settings.layer_norm else None
        self._activation = getattr(nn.functional, settings.activation)

    def forward(self, values: Tensor) -> Tensor:
        *hidden, last = self.layers
        for index, layer in enumerate(hidden):
            values = self._activation(layer(values) if self.norms is None else self.norms[index](layer(values)))
        return last(values)


class Network(Mlp):
    """From an observation, through an encoder of its own, to `outputs` numbers."""

    def __init__(self, settings: AlgoSettings, spaces: Spaces, outputs: int) -> None:
        encoder = make_encoder(settings, spaces.observation)
        super().__init__(settings, encoder.width, outputs)
        self.encoder = encoder

    def forward(self, values: Tensor) -> Tensor:
        return super().forward(self.encoder(values))


class Critics(nn.Module):
    """Estimates of Q(s, a), independent but for their encoder."""

    def __init__(self, settings: AlgoSettings, spaces: Spaces, count: int) -> None:
        super().__init__()
        self.encoder = make_encoder(settings, spaces.observation)
        self.members = nn.ModuleList(Mlp(settings, self.encoder.width + spaces.action.width, 1) for _ in range(count))

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        """One column per critic."""
        inputs = torch.cat([self.encoder(observation), action], dim=1)
        return torch.cat([member(inputs) for member in self.members], dim=1)

    def start_at_zero(self) -> None:
        for member in self.members:
            for parameter in member.layers[-1].parameters():  # type: ignore[index, union-attr]
                parameter.data.zero_()

    def first(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.members[0](torch.cat([self.encoder(observation), action], dim=1)).squeeze(1)


class Draw(NamedTuple):
    action: Tensor
    log_probability: Tensor
    greedy: Tensor


class SquashedGaussianPolicy(nn.Module):
    LOG_STD_RANGE = (-20.0, 2.0)

    def __init__(self, settings: AlgoSettings, spaces: Spaces) -> None:
        super().__init__()
        self.body = Network(settings, spaces, 2 * spaces.action.width)

    def forward(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return self.draw(observation, noise)[:2]

    def draw(self, observation: Tensor, noise: Tensor) -> Draw:
        """The action that standard normal `noise` stands for."""
        mean, log_std = self._gaussian(observation)
        unsquashed = mean + log_std.exp() * noise
        log_gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
        # log(1 − tanh²u), in a form that stays finite where tanh rounds to 1.
        log_slope = 2 * (math.log(2) - unsquashed - nn.functional.softplus(-2 * unsquashed))
        return Draw(unsquashed.tanh(), (log_gaussian - log_slope).sum(dim=1), mean.tanh())

    def sample(self, observation: Tensor, noise: Tensor) -> Tensor:
        mean, log_std = self._gaussian(observation)
        return (mean + log_std.exp() * noise).tanh()

    def greedy(self, observation: Tensor) -> Tensor:
        return self.body(observation).chunk(2, dim=1)[0].tanh()

    def _gaussian(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.body(observation).chunk(2, dim=1)
        return mean, log_std.clamp(*self.LOG_STD_RANGE)


class QNetwork(nn.Module):
    """Q(s, ·) for discrete actions. Dueling (Wang et al. 2016) adds a state value to centred advantages."""

    def __init__(self, settings: AlgoSettings, spaces: Spaces, dueling: bool) -> None:
        super().__init__()
        self.dueling = dueling
        self.body = Network(settings, spaces, spaces.action.width + dueling)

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
