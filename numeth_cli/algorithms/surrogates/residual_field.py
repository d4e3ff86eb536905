"""A random field that spreads independent errors at scattered points to their neighbourhoods.

It is a wild bootstrap of residuals, interpolated by inverse distance weighting. Like residuals, the
draws sum to zero: the error of the fitted constant is a separate term.
"""

from dataclasses import dataclass
from math import log2

import numpy as np

from numeth_cli.arrays import Matrix, Vector

# Weights fall as about distance^-(a d + b) in d dimensions, so few neighbours count.
_EXPONENT_SLOPE, _EXPONENT_OFFSET = 3.0, 1.0
_MIN_WEIGHT = 1e-30  # avoids subnormal numbers, which are slow
_EXTRAPOLATION_RATE = 3.0  # per extent of the centres
_MIN_SQUARED_DISTANCE = 1e-10  # above the rounding error, in units of the widest column


@dataclass(frozen=True)
class ResidualField:
    """g(x) = Σ w_i(x) σ_i ξ_i, with Σ w_i² = 1 and standard normal ξ_i."""

    centres: Matrix  # (n, d), in about the unit cube
    column_scales: Vector  # each column's weight in the distance; the largest is 1
    stds: Vector  # σ, shape (n,)
    draws: Matrix  # σ ξ, shape (count, n)

    @classmethod
    def draw_realizations(
        cls,
        centres: Matrix,
        amplitudes: Vector,
        rng: np.random.Generator,
        *,
        stds: Vector | None = None,
        column_scales: Vector | None = None,
    ) -> ResidualField:
        """Draw one realization for each of `amplitudes`, which multiply them."""
        stds = np.ones(len(centres)) if stds is None else stds
        scales = np.ones(centres.shape[1]) if column_scales is None else column_scales
        draws = stds * draw_antithetic_normals(len(amplitudes), len(centres), rng)
        draws -= draws.mean(axis=1, keepdims=True)
        return cls(centres, scales, stds, amplitudes[:, None] * draws)

    def evaluate(self, x: Matrix) -> tuple[Matrix, Vector]:
        """Return the realizations at `x`, shape (count, len(x)), and their unit-amplitude std."""
        from scipy.spatial.distance import cdist

        scales = self.column_scales
        weights = cdist(self.centres * scales, x * scales, "sqeuclidean") + _MIN_SQUARED_DISTANCE
        dimension = (scales @ scales) ** 2 / np.sum(scales**4)
        np.divide(weights.min(axis=0), weights, out=weights)
        squaring_count = round(log2((_EXPONENT_SLOPE * dimension + _EXPONENT_OFFSET) / 2))
        np.maximum(weights, _MIN_WEIGHT ** (0.5**squaring_count), out=weights)
        for _ in range(squaring_count):  # several times faster than a general power
            weights *= weights
        weights /= np.sqrt(np.einsum("ij,ij->j", weights, weights))
        return self.draws @ weights, np.sqrt(self.stds**2 @ weights**2)

    def compute_extrapolation_factor(self, x: Matrix) -> Vector:
        """Return 1 inside the centres' bounding box, growing linearly with the distance from it."""
        low, high = self.centres.min(axis=0), self.centres.max(axis=0)
        excess = (x - np.clip(x, low, high)) * self.column_scales / np.maximum(high - low, 0.1)
        return np.hypot(1, _EXTRAPOLATION_RATE * np.linalg.norm(excess, axis=1))


def draw_antithetic_normals(count: int, size: int, rng: np.random.Generator) -> Matrix:
    """Return (count, size) standard normals, in adjacent pairs of rows with opposite signs."""
    half = rng.standard_normal(((count + 1) // 2, size))
    return np.stack([half, -half], axis=1).reshape(2 * len(half), size)[:count]
