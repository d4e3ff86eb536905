"""Sample moments from running sums of powers."""

from dataclasses import dataclass
from math import comb, nan, sqrt

import numpy as np

from numeth_cli.arrays import Vector


@dataclass(frozen=True)
class PowerSums:
    """`sums[k]` = Σ w dᵏ, with d = (y - shift)/scale against cancellation and underflow."""

    sums: Vector
    shift: float = 0.0
    scale: float = 1.0

    def add_sparse_values(self, y: Vector, count: int) -> PowerSums:
        """Return the sums with `count` more values: the non-negative `y`, and zeros. No shift."""
        sums, scale = self.sums.copy(), max(self.scale, float(y.max(initial=0)))
        sums[0] += count
        for k in range(1, sums.size) if scale else ():
            sums[k] = sums[k] * (self.scale / scale) ** k + ((y / scale) ** k).sum()
        return PowerSums(sums, scale=scale)

    @property
    def count(self) -> float:
        return float(self.sums[0])

    @property
    def mean(self) -> float:
        return self.shift + self.scale * float(self.sums[1]) / self.count if self.count > 0 else nan

    @property
    def std(self) -> float:
        """The sample standard deviation, with divisor n - 1."""
        if not self.count > 1:
            return nan
        return self.scale * sqrt(max(self.compute_central_sum(2), 0) / (self.count - 1))

    def compute_central_sum(self, order: int) -> float:
        """Return Σ w (d - d̄)^order."""
        offset, k = -self.sums[1] / self.count, np.arange(order + 1)
        return float(self.sums[k] @ [comb(order, j) * offset ** (order - j) for j in k])
