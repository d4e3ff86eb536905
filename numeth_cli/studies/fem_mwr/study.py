"""`fem mwr`: the method of weighted residuals on an interval, with global trial functions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import evaluate_at_points
from numeth_cli.algorithms.fem.core.quadrature import build_gauss_rule
from numeth_cli.algorithms.fem.heat.functionals import OutputDefinition
from numeth_cli.algorithms.fem.heat.implicit_solver import NewtonOptions
from numeth_cli.algorithms.fem.heat.problem import HeatProblem
from numeth_cli.algorithms.fem.heat.simulation import Simulation, SimulationCase
from numeth_cli.algorithms.fem.mesh.point_location import locate_points
from numeth_cli.algorithms.fem.weighted_residuals import (
    Rod,
    TrialFunctions,
    WeightedResidualSolution,
    solve_weighted_residuals,
)
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.errors import SpecError
from numeth_cli.models.kinds.fem.spec.binding import (
    bind_output,
    bind_problem,
    check_names,
    evaluate_parameters,
)
from numeth_cli.models.kinds.fem.spec.meshers import GridMesher
from numeth_cli.models.kinds.fem.spec.subdomains import NamedSubdomains
from numeth_cli.results import Answer, Result
from numeth_cli.studies.common.fem.report import format_outputs_headline, serialize_outputs
from numeth_cli.studies.fem_mwr.figures import build_solution_figure
from numeth_cli.studies.fem_mwr.report import build_tables
from numeth_cli.studies.fem_mwr.rod import build_interval_problem
from numeth_cli.studies.fem_mwr.spec import WeightedResidualSpec
from numeth_cli.studies.study import Context, Study

_MIN_PANEL_COUNT = 1024  # for the quadrature, and for the finite-element reference solution
_RULE = build_gauss_rule(1, 6)
_MAX_CONDITION_NUMBER = 1e13  # above this, under three digits of the coefficients are significant
_MAX_RELATIVE_DIFFERENCE = 0.1  # from the reference, relative to its range, without a warning
_NEGLIGIBLE_RATIO = 1e-6  # smaller relative differences count as equality


@dataclass(frozen=True)
class WeightedResidualPlan:
    rod: Rod
    reference: SimulationCase


def prepare(spec: WeightedResidualSpec, context: Context) -> WeightedResidualPlan:
    check_names(spec, 1)
    values, mesher = evaluate_parameters(spec, {}), GridMesher(spec.mesh, 2, default_cells=1)
    halvings = max(0, int(np.ceil(np.log2(_MIN_PANEL_COUNT / mesher.build_mesh(values).n_cells))))
    subdomains = NamedSubdomains.from_spec(spec, mesher.build_mesh(values, halvings), values)
    problem = bind_problem(spec, subdomains, values, context.add_warning)
    outputs = {
        name: bind_output(output, subdomains, ("outputs", name), is_transient=False)
        for name, output in spec.outputs.items()
    }
    rod = build_interval_problem(problem)
    for output in outputs.values():
        if output.point:
            point = np.array([[output.point[0](values)]])
            locate_points(subdomains.mesh, point, (*output.key, "point"))
    for x in spec.collocation_points or ():
        if not rod.start <= x <= rod.end:
            raise SpecError(f"{x:g} is outside [{rod.start:g}, {rod.end:g}]", "collocation_points")
    if spec.weighting != "galerkin" and _has_conductivity_jump(rod, problem):
        message = f"the conductivity jumps, but {spec.weighting} uses the strong form; use galerkin"
        raise SpecError(message, "weighting")
    reference = SimulationCase(problem, outputs, None, NewtonOptions(), None, "direct")
    return WeightedResidualPlan(rod, reference)


def _build_panel_quadrature(problem: HeatProblem) -> tuple[Matrix, Matrix]:
    """Return Gauss points and weights, each of shape (panel, point)."""
    nodes = problem.mesh.points[0]
    widths = np.diff(nodes)[:, None]
    return nodes[:-1, None] + widths * _RULE.points[:, 1], widths * _RULE.weights


def _has_conductivity_jump(rod: Rod, problem: HeatProblem) -> bool:
    """Return whether k changes between adjacent points by more than its derivative allows."""
    x = np.sort(_build_panel_quadrature(problem)[0].ravel())
    k, slope = rod.conductivity(x), np.abs(rod.conductivity_derivative(x))
    max_smooth_change = 2 * np.maximum(slope[1:], slope[:-1]) * np.diff(x)
    return bool((np.abs(np.diff(k)) > max_smooth_change + _NEGLIGIBLE_RATIO * np.abs(k[1:])).any())


def run(spec: WeightedResidualSpec, plan: WeightedResidualPlan, context: Context) -> Result:
    problem, simulation = plan.reference.problem, Simulation(plan.reference)
    reference = simulation.run()  # first, as it rejects unphysical coefficients
    trial = TrialFunctions(plan.rod, spec.basis, spec.terms)
    x, weights = (part.ravel() for part in _build_panel_quadrature(problem))
    points = np.empty(0)
    if spec.weighting == "collocation":
        points = np.array(spec.collocation_points or trial.compute_collocation_points())
    rule = (points, np.ones(points.size)) if points.size else (x, weights)
    solution = solve_weighted_residuals(trial, spec.weighting, *rule)

    order = np.argsort(simulation.system.space.nodes[0])
    nodes, nodal = simulation.system.space.nodes[0, order], reference.state.u[order]
    u = solution.evaluate(nodes)[0]
    outputs = {
        name: _evaluate_output(output, solution, problem)
        for name, output in plan.reference.outputs.items()
    }
    values: dict[str, Any] = {
        "outputs": outputs,
        "coefficients": solution.coefficients,
        "residual_norm": float(np.sqrt(weights @ solution.compute_residual(x) ** 2)),
        "condition_number": solution.condition_number,
        "finite_elements": {
            "outputs": serialize_outputs(reference.outputs),
            "difference": float(np.abs(u - nodal).max()),
        },
    }
    if points.size:
        values["collocation_points"] = points
    if spec.exact is not None:
        exact, slopes = spec.exact.evaluate_partials({**problem.parameters, "x": x}, ["x"])
        differences = solution.evaluate(x)[:2] - np.broadcast_arrays(exact, slopes["x"])
        l2, h1 = np.sqrt(differences**2 @ weights)
        nodal = evaluate_at_points(spec.exact, nodes[None], problem.parameters, ("exact",))
        values["errors"] = {"l2": l2, "h1": h1, "max": np.abs(u - nodal).max()}

    label = "the exact solution" if spec.exact else "a fine finite-element solution"
    difference = float(np.abs(u - nodal).max())
    noise = _NEGLIGIBLE_RATIO * np.abs(nodal).max()
    if difference > max(_MAX_RELATIVE_DIFFERENCE * np.ptp(nodal), noise):
        context.add_warning(f"the approximation is far from {label}; use more terms")
    failure = None
    if solution.condition_number > _MAX_CONDITION_NUMBER:
        failure = (
            f"the weighted-residual system is singular (condition number "
            f"{solution.condition_number:.2g}); choose other collocation points"
        )
    residual = solution.compute_residual(np.clip(nodes, x.min(), x.max()))
    comparison = f"It differs from {label} by at most {difference:.2g}."
    return Result(
        values,
        [format_outputs_headline(outputs, u), comparison],
        build_tables(spec, values),
        [build_solution_figure(nodes, u, nodal, residual, points, label)],
        {"solution.csv": {"x": nodes, "u": u, "residual": residual}},
        [Answer("outputs", atol=1e-9 * float(np.abs(u).max()))],
        failure,
    )


def _evaluate_output(
    output: OutputDefinition, solution: WeightedResidualSolution, problem: HeatProblem
) -> float:
    nodes = problem.mesh.points[0]
    weights: Vector
    if output.kind == "point":
        return float(solution.evaluate(np.array([output.point[0](problem.parameters)]))[0, 0])
    if output.facets is not None:
        x, weights = nodes[output.facets[0]], np.ones(output.facets.size)
    else:
        cells = slice(None) if output.cells is None else output.cells
        x, weights = (part[cells].ravel() for part in _build_panel_quadrature(problem))
        ends = nodes[problem.mesh.cells[:, cells]].ravel()
        x, weights = np.append(x, ends), np.pad(weights, (0, ends.size))
    u, slope, _ = solution.evaluate(x)
    if output.kind == "inflow":
        return float(np.where(x == nodes[0], -1, 1) @ (solution.trial.rod.conductivity(x) * slope))
    total = weights @ u
    statistics = {"min": u.min(), "max": u.max(), "integral": total, "mean": total / weights.sum()}
    return float(statistics[output.kind])


STUDY = Study(WeightedResidualSpec, prepare, run)
