"""The power transforms of Box and Cox (1964), and the maximum-likelihood power."""

from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate, compute_t_critical
from numeth_cli.algorithms.regression.least_squares import compute_row_space
from numeth_cli.arrays import Array, Matrix, Vector

MAX_POWER = 3.0
_GRID_SIZE, _REFINEMENT_COUNT = 25, 6
_MIN_LOG_MAGNITUDE = -10  # Below y^λ = e^-10, subtracting 1 would cancel too many digits.


@dataclass(frozen=True)
class BoxCox:
    """z = ((y/scale)^power − 1)/power, or log(y/scale) if `power` is 0."""

    power: float
    scale: float = 1.0

    @classmethod
    def from_values(cls, power: float, y: Vector) -> BoxCox:
        """Return the transform with scale 1, or a power of ten if `y` would lose its digits."""
        typical = np.log(y[y > 0]).mean() if y.any() else 0.0
        needs_scale = power * typical < _MIN_LOG_MAGNITUDE
        return cls(power, 10.0 ** round(typical / np.log(10)) if needs_scale else 1.0)

    @np.errstate(divide="ignore")
    def __call__(self, y: Array) -> Array:
        log_y = np.log(y / self.scale)
        return np.expm1(self.power * log_y) / self.power if self.power else log_y

    @np.errstate(divide="ignore", over="ignore")
    def apply_inverse(self, z: Array) -> Array:
        """A `z` beyond the transform's range gives the limit, 0 or infinity."""
        log_y = np.log1p(np.maximum(self.power * z, -1)) / self.power if self.power else z
        return self.scale * np.exp(log_y)

    @np.errstate(divide="ignore")
    def compute_inverse_slope(self, y: Array) -> Array:
        """Return dy/dz at `y`."""
        return self.scale * (y / self.scale) ** (1 - self.power)


def estimate_power(columns: Matrix, y: Vector, confidence: float) -> Estimate | None:
    """Return the power that suits the linear model `columns` (p, n) best, for positive `y` (n,).

    With `y` over its geometric mean, it minimises the residual sum of squares S. The interval
    is where S ≤ S_min (1 + t²/dof). The result is None if dof < 2.
    """
    basis = compute_row_space(columns)
    if (dof := len(y) - len(basis)) < 2:
        return None
    geometric_mean = float(np.exp(np.log(y).mean()))
    profile: dict[float, float] = {}
    grid = np.linspace(-MAX_POWER, MAX_POWER, _GRID_SIZE)
    for _ in range(_REFINEMENT_COUNT):
        for power in np.clip(grid, -MAX_POWER, MAX_POWER).round(9).tolist():
            z = BoxCox(power, geometric_mean)(y)
            profile[power] = float(np.sum((z - basis @ z @ basis) ** 2)) + 1e-300
        best = min(profile, key=profile.__getitem__)
        grid = best + np.linspace(-1, 1, _GRID_SIZE) * (grid[1] - grid[0])
    powers, sums = np.array(sorted(profile.items())).T
    # The signed root of the profile is nearly linear in the power.
    roots = np.sign(powers - best) * np.sqrt(dof * (sums - sums.min())) / np.sqrt(sums.min())
    t = compute_t_critical(confidence, dof)
    low, high = np.interp([-t, t], np.maximum.accumulate(roots), powers).tolist()
    return Estimate(best + 0.0, (high - low) / (2 * t), low, high)
