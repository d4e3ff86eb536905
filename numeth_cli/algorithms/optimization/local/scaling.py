"""Automatic scaling of variables and functions.

The scale of a variable is max(|x|, `min_scale`), limited by the width of its bounds.
"""

import numpy as np

from numeth_cli.algorithms.numerics.derivatives import BatchFunction
from numeth_cli.algorithms.numerics.noise import estimate_relative_noise
from numeth_cli.algorithms.optimization.problem import OptimizationProblem
from numeth_cli.arrays import Array, Matrix, Vector

_SECANT_STEP = 0.1  # In scaled variables.
_MAX_SCALE_RATIO = 1e3  # A secant this many times a function's reference scale is oversized.
# Fractions of `min_scale`: below the first |x| is small, below the second it counts as zero.
_SMALL_FRACTION, ZERO_FRACTION = 1 / 30, 1e-4
_MIN_REFINEMENT_FRACTION = 1e-9

# Scale expansion, for a start far below the solution: (x/2e11 - 1)² from x = 1.
_MIN_RELATIVE_CHANGE = 1e-5
_EXPANSION_FACTOR, _MAX_EXPANSIONS = 30, 8

# Scale reduction, for a tiny variable that starts at 0: Hock-Schittkowski 100 in mixed units.
_REDUCTION_FACTOR, _MAX_REDUCTIONS = 10, 15
_MIN_EFFECT, _DOMINANT_EFFECT = 1e-6, 100  # Secants relative to the reference scale.

_DIVERGED_RATIO, _DIVERGED_OBJECTIVE = 1e20, -1e200


def compute_variable_scale(problem: OptimizationProblem, x: Vector, min_scale: Vector) -> Vector:
    """Return the scales of the free variables at x."""
    domain = problem.domain
    return np.minimum(np.maximum(np.abs(x), min_scale), domain.high - domain.low)[domain.is_free]


def apply_scaled_steps(
    problem: OptimizationProblem, x: Vector, scale: Vector, steps: Matrix
) -> Matrix:
    """Return the points (n, d) at x + scale·steps, for steps (n, free), clipped to the bounds."""
    domain = problem.domain
    points = problem.embed_free_variables(x, x[domain.is_free] + scale * steps)
    return np.clip(points, domain.low, domain.high)


def build_probe_direction(size: int) -> Vector:
    """Return a fixed direction off the axes and diagonals, where symmetry can cancel a change."""
    return 0.5 + (0.618034 * np.arange(1, size + 1)) % 0.5


def estimate_secant_slopes(
    problem: OptimizationProblem, function: BatchFunction, x: Vector, scale: Vector
) -> Vector:
    """Return the smaller of two opposite secant slopes (m,), which is nonzero at a minimum."""
    direction = build_probe_direction(scale.size)[None]
    secants = _compute_secants(problem, function, x, scale, direction)[:, 0]
    return np.nan_to_num(np.fmin.reduce(np.where(secants > 0, secants, np.nan)))


def _compute_max_secants(
    problem: OptimizationProblem, x: Vector, scale: Vector, directions: Matrix
) -> Matrix:
    return np.fmax.reduce(_compute_secants(problem, problem.evaluate, x, scale, directions))


def _compute_secants(
    problem: OptimizationProblem,
    function: BatchFunction,
    x: Vector,
    scale: Vector,
    directions: Matrix,
) -> Array:
    """Absolute slopes forwards and backwards along each direction, as (2, directions, values)."""
    steps = _SECANT_STEP * np.vstack([directions, -directions])
    changes = function(apply_scaled_steps(problem, x, scale, steps)) - function(x[None])
    return np.abs(changes).reshape(2, len(directions), -1) / _SECANT_STEP


def estimate_limited_secant_slopes(
    problem: OptimizationProblem, x: Vector, scale: Vector, reference_scale: Vector
) -> Vector:
    """Return secant slopes (m,), shortened where growth exceeds a parabola and `reference_scale`.

    A long secant of exp(x) or x⁶ would make nearby gradients and violations appear negligible.
    """
    secants = estimate_secant_slopes(problem, problem.evaluate, x, scale)
    is_oversized = secants > _MAX_SCALE_RATIO * reference_scale
    for divisor in (10, 100, 1000):
        if not is_oversized.any():
            break
        short_secants = estimate_secant_slopes(problem, problem.evaluate, x, scale / divisor)
        parabolic = divisor**2 * short_secants
        is_oversized &= (parabolic > 0) & (parabolic < secants / 2)
        secants = np.where(is_oversized, parabolic, secants)
    return secants


def estimate_noise(
    problem: OptimizationProblem, x: Vector, scale: Vector, *, may_be_stationary: bool = False
) -> None:
    """Estimate the relative noise near x and set the problem's precision, unless it is final."""
    if not problem.estimates_precision:
        return
    domain, outputs = problem.domain, problem.model_outputs

    def estimate_precision(function: BatchFunction) -> float:
        return estimate_relative_noise(
            lambda free_values: function(problem.embed_free_variables(x, free_values)),
            x[domain.is_free],
            function(x[None])[0],
            scale,
            domain.low[domain.is_free],
            domain.high[domain.is_free],
            estimate_secant_slopes(problem, function, x, scale) if may_be_stationary else 0.0,
        )

    def evaluate_outputs(points: Matrix) -> Matrix:
        assert outputs is not None
        problem.evaluate(points)
        return outputs(points)

    # In `stress - limit`, a smoothly varying limit would hide the rounding of the stress.
    functions = [problem.evaluate] + [evaluate_outputs] * (outputs is not None)
    problem.set_precision(max(map(estimate_precision, functions)))


def estimate_min_scale(problem: OptimizationProblem, x: Vector) -> Vector:
    """Return `min_scale` (d,): the typical scales, corrected by each variable's sensitivity."""
    domain, values = problem.domain, problem.evaluate_point(x)
    min_scale = reduce_min_scale(problem, x, domain.typical_scale, values != 0)
    scale = compute_variable_scale(problem, x, min_scale)
    if problem.precision is None:
        estimate_noise(problem, x, scale)
    if problem.exact_jacobian is None:
        expanded = _expand_insensitive_scales(problem, x, scale)
        if (is_expanded := expanded > scale).any():
            min_scale[np.flatnonzero(domain.is_free)[is_expanded]] = expanded[is_expanded]
            estimate_noise(problem, x, expanded)
    return min_scale


def _expand_insensitive_scales(problem: OptimizationProblem, x: Vector, scale: Vector) -> Vector:
    """Expand the scale of each insensitive variable until a function changes by `min_change`."""
    values = problem.evaluate_point(x)
    min_change = max(_MIN_RELATIVE_CHANGE, 100 * problem.noise) * np.abs(values)
    linear_changes = np.abs(problem.compute_jacobian(x, scale).T * scale[:, None])
    is_insensitive = np.logical_not((linear_changes > min_change).any(axis=1))
    widths = (problem.domain.high - problem.domain.low)[problem.domain.is_free]
    trial, sensitive_scale = scale.copy(), scale.copy()
    for _ in range(_MAX_EXPANSIONS):
        if not is_insensitive.any():
            break
        axes = np.eye(scale.size)[is_insensitive]
        points = apply_scaled_steps(problem, x, trial, np.vstack([axes, -axes]) / 2)
        has_changed = (np.abs(problem.evaluate(points) - values) > min_change).any(axis=1)
        is_sensitive = is_insensitive.copy()
        is_sensitive[is_insensitive] = has_changed.reshape(2, -1).any(axis=0)
        sensitive_scale[is_sensitive] = trial[is_sensitive]
        is_insensitive = is_insensitive & ~is_sensitive & (trial < widths)
        trial = np.minimum(_EXPANSION_FACTOR * trial, widths)
    return sensitive_scale


def reduce_min_scale(
    problem: OptimizationProblem, x: Vector, min_scale: Vector, is_informative: Array
) -> Vector:
    """Reduce `min_scale` for near-zero variables whose step dominates every function they affect.

    The reference is a function's value plus its secant in the other variables. Where that secant is
    zero, the function counts only if `is_informative` (m,).
    """
    scale = compute_variable_scale(problem, x, min_scale)
    values, min_scale = problem.evaluate_point(x), min_scale.copy()
    pending = np.abs(x)[problem.domain.is_free] < _SMALL_FRACTION * scale
    if not pending.any():
        return min_scale
    probe_direction = build_probe_direction(scale.size)[None]
    secants = _compute_max_secants(problem, x, scale, probe_direction)
    if (secants <= _MAX_SCALE_RATIO * np.abs(values)).all():
        return min_scale
    other_secants = _compute_max_secants(problem, x, scale, probe_direction * ~pending)
    has_reference = (other_secants > 0) | is_informative
    reference_scale = np.where(has_reference, other_secants + np.abs(values), np.inf)
    if not (secants > _MAX_SCALE_RATIO * reference_scale).any():
        return min_scale
    is_sensitive = None
    for _ in range(_MAX_REDUCTIONS):
        effects = np.zeros((scale.size, values.size))
        axes = np.eye(scale.size)[pending]
        effects[pending] = _compute_max_secants(problem, x, scale, axes) / reference_scale
        is_sensitive = effects > _MIN_EFFECT if is_sensitive is None else is_sensitive
        pending &= (effects > _DOMINANT_EFFECT).any(axis=1)
        pending &= ((effects > 1) | ~is_sensitive).all(axis=1)
        if not pending.any():
            break
        scale[pending] /= _REDUCTION_FACTOR
        min_scale[np.flatnonzero(problem.domain.is_free)[pending]] = scale[pending]
    return min_scale


def refine_min_scale(x: Vector, min_scale: Vector) -> Vector:
    """Lower `min_scale` to |x| for the nonzero variables."""
    refined = np.clip(np.abs(x), _MIN_REFINEMENT_FRACTION * min_scale, min_scale)
    return np.where(x != 0, refined, min_scale)


def is_below_min_scale(x: Vector, min_scale: Vector) -> bool:
    """Test whether a variable is small relative to `min_scale` but not numerically zero."""
    is_small = np.abs(x) < _SMALL_FRACTION * min_scale
    return bool((is_small & (np.abs(x) > ZERO_FRACTION * min_scale)).any())


def has_diverged(problem: OptimizationProblem, x: Vector, values: Vector) -> bool:
    """Test whether x or the objective is large enough to conclude unboundedness."""
    is_far = np.abs(x) > _DIVERGED_RATIO * np.maximum(problem.domain.typical_scale, 1)
    return bool((is_far & ~problem.domain.is_bounded).any() or values[0] < _DIVERGED_OBJECTIVE)
