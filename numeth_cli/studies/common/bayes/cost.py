"""The typical number of evaluations of a calibration."""

from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.studies.common.bayes import spec as defaults
from numeth_cli.studies.common.bayes.problem import CalibrationProblem

_EVALUATIONS_PER_SAMPLE = 2
_TEMPERING_COST, _LAPLACE_COST = 4000, 200  # for each parameter


def count_calibration_evaluations(*problems: CalibrationProblem) -> EvaluationCount:
    return EvaluationCount(sum(map(_count_for_problem, problems)), "about")


def _count_for_problem(problem: CalibrationProblem) -> int:
    spec, dimension = problem.spec, problem.space.dimension
    if spec.method == "laplace":
        return 50_000 if problem.is_inexpensive else 300 + _LAPLACE_COST * dimension
    default = (
        defaults.INEXPENSIVE_SAMPLE_COUNT
        if problem.is_inexpensive
        else defaults.EXPENSIVE_SAMPLE_COUNT
    )
    tempering_count = _TEMPERING_COST * dimension
    return tempering_count + _EVALUATIONS_PER_SAMPLE * (spec.samples or default)
