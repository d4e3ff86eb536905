"""Mesh morphing at fixed topology, which keeps results smooth in shape parameters."""

import numpy as np
import qdldl
from scipy.sparse import coo_array

from numeth_cli.algorithms.fem.mesh.polygons import PolygonGeometry, PolygonMesh
from numeth_cli.algorithms.fem.mesh.simplices import compute_signed_volumes
from numeth_cli.arrays import Matrix

# Beyond these, the shape is remeshed.
_MIN_QUALITY_RATIO = 0.25  # of a cell's area over its squared edge lengths, to its initial value
_MAX_AREA_GROWTH = 9  # of a cell, relative to that of the whole body


class SpringMorpher:
    """The spring analogy: each edge is a spring whose stiffness is its inverse length."""

    def __init__(self, polygon: PolygonMesh) -> None:
        self._polygon, mesh = polygon, polygon.mesh
        self._areas, self._quality = self._measure_cells(mesh.points)
        self._interior_nodes = np.setdiff1d(np.arange(mesh.n_points), polygon.outline_edges.edges)
        a, b = mesh.cells.ravel(), np.roll(mesh.cells, 1, axis=0).ravel()
        k = 1 / np.hypot(*(mesh.points[:, a] - mesh.points[:, b]))
        entries = np.concatenate([k, k, -k, -k]), (np.hstack([a, b, a, b]), np.hstack([a, b, b, a]))
        self._spring_stiffness = coo_array(entries).tocsr()[self._interior_nodes]
        if self._interior_nodes.size:
            self._solver = qdldl.Solver(self._spring_stiffness[:, self._interior_nodes].tocsc())

    def move_nodes(self, shape: PolygonGeometry) -> Matrix | None:
        """Return the points for `shape`, or None if it needs remeshing."""
        polygon = self._polygon
        if not np.array_equal(shape.segments.ends, polygon.shape.segments.ends):
            return None
        points = polygon.outline_edges.snap_points(shape, polygon.mesh.points)
        if self._interior_nodes.size:
            for axis, original in zip(points, polygon.mesh.points, strict=True):
                forces = self._spring_stiffness @ (axis - original)
                axis[self._interior_nodes] -= self._solver.solve(forces)
        areas, quality = self._measure_cells(points)
        growth = (areas / self._areas).max() * np.abs(self._areas).sum() / np.abs(areas).sum()
        min_quality = (quality / self._quality).min()
        return points if min_quality > _MIN_QUALITY_RATIO and growth < _MAX_AREA_GROWTH else None

    def _measure_cells(self, points: Matrix) -> tuple[Matrix, Matrix]:
        corners = points.take(self._polygon.mesh.cells, axis=1)
        areas = compute_signed_volumes(corners)
        return areas, areas / ((corners - np.roll(corners, 1, axis=1)) ** 2).sum(axis=(0, 1))
