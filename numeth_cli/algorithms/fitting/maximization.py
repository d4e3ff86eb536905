"""Maximisation of log likelihoods that evaluate many parameter vectors in one call."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from numeth_cli.arrays import Array, Indices, Matrix, Vector

type LogLikelihood = Callable[[Matrix], Vector]

_STEP, _CHECK_STEP = 0.02, 0.1  # Of the finite differences, in standard errors.
_MAX_HESSIAN_CHANGE = 0.2  # Between those two steps; a kink or a bound changes it more.
_MAX_NEWTON_STEPS, _MAX_FAILURES = 40, 6
_MIN_CURVATURE = 1e-3  # Limits the growth of the basis in one step.
_MAX_DECREMENT = 1e-7
_STEP_LENGTHS = 0.5 ** np.arange(12)
_BASIS_REDUCTION = 30  # After a finite difference leaves the support.


@dataclass(frozen=True)
class Maximum:
    theta: Vector
    basis: Matrix  # L, such that L Lᵀ is the inverse of the observed information.
    is_smooth: bool  # Otherwise `theta` is the best point found, and `basis` is meaningless.


def maximize_by_newton(log_likelihood: LogLikelihood, theta: Vector, basis: Matrix) -> Maximum:
    """Newton's method, with differences along a basis that each step scales to unit curvature.

    So it needs no scaling of θ: `basis` (p, p) is only a guess at the standard errors.
    """
    failure_count = 0
    for _ in range(_MAX_NEWTON_STEPS):
        if failure_count > _MAX_FAILURES:
            break
        value, gradient, hessian = _differentiate(log_likelihood, theta, basis, _STEP)
        if not np.isfinite(hessian).all():
            basis, failure_count = basis / _BASIS_REDUCTION, failure_count + 1
            continue
        eigenvalues, axes = np.linalg.eigh(-hessian)
        whitening = axes / np.sqrt(np.maximum(abs(eigenvalues), _MIN_CURVATURE))
        step, basis = gradient @ whitening, basis @ whitening
        if step @ step < _MAX_DECREMENT and (abs(eigenvalues - 1) < 0.5).all():
            hessian = _differentiate(log_likelihood, theta, basis, _CHECK_STEP)[2]
            change = abs(hessian + np.eye(theta.size)).max()
            return Maximum(theta + basis @ step, basis, bool(change < _MAX_HESSIAN_CHANGE))
        candidates = theta + np.outer(_STEP_LENGTHS, basis @ step)
        values = log_likelihood(candidates)
        theta = candidates[values.argmax()] if values.max() > value else theta
        failure_count += bool(values.max() <= value)
    return Maximum(theta, basis, is_smooth=False)


@np.errstate(invalid="ignore")
def _differentiate(
    log_likelihood: LogLikelihood, theta: Vector, basis: Matrix, h: float
) -> tuple[float, Vector, Matrix]:
    """Return the value, gradient and Hessian along the columns of `basis`."""
    p, steps = theta.size, h * basis.T
    pairs = [*combinations(range(p), 2)]
    offsets = np.array([*steps, *(steps[i] + steps[j] for i, j in pairs)])
    values = log_likelihood(np.vstack([theta, theta + offsets, theta - offsets]))
    forward, backward = np.split(values[1:], 2)
    second = (forward + backward - 2 * values[0]) / h**2
    hessian = np.diag(second[:p])
    for (i, j), diagonal in zip(pairs, second[p:], strict=True):
        hessian[i, j] = hessian[j, i] = (diagonal - second[i] - second[j]) / 2
    return values[0], (forward - backward)[:p] / (2 * h), hessian


@np.errstate(invalid="ignore")
def maximize_by_simplex(
    log_likelihood: Callable[[Matrix, Indices], Vector],
    simplices: Array,
    tolerance: float,
    max_iterations: int,
) -> Matrix:
    """Run the Nelder-Mead method on independent problems at once, and return θ (problems, p).

    `simplices` has shape (problems, p + 1, p). `log_likelihood` takes a θ for each of the problems
    whose indices it is given. A problem ends when its vertices' values agree to `tolerance`.
    """
    x, active = simplices.copy(), np.arange(len(simplices))
    f = np.column_stack([log_likelihood(vertex, active) for vertex in x.swapaxes(0, 1)])
    for _ in range(max_iterations):
        order = np.argsort(-f, axis=1)
        f, x = np.take_along_axis(f, order, 1), np.take_along_axis(x, order[..., None], 1)
        if not (active := np.flatnonzero(f[:, 0] - f[:, -1] > tolerance)).size:
            break
        centroid = x[active, :-1].mean(axis=1)
        direction = centroid - x[active, -1]
        reflected = log_likelihood(centroid + direction, active)
        best, second_worst, worst = f[active, 0], f[active, -2], f[active, -1]
        lengths = np.select([reflected > best, reflected > worst], [2.0, 0.5], -0.5)
        trial = log_likelihood(centroid + lengths[:, None] * direction, active)
        lengths[reflected >= trial] = 1.0
        values = np.maximum(reflected, trial)
        is_better = (values > worst) & ((trial >= reflected) | (reflected > second_worst))
        x[active[is_better], -1] = (centroid + lengths[:, None] * direction)[is_better]
        f[active[is_better], -1] = values[is_better]
        if (shrunk := active[~is_better]).size:
            x[shrunk] = (x[shrunk] + x[shrunk, :1]) / 2
            for k in range(1, f.shape[1]):
                f[shrunk, k] = log_likelihood(x[shrunk, k], shrunk)
    return x[np.arange(len(x)), f.argmax(axis=1)]
