"""From stored observations to a policy's choice, with the memory that a recurrent one carries between steps."""

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from headrace.seeds import preserving
from headrace.spaces import Array, Columns

if TYPE_CHECKING:
    from headrace.model import Model

Draw = Callable[[], Any]
Forward = Callable[..., dict[str, Tensor]]

_tensor_for: ContextVar[Callable[[Draw], Tensor]] = ContextVar("tensor_for")


def drawn(draw: Draw) -> Tensor:
    """Random numbers as a float32 tensor. A compiled policy calls `draw` again each time."""
    return _tensor_for.get(_tensor_of)(draw)


def _tensor_of(draw: Draw) -> Tensor:
    return torch.from_numpy(draw()).float()


class Chooser:
    def __init__(self, model: "Model", choose: Forward, random: np.random.Generator | None = None) -> None:
        self._model, self._choose, self._random = model, choose, random
        self._values, self._memory_size = model.spaces.observations.values, model.algorithm.memory_size
        self._by_rows: dict[int, Callable[..., Columns]] = {}
        self._memory: Array | None = None
        self.compiles = True
        """While it is off, LLVM is not even imported."""

    def __call__(self, observations: Array) -> Columns:
        if not self._memory_size:
            return self._run(self._values(observations))
        before = np.zeros((len(observations), self._memory_size), np.float32) if self._memory is None else self._memory
        choice = self._run(self._values(observations), before)
        self._memory = choice["memory"]
        return choice | {"memory": before}

    def __getstate__(self) -> dict[str, Any]:
        """A program holds the addresses of this model's weights, so a copy compiles its own."""
        return vars(self) | {"_by_rows": {}}

    def forget(self, envs: Array | bool = True) -> None:
        """For all envs, or those of a mask."""
        if self._memory is not None:
            self._memory = None if envs is True else np.where(np.reshape(envs, (-1, 1)), np.float32(0), self._memory)

    def _run(self, *inputs: Array) -> Columns:
        if not (self.compiles and self._model.is_all_ours):
            return self._in_torch(*inputs)
        if (rows := len(inputs[0])) not in self._by_rows:
            self._by_rows[rows] = self._compiled(inputs)
        return self._by_rows[rows](*inputs)

    def _compiled(self, examples: tuple[Array, ...]) -> Callable[..., Columns]:
        from headrace.compiler import Unsupported

        with preserving(self._random), suppress(Unsupported):
            return CompiledChoice(self._forward, examples)
        return self._in_torch

    def _in_torch(self, *inputs: Array) -> Columns:
        with torch.inference_mode():
            return {name: tensor.numpy() for name, tensor in self._forward(*map(torch.from_numpy, inputs)).items()}

    def _forward(self, values: Tensor, memory: Tensor | None = None) -> dict[str, Tensor]:
        observation = self._model.preprocessor.observations(values)
        if memory is None:
            return self._choose(observation)
        features, memory = self._model.algorithm.recall(observation, memory)
        return self._choose(features) | {"memory": memory}


class CompiledChoice:
    """For arrays of the examples' shapes."""

    def __init__(self, forward: Forward, examples: tuple[Array, ...]) -> None:
        from headrace.compiler import compile_function

        inputs, draws = [torch.tensor(example) for example in examples], list[tuple[Draw, Tensor]]()

        def keep(draw: Draw) -> Tensor:
            draws.append((draw, tensor := _tensor_of(draw)))
            return tensor

        def with_draws(source: Callable[[Draw], Tensor]) -> dict[str, Tensor]:
            with torch.no_grad():
                token = _tensor_for.set(source)
                try:
                    return forward(*inputs)
                finally:
                    _tensor_for.reset(token)

        dtypes = {name: output.numpy().dtype for name, output in with_draws(keep).items()}
        kept = (tensor for _, tensor in draws)
        self._program = compile_function(lambda: tuple(with_draws(lambda _: next(kept)).values()), [])
        self._inputs = [tensor.numpy() for tensor in inputs]
        self._draws = [(draw, tensor.numpy()) for draw, tensor in draws]
        self._outputs = [
            (*named, result.numpy()) for named, result in zip(dtypes.items(), self._program.results, strict=True)
        ]
        self._busy = threading.Lock()  # users call `predict` from threads

    def __call__(self, *arrays: Array) -> Columns:
        with self._busy:
            for place, array in zip(self._inputs, arrays, strict=True):
                place[...] = array
            for draw, place in self._draws:
                place[...] = draw()
            self._program.run()
            return {name: result.astype(dtype) for name, dtype, result in self._outputs}
