"""Running mean and variance."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headrace.spaces import Array


@dataclass(frozen=True)
class Moments:
    """Sums of squared deviations in float64, which stay exact where values are large and close together."""

    count: float
    mean: Array
    squared_deviations: Array

    @classmethod
    def of(cls, rows: Array) -> Self:
        values = rows.astype(np.float64).reshape(len(rows), -1)
        mean = values.mean(axis=0)
        return cls(len(values), mean, np.square(values - mean).sum(axis=0))

    @classmethod
    def unpack(cls, packed: Array) -> Self:
        return cls(float(packed[0]), *np.split(packed[1:], 2))

    def pack(self) -> Array:
        return np.concatenate([[self.count], self.mean, self.squared_deviations])

    @property
    def variance(self) -> Array:
        return self.squared_deviations / self.count

    def merge(self, other: "Moments") -> "Moments":
        """The parallel formula of Chan, Golub and LeVeque (1979)."""
        if not other.count:
            return self
        count = self.count + other.count
        shift = other.mean - self.mean
        between = np.square(shift) * (self.count * other.count / count)
        mean = self.mean + shift * (other.count / count)
        return Moments(count, mean, self.squared_deviations + other.squared_deviations + between)
