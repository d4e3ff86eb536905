"""`max_evaluations` and `reuse` in `surrogate fit` and `surrogate active`."""

from dataclasses import replace
from math import inf

import numpy as np

from numeth_cli.arrays import Matrix
from numeth_cli.errors import SpecError
from numeth_cli.studies.common.data_source import (
    Experiment,
    ExperimentPlan,
    evaluate_runs,
    select_responses,
)
from numeth_cli.studies.common.reused_runs import read_reused_points
from numeth_cli.studies.common.surrogates import auxiliary_data
from numeth_cli.studies.common.surrogates.spec import SurrogateSpec
from numeth_cli.studies.common.surrogates.training import SurrogatePlan
from numeth_cli.studies.study import Context

MAX_DEFAULT_RUN_COUNT = 1000  # where `max_evaluations` alone sets the number of runs


def compute_training_budget(spec: SurrogateSpec) -> float:
    """Return the part of `max_evaluations` that the test runs leave."""
    limit = inf if spec.max_evaluations is None else spec.max_evaluations
    if (test_count := spec.test_count) > limit:
        message = f"is {limit:,}, but test.samples alone needs {test_count:,} runs of the model"
        raise SpecError(message, "max_evaluations")
    return limit - test_count


def read_reused_runs(plan: SurrogatePlan, context: Context) -> Experiment | None:
    """Return the evaluations under `reuse`, without the test points and symmetric copies."""
    training = plan.training
    if training.evaluator is None or training.space is None:
        return None
    x, outputs = read_reused_points(training.evaluator, training.space, context)
    if not len(x):
        return None
    runs = auxiliary_data.create_pending_runs(training.runs.factors, x)
    runs = replace(runs, responses=select_responses(outputs, training.response), outputs=outputs)
    runs = drop_known_points(runs, plan.test.runs.x, plan) if plan.test else runs
    training.evaluator.reused_evaluations = len(runs.x)
    return runs if len(runs.x) else None


def append_evaluations(runs: Experiment, plan: ExperimentPlan) -> Experiment:
    """Evaluate the plan's runs, if it has any, and append them to `runs`."""
    if not len(plan.runs.x):
        return runs
    new = evaluate_runs(plan)
    return runs.append_rows(new.x, new.responses, new.outputs)


def drop_known_points(runs: Experiment, known_x: Matrix, plan: SurrogatePlan) -> Experiment:
    """Drop the rows that repeat one of `known_x`, up to the plan's symmetry."""
    points = np.vstack([known_x, runs.x])
    first_copies = auxiliary_data.find_first_copies(runs.factors, points, plan.symmetry_group)
    return runs.select_rows(first_copies[len(known_x) :] >= len(known_x))
