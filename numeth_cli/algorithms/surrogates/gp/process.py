"""A fitted Gaussian process: prediction, and conditioning on further points."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import sqrt
from typing import Any

import numpy as np
from scipy.linalg import blas

from numeth_cli.algorithms.surrogates.gp.crossed_points import multiply_crossed_kernel
from numeth_cli.algorithms.surrogates.gp.kernels import Kernel, split_row_chunks
from numeth_cli.algorithms.surrogates.gp.likelihood import CholeskyFit, factorize_covariance
from numeth_cli.algorithms.surrogates.gp.orbits import to_canonical
from numeth_cli.algorithms.surrogates.gp.transforms import IDENTITY, OutputTransform
from numeth_cli.arrays import Matrix, Vector


@dataclass(frozen=True)
class GaussianProcess:
    """Ordinary kriging of (z - offset) / scale, where z = `transform`(y) is the latent output.

    Predictions, `y` and the standard deviations are all in the units of z.
    """

    fit: CholeskyFit
    offset: float
    scale: float
    amplitude: float  # the calibrated prior standard deviation
    transform: OutputTransform = field(default=IDENTITY, kw_only=True)

    @property
    def kernel(self) -> Kernel:
        return self.fit.kernel

    @property
    def x(self) -> Matrix:
        return self.fit.x

    @property
    def y(self) -> Vector:
        return self.offset + self.scale * self.fit.y

    @property
    def noise_std(self) -> float:
        """The calibrated standard deviation of the learnt noise and the jitter."""
        return self.amplitude * sqrt(self.fit.nugget)

    @property
    def raw_noise_std(self) -> float:
        """The learnt noise as estimated, before the calibration that widens the intervals."""
        return self.scale * sqrt(self.fit.variance * self.fit.noise)

    def mean(self, x: Matrix) -> Vector:
        if (sums := multiply_crossed_kernel(self.kernel, x, self.x, self.fit.alpha)) is not None:
            return self.offset + self.scale * (self.fit.mean + sums)
        chunks = self._iter_chunks(x)
        return np.concatenate(
            [self.predict_from_correlations(self.kernel(chunk, self.x)) for chunk in chunks]
        )

    def predict_from_correlations(self, cross_correlation: Matrix) -> Vector:
        """μ + k'C⁻¹(y - μ), given each point's correlations k with the data."""
        return self.offset + self.scale * (self.fit.mean + cross_correlation @ self.fit.alpha)

    def predict(self, x: Matrix) -> tuple[Vector, Vector]:
        """The mean and the standard deviation of the function itself, without `noise_std`.

        The variance is σ² [k(x, x) - k'C⁻¹k + (1 - 1'C⁻¹k)² / 1'C⁻¹1].
        """
        means, variances = [], []
        for chunk in self._iter_chunks(x):
            cross_correlation = self.kernel(chunk, self.x)
            means.append(self.predict_from_correlations(cross_correlation))
            whitened, drift = self._apply_whitening(cross_correlation)
            explained = np.einsum("ij,ij->j", whitened, whitened)
            variances.append(self.kernel.compute_diagonal(chunk) - explained + drift**2)
        # Below this fraction of the jitter, the variance is rounding error.
        variance = np.maximum(np.concatenate(variances), 0.02 * self.fit.jitter)
        return np.concatenate(means), self.amplitude * np.sqrt(variance)

    def predict_covariance(self, a: Matrix, b: Matrix) -> Matrix:
        """The posterior covariance of the function between two sets of points."""
        whitened_a, drift_a = self._apply_whitening(self.kernel(a, self.x))
        whitened_b, drift_b = self._apply_whitening(self.kernel(b, self.x))
        correlation = self.kernel(a, b) - whitened_a.T @ whitened_b + np.outer(drift_a, drift_b)
        return self.amplitude**2 * correlation

    def condition_on_pending(self, x: Matrix) -> GaussianProcess:
        """Condition on the posterior mean at `x` (m, d), with the same hyperparameters.

        The mean is unchanged and the variance near `x` falls, which separates a batch's points.
        """
        values = (self.mean(x) - self.offset) / self.scale
        points = np.vstack([self.x, to_canonical(x, self.kernel.symmetry)])
        fit = factorize_covariance(
            self.kernel, points, np.append(self.fit.y, values), self.fit.noise
        )
        return replace(self, fit=fit)

    def with_data(self, x: Matrix, y: Vector) -> GaussianProcess:
        """Condition the same hyperparameters on `x` (n, d) and the untransformed `y` (n,)."""
        points = to_canonical(x, self.kernel.symmetry)
        values = (self.transform(y) - self.offset) / self.scale
        noise = self.fit.noise + (0 if self.fit.row_noise is None else self.fit.row_noise.mean())
        return replace(self, fit=factorize_covariance(self.kernel, points, values, noise))

    def to_data(self) -> dict[str, Any]:
        kernel = self.kernel
        stored_kernel = {
            "family": kernel.family,
            "rates": kernel.inverse_lengths,
            "bends": kernel.warp_parameters,
            "shares": kernel.anova_weights,
            "auxiliary": kernel.auxiliary,
            "symmetry": kernel.symmetry,
        }
        return {
            "kernel": {key: np.asarray(value).tolist() for key, value in stored_kernel.items()},
            "x": self.x.tolist(),
            "standardised_y": self.fit.y.tolist(),
            "noise": self.fit.noise,
            "jitter": self.fit.jitter,
            "offset": self.offset,
            "scale": self.scale,
            "amplitude": self.amplitude,
        } | ({} if self.fit.row_noise is None else {"row_noise": self.fit.row_noise.tolist()})

    @staticmethod
    def from_data(data: dict[str, Any], transform: OutputTransform = IDENTITY) -> GaussianProcess:
        stored: dict[str, Any] = {
            name: np.array(value) if isinstance(value, list) else value
            for name, value in data["kernel"].items()
        }
        kernel = Kernel(
            family=stored["family"],
            inverse_lengths=stored["rates"],
            warp_parameters=stored["bends"],
            anova_weights=stored["shares"],
            auxiliary=stored["auxiliary"],
            symmetry=stored["symmetry"],
        )
        x, y = np.array(data["x"], dtype=float), np.array(data["standardised_y"], dtype=float)
        row_noise = np.array(data["row_noise"]) if "row_noise" in data else None
        fit = factorize_covariance(kernel, x, y, data["noise"], data["jitter"], row_noise)
        return GaussianProcess(
            fit, data["offset"], data["scale"], data["amplitude"], transform=transform
        )

    def _apply_whitening(self, cross_correlation: Matrix) -> tuple[Matrix, Vector]:
        """L⁻¹k, and the part of the deviation that is due to the unknown mean."""
        whitened = blas.dtrmm(1.0, self.fit.whitener, cross_correlation.T, lower=1, overwrite_b=1)
        ones = self.fit.whitened_ones
        return whitened, (1 - ones @ whitened) / sqrt(ones @ ones)

    def _iter_chunks(self, x: Matrix) -> Iterator[Matrix]:
        # Canonical points make the invariance exact in floating point.
        x = to_canonical(x, self.kernel.symmetry)
        return (x[rows] for rows in split_row_chunks(len(x), min(len(self.x), 256)))
