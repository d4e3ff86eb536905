"""`runs show` for a run without a result. Nothing of the run is executed."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.estimate import compute_z_critical
from numeth_cli.algorithms.probability.estimators import estimate_probability
from numeth_cli.arrays import Batch, get_batch_size
from numeth_cli.models.failures import describe_point
from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.results import format_interval, format_value
from numeth_cli.runs.evaluations import read_evaluations, resample_curves, stack_evaluations
from numeth_cli.runs.reports.page import ReportPage, TextTable
from numeth_cli.runs.storage.atomic_files import to_plain
from numeth_cli.runs.storage.stored import PROGRESS_FILE, StoredRun
from numeth_cli.spec.fields import to_formula

type Summary = tuple[dict[str, Any], list[list[str]]]  # fields, and labelled lines

_MIN_SAMPLE_SIZE = 5  # for a standard error
_MAX_OUTPUT_COUNT, _MAX_SHOWN_INPUTS = 10, 5
_CONFIDENCE = 0.95


def summarize_interim(run: StoredRun) -> tuple[dict[str, Any], ReportPage]:
    """Return the fields for `--json`, and the page for the terminal."""
    status, spec = run.status, run.spec
    progress: dict[str, Any] = {}
    with suppress(OSError, ValueError):
        progress = json.loads((run.path / PROGRESS_FILE).read_bytes())
    evaluations = read_evaluations(run)
    models = progress.get("models") or [each.model for each in evaluations[:1]]
    evaluations = [each for each in evaluations if each.model in models]
    stored = run.result if run.has_ended else {}
    successes = [each for each in evaluations if not each.failure]
    count = max(len(evaluations), progress.get("evaluations", 0))
    failed_count = max(len(evaluations) - len(successes), stored.get("failed_evaluations", 0))
    expected = EvaluationCount(
        progress.get("expected_evaluations", 0), progress.get("qualifier", "")
    )
    interval = progress.get("seconds_per_evaluation") if count < expected.count else None
    seconds_left = interval * (expected.count - count) if interval else None
    values: dict[str, Any] = {
        **{key: spec.get(key) for key in ("study", "name", "seed")},
        **stored,
        "status": status,
        "evaluations": count,
        "failed_evaluations": failed_count,
        "expected_evaluations": expected.count or None,
        "seconds_left": seconds_left,
    }
    rows = [
        ["Status", status],
        [
            "Done",
            f"{count:,} of {expected}" if count < expected.count else f"{count:,} evaluations",
        ],
        ["Failed", f"{failed_count:,}"],
    ]
    if seconds_left:
        rows.append(["Time left", expected.format_time_left(seconds_left)])
    if spec.get("study") == "opt minimize":  # the best design may be an earlier experiment
        reused = read_evaluations(run, reused=True)
        successes += [each for each in reused if each.model in models or not models]
    if successes:
        inputs, outputs = stack_evaluations(run, successes)
        fields: dict[str, Any] = {}
        lines: list[list[str]] = []
        if spec.get("study") == "opt minimize":
            fields, lines = _find_best_designs(spec, inputs, outputs)
        elif spec.get("study") == "mc reliability":
            fields, lines = _count_failures(spec, resample_curves(run, {**inputs, **outputs}))
        elif spec.get("study") == "mc sensitivity":
            fields, lines = _estimate_linear_shares(spec, inputs, outputs)
        elif progress.get("is_random_sample"):
            fields, lines = _estimate_means(outputs)
        values, rows = values | fields, rows + (lines or _list_ranges(outputs))
    if text := progress.get("interim_result"):
        values["interim_result"] = text
        rows.append(["Estimate", text])
    table = TextTable("So far", [], rows, [False, False])
    page = ReportPage(str(values["name"]), str(values["study"]), status, f"seed {values['seed']}")
    page = run.page if run.has_ended else replace(page, title=str(spec.get("title") or ""))
    return to_plain(values), replace(page, tables=[*page.tables, table])


def _select_scalars(outputs: Batch) -> list[str]:
    return [name for name, y in outputs.items() if y.ndim == 1][:_MAX_OUTPUT_COUNT]


def _list_ranges(outputs: Batch) -> list[list[str]]:
    return [
        [f"Range of {name}", " to ".join(map(format_value, (y.min(), y.max())))]
        for name in _select_scalars(outputs)
        if (y := outputs[name][np.isfinite(outputs[name])]).size
    ]


def _estimate_means(outputs: Batch) -> Summary:
    means, lines = {}, []
    for name in _select_scalars(outputs):
        if (y := outputs[name][np.isfinite(outputs[name])]).size >= _MIN_SAMPLE_SIZE:
            mean, error = y.mean(), y.std(ddof=1) / np.sqrt(y.size)
            means[name] = {"mean": {"value": mean, "std_error": error}}
            lines.append([f"Mean of {name}", f"{format_value(mean)}, standard error {error:.2g}"])
    return {"outputs": means}, lines


def _count_failures(spec: dict[str, Any], scope: Batch) -> Summary:
    """Only crude Monte Carlo samples the inputs' distribution, and so gives a probability."""
    failure = to_formula(spec["failure"])
    if not failure.names <= scope.keys():  # such as an input that does not reach the model
        return {}, []
    with np.errstate(all="ignore"):
        hits, count = int(np.sum(failure(scope))), get_batch_size(scope)
    fields: dict[str, Any] = {"failure_count": hits}
    lines = [["Failure condition", f"holds in {hits:,} of {count:,} evaluations"]]
    if spec.get("method") == "monte_carlo":
        p = fields["probability"] = estimate_probability(hits, count, _CONFIDENCE)
        lines.append(["Probability", f"{p.value:.2g} (95% interval {format_interval(p)})"])
    return fields, lines


def _estimate_linear_shares(spec: dict[str, Any], inputs: Batch, outputs: Batch) -> Summary:
    """Return squared correlations, which bound the first-order indices from below.

    Their intervals are by Fisher's z. Pick-freeze points repeat values, which count once.
    """
    is_designed = spec.get("design") or spec.get("max_evaluations") is not None
    columns = {
        k: x for k, x in inputs.items() if x.ndim == 1 and x.dtype.kind in "fi" and np.ptp(x)
    }
    count = max((len(np.unique(x)) for x in columns.values()), default=0)
    if is_designed or spec.get("method") in ("morris", "local") or count < _MIN_SAMPLE_SIZE:
        return {}, []
    margin = compute_z_critical(_CONFIDENCE) / np.sqrt(count - 3)
    fields, lines = {}, []
    for name in _select_scalars(outputs):
        with np.errstate(all="ignore"):
            r = {k: abs(np.corrcoef(x, outputs[name])[0, 1]) for k, x in columns.items()}
            shares = {
                k: np.tanh(np.maximum(np.arctanh(r[k]) + np.array([0, -margin, margin]), 0)) ** 2
                for k in sorted(r, key=r.__getitem__, reverse=True)
                if np.isfinite(r[k])
            }
        if shares:
            estimates = {
                k: dict(zip(("value", "low", "high"), v, strict=True)) for k, v in shares.items()
            }
            fields[name] = {"linear_share": estimates}
            texts = ["{} {:.0%} ({:.0%} to {:.0%})".format(k, *v) for k, v in shares.items()]
            lines.append([f"Linear shares of {name}", ", ".join(texts[:_MAX_SHOWN_INPUTS])])
    return {"outputs": fields}, lines


def _find_best_designs(spec: dict[str, Any], inputs: Batch, outputs: Batch) -> Summary:
    """Return the best feasible evaluation for each objective, or else the least infeasible."""
    from numeth_cli.studies.opt_minimize.objectives_constraints import parse_goals
    from numeth_cli.studies.opt_minimize.responses import stack_columns
    from numeth_cli.studies.opt_minimize.spec import MinimizeSpec

    keys = ("objective", "objectives", "maximize", "constraints")
    formulas = {key: spec[key] for key in keys if spec.get(key)}
    goals = parse_goals(MinimizeSpec.model_validate({"inputs": {"x": 0}, **formulas}))
    scope = {**inputs, **outputs}
    varying = [name for name, each in spec["inputs"].items() if isinstance(each, dict)]
    # Under uncertainty, one evaluation says nothing of a design's statistics.
    if set(varying) - set(spec.get("variables") or varying) or not goals.names <= scope.keys():
        return {}, []
    size = next(iter(outputs.values())).shape[-1]
    violation = np.zeros(size)
    with np.errstate(all="ignore"):
        for constraint in goals.constraints:
            excess = stack_columns([constraint.standard_form(scope)], size)
            excess = np.abs(excess) if constraint.is_equality else np.maximum(excess, 0)
            violation += np.where(excess < 1e-9, 0, excess).sum(axis=1)
        objectives = stack_columns([each.standard_form(scope) for each in goals.objectives], size)
    violation[~np.isfinite(objectives).all(axis=1)] = np.nan
    best, lines = [], []
    for objective, column in zip(goals.objectives, objectives.T, strict=False):
        index = np.lexsort((column, violation))[0]
        point = {name: inputs[name][..., index] for name in varying if name in inputs}
        value, is_feasible = objective.sign * column[index], bool(violation[index] == 0)
        best.append({"inputs": point, "objective": value, "feasible": is_feasible})
        text = f"{format_value(value)} at {describe_point(point)}"
        suffix = "" if is_feasible else "; no run meets the constraints yet"
        lines.append([f"Best {objective.name}", text + suffix])
    names = (each.name for each in goals.objectives)
    return {"best": best[0] if len(best) == 1 else dict(zip(names, best, strict=True))}, lines
