"""Projection of many points onto explicit constraints, by Gauss-Newton steps of least norm."""

import numpy as np

from numeth_cli.algorithms.numerics.derivatives import BatchFunction
from numeth_cli.arrays import Array, Matrix

_MAX_ITERATIONS = 20
_DIFFERENCE_STEP = 1e-7
_TOLERANCE = 1e-10  # the distance from a constraint, in the unit cube


def repair_points(
    u: Matrix, evaluate_constraints: BatchFunction, equalities: Array, is_free: Array
) -> tuple[Matrix, Array]:
    """Move the free coordinates of `u` (n, d) within the unit cube until c ≤ 0 or c = 0.

    Return the points, and whether each is feasible.
    """
    u, dimension = np.clip(u, 0, 1), u.shape[1]
    is_feasible, rows = np.zeros(len(u), dtype=bool), np.arange(len(u))
    for _ in range(_MAX_ITERATIONS):
        x = u[rows]
        steps = np.where(x > 0.5, -_DIFFERENCE_STEP, _DIFFERENCE_STEP)
        stencil = np.vstack([np.zeros(dimension), np.diag(1.0 * is_free)])
        points = x[:, None] + stencil * steps[:, None]
        values = evaluate_constraints(points.reshape(-1, dimension)).reshape(*points.shape[:2], -1)
        quotients = (values[:, 1:] - values[:, :1]) / steps[..., None]
        slopes = np.nan_to_num(quotients, posinf=0, neginf=0)
        norms = np.linalg.norm(slopes, axis=1)
        norms[norms == 0] = 1
        distances = np.where(equalities, values[:, 0], np.maximum(values[:, 0], 0)) / norms
        is_feasible[rows] = (np.abs(distances) <= _TOLERANCE).all(axis=1)
        is_pending = ~is_feasible[rows] & np.isfinite(distances).all(axis=1) & is_free.any()
        if not is_pending.any():
            break
        is_active = equalities | (distances > 0)
        jacobians = (slopes * (is_active / norms)[:, None]).swapaxes(1, 2)[is_pending]
        rows, x, distances = rows[is_pending], x[is_pending], distances[is_pending, :, None]
        move = -(np.linalg.pinv(jacobians) @ distances)[..., 0]
        is_blocked = ((x <= 0) & (move < 0)) | ((x >= 1) & (move > 0))
        move = -(np.linalg.pinv(jacobians * ~is_blocked[:, None]) @ distances)[..., 0]
        u[rows] = np.clip(x + move, 0, 1)
    return u, is_feasible
