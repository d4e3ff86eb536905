"""`opt minimize`: deterministic optimization and optimization under uncertainty."""

from dataclasses import replace
from functools import partial

import numpy as np

from numeth_cli.algorithms.numerics.derivatives import EPSILON
from numeth_cli.algorithms.optimization.presets import EXPENSIVE, INEXPENSIVE
from numeth_cli.arrays import Vector
from numeth_cli.results.result import Result
from numeth_cli.studies.opt_minimize.cost import count_evaluations
from numeth_cli.studies.opt_minimize.plan import MinimizePlan, build_plan
from numeth_cli.studies.opt_minimize.report import build_report
from numeth_cli.studies.opt_minimize.responses import DeterministicResponses
from numeth_cli.studies.opt_minimize.search import build_problem, infer_noise_from_step, run_search
from numeth_cli.studies.opt_minimize.solution import MinimizeResult
from numeth_cli.studies.opt_minimize.spec import MinimizeSpec
from numeth_cli.studies.opt_minimize.uncertain.search import minimize_under_uncertainty
from numeth_cli.studies.opt_minimize.verification import verify_points
from numeth_cli.studies.study import Context, Study


def prepare(spec: MinimizeSpec, context: Context) -> MinimizePlan:
    plan = build_plan(spec, context)
    if plan.max_runs is None:
        return plan
    from numeth_cli.studies.opt_minimize.emulated import optimum, uncertain

    prepare_search = (uncertain if plan.uncertainty else optimum).prepare_emulated_search
    return replace(plan, emulated_search=prepare_search(spec, plan, context))


def run(spec: MinimizeSpec, plan: MinimizePlan, context: Context) -> Result:
    minimize = minimize_under_uncertainty if plan.uncertainty else _minimize_deterministic
    result = plan.emulated_search() if plan.emulated_search else minimize(spec, plan, context)
    if not plan.uncertainty and result.is_defined:
        result = _add_model_errors(result, context, spec.confidence)
    if plan.symmetry is not None:
        _check_symmetry(result, context)
    report_result = build_report(result, context.add_warning)
    if plan.evaluator is None:
        report_result.values["evaluations"] = result.formula_evaluations
    return report_result


def _add_model_errors(
    result: MinimizeResult, context: Context, confidence: float
) -> MinimizeResult:
    """Give intervals at the optimum, or along the front, if the model is not exact."""
    plan, front = result.plan, result.solution.front
    if plan.evaluator is None or not plan.evaluator.model.error_sources:
        return result
    assert isinstance(result.responses, DeterministicResponses)
    designs = result.x[None] if front is None else front.x
    runs = [result.responses.evaluate_outputs(x) for x in designs]
    outputs = {name: np.concatenate([run[name] for run in runs], axis=-1) for name in runs[0]}
    batch, rng = plan.variables.to_batch(designs), context.create_rng("model error")
    checks = verify_points(plan.goals, plan.evaluator, batch, outputs, rng, confidence)
    if front is None:
        return replace(result, verification=checks[0])
    return replace(result, verification=checks[front.compromise_index], front_checks=checks)


def _minimize_deterministic(
    spec: MinimizeSpec, plan: MinimizePlan, context: Context
) -> MinimizeResult:
    responses = DeterministicResponses(
        plan.variables, plan.goals, plan.run_model, plan.formulas, plan.widths
    )
    initial_point = plan.variables.domain.initial_point
    if None in responses.widths:
        responses(initial_point[None])  # The output shapes are unknown until the model runs.
    widths = [width or 1 for width in responses.widths]
    preset = INEXPENSIVE if plan.is_inexpensive and plan.method != "bayesian" else EXPENSIVE
    problem = build_problem(spec, plan, responses, widths, preset)
    if plan.formulas is not None:
        problem.set_precision(EPSILON, is_final=True)
        if spec.gradient in ("auto", "exact") and spec.step is None:
            problem.exact_jacobian = responses.compute_jacobian
    elif spec.model is not None:
        derived = spec.model.derived.values()
        names = plan.goals.names.union(*(formula.names for formula in derived))
        problem.model_outputs = partial(responses.stack_output_columns, names)
    if plan.is_external:
        problem.resolve_points = plan.resolve_designs
    if noise := infer_noise_from_step(spec):
        problem.set_precision(noise, is_final=True)
    if None in plan.widths:
        problem.evaluate_point(initial_point)
    solution = run_search(spec, plan, problem, widths, context)
    return MinimizeResult(plan, problem, solution, responses, widths, problem.evaluations)


def _check_symmetry(result: MinimizeResult, context: Context) -> None:
    from numeth_cli.algorithms.optimization.search.objective_surrogates import (
        FeatureEncoder,
        fit_search_process,
    )
    from numeth_cli.studies.common.symmetry import check_symmetry_violation

    points, values = result.evaluated_points
    successful_rows = np.flatnonzero(~np.isnan(values[:, 0]))
    domain = result.problem.domain
    features = FeatureEncoder(domain, result.plan.symmetry)
    x = features(domain.to_unit(points[successful_rows]))
    columns: list[Vector] = list(values[successful_rows].T) if len(successful_rows) > 3 else []
    for k, (name, column) in enumerate(zip(result.row_names, columns, strict=False)):
        process = fit_search_process(x, column, features.symmetry, is_objective=k == 0)
        if warning := check_symmetry_violation(
            process, x, column, name, (successful_rows + 1).tolist()
        ):
            context.add_warning(warning)


STUDY = Study(MinimizeSpec, prepare, run, count_evaluations)
