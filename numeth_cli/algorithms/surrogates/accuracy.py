"""Accuracy metrics of a surrogate on held-out values."""

from dataclasses import dataclass
from math import sqrt
from typing import Any, Protocol

import numpy as np

from numeth_cli.algorithms.probability.estimate import compute_z_critical
from numeth_cli.algorithms.surrogates.gp.validation import HeldOutErrors
from numeth_cli.arrays import Array, Matrix, Vector

Z_95 = compute_z_critical(0.95)


class Emulator(Protocol):
    """One response as a function of the factors, in natural units."""

    def mean(self, x: Matrix) -> Vector: ...

    def predict(self, x: Matrix, *, noisy: bool = False) -> tuple[Vector, Vector]:
        """The mean and its standard deviation; `noisy` adds the scatter of a new run."""

    def to_data(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class PredictionAccuracy:
    actual: Vector
    errors: Vector  # actual minus predicted
    stds: Vector

    @classmethod
    def from_test_set(cls, emulator: Emulator, x: Matrix, y: Vector) -> PredictionAccuracy:
        mean, std = emulator.predict(x, noisy=True)
        return cls(y, y - mean, std)

    @classmethod
    def from_cross_validation(cls, y: Vector, held_out: HeldOutErrors) -> PredictionAccuracy:
        return cls(y, held_out.errors, held_out.stds)

    @property
    def point_count(self) -> int:
        return len(self.errors)

    def split_runs(self, values: Array) -> Array:
        """Return `values`, such as `errors`, with a row for each independent run."""
        return values.reshape(self.point_count, -1)

    @property
    def rmse(self) -> float:
        return compute_rms(self.errors)

    @property
    def standardized_errors(self) -> Vector:
        return self.errors / self.stds

    @property
    def coverage(self) -> float:
        """The fraction of values inside their 95% intervals."""
        return float(np.mean(np.abs(self.errors) <= Z_95 * self.stds))

    def summarize_metrics(self) -> dict[str, Any]:
        n, rmse, response_std = self.point_count, self.rmse, float(self.actual.std())
        # The delta method, on the mean of the squared errors.
        squares = self.split_runs((self.errors / (rmse or 1)) ** 2).mean(axis=1)
        std_error = rmse * float(np.std(squares)) / (2 * sqrt(n))
        # Two successes and two failures are added, so that full coverage has a standard error.
        adjusted_coverage = (self.coverage * n + 2) / (n + 4)
        return {
            "points": n,
            "rmse": rmse,
            "rmse_std_error": std_error if n > 1 else None,
            "max_error": float(np.abs(self.errors).max()),
            "r_squared": 1 - (rmse / response_std) ** 2 if np.ptp(self.actual) else None,
            "coverage": self.coverage,
            "coverage_std_error": sqrt(adjusted_coverage * (1 - adjusted_coverage) / (n + 4)),
        }


def compute_rms(values: Vector) -> float:
    return sqrt(values @ values / len(values))
