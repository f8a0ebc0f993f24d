"""Records the torch calls of a policy once, and from then on makes the same calls in numpy.

On a few rows, torch's time goes on dispatch and not on arithmetic. Numpy's code is also in the processor's caches
already, since the env uses it, which counts most when a client asks only now and then.
"""

import operator
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from headrace.spaces import Array, Columns

_recording: ContextVar["_Recording | None"] = ContextVar("recording", default=None)


def drawn(draw: Callable[[], Any]) -> Tensor:
    """Random numbers as a tensor. A transcript calls `draw` again each time."""
    tensor = torch.from_numpy(draw())
    if recording := _recording.get():
        recording.note(draw, [], tensor)
    return tensor


def transcribe(
    function: Callable[..., dict[str, Tensor]], owner: nn.Module, *examples: Array
) -> Callable[..., Columns] | None:
    """For inputs of the examples' shapes. It follows changes to the owner's weights. None if numpy lacks a call."""
    inputs = [torch.from_numpy(example) for example in examples]
    recording = _Recording(inputs, [*owner.parameters(), *owner.buffers()])
    token = _recording.set(recording)
    try:
        with torch.no_grad(), recording:
            outputs = {name: recording.slot_of(tensor) for name, tensor in function(*inputs).items()}
    except _Unsupported:
        return None
    finally:
        _recording.reset(token)
    constants, steps = recording.values[len(inputs) :], recording.steps

    @np.errstate(all="ignore")  # as in torch
    def transcript(*arrays: Array) -> Columns:
        values = [*arrays, *constants]
        for call, arguments, result in steps:
            values[result] = call(*arguments(values))
        return {name: values[slot] for name, slot in outputs.items()}

    return transcript


class _Unsupported(Exception):
    pass


class _Recording(TorchFunctionMode):
    def __init__(self, inputs: list[Tensor], weights: list[Tensor]) -> None:
        self.values: list[Any] = [None] * len(inputs) + [tensor.detach().numpy() for tensor in weights]
        self.steps: list[tuple[Callable[..., Any], Callable[[list[Any]], Any], int]] = []
        self._tensors = [*inputs, *weights]  # kept, so that no id is used twice
        self._slots = {id(tensor): slot for slot, tensor in enumerate(self._tensors)}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), func.__name__.strip("_")
        if name in ("get", "len") and not isinstance(result, Tensor):  # a shape
            return result
        if name not in CALLS or not isinstance(result, Tensor | tuple):
            raise _Unsupported
        keywords = dict(kwargs or {})
        slots = [self.slot_of(value) for value in (*args, *keywords.values())]
        call = partial(_by_keyword, CALLS[name], len(args), list(keywords)) if keywords else CALLS[name]
        self.note(call, slots, result)
        return result

    def note(self, call: Callable[..., Any], slots: list[int], result: Any) -> int:
        slot = self._keep(None)
        only = slice(slots[0], slots[0] + 1) if slots else slice(0)
        self.steps.append((call, operator.itemgetter(*slots) if len(slots) > 1 else operator.itemgetter(only), slot))
        if isinstance(result, Tensor):
            self._tensors.append(result)
            self._slots[id(result)] = slot
        for place, part in enumerate(result if isinstance(result, tuple) else ()):
            self.note(operator.itemgetter(place), [slot], part)
        return slot

    def slot_of(self, value: Any) -> int:
        if isinstance(value, list | tuple) and any(isinstance(part, Tensor) for part in value):
            return self.note(lambda *parts: parts, [self.slot_of(part) for part in value], None)
        if not isinstance(value, Tensor):
            return self._keep(value)
        if id(value) not in self._slots:  # it may differ the next time
            raise _Unsupported
        return self._slots[id(value)]

    def _keep(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1


def _by_keyword(call: Callable[..., Any], positional: int, names: list[str], *values: Any) -> Any:
    return call(*values[:positional], **dict(zip(names, values[positional:], strict=True)))


def _mean(values: Array, dim: int, keepdim: Any = False) -> Array:
    return np.add.reduce(values, dim, keepdims=keepdim) / values.shape[dim]


def _split(values: Array, sizes: list[int], dim: int) -> list[Array]:
    before, end = (slice(None),) * (dim % values.ndim), 0
    return [values[(*before, slice(end, end := end + size))] for size in sizes]


def _layer_norm(values: Array, _: object, weight: Array, bias: Array, eps: float) -> Array:
    centred = values - _mean(values, -1, True)
    return centred / np.sqrt(_mean(centred * centred, -1, True) + eps) * weight + bias


def _log_softmax(values: Array, dim: int) -> Array:
    shifted = values - np.maximum.reduce(values, dim, keepdims=True)
    return shifted - np.log(np.add.reduce(np.exp(shifted), dim, keepdims=True))


CALLS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "exp", "tanh", "square")},
    **{name: getattr(operator, name) for name in ("sub", "mul", "neg", "eq", "gt", "getitem")},
    "div": operator.truediv,
    "float": lambda values: values.astype(np.float32, copy=False),
    "long": lambda values: values.astype(np.int64),
    "linear": lambda values, weight, bias: values @ weight.T if bias is None else values @ weight.T + bias,
    "layer_norm": _layer_norm,
    "relu": lambda values, inplace=False: np.maximum(values, 0),
    "sigmoid": lambda values: 1 / (1 + np.exp(-values)),
    "log_softmax": _log_softmax,
    "clamp": lambda values, low, high: np.minimum(np.maximum(values, low), high),
    "where": lambda values, condition, other: np.where(condition, values, other),
    "mean": _mean,
    "sum": lambda values, dim: np.add.reduce(values, dim),
    "amax": lambda values, dim, keepdim: np.maximum.reduce(values, dim, keepdims=keepdim),
    "argmax": lambda values, dim: values.argmax(dim),
    "cat": lambda parts, dim: np.concatenate(parts, dim),
    "split": _split,
    "chunk": lambda values, count, dim: _split(values, [values.shape[dim] // count] * count, dim),
    "index_select": lambda values, dim, index: values.take(index, dim),
    "gather": lambda values, dim, index: np.take_along_axis(values, index, dim),
    "squeeze": np.squeeze,
    "unsqueeze": np.expand_dims,
}
"""By torch's names, and only with the arguments that Headrace's own policies use."""
