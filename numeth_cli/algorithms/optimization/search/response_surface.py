"""Sequential response surfaces: quadratics fitted by least squares in a moving trust region."""

from collections.abc import Callable

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.numerics.derivatives import EPSILON
from numeth_cli.algorithms.optimization.domain import Domain
from numeth_cli.algorithms.optimization.local.descent import minimize_local
from numeth_cli.algorithms.optimization.local.optimality import (
    evaluate_kkt_conditions,
    is_stationary,
)
from numeth_cli.algorithms.optimization.local.scaling import estimate_noise, has_diverged
from numeth_cli.algorithms.optimization.presets import INEXPENSIVE
from numeth_cli.algorithms.optimization.problem import (
    OptimizationProblem,
    OptimizeResult,
    TerminationReason,
)
from numeth_cli.algorithms.regression.polynomial_basis import PolynomialBasis, enumerate_terms
from numeth_cli.arrays import Array, Matrix, Vector

# Earlier runs count towards a fit if they lie within so many radii of the centre.
_MAX_RADIUS_MULTIPLE = 2.5
_INITIAL_RADIUS = 0.25
_SHRINK_RATIO, _EXPAND_RATIO = 0.1, 0.7  # Actual over predicted decrease.
_SHORT_STEP, _FULL_STEP = 0.1, 0.9  # In radii.
_INFEASIBLE_PENALTY = 1e6  # If the subproblem is infeasible, only the violation counts.


def minimize_response_surface(
    problem: OptimizationProblem, x: Vector, rng: np.random.Generator
) -> OptimizeResult:
    """Minimise from x (d,), adapting the trust radius to the actual-to-predicted merit decrease."""
    domain = problem.domain
    problem.record_iterate(x)
    if np.isnan(problem.evaluate_point(x)).any():
        return problem.get_result(x, TerminationReason.UNDEFINED)
    width = np.where(
        domain.is_bounded, np.minimum(domain.high - domain.low, 1e3 * domain.typical_scale), 0
    )
    scale = np.maximum(width, domain.typical_scale)
    factors = [Factor(f"z{j}", -1.0, 1.0) for j in range(x.size)]
    basis = PolynomialBasis(
        tuple(factors), tuple(enumerate_terms(factors, 2)), (-1.0,) * x.size, (1.0,) * x.size
    )
    runs, results = x[None], problem.evaluate_point(x)[None]
    if problem.precision is None:
        estimate_noise(problem, x, scale[domain.is_free])
    radius, min_radius = _INITIAL_RADIUS, max(problem.tolerance, problem.noise**0.5 / 3)
    while radius > min_radius:
        if problem.exceeds_max_iterations:
            return problem.get_result(x, TerminationReason.ITERATIONS)
        unit = radius * scale
        low = np.maximum((domain.low - x) / unit, -1)
        high = np.minimum((domain.high - x) / unit, 1)
        nearby = _mask_nearby_runs(runs, results, x, unit)
        design = _extend_design(basis, (runs[nearby] - x) / unit, low, high, rng)
        if len(design):
            added = np.clip(x + unit * design, domain.low, domain.high)
            runs, results = np.vstack([runs, added]), np.vstack([results, problem.evaluate(added)])
            nearby = _mask_nearby_runs(runs, results, x, unit)
        surface = _fit_quadratics(
            basis, (runs[nearby] - x) / unit, results[nearby], problem.evaluate_point(x)
        )
        step, penalty_weights = _solve_subproblem(surface, low, high, problem)

        trial = np.clip(x + unit * step, domain.low, domain.high)
        trial_values = problem.evaluate_point(trial)
        runs, results = np.vstack([runs, trial]), np.vstack([results, trial_values])
        merit, predicted_merit, trial_merit = (
            values[0] + penalty_weights @ problem.compute_violations(values)
            for values in (problem.evaluate_point(x), surface(step[None])[0], trial_values)
        )
        predicted_decrease = merit - predicted_merit
        ratio = (merit - trial_merit) / predicted_decrease if predicted_decrease > 0 else 0.0
        length = float(np.abs(step).max())
        if ratio > 0:
            x = trial
            problem.record_iterate(x)
            if has_diverged(problem, x, problem.evaluate_point(x)):
                return problem.get_result(x, TerminationReason.UNBOUNDED)
        if ratio > _EXPAND_RATIO and length > _FULL_STEP:
            radius *= 2
        elif not ratio > _SHRINK_RATIO or length < _SHORT_STEP:
            radius *= np.clip(2 * length, 0.1, 0.5)
    return _classify_final_point(problem, x)


def _mask_nearby_runs(runs: Matrix, results: Matrix, x: Vector, unit: Vector) -> Array:
    return (np.abs(runs - x) <= _MAX_RADIUS_MULTIPLE * unit).all(axis=1) & ~np.isnan(results[:, 0])


def _extend_design(
    basis: PolynomialBasis,
    existing_points: Matrix,
    low: Vector,
    high: Vector,
    rng: np.random.Generator,
) -> Matrix:
    """Sequential D-optimal augmentation: add the candidate of largest prediction variance."""
    terms = len(basis.terms)
    candidates = low + (high - low) * rng.integers(3, size=(100 + 5 * terms, low.size)) / 2
    rows = basis.evaluate_columns(candidates).T
    existing_rows = basis.evaluate_columns(existing_points).T
    covariance = np.linalg.inv(existing_rows.T @ existing_rows + 1e-8 * np.eye(terms))
    variances = np.einsum("ij,ij->i", rows @ covariance, rows)
    selected: list[int] = []
    while variances.max() > 2 * terms and len(selected) < terms:
        selected.append(int(variances.argmax()))
        gain = covariance @ rows[selected[-1]] / np.sqrt(1 + variances.max())
        covariance -= np.outer(gain, gain)
        variances -= (rows @ gain) ** 2
    return candidates[selected]


def _fit_quadratics(
    basis: PolynomialBasis, z: Matrix, values: Matrix, center_values: Vector
) -> Callable[[Matrix], Matrix]:
    """Fit distance-weighted quadratics, shifted to interpolate `center_values` at z = 0."""
    weights = 1 / (0.3 + np.abs(z).max(axis=1, keepdims=True) ** 3)
    fit = np.linalg.lstsq(
        weights * basis.evaluate_columns(z).T, weights * (values - center_values), rcond=1e-9
    )[0]
    origin = basis.evaluate_columns(np.zeros((1, z.shape[1]))).T
    return lambda points: center_values + (basis.evaluate_columns(points).T - origin) @ fit


def _solve_subproblem(
    surface: Callable[[Matrix], Matrix], low: Vector, high: Vector, problem: OptimizationProblem
) -> tuple[Vector, Vector]:
    """Return the trust-region step (d,) and the ℓ₁ merit function's penalty weights."""
    domain = Domain.from_bounds(low, high, np.zeros(low.size))
    subproblem = OptimizationProblem(
        domain, surface, problem.equalities, preset=INEXPENSIVE, scheme="central", precision=EPSILON
    )
    step = minimize_local(subproblem, domain.start, is_thorough=False).x
    kkt = evaluate_kkt_conditions(subproblem, step, domain.typical_scale)
    penalty_weights = (
        2 * np.abs(kkt.multipliers) + (kkt.function_scales[0] or 1.0) / kkt.function_scales[1:]
    )
    return step, penalty_weights * (
        _INFEASIBLE_PENALTY if subproblem.is_infeasible(kkt.values) else 1
    )


def _classify_final_point(problem: OptimizationProblem, x: Vector) -> OptimizeResult:
    kkt = evaluate_kkt_conditions(problem, x, problem.domain.typical_scale)
    if problem.is_infeasible(kkt.values):
        return OptimizeResult(x, kkt.values, TerminationReason.INFEASIBLE)
    termination = (
        TerminationReason.CONVERGED if is_stationary(problem, kkt) else TerminationReason.NOT_SMOOTH
    )
    return OptimizeResult(x, kkt.values, termination, problem.domain.typical_scale)
