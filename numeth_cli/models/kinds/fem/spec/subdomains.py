"""Named regions and boundaries: the mesh's own, and those that a spec selects by formula."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.core.quadrature import build_gauss_rule
from numeth_cli.algorithms.fem.core.terms import AXES, SpecKey
from numeth_cli.algorithms.fem.mesh.simplices import (
    Mask,
    Mesh,
    compute_centroids,
    compute_signed_volumes,
    describe_point,
)
from numeth_cli.algorithms.fem.mesh.topology import find_columns
from numeth_cli.arrays import Array, Indices, Vector
from numeth_cli.errors import SpecError, suggest_choices
from numeth_cli.formula import Formula
from numeth_cli.models.kinds.fem.spec.problem import EquationSpec

_CORNER_WEIGHT = 0.9  # of points that test a cell's corners, yet avoid an edge on the interface
_CORNER_INSET = 1e-3  # the same for error estimates, as a fraction of the way to the centroid
_VOLUME_POINT_COUNTS = (64, 8, 4)  # Gauss points per direction, by dimension, for volume fractions
_EDGE_POINT_COUNT, _FACE_POINT_COUNT = 16, 6  # samples per direction, for area fractions
_MIN_MEASURE_RATIO = 1e-3  # keeps a ratio finite if no sample satisfies the formula
_AXIS_TOLERANCE = 1e-12  # of the largest radius
_NO_BOUNDARIES_HINT = (
    "The mesh names none (Gmsh drops the groups from a 2.2 file saved with SaveAll); "
    "`where` names facets by position"
)


@dataclass(frozen=True)
class NamedSubdomains:
    mesh: Mesh
    regions: dict[str, Mask]  # those that the spec defines; the mesh has its own
    boundaries: dict[str, Indices]
    axis: Indices | None = None  # the facets at radius zero; None unless axisymmetric

    @classmethod
    def from_spec(cls, spec: EquationSpec, mesh: Mesh, values: VariableValues) -> NamedSubdomains:
        regions, boundaries = {}, {}
        centre = np.full(mesh.dim + 1, 1 / (mesh.dim + 1))
        centres = mesh.map_barycentric_point(centre) if spec.regions else ()
        for name, condition in spec.regions.items():
            regions[name] = _evaluate_condition(condition, centres, values, mesh.cell_shape)
            if not regions[name].any():
                message = f"no cell's midpoint satisfies {condition}; {_describe_extent(mesh)}"
                raise SpecError(message, ("regions", name))
        for name, boundary in spec.boundaries.items():
            if (where := boundary.where) is not None:
                centroids = compute_centroids(mesh.get_coordinates(mesh.exterior_facets))
                is_on = _evaluate_condition(where, list(centroids), values, centroids.shape[1:])
                boundaries[name] = mesh.exterior_facets[:, is_on]
                if not is_on.any():
                    message = f"no boundary facet's midpoint satisfies {where}"
                    raise SpecError(
                        f"{message}; {_describe_extent(mesh)}", ("boundaries", name, "where")
                    )
        axis = _find_axis_facets(mesh) if getattr(spec, "axisymmetric", False) else None
        return cls(mesh, regions, boundaries, axis)

    def exclude_axis(self, facets: Indices, key: SpecKey) -> Indices:
        """Return the facets that sweep a surface; those on the axis lie inside the body."""
        if self.axis is None or self.axis.size == 0:
            return facets
        surface = facets[:, find_columns(self.axis, facets) < 0]
        if surface.size == 0:
            raise SpecError(
                "this boundary lies on the axis x = 0, which has no area in an axisymmetric "
                "problem. Remove it: the symmetry condition holds there by default",
                key,
            )
        return surface

    def is_equivalent(self, other: NamedSubdomains) -> bool:
        if self.axis is not None and not np.array_equal(self.axis, np.asarray(other.axis)):
            return False
        mine, theirs = (
            [*each.regions.values(), *each.boundaries.values()] for each in (self, other)
        )
        return all(map(np.array_equal, mine, theirs, strict=True))

    @property
    def region_names(self) -> list[str]:
        return [*self.regions, *self.mesh.regions, "domain"]

    @property
    def boundary_names(self) -> list[str]:
        return [*self.boundaries, *self.mesh.boundaries, "all"]

    def get_region(self, name: str, key: SpecKey) -> Mask | None:
        if name not in self.region_names:
            hint = suggest_choices(name, self.region_names)
            raise SpecError(f"no region is named {name!r}; {hint}", key)
        return self.regions.get(name, self.mesh.regions.get(name))

    def get_boundary(self, name: str, key: SpecKey) -> Indices:
        if name not in self.boundary_names:
            names = list(dict.fromkeys(self.boundary_names))
            hint = suggest_choices(name, names)
            names_text = f" The mesh has {', '.join(names)}" if hint.endswith("?") else ""
            if not self.mesh.boundaries:
                names_text = f"{names_text}. {_NO_BOUNDARIES_HINT}"
            raise SpecError(f"no boundary is named {name!r}; {hint}{names_text}", key)
        facets = self.boundaries.get(name, self.mesh.boundaries.get(name))
        return self.exclude_axis(self.mesh.exterior_facets, key) if facets is None else facets

    def resolve_subdomain(self, name: str, key: SpecKey) -> tuple[Mask | None, Indices | None]:
        """Return (cells, facets) for `name`, which may be `region NAME` or `boundary NAME`."""
        is_region, is_boundary = name in self.region_names, name in self.boundary_names
        if not (is_region or is_boundary):
            kind, _, bare_name = name.partition(" ")
            if kind not in ("region", "boundary") or not bare_name:
                hint = suggest_choices(name, self.region_names + self.boundary_names)
                raise SpecError(f"no region or boundary is named {name!r}; {hint}", key)
            is_region, name = kind == "region", bare_name
        elif is_region and is_boundary:
            raise SpecError(
                f"{name!r} is both a region and a boundary; "
                f"write `region {name}` or `boundary {name}`",
                key,
            )
        if is_region:
            return self.get_region(name, key), None
        return None, self.get_boundary(name, key)

    def describe_cell(self, cell: int) -> str:
        corners = self.mesh.get_coordinates(self.mesh.get_cell_vertices(np.array([cell])))
        return describe_point(corners.mean(axis=(1, 2)))

    def has_cut_cells(self, name: str, condition: Formula, values: VariableValues) -> bool:
        """Return whether `condition` differs between any cell's centroid and its corners."""
        count = self.mesh.dim + 1
        for corner in _CORNER_WEIGHT * np.eye(count) + (1 - _CORNER_WEIGHT) / count:
            if (self._evaluate_in_cells(condition, corner, values) != self.regions[name]).any():
                return True
        return False

    def reassign_cut_simplices(self, spec: EquationSpec, values: VariableValues) -> NamedSubdomains:
        """Return the subdomains with each cut cell and facet on the other side of its cut."""
        mesh, count = self.mesh, self.mesh.dim + 1
        corners = (1 - _CORNER_INSET) * np.eye(count) + _CORNER_INSET / count
        barycentric = [np.full(count, 1 / count), *corners]
        cell_points = map(mesh.map_barycentric_point, barycentric)
        regions = _select_across_cuts(spec.regions, cell_points, values, mesh.cell_shape)
        selectors = {name: each.where for name, each in spec.boundaries.items() if each.where}
        vertices = mesh.get_coordinates(mesh.exterior_facets)
        centroids = compute_centroids(vertices)
        inset = vertices + _CORNER_INSET * (centroids[:, None] - vertices)
        corner_points: list[Array] = [inset[:, i] for i in range(mesh.dim)]
        facet_points = [[np.asarray(x) for x in each] for each in (centroids, *corner_points)]
        masks = _select_across_cuts(selectors, facet_points, values, centroids.shape[1:])
        boundaries = {name: mesh.exterior_facets[:, mask] for name, mask in masks.items()}
        return replace(self, regions=regions, boundaries=boundaries)

    def _evaluate_in_cells(self, condition: Formula, point: Vector, values: VariableValues) -> Mask:
        points = self.mesh.map_barycentric_point(point)
        return _evaluate_condition(condition, points, values, self.mesh.cell_shape)

    def compute_volume_ratio(self, name: str, condition: Formula, values: VariableValues) -> float:
        """Return the volume of a region's cells over the volume where its formula holds."""
        mesh = self.mesh
        rule = build_gauss_rule(mesh.dim, _VOLUME_POINT_COUNTS[mesh.dim - 1])
        fractions = sum(
            weight * self._evaluate_in_cells(condition, point, values)
            for weight, point in zip(rule.weights, rule.points, strict=True)
        )
        volumes = np.abs(compute_signed_volumes(mesh.get_coordinates(mesh.cells)))
        selected = volumes[self.regions[name]].sum()
        return float(selected / max((fractions * volumes).sum(), _MIN_MEASURE_RATIO * selected))

    def compute_area_ratio(self, name: str, condition: Formula, values: VariableValues) -> float:
        """Return the area of a boundary's facets over the area where its formula holds."""
        corners = self.mesh.get_coordinates(self.mesh.exterior_facets)
        samples = _sample_facet_points(corners)
        masks = [_evaluate_condition(condition, list(x), values, x.shape[1:]) for x in samples]
        exact = np.mean(masks, axis=0) @ _compute_facet_areas(corners)
        selected = _compute_facet_areas(self.mesh.get_coordinates(self.boundaries[name])).sum()
        return float(selected / max(exact, _MIN_MEASURE_RATIO * selected))


def _select_across_cuts(
    conditions: Mapping[str, Formula],
    point_sets: Iterable[Sequence[Array]],
    values: VariableValues,
    shape: tuple[int, ...],
) -> dict[str, Mask]:
    """Evaluate `conditions` at a corner where they differ from the centroid's, if there is one.

    `point_sets` are the centroids of the simplices, followed by each of their corners.
    """
    if not conditions:
        return {}
    at_centroids, *at_corners = (
        np.array([_evaluate_condition(each, points, values, shape) for each in conditions.values()])
        for points in point_sets
    )
    masks = at_centroids
    for corner_masks in at_corners:
        masks = np.where((corner_masks != at_centroids).any(axis=0), corner_masks, masks)
    return dict(zip(conditions, masks, strict=True))


def _find_axis_facets(mesh: Mesh) -> Indices:
    """Return the exterior facets at radius zero. Refuse a mesh that is no meridian section."""
    if mesh.dim == 3:
        raise SpecError("needs a 1D or 2D mesh, but the mesh is 3D", "axisymmetric")
    radii = mesh.get_coordinate(0, mesh.exterior_facets)
    tolerance = _AXIS_TOLERANCE * np.abs(radii).max()
    if radii.min() < -tolerance:
        message = f"x is the radius and must not be negative, but {_describe_extent(mesh)}"
        raise SpecError(message, "axisymmetric")
    return mesh.exterior_facets[:, (radii <= tolerance).all(axis=0)]


def _sample_facet_points(corners: Array) -> Array:
    """Return uniform points, shape (point, axis, facet). A constant coordinate stays exact."""
    steps = corners[:, 1:] - corners[:, :1]
    count = _EDGE_POINT_COUNT if len(corners) < 3 else _FACE_POINT_COUNT
    levels = (np.arange(count) + 1 / len(corners)) / count
    weights = np.array(list(product(levels, repeat=steps.shape[1])))
    return corners[:, 0] + np.einsum("pe,aef->paf", weights[weights.sum(axis=1) < 1], steps)


def _compute_facet_areas(corners: Array) -> Vector:
    steps = corners[:, 1:] - corners[:, :1]
    return np.sqrt(np.linalg.det(np.einsum("aif,ajf->fij", steps, steps)))


def _evaluate_condition(
    condition: Formula, points: Sequence[Array], values: VariableValues, shape: tuple[int, ...]
) -> Mask:
    variables = {**values, **dict(zip(AXES, points, strict=False))}
    return np.broadcast_to(condition(variables), shape).ravel()


def _describe_extent(mesh: Mesh) -> str:
    pairs = zip(AXES, mesh.points, strict=False)
    return "the mesh has " + ", ".join(f"{k} from {x.min():g} to {x.max():g}" for k, x in pairs)
