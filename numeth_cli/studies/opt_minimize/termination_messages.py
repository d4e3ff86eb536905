"""The headline, failure message and warnings for each termination reason."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from numeth_cli.algorithms.optimization.problem import TerminationReason
from numeth_cli.algorithms.optimization.stochastic.feasibility import ConstraintStatus
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.results.digits import format_value
from numeth_cli.studies.common.error_report import describe_dominant_error
from numeth_cli.studies.opt_minimize.solution import MinimizeResult
from numeth_cli.text_format import pluralize

_FAILURE_MESSAGES = {
    TerminationReason.PLATEAU: "could not begin: the objective does not change around the start. "
    "Check that the model receives enough digits, or remove `start` for a global search",
    TerminationReason.STALLED: "did not converge: it stalled before reaching an optimum. "
    "Try another `start` or `method`",
    TerminationReason.NOT_MINIMUM: "did not converge: the gradient is small, but this is a saddle "
    "point or a narrow valley with better points nearby. Use method: auto",
    TerminationReason.ITERATIONS: "did not converge within max_iterations: raise it, "
    "or use another method",
    TerminationReason.EVALUATIONS: "did not converge within max_evaluations: raise it, "
    "or use method: bayesian for a small budget",
    TerminationReason.UNBOUNDED: "did not converge: the objective appears unbounded. "
    "Check its sign, or add bounds or constraints",
}


def format_headline(result: MinimizeResult) -> list[str]:
    plan, problem, solution = result.plan, result.problem, result.solution
    if not result.is_defined:
        return ["No design could be evaluated."]
    if solution.front is not None:
        return [
            f"The Pareto front has {len(solution.front.x)} designs.",
            *_describe_errors(result),
        ]
    goal = plan.goals.objectives[0]
    value = format_value(Estimate(result.objectives[0], result.objective_std_error))
    objective_label = goal.name if len(goal.name) <= 30 else "the objective"
    if format_failure(result) is not None:
        return [f"No optimum was found. At the best point, {objective_label} is {value}."]
    extreme = "minimum" if goal.sign > 0 else "maximum"
    lines = [f"The {extreme} of {objective_label} is {value}{_format_optimum(result)}."]
    if result.termination is TerminationReason.ENUMERATED:
        lines.append(f"All {format_value(problem.evaluations)} combinations were evaluated.")
    elif result.emulator and plan.evaluator is result.emulator.evaluator:
        lines.append("It is predicted by a surrogate of the model.")
    elif solution.is_global:
        lines.append("It is the best that a global search found.")
    else:
        steps = pluralize(len(problem.history) - 1, "iteration")
        lines.append(f"It is a local optimum, reached in {steps}.")
    for name, estimate in islice(_iter_constraints_by_status(result, ConstraintStatus.AT_LIMIT), 2):
        lines.append(f"{name} is at its limit, within its error: {estimate}.")
    lines += _describe_errors(result)
    if solution.kkt is not None:
        lines.append(f"The relative optimality residual is {solution.kkt.optimality:.1e}.")
    return lines


def _describe_errors(result: MinimizeResult) -> list[str]:
    """Name the dominant error of the objective or, if that is exact, of a binding constraint."""
    if (verification := result.verification) is None:
        return []
    estimates = [("the objective", estimate) for estimate in verification.objectives]
    for name, check in zip(
        result.row_names[len(estimates) :], verification.constraints, strict=True
    ):
        if check.verdict is not ConstraintStatus.HOLDS:
            estimates += [(name, check.left), (name, check.right)]
    return [line for item in estimates for line in describe_dominant_error(*item)][:1]


def _format_optimum(result: MinimizeResult) -> str:
    columns = result.plan.variables.to_table(result.x[None])
    if len(columns) > 3 or list(columns) == [result.plan.goals.objectives[0].name]:
        return ""
    return ", at " + ", ".join(f"{name} = {format_value(y[0])}" for name, y in columns.items())


def format_failure(result: MinimizeResult) -> str | None:
    termination, problem = result.termination, result.problem
    if termination is TerminationReason.UNDEFINED or not result.is_defined:
        reason = "the objective or a constraint is undefined or infinite, or the model fails"
        if result.solution.is_global:
            return f"{reason}, at every point tried"
        design = result.plan.variables.describe_design(result.x)
        start_text = ", ".join(f"{name} = {value}" for name, value in design.items())
        return f"{reason}, at the start ({start_text[:200]}): give another start"
    values = result.solution.optimum.values
    if termination is TerminationReason.INFEASIBLE or (
        termination is not TerminationReason.UNBOUNDED and problem.is_infeasible(values)
    ):
        violations = problem.compute_violations(values) / problem.constraint_scales
        worst = result.constraints[int(np.argmax(violations))]
        hint = f"the search {_FAILURE_MESSAGES.get(termination, 'ended')}"
        if termination is TerminationReason.INFEASIBLE:
            hint = "check that the constraints are consistent, or try another start"
        comparison = f"{format_value(worst.value)} against {format_value(worst.limit)}"
        return f"no feasible point was found ({worst.name} fails with {comparison}): {hint}"
    if termination in _FAILURE_MESSAGES:
        return f"the search {_FAILURE_MESSAGES[termination]}"
    for name, estimate in _iter_constraints_by_status(result, ConstraintStatus.VIOLATED):
        return (
            f"the design is not feasible on the validation sample: {name} fails with {estimate}, "
            "by more than sampling error explains. Raise `samples`"
        )
    evaluator, verification = result.plan.evaluator, result.verification
    if verification and verification.failed and not (evaluator and evaluator.skips_failures):
        return (
            f"a statistic's argument is undefined on {verification.failed} validation draws: "
            "correct the formula, or truncate the inputs with low and high"
        )
    if not result.is_expansion_valid:
        return "the polynomial surrogate is inaccurate at the optimum: use estimator: sample"
    return None


def iter_warnings(result: MinimizeResult) -> Iterator[str]:
    if result.termination is TerminationReason.NOT_SMOOTH:
        yield (
            "The gradient is nonzero at this point, as at a kink, with noise or next to a region "
            "where the model fails. A derivative-free search found no better point nearby."
        )
    if result.termination is TerminationReason.FLAT:
        yield "The objective does not change near this point, so the optimum is not unique."
    for name, estimate in _iter_constraints_by_status(result, ConstraintStatus.DOUBTFUL):
        yield (
            f"On the validation sample {name} fails marginally, with {estimate}. The search's "
            "sampling error can explain that: raise `samples`, or tighten the limit."
        )
    verification = result.verification
    if verification is not None and verification.failed and format_failure(result) is None:
        yield (
            f"{verification.failed} of {format_value(verification.runs)} validation runs failed or "
            "were undefined. Means, standard deviations and quantiles exclude them and may be "
            "biased; a probability's interval covers both of their possible outcomes."
        )


def _iter_constraints_by_status(
    result: MinimizeResult, status: ConstraintStatus
) -> Iterator[tuple[str, str]]:
    checks = result.verification.constraints if result.verification else []
    names = result.row_names[result.problem.objective_count :]
    for name, check in zip(names, checks, strict=False):
        if check.verdict is status:
            yield name, f"{format_value(check.left)} against {format_value(check.right)}"
