"""The number of evaluations of each sensitivity method."""

from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.studies.mc_sensitivity.plan import SensitivityPlan, count_points
from numeth_cli.studies.mc_sensitivity.spec import SensitivitySpec


def count_evaluations(spec: SensitivitySpec, plan: SensitivityPlan) -> EvaluationCount:
    if plan.emulator:
        return EvaluationCount(spec.max_evaluations or 0, "at most")
    return EvaluationCount(count_points(spec, plan), "about" if plan.method == "local" else "")
