"""Kriging of a response over factors, both in natural units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.surrogates.accuracy import Z_95, compute_rms
from numeth_cli.algorithms.surrogates.gp.process import GaussianProcess
from numeth_cli.algorithms.surrogates.gp.projection import to_process_features
from numeth_cli.algorithms.surrogates.gp.transforms import IDENTITY, MAX_EXPONENT, LogTransform
from numeth_cli.algorithms.surrogates.gp.validation import HeldOutErrors
from numeth_cli.arrays import Indices, Matrix, Vector


@dataclass(frozen=True)
class Kriging[Process: GaussianProcess]:
    """An emulator in natural units. Only the identity and the log transform can be stored.

    With `low_fidelity`, the kernel is k₁(x, x') k₂(m(x), m(x')), where m is that process's mean.
    """

    factors: tuple[Factor, ...]
    process: Process
    low_fidelity: GaussianProcess | None = None

    @property
    def log_sign(self) -> int:
        """The sign of the response under the log transform, and otherwise 0."""
        transform = self.process.transform
        return transform.sign if isinstance(transform, LogTransform) else 0

    @property
    def response_std(self) -> float:
        """The standard deviation of the response over the training points."""
        process = self.process
        if process.transform == IDENTITY:
            return process.scale
        return float(process.transform.apply_inverse(process.y).std())

    @property
    def response_scale(self) -> float:
        """The RMS slope of the response with respect to the latent output."""
        return compute_rms(self.compute_slope(self.process.y))

    def compute_slope(self, z: Vector) -> Vector:
        """Return dy/dz at the latent values `z`."""
        transform = self.process.transform
        y = transform.apply_inverse(z)
        return np.abs(y) if self.log_sign else np.exp(-transform.compute_log_jacobian(y))

    def encode_features(self, x: Matrix) -> Matrix:
        features = encode_features(self.factors, x, self.low_fidelity)
        return to_process_features(self.process, features)

    def mean(self, x: Matrix) -> Vector:
        return self.to_response_mean(self.process.mean(self.encode_features(x)))

    def predict(self, x: Matrix, *, noisy: bool = False) -> tuple[Vector, Vector]:
        return self._to_response_moments(*self.predict_latent(self.encode_features(x), noisy=noisy))

    def predict_latent(self, points: Matrix, *, noisy: bool) -> tuple[Vector, Vector]:
        """Return the latent mean and standard deviation at the features `points`."""
        mean, std = self.process.predict(points)
        if (low := self.low_fidelity) is not None:  # first-order propagation of m's uncertainty
            low_std = low.predict(points[:, :-1])[1]
            std = np.hypot(std, propagate_low_fidelity_change(self.process, low, points, low_std))
        return mean, np.hypot(std, self.process.noise_std) if noisy else std

    def with_training_data(self, x: Matrix, y: Vector) -> Kriging[GaussianProcess]:
        """Condition the same hyperparameters on other data."""
        process = self.process.with_data(self.encode_features(x), y)
        return Kriging(self.factors, process, self.low_fidelity)

    def to_response_units(self, held_out: HeldOutErrors, y: Vector) -> HeldOutErrors:
        """Convert the latent errors `held_out` of the values `y`."""
        if self.process.transform == IDENTITY:
            return held_out
        value, std = self._to_response_moments(
            self.process.transform(y) - held_out.errors, held_out.stds
        )
        return HeldOutErrors(y - value, std)

    def to_response_mean(self, mean: Vector) -> Vector:
        """Convert a latent mean, with the lognormal correction for the noise."""
        shift = self.log_sign * self.process.raw_noise_std**2 / 2
        return self.process.transform.apply_inverse(mean + shift)

    def _to_response_moments(self, mean: Vector, std: Vector) -> tuple[Vector, Vector]:
        """A lognormal 95% interval is asymmetric; the standard deviation covers its longer side."""
        value = self.to_response_mean(mean)
        if self.process.transform == IDENTITY:
            return value, std
        if not self.log_sign:
            low, high = (self.to_response_mean(mean + z * std) for z in (-Z_95, Z_95))
            return value, np.maximum(value - low, high - value) / Z_95
        return value, np.abs(value) * np.expm1(np.minimum(Z_95 * std, MAX_EXPONENT)) / Z_95

    def to_data(self) -> dict[str, Any]:
        return {
            "factors": [factor.to_data() for factor in self.factors],
            "process": self.process.to_data(),
            "low_fidelity": None if self.low_fidelity is None else self.low_fidelity.to_data(),
            "log": self.log_sign,
        }

    @staticmethod
    def from_data(data: dict[str, Any]) -> Kriging[GaussianProcess]:
        factors = tuple(Factor.from_data(factor) for factor in data["factors"])
        low_fidelity = data["low_fidelity"] and GaussianProcess.from_data(data["low_fidelity"])
        transform = LogTransform(data["log"]) if data["log"] else IDENTITY
        return Kriging(factors, GaussianProcess.from_data(data["process"], transform), low_fidelity)


def encode_features(
    factors: Sequence[Factor], x: Matrix, low_fidelity: GaussianProcess | None = None
) -> Matrix:
    """Return numbers scaled to [0, 1], one-hot categories, and the low-fidelity mean last."""
    columns: list[Vector] = []
    for factor, column in zip(factors, x.T, strict=True):
        if factor.categorical:
            columns += [1.0 * (column == level) for level in range(len(factor.levels))]
        else:
            columns.append((factor.to_coded(column) + 1) / 2)
    features = np.column_stack(columns)
    return features if low_fidelity is None else append_low_fidelity_feature(features, low_fidelity)


def append_low_fidelity_feature(features: Matrix, low_fidelity: GaussianProcess) -> Matrix:
    shifted_mean = low_fidelity.mean(features) - low_fidelity.y.min()
    return np.column_stack([features, shifted_mean / _compute_output_range(low_fidelity)])


def propagate_low_fidelity_change(
    process: GaussianProcess, low_fidelity: GaussianProcess, points: Matrix, change: Vector
) -> Vector:
    """Return the change in the mean of `process` for a `change` in the low-fidelity mean."""
    shifted_points = points.copy()
    shifted_points[:, -1] += change / _compute_output_range(low_fidelity)
    return process.mean(shifted_points) - process.mean(points)


def map_features_to_factors(factors: Sequence[Factor]) -> Indices:
    """Return the factor index of each feature column."""
    widths = [len(factor.levels) if factor.categorical else 1 for factor in factors]
    return np.repeat(np.arange(len(factors)), widths)


def expand_symmetry_group(
    factors: Sequence[Factor], group: Indices | None, extra_column_count: int = 0
) -> Indices | None:
    """Convert permutations of factors to ones of features, with `extra_column_count` fixed."""
    if group is None:
        return None
    owners = map_features_to_factors(factors)
    starts = np.searchsorted(owners, np.arange(len(factors)))
    permutations = starts[group[:, owners]] + np.arange(len(owners)) - starts[owners]
    fixed_columns = len(owners) + np.arange(extra_column_count)
    return np.hstack([permutations, np.tile(fixed_columns, (len(group), 1))])


def _compute_output_range(low_fidelity: GaussianProcess) -> float:
    return float(np.ptp(low_fidelity.y)) or 1.0
