"""A surrogate of a curve: y(x) = offset + Σ_k c_k(x) b_k + truncation.

The modes b_k are principal components of the training curves, and each coefficient c_k has a
scalar surrogate. The truncation is measured on curves that were left out of the components.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np

from numeth_cli.algorithms.surrogates.accuracy import Emulator, PredictionAccuracy
from numeth_cli.arrays import Array, Matrix, Vector

MAX_MODE_COUNT = 60
# Modes are added until the truncation's variance is below this fraction of the cross-validated
# error variance, or of the curves' variance.
_TRUNCATION_FRACTION, _NEGLIGIBLE_VARIANCE = 0.1, 1e-14
_FOLD_COUNT = 5
_TRUNCATION_RANK = 10  # of its stored covariance, which keeps the variance at every point

# From a mode's coefficients in the runs to its surrogate and its accuracy when each is held out.
type ModeFitter = Callable[[Vector], tuple[Emulator, PredictionAccuracy]]


@dataclass(frozen=True)
class CurveSurrogate:
    """Predictions have the shape (axis, points)."""

    axis_name: str
    axis: Vector
    offset: Vector
    basis: Matrix  # the rows b_k
    truncation: Matrix  # T, with covariance T'T
    modes: Sequence[Emulator]

    def mean(self, x: Matrix) -> Matrix:
        return self.offset[:, None] + self.basis.T @ [mode.mean(x) for mode in self.modes]

    def predict(self, x: Matrix, *, noisy: bool = False) -> tuple[Matrix, Matrix]:
        means, stds = zip(*(mode.predict(x, noisy=noisy) for mode in self.modes), strict=True)
        return self.offset[:, None] + self.basis.T @ means, self.combine_stds(np.array(stds))

    def combine_stds(self, mode_stds: Matrix) -> Matrix:
        variance = self.basis.T**2 @ mode_stds**2 + (self.truncation**2).sum(axis=0)[:, None]
        rounding = np.finfo(float).eps * np.abs(self.offset) + np.finfo(float).tiny
        return np.sqrt(variance) + rounding[:, None]

    def combine_samplers(
        self, samplers: Sequence[Callable[[Matrix], Matrix]], count: int, rng: np.random.Generator
    ) -> Callable[[Matrix], Array]:
        """Map the modes' realizations (count, n) to the curve's, (count, axis, n).

        The truncation's error is the same at all points, so that it does not average away.
        """
        offsets = self.offset + rng.standard_normal((count, len(self.truncation))) @ self.truncation

        def sample_curves(x: Matrix) -> Array:
            coefficients = np.stack([sample(x) for sample in samplers], axis=1)
            return self.basis.T @ coefficients + offsets[:, :, None]

        return sample_curves

    def to_data(self) -> dict[str, Any]:
        arrays = {k: getattr(self, k).tolist() for k in ("axis", "offset", "basis", "truncation")}
        return {"axis_name": self.axis_name, **arrays, "modes": [m.to_data() for m in self.modes]}

    @classmethod
    def from_data(
        cls, data: Mapping[str, Any], read_mode: Callable[[dict[str, Any]], Emulator]
    ) -> CurveSurrogate:
        axis, offset, basis, truncation = (
            np.array(data[key], dtype=float) for key in ("axis", "offset", "basis", "truncation")
        )
        modes = list(map(read_mode, data["modes"]))
        return cls(data["axis_name"], axis, offset, basis, truncation, modes)


@dataclass(frozen=True)
class CurveAccuracy(PredictionAccuracy):
    """Its arrays are (runs, axis), flattened, and `actual` is relative to the runs' mean curve."""

    mean_curve: Vector

    @classmethod
    def from_curves(cls, y: Matrix, errors: Matrix, stds: Matrix) -> CurveAccuracy:
        """Each argument has the shape (axis, runs)."""
        mean_curve = y[:, 0] + (y - y[:, :1]).mean(axis=1)
        return cls((y.T - mean_curve).ravel(), errors.T.ravel(), stds.T.ravel(), mean_curve)

    @property
    def point_count(self) -> int:
        return len(self.errors) // len(self.mean_curve)


def fit_curve_surrogate(
    axis_name: str, axis: Vector, y: Matrix, fit_mode: ModeFitter
) -> tuple[CurveSurrogate, CurveAccuracy]:
    """Return the surrogate of the curves `y` (axis, runs), and its cross-validated accuracy."""
    offset = y[:, 0] + (y - y[:, :1]).mean(axis=1)
    left, singular_values, directions = np.linalg.svd(y.T - offset, full_matrices=False)
    directions *= np.ptp(y, axis=1) > 0  # round-off would make a constant point vary
    coefficients, variances = left * singular_values, singular_values**2 / y.shape[1]
    modes, held_out = [], []
    for k in range(min(len(variances), MAX_MODE_COUNT)):
        mode, accuracy = fit_mode(coefficients[:, k])
        modes.append(mode)
        held_out.append(accuracy)
        error_variance = sum(each.rmse**2 for each in held_out)
        limit = max(_TRUNCATION_FRACTION * error_variance, _NEGLIGIBLE_VARIANCE * variances.sum())
        if variances[k + 1 :].sum() <= limit:
            break
    basis = directions[: len(modes)]
    residuals = _compute_held_out_residuals(coefficients, len(modes))
    _, scales, rotation = np.linalg.svd(residuals, full_matrices=False)
    factor = (scales[:, None] * rotation) @ directions / sqrt(len(residuals))
    norms = np.linalg.norm(factor, axis=0), np.linalg.norm(factor[:_TRUNCATION_RANK], axis=0)
    truncation = factor[:_TRUNCATION_RANK] * (norms[0] / np.where(norms[1] > 0, norms[1], 1))
    surrogate = CurveSurrogate(axis_name, axis, offset, basis, truncation, modes)
    errors = basis.T @ [each.errors for each in held_out] + (residuals @ directions).T
    stds = surrogate.combine_stds(np.array([each.stds for each in held_out]))
    return surrogate, CurveAccuracy.from_curves(y, errors, stds)


def _compute_held_out_residuals(coefficients: Matrix, mode_count: int) -> Matrix:
    """Return each row less its projection on the leading components of the other folds."""
    folds = np.random.default_rng(0).permutation(len(coefficients)) % _FOLD_COUNT
    residuals = np.empty_like(coefficients)
    for fold in np.unique(folds):
        others = coefficients[folds != fold]
        mean, count = others.mean(axis=0), min(mode_count, len(others) - 1)
        basis = np.linalg.svd(others - mean, full_matrices=False)[2][:count]
        centred = coefficients[folds == fold] - mean
        residuals[folds == fold] = centred - centred @ basis.T @ basis
    return residuals
