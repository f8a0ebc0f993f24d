"""A kernel's loops. The innermost holds a tile of vectors in registers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import torch

from headrace.compiler.arithmetic import OPERATIONS, REDUCTIONS, add_products_of_pairs
from headrace.compiler.code import FLAGS, FLOATS, Code, Vector, listed
from headrace.compiler.machine import LANES
from headrace.compiler.values import Apply, Kernel, Value, View

ELEMENTS = {
    torch.float32: ("float", ""),
    torch.float64: ("double", "fptrunc"),
    torch.bool: ("i8", "uitofp"),
    torch.uint8: ("i8", "uitofp"),
    **{dtype: (f"i{8 * dtype.itemsize}", "sitofp") for dtype in (torch.int8, torch.int16, torch.int32, torch.int64)},
}
"""What can be read: its type in LLVM, and the way from there to float32."""
PRODUCT_OF_PAIRS = "product_of_pairs"
"""An operation that only a kernel's sum may hold."""


class Span(NamedTuple):
    """Of one axis: `length` places, from a loop's `counter` (if any) plus `start` on."""

    counter: str | None
    start: int
    length: int


Place = dict[int, Span]
Body = Callable[[Place, list[Vector]], list[Vector]]


class Loops:
    """The function takes the addresses of the kernel's views, in a row, and returns the end of that row."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self.code = kernel, Code()
        code, views = self.code, kernel.views()
        slots = [code.emit(f"getelementptr ptr, ptr %row, i64 {slot}") for slot in range(len(views) + 1)]
        self._pointers = {view: code.emit(f"load ptr, ptr {slot}") for view, slot in zip(views, slots, strict=False)}
        across, rows, vectors = kernel.tile or (-1, 1, 1)
        self._steps = {across: rows, kernel.along: vectors * LANES}
        strides = kernel.stores[0][0].strides
        axes = sorted(range(len(kernel.shape)), key=lambda axis: (axis == kernel.along, -strides[axis]))
        kept = [axis for axis in axes if axis not in kernel.reduced]
        self._reduced = [axis for axis in axes if axis in kernel.reduced]
        # A sum takes the vectors' axis first, so that what it reads along it stays in the cache.
        self._nest(kept[::-1] if kernel.reduction else kept, self._tile, {}, [])
        code.lines.append(f"ret ptr {slots[-1]}")

    def _nest(self, axes: Sequence[int], body: Body, place: Place, carried: list[Vector]) -> list[Vector]:
        if not axes:
            return body(place, carried)
        axis, size, step = axes[0], self._kernel.shape[axes[0]], self._steps.get(axes[0], 1)

        def inside(index: str | None, carried: list[Vector], start: int = 0, length: int = step) -> list[Vector]:
            return self._nest(axes[1:], body, place | {axis: Span(index, start, length)}, carried)

        if whole := size - size % step:
            carried = self.code.loop(whole, step, inside, carried) if whole > step else inside(None, carried)
        return inside(None, carried, whole, size - whole) if size > whole else carried

    def _tile(self, tile: Place, _: list[Vector]) -> list[Vector]:
        kernel, cells = self._kernel, self._cells(tile)
        if kernel.reduction:
            results = [self._reduce(cells, *REDUCTIONS[kernel.reduction])]
        elif kernel.tile:
            results = [self._transpose(tile, kernel.tile[0])]
        else:
            results = [[self._evaluate(value, cell) for cell in cells] for _, value in kernel.stores]
        for (view, _value), vectors in zip(kernel.stores, results, strict=True):
            for cell, vector in zip(cells, vectors, strict=True):
                self._store(view, cell, vector)
        return []

    def _cells(self, tile: Place) -> list[Place]:
        """One for each of its vectors."""
        spans = []
        for axis, (index, start, length) in tile.items():
            step = LANES if axis == self._kernel.along else 1
            spans.append([Span(index, start + more, min(step, length - more)) for more in range(0, length, step)])
        return [dict(zip(tile, cell, strict=True)) for cell in product(*spans)]

    def _reduce(self, cells: list[Place], neutral: float, combine: Callable[..., Vector]) -> list[Vector]:
        along, value = self._kernel.along, self._kernel.stores[0][1]

        def take_in(place: Place, cell: Place, total: Vector) -> Vector:
            if isinstance(value, Apply) and value.operation == PRODUCT_OF_PAIRS:  # spare lanes hold 0
                return add_products_of_pairs(total, *(self._evaluate(each, cell | place) for each in value.operands))
            term = self._evaluate(value, cell | place)
            if along in place and place[along].length < LANES:
                term = term.select(_first_lanes(place[along].length), term, neutral)
            return combine(total, term)

        def step(place: Place, totals: list[Vector]) -> list[Vector]:
            return list(map(partial(take_in, place), cells, totals))

        totals = self._nest(self._reduced, step, {}, [self.code.constant(neutral)] * len(cells))
        for shift in (LANES >> halving for halving in range(1, LANES.bit_length()) if along in self._reduced):
            totals = [combine(each, each.shuffle(each, [lane ^ shift for lane in range(LANES)])) for each in totals]
        return totals

    def _transpose(self, tile: Place, across: int) -> list[Vector]:
        """Reads a square along its other side. Weaving its two halves together log₂(lanes) times turns it over."""
        along, source = self._kernel.along, self._kernel.stores[0][1]
        assert isinstance(source, View)
        index, start, length = tile[along]
        lines = [
            self._load(source, tile | {along: Span(index, start + min(lane, length - 1), 1)}, across)
            for lane in range(LANES)
        ]
        half = LANES // 2
        weaves = [[first + lane + side for lane in range(half) for side in (0, LANES)] for first in (0, half)]
        for _ in range(half.bit_length()):
            lines = [lines[line].shuffle(lines[line + half], weave) for line in range(half) for weave in weaves]
        return lines[: tile[across].length]

    def _evaluate(self, value: Value, cell: Place) -> Vector:
        if isinstance(value, Apply):
            return OPERATIONS[value.operation](*(self._evaluate(operand, cell) for operand in value.operands))
        return self._load(value, cell, self._kernel.along) if isinstance(value, View) else self.code.constant(value)

    def _load(self, view: View, cell: Place, along: int) -> Vector:
        code, (element, conversion) = self.code, ELEMENTS[view.buffer.dtype]
        kind, address = f"<{LANES} x {element}>", self._address(view, cell)
        stride, length = view.strides[along], cell[along].length
        if stride == 0:
            lone = code.emit(
                f"insertelement {kind} poison, {element} {code.emit(f'load {element}, ptr {address}')}, i32 0"
            )
            loaded = code.emit(f"shufflevector {kind} {lone}, {kind} poison, {listed('i32', [0] * LANES)}")
        elif stride == 1:
            loaded = self._masked_load(element, address, LANES, length)
        elif stride == 2:
            wide, both = f"<{2 * LANES} x {element}>", self._masked_load(element, address, 2 * LANES, 2 * length - 1)
            loaded = code.emit(f"shufflevector {wide} {both}, {wide} poison, {listed('i32', range(0, 2 * LANES, 2))}")
        else:
            arguments = self._spread(element, address, stride), (FLAGS, _first_lanes(length)), (kind, "zeroinitializer")
            loaded = code.call(kind, f"llvm.masked.gather.{_mangled(LANES, element)}.v{LANES}p0", *arguments)
        return code.vector(f"{conversion} {kind} {loaded} to {FLOATS}") if conversion else Vector(code, loaded)

    def _masked_load(self, element: str, address: str, lanes: int, length: int) -> str:
        kind = f"<{lanes} x {element}>"
        if length == lanes:
            return self.code.emit(f"load {kind}, ptr {address}, align 1")
        arguments = ("ptr", address), (f"<{lanes} x i1>", _first_lanes(length, lanes)), (kind, "zeroinitializer")
        return self.code.call(kind, f"llvm.masked.load.{_mangled(lanes, element)}.p0", *arguments)

    def _store(self, view: View, cell: Place, vector: Vector) -> None:
        along, address = self._kernel.along, self._address(view, cell)
        stride, length = view.strides[along], cell[along].length if along in cell else 1
        data, mask = (FLOATS, vector), (FLAGS, _first_lanes(length))
        if stride > 1:
            name = f"llvm.masked.scatter.v{LANES}f32.v{LANES}p0"
            self.code.call("void", name, data, self._spread("float", address, stride), mask)
        elif length < LANES:
            self.code.call("void", f"llvm.masked.store.v{LANES}f32.p0", data, ("ptr", address), mask)
        else:
            self.code.lines.append(f"store {FLOATS} {vector}, ptr {address}, align 1")

    def _address(self, view: View, cell: Place) -> str:
        code, element, address = self.code, ELEMENTS[view.buffer.dtype][0], self._pointers[view]
        offsets: list[object] = [
            code.emit(f"mul nsw i64 {span.counter}, {view.strides[axis]}")
            for axis, span in cell.items()
            if span.counter and view.strides[axis]
        ]
        for offset in filter(None, [*offsets, sum(span.start * view.strides[axis] for axis, span in cell.items())]):
            address = code.emit(f"getelementptr {element}, ptr {address}, i64 {offset}")
        return address

    def _spread(self, element: str, address: str, stride: int) -> tuple[str, str]:
        """An address for each lane."""
        offsets = listed("i64", range(0, LANES * stride, stride))
        return f"<{LANES} x ptr>", self.code.emit(f"getelementptr {element}, ptr {address}, {offsets}")


def _first_lanes(length: int, lanes: int = LANES) -> str:
    return f"<{', '.join(f'i1 {int(lane < length)}' for lane in range(lanes))}>"


def _mangled(lanes: int, element: str) -> str:
    return f"v{lanes}" + {"float": "f32", "double": "f64"}.get(element, element)
