"""From a preprocessed observation to the features that a network's first layer takes."""

import math

import torch
from torch import Tensor, nn

from headrace.config.algorithms import AlgoSettings
from headrace.errors import ConfigError
from headrace.imports import describe_error, import_object
from headrace.spaces import Space
from headrace.spaces.observations import Observations
from headrace.spaces.space import Path

LARGE_IMAGE_SIDE = 36
"""From this size on, an image gets the network of Mnih et al. 2015."""
STATEFUL = (nn.modules.batchnorm._BatchNorm, nn.modules.dropout._DropoutNd)


class Encoder(nn.Module):
    width: int
    """Of its features."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self._space, self._places, end = space, {}, 0
        for leaf in Observations(space).leaves:
            self._places[leaf.path] = leaf.space, slice(end, end := end + leaf.space.width)

    def _part(self, observation: Tensor, path: Path) -> Tensor:
        """An image as (rows, channels, height, width), classes one-hot, and a Box in its own shape."""
        space, place = self._places[path]
        if space.classes:
            return observation[:, place]
        values = observation[:, place].reshape(-1, *space.shape)
        if not (axes := space.image_axes):
            return values
        *channels, height, width = (space.shape[axis] for axis in axes)
        return values.permute(0, *(axis + 1 for axis in axes)).reshape(-1, math.prod(channels), height, width)


class DefaultEncoder(Encoder):
    """Numbers and classes pass through, and each image has a CNN."""

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._images = [path for path, (part, _) in self._places.items() if part.image_axes]
        self._plain = space.width - sum(self._places[path][0].width for path in self._images)
        example = torch.zeros(1, space.width)
        self.cnns = nn.ModuleList(_cnn(*self._part(example, path).shape[1:]) for path in self._images)
        self.width = self(example).shape[1]

    def forward(self, observation: Tensor) -> Tensor:
        if not self._images:
            return observation
        features = [cnn(self._part(observation, path)) for path, cnn in zip(self._images, self.cnns, strict=True)]
        return torch.cat([observation[:, : self._plain], *features] if self._plain else features, dim=1)


class OwnEncoder(Encoder):
    """The user's module. It gets the observation in the form of its space, and may use lazy layers."""

    def __init__(self, space: Space, module: nn.Module) -> None:
        super().__init__(space)
        self.own = module
        for layer in module.modules():
            if isinstance(layer, STATEFUL) and getattr(layer, "p", None) != 0:
                raise ConfigError(
                    f"algo.encoder: {type(layer).__name__} is not supported, because a network must be a function of "
                    "its weights and one observation alone; LayerNorm and GroupNorm are"
                )
        features = self(torch.zeros(2, space.width))
        if not isinstance(features, Tensor) or features.shape[:-1] != (2,):
            raise ConfigError("algo.encoder: should return one tensor of the shape (rows, features)")
        self.width = features.shape[1]
        for layer in module.modules():  # only parameters are saved, and sent to the other services
            for name, buffer in list(layer.named_buffers(recurse=False)):
                if buffer.is_floating_point():
                    setattr(layer, name, nn.Parameter(buffer.float(), requires_grad=False))

    def forward(self, observation: Tensor) -> Tensor:
        return self.own(self._space.assemble(lambda path: self._part(observation, path)))


def make_encoder(settings: AlgoSettings, space: Space) -> Encoder:
    if not settings.encoder:
        return DefaultEncoder(space)
    make = import_object(settings.encoder.id, "algo.encoder")
    try:
        return OwnEncoder(space, make(**settings.encoder.kwargs))
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"algo.encoder: {settings.encoder.id} failed: {describe_error(error)}") from error


def _cnn(channels: int, height: int, width: int) -> nn.Module:
    large = min(height, width) >= LARGE_IMAGE_SIDE
    layers: list[nn.Module] = []
    for outputs, kernel, stride in [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if large else [(16, 3, 1), (32, 3, 2)]:
        layers += [nn.Conv2d(channels, outputs, kernel, stride, padding=0 if large else 1), nn.ReLU()]
        channels = outputs
    return nn.Sequential(*layers, nn.Flatten())
