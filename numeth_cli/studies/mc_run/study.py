"""`mc run`: the distribution of a model's outputs, by sampling its inputs."""

from dataclasses import replace
from typing import Any

from numeth_cli.algorithms.sampling.bootstrap import BootstrapResult, compute_bootstrap_intervals
from numeth_cli.algorithms.sampling.chunk import concatenate_chunks
from numeth_cli.algorithms.sampling.simulation import SimulationResult
from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.results import Answer, Columns, Result
from numeth_cli.studies.common.curves import drop_curves
from numeth_cli.studies.common.outputs import get_max_row_count
from numeth_cli.studies.common.sampling.fields import (
    add_bootstrap_errors,
    estimate_tenfold_count,
    serialize_bootstrap,
)
from numeth_cli.studies.common.sampling.warnings import iter_warnings
from numeth_cli.studies.mc_run import figures, report
from numeth_cli.studies.mc_run.curves import add_curve_report
from numeth_cli.studies.mc_run.execution import MonteCarloExecution
from numeth_cli.studies.mc_run.plan import MonteCarloPlan, prepare
from numeth_cli.studies.mc_run.precision import adjust_tenfold_count
from numeth_cli.studies.mc_run.sample_files import build_resampled_file, build_samples_file
from numeth_cli.studies.mc_run.spec import RunSpec
from numeth_cli.studies.study import Context, Study


def _is_journal_representative(plan: MonteCarloPlan) -> bool:
    """Whether the first evaluations are an unweighted sample. A repeated point is logged once."""
    names = plan.evaluator.input_names
    marginals = [each.marginal for each in plan.space.coordinates if each.input in names]
    is_weighted = plan.spec.importance or plan.spec.sampler in ("stratified", "antithetic")
    return not is_weighted and any(each and not each.discrete for each in marginals)


def run(spec: RunSpec, plan: MonteCarloPlan, context: Context) -> Result:
    if plan.emulator:
        from numeth_cli.studies.mc_run.budgeted import run_within_budget

        outcome = run_within_budget(plan, context)
    else:
        context.forecast.is_random_sample = _is_journal_representative(plan)
        outcome = MonteCarloExecution(plan, context).run()
    spec, simulation, estimates = plan.spec, outcome.simulation, outcome.estimates
    accumulator = simulation.accumulator
    n = estimates.n
    for warning in iter_warnings(simulation, outcome.sampled, plan.space):
        context.add_warning(warning)
    is_qmc = spec.sampler in ("sobol", "halton")  # These may converge faster than 1/√n.
    row_count = int(min(plan.row_count, n))
    if spec.keep_samples is None:
        column_count = plan.space.dimension + len(estimates.outputs) + bool(spec.importance)
        row_count = min(row_count, get_max_row_count(column_count))
    plain_tenfold = estimate_tenfold_count(n, simulation.build_history() if is_qmc else ())
    controlled_tenfold = estimates.get_controlled_tenfold_count()
    tenfold_count = adjust_tenfold_count(max(plain_tenfold, controlled_tenfold), estimates)
    # A curve's average along its axis served the diagnostics above, and is not reported.
    curves, diagnosed = plan.evaluator.curves, estimates
    pairs = {k: v for k, v in estimates.covariances.items() if not curves.by_name.keys() & k}
    estimates = replace(
        estimates, outputs=drop_curves(estimates.outputs, curves), covariances=pairs
    )
    values: dict[str, Any] = {
        "samples": n,
        "sampler": spec.sampler,
        "confidence": spec.confidence,
        **estimates.to_result_values(spec.quantiles),
        "samples_for_tenfold_precision": tenfold_count,
        "samples_kept": row_count,
    }
    if spec.importance:
        mean, values["effective_samples"], divergence = accumulator.summarize_weights()
        details = outcome.proposal_details
        values["importance"] = {"mean_weight": mean, "kl_divergence": divergence, **details}
    if plan.control:
        means = accumulator.request.control_means
        values["control_variate"] = {"evaluations": plan.control.evaluations, "means": means}
        if controlled_tenfold and tenfold_count:
            joint_counts = {"samples": 100 * n, "control_samples": 100 * plan.control_count}
            values["control_variate"] |= {"for_tenfold_precision": joint_counts}
    if errors := outcome.prediction_errors:
        values["prediction_error"] = {name: {"std": error.std} for name, error in errors.items()}
    emulator_tables = []
    if plan.emulator:
        from numeth_cli.studies.common.emulation import report as emulator_report

        fallback = {"fallback_estimates": list(outcome.fallback_estimates)}
        values["surrogate"] = emulator_report.summarize_emulator(plan.emulator) | fallback
        values["samples_for_tenfold_precision"] = None
        emulator_tables.append(emulator_report.build_emulator_table(plan.emulator))
    resampled = _run_bootstrap(spec, simulation, context)
    if resampled:
        resampled = add_bootstrap_errors(resampled, outcome.terms)
        resampled = replace(resampled, outputs=drop_curves(resampled.outputs, curves))
        values["bootstrap"] = serialize_bootstrap(resampled, spec.quantiles)
    result = Result(
        values,
        report.format_headline(estimates, spec.confidence),
        [
            *report.build_tables(estimates, spec.quantiles, spec.confidence, resampled),
            report.build_sampling_table(spec, accumulator.request.layout, diagnosed, values),
            *emulator_tables,
        ],
        figures.build_figures(
            estimates, simulation.pilot, simulation.build_history, spec.confidence
        ),
        _build_files(spec, plan, simulation, context, row_count),
        [
            *(Answer(f"probabilities.{name}") for name in estimates.probabilities),
            *(Answer(f"outputs.{name}.{m}") for name in estimates.outputs for m in ("mean", "std")),
        ],
        report.describe_missed_precision(plan, outcome),
    )
    return add_curve_report(result, outcome.curves, curves.by_name, spec.quantiles, spec.confidence)


def _run_bootstrap(
    spec: RunSpec, simulation: SimulationResult, context: Context
) -> BootstrapResult | None:
    if not spec.bootstrap:
        return None
    sample, request = concatenate_chunks(simulation.retained_chunks), simulation.accumulator.request
    with context.track_progress("Bootstrap", spec.bootstrap) as advance:
        rng = context.create_rng("bootstrap")
        return compute_bootstrap_intervals(sample, request, spec.bootstrap, rng, advance)


def _build_files(
    spec: RunSpec,
    plan: MonteCarloPlan,
    simulation: SimulationResult,
    context: Context,
    row_count: int,
) -> dict[str, Columns]:
    files: dict[str, Columns] = {}
    n, curves = simulation.accumulator.n, plan.evaluator.curves
    kept = [replace(c, outputs=drop_curves(c.outputs, curves)) for c in simulation.retained_chunks]
    if row_count:
        files["samples.csv"] = build_samples_file(kept, plan.space, row_count)
    if spec.importance and (count := spec.importance.resample):
        rng = context.create_rng("resample")
        files["resampled.csv"] = build_resampled_file(kept, plan.space, n, count, rng)
    return files


def count_evaluations(spec: RunSpec, plan: MonteCarloPlan) -> EvaluationCount:
    if spec.importance and not isinstance(spec.importance.proposal, dict):
        return EvaluationCount(spec.samples * 3 // 2, "about")  # with the proposal's adaptation
    return EvaluationCount(spec.samples, "at most" if spec.precision else "")


STUDY = Study(RunSpec, prepare, run, count_evaluations)
