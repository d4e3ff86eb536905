"""Closed-form leave-one-out cross-validation, and the calibration of intervals."""

from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.surrogates.gp.likelihood import CholeskyFit
from numeth_cli.algorithms.surrogates.gp.newton import HyperparameterOptimum
from numeth_cli.arrays import Vector

_MAX_LEVERAGE = 0.75  # of one point on the hyperparameters


@dataclass(frozen=True)
class HeldOutErrors:
    """Each observation minus its prediction from the others, and its standard deviation."""

    errors: Vector
    stds: Vector


def compute_leave_one_out(
    fit: CholeskyFit, optimum: HyperparameterOptimum | None = None
) -> HeldOutErrors:
    """Return e_i = α_i / P_ii, with variance σ² / P_ii (Dubrule, 1983).

    The omitted point also determined the hyperparameters, which biases e_i towards zero. Given the
    `optimum`, e_i is divided by 1 - h_i, where h_i is the point's leverage on them.
    """
    whitener, ones = fit.whitener, fit.whitened_ones
    diagonal = np.einsum("ij,ij->j", whitener, whitener) - (ones @ whitener) ** 2 / (ones @ ones)
    diagonal = np.maximum(diagonal, 1e-300)
    errors = fit.alpha / diagonal
    if optimum is not None:
        products = fit.derivatives[1] @ optimum.parameterization.tying_matrix
        slopes = whitener.T @ fit.apply_whitening(products)
        influence = np.einsum("ij,ji->i", slopes, np.linalg.solve(optimum.hessian, slopes.T))
        errors /= 1 - np.clip(0.5 * influence / (fit.variance * diagonal), 0, _MAX_LEVERAGE)
    return HeldOutErrors(errors, np.sqrt(fit.variance / diagonal))


def compute_std_inflation_factor(held_out: HeldOutErrors, parameter_count: int) -> float:
    """The factor on standard deviations that makes 95% intervals hold for new points.

    The held-out errors set it. It never narrows the process's own intervals, and it grows with the
    number of hyperparameters per point, whose uncertainty those intervals ignore.
    """
    z = np.sort(np.abs(held_out.errors / held_out.stds))
    n = len(z)
    quantile = z[min(n - 1, int(0.95 * (n + 1)))]
    return float(max(quantile / 1.96, np.sqrt(np.mean(z**2)), 1) * (1 + (3 + parameter_count) / n))
