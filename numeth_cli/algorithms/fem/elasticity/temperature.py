"""Interpolation of a heat solution at the nodes of another mesh of the same body."""

import numpy as np
from scipy.sparse import csr_array, eye_array

from numeth_cli.algorithms.fem.core.spaces import FunctionSpace
from numeth_cli.algorithms.fem.mesh.point_location import compute_barycentric
from numeth_cli.algorithms.fem.mesh.simplices import describe_point
from numeth_cli.arrays import Indices, Matrix
from numeth_cli.errors import SpecError

_NEIGHBOR_COUNTS = (4, 32, 512)  # of the cells searched, by the distance to their centroids
_MAX_PAIR_COUNT = 200_000  # of points and cells in one vectorised pass
_INSIDE_TOLERANCE = 1e-9
_MAX_OVERHANG = 0.15  # of a cell's diameter: two meshes of a curved surface differ by less


def build_interpolation_matrix(source: FunctionSpace, target: FunctionSpace) -> csr_array:
    """Return the matrix that maps nodal values on `source` to those on `target`."""
    points, source_nodes = target.nodes, source.nodes
    if source.degree == target.degree and np.array_equal(points, source_nodes):
        return eye_array(target.dof_count, format="csr")
    cells, barycentric = _find_nearest_cells(source, points)
    dofs = source.cell_dofs[:, cells]
    nodes = source_nodes[:, dofs]
    if source.degree == 2 and source.mesh.curvature is not None:
        curved = compute_barycentric(source.mesh, cells, points)[0]
        barycentric = np.where(curved.max(axis=1, keepdims=True) > 0, curved, barycentric)
    barycentric = np.maximum(barycentric, 0)
    weights = source.element.evaluate_basis(barycentric / barycentric.sum(axis=1, keepdims=True))
    distances = np.linalg.norm(np.einsum("anp,pn->ap", nodes, weights) - points, axis=0)
    overhangs = distances / np.linalg.norm(np.ptp(nodes, axis=1), axis=0)
    if not overhangs.max() <= _MAX_OVERHANG:
        point = describe_point(points[:, overhangs.argmax()])
        raise SpecError(
            f"the node at {point} is outside the mesh of the heat problem; "
            "give both meshes the same body, in the same units",
            ("temperature", "fem"),
        )
    starts = np.arange(0, dofs.size + 1, len(dofs))
    shape = target.dof_count, source.dof_count
    return csr_array((weights.ravel(), dofs.T.ravel(), starts), shape=shape)


def _find_nearest_cells(space: FunctionSpace, points: Matrix) -> tuple[Indices, Matrix]:
    """Return the straight cell that contains each point or else is nearest, and coordinates."""
    from scipy.spatial import KDTree

    corners = space.mesh.get_coordinates(space.mesh.cells).T  # (cell, vertex, axis)
    inverses = np.linalg.inv(corners[:, 1:] - corners[:, :1])
    # Scaling by the typical cell keeps the search local on a stretched grid.
    scales = np.median(np.ptp(corners, axis=1), axis=0)
    tree, count = KDTree(corners.mean(axis=1) / scales), points.shape[1]
    cells, barycentric = np.empty(count, dtype=np.intp), np.empty((count, corners.shape[1]))
    gaps, pending = np.full(count, np.inf), np.arange(count)

    def search_cells(indices: Indices, candidates: Indices) -> None:
        offsets = points.T[indices, None] - corners[candidates, 0]
        others = np.einsum("pka,pkae->pke", offsets, inverses[candidates])
        coordinates = np.concatenate([1 - others.sum(axis=2, keepdims=True), others], axis=2)
        clipped = np.maximum(coordinates, 0)
        clipped /= clipped.sum(axis=2, keepdims=True)
        steps = np.einsum("pkv,pkva->pka", clipped - coordinates, corners[candidates])
        distances = np.linalg.norm(steps / scales, axis=2)
        best = np.arange(indices.size), distances.argmin(axis=1)
        cells[indices], barycentric[indices] = candidates[best], coordinates[best]
        gaps[indices] = distances[best]

    for neighbor_count in (min(k, len(corners)) for k in _NEIGHBOR_COUNTS):
        size = _MAX_PAIR_COUNT // neighbor_count
        for indices in (pending[start : start + size] for start in range(0, pending.size, size)):
            nearest = tree.query(points.T[indices] / scales, neighbor_count)[1]
            search_cells(indices, np.reshape(nearest, (indices.size, -1)))
        pending = pending[gaps[pending] > _INSIDE_TOLERANCE]
    for index in pending.tolist():  # a strongly graded mesh hides a large cell behind small ones
        if (candidates := space.mesh.find_candidate_cells(points[:, index])).size:
            search_cells(np.array([index]), np.append(candidates, cells[index])[None])
    return cells, barycentric
