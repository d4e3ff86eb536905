"""Coating layers: rows of cells extruded from the boundary of a 2D mesh."""

from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.fem.mesh.curvature import CurvedEdges, merge_curved_edges
from numeth_cli.algorithms.fem.mesh.outlines import find_edge_intersections, is_enclosed
from numeth_cli.algorithms.fem.mesh.simplices import (
    UnstructuredMesh,
    compute_signed_volumes,
    describe_point,
)
from numeth_cli.algorithms.fem.mesh.topology import find_columns, sort_columns
from numeth_cli.arrays import Indices, Matrix, Vector
from numeth_cli.errors import SpecError

_COLLINEARITY_TOLERANCE = 1e-6  # the sine of the angle between adjacent edges
_TEST_POINT_DEPTH = 1e-3  # below the new surface, as a fraction of the thickness


@dataclass(frozen=True)
class Layer:
    """The topology of a layer, which is independent of its thickness."""

    base: Indices  # the covered vertices of the underlying mesh
    edges: Indices  # (2, edge) into `base`, directed so that the body is on the left
    rows: int
    oriented_cells: Indices  # its cells, with their vertices anticlockwise
    corners: Indices  # (2, node) into `base`: the ends of each node's straight segment
    miter_weights: Matrix  # (2, node): the weight of each end's mitre in the node's offset
    key: tuple[str | int, ...]

    def extend_geometry(
        self, points: Matrix, curvature: CurvedEdges | None, thickness: Vector
    ) -> tuple[Matrix, CurvedEdges | None]:
        """Return `points` and `curvature` with the layer's own appended, with mitred corners.

        Nodes shift tangentially away from a concave corner, whose mitre would invert their cells.
        """
        base = points[:, self.base]
        step = base[:, self.edges[1]] - base[:, self.edges[0]]
        bulge = 0 * step if curvature is None else curvature.find_offsets(*self.base[self.edges])
        normals = _compute_normals(np.hstack([step + 4 * bulge, step - 4 * bulge]))
        ends = self.edges.ravel()
        mean = np.array([np.bincount(ends, n) for n in normals]) / np.bincount(ends)
        offset = thickness * mean / (mean**2).sum(axis=0)
        tangent = np.array([-mean[1], mean[0]])
        miter = (offset[:, self.corners] * self.miter_weights).sum(axis=1)
        offset += tangent * (tangent * miter).sum(axis=0)
        heights = np.arange(1, self.rows + 1)[:, None] / self.rows
        nodes = _assign_node_numbers(self.base, points.shape[1], self.rows)
        points = np.hstack([points, (base[:, None] + heights * offset[:, None]).reshape(2, -1)])
        is_positive = compute_signed_volumes(points.take(self.oriented_cells, axis=1)) > 0
        if not is_positive.all():
            location = describe_point(points[:, self.oriented_cells[0, is_positive.argmin()]])
            raise SpecError(
                f"the layer folds over itself near {location}, where the surface is concave; "
                "make it thinner, or draw it as an inclusion",
                key=(*self.key, "thickness"),
            )
        is_curved = bulge.any(axis=0)
        if not is_curved.any():
            return points, curvature
        # Each row's mid-side nodes lie at their share of the thickness above those of the base.
        edges, normal = self.edges[:, is_curved], _compute_normals(step[:, is_curved])
        deficit = thickness[edges].mean(axis=0) - (normal * offset[:, edges].mean(axis=1)).sum(
            axis=0
        )
        a, b = nodes[:, edges[0]], nodes[:, edges[1]]
        new_edges = np.hstack([np.reshape([a[1:], ends], (2, -1)) for ends in (b[1:], b[:-1])])
        levels = np.vstack([heights, heights - 0.5 / self.rows])  # of the rows, then the diagonals
        offsets = bulge[:, None, is_curved] + levels * (deficit * normal)[:, None]
        added = CurvedEdges.from_edges(new_edges, offsets.reshape(2, -1))
        return points, merge_curved_edges(curvature, added)


def _compute_normals(tangents: Matrix) -> Matrix:
    return np.array([tangents[1], -tangents[0]]) / np.hypot(*tangents)


def _assign_node_numbers(base: Indices, first_index: int, rows: int) -> Indices:
    """Return a layer's vertex indices, shape (rows + 1, base)."""
    return np.vstack([base, first_index + np.arange(rows * base.size).reshape(rows, -1)])


def plan_layer(
    mesh: UnstructuredMesh, facets: Indices, rows: int, key: tuple[str | int, ...]
) -> Layer:
    if (find_columns(mesh.exterior_facets, facets) < 0).any():
        raise SpecError("a layer can only cover exterior edges", key=(*key, "covers"))
    inner = mesh.cells[:, mesh.find_adjacent_cells(facets)].sum(axis=0) - facets.sum(axis=0)
    is_left = compute_signed_volumes(mesh.get_coordinates(np.vstack([facets, inner]))) > 0
    base, edges = np.unique(np.where(is_left, facets, facets[::-1]), return_inverse=True)
    edges = edges.reshape(facets.shape)
    nodes = _assign_node_numbers(base, mesh.n_points, rows)
    a, b = nodes[:, edges[0]], nodes[:, edges[1]]
    halves = [[b[:-1], a[:-1], a[1:]], [b[:-1], a[1:], b[1:]]]
    oriented_cells = np.hstack([np.reshape(half, (3, -1)) for half in halves])
    corners, miter_weights = _find_straight_segments(mesh, base, edges)
    return Layer(base, edges, rows, oriented_cells, corners, miter_weights, key)


def _find_straight_segments(
    mesh: UnstructuredMesh, base: Indices, edges: Indices
) -> tuple[Indices, Matrix]:
    """Return `Layer.corners` and `miter_weights`. Segments end at corners and boundary ends."""
    points, indices = mesh.points[:, base], np.arange(base.size)
    neighbours = np.array([indices, indices])
    neighbours[0, edges[1]], neighbours[1, edges[0]] = edges
    to_previous, to_next = (points[:, side] - points for side in neighbours)
    cross_product = to_previous[1] * to_next[0] - to_previous[0] * to_next[1]
    tolerance = _COLLINEARITY_TOLERANCE * np.hypot(*to_previous) * np.hypot(*to_next)
    is_straight = np.abs(cross_product) < tolerance
    for facets in mesh.boundaries.values():
        is_straight &= np.bincount(facets.ravel(), minlength=mesh.n_points)[base] != 1
    corners = np.where(is_straight, neighbours, indices)
    for _ in range(base.size.bit_length()):
        corners = np.take_along_axis(corners, corners, axis=1)
    distances = np.hypot(*(points[:, corners] - points[:, None]))
    is_near_concave = is_straight & (cross_product < -tolerance)[corners]
    lengths = np.where(is_straight, distances.sum(axis=0), 1)
    return corners, is_near_concave * distances[::-1] / lengths


def add_layer(
    mesh: UnstructuredMesh, layer: Layer, name: str, thickness: Vector
) -> UnstructuredMesh:
    """Return the coated mesh, in which the layer's surface inherits the covered edges' names.

    The layer is the region `name`, and the interface under it is the boundary `{name}_base`.
    """
    points, curvature = layer.extend_geometry(mesh.points, mesh.curvature, thickness)
    covered = sort_columns(layer.base[layer.edges])
    surface_vertices = np.arange(mesh.n_points)
    surface_vertices[layer.base] = np.arange(points.shape[1])[-layer.base.size :]
    boundaries = {
        label: np.where(find_columns(covered, facets) >= 0, surface_vertices[facets], facets)
        for label, facets in mesh.boundaries.items()
    }
    boundaries[f"{name}_base"] = covered
    added = layer.oriented_cells.shape[1]
    regions = {label: np.pad(inside, (0, added)) for label, inside in mesh.regions.items()}
    is_new = np.arange(mesh.n_cells + added) >= mesh.n_cells
    regions[name] = regions.get(name, False) | is_new
    cells = np.hstack([mesh.cells, sort_columns(layer.oriented_cells)])
    coated = UnstructuredMesh(
        points, cells, regions, boundaries, connected=mesh.connected, curvature=curvature
    )
    # Where two parts overlap, a ray from just under the surface crosses an even number of edges.
    surface, outline = points[:, surface_vertices[covered]], coated.exterior_facets
    test_points = (surface + _TEST_POINT_DEPTH * (points[:, covered] - surface)).mean(axis=1)
    pairs, is_crossing = find_edge_intersections(points, outline)
    crossings = points[:, outline[0, pairs[0, is_crossing]]]
    overlaps = np.hstack([test_points[:, ~is_enclosed(points[:, outline], test_points)], crossings])
    if overlaps.size:
        location = describe_point(overlaps[:, 0])
        raise SpecError(
            f"the layer runs into itself or the body at {location}; make it thinner, or draw it as "
            "an inclusion",
            key=(*layer.key, "thickness"),
        )
    return coated
