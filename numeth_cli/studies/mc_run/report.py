"""The headline, tables and failure message of `mc run`."""

from collections.abc import Iterable, Sequence
from math import ceil, isfinite
from typing import Any

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.sampling.bootstrap import BootstrapResult
from numeth_cli.algorithms.sampling.samplers import SampleLayout
from numeth_cli.results import Table, format_interval, format_value
from numeth_cli.studies.common.error_report import describe_dominant_error, list_remedies
from numeth_cli.studies.common.sampling.fields import MOMENTS, MonteCarloEstimates
from numeth_cli.studies.mc_run.execution import MonteCarloOutcome
from numeth_cli.studies.mc_run.plan import MonteCarloPlan
from numeth_cli.studies.mc_run.precision import compute_sampling_targets
from numeth_cli.studies.mc_run.spec import RunSpec
from numeth_cli.text_format import join_words

_MAX_HEADLINE_ITEMS = 3
_MAX_DETAILED_OUTPUTS = 2
_MAX_TABLES = 24
_RUNS_REMEDY = "more runs of the model"


def format_headline(estimates: MonteCarloEstimates, confidence: float) -> list[str]:
    level = f"{100 * confidence:g}%"
    lines = []
    for name, p in list(estimates.probabilities.items())[:_MAX_HEADLINE_ITEMS]:
        if p.value == 0:
            lines.append(f"P({name}): no hit, so below {p.high:.2g} with {level} confidence.")
        else:
            lines.append(f"P({name}) = {format_value(p)} ({level} interval {format_interval(p)}).")
    for name, y in list(estimates.outputs.items())[:_MAX_HEADLINE_ITEMS]:
        if y.min == y.max:
            lines.append(f"{name} was {format_value(y.min)} in every sample.")
        else:
            mean, std = format_value(y.mean), format_value(y.std)
            lines.append(f"{name} has mean {mean} and standard deviation {std}.")
    return lines + _describe_main_errors(estimates)[:1]


def _describe_main_errors(estimates: MonteCarloEstimates) -> list[str]:
    """Return the dominant error of each probability and mean that has several sources."""
    labelled = {f"P({name})": p for name, p in estimates.probabilities.items()}
    labelled |= {f"the mean of {name}": y.mean for name, y in estimates.outputs.items()}
    return [line for item in labelled.items() for line in describe_dominant_error(*item)]


def build_tables(
    estimates: MonteCarloEstimates,
    quantiles: Sequence[float],
    confidence: float,
    resampled: BootstrapResult | None,
) -> list[Table]:
    columns = ["Estimate", f"{100 * confidence:g}% interval"]
    columns += ["Bootstrap interval"] if resampled else []

    def format_rows(
        labels: Iterable[str], values: Iterable[Estimate], bootstrap_estimates: Iterable[Estimate]
    ) -> list[list[object]]:
        extra = iter(bootstrap_estimates)
        return [
            [label, e, format_interval(e), *([format_interval(next(extra))] if resampled else [])]
            for label, e in zip(labels, values, strict=True)
        ]

    tables, show_details = [], len(estimates.outputs) <= _MAX_DETAILED_OUTPUTS
    if probabilities := estimates.probabilities:
        bootstrap_estimates = resampled.probabilities.values() if resampled else ()
        body = format_rows(probabilities, probabilities.values(), bootstrap_estimates)
        tables.append(Table("Probabilities", ["Event", *columns], body))
    if not show_details:
        overview = [[name, y.mean, y.std, y.min, y.max] for name, y in estimates.outputs.items()]
        tables.append(Table("Outputs", ["Output", "Mean", "Std", "Min", "Max"], overview))
    labels = [*MOMENTS, *(f"{100 * p:.12g}% quantile" for p in quantiles)]
    for name, y in list(estimates.outputs.items())[:_MAX_TABLES]:
        if y.max > y.min:
            values = [*(getattr(y, moment) for moment in MOMENTS), *y.quantiles]
            body = format_rows(labels, values, resampled.outputs[name] if resampled else ())
            note = f"The samples ranged from {format_value(y.min)} to {format_value(y.max)}."
            tables.append(
                Table(f"Output {name}", ["Statistic", *columns], body, note, terminal=show_details)
            )
    if estimates.covariances:
        pairs = [
            [f"{a}, {b}", c, r, format_interval(r)]
            for (a, b), (c, r) in estimates.covariances.items()
        ]
        tables.append(
            Table("Covariances", ["Outputs", "Covariance", "Correlation", columns[1]], pairs)
        )
    return tables


def _format_reduction_rows(estimates: MonteCarloEstimates) -> Sequence[Sequence[object]]:
    """Return the variance reduction factors of the first few estimates."""
    reductions = {f"P({name})": r for name, r in estimates.probability_reductions.items()}
    reductions |= {f"mean of {name}": r for name, r in estimates.output_reductions.items()}
    return [
        [f"Variance reduction, {label}", f"{format_value(float(f'{factor:.3g}'))} times"]
        for label, factor in reductions.items()
        if isfinite(factor) and factor != 1
    ][:6]


def build_sampling_table(
    spec: RunSpec, layout: SampleLayout, estimates: MonteCarloEstimates, values: dict[str, Any]
) -> Table:
    n = estimates.n
    samples = f"{format_value(n)} ({spec.sampler}"
    samples += f", in {layout.cells} independent replicates)" if layout.replicated else ")"
    rows: list[Sequence[object]] = [["Samples", samples], *_format_reduction_rows(estimates)]
    if spec.importance:
        rows.append(["Effective samples", round(values["effective_samples"])])
        rows.append(["Kullback-Leibler divergence", values["importance"]["kl_divergence"]])
    for name, error in list(values.get("prediction_error", {}).items())[:6]:
        rows.append([f"Prediction error's std, {name}", error["std"]])
    if tenfold_count := values["samples_for_tenfold_precision"]:
        advice = f"about {_format_count(tenfold_count)} samples"
    else:
        headline_estimates = [*estimates.probabilities.values()]
        headline_estimates += [y.mean for y in estimates.outputs.values()]
        remedy = list_remedies(headline_estimates) or _RUNS_REMEDY
        advice = f"more samples do not suffice; it needs {remedy}"
    if joint_counts := values.get("control_variate", {}).get("for_tenfold_precision"):
        advice += (
            f", or {_format_count(joint_counts['samples'])} with "
            f"control_variate.samples: {_format_count(joint_counts['control_samples'])}"
        )
    rows.append(["For a tenfold smaller error", advice])
    notes = []
    if surrogate := values.get("surrogate"):
        notes.append("The samples, in samples.csv and the figures too, are the surrogate's.")
        if paths := surrogate["fallback_estimates"]:
            names = join_words(paths, limit=4)
            notes.append(f"The model's own runs gave the better estimate of {names}.")
    if n > spec.samples:
        notes.append(f"This sampler rounded {spec.samples:,} samples up to {n:,}.")
    elif n < spec.samples:
        notes.append("The run stopped early, on its `precision`.")
    if 0 < (kept := values["samples_kept"]) < n:
        notes.append(f"samples.csv holds the first {kept:,}; `keep_samples: all` keeps them all.")
    return Table("Sampling", rows=rows, note=" ".join(notes))


def describe_missed_precision(plan: MonteCarloPlan, outcome: MonteCarloOutcome) -> str | None:
    estimates, totals = outcome.sampled, outcome.estimates.index_by_path()
    targets, unreachable = compute_sampling_targets(plan.targets, estimates, outcome.terms)
    for path, (atol, rtol) in plan.targets.items():
        total, is_fallback = totals[path], path in outcome.fallback_estimates
        is_reached = total.max_extent <= atol + rtol * abs(total.value)
        if not is_reached and (is_fallback or path in unreachable):
            remedy = _RUNS_REMEDY if is_fallback else list_remedies([total])
            return (
                f"{path} did not reach its precision: its interval is {format_interval(total)}. "
                f"More samples do not suffice; it needs {remedy}"
            )
    factors = estimates.compute_growth_factors(targets)
    path = max(factors, key=lambda key: factors[key], default="")
    if not path or factors[path] <= 1:
        return None
    required_count = estimates.n * factors[path]
    remedy = "raise samples or the tolerance"
    if required_count < 1e18:
        remedy = f"raise samples to about {_format_count(1.1 * required_count)}"
        joint_factor = max(estimates.compute_growth_factors(targets, control_grows=True).values())
        if joint_factor < factors[path]:
            remedy += (
                f", or to {_format_count(1.1 * joint_factor * estimates.n)} with "
                f"control_variate.samples: {_format_count(1.1 * joint_factor * plan.control_count)}"
            )
    if plan.evaluator.failure_count and path.startswith("probabilities."):
        remedy = "its interval allows for the failed evaluations, so more samples do not narrow it"
    return f"{path} did not reach its precision in {format_value(estimates.n)} samples: {remedy}"


def _format_count(count: float) -> str:
    return format_value(ceil(float(f"{count:.2g}")))
