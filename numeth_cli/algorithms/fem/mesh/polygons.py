"""Constrained Delaunay triangulation of a polygon with holes and inclusions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from numeth_cli.algorithms.fem.mesh.curvature import CurvedEdges, merge_curved_edges
from numeth_cli.algorithms.fem.mesh.outlines import Outline, Segments, is_inside, join_outlines
from numeth_cli.algorithms.fem.mesh.refinement import refine_uniformly
from numeth_cli.algorithms.fem.mesh.simplices import (
    Mask,
    UnstructuredMesh,
    compute_signed_volumes,
    straighten_tangled_cells,
)
from numeth_cli.algorithms.fem.mesh.topology import find_columns, find_edges, sort_columns
from numeth_cli.arrays import Indices, Matrix, Vector
from numeth_cli.errors import SpecError

_KEY = "mesh.polygon"
_MIN_ANGLE = np.radians(26)  # the quality bound of Delaunay refinement
_MAX_AREA = 0.65  # in units of size², so that a typical edge has length `size`
_MIN_EDGE_LENGTH = 1e-6  # in units of `size`; ends refinement at sharp input angles
_SLIVER_TOLERANCE = 1e-14  # of the coordinates: a flatter triangle is round-off
# The turning angle of a curved outline along one mesh edge, tried in this order.
_MAX_TURNING_ANGLES = np.radians([15, 7.5, 3.75, 1.875])


@dataclass(frozen=True)
class PolygonGeometry:
    """An outer outline, with holes and named inclusions."""

    outer: Outline
    holes: Sequence[Outline]
    inclusions: dict[str, Outline]
    region: str  # the name of the region outside all inclusions

    @cached_property
    def outlines(self) -> list[Outline]:
        return [self.outer, *self.holes, *self.inclusions.values()]

    @cached_property
    def segments(self) -> Segments:
        return join_outlines(self.outlines)

    def evaluate_points(self, segment: Indices, fraction: Vector) -> Matrix:
        start, end = self.segments.span[:, segment]
        s, owner = start + fraction * (end - start), self.segments.outline[segment]
        points = np.empty((2, s.size))
        for index, outline in enumerate(self.outlines):
            points[:, owner == index] = outline.evaluate_points(s[owner == index])
        return points


@dataclass(frozen=True)
class OutlineEdges:
    """The mesh edges on outlines, with their segment and their ends' fractions along it."""

    edges: Indices  # (2, edge)
    segment: Indices
    fraction: Matrix  # (2, edge)

    def snap_points(self, shape: PolygonGeometry, points: Matrix) -> Matrix:
        points = points.copy()
        segments, fractions = np.tile(self.segment, 2), self.fraction.ravel()
        points[:, self.edges.ravel()] = shape.evaluate_points(segments, fractions)
        return points

    def fit_curves(self, shape: PolygonGeometry, points: Matrix) -> CurvedEdges | None:
        """Return the parabolas through the ends and the midpoint of each arc of the outlines."""
        is_curve = np.array([outline.kind != "straight" for outline in shape.outlines])
        arcs = self.select_edges(is_curve[shape.segments.outline[self.segment]])
        midpoints = shape.evaluate_points(arcs.segment, arcs.fraction.mean(axis=0))
        return CurvedEdges.from_edges(arcs.edges, midpoints - points[:, arcs.edges].mean(axis=1))

    def select_edges(self, is_kept: Mask) -> OutlineEdges:
        return OutlineEdges(
            self.edges[:, is_kept], self.segment[is_kept], self.fraction[:, is_kept]
        )

    def split_edges(self, edges: Indices, midpoints: Indices) -> OutlineEdges:
        """Split at `midpoints`, the new vertex of each of `edges`, or -1 for an unsplit edge."""
        middle = midpoints[find_edges(edges, *sort_columns(self.edges))]
        cut, unsplit = self.select_edges(middle >= 0), self.select_edges(middle < 0)
        middle = middle[middle >= 0]
        (a, b), (start, end), half = cut.edges, cut.fraction, cut.fraction.mean(axis=0)
        return OutlineEdges(
            np.hstack([unsplit.edges, [a, middle], [middle, b]]),
            np.hstack([unsplit.segment, cut.segment, cut.segment]),
            np.hstack([unsplit.fraction, [start, half], [half, end]]),
        )


class OutlineFittedMesh(UnstructuredMesh):
    """A mesh whose new boundary vertices are projected onto its outlines under refinement."""

    def __init__(
        self, mesh: UnstructuredMesh, shape: PolygonGeometry, outline_edges: OutlineEdges
    ) -> None:
        super().__init__(
            mesh.points,
            mesh.cells,
            mesh.regions,
            mesh.boundaries,
            connected=mesh.connected,
            curvature=mesh.curvature,
        )
        self._shape, self._outline_edges = shape, outline_edges

    def snap_to_boundary(
        self, fine: UnstructuredMesh, edges: Indices, midpoints: Indices
    ) -> UnstructuredMesh:
        outline_edges = self._outline_edges.split_edges(edges, midpoints)
        mesh = _move_vertices(fine, outline_edges.snap_points(self._shape, fine.points))
        if self.curvature is not None:
            arcs = outline_edges.fit_curves(self._shape, mesh.points)
            curvature = merge_curved_edges(arcs, fine.curvature)
            mesh = straighten_tangled_cells(mesh.with_points(mesh.points, curvature))
        return OutlineFittedMesh(mesh, self._shape, outline_edges)


@dataclass(frozen=True)
class PolygonMesh:
    shape: PolygonGeometry
    mesh: UnstructuredMesh
    outline_edges: OutlineEdges

    def refine_uniformly(self) -> PolygonMesh:
        """Split every cell in four, and project new boundary vertices onto the outlines."""
        fine, edges = refine_uniformly(self.mesh)
        midpoints = self.mesh.n_points + np.arange(edges.shape[1])
        outline_edges = self.outline_edges.split_edges(edges, midpoints)
        mesh = _move_vertices(fine, outline_edges.snap_points(self.shape, fine.points))
        return PolygonMesh(self.shape, mesh, outline_edges)


def triangulate_polygon(shape: PolygonGeometry, size: float) -> PolygonMesh:
    """Return a constrained Delaunay mesh, refined to edges of about `size` and angles over 26°.

    Curves are discretised more finely if their chords intersect or a cell between them inverts.
    """
    for max_angle in _MAX_TURNING_ANGLES[:-1]:
        with suppress(SpecError):
            return _triangulate_at_angle(shape, size, max_angle)
    return _triangulate_at_angle(shape, size, _MAX_TURNING_ANGLES[-1])


def _triangulate_at_angle(shape: PolygonGeometry, size: float, max_angle: float) -> PolygonMesh:
    points, outline_edges = _discretize_outlines(shape, size, max_angle)
    loops = [
        points[:, outline_edges.edges[0, shape.segments.outline[outline_edges.segment] == index]]
        for index in range(len(shape.outlines))
    ]
    boundary_loops = loops[: 1 + len(shape.holes)]
    points, cells, subedges = _build_constrained_delaunay(
        points, outline_edges.edges, boundary_loops, size
    )
    outline_edges = _split_outline_edges(outline_edges, subedges, points)

    centres = points[:, cells].mean(axis=1)
    regions: dict[str, Mask] = {}
    is_assigned = np.zeros(cells.shape[1], dtype=bool)
    # A later inclusion takes precedence over earlier ones.
    for name, loop in zip(reversed(shape.inclusions), loops[::-1], strict=False):
        regions = {name: is_inside(loop, centres) & ~is_assigned, **regions}
        is_assigned |= regions[name]
        if not regions[name].any():
            key = (*_KEY.split("."), "inclusions", name)
            raise SpecError("this inclusion covers no part of the body", key)
    regions = {shape.region: ~is_assigned, **regions} if not is_assigned.all() else regions

    is_used = np.isin(np.arange(points.shape[1]), cells)
    sides = sort_columns(np.hstack([cells[:2], cells[1:], cells[::2]]))
    if (find_columns(sides, sort_columns(outline_edges.edges)) < 0).any():
        raise SpecError(
            "an outline runs outside the body or through a hole; holes and inclusions must lie "
            "inside the outer outline and outside the other holes; draw a notch in the outer one",
            key=_KEY,
        )
    new_index = np.cumsum(is_used) - 1
    outline_edges = replace(outline_edges, edges=new_index[outline_edges.edges])
    points = points[:, is_used]
    boundaries = _group_edges_by_name(shape, outline_edges)
    # Holes that touch the outer outline can cut the body in two.
    is_connected = np.unique(shape.segments.ends).size == shape.segments.ends.shape[1]
    cells = sort_columns(new_index[cells])
    mesh = UnstructuredMesh(points, cells, regions, boundaries, connected=is_connected)
    mesh = _move_vertices(mesh, outline_edges.snap_points(shape, points))
    return PolygonMesh(shape, mesh, outline_edges)


def _discretize_outlines(
    shape: PolygonGeometry, size: float, max_angle: float
) -> tuple[Matrix, OutlineEdges]:
    """Return nodes and edges along all segments. Outlines share the nodes of a common segment."""
    segments = shape.segments
    corners = np.hstack([outline.corners for outline in shape.outlines])
    points, count = [corners], corners.shape[1]
    chains: dict[tuple[int, int], tuple[Indices, Vector]] = {}
    edges, owner, fractions = [], [], []
    for index, (a, b) in enumerate(segments.ends.T.tolist()):
        outline, (start, end) = shape.outlines[segments.outline[index]], segments.span[:, index]
        if outline.kind == "straight" and (a, b) in chains:
            nodes, fraction = chains[a, b]
        else:
            s = outline.discretize_span(start, end, size, max_angle)
            nodes = np.array([a, *range(count, count + s.size - 2), b])
            fraction = (s - start) / (end - start)
            points.append(outline.evaluate_points(s[1:-1]))
            count += s.size - 2
            if outline.kind == "straight":
                chains[a, b], chains[b, a] = (nodes, fraction), (nodes[::-1], 1 - fraction[::-1])
        edges.append([nodes[:-1], nodes[1:]])
        fractions.append([fraction[:-1], fraction[1:]])
        owner.append(np.full(nodes.size - 1, index))
    used, numbers = np.unique(np.hstack(edges), return_inverse=True)
    outline_edges = OutlineEdges(numbers.reshape(2, -1), np.hstack(owner), np.hstack(fractions))
    return np.hstack(points)[:, used], outline_edges


def _build_constrained_delaunay(
    points: Matrix, edges: Indices, boundary_loops: Sequence[Matrix], size: float
) -> tuple[Matrix, Indices, dict[tuple[int, int], list[tuple[int, int]]]]:
    """Return points, cells, and the subedges of each constraint edge that refinement split."""
    import pythoncdt as cdt

    origin = points.min(axis=1, keepdims=True)
    mesher = cdt.Triangulation(
        cdt.VertexInsertionOrder.AUTO, cdt.IntersectingConstraintEdges.NOT_ALLOWED, 0.0
    )
    try:
        mesher.insert_vertices(np.ascontiguousarray((points - origin).T / size))
        distinct = np.unique(sort_columns(edges), axis=1)
        mesher.insert_edges(np.ascontiguousarray(distinct.T, dtype=np.uintc))
    except RuntimeError as error:
        raise SpecError(
            "outlines cross themselves or each other; list each one's points in order around it, "
            "and keep holes and inclusions inside the body",
            key=_KEY,
        ) from error

    def get_triangulation() -> tuple[Matrix, Indices]:
        vertices = mesher.vertices_array()
        cells = mesher.triangles_array()["vertices"].T.astype(np.intp)
        return origin + size * np.array([vertices["x"], vertices["y"]]), cells

    def find_exterior_triangles() -> set[int]:
        nodes, cells = get_triangulation()
        corners = nodes[:, cells]
        centres = corners.mean(axis=1)
        # Round-off leaves slivers outside a slanted edge, with centroids on either side of it.
        tolerance = _SLIVER_TOLERANCE * np.abs(points).max() * np.ptp(corners, axis=1).max(axis=0)
        is_out = ~is_inside(boundary_loops[0], centres)
        is_out |= np.abs(compute_signed_volumes(corners)) <= tolerance
        for hole in boundary_loops[1:]:
            is_out |= is_inside(hole, centres)
        return set(np.flatnonzero(is_out).tolist())

    criteria = cdt.RefinementCriterion
    bounds = [(criteria.LARGEST_AREA, _MAX_AREA), (criteria.SMALLEST_ANGLE, _MIN_ANGLE)]
    for criterion, bound in bounds:
        exterior = find_exterior_triangles()
        mesher.refine_triangles(2**31 - 1, criterion, bound, exterior, _MIN_EDGE_LENGTH)
    mesher.finalize_triangulation(find_exterior_triangles())
    subedges: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for subedge, originals in mesher.piece_to_originals_iter():
        for original in originals:
            subedges.setdefault((original.v1, original.v2), []).append((subedge.v1, subedge.v2))
    nodes, cells = get_triangulation()
    if cells.size == 0:
        raise SpecError("the polygon encloses no area", key=_KEY)
    nodes[:, : points.shape[1]] = points
    return nodes, cells, subedges


def _split_outline_edges(
    outline_edges: OutlineEdges,
    subedges: dict[tuple[int, int], list[tuple[int, int]]],
    points: Matrix,
) -> OutlineEdges:
    parts = [
        subedges.get((min(a, b), max(a, b)), [(a, b)]) for a, b in outline_edges.edges.T.tolist()
    ]
    parent = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    edges = np.array([subedge for part in parts for subedge in part]).T
    start, end = points[:, outline_edges.edges[:, parent]].transpose(1, 0, 2)
    position = np.hypot(*(points[:, edges] - start[:, None])) / np.hypot(*(end - start))
    low, high = outline_edges.fraction[:, parent]
    return OutlineEdges(edges, outline_edges.segment[parent], low + position * (high - low))


def _group_edges_by_name(shape: PolygonGeometry, outline_edges: OutlineEdges) -> dict[str, Indices]:
    segments = shape.segments
    names = [
        shape.outlines[outline].edge_names[int(start)]
        for outline, start in zip(segments.outline, segments.span[0], strict=True)
    ]
    labels = np.array(names, dtype=object)[outline_edges.segment]
    return {
        name: np.unique(sort_columns(outline_edges.edges[:, labels == name]), axis=1)
        for name in dict.fromkeys(names)
        if name is not None
    }


def _move_vertices(mesh: UnstructuredMesh, points: Matrix) -> UnstructuredMesh:
    before, after = (compute_signed_volumes(p[:, mesh.cells]) for p in (mesh.points, points))
    if (before * after <= 0).any():
        raise SpecError("a cell inverts where the outline curves; use a smaller `size`", key=_KEY)
    return UnstructuredMesh(
        points, mesh.cells, mesh.regions, mesh.boundaries, connected=mesh.connected
    )
