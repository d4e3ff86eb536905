"""The history, baseline and best run that active learning adds to a surrogate's result."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.surrogates.active_learning import StopReason, TrainingData
from numeth_cli.algorithms.surrogates.response_strategy import (
    LearningStep,
    ResponseStrategy,
    find_best_row,
)
from numeth_cli.arrays import select_spaced_indices
from numeth_cli.results.digits import format_value
from numeth_cli.results.result import Answer, Figure, Result, Table
from numeth_cli.studies.common.data_source import Experiment, make_unique_name
from numeth_cli.studies.study import Context
from numeth_cli.studies.surrogate_active.figures import (
    Curve,
    build_error_figure,
    build_improvement_figure,
    build_points_figure,
)
from numeth_cli.text_format import pluralize

_SCORE_KEYS = {
    "variance": "largest_std",
    "integrated_variance": "variance_reduction",
    "expected_improvement": "expected_improvement",
}
_STOP_REASONS = {
    StopReason.CONVERGED: "target_error",
    StopReason.MAX_EVALUATIONS: "max_evaluations",
    StopReason.MAX_STEPS: "iterations",
    StopReason.NO_CANDIDATES: "candidates",
}
_TABLE_ROW_COUNT = 6


@dataclass(frozen=True)
class LearningResult:
    strategy: ResponseStrategy
    runs: Experiment  # with NaN where a run failed
    data: TrainingData
    stop_reason: StopReason


def add_learning_history(
    base: Result,
    result: LearningResult,
    baseline: LearningResult | None,
    confidence: float,
    context: Context,
) -> Result:
    _warn_on_termination(result, context)
    strategy, runs, steps = result.strategy, result.runs, result.data.steps
    history, columns = _build_history_rows(strategy), runs.to_table()
    values: dict[str, Any] = {
        "acquisition": strategy.acquisition,
        "stopped_by": _STOP_REASONS[result.stop_reason],
    }
    headline, answers, figures = list(base.headline), list(base.answers), []
    files = {
        **base.files,
        "training.csv": {make_unique_name("step", list(columns)): steps} | columns,
        "history.csv": _convert_rows_to_columns(history),
    }
    name, *other_names = strategy.get_response_stds()
    if baseline is not None:
        rows, last = _build_history_rows(baseline.strategy), baseline.strategy.history[-1]
        evaluation_count = int(np.count_nonzero(baseline.data.steps))
        values["baseline"] = {"evaluations": evaluation_count, **rows[-1], "history": rows}
        files["baseline.csv"] = _convert_rows_to_columns(rows)
        if not other_names:
            error, count = last.errors[name], last.point_count
            headline.append(f"Sobol' points alone reach {error:.2g} with {count:,} runs.")
    metric_name, curves = _build_error_curves(strategy, baseline)
    if len(history) > 1:
        if strategy.objective_sign:
            figures.append(_build_improvement_figure(name, strategy.history))
        target = None if other_names else strategy.target_errors.get(name)
        figures.append(build_error_figure(metric_name, curves, target))
        figures.append(build_points_figure(runs.factors, runs.x, steps))
    if sign := strategy.objective_sign:
        y = runs.responses[name]
        best = values["best"] = _summarize_best_run(result, name, confidence)
        point = ", ".join(f"{key} = {format_value(value)}" for key, value in best["point"].items())
        headline.insert(0, f"The best run gave {name} = {best['value']:.8g}, at {point}.")
        if sign * best["value"] > np.nanmin(sign * y):
            headline[0] += " The fit attributes better values elsewhere to noise."
        answers = [Answer("best.value", rtol=1e-3, atol=1e-3 * float(np.nanstd(y)))]
    history_tables = [_build_history_table(metric_name, curves)] if len(history) > 1 else []
    return replace(
        base,
        values=base.values | values | {"history": history},
        headline=headline,
        tables=[base.tables[0], *history_tables, *base.tables[1:]],
        figures=[*figures, *base.figures],
        files=files,
        answers=answers,
    )


def _warn_on_termination(result: LearningResult, context: Context) -> None:
    steps = pluralize(len(result.strategy.history) - 1, "step")
    if result.stop_reason is StopReason.NO_CANDIDATES:
        context.add_warning(
            f"Stopped after {steps}: every candidate had been run already or is a test point."
        )
    if result.strategy.target_errors and result.stop_reason is not StopReason.CONVERGED:
        context.add_warning(f"The target error was not reached and held within {steps}.")


def _build_history_rows(strategy: ResponseStrategy) -> list[dict[str, Any]]:
    """With several responses, each error's key ends in the response's name."""
    rows, is_multi_response = [], len(strategy.get_response_stds()) > 1
    for step_index, step in enumerate(strategy.history):
        row: dict[str, Any] = {"step": step_index, "points": step.point_count}
        for source in ("test", "cross_validation", "single_fidelity"):
            for name, error in getattr(step, source).items():
                row[f"{source}_rmse" + f"_{name}" * is_multi_response] = error
        if key := _SCORE_KEYS.get(strategy.acquisition):
            row[key] = step.acquisition_score
        rows.append(row if step.best_value is None else row | {"best": step.best_value})
    return rows


def _convert_rows_to_columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {key: [row[key] for row in rows] for key in rows[0]}


def _summarize_best_run(result: LearningResult, name: str, confidence: float) -> dict[str, Any]:
    runs = result.runs.select_rows(result.data.is_successful)
    learner, y = result.strategy.learners[name], runs.responses[name]
    row = find_best_row(learner, runs.x, y)
    mean, std = learner.selected_model.predict(runs.x[[row]])
    point = {f.name: f.decode_value(x) for f, x in zip(runs.factors, runs.x[row], strict=True)}
    predicted = Estimate.from_normal(mean[0], std[0], confidence)
    return {"value": float(y[row]), "point": point, "predicted": predicted}


def _build_error_curves(
    strategy: ResponseStrategy, baseline: LearningResult | None
) -> tuple[str, dict[str, Curve]]:
    """Several responses give one curve: the largest error relative to its standard deviation."""
    metric_name = "test RMSE" if strategy.test else "cross-validated RMSE"
    scales = strategy.get_response_stds()
    if len(scales) > 1:
        metric_name = f"largest {metric_name} / standard deviation"
    else:
        scales = dict.fromkeys(scales, 1.0)

    def build_curve(history: list[LearningStep], source: str = "errors") -> Curve:
        errors = [max(e / scales[n] for n, e in getattr(s, source).items()) for s in history]
        return [step.point_count for step in history], errors

    curves = {"picked by " + strategy.acquisition.replace("_", " "): build_curve(strategy.history)}
    if baseline is not None:
        curves["Sobol' baseline"] = build_curve(baseline.strategy.history)
    if strategy.history[0].single_fidelity:
        curves["single fidelity"] = build_curve(strategy.history, "single_fidelity")
    return metric_name, curves


def _build_history_table(metric_name: str, curves: dict[str, Curve]) -> Table:
    points = next(iter(curves.values()))[0]
    steps = select_spaced_indices(len(points), _TABLE_ROW_COUNT)
    rows = [
        [i, points[i], *(f"{e[i]:.2g}" if i < len(e) else None for _, e in curves.values())]
        for i in steps.tolist()
    ]
    return Table(f"History of the {metric_name}", ["step", "points", *curves], rows)


def _build_improvement_figure(name: str, history: list[LearningStep]) -> Figure:
    counts = [step.point_count for step in history]
    expected = counts[:-1], [step.acquisition_score or 0.0 for step in history[1:]]
    best = counts, [step.best_value or 0.0 for step in history]
    return build_improvement_figure(name, expected, best)
