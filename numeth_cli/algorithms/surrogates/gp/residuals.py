"""A sign test for spatial correlation in the residuals of a Gaussian process."""

from math import sqrt

import numpy as np

from numeth_cli.algorithms.surrogates.gp.likelihood import CholeskyFit
from numeth_cli.arrays import Array, Indices

_Z_THRESHOLD = 2.0


def detect_residual_correlation(fit: CholeskyFit) -> tuple[Array, bool]:
    """Return whether neighbouring residuals correlate along each input, shape (d,), and overall.

    The residuals are proportional to α, whose signs are independent under white noise.
    """
    x, signs = fit.x, np.sign(fit.alpha)

    def has_correlated_signs(rows: Indices, neighbor_rows: Indices) -> Array:
        return (signs[rows] * signs[neighbor_rows]).sum(axis=0) > _Z_THRESHOLD * sqrt(len(x))

    order = np.argsort(x, axis=0, kind="stable")
    squared_distances = (x**2).sum(axis=1) - 2 * x @ x.T
    np.fill_diagonal(squared_distances, np.inf)
    overall = has_correlated_signs(np.arange(len(x)), squared_distances.argmin(axis=1))
    return has_correlated_signs(order[1:], order[:-1]), bool(overall)
