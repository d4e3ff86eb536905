"""Regression diagnostics: lack of fit, outliers and variance inflation."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc, stdtr

from numeth_cli.algorithms.regression.least_squares import find_replicate_groups, subtract_mean
from numeth_cli.algorithms.regression.polynomial_fit import Monomials, PolynomialFit
from numeth_cli.arrays import Array, Matrix, Vector

_OUTLIER_SIGNIFICANCE = 0.01  # Family-wise, over all rows.


@dataclass(frozen=True)
class LackOfFit:
    sum_of_squares: float
    dof: int
    pure_error_sum_of_squares: float
    pure_error_dof: int
    f: float
    p: float


def compute_lack_of_fit(
    fit: PolynomialFit, x: Matrix, y: Vector, blocks: Vector | None
) -> LackOfFit | None:
    """Return the F test of lack of fit against pure error within blocks, or None without one."""
    groups = find_replicate_groups(x if blocks is None else np.column_stack([x, blocks]))
    if groups is None:
        return None
    _, first_indices, index = np.unique(groups, return_index=True, return_inverse=True)
    centered, counts = subtract_mean(y), np.bincount(index)
    shifted = centered - centered[first_indices][index]
    pure_error_ss = float(np.sum((shifted - (np.bincount(index, shifted) / counts)[index]) ** 2))
    pure_dof = len(y) - len(counts)
    dof = fit.polynomial.dof - pure_dof
    # A deterministic model has no pure error.
    if dof <= 0 or pure_error_ss == 0:
        return None
    ss = float(np.sum(np.bincount(index, fit.residuals) ** 2 / counts))
    f = (ss / dof) / (pure_error_ss / pure_dof)
    return LackOfFit(ss, dof, pure_error_ss, pure_dof, f, float(fdtrc(dof, pure_dof, f)))


def find_outlier(residuals: Vector, leverage: Vector, dof: int) -> tuple[int, float] | None:
    """Return the index and size of the largest studentized deleted residual, if significant.

    `residuals` and `leverage` have shape (n,). The t test has a Bonferroni correction.
    """
    ss = residuals**2 / np.where(leverage < 1 - 1e-9, 1 - leverage, np.inf)
    i = int(ss.argmax())
    if dof < 3 or not ss[i]:
        return None
    deleted_variance = max(residuals @ residuals - ss[i], 1e-12 * ss[i]) / (dof - 1)
    t = float(np.sqrt(ss[i] / deleted_variance))
    return (i, t) if 2 * len(ss) * stdtr(dof - 1, -t) < _OUTLIER_SIGNIFICANCE else None


def is_exact_fit(fit: PolynomialFit) -> bool:
    """Return whether the residuals are round-off error, which invalidates tests on them."""
    has_zero_residuals = fit.residuals @ fit.residuals <= 1e-22 * fit.total_sum_of_squares
    return bool(has_zero_residuals and fit.polynomial.dof)


def is_round_off(fit: PolynomialFit, monomials: Monomials) -> Array:
    """Return the mask of an exact fit's coefficients that are zero within round-off."""
    if not is_exact_fit(fit):
        return np.zeros(len(monomials.values), dtype=bool)
    return np.abs(monomials.values) <= 10 * monomials.std_errors


def compute_variance_inflation(fit: PolynomialFit) -> Vector:
    """Return the variance inflation factor (VIF) of each non-constant basis function."""
    root = fit.polynomial.covariance_root[1:, 1:]
    return np.sum(root**2, axis=1) * np.sum(np.linalg.inv(root) ** 2, axis=0)
