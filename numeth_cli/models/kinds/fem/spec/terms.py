"""Conversion of a spec's coefficients and boundary conditions to weak-form terms."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from numeth_cli.algorithms.fem.core.forms import TensorComponent
from numeth_cli.algorithms.fem.core.terms import (
    CoefficientBound,
    DirichletCondition,
    SpecKey,
    TermRole,
    WeakFormTerm,
)
from numeth_cli.algorithms.fem.mesh.simplices import Mask, describe_point
from numeth_cli.algorithms.fem.mesh.topology import find_columns
from numeth_cli.arrays import Indices
from numeth_cli.errors import SpecError
from numeth_cli.formula import Call, Formula, Number, parse_formula
from numeth_cli.models.kinds.fem.spec.meshers import WarningCallback
from numeth_cli.models.kinds.fem.spec.problem import (
    BoundarySpec,
    ComponentsSpec,
    EquationSpec,
    RadiationSpec,
)
from numeth_cli.models.kinds.fem.spec.subdomains import NamedSubdomains

_TINY = float(np.finfo(float).tiny)
_ABSOLUTE_ZERO_TOLERANCE = 1e-6  # kelvin of round-off in a surface temperature


def build_positive_term(
    role: TermRole, component: TensorComponent, formula: Formula, key: SpecKey, cells: Mask | None
) -> WeakFormTerm:
    bound = CoefficientBound(formula, key, "positive", _TINY)
    return WeakFormTerm(role, {component: formula}, key, cells, bounds=[bound])


def is_zero(formula: Formula) -> bool:
    return formula.tree == Number(0.0)


def build_volume_terms(
    spec: EquationSpec, capacity: Any, subdomains: NamedSubdomains
) -> Iterator[WeakFormTerm]:
    for key, cells, value in split_by_region(spec.conductivity, "conductivity", subdomains):
        yield from _build_conduction_terms(value, cells, key, subdomains.mesh.dim)
    if capacity is not None:
        for key, cells, value in split_by_region(capacity, "capacity", subdomains):
            yield build_positive_term("mass", None, value, key, cells)
    optional: list[tuple[TermRole, str]] = [("reaction", "reaction"), ("load", "source")]
    for role, name in optional:
        parts = split_by_region(getattr(spec, name) or {}, name, subdomains, is_optional=True)
        for key, cells, value in parts:
            if not is_zero(value):
                yield WeakFormTerm(role, {None: value}, key, cells)


def split_by_region(
    coefficient: Any, name: str, subdomains: NamedSubdomains, *, is_optional: bool = False
) -> list[tuple[SpecKey, Mask | None, Any]]:
    """Return (key, cell mask, value) by region. `domain` takes the cells of no other entry."""
    if not isinstance(coefficient, dict):
        return [((name,), None, coefficient)]
    if not coefficient and is_optional:
        return []
    entries: list[tuple[SpecKey, Mask | None, Any]] = []
    is_assigned = np.zeros(subdomains.mesh.n_cells, dtype=bool)
    masks = {region: subdomains.get_region(region, (name, region)) for region in coefficient}
    for region, cells in sorted(masks.items(), key=lambda item: item[1] is None):
        cells = ~is_assigned if cells is None else cells
        if (is_assigned & cells).any():
            cell = int((is_assigned & cells).argmax())
            other = next(key[1] for key, mask, _ in entries if mask is not None and mask[cell])
            message = f"the cell at {subdomains.describe_cell(cell)} is also in {other!r}"
            raise SpecError(f"{message}; give each cell one value", (name, region))
        is_assigned |= cells
        if cells.any():
            entries.append(((name, region), cells, coefficient[region]))
    if not (is_optional or is_assigned.all()):
        cell = int(is_assigned.argmin())
        all_regions = {**subdomains.mesh.regions, **subdomains.regions}
        hints = (f"add its region, {r!r}" for r, mask in all_regions.items() if mask[cell])
        hint = next(hints, "extend a region")
        raise SpecError(
            f"{(~is_assigned).sum()} cells have no material, such as the one at "
            f"{subdomains.describe_cell(cell)}; {hint}, or add `domain` for all the rest",
            name,
        )
    return entries


def _build_conduction_terms(
    value: Any, cells: Mask | None, key: SpecKey, dim: int
) -> Iterator[WeakFormTerm]:
    if isinstance(value, Formula):
        yield build_positive_term("stiffness", None, value, key, cells)
        return
    if len(value) != dim or any(isinstance(row, list) and len(row) != dim for row in value):
        raise SpecError(
            f"a {dim}D mesh needs one value, a list of {dim} or a {dim} by {dim} matrix", key
        )
    if isinstance(value[0], list):
        entries: dict[TensorComponent, Formula] = {
            (i, j): value[i][j] for i in range(dim) for j in range(dim)
        }
        if not all(is_zero(value[i][j]) for i in range(dim) for j in range(dim) if i != j):
            yield WeakFormTerm("stiffness", entries, key, cells)
            return
        value = [value[i][i] for i in range(dim)]
    for i, formula in enumerate(value):
        yield build_positive_term("stiffness", (i, i), formula, key, cells)


def build_boundary_terms(
    spec: EquationSpec, subdomains: NamedSubdomains, warn: WarningCallback, *, is_steady: bool
) -> tuple[list[WeakFormTerm], list[DirichletCondition]]:
    terms: list[WeakFormTerm] = []
    dirichlet = []
    for name, facets in assign_boundary_facets(spec, subdomains, warn).items():
        boundary, key = spec.boundaries[name], ("boundaries", name)
        if boundary.dirichlet is not None:
            dirichlet.append(DirichletCondition(facets, boundary.dirichlet, (*key, "dirichlet")))
        terms += _build_natural_terms(boundary, facets, key)
        if radiation := boundary.radiation:
            key_path = (*key, "radiation")
            terms += _build_radiation_terms(radiation, facets, key_path, is_steady=is_steady)
    return terms, dirichlet


def assign_boundary_facets(
    spec: EquationSpec, subdomains: NamedSubdomains, warn: WarningCallback
) -> dict[str, Indices]:
    """Return each condition's facets. `all` takes the remainder; other overlaps are errors."""
    named = {name: subdomains.get_boundary(name, ("boundaries", name)) for name in spec.boundaries}
    assigned_facets: dict[str, Indices] = {}
    for name in sorted(named, key=lambda name: name == "all"):
        facets, boundary, key = named[name], spec.boundaries[name], ("boundaries", name)
        if not boundary.has_condition:
            continue
        is_insulated = boundary.neumann is not None and is_zero(boundary.neumann)
        is_symmetry = is_insulated and not (boundary.robin or boundary.radiation)
        if isinstance(fixed := boundary.displacement, ComponentsSpec) and fixed.x:
            is_symmetry = is_zero(fixed.x) and not (
                fixed.y or boundary.traction or boundary.pressure
            )
        if not is_symmetry:  # which holds on the axis anyway
            facets = subdomains.exclude_axis(facets, key)
        for other, other_facets in assigned_facets.items():
            is_shared = find_columns(other_facets, facets) >= 0
            if is_shared.any() and name != "all":
                centre = subdomains.mesh.get_coordinates(facets[:, is_shared.argmax()]).mean(axis=1)
                raise SpecError(
                    f"the facet at {describe_point(centre)} also has the condition of {other!r}; "
                    "make them disjoint, or put both conditions under one name",
                    key,
                )
            if is_shared.any() and not (
                boundary.is_essential or spec.boundaries[other].is_essential
            ):
                warn(f"on {other}, its own condition replaces that of `all`; they are not added")
            facets = facets[:, ~is_shared]
        if facets.size == 0:
            raise SpecError("the other boundaries cover all of its facets; remove it", key)
        assigned_facets[name] = facets
    return assigned_facets


def _build_natural_terms(
    boundary: BoundarySpec, facets: Indices, key: SpecKey
) -> Iterator[WeakFormTerm]:
    if boundary.neumann is not None:
        yield WeakFormTerm("load", {None: boundary.neumann}, (*key, "neumann"), facets=facets)
    if (robin := boundary.robin) is not None:
        bound = CoefficientBound(robin.h, (*key, "robin", "h"), "zero or more")
        yield WeakFormTerm("reaction", {None: robin.h}, bound.key, facets=facets, bounds=[bound])
        if not is_zero(robin.ambient):
            load = Formula.from_tree(Call("*", (robin.h.tree, robin.ambient.tree)))
            yield WeakFormTerm("load", {None: load}, (*key, "robin"), facets=facets)


def _build_radiation_terms(
    spec: RadiationSpec, facets: Indices, key: SpecKey, *, is_steady: bool
) -> Iterator[WeakFormTerm]:
    """With T = u − zero:  εσ(T_a⁴ − T⁴) = εσ(T_a⁴ + zero·|T|³) − εσ|T|³ u."""
    zero = f"({spec.absolute_zero!r})"
    emission_factor = f"{spec.stefan_boltzmann!r}*({spec.emissivity})"
    above_zero = "at or above absolute zero (set absolute_zero if it is not in kelvin)"
    bounds = [
        CoefficientBound(spec.emissivity, (*key, "emissivity"), "from 0 to 1", 0, 1),
        CoefficientBound(spec.ambient, (*key, "ambient"), above_zero, spec.absolute_zero),
    ]
    if is_steady:
        minimum = spec.absolute_zero - _ABSOLUTE_ZERO_TOLERANCE
        bounds.append(CoefficientBound(parse_formula("u"), key, f"a surface {above_zero}", minimum))
    cube = f"abs(u - {zero})^3"
    irradiation = f"(({spec.ambient}) - {zero})^4"
    if spec.absolute_zero:
        irradiation += f" + {zero}*{cube}"
    exchange = parse_formula(f"{emission_factor}*{cube}")
    load = parse_formula(f"{emission_factor}*({irradiation})")
    yield WeakFormTerm("reaction", {None: exchange}, key, facets=facets, bounds=bounds)
    yield WeakFormTerm("load", {None: load}, key, facets=facets)
