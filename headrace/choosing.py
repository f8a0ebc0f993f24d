"""From stored observations to a policy's choice, with the memory that a recurrent one carries between steps."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from headrace.seeds import preserving
from headrace.spaces import Array, Columns
from headrace.transcription import transcribe

if TYPE_CHECKING:
    from headrace.model import Model


class Chooser:
    def __init__(
        self, model: "Model", choose: Callable[[Tensor], dict[str, Tensor]], random: np.random.Generator | None = None
    ) -> None:
        self._model, self._choose, self._random = model, choose, random
        self._values, self._memory_size = model.spaces.observations.values, model.algorithm.memory_size
        self._by_rows: dict[int, Callable[..., Columns]] = {}
        self._memory: Array | None = None

    def __call__(self, observations: Array) -> Columns:
        if not self._memory_size:
            return self._run(self._values(observations))
        before = np.zeros((len(observations), self._memory_size), np.float32) if self._memory is None else self._memory
        choice = self._run(self._values(observations), before)
        self._memory = choice["memory"]
        return choice | {"memory": before}

    def __getstate__(self) -> dict[str, Any]:
        """A transcript holds this model's weights, so a copy makes its own."""
        return vars(self) | {"_by_rows": {}}

    def forget(self, envs: Array | bool = True) -> None:
        """For all envs, or those of a mask."""
        if self._memory is not None:
            self._memory = None if envs is True else np.where(np.reshape(envs, (-1, 1)), np.float32(0), self._memory)

    def _run(self, *inputs: Array) -> Columns:
        if (rows := len(inputs[0])) not in self._by_rows:
            with preserving(self._random):
                transcript = transcribe(self._forward, self._model, *inputs) if self._model.is_all_ours else None
            self._by_rows[rows] = transcript or self._in_torch
        return self._by_rows[rows](*inputs)

    def _in_torch(self, *inputs: Array) -> Columns:
        with torch.inference_mode():
            return {name: tensor.numpy() for name, tensor in self._forward(*map(torch.from_numpy, inputs)).items()}

    def _forward(self, values: Tensor, memory: Tensor | None = None) -> dict[str, Tensor]:
        observation = self._model.preprocessor.observations(values)
        if memory is None:
            return self._choose(observation)
        features, memory = self._model.algorithm.recall(observation, memory)
        return self._choose(features) | {"memory": memory}
