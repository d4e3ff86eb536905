"""Design points at corners, where h is not differentiable, by the cutting-plane method."""

from collections.abc import Sequence

import numpy as np
from numpy.linalg import norm

from numeth_cli.algorithms.reliability.surface import (
    MAX_DISTANCE,
    DesignPoint,
    LimitStateSurface,
    bracket_limit_state,
)
from numeth_cli.arrays import Matrix, Vector

_SAME_BRANCH_COSINE = 0.97  # Between two normals.
_BASE_ITERATIONS, _MAX_EXTRA_ITERATIONS = 12, 20  # One extra iteration per input.
_CORNER_DISTANCE = 0.03  # From the surface; nearer than this, Newton's method takes over.
_KNOWN_REGION_DISTANCE = 0.5
_MAX_CORNER_ITERATIONS = 5
_MIN_BRANCH_MARGIN, _BRANCH_MARGIN_STEPS = 1e-3, 2.5  # Keeps the differences on one branch.
_CURVATURE_ALLOWANCE, _MAX_CORNER_TOLERANCE = 5, 0.01  # The first multiplies the squared margin.
_INFEASIBLE_RESIDUAL = 1e-9


def solve_cutting_planes(
    surface: LimitStateSurface,
    u: Vector,
    value: float,
    known: Sequence[DesignPoint],
    interior_point: Vector | None,
) -> DesignPoint | None:
    """Project the origin on all the tangent planes found so far, until it lies on the surface.

    Given an `interior_point`, each plane is taken where the segment from that point crosses the
    surface (a supporting hyperplane), so that the search stays in its region.
    """
    normals: Matrix = np.empty((0, u.size))
    offsets: Vector = np.empty(0)
    for _ in range(_BASE_ITERATIONS + min(u.size, _MAX_EXTRA_ITERATIONS)):
        if (gradient := surface.compute_gradient(u, value)) is None:
            return None
        normal, offset = linearize_limit_state(u, value, gradient)
        distinct = normals @ normal < _SAME_BRANCH_COSINE
        normals = np.vstack([normals[distinct], normal])
        point = _project_origin(normals, np.append(offsets[distinct], offset))
        if point is None:
            return None
        step_length, normals, offsets = norm(point.u - u), point.normals, point.offsets
        u, value = point.u, surface(point.u)
        distance = abs(value) / norm(gradient)
        if distance < 1 and (match := surface.find_matching_point(u, point.direction, known)):
            return match
        is_near_corner = point.is_corner and distance < _CORNER_DISTANCE
        if is_near_corner and (corner := _refine_corner(surface, point)):
            return surface.find_matching_point(corner.u, corner.direction, known) or corner
        if distance < surface.distance_tolerance:
            if step_length < surface.alignment_tolerance and not point.is_corner:
                return point
        elif interior_point is not None and value > 0:
            u = bracket_limit_state(surface.h, u, interior_point)[0]
            value = surface(u)
        elif value < 0:
            normals, offsets = normals[-1:], offsets[-1:]  # The older planes exclude failures.
            is_known = any(p.contains_points(u[None], _KNOWN_REGION_DISTANCE)[0] for p in known)
            if is_known and interior_point is not None:
                return None
    return None


def _refine_corner(surface: LimitStateSurface, point: DesignPoint) -> DesignPoint | None:
    """Apply Newton's method to a corner, linearising each branch just outside its own plane."""
    margin = max(_MIN_BRANCH_MARGIN, _BRANCH_MARGIN_STEPS * surface.step)
    for _ in range(_MAX_CORNER_ITERATIONS):
        branch_points = point.u - margin * np.linalg.pinv(point.normals).T
        planes, slopes = [], []
        for u, value in zip(branch_points, surface.h(branch_points), strict=True):
            if (gradient := surface.compute_gradient(u, value)) is None:
                return None
            planes.append(linearize_limit_state(u, value, gradient))
            slopes.append(norm(gradient))
        normals, offsets = map(np.array, zip(*planes, strict=True))
        if (np.triu(normals @ normals.T, 1) > _SAME_BRANCH_COSINE).any():
            return None
        previous, projected = point, _project_origin(normals, offsets)
        if projected is None or not projected.is_corner:
            return None
        point = projected
        if norm(point.u - previous.u) < max(surface.alignment_tolerance, margin):
            tolerance = min(_CURVATURE_ALLOWANCE * margin**2, _MAX_CORNER_TOLERANCE)
            tolerance = max(tolerance, surface.distance_tolerance)
            return point if abs(surface(point.u)) < tolerance * max(slopes) else None
    return None


def linearize_limit_state(u: Vector, value: float, gradient: Vector) -> tuple[Vector, float]:
    """The unit normal and the offset of the plane on which h, linearised at u, is zero."""
    slope = float(norm(gradient))
    return -gradient / slope, float(value - gradient @ u) / slope


def _project_origin(normals: Matrix, offsets: Vector) -> DesignPoint | None:
    """The point of {normals @ u >= offsets} nearest the origin, with the planes that it touches.

    The dual of this least-distance problem is solved by non-negative least squares.
    """
    if offsets.size == 1:
        u, active = normals[0] * offsets[0], offsets > 0
    else:
        from scipy.optimize import nnls

        system = np.vstack([normals.T, offsets])
        multipliers, residual = nnls(system, np.eye(len(system))[-1])
        if residual < _INFEASIBLE_RESIDUAL:
            return None
        u, active = normals.T @ multipliers / residual**2, multipliers > 0
    if not active.any() or not norm(u) < MAX_DISTANCE:
        return None
    return DesignPoint(u, normals[active], offsets[active])
