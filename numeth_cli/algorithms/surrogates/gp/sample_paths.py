"""Sample paths of a Gaussian process's error, calibrated by its leave-one-out residuals.

Most of a path follows the posterior covariance, through its pivoted Cholesky (Nyström) factor on a
set of anchors. The other terms allow for a misspecified kernel, whose own posterior is
overconfident. Each is in proportion to the posterior standard deviation, and so vanishes at a
training point. The constants were tuned on functions that are not in the benchmarks.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from numeth_cli.algorithms.surrogates.accuracy import compute_rms
from numeth_cli.algorithms.surrogates.gp.orbits import find_unique_rows, to_canonical
from numeth_cli.algorithms.surrogates.gp.process import GaussianProcess
from numeth_cli.algorithms.surrogates.gp.transforms import IDENTITY
from numeth_cli.algorithms.surrogates.gp.validation import compute_leave_one_out
from numeth_cli.algorithms.surrogates.residual_field import ResidualField, draw_antithetic_normals
from numeth_cli.arrays import Matrix, Vector

_MAX_ANCHOR_COUNT, _MAX_RANK = 384, 96
_PIVOT_TOLERANCE = 1e-4  # relative to the anchors' mean posterior variance
_RESIDUAL_FRACTION = 0.1  # of the posterior variance that the residual field carries, at least
_MIN_LOCAL_VARIANCE = 0.6  # relative to the mean over the training points
_MIN_COLUMN_SCALE = 0.2  # of an input that the kernel takes as inactive
_AMPLITUDE_LOG_STD = 0.35  # between paths
_CONTRAST_STD, _MAX_CONTRAST = 0.2, 3.0  # of the term in proportion to the standardised prediction
# The process's amplitude covers the worst residuals, which overstates the typical ones.
_SMOOTH_AMPLITUDE, _MATERN_AMPLITUDE = 0.85, 0.6
# A squared exponential's error exceeds its standard deviation far below and far above the median
# leave-one-out one, by these powers of their ratio.
_INTERPOLATION_EXPONENT, _EXTRAPOLATION_EXPONENT = -0.25, 0.35
_MAX_INFLATION, _MAX_INFLATED_STD = 10.0, 0.1  # the second relative to the output's std
_MIN_LATENT_ERROR_LIMIT = 2.0


@dataclass(frozen=True)
class ErrorPaths:
    """Fixed realizations of the true latent output minus the posterior mean."""

    process: GaussianProcess
    pivots: Matrix
    pivot_whitener: Matrix  # L⁻¹, where L L' is the posterior covariance at `pivots`
    coefficients: Matrix  # a row for each path: of the pivots, the contrast and the mean shift
    field: ResidualField
    detail_std: float  # the part of the nugget that may be unresolved detail, not noise
    median_loo_std: float

    @classmethod
    def draw_paths(
        cls,
        process: GaussianProcess,
        anchors: Matrix,
        count: int,
        rng: np.random.Generator,
        *,
        is_noisy: bool = False,
    ) -> ErrorPaths:
        """Draw `count` paths, whose correlations are most exact near the features `anchors`.

        The nugget counts as error unless `is_noisy`, or replicates show that it is noise.
        """
        pivots, whitener = _factorize_posterior(process, anchors, rng)
        amplitudes = np.exp(_AMPLITUDE_LOG_STD * rng.standard_normal(count))
        # Paths of small amplitude are smoother than the mean, and the others rougher.
        shift_weights = 2 * (amplitudes[:, None] < amplitudes).mean(axis=1)
        coefficients = amplitudes[:, None] * draw_antithetic_normals(count, len(pivots) + 1, rng)
        held_out = compute_leave_one_out(process.fit)
        z = held_out.errors / held_out.stds
        local_variances = 1 + (1 - _MIN_LOCAL_VARIANCE) * ((z / (compute_rms(z) or 1)) ** 2 - 1)
        field = ResidualField.draw_realizations(
            process.x,
            amplitudes,
            rng,
            stds=np.sqrt(local_variances),
            column_scales=_compute_column_scales(process),
        )
        is_noisy = is_noisy or len(find_unique_rows(process.x)) < len(process.x)
        return cls(
            process,
            pivots,
            whitener,
            np.column_stack([coefficients, shift_weights]),
            field,
            0.0 if is_noisy else process.raw_noise_std,
            float(np.median(held_out.stds) / np.sqrt(process.fit.variance) * process.amplitude),
        )

    def evaluate(self, x: Matrix, moments: tuple[Vector, Vector] | None = None) -> Matrix:
        """Return the errors at the features `x`, shape (count, len(x)), in latent units.

        `moments` replace the posterior mean and standard deviation, to include further errors.
        """
        process = self.process
        x = to_canonical(x, process.kernel.symmetry)
        mean, std = moments or process.predict(x)
        total_std = np.hypot(std, self.detail_std)
        inflation = self._compute_inflation(std) * self.field.compute_extrapolation_factor(x)
        basis = self.pivot_whitener @ process.predict_covariance(self.pivots, x)
        # Rounding error may push the explained variance above the total.
        explained = np.maximum(np.einsum("ij,ij->j", basis, basis), 1e-300)
        kernel_variance = (1 - _RESIDUAL_FRACTION) * np.minimum(explained, std**2)
        errors, local_std = self.field.evaluate(x)
        errors *= inflation * np.sqrt(total_std**2 - kernel_variance)
        basis *= inflation * local_std * np.sqrt(kernel_variance / explained)
        contrast = np.clip((mean - process.offset) / process.scale, -_MAX_CONTRAST, _MAX_CONTRAST)
        contrast *= _CONTRAST_STD * inflation * total_std
        shift = _compute_mean_shift(mean, total_std, process.y)
        errors += self.coefficients @ np.vstack([basis, contrast, shift])
        if process.transform == IDENTITY:
            return errors
        # An exponential would turn the normal tails of far points into meaningless moments.
        limit = max(float(np.ptp(process.y)), _MIN_LATENT_ERROR_LIMIT)
        return limit * np.tanh(errors / limit)

    def _compute_inflation(self, std: Vector) -> Vector | float:
        if self.process.kernel.family != "squared_exponential":
            return _MATERN_AMPLITUDE
        ratio = std / self.median_loo_std
        exponent = np.where(ratio < 1, _INTERPOLATION_EXPONENT, _EXTRAPOLATION_EXPONENT)
        limit = np.clip(_MAX_INFLATED_STD * self.process.scale / std, 1, _MAX_INFLATION)
        return _SMOOTH_AMPLITUDE * np.minimum(ratio**exponent, limit)


def _compute_mean_shift(mean: Vector, std: Vector, y: Vector) -> Vector:
    """Return the mean-shift step from each prediction towards the training values `y` near it.

    It removes the overshoot around a plateau or a bound, which added errors can only increase.
    """
    differences = y[:, None] - mean
    distances = np.minimum(abs(differences) / std, 10)
    weights = np.exp(-0.5 * distances**2)
    return np.einsum("ij,ij->j", differences, weights) / (1 + weights.sum(axis=0))


def _factorize_posterior(
    process: GaussianProcess, anchors: Matrix, rng: np.random.Generator
) -> tuple[Matrix, Matrix]:
    """Return the anchors that pivoted Cholesky selects, and the inverse factor there."""
    anchors = anchors[np.isfinite(anchors).all(axis=1)]
    anchors = to_canonical(rng.permutation(anchors)[:_MAX_ANCHOR_COUNT], process.kernel.symmetry)
    anchors = np.vstack([anchors, process.x[:1]])
    covariance = process.predict_covariance(anchors, anchors) / process.amplitude**2
    tolerance = max(_PIVOT_TOLERANCE * covariance.diagonal().mean(), process.fit.jitter)
    if covariance.diagonal().max() <= tolerance:
        return anchors[:1], np.zeros((1, 1))
    factor, order, rank, _ = lapack.dpstrf(covariance, tol=tolerance, lower=1)
    rank = min(rank, _MAX_RANK)
    whitener = lapack.dtrtri(np.tril(factor[:rank, :rank]), lower=1)[0]
    return anchors[order[:rank] - 1], whitener / process.amplitude


def _compute_column_scales(process: GaussianProcess) -> Vector:
    """Return each feature's relevance under the kernel, relative to the largest."""
    kernel = process.kernel
    relevance = kernel.inverse_lengths
    if kernel.anova_weights is not None:
        relevance = relevance * np.sqrt(kernel.anova_weights)
    return np.maximum(relevance / relevance.max(), _MIN_COLUMN_SCALE)
