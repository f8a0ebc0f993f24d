"""The learned loss. It never sees the state, and its size does not depend on the action's."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from headrace.algorithms.base import Batch
from headrace.recurrence import Lstm

WIDTH, VALUE_FEATURES = 32, 8
KAPPA = 1e-3
DIFFERENCE_GAIN = 10
EPSILON = 1e-8


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    return (values * valid).sum() / valid.sum()


def standardized(valid: Tensor, values: Tensor, *alike: Tensor) -> list[Tensor]:
    """All of them by the mean and deviation of `values` over the valid steps."""
    mean = masked_mean(values, valid)
    scale = (masked_mean((values - mean).square(), valid) + EPSILON).rsqrt()
    return [(each - mean) * scale for each in (values, *alike)]


class MixedLayers(nn.Module):
    """Half of each layer's units are ReLUs, and half are squares, which let it form products."""

    def __init__(self, sizes: list[int], layer_norm: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.norms = nn.ModuleList(nn.LayerNorm(width) if layer_norm else nn.Identity() for width in sizes[1:])

    def forward(self, values: Tensor) -> Tensor:
        for layer, norm in zip(self.layers, self.norms, strict=True):
            first, second = norm(layer(values)).chunk(2, dim=-1)
            values = torch.cat([first.relu(), second * second], dim=-1)
        return values


class Objective(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.actions = MixedLayers([2, WIDTH, WIDTH, WIDTH], layer_norm=True)
        self.values = nn.Sequential(MixedLayers([4, WIDTH, WIDTH], layer_norm=False), nn.Linear(WIDTH, VALUE_FEATURES))
        # One action changes the value by a hundredth of its spread, so the first layer starts out alert to V' − V.
        weights = self.values.get_parameter("0.layers.0.weight").data
        weights[:, 2] *= DIFFERENCE_GAIN
        weights[:, 3] -= weights[:, 2]
        self.lstm = Lstm(WIDTH + VALUE_FEATURES, WIDTH)
        self.head = nn.Sequential(MixedLayers([WIDTH, WIDTH, WIDTH], layer_norm=True), nn.Linear(WIDTH, 1))

    def forward(self, batch: Batch, action: Tensor, value: Tensor, next_value: Tensor, most_steps: int) -> Tensor:
        """A loss for each step, 0 on the padding. `action` is the policy's, and the only way to its gradient."""
        valid = batch["valid"]
        of_actions = self.actions(torch.stack([batch["action"], action], dim=-1)).mean(dim=2)
        (reward,), (value, next_value) = standardized(valid, batch["reward"]), standardized(valid, value, next_value)
        time = (torch.arange(valid.shape[1], device=valid.device) / most_steps).expand_as(valid).to(valid.dtype)
        of_values = self.values(torch.stack([reward, time, next_value * (batch["discount"] > 0), value], dim=-1))
        error = self.head(self.lstm.backwards(torch.cat([of_actions, of_values], dim=-1), valid)).squeeze(-1)
        return (KAPPA * error).tanh() / KAPPA * valid
