"""A piecewise polynomial for F⁻¹(Φ(z)), where a marginal's quantiles need an iteration."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from numeth_cli.algorithms.probability.distribution import Distribution, NormalTransformDistribution
from numeth_cli.arrays import Array, Matrix

_MAX_SCORE, _CELL_COUNT, _DEGREE = 5.0, 512, 5
_CELL_WIDTH = 2 * _MAX_SCORE / _CELL_COUNT
_RELATIVE_TOLERANCE = 1e-13


@np.errstate(all="ignore")
def build_score_transform(marginal: Distribution) -> Callable[[Array], Array]:
    """Return `marginal.from_normal`, interpolated in the cells where the error is round-off."""
    if marginal.discrete or isinstance(marginal, NormalTransformDistribution):
        return marginal.from_normal
    edges = _CELL_WIDTH * np.arange(_CELL_COUNT) - _MAX_SCORE
    # The interpolation error peaks at the extrema of the Chebyshev polynomial.
    nodes, extrema = (chebyshev.chebpts1(_DEGREE + 1) + 1) / 2, chebyshev.chebpts2(_DEGREE + 2)
    probes = (extrema + 1) / 2
    values = marginal.from_normal(edges + _CELL_WIDTH * nodes[:, None])
    coefficients = np.linalg.solve(np.vander(nodes, increasing=True), values - values[0])
    coefficients[0] += values[0]
    exact = marginal.from_normal(edges + _CELL_WIDTH * probes[:, None])
    errors = np.abs(polynomial.polyval(probes, coefficients).T - exact)
    low, high = marginal.support
    is_accurate = (errors <= _RELATIVE_TOLERANCE * np.abs(exact)) & (exact > low) & (exact < high)
    coefficients[:, ~is_accurate.all(axis=0)] = np.nan
    padded = np.pad(coefficients, [(0, 0), (1, 1)], constant_values=np.nan)
    return partial(_interpolate_quantiles, marginal, padded)


def _interpolate_quantiles(marginal: Distribution, coefficients: Matrix, z: Array) -> Array:
    """`coefficients` (power, cell) are NaN in each cell that needs the exact transform."""
    positions = np.fmin(np.fmax((z + _MAX_SCORE) / _CELL_WIDTH + 1, 0), _CELL_COUNT + 1)
    cells = positions.astype(np.intp)
    positions -= cells
    values = coefficients[-1].take(cells)
    for row in coefficients[-2::-1]:
        values *= positions
        values += row.take(cells)
    if (needs_exact := np.isnan(values)).any():
        values[needs_exact] = marginal.from_normal(z[needs_exact])
    return np.clip(values, *marginal.support, out=values)
