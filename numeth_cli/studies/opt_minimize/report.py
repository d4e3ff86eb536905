"""The result of `opt minimize`: values, tables and files."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from numeth_cli.algorithms.optimization.problem import TerminationReason
from numeth_cli.arrays import Array, Matrix, select_spaced_indices
from numeth_cli.results.digits import format_interval, format_value
from numeth_cli.results.result import Answer, Columns, Result, Table
from numeth_cli.studies.opt_minimize.figures import build_figures
from numeth_cli.studies.opt_minimize.solution import MinimizeResult
from numeth_cli.studies.opt_minimize.termination_messages import (
    format_failure,
    format_headline,
    iter_warnings,
)
from numeth_cli.studies.opt_minimize.uncertain.sampling import SampledResponses

_MAX_LOCAL_OPTIMA = 8
_MAX_PATH_CELLS = 1_000_000


def build_report(result: MinimizeResult, warn: Callable[[str], object]) -> Result:
    for text in iter_warnings(result):
        warn(text)
    return Result(
        values=_build_result_values(result),
        headline=format_headline(result),
        tables=list(_build_tables(result)) if result.is_defined else [],
        figures=list(build_figures(result)) if result.is_defined else [],
        files=_build_output_files(result),
        answers=_build_answers(result),
        failure=format_failure(result),
    )


def _build_result_values(result: MinimizeResult) -> dict[str, Any]:
    plan, problem, solution = result.plan, result.problem, result.solution
    names = [objective.name for objective in plan.goals.objectives]
    values: dict[str, Any] = {
        "method": plan.method,
        "search": "global" if solution.is_global else "local",
        "stop": result.termination.value,
        "converged": format_failure(result) is None,
        **(
            {"objective": result.objectives[0]}
            if len(names) == 1
            else {"objectives": dict(zip(names, result.objectives, strict=True))}
        ),
        "optimum": plan.variables.describe_design(result.x),
        "outputs": {name: y[..., 0].tolist() for name, y in result.outputs.items()},
        "iterations": max(len(problem.history) - 1, 0),
        "gradient": "exact"
        if problem.exact_jacobian
        else problem.scheme.replace("auto", "forward"),
        "gradient_evaluations": problem.gradient_evaluations,
        "optimality": solution.kkt.optimality if solution.kkt else None,
        "max_violation": float(result.compute_max_violation(solution.optimum.values)),
        "constraints": result.constraints,
        "active": [state.name for state in result.constraints if state.active],
        "bounds": result.active_bounds,
    }
    if plan.method == "bayesian":
        values["gradient"] = None
    if optima := _list_local_optima(result):
        values["local_optima"] = optima
    if solution.front is not None:
        front = zip(solution.front.x, result.extract_objectives(solution.front.values), strict=True)
        members: list[dict[str, Any]] = [
            {
                "objectives": dict(zip(names, f, strict=True)),
                "optimum": plan.variables.describe_design(x),
            }
            for x, f in front
        ]
        for member, check in zip(members, result.front_checks or (), strict=False):
            member["check"] = check
        values["front"] = members
    if result.emulator is not None:
        from numeth_cli.studies.common.emulation.report import summarize_emulator

        values["surrogate"] = summarize_emulator(result.emulator)
    if isinstance(result.responses, SampledResponses):
        values["designs"], values["samples"] = problem.evaluations, len(result.responses.draws)
        values["estimator"] = "polynomial" if result.responses.expansion else "sample"
        values["check"] = None
    if result.verification is not None:
        values["check"] = result.verification
        if len(names) == 1:
            values["objective_std_error"] = result.objective_std_error
    return values


def _list_local_optima(result: MinimizeResult) -> list[dict[str, Any]]:
    if result.problem.domain.is_integer.any():
        return []
    return [
        {
            "objective": float(result.extract_objectives(optimum.result.values)[0]),
            "optimum": result.plan.variables.describe_design(optimum.result.x),
            "hits": optimum.hit_count,
        }
        for optimum in result.solution.optima
        if optimum.result.termination is TerminationReason.CONVERGED
    ][:_MAX_LOCAL_OPTIMA]


def _build_answers(result: MinimizeResult) -> list[Answer]:
    """Return the values that a rerun compares; a converged search gets a tighter tolerance."""
    is_precise = (
        result.termination in (TerminationReason.CONVERGED, TerminationReason.ENUMERATED)
        and result.verification is None
    )
    accuracy = max(1e-6, 100 * result.problem.noise) if is_precise else 2e-2
    if result.solution.front is not None:
        span = np.ptp(result.extract_objectives(result.solution.front.values), axis=0).max()
        return [Answer("objectives", atol=1e-6 * span, sampling_atol=0.1 * span)]
    return [Answer("objective", rtol=accuracy, atol=accuracy / 100)]


def _build_tables(result: MinimizeResult) -> Iterator[Table]:
    plan, solution = result.plan, result.solution
    columns = plan.variables.to_table(result.x[None])
    title = "Compromise design" if solution.front else "Optimum"
    title = title if format_failure(result) is None else "Best point"
    if bounds := result.active_bounds:
        bound_cells = [list(bounds.get(name, {"": "", " ": ""}).values()) for name in columns]
        rows = [
            [name, y[0], *cells]
            for (name, y), cells in zip(columns.items(), bound_cells, strict=True)
        ]
        yield Table(title, ["variable", "value", "at bound", "multiplier"], rows)
    else:
        yield Table(title, ["variable", "value"], [[name, y[0]] for name, y in columns.items()])
    if solution.front is not None:
        front = _build_design_columns(result, solution.front.x, solution.front.values)
        row_indices = select_spaced_indices(len(solution.front.x), 9)
        column_names = list(front)[: max(5, len(plan.goals.objectives))]
        rows = [[front[name][i] for name in column_names] for i in row_indices]
        note = "pareto.csv has every point and variable."
        if result.emulator is not None:
            note += " The values are the surrogate's predictions, not runs of the model."
        yield Table("Pareto front", column_names, rows, note)
    if result.constraints:
        yield _build_constraints_table(result)
    if (verification := result.verification) and not plan.uncertainty:
        estimates = zip(plan.goals.objectives, verification.objectives, strict=True)
        rows = [[goal.name, e, format_interval(e)] for goal, e in estimates]
        yield Table("True objective at this design", ["objective", "estimate", "interval"], rows)
    elif verification:
        rows = [[name, e, format_interval(e)] for name, e in verification.statistics.items()]
        title = f"Validation on {format_value(verification.samples)} independent draws"
        caption = (
            f"The model ran on an importance subsample of {format_value(verification.runs)}, "
            "which corrects the polynomial surrogate's prediction of the rest."
        ) * (verification.runs < verification.samples)
        yield Table(title, ["statistic", "estimate", "interval"], rows, caption)
    if result.emulator is not None:
        from numeth_cli.studies.common.emulation.report import build_emulator_table

        yield build_emulator_table(result.emulator)
    if scalars := [[name, y.item()] for name, y in result.outputs.items() if y.size == 1]:
        yield Table("Outputs at this design", ["output", "value"], scalars)
    if len(optima := _list_local_optima(result)) > 1:
        shapes = plan.variables.space.shapes
        column_names = [name for name in plan.variables.input_names if not shapes[name]][:4]
        rows = [
            [o["objective"], *(o["optimum"][n] for n in column_names), o["hits"]] for o in optima
        ]
        yield Table("Best local optima", ["objective", *column_names, "searches"], rows[:5])


def _build_constraints_table(result: MinimizeResult) -> Table:
    states, verification = result.constraints, result.verification
    values = (
        [c.left for c in verification.constraints] if verification else [c.value for c in states]
    )
    problem = result.problem
    violations = problem.compute_violations(result.solution.optimum.values)
    violated = violations > problem.feasibility_tolerance * problem.constraint_scales
    rows = [
        [
            state.name,
            value,
            f"{state.relation} {format_value(state.limit)}",
            "violated" if is_violated else "active" if state.active else "slack",
            state.multiplier if state.active else "",
        ]
        for state, value, is_violated in zip(states, values, violated, strict=True)
    ]
    columns = ["constraint", "value", "limit", "state", "multiplier"]
    if result.solution.kkt is None:
        return Table("Constraints", columns[:-1], [row[:-1] for row in rows])
    caption = "A multiplier is the objective's improvement per unit relaxation of the limit."
    return Table("Constraints", columns, rows, caption)


def _build_output_files(result: MinimizeResult) -> dict[str, Columns]:
    problem, front = result.problem, result.solution.front
    files: dict[str, Columns] = {}
    if front is not None:
        columns = _build_design_columns(result, front.x, front.values)
        for k, goal in enumerate(result.plan.goals.objectives if result.front_checks else ()):
            errors = [check.objectives[k].std_error for check in result.front_checks or ()]
            columns[f"{goal.name} std_error"] = np.array(errors)
        files["pareto.csv"] = columns
    elif history := problem.history:
        x, values = np.array([i.x for i in history]), np.array([i.values for i in history])
        columns = _build_design_columns(result, x, values, with_violation=True)
        if x.size > _MAX_PATH_CELLS:
            names = set(result.plan.variables.space.names)
            columns = {name: y for name, y in columns.items() if name not in names}
        counts = {
            "iteration": np.arange(len(history)),
            "evaluations": np.array([iterate.evaluations for iterate in history]),
        }
        files["history.csv"] = _merge_columns(counts, columns)
    if problem.preset.caches_all_points and problem.cache:
        x, values = result.evaluated_points
        files["evaluations.csv"] = _build_design_columns(result, x, values, with_violation=True)
    return files


def _build_design_columns(
    result: MinimizeResult, x: Matrix, values: Matrix, *, with_violation: bool = False
) -> dict[str, Array]:
    goals = result.plan.goals
    names = [o.name for o in goals.objectives] if len(goals.objectives) > 1 else ["objective"]
    results = dict(zip(names, result.extract_objectives(values).T, strict=True))
    if with_violation and goals.constraints:
        results["max_violation"] = result.compute_max_violation(values)
    variables = result.plan.variables.to_table(x)
    # An objective that is simply a variable needs no second column.
    duplicates = {o.name for o in goals.objectives if o.name == o.formula.label} & results.keys()
    return _merge_columns(results, {n: y for n, y in variables.items() if n not in duplicates})


def _merge_columns(first: Mapping[str, Array], second: Mapping[str, Array]) -> dict[str, Array]:
    """Merge two tables; a clashing name from `first` is parenthesised."""
    return {f"({name})" if name in second else name: y for name, y in first.items()} | dict(second)
