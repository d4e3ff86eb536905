"""A point estimate with its standard error and confidence interval."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf, isfinite, nan
from statistics import NormalDist
from typing import Any

# Fisher's expansion is accurate to 1e-9 above both limits, and avoids importing SciPy.
MIN_SERIES_DOF, MIN_SERIES_DOF_PER_Z_SQUARED = 30, 8


def compute_z_critical(confidence: float) -> float:
    """z such that |Z| ≤ z with the given probability."""
    return -NormalDist().inv_cdf((1 - confidence) / 2)


def compute_t_critical(confidence: float, dof: float) -> float:
    """t such that |T| ≤ t with the given probability."""
    if not dof > 0:
        return nan
    z = compute_z_critical(confidence)
    if dof < max(MIN_SERIES_DOF, MIN_SERIES_DOF_PER_Z_SQUARED * z**2):
        from scipy.special import stdtrit

        return -float(stdtrit(dof, (1 - confidence) / 2))
    return (  # Fisher's expansion in 1/dof
        z
        + (z**3 + z) / (4 * dof)
        + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * dof**2)
        + (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / (384 * dof**3)
        + (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / (92160 * dof**4)
        + (27 * z**11 + 339 * z**9 + 930 * z**7 - 1782 * z**5 - 765 * z**3 + 17955 * z)
        / (368640 * dof**5)
    )


@dataclass(frozen=True)
class Estimate:
    """A value, its standard error and its interval. What is unknown is NaN (null in JSON)."""

    value: float
    std_error: float = nan
    low: float = nan
    high: float = nan
    error_sources: Mapping[Any, float] | None = None  # the standard error by `ErrorSource`

    @classmethod
    def from_student_t(
        cls, value: float, std_error: float, dof: float, confidence: float
    ) -> Estimate:
        value, std_error = float(value), float(std_error)
        half_width = compute_t_critical(confidence, dof) * std_error
        return cls(value, std_error, value - half_width, value + half_width)

    @classmethod
    def from_normal(cls, value: float, std_error: float, confidence: float) -> Estimate:
        return cls.from_student_t(value, std_error, inf, confidence)

    @classmethod
    def from_exact(cls, value: float) -> Estimate:
        return cls(float(value), 0.0, float(value), float(value))

    def to_data(self) -> dict[str, Any]:
        """Return the fields of result.json."""
        return {key: value for key, value in vars(self).items() if value is not None}

    @property
    def half_width(self) -> float:
        return (self.high - self.low) / 2

    @property
    def max_extent(self) -> float:
        """The larger distance from the value to an end of the interval."""
        return max(self.high - self.value, self.value - self.low)

    @property
    def has_interval(self) -> bool:
        return isfinite(self.low) or isfinite(self.high)


UNDEFINED = Estimate(nan)
