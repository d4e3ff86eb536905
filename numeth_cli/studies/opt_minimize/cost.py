"""The typical number of evaluations of an optimization."""

from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.studies.opt_minimize.plan import MinimizePlan
from numeth_cli.studies.opt_minimize.spec import MinimizeSpec

# Designs for each variable, plus one.
_LOCAL_DESIGN_COUNT, _BAYESIAN_DESIGN_COUNT = 20, 16
_GLOBAL_DESIGN_COUNTS = (150, 4000)  # for an expensive and an inexpensive model


def count_evaluations(spec: MinimizeSpec, plan: MinimizePlan) -> EvaluationCount:
    if plan.max_runs is not None:
        return EvaluationCount(plan.max_runs, "at most")
    factor = _LOCAL_DESIGN_COUNT
    if plan.method == "bayesian":
        factor = _BAYESIAN_DESIGN_COUNT
    elif (plan.is_global and not plan.uncertainty) or spec.objectives:
        factor = _GLOBAL_DESIGN_COUNTS[plan.is_inexpensive]
    count = factor * (plan.variables.domain.dimension + 1)
    if uncertainty := plan.uncertainty:
        runs_per_design, validation_runs = uncertainty.estimate_run_counts()
        count = count * runs_per_design + validation_runs
    return EvaluationCount(count, "about")
