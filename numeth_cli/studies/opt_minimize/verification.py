"""Intervals and feasibility tests of the final design, with every source of error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from math import inf, sqrt

import numpy as np

from numeth_cli.algorithms.optimization.stochastic.feasibility import (
    ConstraintStatus,
    classify_constraint,
)
from numeth_cli.algorithms.optimization.stochastic.statistics import GROUP_COUNT, estimate_jackknife
from numeth_cli.algorithms.probability.error_sources import add_error_terms
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.arrays import Array, Batch, Matrix, Vector, get_batch_size
from numeth_cli.formula import Formula
from numeth_cli.formula.tree import Name
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.models.realizations import estimate_error_terms
from numeth_cli.studies.opt_minimize.objectives_constraints import (
    Constraint,
    ObjectivesAndConstraints,
)
from numeth_cli.studies.opt_minimize.responses import stack_columns
from numeth_cli.studies.opt_minimize.uncertain.error_terms import TermsByFormula
from numeth_cli.studies.opt_minimize.uncertain.validation_sample import ValidationSample


@dataclass(frozen=True)
class CheckedConstraint:
    left: Estimate
    right: Estimate
    verdict: ConstraintStatus


@dataclass(frozen=True)
class Verification:
    """Without uncertain inputs the counts are zero. A vector constraint has a row per element."""

    samples: int
    runs: int
    failed: int
    statistics: dict[str, Estimate]
    objectives: list[Estimate]
    constraints: list[CheckedConstraint]


def verify_design(
    validation: ValidationSample,
    search_size: int,
    confidence: float,
    estimate_errors: Callable[[Sequence[Formula]], TermsByFormula] | None = None,
) -> Verification:
    """Estimate every statistic and goal of a design optimised on `search_size` draws.

    `estimate_errors` gives the errors other than sampling.
    """
    goal_statistics, goals = validation.goal_statistics, validation.goal_statistics.goals
    extract = goal_statistics.extract_statistics
    formulas = [extract(objective.formula, objective.key) for objective in goals.objectives]
    for c in goals.constraints:
        formulas += [extract(part, c.key) for part in (c.left, c.right, c.standard_form)]
    formulas += [Formula.from_tree(Name(name)) for name in goal_statistics.by_name]

    def estimate_all(group_mask: Array) -> Vector:
        scope = validation.deterministic_values | validation.estimate_statistics(group_mask)
        return np.array([np.ravel(formula(scope))[0] for formula in formulas])

    values, errors = estimate_jackknife(estimate_all)
    errors = np.where(errors > 1e-14 * np.abs(values), errors, 0.0)
    terms = estimate_errors(formulas) if estimate_errors else {}
    estimates: dict[str, Estimate] = {}
    for formula, value, error in zip(formulas, values, errors, strict=True):
        estimate = Estimate.from_student_t(value, error, GROUP_COUNT - 1, confidence)
        statistic, bounds = goal_statistics.by_name.get(formula.text), (-inf, inf)
        if statistic and statistic.kind == "prob":
            estimate = validation.estimators[formula.text].estimate_event_probability(confidence)
            bounds = (0.0, 1.0)
        elif statistic and statistic.kind == "std":
            bounds = (0.0, inf)
        estimates[formula.text] = add_error_terms(estimate, terms.get(formula.text, {}), bounds)

    ordered, count = [estimates[formula.text] for formula in formulas], len(goals.objectives)
    error_inflation = sqrt(1 + validation.size / search_size)
    constraints = []
    for k, constraint in enumerate(goals.constraints):
        offset = count + 3 * k
        is_sampled = not formulas[offset + 2].names.isdisjoint(goal_statistics.by_name)
        constraints.append(
            _check_constraint(
                constraint, ordered[offset : offset + 3], error_inflation, is_sampled=is_sampled
            )
        )
    statistics = {name: estimates[name] for name in goal_statistics.by_name}
    counts = validation.size, validation.run_count, validation.failure_count
    return Verification(*counts, statistics, ordered[:count], constraints)


def verify_points(
    goals: ObjectivesAndConstraints,
    evaluator: Evaluator,
    batch: Batch,
    outputs: Batch,
    rng: np.random.Generator,
    confidence: float,
) -> list[Verification]:
    """Give intervals for the true goals of each design, at which the model returned `outputs`."""
    size, count = get_batch_size(batch), len(goals.objectives)

    def evaluate_goals(outputs: Batch) -> list[Matrix]:
        """Return the objectives, and each constraint's sides and standard form by element."""
        scope = {**batch, **outputs}
        blocks = [stack_columns([goal.formula(scope) for goal in goals.objectives], size)]
        for c in goals.constraints:
            parts = np.broadcast_arrays(c.left(scope), c.right(scope), c.standard_form(scope))
            blocks.append(np.dstack([stack_columns([y], size) for y in parts]).reshape(size, -1))
        return blocks

    def flatten_goals(outputs: Batch) -> dict[int, float]:
        return dict(enumerate(np.hstack(evaluate_goals(outputs)).ravel().tolist()))

    realizations = evaluator.draw_realizations(batch, outputs, rng)
    terms = estimate_error_terms(realizations, batch, outputs, flatten_goals, confidence)
    zeros = dict.fromkeys(map(str, realizations), 0.0)  # There is no sampling error to list.
    estimates = [
        add_error_terms(replace(Estimate.from_exact(value), error_sources=zeros), terms[index])
        for index, value in flatten_goals(outputs).items()
    ]
    blocks = zip(goals.constraints, evaluate_goals(outputs)[1:], strict=True)
    constraints = [c for c, block in blocks for _ in range(block.shape[1] // 3)]
    verifications = []
    for row in batched(estimates, len(estimates) // size, strict=True):
        triples = batched(row[count:], 3, strict=True)
        checks = list(map(_check_constraint, constraints, triples, strict=True))
        verifications.append(Verification(0, 0, 0, {}, list(row[:count]), checks))
    return verifications


def _check_constraint(
    constraint: Constraint,
    estimates: Sequence[Estimate],
    error_inflation: float = 1.0,
    *,
    is_sampled: bool = False,
) -> CheckedConstraint:
    """`estimates` are of the left side, the right side and the standard form."""
    left, right, difference = estimates
    status = ConstraintStatus.HOLDS
    if is_sampled or difference.std_error > 0:
        lesser, greater = (right, left) if constraint.relation == ">=" else (left, right)
        status = classify_constraint(
            lesser, greater, difference, error_inflation, is_equality=constraint.is_equality
        )
    return CheckedConstraint(left, right, status)
