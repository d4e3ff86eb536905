"""Simplicial meshes: vertices, cells, and named sets of cells and facets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import combinations, combinations_with_replacement
from typing import Self

import numpy as np

from numeth_cli.algorithms.fem.mesh.curvature import CurvedEdges, compute_jacobians
from numeth_cli.algorithms.fem.mesh.topology import (
    find_columns,
    find_exterior_facets,
    find_unique_columns,
    sort_columns,
)
from numeth_cli.arrays import Array, Indices, Matrix, Vector

Mask = np.typing.NDArray[np.bool_]

CELL_CHUNK_SIZE = 16_000  # cells per vectorised pass, so that temporaries stay in cache
_BOX_MARGIN = 1e-3  # of a cell's size; exceeds the barycentric tolerance of point location
_MIN_JACOBIAN_RATIO = 1e-6  # of a curved cell's determinant to that of its straight cell
_JACOBIAN_LATTICE_ORDER = 6  # intervals per edge at which that determinant is sampled
_MIN_REORDERED_POINT_COUNT = 20_000  # smaller meshes fit in cache in any order


class Mesh(ABC):
    """Intervals, triangles or tetrahedra.

    `points` has shape (dim, n_points), `cells` (dim + 1, n_cells), and a boundary (dim, facets).
    Vertex indices ascend within each cell and facet, so neighbours agree on a shared entity.
    """

    dim: int
    n_points: int
    n_cells: int
    regions: dict[str, Mask]
    boundaries: dict[str, Indices]
    curvature: CurvedEdges | None = None  # None if all edges are straight

    @property
    @abstractmethod
    def points(self) -> Matrix: ...

    @property
    @abstractmethod
    def cells(self) -> Indices: ...

    @property
    @abstractmethod
    def exterior_facets(self) -> Indices:
        """The facets that belong to exactly one cell."""

    @abstractmethod
    def get_coordinate(self, axis: int, vertices: Indices) -> Array: ...

    def get_coordinates(self, vertices: Indices) -> Array:
        """Return coordinates of shape (dim, *vertices.shape)."""
        return np.array([self.get_coordinate(axis, vertices) for axis in range(self.dim)])

    @abstractmethod
    def get_cell_vertices(self, cells: Indices) -> Indices: ...

    @abstractmethod
    def find_candidate_cells(self, point: Vector) -> Indices:
        """Return a few cell indices, including that of any cell that contains `point`."""

    @abstractmethod
    def map_barycentric_point(self, barycentric: Vector) -> Sequence[Array]:
        """Map `barycentric` into every cell. Each coordinate broadcasts to `cell_shape`."""

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return (self.n_cells,)

    @property
    def component_labels(self) -> Indices | None:
        """Each vertex's connected component, or None if the mesh is connected."""
        return None

    def snap_to_boundary(
        self, fine: UnstructuredMesh, edges: Indices, midpoints: Indices
    ) -> UnstructuredMesh:
        """Return the refinement `fine`, with its new vertices projected onto curved boundaries."""
        return fine

    def find_adjacent_cells(self, facets: Indices) -> Indices:
        """Return the index of a cell adjacent to each facet, or -1 if there is none."""
        on_facets = np.zeros(self.n_points, dtype=np.int8)
        on_facets[facets] = 1
        candidates = np.flatnonzero(on_facets[self.cells].sum(axis=0, dtype=np.int8) >= self.dim)
        if candidates.size == 0:
            return np.full(facets.shape[1], -1)
        local_facets = np.array(list(combinations(range(self.dim + 1), self.dim)))
        cell_facets = self.cells[:, candidates][local_facets.T].reshape(self.dim, -1)
        indices = find_columns(cell_facets, facets)
        return np.where(indices < 0, -1, candidates[indices % candidates.size])


class UnstructuredMesh(Mesh):
    """A mesh given by explicit coordinates and connectivity."""

    def __init__(
        self,
        points: Matrix,
        cells: Indices,
        regions: dict[str, Mask],
        boundaries: dict[str, Indices],
        *,
        connected: bool = True,
        curvature: CurvedEdges | None = None,
    ) -> None:
        self._points, self._cells, self.curvature = points, cells, curvature
        self.regions, self.boundaries, self.connected = regions, boundaries, connected
        (self.dim, self.n_points), self.n_cells = points.shape, cells.shape[1]

    @property
    def points(self) -> Matrix:
        return self._points

    @property
    def cells(self) -> Indices:
        return self._cells

    @cached_property
    def exterior_facets(self) -> Indices:
        return find_exterior_facets(self.cells)

    @cached_property
    def component_labels(self) -> Indices | None:
        if self.connected:
            return None
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        ends = np.tile(self.cells[0], self.dim), self.cells[1:].ravel()
        adjacency = coo_array((np.ones(ends[0].size, dtype=bool), ends), shape=(self.n_points,) * 2)
        count, labels = connected_components(adjacency, directed=False)
        return labels if count > 1 else None

    @cached_property
    def _boxes(self) -> tuple[Matrix, Matrix]:
        corners = self.get_coordinates(self.cells)
        low, high = corners.min(axis=1), corners.max(axis=1)
        margin = _BOX_MARGIN * (high - low).max(axis=0)
        if self.curvature is not None:
            cells = self.curvature.find_curved_simplices(self.cells)
            offsets = self.curvature.find_simplex_offsets(self.cells[:, cells])
            margin[cells] += 2 * np.abs(offsets).max(axis=(0, 1))  # to the Bézier control points
        return low - margin, high + margin

    def get_coordinate(self, axis: int, vertices: Indices) -> Array:
        return self.points[axis].take(vertices)

    def get_coordinates(self, vertices: Indices) -> Array:
        return self.points.take(vertices, axis=1)

    def get_cell_vertices(self, cells: Indices) -> Indices:
        return self.cells[:, cells]

    def find_candidate_cells(self, point: Vector) -> Indices:
        low, high = self._boxes
        return np.flatnonzero(((low <= point[:, None]) & (point[:, None] <= high)).all(axis=0))

    def map_barycentric_point(self, barycentric: Vector) -> Sequence[Array]:
        return [barycentric @ axis[self.cells] for axis in self.points]

    def with_points(self, points: Matrix, curvature: CurvedEdges | None = None) -> Self:
        """Return a copy with the same topology and new geometry."""
        mesh = copy(self)
        mesh._points, mesh.curvature = points, curvature
        mesh.__dict__.pop("_boxes", None)
        return mesh


def scale_mesh(mesh: UnstructuredMesh, scale: float) -> UnstructuredMesh:
    curved = mesh.curvature
    curvature = None if curved is None else CurvedEdges(curved.keys, scale * curved.offsets)
    return mesh.with_points(scale * mesh.points, curvature)


def find_tangled_cells(mesh: Mesh) -> Indices:
    """Return the curved cells whose Jacobian determinant vanishes or changes sign."""
    if mesh.curvature is None:
        return np.empty(0, dtype=np.intp)
    choices = combinations_with_replacement(np.eye(mesh.dim + 1), _JACOBIAN_LATTICE_ORDER)
    lattice = np.array(list(choices)).mean(axis=1)
    curved, tangled = mesh.curvature.find_curved_simplices(mesh.cells), []
    for cells in np.array_split(curved, 1 + curved.size * len(lattice) // CELL_CHUNK_SIZE):
        vertices = mesh.cells[:, cells]
        corners, offsets = (
            mesh.get_coordinates(vertices),
            mesh.curvature.find_simplex_offsets(vertices),
        )
        determinants = _compute_determinants(compute_jacobians(corners, offsets, lattice))
        ratios = determinants / compute_signed_volumes(corners)
        tangled.append(cells[ratios.min(axis=0) < _MIN_JACOBIAN_RATIO])
    return np.concatenate(tangled)


def straighten_tangled_cells[M: UnstructuredMesh](mesh: M) -> M:
    """Return `mesh` with straight edges wherever its curved ones would tangle a cell."""
    while mesh.curvature is not None and (cells := find_tangled_cells(mesh)).size:
        is_kept = ~np.isin(mesh.curvature.edges, mesh.cells[:, cells]).all(axis=0)
        edges, offsets = mesh.curvature.edges[:, is_kept], mesh.curvature.offsets[:, is_kept]
        mesh = mesh.with_points(mesh.points, CurvedEdges.from_edges(edges, offsets))
    return mesh


def compute_centroids(corners: Array) -> Matrix:
    """Return the centroids of `corners`, shape (axis, vertex, simplex).

    A coordinate that all corners share stays exact, which a plain mean does not ensure.
    """
    return corners[:, 0] + (corners - corners[:, :1]).mean(axis=1)


def compute_signed_volumes(corners: Array) -> Vector:
    """Return d! times the signed volumes, for `corners` of shape (axis, vertex, simplex)."""
    return _compute_determinants(corners[:, 1:] - corners[:, :1])


def _compute_determinants(e: Array) -> Array:
    if len(e) == 1:
        return e[0, 0]
    if len(e) == 2:
        return e[0, 0] * e[1, 1] - e[0, 1] * e[1, 0]
    return sum(e[0, i] * (e[1, i - 2] * e[2, i - 1] - e[1, i - 1] * e[2, i - 2]) for i in range(3))  # type: ignore[return-value]


def reorder_for_locality(mesh: UnstructuredMesh) -> UnstructuredMesh:
    """Renumber vertices and cells in lattice order, for cache locality in the solver."""
    if mesh.n_points < _MIN_REORDERED_POINT_COUNT:
        return mesh
    span = np.ptp(mesh.points, axis=1)
    spacing = (span.prod() / mesh.n_points) ** (1 / mesh.dim)
    key = np.zeros(mesh.n_points)
    for axis, (x, length) in enumerate(zip(mesh.points, span, strict=True)):
        position = (x - x.min()) / spacing
        key *= length / spacing + 1
        key += position if axis == mesh.dim - 1 else np.floor(position)
        key = key if axis == mesh.dim - 1 else np.ceil(key)
    order = np.argsort(key, kind="stable")
    new_index = np.empty_like(order)
    new_index[order] = np.arange(order.size)
    cells = sort_columns(new_index[mesh.cells])
    cell_order = np.sort(cells[0] * mesh.n_cells + np.arange(mesh.n_cells)) % mesh.n_cells
    reordered = UnstructuredMesh(
        mesh.points.take(order, axis=1),
        cells.take(cell_order, axis=1),
        {name: inside[cell_order] for name, inside in mesh.regions.items()},
        {name: sort_columns(new_index[facets]) for name, facets in mesh.boundaries.items()},
        connected=mesh.connected,
        curvature=None if mesh.curvature is None else mesh.curvature.renumber_vertices(new_index),
    )
    if "exterior_facets" in vars(mesh):
        facets = sort_columns(new_index[mesh.exterior_facets])
        reordered.exterior_facets = find_unique_columns(facets)[0]
    return reordered


def describe_point(point: Vector | Sequence[float]) -> str:
    return "(" + ", ".join(f"{x:.6g}" for x in point) + ")"
