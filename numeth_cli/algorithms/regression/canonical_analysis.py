"""Canonical analysis of a response surface, and its extrema within bounds."""

from dataclasses import dataclass
from enum import StrEnum, auto
from itertools import product

import numpy as np

from numeth_cli.algorithms.regression.polynomial import Polynomial
from numeth_cli.algorithms.regression.polynomial_basis import reduce_power
from numeth_cli.algorithms.regression.polynomial_fit import Monomials
from numeth_cli.arrays import Matrix, Vector

CANDIDATE_COUNT = 2000
START_COUNT = 12
CURVATURE_TOLERANCE = 1e-9
"""Curvature below this share of the surface's largest coefficient is round-off."""
_MAX_NEWTON_ITERATIONS, _MAX_ASCENT_ITERATIONS = 60, 50
_STEP_TOLERANCE = 1e-7  # In coded units.
_MAX_ENUMERATED_FACTORS = 11  # 2^11 corners is about CANDIDATE_COUNT.


class StationaryKind(StrEnum):
    MAXIMUM = auto()
    MINIMUM = auto()
    SADDLE = auto()


@dataclass(frozen=True)
class StationaryPoint:
    x: Vector
    factor_indices: list[int]
    """The numeric factors in the polynomial; they index the arrays below."""
    std_errors: Vector
    """In natural units, by the delta method."""
    kind: StationaryKind
    eigenvalues: Vector
    """Of half the Hessian in coded units, largest first."""
    eigenvalue_std_errors: Vector
    eigenvectors: Matrix
    """One in each row."""


class ResponseSurface:
    """A polynomial with its derivatives by the numeric factors, all in coded units."""

    def __init__(self, polynomial: Polynomial, coded: Monomials) -> None:
        self.polynomial, self.coded = polynomial, coded
        self.factors = polynomial.basis.factors
        variables = polynomial.basis.variables
        self.powers = np.array(coded.terms)
        power_sums = self.powers.sum(axis=0)
        self.variable_indices = [
            v for v, var in enumerate(variables) if var.level is None and power_sums[v]
        ]
        self.numeric_factor_indices = [variables[v].factor for v in self.variable_indices]
        self.degree = int(self.powers[:, self.variable_indices].sum(axis=1).max())
        index = {term: i for i, term in enumerate(coded.terms)}
        # Differentiating by an axis takes each monomial to this one, times its power.
        indices = [index.get(reduce_power(t, v), 0) for v in self.variable_indices for t in index]
        self._derivative_indices = np.array(indices, dtype=int).reshape(-1, len(index))

    def compute_monomial_gradients(self, x: Vector) -> Matrix:
        """The gradient of each monomial, shaped (axes, monomials)."""
        z = [
            self.factors[v.factor].to_coded(x[v.factor])
            if v.level is None
            else x[v.factor] == v.level
            for v in self.polynomial.basis.variables
        ]
        monomials = np.prod(np.array(z, dtype=float) ** self.powers, axis=1)
        return self.powers.T[self.variable_indices] * monomials[self._derivative_indices]

    def compute_monomial_hessians(self, x: Vector) -> Matrix:
        """The Hessian of each monomial, shaped (axes, axes, monomials)."""
        gradients = self.compute_monomial_gradients(x)
        return self.powers.T[self.variable_indices] * gradients[:, self._derivative_indices]

    def to_coded(self, x: Vector) -> Vector:
        return np.array([self.factors[j].to_coded(x[j]) for j in self.numeric_factor_indices])

    def is_interior(self, x: Vector) -> bool:
        return bool((np.abs(self.to_coded(x)) < 1 - 1e-9).all())

    def with_coded_values(self, x: Vector, z: Vector) -> Vector:
        """`x` with its numeric factors at the coded position `z`."""
        x = x.copy()
        with np.errstate(over="ignore"):
            for j, coded in zip(self.numeric_factor_indices, z, strict=True):
                x[j] = self.factors[j].to_natural(coded)
        return x


def find_stationary_point(surface: ResponseSurface, starts: list[Vector]) -> StationaryPoint | None:
    """Solve ∇f = 0 by Newton's method from each of `starts` (k,), in natural units.

    Above degree 2 the solution is not unique, and the first within the bounds is returned.
    """
    is_quadratic = surface.degree <= 2
    for start in starts:
        x = _solve_stationary_newton(surface, start, np.inf if is_quadratic else 3)
        if x is not None and (is_quadratic or surface.is_interior(x)):
            return _run_canonical_analysis(surface, x)
    return None


def _solve_stationary_newton(
    surface: ResponseSurface, x: Vector, max_coded_distance: float
) -> Vector | None:
    beta = surface.coded.values
    for _ in range(_MAX_NEWTON_ITERATIONS):
        hessian = surface.compute_monomial_hessians(x) @ beta
        min_curvature = np.abs(np.linalg.eigvalsh(hessian)).min()
        if min_curvature <= CURVATURE_TOLERANCE * np.abs(beta[1:]).max():
            return None
        step = np.linalg.solve(hessian, surface.compute_monomial_gradients(x) @ beta)
        z = surface.to_coded(x) - step
        x = surface.with_coded_values(x, z)
        has_underflowed = any(
            f.log and value <= 0 for f, value in zip(surface.factors, x, strict=True)
        )
        if has_underflowed or not np.isfinite(x).all() or np.abs(z).max() > max_coded_distance:
            return None
        if np.abs(step).max() < _STEP_TOLERANCE * (1 + np.abs(z).max()):
            return x
    return None


def _run_canonical_analysis(surface: ResponseSurface, x: Vector) -> StationaryPoint:
    polynomial, monomial_hessians = surface.polynomial, surface.compute_monomial_hessians(x)
    hessian = monomial_hessians @ surface.coded.values
    eigenvalues, vectors = np.linalg.eigh(hessian / 2)
    eigenvalues, vectors = eigenvalues[::-1], vectors.T[::-1]
    dominant_components = vectors[np.arange(len(vectors)), np.abs(vectors).argmax(axis=1)]
    vectors = vectors * np.sign(dominant_components)[:, None]
    covariance_root = polynomial.residual_std * surface.coded.weights @ polynomial.covariance_root
    # From ∇f(z; β) = 0 follows dz = −H⁻¹ ∂∇f/∂β dβ; and dλ = vᵀ dH v / 2.
    dz = np.linalg.solve(hessian, surface.compute_monomial_gradients(x)) @ covariance_root
    dlambda = np.einsum("ki,ijm,kj->km", vectors, monomial_hessians, vectors, optimize=True) / 2
    factors, indices = surface.factors, surface.numeric_factor_indices
    units = [factors[j].half_range * (x[j] if factors[j].log else 1) for j in indices]
    kind = StationaryKind.MINIMUM if eigenvalues[-1] > 0 else StationaryKind.SADDLE
    kind = StationaryKind.MAXIMUM if eigenvalues[0] < 0 else kind
    std_errors = np.linalg.norm(dz, axis=1) * units
    eigenvalue_errors = np.linalg.norm(dlambda @ covariance_root, axis=1)
    return StationaryPoint(x, indices, std_errors, kind, eigenvalues, eigenvalue_errors, vectors)


def find_bounded_extremum(surface: ResponseSurface, sign: int) -> Vector:
    """Return the maximiser (`sign` 1) or minimiser (-1), shape (k,), within the bounds.

    Multistart coordinate search over the factors' settings, refined by projected Newton steps.
    """

    def evaluate_objective(x: Matrix) -> Vector:
        return sign * surface.polynomial.predict_transformed(x)

    rng = np.random.default_rng(0)  # The same table gives the same answer under any seed.
    grids = [factor.list_settings(201 if factor.integer else 21) for factor in surface.factors]
    random_points = np.column_stack([rng.choice(grid, CANDIDATE_COUNT) for grid in grids])
    bounds = [(grid.min(), grid.max()) for grid in grids]
    if len(grids) <= _MAX_ENUMERATED_FACTORS:
        corners = np.array(list(product(*bounds)))
    else:
        corners = np.column_stack([rng.choice(pair, CANDIDATE_COUNT) for pair in bounds])
    best_candidates: list[Matrix] = [
        c[np.argsort(-evaluate_objective(c))[: START_COUNT // 2]] for c in (random_points, corners)
    ]
    x = np.vstack(best_candidates)
    # Coordinate sweeps select each start's basin and discrete levels.
    for _ in range(3 if all(factor.continuous for factor in surface.factors) else 20):
        x = np.unique(x, axis=0)
        previous_x = x.copy()
        for j, grid in enumerate(grids):
            trials = np.repeat(x, len(grid), axis=0)
            trials[:, j] = np.tile(grid, len(x))
            x[:, j] = grid[evaluate_objective(trials).reshape(len(x), -1).argmax(axis=1)]
        if (x == previous_x).all():
            break
    local_optima = np.array(
        [_maximize_projected_newton(surface, sign, start) for start in np.unique(x, axis=0)]
    )
    return local_optima[evaluate_objective(local_optima).argmax()]


def _maximize_projected_newton(surface: ResponseSurface, sign: int, x: Vector) -> Vector:
    """Projected Newton ascent in the continuous factors, with the curvature made negative."""
    beta = sign * surface.coded.values
    continuous = np.array(
        [surface.factors[j].continuous for j in surface.numeric_factor_indices], dtype=bool
    )
    for _ in range(_MAX_ASCENT_ITERATIONS):
        z, gradient = surface.to_coded(x), surface.compute_monomial_gradients(x) @ beta
        free = continuous & ~((np.abs(z) > 1 - 1e-12) & (gradient * z > 0))
        if not gradient[free].any():
            break
        hessian = surface.compute_monomial_hessians(x) @ beta
        curvature, vectors = np.linalg.eigh(hessian[np.ix_(free, free)])
        curvature = np.maximum(np.abs(curvature), 1e-6 * np.abs(gradient[free]).max())
        newton_step, gradient_step = np.zeros((2, len(z)))
        newton_step[free] = vectors @ (vectors.T @ gradient[free] / curvature)
        gradient_step[free] = gradient[free] / curvature.max()
        step_lengths = 0.25 ** np.arange(12)[:, None]
        steps = np.vstack([step_lengths * newton_step, step_lengths * gradient_step])
        coded_trials = np.clip(z + steps, -1, 1)
        trials = np.repeat(x[None], 1 + len(coded_trials), axis=0)
        for axis in np.flatnonzero(free):
            j = surface.numeric_factor_indices[axis]
            trials[1:, j] = surface.factors[j].to_natural(coded_trials[:, axis])
        best = int((sign * surface.polynomial.predict_transformed(trials)).argmax())
        x = trials[best]
        if best == 0 or np.abs(coded_trials[best - 1] - z).max() < _STEP_TOLERANCE:
            break
    return x
