"""The 95% confidence interval of a mean over seeds."""

import math
from collections.abc import Sequence

import numpy as np

from headrace.spaces import Array


def t_quantile(freedom: int) -> float:
    """Student's, at 97.5%. With t = √ν·tan θ its density is proportional to cos^(ν−1) θ, which we integrate."""
    edges = np.linspace(0, math.pi / 2, 100_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))


def half_width(values: Array) -> Array:
    """Over the first axis, which needs two entries."""
    return t_quantile(len(values) - 1) * values.std(axis=0, ddof=1) / math.sqrt(len(values))


def describe_mean(values: Sequence[float]) -> str:
    if len(values) == 1:
        return f"{values[0]:.5g} (1 seed, so no interval)"
    return f"{np.mean(values):.5g} ± {half_width(np.array(values)):.3g} (95% interval, {len(values)} seeds)"
