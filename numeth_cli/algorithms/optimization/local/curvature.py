"""Reduced-Hessian Newton steps on the active constraints, and saddle-point escape."""

from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.numerics.derivatives import EPSILON, FiniteDifferences
from numeth_cli.algorithms.numerics.modified_newton import ModifiedHessian
from numeth_cli.algorithms.optimization.local.optimality import KktState
from numeth_cli.algorithms.optimization.local.scaling import apply_scaled_steps
from numeth_cli.algorithms.optimization.problem import OptimizationProblem
from numeth_cli.arrays import Array, Matrix, Vector

_EXACT_HESSIAN_ACCURACY = 1e-11  # About ε^(2/3): central differences of an exact gradient.
_MAX_AXIS_RATIO = 100  # Between the difference steps along the principal axes.
_INFLECTION_CURVATURE = 0.1  # A lower relative curvature may be an inflection point, as of x³.
# Step lengths in scaled variables.
_MAX_STEP = 3
_ESCAPE_STEP = 0.2
_BACKTRACKING_DIVISOR = 4
_MIN_ESCAPE_DECREASE = 1e-10  # Relative to the objective's scale.


@dataclass(frozen=True)
class NewtonStep:
    step: Vector
    escape_direction: Vector | None  # A direction of possibly negative curvature.
    is_definite: bool = True


def compute_modified_newton_step(gradient: Vector, hessian: Matrix, accuracy: float) -> NewtonStep:
    """Return the modified Newton step (d,), for a Hessian with relative error `accuracy`."""
    diagonal = np.abs(np.diag(hessian))
    # Diagonal equilibration preserves the small eigenvalues of a badly scaled Hessian.
    min_diagonal = max(1e-30 * diagonal.max(), 1e-8 * np.abs(gradient).max()) or 1.0
    unit = 1 / np.sqrt(np.maximum(diagonal, min_diagonal))
    modified = ModifiedHessian(hessian * unit * unit[:, None], accuracy, rtol=accuracy)
    step = unit * modified.compute_step(unit * gradient)
    eigenvalues, threshold = modified.eigenvalues, modified.min_curvature
    if eigenvalues[0] > threshold:
        return NewtonStep(step, None)
    is_negative = eigenvalues < -threshold
    axes = modified.eigenvectors[:, is_negative if is_negative.any() else eigenvalues <= threshold]
    axis_weights = 1 / np.sqrt(1 + np.arange(axes.shape[1]))
    escape_direction = unit * (axes @ axis_weights)
    return NewtonStep(step, escape_direction, is_definite=False)


def compute_reduced_newton_step(problem: OptimizationProblem, kkt: KktState) -> NewtonStep | None:
    """Return the scaled Newton step in the null space of the binding constraints.

    None if the reduced Hessian is not finite, or too large for the preset.
    """
    is_inactive = kkt.bound_multipliers == 0
    normals = (kkt.jacobian[1:] / kkt.function_scales[1:, None])[kkt.binding]
    tangents = _compute_null_space(normals, is_inactive, 10 * problem.gradient_noise)
    if tangents.shape[1] == 0:
        return NewtonStep(np.zeros(is_inactive.size), None)
    if tangents.shape[1] > problem.preset.max_hessian_dimension:
        return None
    gradient, hessian = differentiate_lagrangian(problem, kkt, tangents)
    if not (np.isfinite(hessian).all() and np.isfinite(gradient).all()):
        return None
    eigenvalues, axes = np.linalg.eigh(hessian)
    min_curvature_direction = tangents @ axes[:, 0]
    if problem.scheme == "central" and eigenvalues[0] < 100 * problem.noise**0.5 * eigenvalues[-1]:
        # Truncation error in the large eigenvalues dominates the small ones. Repeat along the
        # principal axes, with shorter steps where the curvature is high.
        ratios = eigenvalues[-1] / np.abs(eigenvalues).clip(1e-300)
        tangents = tangents @ axes * np.clip(ratios, 1, _MAX_AXIS_RATIO**2) ** 0.5 / _MAX_AXIS_RATIO
        gradient, hessian = differentiate_lagrangian(problem, kkt, tangents)
        if not np.isfinite(hessian).all():
            return None
    reduced = compute_modified_newton_step(gradient, hessian, estimate_hessian_accuracy(problem))
    escape_direction = None
    if reduced.escape_direction is not None:
        escape_direction = tangents @ reduced.escape_direction
    elif eigenvalues[0] < _INFLECTION_CURVATURE * kkt.function_scales[0]:
        escape_direction = min_curvature_direction
    return NewtonStep(tangents @ reduced.step, escape_direction, reduced.is_definite)


def estimate_hessian_accuracy(problem: OptimizationProblem) -> float:
    return _EXACT_HESSIAN_ACCURACY if problem.exact_jacobian else 0.1 * problem.noise**0.5


def differentiate_lagrangian(
    problem: OptimizationProblem, kkt: KktState, tangents: Matrix
) -> tuple[Vector, Matrix]:
    """Return the Lagrangian's gradient (k,) and Hessian (k, k) along `tangents` (free, k)."""
    domain, exact_jacobian = problem.domain, problem.exact_jacobian
    lower_offsets = (domain.low - kkt.x)[domain.is_free] / kkt.scale
    upper_offsets = (domain.high - kkt.x)[domain.is_free] / kkt.scale
    is_varied = np.abs(tangents).max(axis=1) > 0
    # Near a bound, the differences must be along the coordinate axes to stay within it.
    if np.minimum(-lower_offsets, upper_offsets)[is_varied].min() > 3 * problem.noise**0.25:
        basis, low, high = tangents, np.full(1, -np.inf), np.full(1, np.inf)
    else:
        basis = np.eye(is_varied.size)[:, is_varied]
        low, high = lower_offsets[is_varied], upper_offsets[is_varied]
    origin = np.zeros(basis.shape[1])

    def to_points(t: Matrix) -> Matrix:
        return apply_scaled_steps(problem, kkt.x, kkt.scale, t @ basis.T)

    def evaluate_lagrangian(t: Matrix) -> Matrix:
        return ((problem.evaluate(to_points(t)) - kkt.values) @ kkt.lagrangian_weights)[:, None]

    def evaluate_gradient(t: Matrix) -> Matrix:
        assert exact_jacobian is not None
        problem.gradient_evaluations += len(t)
        jacobians = exact_jacobian(to_points(t))[:, :, domain.is_free]
        return (kkt.lagrangian_weights @ jacobians * kkt.scale) @ basis

    if exact_jacobian is not None:
        gradient = kkt.lagrangian_weights @ kkt.jacobian @ basis
        differences = FiniteDifferences(evaluate_gradient, 1.0, low, high, "central", EPSILON)
        hessian = differences.estimate_jacobian(origin, gradient).jacobian
    else:
        differences = FiniteDifferences(
            evaluate_lagrangian, 1.0, low, high, "central", problem.noise
        )
        local = differences.estimate_hessian(origin, np.zeros(1))
        gradient, hessian = local.jacobian[0], local.hessians[0]
        if problem.scheme == "complex":
            gradient = kkt.lagrangian_weights @ kkt.jacobian @ basis
    basis_change = np.eye(origin.size) if basis is tangents else tangents[is_varied]
    return gradient @ basis_change, basis_change.T @ (hessian + hessian.T) / 2 @ basis_change


def project_onto_constraints(problem: OptimizationProblem, kkt: KktState, x: Vector) -> Vector:
    """Project x onto the binding and violated constraints by chord iterations."""
    domain, free = problem.domain, problem.domain.is_free
    bounds = np.where(kkt.bound_multipliers < 0, domain.low[free], domain.high[free])
    x = x.copy()
    x[free] = np.where(kkt.bound_multipliers != 0, bounds, x[free])
    rows, best, min_error = kkt.binding, x, np.inf
    for _ in range(problem.preset.max_projection_iterations):
        residuals = problem.evaluate_point(x)[1:] / kkt.function_scales[1:]
        rows = rows | (residuals > 0)
        error = np.abs(residuals[rows]).max(initial=0)
        if not error < min_error or np.isnan(residuals).any():
            break
        best, min_error = x, error
        if error <= max(problem.noise, problem.preset.projection_tolerance):
            break
        is_interior = ((x > domain.low) & (x < domain.high))[domain.is_free]
        normals = kkt.jacobian[1:][rows] / kkt.function_scales[1:][rows, None] * is_interior
        step = np.linalg.lstsq(normals, -residuals[rows], rcond=1e-9)[0]
        x = apply_scaled_steps(problem, x, kkt.scale, step[None])[0]
    return best


def backtrack_projected_step(
    problem: OptimizationProblem, kkt: KktState, step: Vector, min_step: float
) -> Vector | None:
    """Backtrack along `step` to a feasible point with a lower Lagrangian, or return None."""
    length = float(np.abs(step).max(initial=0))
    factor = min(1.0, _MAX_STEP / length) if length > 0 else 0.0
    noise = 2 * problem.noise * abs(kkt.values[0])
    while factor > 0:
        trial = apply_scaled_steps(problem, kkt.x, kkt.scale, factor * step[None])[0]
        x = project_onto_constraints(problem, kkt, trial)
        values = problem.evaluate_point(x)
        if not problem.is_infeasible(values) and kkt.compute_decrease(values) > noise:
            return x
        factor /= _BACKTRACKING_DIVISOR
        if not factor * length > min_step:
            break
    return None


def escape_saddle(problem: OptimizationProblem, kkt: KktState, newton: NewtonStep) -> Vector | None:
    """Return a significantly lower point along ±`newton.escape_direction`, or None."""
    if newton.escape_direction is None:
        return None
    min_decrease = max(_MIN_ESCAPE_DECREASE, 10 * problem.noise) * kkt.function_scales[0]
    step = _ESCAPE_STEP * newton.escape_direction / np.abs(newton.escape_direction).max()
    for sign in (1, -1):
        x = backtrack_projected_step(problem, kkt, sign * step, problem.preset.min_escape_step)
        if x is not None and kkt.compute_decrease(problem.evaluate_point(x)) > min_decrease:
            return x
    return None


def _compute_null_space(normals: Matrix, is_inactive: Array, accuracy: float) -> Matrix:
    """Return an orthonormal basis of the null space of `normals` in the `is_inactive` variables."""
    axes = np.eye(is_inactive.size)[:, is_inactive]
    if not len(normals) or not is_inactive.any():
        return axes
    _, singular, rows = np.linalg.svd(normals[:, is_inactive])
    return axes @ rows[int((singular > accuracy).sum()) :].T
