"""Conversion of a linear 1D `HeatProblem` to coefficient functions and end conditions."""

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import evaluate_at_points
from numeth_cli.algorithms.fem.core.terms import TermRole
from numeth_cli.algorithms.fem.heat.problem import HeatProblem
from numeth_cli.algorithms.fem.weighted_residuals import EndCondition, Function, Rod
from numeth_cli.arrays import Vector
from numeth_cli.errors import SpecError


def build_interval_problem(problem: HeatProblem) -> Rod:
    if nonlinear := [term for term in problem.terms if "u" in term.names]:
        raise SpecError("depends on u, but fem mwr is linear; use fem solve", nonlinear[0].key)
    nodes = problem.mesh.points[0]
    conductivity = _build_coefficient(problem, "stiffness")
    left = _build_end_condition(problem, 0, conductivity)
    right = _build_end_condition(problem, nodes.size - 1, conductivity)
    return Rod(
        float(nodes[0]),
        float(nodes[-1]),
        conductivity,
        _build_coefficient(problem, "stiffness", is_derivative=True),
        _build_coefficient(problem, "reaction"),
        _build_coefficient(problem, "load"),
        (left, right),
    )


def _build_coefficient(
    problem: HeatProblem, role: TermRole, *, is_derivative: bool = False
) -> Function:
    nodes, values = problem.mesh.points[0], problem.parameters

    def evaluate(x: Vector) -> Vector:
        total, cells = np.zeros(x.size), np.clip(np.searchsorted(nodes, x) - 1, 0, nodes.size - 2)
        for term in (term for term in problem.terms if term.role == role and term.facets is None):
            inside = slice(None) if term.cells is None else term.cells[cells]
            (formula,) = term.entries.values()
            if is_derivative:
                _, partials = formula.evaluate_partials({**values, "x": x[inside]}, ["x"])
                total[inside] += partials["x"]
            else:
                total[inside] += evaluate_at_points(formula, x[None, inside], values, term.key)
        return total

    return evaluate


def _build_end_condition(problem: HeatProblem, vertex: int, conductivity: Function) -> EndCondition:
    point, values = problem.mesh.points[:, [vertex]], problem.parameters
    for condition in problem.dirichlet_conditions:
        if vertex in condition.facets:
            (value,) = evaluate_at_points(condition.value, point, values, condition.key)
            return EndCondition(1.0, 0.0, float(value))
    totals = {"reaction": 0.0, "load": 0.0}
    for term in problem.terms:
        if term.facets is not None and vertex in term.facets:
            (value,) = evaluate_at_points(term.entries[None], point, values, term.key)
            totals[term.role] += float(value)
    return EndCondition(totals["reaction"], float(conductivity(point[0])[0]), totals["load"])
