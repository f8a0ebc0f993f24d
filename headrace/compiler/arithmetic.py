"""The elementwise operations, on vectors and by torch's names. NaN goes through them as it does there."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

from headrace.compiler.code import FLOATS, WORDS, Vector, listed
from headrace.compiler.machine import LANES

LOG_2_HEAD = 0.693359375
"""Few enough bits that its whole multiples are exact."""
ERFC_EXPONENT = (
    -1.26551223, 1.00002368, 0.37409196, 0.09678418, -0.18628806,
    0.27886807, -1.13520398, 1.48851587, -0.82215223, 0.17087277,
)  # fmt: skip
"""The Chebyshev fit in Press et al., Numerical Recipes, §6.2: good to 1.2e-7."""


def maximum(one: Vector, other: Vector | float) -> Vector:
    return _unless_nan(one.like(other), one.select(one.compare("olt", other), other, one))


def minimum(one: Vector, other: Vector | float) -> Vector:
    return _unless_nan(one.like(other), one.select(one.compare("ogt", other), other, one))


def exp(x: Vector) -> Vector:
    power, rest = _split_exp(minimum(maximum(x, -104), 89))
    half = (power * 0.5).intrinsic("floor")  # in two steps, since 2^power alone may be out of range
    return (1 + rest) * _two_to(half) * _two_to(power - half)


def expm1(x: Vector) -> Vector:
    return x.select(x.compare("ogt", 20), exp(x), _small_expm1(minimum(maximum(x, -20), 20)))


def tanh(x: Vector) -> Vector:
    grown = _small_expm1(2 * minimum(maximum(x, -10), 10))
    return grown / (grown + 2)


def log1p(x: Vector) -> Vector:
    """It corrects for the rounding in 1 + x (Goldberg 1991, theorem 4)."""
    rounded = 1 + x
    ratio = x.select(x.compare("oeq", rounded - 1), 1, x / (rounded - 1))
    return x.select(rounded.compare("oeq", 1), x, rounded.intrinsic("log") * ratio)


def erfc(x: Vector) -> Vector:
    t = 1 / (1 + 0.5 * x.intrinsic("fabs"))
    tail = t * exp(_polynomial(t, ERFC_EXPONENT) - x * x)
    return x.select(x.compare("olt", 0), 2 - tail, tail)


def pair(low: Vector, high: Vector) -> Vector:
    """Both in bfloat16, side by side in the 32 bits of each lane."""
    code, halves, bits = low.code, f"<{2 * LANES} x bfloat>", f"<{2 * LANES} x i16>"
    # Not `fptrunc`: LLVM would fold that of a constant, and then abort on the type.
    rounded = code.call(halves, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", (FLOATS, high), (FLOATS, low))
    both = code.emit(f"bitcast {halves} {rounded} to {bits}")
    order = listed("i32", (lane + side for lane in range(LANES) for side in (0, LANES)))
    woven = code.emit(f"shufflevector {bits} {both}, {bits} poison, {order}")
    return code.vector(f"bitcast {bits} {woven} to {FLOATS}")


def add_products_of_pairs(total: Vector, one: Vector, other: Vector) -> Vector:
    code, kind = total.code, f"<{2 * LANES} x bfloat>"
    pairs = [(kind, code.emit(f"bitcast {FLOATS} {each} to {kind}")) for each in (one, other)]
    return Vector(code, code.call(FLOATS, "llvm.x86.avx512bf16.dpbf16ps.512", (FLOATS, total), *pairs))


def _unless_nan(x: Vector, result: Vector) -> Vector:
    return x.select(x.compare("uno", x), x, result)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    return reduce(lambda total, each: total * x + each, coefficients[-2::-1], x.like(coefficients[-1]))


def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """eˣ = 2^power·(1 + rest), with the rest by Taylor's series."""
    power = (x * (1 / math.log(2))).intrinsic("rint")
    left = x - power * LOG_2_HEAD - power * (math.log(2) - LOG_2_HEAD)
    return power, left * _polynomial(left, [1 / math.factorial(order) for order in range(1, 8)])


def _two_to(power: Vector) -> Vector:
    """Adding 2²³ leaves the biased exponent in the lowest bits."""
    bits = power.code.emit(f"bitcast {FLOATS} {power + (2**23 + 127)} to {WORDS}")
    return power.code.vector(f"bitcast {WORDS} {power.code.emit(f'shl {WORDS} {bits}, splat (i32 23)')} to {FLOATS}")


def _small_expm1(x: Vector) -> Vector:
    power, rest = _split_exp(x)
    return _two_to(power) * rest + (_two_to(power) - 1)


def _comparison(relation: str, one: Vector, other: Vector) -> Vector:
    return one.select(one.compare(relation, other), 1, 0)


def _intrinsic(name: str) -> Callable[..., Vector]:
    return lambda first, *others: first.intrinsic(name, *others)


RELATIONS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
CHEAP: dict[str, Callable[..., Vector]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    **{name: partial(_comparison, relation) for name, relation in RELATIONS.items()},
    **{name: _intrinsic(name) for name in ("floor", "ceil", "trunc", "sqrt")},
    "div": operator.truediv,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "abs": _intrinsic("fabs"),
    "round": _intrinsic("rint"),
    "sign": lambda x: _comparison("ogt", x, x.like(0)) - _comparison("olt", x, x.like(0)),
    "maximum": maximum,
    "minimum": minimum,
    "where": lambda flag, chosen, otherwise: flag.select(flag.compare("une", 0), chosen, otherwise),
    "pair": pair,
}
COSTLY: dict[str, Callable[..., Vector]] = {
    **{function.__name__: function for function in (exp, expm1, tanh, log1p, erfc)},
    # LLVM leaves these to the C library.
    **{name: _intrinsic(name) for name in ("log", "pow", "sin", "cos", "tan", "asin", "acos", "atan", "atan2")},
    "fmod": lambda x, y: x.code.vector(f"frem {FLOATS} {x}, {y}"),
}
OPERATIONS = CHEAP | COSTLY

REDUCTIONS: dict[str, tuple[float, Callable[..., Vector]]] = {
    "sum": (0.0, operator.add),
    "amax": (-math.inf, maximum),
    "amin": (math.inf, minimum),
}
"""What each starts from, and how it takes in a value."""
