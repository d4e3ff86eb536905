"""Nonsmooth least-squares minima by gradient sampling: Burke, Lewis and Overton (2005).

A point is stationary if the convex hull of the gradients around it contains zero. Otherwise the
hull's minimum-norm element, in the Gauss-Newton metric, gives a descent direction.
"""

import numpy as np
from scipy.optimize import nnls

from numeth_cli.algorithms.optimization.least_squares.covariance import compute_scaled_svd
from numeth_cli.algorithms.optimization.least_squares.search import LeastSquaresProblem
from numeth_cli.arrays import Vector

_MAX_ITERATIONS = 20
_MAX_HALVINGS = 30


def compute_sampled_step(
    problem: LeastSquaresProblem, x: Vector, radii: Vector
) -> tuple[Vector, float]:
    """Return the step (p,) and its predicted cost reduction, from gradients at x ± radii.

    A parameter whose radius is 0 stays fixed.
    """
    is_free, step = radii > 0, np.zeros_like(x)
    residuals, jacobian = problem.residuals(x), problem.jacobian(x)[:, is_free]
    offsets = np.diag(radii)[is_free]
    points = np.clip(x + np.vstack([offsets, -offsets]), problem.low, problem.high)
    gradients = np.array([residuals @ problem.jacobian(point)[:, is_free] for point in points])
    if not (gradients.size and np.isfinite(gradients).all() and np.isfinite(jacobian).all()):
        return step, np.inf
    _, singular_values, directions, column_norms = compute_scaled_svd(jacobian)
    is_kept = singular_values > 1e-8 * singular_values[0]
    root = directions[is_kept].T / singular_values[is_kept] / column_norms[:, None]
    hull = (gradients @ root).T
    # Least-distance programming: the normalised NNLS solution weights the hull's shortest element.
    system = np.vstack([hull / (np.abs(hull).max() or 1), np.ones(len(points))])
    weights = nnls(system, np.eye(len(system))[-1])[0]
    min_norm_element = hull @ weights / weights.sum()
    step[is_free] = -root @ min_norm_element
    return step, float(min_norm_element @ min_norm_element)


def minimize_gradient_sampling(
    problem: LeastSquaresProblem, x: Vector, radii: Vector, tolerance: float
) -> tuple[Vector, bool]:
    """Return the final point, and whether its predicted cost reduction is within `tolerance`."""
    for _ in range(min(_MAX_ITERATIONS, problem.max_steps)):
        cost = problem.compute_cost(x)
        step, predicted_reduction = compute_sampled_step(problem, x, radii)
        if predicted_reduction <= 1e-6 * tolerance or np.isinf(predicted_reduction):
            break
        trials = (np.clip(x + step / 2**k, problem.low, problem.high) for k in range(_MAX_HALVINGS))
        accepted = next((trial for trial in trials if problem.compute_cost(trial) < cost), None)
        if accepted is None:
            break
        x = accepted
    return x, predicted_reduction <= tolerance
