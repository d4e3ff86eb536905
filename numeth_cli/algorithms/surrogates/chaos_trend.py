"""Polynomial-chaos kriging: a sparse expansion as the trend of a Gaussian process.

The mean is p(x) plus the kriging of y - p. It replaces ordinary kriging only where K-fold refits
of p show a much smaller error, and the spread of those refits enters its standard deviation.
"""

from dataclasses import dataclass, fields

import numpy as np
from scipy.linalg import cho_solve

from numeth_cli.algorithms.probability.discrete import Discrete
from numeth_cli.algorithms.probability.polynomials import OrthonormalPolynomials
from numeth_cli.algorithms.surrogates.accuracy import compute_rms
from numeth_cli.algorithms.surrogates.gp.fitting import FittedGaussianProcess
from numeth_cli.algorithms.surrogates.gp.kernels import split_row_chunks
from numeth_cli.algorithms.surrogates.gp.validation import (
    HeldOutErrors,
    compute_std_inflation_factor,
)
from numeth_cli.algorithms.surrogates.pce.basis import build_design_matrix
from numeth_cli.algorithms.surrogates.pce.fitting import fit_pce
from numeth_cli.arrays import Indices, Matrix, Vector

MIN_POINT_COUNT, MAX_POINT_COUNT = 20, 1000
# Of the leave-one-out RMSEs, without the worst fold, in which the selection of terms may have
# failed. It is small because the basis was adapted to all the points.
_MAX_ERROR_RATIO = 0.4
_MIN_IMPROVABLE_ERROR = 1e-6  # relative to the output's standard deviation
_MIN_ERROR = 1e-10  # likewise


@dataclass(frozen=True)
class ChaosTrend:
    families: tuple[OrthonormalPolynomials, ...]
    powers: Indices
    coefficients: Matrix  # (1 + folds, terms): the fit to all points, then each without a fold

    def evaluate(self, x: Matrix) -> Matrix:
        return build_design_matrix(self.families, self.powers, x).T @ self.coefficients.T


@dataclass(frozen=True)
class ChaosKriging(FittedGaussianProcess):
    """`fit` only supplies the covariance."""

    trend: ChaosTrend
    residual_means: Vector  # (1 + folds,)
    residual_weights: Matrix  # (n, 1 + folds)
    error_ratio: float

    @property
    def raw_noise_std(self) -> float:
        return self.error_ratio * super().raw_noise_std

    def mean(self, x: Matrix) -> Vector:
        return self._predict_folds(x)[:, 0]

    def predict(self, x: Matrix) -> tuple[Vector, Vector]:
        means = self._predict_folds(x)
        spread = np.linalg.norm(means[:, 1:] - means[:, :1], axis=1)
        return means[:, 0], np.maximum(super().predict(x)[1], spread)

    def _predict_folds(self, x: Matrix) -> Matrix:
        points = self.x[: len(self.residual_weights)]  # without pending points
        chunks = [x[rows] for rows in split_row_chunks(len(x), 64)]
        parts = [
            self.trend.evaluate(c) + self.kernel(c, points) @ self.residual_weights for c in chunks
        ]
        return self.residual_means + np.vstack(parts)


def fit_chaos_trend(process: FittedGaussianProcess) -> ChaosTrend | None:
    """Fit an expansion that is orthonormal on the process's points, unless it cannot help."""
    x = process.x
    is_accurate = compute_rms(process.held_out.errors) < _MIN_IMPROVABLE_ERROR * process.scale
    if is_accurate or not MIN_POINT_COUNT <= len(x) <= MAX_POINT_COUNT:
        return None
    result = fit_pce(x, process.y, [Discrete(column, np.ones(len(x))) for column in x.T])
    spectra = result.raw_spectra
    powers, indices = np.unique(np.vstack([s.powers for s in spectra]), axis=0, return_inverse=True)
    rows = np.repeat(np.arange(len(spectra)), [len(s.powers) for s in spectra])
    coefficients = np.zeros((len(spectra), len(powers)))
    coefficients[rows, indices] = np.concatenate([s.coefficients for s in spectra])
    return ChaosTrend(result.expansion.families, powers, coefficients)


def apply_chaos_trend(process: FittedGaussianProcess, trend: ChaosTrend) -> ChaosKriging | None:
    """Return `process` with `trend`, which may predate some points, if that lowers its error."""
    fit = process.fit
    if len(process.rows) < len(fit.x):  # clustered points make the errors optimistic
        return None
    residuals = process.y[:, None] - trend.evaluate(fit.x)
    solved_ones = fit.whitened_ones @ fit.whitener
    means = solved_ones @ residuals / solved_ones.sum()
    weights = cho_solve((fit.cholesky, True), residuals - means)
    # A point's largest error is that of the fold that omitted it.
    errors = weights / np.maximum(fit.compute_precision_matrix().diagonal(), 1e-300)[:, None]
    trimmed = np.delete(errors, np.linalg.norm(errors, axis=0).argmax(), axis=1)
    trimmed_error, base_error = (
        compute_rms(np.abs(trimmed).max(axis=1)),
        compute_rms(process.held_out.errors),
    )
    errors = errors[np.arange(len(errors)), np.abs(errors).argmax(axis=1)]
    if not (trimmed_error < _MAX_ERROR_RATIO * base_error and compute_rms(errors) < base_error):
        return None
    ratio = max(compute_rms(errors), _MIN_ERROR * process.scale) / base_error
    held_out = HeldOutErrors(errors, ratio * process.held_out.stds)
    ratio *= compute_std_inflation_factor(held_out, 0)
    values = {field.name: getattr(process, field.name) for field in fields(process)}
    values["amplitude"] *= ratio
    values["held_out"] = HeldOutErrors(errors, ratio * process.held_out.stds)
    return ChaosKriging(
        **values, trend=trend, residual_means=means, residual_weights=weights, error_ratio=ratio
    )
