"""The preparation that `surrogate fit` and `surrogate active` share."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

import numpy as np
from threadpoolctl import threadpool_limits

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.surrogates.active_learning import MIN_MULTITHREAD_POINTS
from numeth_cli.algorithms.surrogates.gp.process import GaussianProcess
from numeth_cli.algorithms.surrogates.response_model import ResponseLearner
from numeth_cli.arrays import Indices, Vector
from numeth_cli.errors import SpecError
from numeth_cli.studies.common.data_source import Experiment, ExperimentPlan
from numeth_cli.studies.common.surrogates import auxiliary_data
from numeth_cli.studies.common.surrogates.spec import SurrogateSpec
from numeth_cli.studies.common.symmetry import build_symmetry_group, require_equal_domains
from numeth_cli.studies.study import Context

MIN_POINT_COUNT = 3
MAX_FEATURE_COUNT = 200
_MIN_RANGE_FRACTION = 0.3  # of their union, for permuted columns to count as samples of one range


@dataclass(frozen=True)
class SurrogatePlan:
    training: ExperimentPlan
    symmetry_group: Indices | None  # the symmetry, as permutations of the factors
    test: ExperimentPlan | None
    low_fidelity: ExperimentPlan | None
    # By response, for each row.
    noise_stds: Mapping[str, Vector] = field(default_factory=dict, kw_only=True)


def prepare_symmetry(
    spec: SurrogateSpec, plan: ExperimentPlan
) -> tuple[ExperimentPlan, Indices | None]:
    """Return the plan, with a common range for undeclared permuted columns, and the group."""
    factors = list(plan.runs.factors)
    group = build_symmetry_group(spec.symmetry, [factor.name for factor in factors])
    declared = {name.casefold() for name in plan.space.names} if plan.space else set()
    for orbit in [] if group is None else map(np.unique, group.T):
        members = [plan.runs.factors[j] for j in orbit]
        if any(f.levels or f.name.casefold() in declared for f in members):
            continue
        low, high = min(f.low for f in members), max(f.high for f in members)
        if all(f.high - f.low >= _MIN_RANGE_FRACTION * (high - low) for f in members):
            for j in orbit:
                factors[j] = replace(factors[j], low=low, high=high)
    require_equal_domains(group, factors)
    return replace(plan, runs=replace(plan.runs, factors=tuple(factors))), group


def drop_symmetric_duplicates(
    runs: Experiment, group: Indices | None, context: Context
) -> Experiment:
    """Drop the permuted copies of earlier runs, and keep replicates."""
    if group is None:
        return runs
    first_indices = auxiliary_data.find_first_copies(runs.factors, runs.x, group)
    is_kept = auxiliary_data.find_first_copies(runs.factors, runs.x, None) == first_indices
    if not is_kept.all():
        context.add_warning(
            f"{np.sum(~is_kept)} of the design's {len(is_kept)} runs are permuted copies of "
            "others, and are not evaluated."
        )
    return runs.select_rows(is_kept)


def check_feature_count(factors: Sequence[Factor], key: str) -> None:
    feature_count = sum(len(factor.levels) if factor.categorical else 1 for factor in factors)
    if feature_count > MAX_FEATURE_COUNT:
        raise SpecError(
            f"{feature_count:,} factors and labels exceed the limit of {MAX_FEATURE_COUNT}: screen "
            "them with `mc sensitivity`, and fix the unimportant ones",
            key,
        )


def create_learners(
    spec: SurrogateSpec,
    plan: SurrogatePlan,
    factors: tuple[Factor, ...],
    names: Sequence[str],
    context: Context,
) -> dict[str, ResponseLearner]:
    """Return a learner for each response, with its low-fidelity process fitted if there is one."""
    options = spec.build_gp_options(plan.symmetry_group)
    learner = ResponseLearner(
        factors, options, spec.get_log_output_flag(), spec.get_objective_sign()
    )
    if plan.low_fidelity is None or spec.low_fidelity is None:
        return dict.fromkeys(names, learner)
    runs = auxiliary_data.evaluate_low_fidelity_runs(plan.low_fidelity, factors, context)
    # `log_output: true` does not bind the low-fidelity output, which may change sign.
    low_learner = replace(learner, log_output=None) if learner.log_output else learner
    processes: dict[str, GaussianProcess] = {}
    learners, outputs = {}, list(runs.responses)
    for name in names:
        source = auxiliary_data.match_low_fidelity_output(name, outputs, spec.low_fidelity)
        if source not in processes:
            low_fit = low_learner.fit(runs.x, runs.responses[source])
            processes[source] = low_fit.selected_model.process
        learners[name] = replace(learner, low_fidelity=processes[source])
    return learners


def restrict_blas_threads(point_count: int) -> AbstractContextManager[object]:
    return threadpool_limits(1 if point_count < MIN_MULTITHREAD_POINTS else None)
