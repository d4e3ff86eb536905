"""Sensitivity analysis within `max_evaluations`, on an emulator of the model."""

from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.sensitivity.indices import list_variance_shares
from numeth_cli.algorithms.surrogates.active_learning import StopReason
from numeth_cli.algorithms.surrogates.goal_acquisition import MAX_ANCHOR_COUNT
from numeth_cli.arrays import Array, Batch
from numeth_cli.studies.common.curves import (
    count_curve_points,
    drop_curves,
    limit_point_count,
    select_curves,
)
from numeth_cli.studies.common.emulation.emulator import Emulator, Goal
from numeth_cli.studies.common.outputs import flatten_outputs
from numeth_cli.studies.mc_sensitivity.methods import SensitivityAnalyser
from numeth_cli.studies.mc_sensitivity.plan import (
    SCRAMBLED_METHODS,
    SensitivityPlan,
    count_affordable_samples,
    count_points,
    select_outputs,
)
from numeth_cli.studies.mc_sensitivity.spec import SensitivitySpec
from numeth_cli.studies.study import Context

# After the first of these run counts, the rest of the budget may go to sampling the model itself.
_CHECKPOINT_RUN_COUNT, _MAX_RUN_COUNT = 300, 1000
_MIN_DIRECT_SAMPLES = 64
_DIRECT_ERROR_SCALE = 1.0  # an index's standard error from n samples is about this over √n
_NEGLIGIBLE_ERROR = 2e-5  # of an index
_MAX_SAMPLING_SHARE = 0.2  # of an index's other errors, for sampling on the emulator
_SCRAMBLE_COUNT = 4  # few long scrambles are more accurate than many short ones
_MAX_POINT_COUNT = 2**22  # at which the emulator is evaluated, summed over the outputs
_REFERENCE_DIMENSION = 8  # above it a point costs more, so there are fewer
_PILOT_SAMPLES = {"sobol": 2**12, "shapley": 2**12, "given_data": 2**15}


@dataclass
class _IndexGoal(Goal):
    spec: SensitivitySpec
    plan: SensitivityPlan
    context: Context

    def analyse_emulator(self, emulator: Emulator, samples: int = 0) -> SensitivityAnalyser:
        samples = samples or min(self.plan.samples, _PILOT_SAMPLES.get(self.plan.method, 2**15))
        plan = replace(self.plan, evaluator=emulator.evaluator, samples=samples)
        return SensitivityAnalyser(self.spec, plan, self.context, _SCRAMBLE_COUNT)

    def has_converged(self, emulator: Emulator) -> bool:
        if self.spec.precision is None:
            return False
        # More runs cannot reduce the other errors, and sampling error is removed at the end.
        estimates = list_variance_shares(self.analyse_emulator(emulator).indices.values())
        half_widths = [
            e.half_width * _get_error(e, ErrorSource.SURROGATE) / (e.std_error or 1)
            for e in estimates
        ]
        limit = self.spec.precision * sqrt(1 - _MAX_SAMPLING_SHARE)
        return bool(estimates) and max(half_widths) <= limit

    def select_batch(self, emulator: Emulator, size: int) -> Batch:
        def compute_terms(_anchors: Batch, outputs: Batch) -> list[Array]:
            names = [name for name in self.spec.response or () if name not in selected]
            columns = flatten_outputs(outputs if names else drop_curves(outputs, curves))
            names = select_outputs(names, list(columns)) if names or not self.spec.response else []
            return [*(columns[name] for name in names), *(outputs[name] for name in selected)]

        curves = emulator.original.curves
        selected = select_curves(curves, self.spec.response)
        anchors = emulator.sample_region(limit_point_count(MAX_ANCHOR_COUNT, curves))
        return emulator.select_points(size, anchors, compute_terms)


def analyse_within_budget(
    spec: SensitivitySpec, plan: SensitivityPlan, emulator: Emulator, context: Context
) -> SensitivityAnalyser:
    """Return the analysis of the emulator, or of the model itself if that is more precise."""
    goal, budget = _IndexGoal(spec, plan, context), emulator.original.budget
    reason = emulator.train_surrogate(goal, max_evaluations=_CHECKPOINT_RUN_COUNT)
    pilot = goal.analyse_emulator(emulator)
    if reason is StopReason.MAX_EVALUATIONS and budget.remaining:
        errors = [
            _get_error(e, ErrorSource.SURROGATE)
            for e in list_variance_shares(pilot.indices.values())
        ]
        samples = count_affordable_samples(spec, plan, budget.remaining)
        # Without an index, as for a constant emulator, nothing shows that it is accurate.
        error = max(errors, default=1.0)
        if samples >= _MIN_DIRECT_SAMPLES and error * sqrt(samples) > _DIRECT_ERROR_SCALE:
            return SensitivityAnalyser(spec, replace(plan, samples=samples, emulator=None), context)
        if error > _NEGLIGIBLE_ERROR:
            emulator.train_surrogate(goal, max_evaluations=_MAX_RUN_COUNT - _CHECKPOINT_RUN_COUNT)
            pilot = goal.analyse_emulator(emulator)
        else:
            emulator.stop_reason = StopReason.CONVERGED
    samples = spec.samples or _choose_sample_count(spec, pilot)
    return pilot if samples == pilot.samples else goal.analyse_emulator(emulator, samples)


def _choose_sample_count(spec: SensitivitySpec, pilot: SensitivityAnalyser) -> int:
    """Return a sample size whose error is small beside the indices' other errors."""
    if not (estimates := list_variance_shares(pilot.indices.values())):
        return pilot.plan.samples
    sampling = np.mean([_get_error(e, ErrorSource.SAMPLING) ** 2 for e in estimates])
    others = max(np.mean([e.std_error**2 for e in estimates]) - sampling, 0)
    excess = sqrt(sampling) / max(_MAX_SAMPLING_SHARE * sqrt(others), _NEGLIGIBLE_ERROR)
    # The error falls as 1/n on Sobol' points, and as 1/√n on random ones.
    is_scrambled = pilot.plan.method in SCRAMBLED_METHODS
    growth = excess if is_scrambled else excess**2
    max_points = _MAX_POINT_COUNT if is_scrambled else _MAX_POINT_COUNT // 16
    cost = count_points(spec, pilot.plan) * sqrt(len(pilot.indices))
    cost *= sqrt(1 + count_curve_points(pilot.evaluator.curves)) if pilot.evaluator else 1
    cost *= max(pilot.space.dimension / _REFERENCE_DIMENSION, 1)
    doublings = min(np.ceil(np.log2(max(growth, 1))), np.floor(np.log2(max_points / cost)))
    return pilot.plan.samples << max(int(doublings), 0)


def _get_error(estimate: Estimate, source: ErrorSource) -> float:
    return (estimate.error_sources or {}).get(source, 0.0)
