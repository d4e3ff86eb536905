"""Point location: the cell that contains a point, and its barycentric coordinates."""

import numpy as np

from numeth_cli.algorithms.fem.mesh.curvature import (
    evaluate_bubble_gradients,
    evaluate_edge_bubbles,
)
from numeth_cli.algorithms.fem.mesh.simplices import Mesh, describe_point
from numeth_cli.arrays import Array, Indices, Matrix, Vector
from numeth_cli.errors import SpecError

_BARYCENTRIC_TOLERANCE = 1e-4  # accepts a point on a slanted edge that is typed to six digits
_MAX_SMOOTH_ANGLE = np.radians(25)  # adjacent boundary edges that turn more form a corner
_MAX_SAGITTA_RATIO = 1.5  # accepts a point on the true curve, given the estimate's error
_MAX_CURVE_ERROR = 0.1  # distance from a curved cell to the true curve, relative to its offsets
_MAX_NEWTON_STEP_COUNT = 20
_NEWTON_TOLERANCE = 1e-8  # on the last barycentric step, whose square is the remaining error
_MAX_EXTRAPOLATION = 0.5  # barycentric; further out, a curved cell's map may fold


def locate_points(mesh: Mesh, points: Matrix, key: tuple[str, ...]) -> tuple[Indices, Matrix]:
    """Return cell indices (n,) and barycentric coordinates (n, dim + 1) of `points` (dim, n).

    Raises SpecError at `key` for a point outside the mesh.
    """
    cells = np.empty(points.shape[1], dtype=np.intp)
    barycentric = np.empty((points.shape[1], mesh.dim + 1))
    for i, point in enumerate(points.T):
        candidate_cells, candidates, tolerances = _find_candidates(mesh, point)
        depths = np.where((candidates >= -tolerances).all(axis=1), candidates.min(axis=1), -np.inf)
        if depths.max(initial=-np.inf) == -np.inf:
            projection = _project_onto_boundary(mesh, point, key)
            candidate_cells, candidates, _ = _find_candidates(mesh, projection)
            depths = candidates.min(axis=1)
        best = depths.argmax()
        cells[i], barycentric[i] = candidate_cells[best], candidates[best]
    return cells, barycentric


def _find_candidates(mesh: Mesh, point: Vector) -> tuple[Indices, Matrix, Matrix]:
    cells = mesh.find_candidate_cells(point)
    return cells, *compute_barycentric(mesh, cells, np.tile(point[:, None], cells.size))


def compute_barycentric(mesh: Mesh, cells: Indices, points: Matrix) -> tuple[Matrix, Matrix]:
    """Return the coordinates of each of `points` (dim, n) in its one of `cells`, as (n, dim + 1).

    The second result is how far below zero each coordinate may be for a point of the body.
    """
    vertices = mesh.get_cell_vertices(cells)
    corners = mesh.get_coordinates(vertices)
    edges = np.moveaxis(corners[:, 1:] - corners[:, :1], 2, 0)
    others = np.linalg.solve(edges, (points - corners[:, 0]).T[:, :, None])[:, :, 0]
    barycentric = np.column_stack([1 - others.sum(axis=1), others])
    tolerances = np.full(barycentric.shape, _BARYCENTRIC_TOLERANCE)
    if mesh.curvature is not None:
        offsets = mesh.curvature.find_simplex_offsets(vertices)
        if (curved := np.flatnonzero(offsets.any(axis=(0, 1)))).size:
            local_corners, offsets = (corners - points[:, None])[..., curved], offsets[..., curved]
            barycentric[curved], slopes = _invert_curved_maps(local_corners, offsets)
            distances = _MAX_CURVE_ERROR * np.abs(offsets).max(axis=(0, 1))
            tolerances[curved] += np.minimum(distances[:, None] * slopes, _MAX_EXTRAPOLATION / 2)
    return barycentric, tolerances


def _invert_curved_maps(corners: Array, offsets: Array) -> tuple[Matrix, Matrix]:
    """Solve x(λ) = 0 by Newton's method; return λ and |∇λ|, or λ = -1 without convergence."""
    dim = len(corners)
    steps = np.diff(np.eye(dim + 1), axis=0).T  # ∂λ/∂ξ
    barycentric = np.full((corners.shape[2], dim + 1), 1 / (dim + 1))
    for _ in range(_MAX_NEWTON_STEP_COUNT):
        x = np.einsum("ivc,cv->ci", corners, barycentric)
        x += np.einsum("iec,ce->ci", offsets, evaluate_edge_bubbles(barycentric))
        jacobians = np.einsum("iec,ace->cia", offsets, evaluate_bubble_gradients(barycentric))
        gradients = steps @ np.linalg.pinv(jacobians + np.diff(corners, axis=1).transpose(2, 0, 1))
        update = np.einsum("cvi,ci->cv", gradients, x)
        previous, barycentric = barycentric, np.maximum(barycentric - update, -_MAX_EXTRAPOLATION)
        barycentric /= barycentric.sum(axis=1, keepdims=True)
        if np.abs(barycentric - previous).max() < _NEWTON_TOLERANCE:
            break
    barycentric[np.abs(update).max(axis=1) > _BARYCENTRIC_TOLERANCE] = -1
    return barycentric, np.linalg.norm(gradients, axis=2)


def _project_onto_boundary(mesh: Mesh, point: Vector, key: tuple[str, ...]) -> Vector:
    """Return the nearest boundary point, if `point` lies between a chord and its curve."""
    corners = mesh.get_coordinates(mesh.exterior_facets)
    start, step = corners[:, 0], corners[:, -1] - corners[:, 0]
    dot_products = ((point[:, None] - start) * step).sum(axis=0)
    fraction = dot_products / np.maximum((step**2).sum(axis=0), np.finfo(float).tiny)
    projections = start + np.clip(fraction, 0, 1) * step
    distances = np.sqrt(((projections - point[:, None]) ** 2).sum(axis=0))
    nearest = int(distances.argmin())
    projection, distance = projections[:, nearest], distances[nearest]
    sagitta = _estimate_sagitta(mesh.exterior_facets, step, nearest) if mesh.dim == 2 else -np.inf
    if distance <= _MAX_SAGITTA_RATIO * sagitta:
        return projection
    message = f"the point {describe_point(point)} is outside the mesh"
    raise SpecError(f"{message}, about {distance:.2g} from {describe_point(projection)}", key)


def _estimate_sagitta(edges: Indices, steps: Matrix, edge: int) -> float:
    """Return the largest distance from `edge` to a smooth curve through the boundary's nodes."""
    is_adjacent = np.isin(edges, edges[:, edge]).any(axis=0) & (np.arange(edges.shape[1]) != edge)
    length, lengths = np.hypot(*steps[:, edge]), np.hypot(*steps[:, is_adjacent])
    cosines = np.abs(steps[:, edge] @ steps[:, is_adjacent]) / (length * lengths)
    angles = np.arccos(np.minimum(cosines, 1))
    curvature = (2 * angles / (length + lengths)).min()
    return float(curvature * length**2 / 8) if angles.min() <= _MAX_SMOOTH_ANGLE else 0.0
