"""Raw observations and rewards, as replay stores them, to what the networks see."""

import numpy as np
import torch
from torch import Tensor, nn

from headrace.config.schema import PreprocessSettings
from headrace.moments import Moments
from headrace.spaces import Observations

CLIP = 10.0
EPSILON = 1e-8


class Preprocessor(nn.Module):
    """Its statistics are untrained parameters, so they travel and are saved with the weights."""

    def __init__(self, settings: PreprocessSettings, observations: Observations, one_hot: bool = True) -> None:
        super().__init__()
        self.settings = settings
        self._numbers, self._pixels, classes = observations.numbers, observations.pixels, observations.classes
        self._indices = len(classes) if one_hot else 0
        scale = torch.ones(self._numbers) * torch.tensor(settings.observation_scale)
        self.observation_mean = nn.Parameter(torch.zeros(self._numbers), requires_grad=False)
        self.observation_scale = nn.Parameter(scale, requires_grad=False)
        self.reward_scale = nn.Parameter(torch.tensor([settings.reward_scale]), requires_grad=False)
        # For each one-hot input: which index it looks at, and for which class.
        self.index_of_input = nn.Buffer(torch.from_numpy(np.repeat(np.arange(len(classes)), classes)))
        self.class_of_input = nn.Buffer(torch.tensor([n for count in classes for n in range(count)]))

    def observations(self, values: Tensor) -> Tensor:
        """From one column per value to scaled numbers, then one-hot classes, then pixels from 0 to 1."""
        if not self._indices and not self._pixels:
            return self._scaled(values.float())
        numbers, indices, pixels = values.float().split([self._numbers, self._indices, self._pixels], dim=-1)
        parts = [self._scaled(numbers)] if self._numbers else []
        if self._indices:  # not `one_hot`, whose check of the values cannot be compiled
            parts.append((indices.index_select(-1, self.index_of_input) == self.class_of_input).float())
        if self._pixels:
            parts.append(pixels / 255)
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)

    def rewards(self, raw: Tensor) -> Tensor:
        match self.settings.reward:
            case "none":
                return raw
            case "scale":
                return (raw + self.settings.reward_shift) * self.reward_scale
            case "normalize":
                return (raw * self.reward_scale).clamp(-CLIP, CLIP)

    def costs(self, raw: Tensor) -> Tensor:
        return raw * self.settings.cost_scale

    def adopt(self, moments: dict[str, Moments]) -> None:
        """Takes the moments of `observation` and of `discounted_return`, where they are tracked."""
        if observation := moments.get("observation"):
            frames = self._numbers // len(observation.mean)  # those of a stack share their statistics
            self.observation_mean.copy_(torch.tensor(observation.mean).repeat(frames))
            self.observation_scale.copy_(_inverse_deviation(observation).repeat(frames))
        if discounted_return := moments.get("discounted_return"):
            self.reward_scale.copy_(_inverse_deviation(discounted_return))

    def _scaled(self, numbers: Tensor) -> Tensor:
        match self.settings.observation:
            case "none":
                return numbers
            case "scale":
                return numbers * self.observation_scale
            case "normalize":
                return ((numbers - self.observation_mean) * self.observation_scale).clamp(-CLIP, CLIP)


def _inverse_deviation(moments: Moments) -> Tensor:
    return torch.tensor(1 / np.sqrt(moments.variance + EPSILON))
