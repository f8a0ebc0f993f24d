"""Policies whose actions have a probability. Each has one set of methods on its own outputs, for any leading axes."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from headrace.choosing import drawn
from headrace.config.algorithms import AlgoSettings
from headrace.networks import Network
from headrace.spaces import Spaces

FIRST_OUTPUTS = 0.01
"""The last layer starts this small, so that a new policy has no leaning."""


def at_action(values: Tensor, action: Tensor) -> Tensor:
    return values.gather(-1, action.unsqueeze(-1)).squeeze(-1)


def _unbiased(settings: AlgoSettings, spaces: Spaces) -> Network:
    network = Network(settings, spaces, spaces.action.width)
    for parameter in network.layers[-1].parameters():
        parameter.data *= FIRST_OUTPUTS
    return network


class CategoricalPolicy(nn.Module):
    """Its outputs are log π(·|s)."""

    def __init__(self, settings: AlgoSettings, spaces: Spaces) -> None:
        super().__init__()
        self.body = _unbiased(settings, spaces)

    def forward(self, observation: Tensor) -> Tensor:
        return self.body(observation).log_softmax(dim=1)

    def greedy(self, observation: Tensor) -> Tensor:
        return self.body(observation).argmax(dim=1)

    def draw(self, outputs: Tensor, random: np.random.Generator) -> Tensor:
        return (outputs + drawn(partial(random.gumbel, size=outputs.shape))).argmax(dim=1)

    def log_probability(self, outputs: Tensor, action: Tensor) -> Tensor:
        return at_action(outputs, action)

    def entropy(self, outputs: Tensor) -> Tensor:
        return -(outputs.exp() * outputs).sum(dim=-1)

    def overreach(self, outputs: Tensor) -> Tensor | float:
        return 0.0


class ClippedGaussianPolicy(nn.Module):
    """Its outputs are the means. An action at a bound has the probability of all beyond it (Fujita and Maeda 2018)."""

    def __init__(self, settings: AlgoSettings, spaces: Spaces, deviation: float) -> None:
        super().__init__()
        self.body = _unbiased(settings, spaces)
        self.log_deviation = nn.Parameter(torch.full((spaces.action.width,), math.log(deviation)))

    def forward(self, observation: Tensor) -> Tensor:
        return self.body(observation)

    def greedy(self, observation: Tensor) -> Tensor:
        return self.body(observation).clamp(-1, 1)

    def draw(self, outputs: Tensor, random: np.random.Generator) -> Tensor:
        noise = drawn(partial(random.standard_normal, outputs.shape, np.float32))
        return (outputs + self.log_deviation.exp() * noise).clamp(-1, 1)

    def log_probability(self, outputs: Tensor, action: Tensor) -> Tensor:
        distance = (action - outputs) / self.log_deviation.exp()
        inside = -0.5 * distance.square() - self.log_deviation - 0.5 * math.log(2 * math.pi)
        return torch.where(action.abs() < 1, inside, torch.special.log_ndtr(-action.sign() * distance)).sum(dim=-1)

    def entropy(self, outputs: Tensor) -> Tensor:
        """Of the Gaussian before it is clipped."""
        return (self.log_deviation + 0.5 * math.log(2 * math.pi * math.e)).sum().expand(outputs.shape[:-1])

    def overreach(self, outputs: Tensor) -> Tensor | float:
        """A mean far beyond a bound only ever gives that bound, and no gradient would bring it back."""
        return (outputs.abs() - 1).relu().square().sum(dim=-1)
