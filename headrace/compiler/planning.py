"""Decides which formulas are stored, in which layout, and so which kernels there are."""

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import TypeGuard

from torch import Tensor

from headrace.compiler.arithmetic import COSTLY
from headrace.compiler.machine import LANES
from headrace.compiler.values import (
    Apply,
    Buffer,
    Kernel,
    Shape,
    Step,
    Value,
    View,
    rearranged,
    scratch,
    size_of,
    views_in,
)

LARGEST_FORMULA = 16
"""In operations. A smaller one is worked out again wherever it is used, which costs less than storing it."""
TILED_FROM = 4096
"""Terms in a sum."""
ACROSS_LANES_COST = 8


class Plan:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._stored: dict[Value, View] = {}
        self._turned: dict[tuple[View, Shape], View] = {}
        self.products: dict[Hashable, Value] = {}
        self.parts: dict[Value, Sequence[tuple[Value, Shape]]] = {}
        """Of matrices that were joined side by side."""

    def apply(self, operation: str, operands: Sequence[tuple[Value, Shape]], shape: Shape) -> Value:
        """The operands are broadcast to `shape`."""
        value = Apply(operation, tuple(self.broadcast(*operand, shape) for operand in operands))
        return self.stored(value, shape) if operation in COSTLY or size_of(value) > LARGEST_FORMULA else value

    def broadcast(self, value: Value, own: Shape, shape: Shape) -> Value:
        value = self._stored.get(value, value)
        if own == shape:
            return value
        if isinstance(value, Apply) and math.prod(own) < math.prod(shape):
            value = self.stored(value, own)
        return rearranged(value, lambda view: view.expand(shape))

    def stored(self, value: Value, shape: Shape) -> View:
        if isinstance(value, View):
            return value
        if value not in self._stored:
            place = scratch(shape, _order(shape, best_axis(shape, [value])))
            self.store([(place, value)])
            if not any(views_in(value)):  # then it does not tell its shape
                return place
            self._stored[value] = place
            if len(shape) == 2:
                self._stored[rearranged(value, lambda view: view.t())] = place.through(lambda view: view.t())
        return self._stored[value]

    def turned(self, view: View, order: Shape) -> View:
        """A copy with its axes in that order, outermost first."""
        if (view, order) not in self._turned:
            self._turned[view, order] = copy = scratch(view.shape, order)
            self.store([(copy, view)])
        return self._turned[view, order]

    def store(self, stores: Sequence[tuple[View, Value]]) -> None:
        """All are of one shape, and at each place, all are read before any is written."""
        stores = [(place, self._stored.get(value, value)) for place, value in stores]
        if not (kernel := _merged(Kernel(stores[0][0].shape, tuple(stores), 0))):
            return
        (place, value), *others = kernel.stores
        if not others and isinstance(value, View) and 1 in place.strides and 1 in value.strides:
            along, across = place.strides.index(1), value.strides.index(1)
            if along != across and min(kernel.shape[along], kernel.shape[across]) > LANES // 4:
                return self.steps.append(kernel._replace(along=along, tile=(across, LANES, 1)))
        self.steps.append(kernel._replace(along=best_axis(kernel.shape, [*sum(kernel.stores, ())])))

    def finish(self, results: Sequence[tuple[View, Value]]) -> None:
        """Stores each value in its place. Where a place is also read, that comes last, and for all of them at once."""
        views = [view for step in self.steps for view in step.reads()]
        views += [view for _, value in results for view in views_in(value)]
        read = {_memory(view) for view in views}
        last: dict[Shape, list[tuple[View, Value]]] = {}
        moved: dict[Buffer, View] = {}
        for place, value in results:
            if _memory(place) in read:
                last.setdefault(place.shape, []).append((place, value))
            elif _fills(value, place) and moved.setdefault(value.buffer, place) is place:
                pass  # whichever kernel makes it can write it there
            else:
                self.store([(place, value)])
        for stores in last.values():
            self.store(stores)
        for buffer, place in moved.items():
            buffer.tensor = place.buffer.tensor

    def joined(self, parts: Sequence[tuple[Value, Shape]], axis: int, shape: Shape) -> View:
        largest, its_shape = max(parts, key=lambda part: (isinstance(part[0], tuple), part[1][axis]))
        whole, start = scratch(shape, _order(shape, best_axis(its_shape, [largest]))), 0
        for value, own in parts:
            self.store([(whole.through(partial(Tensor.narrow, dim=axis, start=start, length=own[axis])), value)])
            start += own[axis]
        if len(shape) == 2 and axis % 2:
            self.parts[whole] = parts
        return whole

    def reduced(self, reduction: str, value: Value, shape: Shape, axes: Shape) -> Value:
        """With those axes kept, at a size of 1."""
        if not (axes := tuple(axis for axis in axes if shape[axis] > 1)):
            return value
        value, kept = self._stored.get(value, value), [axis for axis in range(len(shape)) if axis not in axes]
        order = [axis for axis in _order(shape, best_axis(shape, [value], axes)) if axis in kept]
        place = scratch(shape, order)
        kernel = _merged(Kernel(shape, ((place, value),), 0, reduction, axes))
        assert kernel
        along = best_axis(kernel.shape, kernel.stores[0][1:], kernel.reduced)
        # Several sums at once, since each must wait for its last addition.
        others = [axis for axis in range(len(kernel.shape)) if axis not in kernel.reduced]
        tile = (others[-1], 4, 1) if others and along in kernel.reduced else (-1, 1, 4) if others else None
        self.steps.append(kernel._replace(along=along, tile=tile if math.prod(shape) >= TILED_FROM else None))
        return place._replace(shape=tuple(1 if axis in axes else size for axis, size in enumerate(shape)))


def best_axis(shape: Shape, values: Iterable[Value], reduced: Shape = ()) -> int:
    """For a vector's lanes: one that fills them, and along which memory is contiguous."""
    values = list(values)
    views, operations = {view for value in values for view in views_in(value)}, sum(map(size_of, values))

    def cost(axis: int) -> float:
        lanes = min(LANES, shape[axis])
        per_vector = 1 + operations + sum(view.strides[axis] if view.strides[axis] <= 2 else lanes for view in views)
        ending = ACROSS_LANES_COST / math.prod(shape[each] for each in reduced) * (axis in reduced)
        return per_vector * vectors(shape[axis]) / shape[axis] + ending

    return min((axis for axis, size in enumerate(shape) if size > 1), key=cost, default=0)


def vectors(size: int) -> int:
    return -(-size // LANES)


def _memory(view: View) -> int | None:
    return None if view.buffer.tensor is None else view.buffer.tensor.untyped_storage().data_ptr()


def _fills(value: Value, place: View) -> TypeGuard[View]:
    """Whether it is all of a scratch buffer, and laid out like that place."""
    if not isinstance(value, View) or value[1:] != place[1:]:
        return False
    return value.buffer.is_scratch and value.buffer.size == math.prod(place.shape)


def _order(shape: Shape, innermost: int) -> list[int]:
    """A rotation, so that as many neighbouring axes as can be are still one stretch of memory."""
    axes = list(range(len(shape)))
    return axes[innermost + 1 :] + axes[: innermost + 1]


def _merged(kernel: Kernel) -> Kernel | None:
    """Two axes become one wherever all views allow it, so that vectors are full. None if there is nothing to do."""
    if 0 in kernel.shape:
        return None
    views, runs = kernel.views(), [[axis] for axis, size in enumerate(kernel.shape) if size > 1]

    def size(run: list[int]) -> int:
        return math.prod(kernel.shape[axis] for axis in run)

    def continues(outer: list[int], inner: list[int]) -> bool:
        return outer is not inner and all(v.strides[outer[-1]] == v.strides[inner[-1]] * size(inner) for v in views)

    while pair := next(((outer, inner) for outer in runs for inner in runs if continues(outer, inner)), None):
        runs.remove(pair[1])
        pair[0].extend(pair[1])
    shape = tuple(map(size, runs)) or (1,)
    merged = kernel.changed(lambda v: v._replace(shape=shape, strides=tuple(v.strides[r[-1]] for r in runs) or (0,)))
    return merged._replace(shape=shape, reduced=tuple(at for at, run in enumerate(runs) if run[0] in kernel.reduced))
