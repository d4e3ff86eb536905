"""Rejection of conductivities and Dirichlet values with features narrower than the cells.

Subcell quadrature cannot help: u itself has the feature, and the element cannot represent it.
"""

from collections.abc import Sequence

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.core.features import Feature, extract_features, has_random_field
from numeth_cli.algorithms.fem.core.spaces import FunctionSpace
from numeth_cli.algorithms.fem.core.subdivision import refine_simplices, sample_formula
from numeth_cli.algorithms.fem.core.terms import AXES, DirichletCondition, WeakFormTerm
from numeth_cli.algorithms.fem.heat.problem import HeatProblem
from numeth_cli.algorithms.fem.mesh.simplices import describe_point
from numeth_cli.arrays import Indices, Vector
from numeth_cli.errors import SpecError
from numeth_cli.formula import Call, Formula, Node, Number

_MAX_SUBCELL_COUNT = 20_000
_MAX_CONTRAST = 1.5  # between a value in a cell and the nearest of the cell means around it
_MAX_SMOOTH_EXCESS = 2  # of a continuous conductivity beyond those means, relative to their range
_NEIGHBOR_LAYER_COUNT = 2
# Dirichlet values; differences are relative to the range of the formula.
_MAX_INTERIOR_EXCESS = 0.25  # beyond a facet's nodal values; accepts a sine on three cells
_MAX_SUBCELL_EXCESS = 0.05  # the same, on facets that need subcell quadrature
_MAX_NODAL_EXCESS = 0.75  # of a nodal value beyond the Gauss points of its facets
_TIME_SAMPLE_COUNT = 16
_RELATIVE_NOISE = 1e-9


def check_conductivity_resolved(
    term: WeakFormTerm, space: FunctionSpace, values: VariableValues
) -> None:
    """Raise SpecError if the conductivity takes a value that no nearby cell has as its mean."""
    for component, formula in term.entries.items():
        is_diagonal = component is None or component[0] == component[1]
        if is_diagonal and extract_features([formula]) and not has_random_field(formula.tree):
            with np.errstate(all="ignore"):
                _check_formula(formula, term, space, values)


def _check_formula(
    formula: Formula, term: WeakFormTerm, space: FunctionSpace, values: VariableValues
) -> None:
    resistivity = Call("/", (Number(1.0), formula.tree))
    features = [Feature.from_tree(formula.tree), Feature.from_tree(resistivity)]
    subdivision = refine_simplices(term, features, space, values, _MAX_SUBCELL_COUNT)
    if subdivision is None:
        return
    mesh, rule, subcells = space.mesh, space.element.rule, subdivision.subcells
    corners, parents = mesh.get_coordinates(mesh.cells), subcells.parents
    means = rule.weights @ sample_formula(formula, corners, rule.points, values)
    local = rule.weights @ sample_formula(formula, subcells.corners, rule.points, values)
    means[parents] = np.bincount(parents, local * subcells.fractions)[parents]
    if term.cells is not None:
        means[~term.cells] = np.nan
    lowest = -_compute_neighborhood_maxima(-means, mesh.cells)[parents]
    highest = _compute_neighborhood_maxima(means, mesh.cells)[parents]
    is_thin = (local * _MAX_CONTRAST < lowest) | (local > _MAX_CONTRAST * highest)
    if not features[0].steps:
        excess = np.maximum(lowest - local, local - highest)
        is_thin &= excess > _MAX_SMOOTH_EXCESS * (highest - lowest)
    # A conductivity that vanishes at a vertex, as √x does, has this contrast on every mesh.
    at_vertices = sample_formula(formula, corners[..., parents], np.eye(mesh.dim + 1), values)
    is_thin &= ((at_vertices > 0) & np.isfinite(at_vertices)).all(axis=0)
    if is_thin.any():
        index = np.where(is_thin, np.abs(np.log(local / means[parents])), -1).argmax()
        point = describe_point(subcells.corners[..., index].mean(axis=1))
        raise SpecError(
            f"it is {local[index]:.3g} at {point}, in a feature thinner than the cells of the "
            "mesh; refine the mesh there, or put breakpoints, a layer or an inclusion at its edges",
            term.key,
        )


def check_dirichlet_resolved(
    problem: HeatProblem,
    space: FunctionSpace,
    parameters: VariableValues,
    phases: Sequence[Vector] = (),
) -> None:
    """Raise SpecError if nodal interpolation omits or widens a feature of a Dirichlet value."""
    for condition in problem.dirichlet_conditions if space.mesh.dim > 1 else ():
        has_features = extract_features([condition.value]) and condition.facets.size
        if not has_features or has_random_field(condition.value.tree):
            continue
        times = [0.0]
        if "t" in condition.value.names and phases:  # the steps cluster at pulses
            steps = np.concatenate([(phase[1:] + phase[:-1]) / 2 for phase in phases])
            centers = np.array([(phase[0] + phase[-1]) / 2 for phase in phases])
            times = [t for x in (steps, centers) for t in x[:: 1 + x.size // _TIME_SAMPLE_COUNT]]
        with np.errstate(all="ignore"):
            _check_condition(condition, space, [{**parameters, "t": t} for t in times])


def _check_condition(
    condition: DirichletCondition, space: FunctionSpace, samples: Sequence[VariableValues]
) -> None:
    formula, element = condition.value, space.facet_element
    corners, dofs = space.mesh.get_coordinates(condition.facets), space.get_dofs(condition.facets)
    nodes = np.eye(element.dim + 1)[element.nodes].mean(axis=0)
    term = WeakFormTerm("load", {None: formula}, condition.key, facets=condition.facets)
    indices = np.unique(dofs, return_inverse=True)[1].reshape(dofs.shape)
    summands = extract_features(_split_summands(formula.tree))  # so a slope cannot mask a peak
    extremes, worst = [], (0.0, corners[:, 0, 0])
    for values in samples:
        nodal = sample_formula(formula, corners, nodes, values)
        interior = sample_formula(formula, corners, element.rule.points, values)
        distances = np.full(indices.max() + 1, np.inf)  # from each node to the adjacent samples
        np.fmin.at(distances, indices, np.abs(nodal[:, None] - interior).min(axis=1))
        excesses = [(distances[indices].max(axis=0) / _MAX_NODAL_EXCESS, corners)]
        parts = [(interior, nodal, corners, _MAX_INTERIOR_EXCESS)]
        feature = Feature.from_tree(Call("-", (formula.tree, Number(float(np.median(nodal))))))
        if subdivision := refine_simplices(
            term, [feature, *summands], space, values, _MAX_SUBCELL_COUNT
        ):
            subcells = subdivision.subcells
            local = sample_formula(formula, subcells.corners, element.rule.points, values)
            parts.append((local, nodal[:, subcells.parents], subcells.corners, _MAX_SUBCELL_EXCESS))
        for inner, outer, simplices, limit in parts:
            excess = np.maximum(inner - outer.max(axis=0), outer.min(axis=0) - inner).max(axis=0)
            excesses.append((excess / limit, simplices))
            extremes += [inner.min(), inner.max(), outer.min(), outer.max()]
        for excess, simplices in excesses:
            if excess.max() > worst[0]:
                worst = excess.max(), simplices[..., excess.argmax()].mean(axis=1)
    if not worst[0] > np.ptp(extremes) + _RELATIVE_NOISE * np.abs(extremes).max():
        return
    # On a polygon that approximates a level set of the formula, only the domain gives its range.
    points = dict(zip(AXES, space.mesh.points, strict=False))
    in_domain = np.array([formula({**values, **points}) for values in samples], dtype=float)
    if worst[0] > np.ptp(np.append(in_domain[np.isfinite(in_domain)], extremes)):
        raise SpecError(
            f"it has a feature narrower than the cells of the mesh near {describe_point(worst[1])}"
            ". Refine `mesh` there, or put breakpoints at the edges of the feature.",
            condition.key,
        )


def _split_summands(node: Node) -> list[Formula]:
    if isinstance(node, Call) and node.function in ("+", "-"):
        return [summand for argument in node.arguments for summand in _split_summands(argument)]
    return [Formula.from_tree(node)]


def _compute_neighborhood_maxima(cell_values: Vector, cells: Indices) -> Vector:
    for _ in range(_NEIGHBOR_LAYER_COUNT):
        at_vertices = np.full(cells.max() + 1, -np.inf)
        for vertices in cells:
            np.fmax.at(at_vertices, vertices, cell_values)
        cell_values = at_vertices[cells].max(axis=0)
    return cell_values
