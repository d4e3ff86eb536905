"""Conversion of a spec, a mesh and parameter values to a `SimulationCase`."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.core.terms import AXES, SpecKey
from numeth_cli.algorithms.fem.heat.functionals import OutputDefinition
from numeth_cli.algorithms.fem.heat.implicit_solver import NewtonOptions
from numeth_cli.algorithms.fem.heat.problem import HeatProblem
from numeth_cli.algorithms.fem.heat.schedule import (
    TimeSchedule,
    evaluate_output_times,
    extract_switches,
)
from numeth_cli.algorithms.fem.heat.simulation import SimulationCase
from numeth_cli.algorithms.fem.heat.system import create_rigid_mode_error
from numeth_cli.algorithms.fem.mesh.point_location import locate_points
from numeth_cli.algorithms.fem.mesh.simplices import Mesh
from numeth_cli.errors import SpecError, raise_spec_errors
from numeth_cli.formula import Formula, parse_formula
from numeth_cli.formula.tree import Call, iter_nodes
from numeth_cli.models.kinds.fem.spec.meshers import (
    Mesher,
    WarningCallback,
    create_mesher,
    evaluate_scalar,
)
from numeth_cli.models.kinds.fem.spec.problem import (
    SOLID_COEFFICIENTS,
    EquationSpec,
    HeatSourceSpec,
    OutputSpec,
    ProblemSpec,
    iter_formulas,
)
from numeth_cli.models.kinds.fem.spec.solve import SolveSpec
from numeth_cli.models.kinds.fem.spec.subdomains import NamedSubdomains
from numeth_cli.models.kinds.fem.spec.terms import build_boundary_terms, build_volume_terms
from numeth_cli.text_format import pluralize

if TYPE_CHECKING:
    from numeth_cli.algorithms.fem.elasticity.simulation import TemperatureSource

_COEFFICIENTS = ("conductivity", "reaction", "source", "capacity", *SOLID_COEFFICIENTS)
_MAX_MEASURE_ERROR = 0.2  # a heated selection whose volume or area errs more is rejected
_MAX_SILENT_AREA_ERROR = 0.02  # a `where` boundary whose area errs more gets a warning
_MAX_CHECKED_CELLS = 3_000_000  # above this, the cut-cell check is too slow
_RADIATION_INITIAL_KELVIN = 300  # the radiation Jacobian vanishes at absolute zero


def evaluate_parameters(spec: EquationSpec, overrides: Mapping[str, float]) -> dict[str, float]:
    values: dict[str, float] = {}
    for name, formula in spec.parameters.items():
        key = ("parameters", name)
        values[name] = (
            overrides[name] if name in overrides else evaluate_scalar(formula, values, key)
        )
    return values


def check_names(spec: EquationSpec, dim: int, columns: Collection[str] = ()) -> None:
    """Raise one SpecError for all formulas that use undefined variables or vectors."""
    errors, order = [], list(spec.parameters)
    time = ["t"] if getattr(spec, "time", None) else []
    for key, formula in iter_formulas(spec):
        allowed = order[: order.index(key[1])] if key[0] == "parameters" else order.copy()
        allowed += _list_allowed_variables(key, AXES[:dim], time)
        if spec.is_elastic and "u" in allowed and not _can_read_temperature(spec, key):
            allowed.remove("u")
        allowed += columns if key[0] == "outputs" else ()
        unavailable = sorted(formula.names.intersection((*AXES, "t", "u")).difference(allowed))
        try:
            if unavailable:
                hint = _describe_unavailable_variable(unavailable[0], dim, time)
                if spec.is_elastic and unavailable[0] in ("t", "u"):
                    hint = (
                        "elasticity is static, and only material properties read `temperature` as u"
                    )
                raise SpecError(f"{unavailable[0]} has no value here; {hint}", key)
            formula.check_shape(dict.fromkeys(allowed, ()), key)
            calls = (node for node in iter_nodes(formula.tree) if isinstance(node, Call))
            if any(call.function == "linspace" for call in calls):
                raise SpecError("a finite-element formula must be scalar; remove linspace", key)
        except SpecError as error:
            errors.append(error)
    raise_spec_errors(errors)


def _can_read_temperature(spec: EquationSpec, key: SpecKey) -> bool:
    properties = ("youngs_modulus", "poisson_ratio", "thermal_expansion")
    return key[0] in properties and getattr(spec, "temperature", None) is not None


def _list_allowed_variables(key: SpecKey, axes: tuple[str, ...], time: list[str]) -> list[str]:
    """Return those of x, y, z, t and u that the formula at `key` may use."""
    is_selector = key[0] == "regions" or key[::2] == ("boundaries", "where")
    if is_selector or key[-1] in ("initial", "thickness"):
        return [*axes]
    if key[0] == "exact" or key[::2] == ("boundaries", "dirichlet"):
        return [*axes, *time]
    return [*axes, *time, "u"] if key[0] in (*_COEFFICIENTS, "boundaries") else []


def _describe_unavailable_variable(name: str, dim: int, time: list[str]) -> str:
    if name in AXES[dim:]:
        return f"the mesh has only {' and '.join(AXES[:dim])}"
    return "add a time block" if name == "t" and not time else "use numbers and parameters"


def bind_problem(
    spec: EquationSpec,
    subdomains: NamedSubdomains,
    values: Mapping[str, float],
    warn: WarningCallback,
) -> HeatProblem:
    problem_spec = spec if isinstance(spec, ProblemSpec) else None
    capacity = problem_spec.capacity if problem_spec and problem_spec.time else None
    natural, dirichlet = build_boundary_terms(spec, subdomains, warn, is_steady=capacity is None)
    terms = [*build_volume_terms(spec, capacity, subdomains), *natural]
    constrains_nullspace = (
        t.role in ("mass", "reaction") or (t.role == "load" and "u" in t.names) for t in terms
    )
    if not dirichlet and not any(constrains_nullspace):
        raise create_rigid_mode_error()
    degree, gauss_points = (
        (problem_spec.degree, problem_spec.quadrature_points) if problem_spec else (2, None)
    )
    return HeatProblem(
        subdomains.mesh, degree, terms, dirichlet, values, gauss_points, subdomains.axis is not None
    )


def bind_output(
    spec: OutputSpec, subdomains: NamedSubdomains, key: SpecKey, *, is_transient: bool
) -> OutputDefinition:
    if not is_transient and (spec.time or spec.over_time):
        name = "time" if spec.time else "over_time"
        raise SpecError("does not apply: it needs a time block; remove it", (*key, name))
    time, dim = spec.time or (), subdomains.mesh.dim
    if spec.point is not None:
        if len(spec.point) != dim:
            message = f"the mesh needs {pluralize(dim, 'coordinate')}, not {len(spec.point)}"
            raise SpecError(message, (*key, "point"))
        return OutputDefinition("point", key, point=spec.point, time=time, over_time=spec.over_time)
    if spec.inflow is not None:
        facets = subdomains.get_boundary(spec.inflow, (*key, "inflow"))
        return OutputDefinition("inflow", key, facets=facets, time=time, over_time=spec.over_time)
    if spec.force is not None:
        return OutputDefinition(
            "force", key, facets=subdomains.get_boundary(spec.force, (*key, "force"))
        )
    if spec.mass is not None:
        return OutputDefinition("mass", key, subdomains.get_region(spec.mass, (*key, "mass")))
    kind = next(k for k in ("min", "max", "mean", "integral") if getattr(spec, k) is not None)
    cells, selected_facets = subdomains.resolve_subdomain(getattr(spec, kind), (*key, kind))
    if selected_facets is not None and kind in ("mean", "integral"):
        selected_facets = subdomains.exclude_axis(selected_facets, (*key, kind))
    return OutputDefinition(kind, key, cells, selected_facets, time=time, over_time=spec.over_time)  # type: ignore[arg-type]


def bind_case(
    spec: ProblemSpec,
    subdomains: NamedSubdomains,
    values: Mapping[str, float],
    warn: WarningCallback,
    heat: TemperatureSource | None = None,
) -> SimulationCase:
    if spec.is_elastic:
        from numeth_cli.models.kinds.fem.spec.solids import bind_elastic_case

        outputs = {
            name: bind_output(output, subdomains, ("outputs", name), is_transient=False)
            for name, output in spec.outputs.items()
        }
        return bind_elastic_case(spec, subdomains, values, outputs, warn, heat)
    problem, time = bind_problem(spec, subdomains, values, warn), spec.time
    outputs = {
        name: bind_output(output, subdomains, ("outputs", name), is_transient=time is not None)
        for name, output in spec.outputs.items()
    }
    schedule = None
    if time is not None:
        formulas = [formula for term in problem.terms for formula in term.entries.values()]
        formulas += [condition.value for condition in problem.dirichlet_conditions]
        switches = extract_switches(formulas)
        schedule = TimeSchedule(time.end, time.step, time.initial, time.scheme, switches)
    newton = NewtonOptions(spec.nonlinear.tolerance, spec.nonlinear.max_iterations)
    guess = spec.nonlinear.initial or (
        None if problem.dirichlet_conditions else _build_initial_guess(spec)
    )
    return SimulationCase(problem, outputs, schedule, newton, guess, spec.solver)


def _build_initial_guess(spec: ProblemSpec) -> Formula:
    """Return the highest ambient temperature, as the initial iterate of Newton's method."""
    boundaries = spec.boundaries.values()
    ambients = [side.ambient for b in boundaries for side in (b.robin, b.radiation) if side]
    levels = [ambient.text for ambient in ambients if "u" not in ambient.names]
    radiations = [b.radiation for b in boundaries if b.radiation]
    levels += [repr(each.absolute_zero + _RADIATION_INITIAL_KELVIN) for each in radiations]
    text = f"max({', '.join(levels)})" if len(levels) > 1 else next(iter(levels), "0")
    return parse_formula(text)


def warn_of_cut_cells(
    spec: EquationSpec, subdomains: NamedSubdomains, values: VariableValues, warn: WarningCallback
) -> None:
    maps = [getattr(spec, name, None) for name in _COEFFICIENTS]
    used = [name for name in spec.regions if any(isinstance(m, dict) and name in m for m in maps)]
    if subdomains.mesh.n_cells > _MAX_CHECKED_CELLS:
        return
    cut = [name for name in used if subdomains.has_cut_cells(name, spec.regions[name], values)]
    for name in cut:
        loads = getattr(spec, "body_force", None) or spec.source
        if isinstance(loads, dict) and name in loads:
            ratio = subdomains.compute_volume_ratio(name, spec.regions[name], values)
            _require_measure(spec, ratio, "volume", ("regions", name))
    if cut:
        warn(
            f"the edge of {', '.join(cut)} cuts through cells, each of which is assigned by its "
            "midpoint; put a breakpoint, an inclusion or a layer there"
        )
    for name, boundary in spec.boundaries.items():
        if boundary.where is not None:
            ratio = subdomains.compute_area_ratio(name, boundary.where, values)
            if boundary.has_condition and not boundary.is_essential:
                _require_measure(spec, ratio, "area", ("boundaries", name, "where"))
            if abs(ratio - 1) > _MAX_SILENT_AREA_ERROR:
                warn(
                    f"the edge of {name} cuts through facets, so its area is about {ratio:.0%} "
                    "of that where its formula holds; put a breakpoint or a corner there"
                )


def _require_measure(spec: EquationSpec, ratio: float, measure: str, key: SpecKey) -> None:
    """Reject a heated selection whose meshed volume or area would deliver the wrong power."""
    if abs(ratio - 1) > _MAX_MEASURE_ERROR and not getattr(spec, "adapt", None):
        total, density = "heat through", "source or the flux"
        if spec.is_elastic:
            total, density = "force on", "load"
        raise SpecError(
            f"on this mesh it has about {ratio:.0%} of the {measure} where its formula holds, so "
            f"the {total} it would be wrong. Put breakpoints at its edges, refine the mesh, "
            f"or write the {density} as where(condition, value, 0)",
            key,
        )


class CaseBuilder:
    """A validated spec at its nominal parameters, which builds a case on any mesh."""

    def __init__(
        self,
        spec: SolveSpec,
        warn: WarningCallback,
        columns: Collection[str] = (),
        mesher: Mesher | None = None,
        varying: frozenset[str] = frozenset(),
    ) -> None:
        self.spec = spec
        self.mesher: Mesher = mesher or create_mesher(spec.mesh, spec.degree, warn)
        self.mesher.check_problem(spec)
        check_names(spec, self.mesher.dim, columns)
        self.values = evaluate_parameters(spec, {})
        self.heat: TemperatureSource | None = None
        if isinstance(spec.temperature, HeatSourceSpec):
            from numeth_cli.models.kinds.fem.heat_coupling import HeatCoupling

            self.heat = HeatCoupling(spec, self.mesher.dim, self.values, varying, warn)

    def build_case(self, mesh: Mesh, warn: WarningCallback = lambda _: None) -> SimulationCase:
        subdomains = NamedSubdomains.from_spec(self.spec, mesh, self.values)
        return bind_case(self.spec, subdomains, self.values, warn, self.heat)

    def build_initial_case(self, warn: WarningCallback) -> SimulationCase:
        """Return the case on the spec's own mesh, after every check that needs no solve."""
        build = self.mesher.build_adaptable_mesh if self.spec.adapt else self.mesher.build_mesh
        subdomains = NamedSubdomains.from_spec(self.spec, build(self.values), self.values)
        warn_of_cut_cells(self.spec, subdomains, self.values, warn)
        case = bind_case(self.spec, subdomains, self.values, warn, self.heat)
        for output in case.outputs.values():
            if output.point:
                point = np.array([[float(formula(self.values))] for formula in output.point])
                locate_points(subdomains.mesh, point, (*output.key, "point"))
            if case.schedule:
                end = case.schedule.evaluate_time_span(self.values)[0]
                evaluate_output_times(output, self.values, end)
        return case
