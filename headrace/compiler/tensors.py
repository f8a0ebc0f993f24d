"""Which value each of torch's tensors stands for, also after one that shares its memory has been written to."""

from collections.abc import Sequence

import torch
from torch import Tensor

from headrace.compiler.loops import ELEMENTS
from headrace.compiler.planning import Plan
from headrace.compiler.values import Buffer, Shape, Unsupported, Value, View, view_like


class Tensors:
    def __init__(self, arguments: Sequence[Tensor], plan: Plan) -> None:
        self._plan = plan
        self._values: dict[int, Value] = {}
        self._aliases: dict[int, list[Tensor]] = {}
        """By their memory, with its owner first. They are kept, so that no id is used twice."""
        self._from_outside: set[int] = set()
        for number, argument in enumerate(arguments):
            self.note(argument, view_like(argument, Buffer(dtype=_readable(argument), argument=number)))
            self._from_outside.add(_memory(argument))

    def note(self, tensor: Tensor, value: Value) -> None:
        if id(tensor) not in self._values:
            self._aliases.setdefault(_memory(tensor), []).append(tensor)
        self._values[id(tensor)] = value

    def value_of(self, operand: Tensor | float) -> Value:
        if not isinstance(operand, Tensor):
            return float(operand)
        if id(operand) in self._values:
            return self._values[id(operand)]
        if _memory(operand) in self._aliases:  # a view that torch has made without the dispatcher
            return self.laid_out(operand)
        self._from_outside.add(_memory(operand))
        self.note(operand, value := held(operand))
        return value

    def operand(self, operand: Tensor | float) -> tuple[Value, Shape]:
        return self.value_of(operand), tuple(getattr(operand, "shape", ()))

    def require_own(self, tensor: Tensor) -> None:
        self.value_of(tensor)
        if _memory(tensor) in self._from_outside:
            raise Unsupported("changes a tensor from outside the function")

    def overwrite(self, tensor: Tensor, value: Value) -> None:
        if any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)):
            raise Unsupported("writes into an expanded tensor")
        if len(self._aliases[_memory(tensor)]) == 1:
            self.note(tensor, value)
        else:
            self._plan.store([(self.laid_out(tensor), value)])

    def laid_out(self, tensor: Tensor) -> View:
        """As a view of memory that is laid out like torch's. Where that is the function's own, it is a new copy."""
        owner, *others = self._aliases[_memory(tensor)]
        value, start = self._values[id(owner)], int(owner.storage_offset())
        if _memory(tensor) in self._from_outside:
            assert isinstance(value, View)
            buffer, sharing = value.buffer, [tensor]
        else:
            buffer, sharing = Buffer(owner.untyped_storage().nbytes() // owner.itemsize), [owner, *others, tensor]
            self._plan.store([(view_like(owner, buffer), value)])
        for alias in sharing:
            self.note(alias, view := view_like(alias, buffer, int(alias.storage_offset()) - start))
        return view


def held(tensor: Tensor) -> View:
    """By reference."""
    return view_like(tensor, Buffer(dtype=_readable(tensor), tensor=tensor.detach()))


def constant(tensor: Tensor) -> Value:
    if not tensor.numel():
        return 0.0
    if (tensor == (first := tensor.flatten()[0])).all() and not (first == 0 and tensor.signbit().any()):
        return float(first)
    copy = tensor.to(torch.float32, copy=True)
    return view_like(copy, Buffer(tensor=copy, is_constant=True))


def _readable(tensor: Tensor) -> torch.dtype:
    if tensor.dtype not in ELEMENTS:
        raise Unsupported(f"reads {tensor.dtype}")
    return tensor.dtype


def _memory(tensor: Tensor) -> int:
    if tensor.layout != torch.strided:
        raise Unsupported("is sparse")
    return tensor.untyped_storage()._cdata
