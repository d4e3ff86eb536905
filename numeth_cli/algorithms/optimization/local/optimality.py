"""First-order optimality at a point: the Karush-Kuhn-Tucker residual and multipliers."""

from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.optimization.local.scaling import (
    compute_variable_scale,
    estimate_limited_secant_slopes,
)
from numeth_cli.algorithms.optimization.problem import OptimizationProblem
from numeth_cli.arrays import Array, Matrix, Vector

_MIN_ACTIVE_TOLERANCE = 1e-6
_MIN_MULTIPLIER = 1e-12  # Relative to the gradient.
# A constraint's scale is its gradient or, where that vanishes, its secant slope over this divisor.
_SECANT_DIVISOR = 100
# Limits the secant of a violated constraint with zero gradient (x·y at 0), so it stays violated.
_MAX_SECANT_RATIO = 1e4


@dataclass(frozen=True)
class KktState:
    """A point, in scaled variables z = Δx/scale. Vectors over variables cover the free ones."""

    x: Vector
    values: Vector
    scale: Vector
    jacobian: Matrix  # With respect to z.
    function_scales: Vector  # The change of each function per unit of z.
    active: Array
    multipliers: Vector
    bound_multipliers: Vector  # Negative on a lower bound, positive on an upper one.
    binding: Array  # Equalities, and inequalities with a positive multiplier.
    residual: Vector  # The gradient of the Lagrangian.

    @property
    def optimality(self) -> float:
        """The KKT residual relative to the objective's scale: 0 at an optimum, about 1 far off."""
        return float(np.abs(self.residual).max(initial=0) / (self.function_scales[0] or 1.0))

    @property
    def lagrangian_weights(self) -> Vector:
        """The Lagrangian is `values @ lagrangian_weights`."""
        return np.concatenate([[1.0], self.multipliers])

    def compute_decrease(self, values: Vector) -> float:
        """Return the decrease of the Lagrangian, which discounts gains from constraint slack."""
        return float((self.values - values) @ self.lagrangian_weights)


def evaluate_kkt_conditions(problem: OptimizationProblem, x: Vector, min_scale: Vector) -> KktState:
    """Differentiate at x (d,) and compute least-squares Lagrange multipliers.

    Updates `problem.constraint_scales`.
    """
    scale, values = compute_variable_scale(problem, x, min_scale), problem.evaluate_point(x)
    jacobian = np.nan_to_num(problem.compute_jacobian(x, scale)) * scale
    slopes = np.abs(jacobian).max(axis=1, initial=0)
    initial_values = problem.history[0].values if problem.history else values
    magnitudes = slopes + np.abs(values)
    secants = estimate_limited_secant_slopes(
        problem, x, scale, np.fmax(magnitudes, np.abs(initial_values))
    )
    is_violated = problem.compute_violations(values) > 0
    max_secants = np.where(is_violated, _MAX_SECANT_RATIO * magnitudes[1:], np.inf)
    secants[1:] = np.minimum(secants[1:] / _SECANT_DIVISOR, max_secants)
    function_scales = np.maximum(slopes, secants)
    # A constraint that is independent of the free variables keeps its previous scale.
    problem.constraint_scales = function_scales[1:] = np.where(
        function_scales[1:] > 0, function_scales[1:], problem.constraint_scales
    )

    active_tolerance = max(_MIN_ACTIVE_TOLERANCE, 3 * problem.feasibility_tolerance)
    free = problem.domain.is_free
    active = problem.equalities | (values[1:] >= -active_tolerance * function_scales[1:])
    at_low = (x - problem.domain.low)[free] <= active_tolerance * scale
    at_high = (problem.domain.high - x)[free] <= active_tolerance * scale

    normals, axes = jacobian[1:] / function_scales[1:, None], np.eye(scale.size)
    groups = [normals[active], -normals[problem.equalities], -axes[at_low], axes[at_high]]
    coefficients = _solve_multipliers(np.vstack(groups), jacobian[0], 3 * problem.gradient_noise)
    positive_parts, negative_parts, lower_multipliers, upper_multipliers = np.split(
        coefficients, np.cumsum([len(g) for g in groups[:-1]])
    )
    multipliers, bound_multipliers = np.zeros(active.size), np.zeros(scale.size)
    multipliers[active] += positive_parts
    multipliers[problem.equalities] -= negative_parts
    bound_multipliers[at_low] -= lower_multipliers
    bound_multipliers[at_high] += upper_multipliers
    residual = jacobian[0] + multipliers @ normals + bound_multipliers
    return KktState(
        x=x,
        values=values,
        scale=scale,
        jacobian=jacobian,
        function_scales=function_scales,
        active=active,
        multipliers=multipliers / function_scales[1:],
        bound_multipliers=bound_multipliers / scale,
        binding=problem.equalities | (multipliers > 0),
        residual=residual,
    )


def is_stationary(problem: OptimizationProblem, kkt: KktState) -> bool:
    """Test the KKT residual against the tolerance and the model's noise."""
    return kkt.optimality <= max(100 * problem.tolerance, 10 * problem.noise**0.5)


def _solve_multipliers(normals: Matrix, gradient: Vector, accuracy: float) -> Vector:
    """Return the λ ≥ 0 that minimises |gradient + λ·normals|² + |accuracy·λ|².

    The Tikhonov term bounds λ where constraints are parallel up to differencing error.
    """
    size, count = np.abs(gradient).max(initial=0), len(normals)
    if count == 0 or size == 0:
        return np.zeros(count)
    from scipy.optimize import nnls

    system = np.vstack([normals.T, accuracy * np.eye(count)])
    target = np.append(-gradient / size, np.zeros(count))
    coefficients, _ = nnls(system, target, maxiter=100 * count)
    return size * np.where(coefficients > _MIN_MULTIPLIER, coefficients, 0.0)
