"""The region that the training points cover, for detecting extrapolation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor, to_coded_runs
from numeth_cli.arrays import Array, Indices, Matrix

_THIN_VARIANCE_FRACTION = 0.2  # a correlation eigenvalue below this bounds its direction by a slab
_MIN_POINTS_PER_FACTOR = 5  # to estimate the correlations
_SLAB_MARGIN = 0.25  # relative to the points' extent
_MARGIN_SPACINGS = 8  # the box extends this many mean point spacings beyond the data


@dataclass(frozen=True)
class TrainingRegion:
    """A box, intersected with slabs normal to the principal directions of low variance."""

    factors: tuple[Factor, ...]  # their bounds are the box's
    normals: Matrix  # of the slabs, one a column, in coded units
    limits: Matrix  # a row of lower and a row of upper limits

    @classmethod
    def from_points(
        cls, factors: Sequence[Factor], x: Matrix, symmetry: Indices | None = None
    ) -> TrainingRegion:
        """Return the extent of `x` (n, factors) plus a margin, within the factors' bounds."""
        orbit = np.arange(len(factors)) if symmetry is None else symmetry.min(axis=0)
        bounded_factors = tuple(
            _fit_factor_bounds(f, x[:, orbit == orbit[j]].ravel()) for j, f in enumerate(factors)
        )
        coded, (n, d) = to_coded_runs(bounded_factors, x), x.shape
        stds = coded.std(axis=0)
        varying = np.flatnonzero((stds > 1e-12) & [not f.categorical for f in factors])
        normals = np.zeros((d, 0))
        if symmetry is None and len(varying) > 1 and n >= _MIN_POINTS_PER_FACTOR * len(varying):
            variances, axes = np.linalg.eigh(np.corrcoef(coded[:, varying].T))
            normals = np.zeros((d, np.count_nonzero(variances < _THIN_VARIANCE_FRACTION)))
            normals[varying] = axes[:, variances < _THIN_VARIANCE_FRACTION] / stds[varying, None]
        projections = coded @ normals
        margin = _SLAB_MARGIN * np.ptp(projections, axis=0) + 1e-6
        limits = np.array([projections.min(axis=0) - margin, projections.max(axis=0) + margin])
        return cls(bounded_factors, normals, limits)

    def is_outside(self, x: Matrix) -> Array:
        outside = np.zeros(len(x), dtype=bool)
        for factor, column in zip(self.factors, x.T, strict=True):
            tolerance = 1e-9 * max(factor.high - factor.low, 1e-3 * abs(factor.high))
            outside |= (column < factor.low - tolerance) | (column > factor.high + tolerance)
        if self.normals.size:
            projections = to_coded_runs(self.factors, x) @ self.normals
            outside |= ((projections < self.limits[0]) | (projections > self.limits[1])).any(axis=1)
        return outside

    def to_data(self) -> dict[str, Any]:
        return {
            "factors": [factor.to_data() for factor in self.factors],
            "normals": self.normals.tolist(),
            "limits": self.limits.tolist(),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> TrainingRegion:
        factors = tuple(Factor.from_data(factor) for factor in data["factors"])
        return cls(factors, np.array(data["normals"]), np.array(data["limits"]))


def _fit_factor_bounds(factor: Factor, values: Array) -> Factor:
    if factor.categorical:
        return factor
    min_value, max_value = float(values.min()), float(values.max())
    coded = factor.to_coded(np.array([min_value, max_value]))
    margin = min(0.5, _MARGIN_SPACINGS / len(values)) * (coded[1] - coded[0])
    low, high = factor.to_natural(coded + np.array([-margin, margin]))
    low, high = min(min_value, max(low, factor.low)), max(max_value, min(high, factor.high))
    return replace(factor, low=float(low), high=float(high))
