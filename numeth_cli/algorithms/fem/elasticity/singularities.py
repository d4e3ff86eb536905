"""Stress singularities at mesh vertices, from the eigenvalue problem of the corner.

Near a vertex the displacement is a sum of terms r^λ g(direction). The stress is unbounded if some
exponent has 0 < Re λ < 1. With g quadratic on the facets opposite the vertex, the exponents solve

    (λ + d − 2)(λ E₀ + E₁ᵀ) a = (λ E₁ + E₂) a,

where E₀, E₁ and E₂ are the radial, mixed and tangential stiffness matrices. This one problem covers
re-entrant corners and edges, the ends of supports, and junctions of materials. A discontinuous load
can also excite the exponent 1, whose stress grows as log r.
"""

from collections import defaultdict
from dataclasses import replace
from math import radians

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import evaluate_at_points
from numeth_cli.algorithms.fem.core.elements import get_lagrange_element
from numeth_cli.algorithms.fem.core.quadrature import QuadratureRule, build_gauss_rule
from numeth_cli.algorithms.fem.elasticity.loads import ComponentLoad
from numeth_cli.algorithms.fem.elasticity.problem import Modulus
from numeth_cli.algorithms.fem.elasticity.stress import StressRecovery
from numeth_cli.algorithms.fem.elasticity.system import ElasticSystem, evaluate_stress_term
from numeth_cli.algorithms.fem.mesh.topology import find_columns, find_unique_columns
from numeth_cli.arrays import Array, Indices, Matrix

_MIN_EXPONENT = 0.02  # smaller ones are translations
# The largest exponent that counts as singular. A faceted curve has weak singularities that the
# body does not: 0.78 is that of a free surface with a kink of 25°, and 0.9 of about 10°.
_KINK_EXPONENT, _SHARP_KINK_EXPONENT, _JUNCTION_EXPONENT = 0.78, 0.9, 0.98
_TOLERANCE = 1e-6  # relative, on directions and prescribed displacements
_MAX_FACET_ANGLE, _MIN_CORNER_ANGLE = radians(25), radians(60)  # between two facets' normals
_MIN_LOAD_JUMP = 0.25  # relative; the facets of a curve turn less of a normal traction into shear
_OFFSET = 1e-6  # of the distance to a centroid, at which a one-sided limit is evaluated


def is_singular_vertex(recovery: StressRecovery, vertex: int) -> bool:
    system = recovery.system
    mesh = system.space.mesh
    cells = np.flatnonzero((mesh.cells == vertex).any(axis=0))
    is_interface = np.ptp(recovery.cell_groups[cells]) > 0
    surface = _select_facets(mesh.exterior_facets, vertex)
    surface_count = surface.shape[1]
    supports = np.hstack([np.empty((mesh.dim + 1, 0), np.intp), *_list_supports(system, vertex)])
    if _has_displacement_jump(system, vertex):
        return True
    if system.problem.axisymmetric and not mesh.get_coordinate(0, np.array([vertex]))[0] > 0:
        return _is_conical_notch(system, vertex, surface)  # the plane analysis does not hold
    if not (is_interface or surface_count or supports.size):
        return False
    if not supports.size and _has_shear_jump(system, vertex, surface):
        return True
    has_corner = is_interface and _has_interface_corner(recovery, vertex, cells)
    if has_corner and _has_thermal_jump(system, vertex, cells):
        return True
    is_sharp = is_interface or _is_between_planes(system, surface)
    threshold = _SHARP_KINK_EXPONENT if is_sharp else _KINK_EXPONENT
    is_clamped = supports.shape[1] == mesh.dim * surface_count
    is_junction = has_corner or (is_interface and surface_count)
    if is_junction or not (is_clamped or _are_rollers(system, supports)):
        threshold = _JUNCTION_EXPONENT
    return compute_singular_exponent(system, vertex, cells, supports) < threshold


def _select_facets(facets: Indices, vertex: int) -> Indices:
    return facets[:, (facets == vertex).any(axis=0)]


def _compute_normals(system: ElasticSystem, facets: Indices) -> Matrix:
    """Return the unit normals of the straight `facets`, of either sign, as (facet, axis)."""
    corners = system.space.mesh.get_coordinates(facets)
    edges = corners[:, 1:] - corners[:, :1]
    return np.linalg.svd(edges.T).Vh[:, -1]


def _compute_largest_angle(system: ElasticSystem, facets: Indices) -> float:
    normals = _compute_normals(system, facets)
    return float(np.arccos(np.abs(normals @ normals.T).min(initial=1.0)))


def _compute_limit_points(system: ElasticSystem, vertex: int, simplices: Indices) -> Matrix:
    """Return a point just inside each of `simplices`, at `vertex`."""
    mesh = system.space.mesh
    apex = mesh.get_coordinates(np.array([vertex]))
    return apex + _OFFSET * (mesh.get_coordinates(simplices).mean(axis=1) - apex)


def _is_between_planes(system: ElasticSystem, surface: Indices) -> bool:
    """Return whether each facet of `surface` extends to a vertex where the surface is plane.

    The mesh then resolves the sides of a kink, which is therefore not the faceting of a curve.
    """
    exterior = system.space.mesh.exterior_facets
    plane_vertices = [
        vertex
        for vertex in np.unique(surface).tolist()
        if _compute_largest_angle(system, _select_facets(exterior, vertex)) < _TOLERANCE**0.5
    ]
    return bool(np.isin(surface, plane_vertices).any(axis=0).all())


def _is_conical_notch(system: ElasticSystem, vertex: int, surface: Indices) -> bool:
    """Return whether the surface meets the axis at `vertex` in a re-entrant cone."""
    mesh = system.space.mesh
    edges = mesh.get_coordinates(surface[surface != vertex])
    edges = edges - mesh.get_coordinates(np.array([vertex]))
    directions = edges / np.linalg.norm(edges, axis=0)
    if np.count_nonzero(directions[0] > _TOLERANCE) != 1:
        return False
    return bool((directions.T @ directions).min() < -np.sin(_MAX_FACET_ANGLE))


def _has_shear_jump(system: ElasticSystem, vertex: int, surface: Indices) -> bool:
    """Return whether the tangential traction jumps between nearly coplanar facets of `surface`."""
    points = _compute_limit_points(system, vertex, surface)
    centroids = system.space.mesh.get_coordinates(surface).mean(axis=1)
    tractions, scale = np.zeros(points.shape[::-1]), 0.0
    for term in system.problem.terms:
        if isinstance(term.form, ComponentLoad) and term.facets is not None:
            is_loaded = find_columns(term.facets, surface) >= 0
            near, far = (
                evaluate_at_points(term.entries[None], x[:, is_loaded], system.parameters, term.key)
                for x in (points, centroids)
            )
            tractions[is_loaded, term.form.axis] += near
            scale = max(scale, np.abs([near, far]).max(initial=0.0))
    normals = _compute_normals(system, surface)
    jumps = tractions[:, None] - tractions
    shears = jumps - (jumps * normals).sum(axis=-1, keepdims=True) * normals
    is_coplanar = np.abs(normals @ normals.T) > np.cos(_MAX_FACET_ANGLE)
    return bool((np.linalg.norm(shears[is_coplanar], axis=-1) > _MIN_LOAD_JUMP * scale).any())


def _has_interface_corner(recovery: StressRecovery, vertex: int, cells: Indices) -> bool:
    vertices, groups = recovery.system.space.mesh.cells[:, cells], recovery.cell_groups[cells]
    sides = np.hstack([np.delete(vertices, i, axis=0) for i in range(len(vertices))])
    facets, indices = find_unique_columns(np.sort(sides, axis=0))
    groups = np.tile(groups, len(vertices))
    last_groups = np.empty(facets.shape[1], dtype=np.intp)
    last_groups[indices] = groups
    interface = _select_facets(facets[:, indices[groups != last_groups[indices]]], vertex)
    return _compute_largest_angle(recovery.system, interface) > _MIN_CORNER_ANGLE


def _has_thermal_jump(system: ElasticSystem, vertex: int, cells: Indices) -> bool:
    vertices = system.space.mesh.cells[:, cells]
    points = _compute_limit_points(system, vertex, vertices)
    values, strains = dict[str, object](system.parameters), np.zeros(cells.size)
    if system.temperature is not None:
        nodes = system.space.get_dofs(vertices)[: len(vertices)]
        values["u"] = system.temperature[nodes[vertices == vertex][0]]
    for material in system.problem.materials:
        if strain := material.thermal_strain:
            inside = slice(None) if material.cells is None else material.cells[cells]
            strains[inside] = evaluate_at_points(
                strain.formula, points[:, inside], values, strain.key
            )
    return bool(np.ptp(strains) > _TOLERANCE**0.5 * np.abs(strains).max())


def _list_supports(system: ElasticSystem, vertex: int) -> list[Indices]:
    """Return the constraints at `vertex`, as columns of a facet's vertices and a component."""
    supports = []
    for condition in system.problem.dirichlet_conditions:
        facets = _select_facets(condition.facets, vertex)
        supports.append(np.vstack([facets, np.full(facets.shape[1], condition.component)]))
    return supports


def _has_displacement_jump(system: ElasticSystem, vertex: int) -> bool:
    """Return whether two supports prescribe different values for one component at `vertex`."""
    point, values = system.space.mesh.get_coordinates(np.array([vertex])), defaultdict(list)
    for c in system.problem.dirichlet_conditions:
        if (c.facets == vertex).any():
            values[c.component].append(evaluate_at_points(c.value, point, system.parameters, c.key))
    scale = np.abs(system.evaluate_dirichlet_values(0.0)).max(initial=0.0)
    return any(np.ptp(each) > _TOLERANCE * scale for each in values.values())


def _are_rollers(system: ElasticSystem, supports: Indices) -> bool:
    """Return whether each support fixes only its facet's normal, as a symmetry plane does."""
    extents = np.ptp(system.space.mesh.get_coordinates(supports[:-1]), axis=1)
    along_component = extents[supports[-1], np.arange(supports.shape[1])]
    return bool((along_component <= _TOLERANCE * extents.max(axis=0)).all())


def compute_singular_exponent(
    system: ElasticSystem, vertex: int, cells: Indices, supports: Indices
) -> float:
    """Return the least positive Re λ at `vertex`, given the `cells` and `supports` around it."""
    dim = system.component_count
    vertices = system.space.mesh.get_cell_vertices(cells)
    others = vertices.T[vertex != vertices.T].reshape(-1, dim).T
    element = get_lagrange_element(dim - 1, 2)
    ends, nodes = find_unique_columns(others[element.nodes].reshape(2, -1))
    dofs = nodes.reshape(-1, cells.size).T[:, None] + ends.shape[1] * np.arange(dim)[:, None]
    matrices = np.zeros((3, dim * ends.shape[1], dim * ends.shape[1]))
    for cell, cell_dofs in zip(cells.tolist(), dofs.reshape(cells.size, -1), strict=True):
        matrices[:, cell_dofs[:, None], cell_dofs] += _assemble_sector(system, vertex, cell)
    is_free = np.ones((dim, ends.shape[1]), dtype=bool)
    for support in supports.T:
        is_free[support[-1]] &= ~np.isin(ends, support[:-1]).all(axis=0)
    e0, e1, e2 = matrices[:, is_free.ravel()][..., is_free.ravel()]
    linear, constant = (dim - 2) * e0 + e1.T - e1, (dim - 2) * e1.T - e2
    upper = np.eye(len(e0), 2 * len(e0), len(e0))
    companion = np.vstack([upper, -np.linalg.solve(e0, np.hstack([constant, linear]))])
    exponents = np.linalg.eigvals(companion).real
    return float(exponents[exponents > _MIN_EXPONENT].min(initial=np.inf))


def _assemble_sector(system: ElasticSystem, vertex: int, cell: int) -> Array:
    """Return E₀, E₁ and E₂ for the cone that the tangents of the cell's edges span at `vertex`."""
    dim, block = system.component_count, system.space.build_evaluation_block(np.array([cell]))
    is_apex = block.vertices[:, 0] == vertex
    apex, far = np.eye(dim + 1)[is_apex], np.eye(dim + 1)[~is_apex]
    points = np.vstack([apex, (apex + far) / 2, far])
    x = np.array([block.map_coordinate(axis, points)[:, 0] for axis in range(dim)])
    tangents = 4 * x[:, 1 : dim + 1] - 3 * x[:, :1] - x[:, dim + 1 :]
    tangents /= np.linalg.norm(tangents, axis=0)
    rule, inverse = build_gauss_rule(dim - 1, 3), np.linalg.inv(tangents)
    i, j = get_lagrange_element(dim - 1, 2).nodes
    values = get_lagrange_element(dim - 1, 2).evaluate_basis(rule.points)
    # With x = Σ ξₐ tangentₐ and r = Σ ξₐ, a direction has the coordinates ξ/r.
    partials = np.eye(dim)[:, None, i] * rule.points[:, j]
    partials = partials + np.eye(dim)[:, None, j] * rule.points[:, i]
    partials = np.where(i == j, 2 * partials - np.eye(dim)[:, None, i], 4 * partials)
    partials -= np.einsum("qa,aqn->qn", rule.points, partials)
    tangential = np.einsum("ax,aqn->qxn", inverse, partials)
    radial = inverse.sum(axis=0)[:, None] * values[:, None]
    elasticity = abs(np.linalg.det(tangents)) * _build_elasticity_tensor(system, cell)
    pairs = ((radial, radial), (tangential, radial), (tangential, tangential))
    weighted = [np.einsum("q,qxm,qyn->xmyn", rule.weights, a, b) for a, b in pairs]
    matrices = np.einsum("ixjy,kxmyn->kimjn", elasticity, np.array(weighted))
    return matrices.reshape(3, dim * i.size, dim * i.size)


def _build_elasticity_tensor(system: ElasticSystem, cell: int) -> Array:
    dim, block = system.component_count, system.space.build_evaluation_block(np.array([cell]))
    centroid = QuadratureRule(np.full((1, dim + 1), 1 / (dim + 1)), np.ones(1))
    block = replace(block, element=replace(block.element, rule=centroid))
    material = next(m for m in system.problem.materials if m.cells is None or m.cells[cell])
    moduli = {
        t.modulus: evaluate_stress_term(t, block, system.parameters, system.temperature).item()
        for t in system.stress_terms[material]
        if not t.is_thermal
    }
    shear = moduli[Modulus.SHEAR]
    lame = moduli[Modulus.BULK] - 2 * shear / system.problem.normal_count
    identity: Matrix = np.eye(dim)
    outer = np.multiply.outer(identity, identity)
    return lame * outer + shear * (outer.transpose(0, 2, 1, 3) + outer.transpose(0, 2, 3, 1))
