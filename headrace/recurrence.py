"""An LSTM from plain operations, which can be differentiated twice, compiled and exported."""

import torch
from torch import Tensor, nn

from headrace.config.algorithms import AlgoSettings
from headrace.encoders import make_encoder
from headrace.networks import Mlp
from headrace.spaces import Spaces

SHUT = -1e4
"""A gate with this input is exactly 0."""


class Lstm(nn.Module):
    """Its memory is its output and its cells, side by side."""

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.units = units
        self.of_input, self.of_output = nn.Linear(inputs, 4 * units), nn.Linear(units, 4 * units, bias=False)
        self.of_input.bias.data[units : 2 * units] += 1  # at first it forgets little

    def step(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        output, cells = self._advance(self.of_input(inputs), *memory.chunk(2, dim=1))
        return output, torch.cat([output, cells], dim=1)

    def forwards(self, inputs: Tensor, memory: Tensor) -> Tensor:
        """Its output at each step of each row."""
        return torch.stack(self._unroll(self.of_input(inputs).unbind(1), *memory.chunk(2, dim=1)), dim=1)

    def backwards(self, inputs: Tensor, valid: Tensor) -> Tensor:
        """From each row's last valid step to its first. On the padding, shut gates keep the memory empty."""
        drives = self.of_input(inputs).where(valid.unsqueeze(-1) > 0, SHUT)
        empty = inputs.new_zeros(len(inputs), self.units)
        return torch.stack(self._unroll(drives.unbind(1)[::-1], empty, empty)[::-1], dim=1)

    def _unroll(self, drives: tuple[Tensor, ...], output: Tensor, cells: Tensor) -> list[Tensor]:
        outputs = []
        for drive in drives:
            output, cells = self._advance(drive, output, cells)
            outputs.append(output)
        return outputs

    def _advance(self, drive: Tensor, output: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        # One sigmoid serves the candidate too, since tanh x = 2σ(2x) − 1.
        enter, keep, show, candidate = (drive + self.of_output(output)).sigmoid().chunk(4, dim=1)
        cells = keep * cells + enter * (2 * candidate - 1)
        return show * cells.tanh(), cells


class RecurrentNetwork(nn.Module):
    """Its layers see the observation's features beside the LSTM's output."""

    def __init__(self, settings: AlgoSettings, spaces: Spaces, units: int, outputs: int) -> None:
        super().__init__()
        self.encoder = make_encoder(settings, spaces.observation)
        self.lstm = Lstm(self.encoder.width, units)
        self.body = Mlp(settings, self.encoder.width + units, outputs)

    def recall(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """What `body` takes at one step, and the memory after it."""
        features = self.encoder(observation)
        output, memory = self.lstm.step(features, memory)
        return torch.cat([features, output], dim=1), memory

    def forward(self, observations: Tensor, memory: Tensor) -> Tensor:
        """Along sequences, from the memory before each one's first step."""
        features = self.encoder(observations.flatten(0, 1)).unflatten(0, observations.shape[:2])
        return self.body(torch.cat([features, self.lstm.forwards(features, memory)], dim=-1))
