"""Meshing of a `polygon` block, including its coating layers."""

from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues, evaluate_at_points
from numeth_cli.algorithms.fem.core.terms import SpecKey
from numeth_cli.algorithms.fem.mesh.curvature import CurvedEdges
from numeth_cli.algorithms.fem.mesh.grid import SIDES
from numeth_cli.algorithms.fem.mesh.layers import Layer, add_layer, plan_layer
from numeth_cli.algorithms.fem.mesh.morphing import SpringMorpher
from numeth_cli.algorithms.fem.mesh.outlines import (
    COINCIDENCE_TOLERANCE,
    Outline,
    find_edge_intersections,
)
from numeth_cli.algorithms.fem.mesh.polygons import (
    OutlineFittedMesh,
    PolygonGeometry,
    PolygonMesh,
    triangulate_polygon,
)
from numeth_cli.algorithms.fem.mesh.simplices import (
    Mesh,
    UnstructuredMesh,
    reorder_for_locality,
    straighten_tangled_cells,
)
from numeth_cli.algorithms.fem.solvers.selection import check_mesh_memory
from numeth_cli.arrays import Indices, Matrix, Vector
from numeth_cli.errors import SpecError, suggest_choices
from numeth_cli.models.kinds.fem.spec.mesh import MeshSpec, OutlineSpec
from numeth_cli.models.kinds.fem.spec.meshers import Mesher, MeshMorpher, evaluate_scalar
from numeth_cli.models.kinds.fem.spec.problem import collect_variable_names

_KEY = ("mesh", "polygon")


@dataclass(frozen=True)
class _LayeredMesh:
    core: PolygonMesh
    layers: dict[str, Layer]
    mesh: UnstructuredMesh


class PolygonMesher(Mesher):
    dim = 2

    def __init__(self, spec: MeshSpec, degree: int) -> None:
        super().__init__(spec, degree)
        assert spec.polygon is not None
        self._polygon = spec.polygon

    def build_mesh(self, values: VariableValues, extra_refinements: int = 0) -> UnstructuredMesh:
        return reorder_for_locality(self._build_layered_mesh(values, extra_refinements).mesh)

    def build_adaptable_mesh(self, values: VariableValues) -> Mesh:
        layered = self._build_layered_mesh(values, 0)
        # Under a layer the edges keep their shape, as the outline could cut through its thin cells.
        covered = np.concatenate([[], *(layer.base for layer in layered.layers.values())])
        edges = layered.core.outline_edges
        edges = edges.select_edges(np.isin(edges.edges, covered).sum(axis=0) < 2)
        return OutlineFittedMesh(layered.mesh, layered.core.shape, edges)

    def _build_layered_mesh(self, values: VariableValues, extra_refinements: int) -> _LayeredMesh:
        shape, refinement_count = self._build_geometry(values), self.spec.refine + extra_refinements
        size = evaluate_scalar(self._polygon.size, values, (*_KEY, "size"), positive=True)
        x, y = shape.outer.corners / size
        extent = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 + np.ptp(x) + np.ptp(y)
        cell_count = 3 * extent * 4.0**refinement_count
        check_mesh_memory(cell_count, 2, self.degree, is_grid=False, key="mesh.polygon.size")
        core = triangulate_polygon(shape, size)
        for _ in range(refinement_count):
            core = core.refine_uniformly()
        layers, base = {}, core.mesh
        named = _find_bounding_box_sides(base) | base.boundaries
        mesh = UnstructuredMesh(
            base.points,
            base.cells,
            base.regions,
            named,
            connected=base.connected,
            curvature=self._fit_curves(core, shape, base.points),
        )
        for name, spec in self._polygon.layers.items():
            key = (*_KEY, "layers", name)
            named = {"all": mesh.exterior_facets, **mesh.boundaries}
            for boundary in spec.covers:
                if boundary not in named:
                    message = f"no edge is named {boundary!r}; {suggest_choices(boundary, named)}"
                    raise SpecError(message, (*key, "covers"))
            facets = np.unique(np.hstack([named[boundary] for boundary in spec.covers]), axis=1)
            layers[name] = layer = plan_layer(mesh, facets, spec.cells * 2**refinement_count, key)
            thickness = self._evaluate_thickness(name, layer, mesh.points, values)
            mesh = add_layer(mesh, layer, name, thickness)
        for side, facets in _find_bounding_box_sides(mesh).items():
            if side not in base.boundaries and side in mesh.boundaries:
                merged = np.hstack([mesh.boundaries[side], facets])
                mesh.boundaries[side] = np.unique(merged, axis=1)
        return _LayeredMesh(core, layers, straighten_tangled_cells(mesh))

    def _fit_curves(
        self, core: PolygonMesh, shape: PolygonGeometry, points: Matrix
    ) -> CurvedEdges | None:
        return core.outline_edges.fit_curves(shape, points) if self.degree == 2 else None

    def _evaluate_thickness(
        self, name: str, layer: Layer, points: Matrix, values: VariableValues
    ) -> Vector:
        key, formula = (*_KEY, "layers", name, "thickness"), self._polygon.layers[name].thickness
        thickness = evaluate_at_points(formula, points[:, layer.base], values, key)
        if not thickness.min() > 0:
            raise SpecError(f"must be positive, but is {thickness.min():g}", key)
        return thickness

    def _build_geometry(self, values: VariableValues) -> PolygonGeometry:
        spec = self._polygon
        holes = [
            _build_outline(hole, values, (*_KEY, "holes", str(i)))
            for i, hole in enumerate(spec.holes)
        ]
        inclusions = {
            name: _build_outline(part, values, (*_KEY, "inclusions", name))
            for name, part in spec.inclusions.items()
        }
        return PolygonGeometry(_build_outline(spec, values, _KEY), holes, inclusions, spec.region)

    def _create_morpher(
        self, mesh: Mesh, values: VariableValues, varying: frozenset[str]
    ) -> MeshMorpher:
        spec, layered = self._polygon, self._build_layered_mesh(values, 0)
        outlines = [spec.points, spec.circle, spec.holes, spec.inclusions]
        shape_names = collect_variable_names(outlines) & varying
        if (spec.size.names & varying) - shape_names - collect_variable_names(spec.layers):
            return MeshMorpher(layered.mesh, None, lambda _: None)  # `size` varies: always remesh
        morpher = SpringMorpher(layered.core) if shape_names else None
        core = layered.core.mesh
        movable = np.arange(layered.mesh.n_points) >= (0 if shape_names else core.n_points)

        def list_contacts(points: Matrix) -> set[tuple[int, int, bool]]:
            pairs, is_crossing = find_edge_intersections(points, layered.mesh.exterior_facets)
            return set(zip(pairs[0].tolist(), pairs[1].tolist(), is_crossing.tolist(), strict=True))

        contacts = list_contacts(layered.mesh.points)

        def move_mesh(values: VariableValues) -> Mesh | None:
            shape = self._build_geometry(values) if morpher else layered.core.shape
            points = morpher.move_nodes(shape) if morpher else core.points
            if points is None:
                return None
            curvature = self._fit_curves(layered.core, shape, points)
            for name, layer in layered.layers.items():
                thickness = self._evaluate_thickness(name, layer, points, values)
                points, curvature = layer.extend_geometry(points, curvature, thickness)
            # Distant parts can overlap with no cell inverted. Remeshing then rejects the shape.
            if not list_contacts(points) <= contacts:
                return None
            return straighten_tangled_cells(layered.mesh.with_points(points, curvature))

        return MeshMorpher(layered.mesh, movable, move_mesh)


def _build_outline(spec: OutlineSpec, values: VariableValues, key: SpecKey) -> Outline:
    if (circle := spec.circle) is not None:
        centre = [evaluate_scalar(f, values, (*key, "circle", "center")) for f in circle.center]
        radius = evaluate_scalar(circle.radius, values, (*key, "circle", "radius"), positive=True)
        name = spec.edges if isinstance(spec.edges, str) else None
        return Outline.from_circle(np.array(centre), radius, name)
    points_key = (*key, "points")
    rows = [[evaluate_scalar(f, values, points_key) for f in p] for p in spec.points or ()]
    corners = np.transpose(rows)
    tolerance = COINCIDENCE_TOLERANCE * np.ptp(corners, axis=1).max()
    if np.hypot(*(corners[:, 0] - corners[:, -1])) <= tolerance:
        corners = corners[:, :-1]  # the first point was repeated to close the outline
    lengths = np.hypot(*(corners - np.roll(corners, 1, axis=1)))
    if lengths.min() <= tolerance:
        raise SpecError(f"point {lengths.argmin()} repeats its predecessor; remove it", points_key)
    if np.linalg.matrix_rank(corners - corners[:, :1], tolerance) < 2:
        raise SpecError("the points are collinear, so they enclose no area", points_key)
    names = _resolve_edge_names(spec, corners.shape[1], (*key, "edges"))
    return Outline(corners, "smooth" if spec.smooth else "straight", names)


def _resolve_edge_names(spec: OutlineSpec, count: int, key: SpecKey) -> list[str | None]:
    if isinstance(spec.edges, list):
        if len(spec.edges) != count:
            raise SpecError(f"{count} edges have {len(spec.edges)} names; null omits a name", key)
        return spec.edges
    if not isinstance(spec.edges, dict):
        return [spec.edges] * count
    names: list[str | None] = [None] * count
    for name, numbers in spec.edges.items():
        for i in numbers:
            if i >= count or names[i] is not None:
                raise SpecError(
                    f"edge {i} is named twice, or is not in 0..{count - 1}", (*key, name)
                )
            names[i] = name
    return names


def _find_bounding_box_sides(mesh: UnstructuredMesh) -> dict[str, Indices]:
    """Return the exterior edges on each side of the bounding box, by side name."""
    sides = {}
    for x, names in zip(mesh.points, SIDES, strict=False):
        for name, end in zip(names, (x.min(), x.max()), strict=True):
            distances = np.abs(x[mesh.exterior_facets] - end)
            is_on = (distances <= COINCIDENCE_TOLERANCE * np.ptp(x)).all(axis=0)
            if is_on.any():
                sides[name] = mesh.exterior_facets[:, is_on]
    return sides
