"""Discretisation-error warnings for the points at which a study evaluated a finite-element model.

An error estimate costs about one solve, so only a few points are solved again. That happens in the
study's process, whether the values came from workers, a journal or the reduced basis.
"""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from numeth_cli.arrays import Vector
from numeth_cli.errors import NumethError
from numeth_cli.formula import parse_formula
from numeth_cli.models.kinds.fem.parametric import ParametricProblem
from numeth_cli.models.kinds.fem.solve import SolvePlan, solve_plan
from numeth_cli.models.kinds.fem.spec.problem import collect_variable_names

_EVALUATIONS_PER_CHECK = 20  # limits the checks to a small fraction of a study's cost
_NEGLIGIBLE_DOF_COUNT = 20_000  # checks up to this total of unknowns are always run
_TRANSIENT_COST = 30  # of a transient, in steady solves


class ExtremePoints:
    """The last point seen, and those with the smallest and the largest value of each parameter."""

    def __init__(self) -> None:
        self.count = 0
        self._points: dict[str, Vector] = {}

    def add_points(self, points: Mapping[str, Vector], count: int) -> None:
        self.count += count
        if count and points:
            table = np.array([np.append(self._points.get(k, []), x) for k, x in points.items()])
            extremes = np.column_stack([table.argmin(axis=1), table.argmax(axis=1)])
            self._points = dict(zip(points, table[:, np.append(-1, extremes)], strict=True))

    def to_list(self) -> list[dict[str, float]]:
        rows = dict.fromkeys(zip(*(x.tolist() for x in self._points.values()), strict=True))
        return [dict(zip(self._points, row, strict=True)) for row in rows] or [{}]


def collect_warnings(
    problem: ParametricProblem, points: ExtremePoints, *, has_error_estimate: bool
) -> Iterator[str]:
    """Yield each kind of warning once, with the first point that gives it.

    With `has_error_estimate` the intervals already include these errors, so only small problems
    are checked.
    """
    cost = problem.dof_count * (_TRANSIENT_COST if problem.spec.time else 1)
    max_check_count = max(1, points.count // _EVALUATIONS_PER_CHECK, _NEGLIGIBLE_DOF_COUNT / cost)
    if has_error_estimate and cost * len(points.to_list()) > _NEGLIGIBLE_DOF_COUNT:
        return
    seen = {_strip_numbers(text) for text in problem.nominal_warnings}
    for point in points.to_list()[: int(max_check_count)] if points.count else ():
        point_text = ", ".join(f"{name} = {value:.6g}" for name, value in point.items())
        for text in _solve_for_warnings(problem, point):
            if (kind := _strip_numbers(text)) not in seen:
                seen.add(kind)
                yield f"fem solve{f' at {point_text}' if point_text else ''}: {text}"


def _strip_numbers(text: str) -> str:
    return re.sub(r"\b\d[\d.e+-]*", "", text)


def _solve_for_warnings(problem: ParametricProblem, point: Mapping[str, float]) -> list[str]:
    spec = problem.spec
    columns = set(problem.columns) - spec.parameters.keys()
    parameters = spec.parameters | {k: parse_formula(repr(value)) for k, value in point.items()}
    outputs = {
        k: out for k, out in spec.outputs.items() if not collect_variable_names(out) & columns
    }
    spec = spec.model_copy(update={"parameters": parameters, "outputs": outputs})
    warnings: list[str] = []
    try:
        plan = SolvePlan.from_spec(spec, warnings.append, problem.builder.mesher)
        solve_plan(plan, warnings.append)
    except NumethError as error:
        warnings.append(f"its error could not be estimated: {error}")
    return warnings
