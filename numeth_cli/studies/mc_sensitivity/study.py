"""`mc sensitivity`: Sobol' indices, Shapley effects, Morris screening and local gradients."""

from collections.abc import Mapping
from dataclasses import replace
from math import sqrt

from numeth_cli.algorithms.probability.error_sources import ErrorSource, find_dominant_source
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.sensitivity.indices import SensitivityIndices, list_variance_shares
from numeth_cli.errors import RunError
from numeth_cli.results import Result
from numeth_cli.studies.common.error_report import list_remedies
from numeth_cli.studies.common.outputs import flatten_outputs, truncate_table
from numeth_cli.studies.mc_sensitivity.cost import count_evaluations
from numeth_cli.studies.mc_sensitivity.curves import add_curve_report
from numeth_cli.studies.mc_sensitivity.factor_ranking import rank_factors
from numeth_cli.studies.mc_sensitivity.methods import SensitivityAnalyser
from numeth_cli.studies.mc_sensitivity.plan import SensitivityPlan, prepare
from numeth_cli.studies.mc_sensitivity.report import LABELS, build_result
from numeth_cli.studies.mc_sensitivity.spec import SensitivitySpec
from numeth_cli.studies.mc_sensitivity.training_coverage import (
    compute_uncovered_fractions,
    widen_unknown_indices,
)
from numeth_cli.studies.study import Context, Study
from numeth_cli.text_format import join_words

# An output is reported as heavy-tailed if its sample variance exceeds both limits.
_MAX_VARIANCE_RELATIVE_ERROR, _MAX_KURTOSIS = 0.05, 12
_MAX_UNCOVERED_FRACTION = 0.1  # of an input's probability, for any input to be fixable


def run(spec: SensitivitySpec, plan: SensitivityPlan, context: Context) -> Result:
    analyser = SensitivityAnalyser(spec, plan, context)
    if plan.emulator:
        from numeth_cli.studies.mc_sensitivity.budgeted import analyse_within_budget

        analyser = analyse_within_budget(spec, plan, plan.emulator, context)
    outputs = analyser.indices
    for warning in analyser.warnings:
        context.add_warning(warning)
    if plan.source_errors:
        context.add_warning(
            f"The intervals omit the run's {join_words(plan.source_errors)} error. Give its "
            "`inputs` and `model` in place of `run` to include it."
        )
    if not any(indices.is_constant or indices.is_defined for indices in outputs.values()):
        raise RunError("too few evaluations succeeded to estimate anything")
    if plan.method in ("sobol", "shapley", "given_data"):
        point_count = analyser.samples * (2 if plan.method == "sobol" else 1)
        _warn_of_heavy_tails(outputs, point_count, context)
    table = None if spec.has_table or analyser.is_inexpensive else analyser.table
    if table and analyser.curves:
        table = replace(table, responses=flatten_outputs(table.outputs))
    files = {"samples.csv": truncate_table(table.to_table())} if table else {}
    names = list(plan.groups)
    uncovered = compute_uncovered_fractions(analyser)
    outputs = widen_unknown_indices(outputs, [i for i, f in enumerate(uncovered) if f == 1])
    unseen = [names[i] for i, f in enumerate(uncovered) if f > _MAX_UNCOVERED_FRACTION]
    ranking = rank_factors(names, outputs, spec.negligible, unseen)
    result = build_result(plan.method, names, outputs, analyser.samples, ranking, files)
    result = add_curve_report(result, analyser.curves, names, LABELS)
    result = replace(result, failure=_check_precision(spec.precision, outputs))
    if emulator := analyser.plan.emulator:
        from numeth_cli.studies.common.emulation.report import add_emulator_report

        return add_emulator_report(result, emulator)
    return result


def _check_precision(
    precision: float | None, outputs: Mapping[str, SensitivityIndices]
) -> str | None:
    """Return the reason for failure if an index's interval is wider than ± `precision`."""
    if precision is None or not (estimates := list_variance_shares(outputs.values())):
        return None
    widest = max(estimates, key=lambda estimate: estimate.half_width)
    if widest.half_width <= precision:
        return None
    remedy = "more samples"
    if find_dominant_source(widest) is not ErrorSource.SAMPLING:
        remedy = list_remedies([widest])
    return f"an index has ± {widest.half_width:.2g}, above `precision`: it needs {remedy}"


def _warn_of_heavy_tails(
    outputs: Mapping[str, SensitivityIndices], samples: int, context: Context
) -> None:
    """The squared relative error of a sample variance is (kurtosis - 1)/n."""
    for name, indices in outputs.items():
        variance = indices.summary["variance"]
        assert isinstance(variance, Estimate)
        threshold = max(_MAX_VARIANCE_RELATIVE_ERROR, sqrt(_MAX_KURTOSIS / samples))
        error = (variance.error_sources or {}).get(ErrorSource.SAMPLING, 0.0)
        if not indices.is_constant and error > threshold * variance.value:
            context.add_warning(
                f"A few extreme values make up much of the variance of {name}, so its intervals "
                "may be too narrow. Use more samples, or analyse its logarithm."
            )
            return


STUDY = Study(SensitivitySpec, prepare, run, count_evaluations)
