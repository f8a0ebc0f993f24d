"""Matrix products. One operand is read in vectors, the other number by number, and a tile of sums stays in registers.

Weights are read where they lie, in either direction. It is the activations that are laid out to suit.
"""

from functools import partial, reduce
from typing import NamedTuple

from torch import Tensor

from headrace.compiler.loops import PRODUCT_OF_PAIRS
from headrace.compiler.machine import HAS_BFLOAT16, LANES, REGISTERS
from headrace.compiler.planning import ACROSS_LANES_COST, Plan, vectors
from headrace.compiler.values import Apply, Kernel, Shape, Value, View, rearranged, scratch, views_in

ROWS, COLUMNS, TERMS = range(3)
SUMS = REGISTERS * 3 // 4
TILE_VECTORS, MOST_TILE_ROWS = REGISTERS // 8, 12
TURNING_COST = 8 / LANES
"""Per number, in multiplications of a vector."""
SPLIT_FROM = 64
"""Terms in the widest of the parts that an operand was joined from."""


class Operand(NamedTuple):
    """Its second axis is that of the terms."""

    view: View
    axis: int
    """What its first axis is to the product."""

    def side(self, axis: int) -> int | None:
        return {self.axis: 0, TERMS: 1}.get(axis)

    def must_turn(self, axis: int) -> bool:
        return (side := self.side(axis)) is not None and self.view.strides[side] > 1


def multiply(plan: Plan, left: Value, right: Value, shape: Shape, in_bfloat16: bool) -> Value:
    """`shape` has the result's rows and columns, and the terms of each sum. No product is worked out twice."""
    if (key := (left, right, shape, in_bfloat16)) not in plan.products:
        is_split = any(own[1] >= SPLIT_FROM for _, own in plan.parts.get(left, ()))
        plan.products[key] = (_by_parts if is_split else _whole)(plan, *key)
    return plan.products[key]


def _by_parts(plan: Plan, left: Value, right: Value, shape: Shape, in_bfloat16: bool) -> Value:
    """So a critic that values two actions multiplies their observation once."""
    result, start, sums = shape[:TERMS], 0, []
    for part, (_, terms) in plan.parts[left]:
        its_rows = rearranged(right, partial(Tensor.narrow, dim=0, start=start, length=terms))
        sums.append(multiply(plan, part, its_rows, (*result, terms), in_bfloat16))
        start += terms
    return reduce(lambda one, other: plan.apply("add", [(one, result), (other, result)], result), sums)


def _whole(plan: Plan, left: Value, right: Value, shape: Shape, in_bfloat16: bool) -> Value:
    rows, columns, terms = shape
    right = rearranged(right, lambda view: view.t())
    if 1 in shape:  # no operand is used often enough to be worth storing
        factors = [
            (rearranged(left, lambda view: view.unsqueeze(COLUMNS)), (rows, 1, terms)),
            (rearranged(right, lambda view: view.unsqueeze(ROWS)), (1, columns, terms)),
        ]
        sums = plan.reduced("sum", plan.apply("mul", factors, shape), shape, (TERMS,))
        return rearranged(sums, lambda view: view.squeeze(TERMS))
    # Without weights among its operands it is a weight's gradient, which is wanted row by row.
    by_rows = not any(all(view.buffer.tensor is not None for view in views_in(each)) for each in (left, right))
    if in_pairs := in_bfloat16 and HAS_BFLOAT16 and terms % 2 == 0:
        left, right, shape = _paired(left), _paired(right), (rows, columns, terms // 2)
    operands = [
        Operand(plan.stored(value, (shape[axis], shape[TERMS])), axis)
        for value, axis in ((left, ROWS), (right, COLUMNS))
    ]
    along = min(range(3), key=lambda axis: _cost(operands, shape, axis, by_rows))
    across = COLUMNS if along == ROWS else ROWS
    result = scratch(shape, (across, ROWS + COLUMNS - across), padded=not by_rows)  # to be written in its place
    wide = 1 if along == TERMS else min(TILE_VECTORS, vectors(shape[along]))
    tile = across, min(MOST_TILE_ROWS, SUMS // wide), wide
    value = Apply(
        PRODUCT_OF_PAIRS if in_pairs else "mul", tuple(_spread(plan, each, shape, along) for each in operands)
    )
    plan.steps.append(Kernel(shape, ((result, value),), along, "sum", (TERMS,), tile))
    return result.through(lambda view: view.select(TERMS, 0))


def _paired(value: Value) -> Value:
    return Apply("pair", (rearranged(value, lambda view: view[:, ::2]), rearranged(value, lambda view: view[:, 1::2])))


def _cost(operands: list[Operand], shape: Shape, along: int, by_rows: bool) -> float:
    rows, columns, terms = shape
    cost = rows * columns * terms / shape[along] * vectors(shape[along])
    if along == TERMS:  # each multiplication loads a vector
        cost = 2 * cost + ACROSS_LANES_COST * rows * columns
    elif along == ROWS and by_rows:
        cost += TURNING_COST * rows * columns
    return cost + sum(TURNING_COST * shape[each.axis] * terms for each in operands if each.must_turn(along))


def _spread(plan: Plan, operand: Operand, shape: Shape, along: int) -> View:
    """Over all three axes, and contiguous along the vectors'."""
    view = plan.turned(operand.view, (0, 1) if along == TERMS else (1, 0)) if operand.must_turn(along) else operand.view
    return view.through(lambda each: each.unsqueeze(ROWS + COLUMNS - operand.axis).expand(shape))
