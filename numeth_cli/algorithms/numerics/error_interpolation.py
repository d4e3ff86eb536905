"""Interpolation of a model's error, known at a few points, to any point.

The interpolant is a regression on the output itself, to which an error is often proportional, plus
inverse distance weighting of the residuals (Shepard's method).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from numeth_cli.arrays import Matrix, Vector

_OUTPUT_QUANTILES = (0.05, 0.95)
_INLIER_FRACTION = 0.9  # of the candidates, by distance from their centre
_RIDGE = 1e-8  # relative variation below which an output counts as constant
_MIN_SQUARED_DISTANCE = 1e-30


def select_points(x: Matrix, y: Vector, max_count: int) -> list[int]:
    """Return indices of distinct columns of the standardized `x`, most informative first.

    They are the most central point, those with a low and a high output `y`, and then the inliers
    farthest from the points so far.
    """
    radii = (x**2).sum(axis=0)
    ranks = np.rint(np.multiply(_OUTPUT_QUANTILES, y.size - 1)).astype(int)
    preferred = [int(radii.argmin()), *np.argsort(y, kind="stable")[ranks].tolist()]
    is_inlier = radii <= np.quantile(radii, _INLIER_FRACTION, method="higher")
    indices: list[int] = []
    distances = np.full(y.size, np.inf)
    for step in range(max_count + len(preferred)):
        is_preferred = step < len(preferred)
        index = preferred[step] if is_preferred else int(np.where(is_inlier, distances, 0).argmax())
        if distances[index] > 0 and len(indices) < max_count:
            indices.append(index)
            distances = np.minimum(distances, ((x - x[:, index, None]) ** 2).sum(axis=0))
    return indices


def compute_shepard_weights(nodes: Matrix, x: Matrix) -> Matrix:
    """Return the weight of each column of `nodes` at each column of `x`, shape (node, point)."""
    squared = np.array([((x - node[:, None]) ** 2).sum(axis=0) for node in nodes.T])
    weights = np.maximum(squared, _MIN_SQUARED_DISTANCE) ** -2
    return np.asarray(weights / weights.sum(axis=0))


@dataclass(frozen=True)
class ErrorInterpolant:
    """error(x) = slope · y(x) + Σ weight_k(x) · offset_k, for each component of an output y."""

    slopes: Matrix  # (component, 1)
    offsets: Matrix  # (component, node)

    @classmethod
    def from_nodes(cls, y: Matrix, errors: Matrix) -> Self:
        """Fit to the outputs `y` and their `errors`, both of shape (component, node)."""
        centred = y - y.mean(axis=1, keepdims=True)
        variance = (centred**2 + (_RIDGE * y) ** 2).sum(axis=1, keepdims=True)
        covariance = (centred * errors).sum(axis=1, keepdims=True)
        slopes = covariance / np.where(variance > 0, variance, np.inf)
        return cls(slopes, errors - slopes * y)

    @property
    def residual_std(self) -> Matrix:
        """The scatter that the regression leaves, shape (component, 1)."""
        return np.asarray(self.offsets.std(axis=1, keepdims=True))

    def evaluate(self, y: Matrix, weights: Matrix) -> Matrix:
        return self.slopes * y + self.offsets @ weights
