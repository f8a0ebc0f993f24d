"""What a tensor is to the compiler: a formula over views of memory. All arithmetic is in float32, with 1 for true."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

Shape = tuple[int, ...]

CACHE_LINE = 16
CLASHING_STRIDE = 512
"""In numbers. Rows that lie a multiple of this apart would all compete for the same few lines of the cache."""


class Unsupported(Exception):
    """The function does something that cannot be compiled."""


@dataclass(eq=False)
class Buffer:
    """A tensor's memory, that of one of the function's arguments, or else scratch space of `size` numbers."""

    size: int = 0
    dtype: torch.dtype = torch.float32
    tensor: Tensor | None = None
    argument: int | None = None
    is_constant: bool = False

    @property
    def is_scratch(self) -> bool:
        return self.tensor is None and self.argument is None


class View(NamedTuple):
    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    def through(self, change: Callable[[Tensor], Tensor]) -> "View":
        """`change` is one of torch's view operations."""
        changed = change(whole := torch.empty_strided(self.shape, self.strides, dtype=torch.uint8))
        if changed.untyped_storage().data_ptr() != whole.untyped_storage().data_ptr():
            raise Unsupported("copies where it should give a view")
        return view_like(changed, self.buffer, self.offset + int(changed.storage_offset()))


class Apply(NamedTuple):
    """An operation of arithmetic.py, element by element. All the views in a formula have the same shape."""

    operation: str
    operands: tuple["Value", ...]


Value = View | Apply | float


class Kernel(NamedTuple):
    """Loops over `shape`, and stores each formula, or else its `reduction` over the `reduced` axes."""

    shape: Shape
    stores: tuple[tuple[View, Value], ...]
    along: int
    """The axis that a vector's lanes take."""
    reduction: str | None = None
    reduced: Shape = ()
    tile: tuple[int, int, int] | None = None
    """Another axis, and how many of its rows and how many vectors are in the registers at once."""

    def reads(self) -> list[View]:
        return [view for _, value in self.stores for view in views_in(value)]

    def writes(self) -> list[View]:
        return [place for place, _ in self.stores]

    def views(self) -> list[View]:
        return list(dict.fromkeys(self.writes() + self.reads()))

    def changed(self, change: Callable[[View], View]) -> "Kernel":
        return self._replace(stores=tuple((change(place), mapped(value, change)) for place, value in self.stores))


class Call(NamedTuple):
    """Of one of torch's own operations, such as a convolution."""

    function: Callable[..., list[Tensor]]
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]

    def reads(self) -> list[View]:
        return list(self.inputs)

    def writes(self) -> list[View]:
        return list(self.outputs)


Step = Kernel | Call


def view_like(tensor: Tensor, buffer: Buffer, offset: int = 0) -> View:
    return View(buffer, tuple(tensor.shape), _plain(tensor.shape, tensor.stride()), offset)


def scratch(shape: Shape, order: Sequence[int], padded: bool = True) -> View:
    """`order` has the axes, outermost first. Any other gets the stride 0."""
    strides, size = [0] * len(shape), 1
    for axis in reversed(order):
        size += CACHE_LINE * (padded and len(order) == 2 and size % CLASHING_STRIDE == 0)
        strides[axis], size = size, size * shape[axis]
    return View(Buffer(size), shape, _plain(shape, strides))


def views_in(value: Value) -> Iterator[View]:
    if isinstance(value, View):
        yield value
    elif isinstance(value, Apply):
        for operand in value.operands:
            yield from views_in(operand)


def mapped(value: Value, change: Callable[[View], Value]) -> Value:
    if isinstance(value, Apply):
        return Apply(value.operation, tuple(mapped(operand, change) for operand in value.operands))
    return change(value) if isinstance(value, View) else value


def rearranged(value: Value, change: Callable[[Tensor], Tensor]) -> Value:
    """A view of a formula is the formula of those views."""
    return mapped(value, lambda view: view.through(change))


def size_of(value: Value) -> int:
    return 1 + sum(map(size_of, value.operands)) if isinstance(value, Apply) else 0


def _plain(shape: Sequence[int], strides: Sequence[int]) -> Shape:
    """So that equal views compare as equal."""
    return tuple(stride * (size > 1) for size, stride in zip(shape, strides, strict=True))
