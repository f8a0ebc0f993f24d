"""Raw observations and rewards, as replay stores them, to what the networks see."""

import numpy as np
import torch
from torch import Tensor, nn

from headrace.config.schema import PreprocessSettings
from headrace.moments import Moments
from headrace.spaces import Space

CLIP = 10.0
EPSILON = 1e-8


class Preprocessor(nn.Module):
    """Its statistics are untrained parameters, so they travel and are saved with the weights."""

    def __init__(self, settings: PreprocessSettings, observation: Space) -> None:
        super().__init__()
        self.settings = settings
        self.classes = observation.n
        scale = torch.ones(observation.width) * torch.tensor(settings.observation_scale)
        self.observation_mean = nn.Parameter(torch.zeros(observation.width), requires_grad=False)
        self.observation_scale = nn.Parameter(scale, requires_grad=False)
        self.reward_scale = nn.Parameter(torch.tensor([settings.reward_scale]), requires_grad=False)

    def observations(self, raw: Tensor) -> Tensor:
        if self.classes:  # not `one_hot`, whose check of the values cannot be traced
            raw = raw.unsqueeze(1) == torch.arange(self.classes, device=raw.device)
        values = raw.float()
        match self.settings.observation:
            case "none":
                return values
            case "scale":
                return values * self.observation_scale
            case "normalize":
                return ((values - self.observation_mean) * self.observation_scale).clamp(-CLIP, CLIP)

    def rewards(self, raw: Tensor) -> Tensor:
        match self.settings.reward:
            case "none":
                return raw
            case "scale":
                return (raw + self.settings.reward_shift) * self.reward_scale
            case "normalize":
                return (raw * self.reward_scale).clamp(-CLIP, CLIP)

    def adopt(self, moments: dict[str, Moments]) -> None:
        """Takes the moments of `observation` and of `discounted_return`, where they are tracked."""
        if observation := moments.get("observation"):
            self.observation_mean.copy_(torch.tensor(observation.mean))
            self.observation_scale.copy_(_inverse_deviation(observation))
        if discounted_return := moments.get("discounted_return"):
            self.reward_scale.copy_(_inverse_deviation(discounted_return))


def _inverse_deviation(moments: Moments) -> Tensor:
    return torch.tensor(1 / np.sqrt(moments.variance + EPSILON))
