"""Conversion of an elasticity spec to an `ElasticCase`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numeth_cli.algorithms.fem.core.terms import AXES, DirichletCondition, SpecKey, WeakFormTerm
from numeth_cli.algorithms.fem.elasticity.functionals import ElasticOutput
from numeth_cli.algorithms.fem.elasticity.loads import ComponentLoad, add_pressure_load
from numeth_cli.algorithms.fem.elasticity.problem import (
    ElasticProblem,
    Material,
    Property,
    substitute_formulas,
)
from numeth_cli.algorithms.fem.elasticity.simulation import ElasticCase, TemperatureSource
from numeth_cli.algorithms.fem.heat.functionals import OutputDefinition
from numeth_cli.algorithms.fem.heat.implicit_solver import NewtonOptions
from numeth_cli.algorithms.fem.mesh.simplices import Mask
from numeth_cli.algorithms.fem.mesh.topology import find_columns
from numeth_cli.errors import SpecError, raise_spec_errors
from numeth_cli.formula import Formula, parse_formula
from numeth_cli.models.kinds.fem.spec.meshers import WarningCallback
from numeth_cli.models.kinds.fem.spec.problem import (
    ComponentsSpec,
    HeatSourceSpec,
    OutputSpec,
    ProblemSpec,
    collect_variable_names,
)
from numeth_cli.models.kinds.fem.spec.subdomains import NamedSubdomains
from numeth_cli.models.kinds.fem.spec.terms import (
    assign_boundary_facets,
    build_positive_term,
    is_zero,
    split_by_region,
)

_THERMAL_KEYS = ("thermal_expansion", "reference_temperature")


def bind_elastic_case(
    spec: ProblemSpec,
    subdomains: NamedSubdomains,
    values: Mapping[str, float],
    outputs: Mapping[str, OutputDefinition],
    warn: WarningCallback,
    heat: TemperatureSource | None,
) -> ElasticCase:
    raise_spec_errors(list(_find_inconsistencies(spec, subdomains.mesh.dim)))
    loads, supports = _build_boundary_terms(spec, subdomains, warn)
    loads += _build_body_forces(spec, subdomains)
    densities = [
        build_positive_term("mass", None, formula, key, cells)
        for key, cells, formula in split_by_region(spec.density, "density", subdomains)
        if spec.density is not None
    ]
    problem = ElasticProblem(
        subdomains.mesh,
        spec.degree,
        [*loads, *densities],
        supports,
        values,
        spec.quadrature_points,
        spec.axisymmetric,
        materials=_build_materials(spec, subdomains),
        is_plane_stress=spec.plane == "stress",
    )
    bound_outputs = {
        name: _bind_output(spec.outputs[name], output, subdomains, problem)
        for name, output in outputs.items()
    }
    is_static = not spec.modes or any(output.kind != "mass" for output in outputs.values())
    is_static |= bool(loads or spec.thermal_expansion) or not all(
        is_zero(s.value) for s in supports
    )
    if spec.modes:
        bound_outputs["frequencies"] = ElasticOutput("frequencies", ("modes",))
    return ElasticCase(
        problem,
        bound_outputs,
        None,
        NewtonOptions(),
        None,
        spec.solver,
        is_static,
        spec.modes or 0,
        heat,
        spec.remove_rigid_motion,
    )


def _find_inconsistencies(spec: ProblemSpec, dim: int) -> Iterator[SpecError]:
    if dim == 1:
        yield SpecError("elasticity needs a 2D or 3D mesh, but the mesh is 1D", "mesh")
    if dim == 2 and not (spec.plane or spec.axisymmetric):
        yield SpecError(
            "is missing; a 2D mesh needs `plane: stress` for a thin plate, `plane: strain` for a "
            "long prism, or `axisymmetric: true`",
            "plane",
        )
    if dim == 3 and spec.plane:
        yield SpecError("does not apply: the mesh is 3D; remove it", "plane")
    required = dict.fromkeys(("youngs_modulus", "poisson_ratio"), "elasticity")
    if spec.modes or any(output.mass for output in spec.outputs.values()):
        required["density"] = "`modes`" if spec.modes else "a `mass` output"
    if spec.thermal_expansion or spec.reference_temperature:
        required |= dict.fromkeys((*_THERMAL_KEYS, "temperature"), "thermal strain")
    elif spec.temperature and "u" not in collect_variable_names(spec):
        required |= dict.fromkeys(_THERMAL_KEYS, "`temperature`")
    for key, reason in required.items():
        if getattr(spec, key) is None:
            yield SpecError(f"is missing; {reason} needs it", key)
    if spec.modes and "frequencies" in spec.outputs:
        yield SpecError("`modes` gives an output of this name; rename it", "outputs.frequencies")
    for name, output in spec.outputs.items():
        if message := _check_quantity(output, spec, dim):
            yield SpecError(message, ("outputs", name, "of"))


def _check_quantity(output: OutputSpec, spec: ProblemSpec, dim: int) -> str | None:
    if output.of is None and not (output.force or output.mass):
        return "is missing; name a quantity, such as displacement_x, stress_xx or von_mises"
    if dim == 2 and output.of in ("displacement_z", "stress_xz", "stress_yz"):
        return f"{output.of} needs a 3D mesh"
    if output.of == "stress_hoop" and not spec.axisymmetric:
        return "stress_hoop needs `axisymmetric: true`"
    if output.of == "stress_zz" and spec.axisymmetric:
        return "is ambiguous in an axisymmetric problem; use stress_yy (axial) or stress_hoop"
    if output.of == "temperature" and spec.temperature is None:
        return "needs the key `temperature`"
    return None


def _intersect_masks(first: Mask | None, second: Mask | None) -> Mask | None:
    return second if first is None else first if second is None else first & second


def _build_materials(spec: ProblemSpec, subdomains: NamedSubdomains) -> list[Material]:
    """Return the common refinement of the properties' regions."""
    keys = ("youngs_modulus", "poisson_ratio", *_THERMAL_KEYS, "temperature")
    coefficients: dict[str, Any] = {k: v for k in keys if (v := getattr(spec, k)) is not None}
    if isinstance(spec.temperature, HeatSourceSpec):
        coefficients["temperature"] = parse_formula("u")
    pieces: list[tuple[Mask | None, dict[str, Property]]] = [(None, {})]
    for name, coefficient in coefficients.items():
        regions = split_by_region(coefficient, name, subdomains)
        pieces = [
            (cells, properties | {name: Property(formula, key)})
            for mask, properties in pieces
            for key, region, formula in regions
            if (cells := _intersect_masks(mask, region)) is None or cells.any()
        ]
    return [_build_material(cells, properties) for cells, properties in pieces]


def _build_material(cells: Mask | None, properties: dict[str, Property]) -> Material:
    temperature = strain = None
    reads_temperature = any(
        "u" in p.formula.names for k, p in properties.items() if k != "temperature"
    )
    if "temperature" in properties:
        temperature = properties["temperature"].formula
        properties = {
            name: replace(each, formula=substitute_formulas(each.formula, u=temperature))
            for name, each in properties.items()
        }
    if temperature and (expansion := properties.get("thermal_expansion")):
        reference = properties["reference_temperature"].formula
        formula = substitute_formulas(
            "a*(T - T0)", a=expansion.formula, T=temperature, T0=reference
        )
        strain = Property(formula, expansion.key)
    modulus, ratio = properties["youngs_modulus"], properties["poisson_ratio"]
    return Material(cells, modulus, ratio, strain, temperature, reads_temperature)


def _list_components(
    value: Formula | Sequence[Formula] | ComponentsSpec | None, dim: int, key: SpecKey
) -> list[tuple[int, Formula]]:
    if isinstance(value, ComponentsSpec):
        if dim == 2 and value.z:
            raise SpecError("the mesh has only x and y; remove it", (*key, "z"))
        return [(i, f) for i, axis in enumerate(AXES) if (f := getattr(value, axis)) is not None]
    formulas = [value] * dim if isinstance(value, Formula) else value or ()
    if value is not None and len(formulas) != dim:
        raise SpecError(f"a {dim}D mesh needs {dim} components, not {len(formulas)}", key)
    return list(enumerate(formulas))


def _build_body_forces(spec: ProblemSpec, subdomains: NamedSubdomains) -> Iterator[WeakFormTerm]:
    forces = {} if spec.body_force is None else spec.body_force
    for key, cells, force in split_by_region(forces, "body_force", subdomains, is_optional=True):
        for axis, f in _list_components(force, subdomains.mesh.dim, key):
            if not is_zero(f):
                yield WeakFormTerm("load", {None: f}, key, cells, form=ComponentLoad(axis))


def _build_boundary_terms(
    spec: ProblemSpec, subdomains: NamedSubdomains, warn: WarningCallback
) -> tuple[list[WeakFormTerm], list[DirichletCondition]]:
    mesh, loads, supports = subdomains.mesh, [], []
    for name, facets in assign_boundary_facets(spec, subdomains, warn).items():
        boundary, key = spec.boundaries[name], ("boundaries", name, "displacement")
        supports += [
            DirichletCondition(facets, formula, key, axis)
            for axis, formula in _list_components(boundary.displacement, mesh.dim, key)
        ]
        key = ("boundaries", name, "traction")
        loads += [
            WeakFormTerm("load", {None: formula}, key, facets=facets, form=ComponentLoad(axis))
            for axis, formula in _list_components(boundary.traction, mesh.dim, key)
            if not is_zero(formula)
        ]
        if (pressure := boundary.pressure) is not None:
            key = ("boundaries", name, "pressure")
            if (find_columns(mesh.exterior_facets, facets) < 0).any():
                message = "this boundary has interior facets, where inwards is undefined"
                raise SpecError(f"{message}; use traction", key)
            loads.append(
                WeakFormTerm("load", {None: pressure}, key, facets=facets, form=add_pressure_load)
            )
    if subdomains.axis is not None and subdomains.axis.size:
        supports.append(DirichletCondition(subdomains.axis, parse_formula("0"), ("axisymmetric",)))
    return loads, supports


def _bind_output(
    spec: OutputSpec, output: OutputDefinition, subdomains: NamedSubdomains, problem: ElasticProblem
) -> ElasticOutput:
    bound = ElasticOutput(**vars(output), quantity=spec.of or "")
    if spec.region is not None:
        region = subdomains.get_region(spec.region, (*output.key, "region"))
        return replace(bound, cells=_intersect_masks(output.cells, region))
    if output.kind == "mass":
        densities = (term for term in problem.terms if term.role == "mass")
        terms = [
            replace(t, role="load", cells=_intersect_masks(t.cells, output.cells))
            for t in densities
        ]
        return replace(bound, density=[t for t in terms if t.cells is None or t.cells.any()])
    if output.kind == "force":
        assert output.facets is not None
        if not np.any(find_columns(problem.dirichlet_facets, output.facets) >= 0):
            message = f"{spec.force!r} has no `displacement` condition, so it is not a support"
            raise SpecError(message, (*output.key, "force"))
    return bound
