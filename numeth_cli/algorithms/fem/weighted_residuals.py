"""The method of weighted residuals for −(k u′)′ + c u = f, with global trial functions.

The approximation is u₀ + Σ a_j φ_j, where u₀ satisfies the boundary conditions and each φ_j their
homogeneous form, so only the interior residual is weighted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.polynomial import legendre

from numeth_cli.arrays import Array, Matrix, Vector

Basis = Literal["polynomial", "sine"]
Weighting = Literal["collocation", "galerkin", "least_squares"]
Function = Callable[[Vector], Vector]
_BISECTION_COUNT = 60  # reaches machine precision


@dataclass(frozen=True)
class EndCondition:
    """The condition  value_coefficient·u + derivative_coefficient·du/dn = rhs."""

    value_coefficient: float
    derivative_coefficient: float
    rhs: float


@dataclass(frozen=True)
class Rod:
    start: float
    end: float
    conductivity: Function
    conductivity_derivative: Function
    reaction: Function
    source: Function
    end_conditions: tuple[EndCondition, EndCondition]

    @property
    def length(self) -> float:
        return self.end - self.start


class TrialFunctions:
    """u₀ and φ₁ … φ_n."""

    def __init__(self, rod: Rod, basis: Basis, term_count: int) -> None:
        self.rod, self.basis, self.term_count = rod, basis, term_count
        # Each boundary operator applied to each Legendre polynomial, shape (end, polynomial).
        j, ends = np.arange(term_count + 2), rod.end_conditions
        left, right = (
            end.value_coefficient + end.derivative_coefficient * j * (j + 1) / rod.length
            for end in ends
        )
        conditions = np.array([(-1) ** j * left, right])
        self._series = np.zeros((term_count + 2, term_count + 1 if basis == "polynomial" else 1))
        lowest = slice(0, 2) if any(end.value_coefficient for end in ends) else slice(1, 3)
        self._series[lowest, 0] = np.linalg.solve(conditions[:, lowest], [end.rhs for end in ends])
        for i in range(self._series.shape[1] - 1):
            # Three consecutive Legendre polynomials give a well-conditioned basis: Shen (1994).
            higher_coefficients = np.linalg.solve(conditions[:, i + 1 : i + 3], -conditions[:, i])
            self._series[i : i + 3, i + 1] = 1, *higher_coefficients
        self._frequencies, self._phases = _compute_sine_modes(rod, term_count + 1)

    def evaluate(self, x: Vector) -> Array:
        """Values and first and second derivatives, as (order, point, function)."""
        length = self.rod.length
        s = (x - self.rod.start) / length
        table = []
        for order in range(3):
            series = legendre.legder(self._series, order, 2 / length)
            columns = [legendre.legvander(2 * s - 1, len(series) - 1) @ series]
            if self.basis == "sine":
                omega, phase = self._frequencies[:-1], self._phases[:-1]
                angles = omega * s[:, None] + phase + order * np.pi / 2
                columns.append((omega / length) ** order * np.sin(angles))
            table.append(np.hstack(columns))
        return np.array(table)

    def compute_collocation_points(self) -> Vector:
        """Return Gauss points for polynomials, or the zeros of the first omitted sine."""
        if self.basis == "polynomial":
            s = (legendre.leggauss(self.term_count)[0] + 1) / 2
        else:
            j = np.arange(1, self.term_count + 1)
            s = (np.pi * j - self._phases[-1]) / self._frequencies[-1]
        return self.rod.start + self.rod.length * s


def _compute_sine_modes(rod: Rod, count: int) -> tuple[Vector, Vector]:
    """Return ω and δ of sin(ωs + δ) for the homogeneous conditions: ω + δ_left + δ_right = jπ."""

    def compute_phase(omega: Vector, end: EndCondition) -> Vector:
        return np.arctan2(end.derivative_coefficient * omega / rod.length, end.value_coefficient)

    target, (left, right) = np.pi * np.arange(1, count + 1), rod.end_conditions
    low, high = target - np.pi, target
    for _ in range(_BISECTION_COUNT):
        middle = (low + high) / 2
        is_high = middle + compute_phase(middle, left) + compute_phase(middle, right) > target
        low, high = np.where(is_high, low, middle), np.where(is_high, middle, high)
    return high, compute_phase(high, left)


@dataclass(frozen=True)
class WeightedResidualSolution:
    trial: TrialFunctions
    coefficients: Vector
    condition_number: float

    def evaluate(self, x: Vector) -> Matrix:
        """u, u′ and u″."""
        return self.trial.evaluate(x) @ np.append(1, self.coefficients)

    def compute_residual(self, x: Vector) -> Vector:
        return _tabulate_residuals(self.trial, x) @ np.append(1, self.coefficients)


def _tabulate_residuals(trial: TrialFunctions, x: Vector) -> Matrix:
    """The residual of u₀, then the operator applied to each φ_j."""
    rod, (u, du, d2u) = trial.rod, trial.evaluate(x).transpose(0, 2, 1)
    table = rod.reaction(x) * u - rod.conductivity_derivative(x) * du - rod.conductivity(x) * d2u
    table[0] -= rod.source(x)
    return table.T


def solve_weighted_residuals(
    trial: TrialFunctions, weighting: Weighting, x: Vector, weights: Vector
) -> WeightedResidualSolution:
    """Solve by collocation at `x`, or by Galerkin or least squares with the rule (x, weights)."""
    if weighting == "galerkin":
        table = _assemble_galerkin_system(trial, x, weights)
    else:
        # Solving the weighted residuals directly avoids the normal equations.
        table = np.sqrt(weights)[:, None] * _tabulate_residuals(trial, x)
    matrix = table[:, 1:]
    scales = np.abs(matrix).max(axis=0)
    scales[scales == 0] = 1
    scaled, _, _, sigma = np.linalg.lstsq(matrix / scales, -table[:, 0])
    condition = float(sigma[0] / sigma[-1]) if sigma[-1] > 0 else np.inf
    return WeightedResidualSolution(trial, scaled / scales, condition)


def _assemble_galerkin_system(trial: TrialFunctions, x: Vector, weights: Vector) -> Matrix:
    """∫ φ_i R after integration by parts, which also holds where the conductivity jumps."""
    rod, (value, slope, _) = trial.rod, trial.evaluate(x)
    table = (slope.T * weights * rod.conductivity(x)) @ slope
    table += (value.T * weights * rod.reaction(x)) @ value
    table[:, 0] -= value.T @ (weights * rod.source(x))
    ends = np.array([rod.start, rod.end])
    end_value, end_slope, _ = trial.evaluate(ends)
    table -= (end_value.T * [-1, 1] * rod.conductivity(ends)) @ end_slope
    return table[1:]
