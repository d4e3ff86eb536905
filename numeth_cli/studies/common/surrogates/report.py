"""The result that `surrogate fit` and `surrogate active` have in common."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.surrogates.accuracy import PredictionAccuracy, compute_rms
from numeth_cli.algorithms.surrogates.curve_surrogate import CurveAccuracy, CurveSurrogate
from numeth_cli.algorithms.surrogates.training_region import TrainingRegion
from numeth_cli.models.kinds.surrogate.storage import FILE_NAME, Kind, StoredSurrogate, Validation
from numeth_cli.names import strip_index
from numeth_cli.results.digits import format_interval, format_value
from numeth_cli.results.result import Answer, Figure, Result, Table
from numeth_cli.studies.common.data_source import Experiment
from numeth_cli.studies.common.outputs import MAX_DEFAULT_CELL_COUNT
from numeth_cli.studies.common.surrogates.curve_figures import build_curve_accuracy_figure
from numeth_cli.studies.common.surrogates.diagnostics import warn_on_poor_accuracy
from numeth_cli.studies.common.surrogates.figures import build_accuracy_figure, build_slices_figure
from numeth_cli.studies.common.surrogates.fitted import FittedResponse
from numeth_cli.studies.common.surrogates.training import SurrogatePlan
from numeth_cli.studies.study import Context

MAX_DETAILED_RESPONSES = 3  # those with the largest relative errors
_EXPECTED_ERROR_SAMPLE_COUNT = 1000
_MIN_EXPECTED_ERROR_RATIO = 5  # to the cross-validated error, for the headline to report it
_KERNEL_LABELS = {
    "squared_exponential": "squared exponential",
    "matern52": "Matérn 5/2",
    "matern32": "Matérn 3/2",
}


def build_surrogate_result(
    kind: Kind,
    fitted: Mapping[str, FittedResponse],
    runs: Experiment,
    test: Experiment | None,
    plan: SurrogatePlan,
    context: Context,
) -> Result:
    """With one response, its fields also stand at the top of the result."""
    space = plan.training.space
    if test is None and space is not None and plan.training.evaluator is not None:
        x = space.sample(context.create_rng("expected error"), _EXPECTED_ERROR_SAMPLE_COUNT)
        fitted = {
            name: replace(
                fit, expected_rmse=compute_rms(fit.emulator.predict(x, noisy=True)[1].ravel())
            )
            for name, fit in fitted.items()
        }
    ranked = sorted(fitted, key=lambda name: -_compute_relative_error(fitted[name].accuracy))
    detailed = [name for name in fitted if name in ranked[:MAX_DETAILED_RESPONSES]]
    for name in detailed:
        warn_on_poor_accuracy(name, fitted[name], runs, context)
    responses = {name: fit.build_result_fields() for name, fit in fitted.items()}
    curves = {name: responses.pop(name) for name, fit in fitted.items() if _is_curve(fit)}
    values = {"method": kind, **runs.get_result_fields(), "responses": responses}
    if curves:
        values["curves"] = curves
    elif len(fitted) == 1:
        values |= responses[detailed[0]]

    region = TrainingRegion.from_points(runs.factors, runs.x, plan.symmetry_group)
    stored = StoredSurrogate(
        kind,
        runs.factors,
        {
            name: fit.emulator.to_data()
            | Validation(
                len(runs.x),
                fit.cross_validation.rmse,
                (fit.cross_validation.actual if name in curves else runs.responses[name]).std(),
            ).to_data()
            for name, fit in fitted.items()
        },
        space.constants if space else {},
        region.to_data(),
    )

    def drop_curves(table: Experiment) -> Experiment:
        scalars = {k: y for k, y in table.responses.items() if strip_index(k) not in curves}
        return replace(table, responses=scalars)

    is_large = len(runs.x) * len(runs.responses) > MAX_DEFAULT_CELL_COUNT
    training_table = (drop_curves(runs) if is_large else runs).to_table()
    files: dict[str, Any] = {FILE_NAME: stored.write, "training.csv": training_table}
    if test:
        files["test.csv"] = drop_curves(test).to_table() | _build_test_columns(fitted)
    tables = [_build_accuracy_table(fitted)]
    figures: list[Figure] = []
    for number, name in enumerate(detailed, 1):
        fit, suffix = fitted[name], f"-{number}" if len(detailed) > 1 else ""
        if isinstance(fit.emulator, CurveSurrogate):
            assert isinstance(fit.accuracy, CurveAccuracy)
            tables.append(_build_mode_table(name, fit.details))
            figures.append(
                build_curve_accuracy_figure(
                    f"accuracy{suffix}", name, fit.emulator, fit.accuracy, has_test_set=bool(test)
                )
            )
            continue
        build_tables = _build_pce_tables if kind == "pce" else _build_kernel_tables
        tables += build_tables(name, fit.details)
        figures += [
            build_accuracy_figure(f"accuracy{suffix}", name, fit.accuracy, has_test_set=bool(test)),
            build_slices_figure(f"slices{suffix}", name, fit.emulator, region.factors, runs.x),
        ]
    headline = [_format_headline(name, fitted[name], runs) for name in detailed]
    if len(detailed) < len(fitted):
        headline.append(f"These are the {len(detailed)} least accurate of {len(fitted)} responses.")
    return Result(values, headline, tables, figures, files, _build_answers(fitted))


def _is_curve(fit: FittedResponse) -> bool:
    return isinstance(fit.emulator, CurveSurrogate)


def _build_mode_table(name: str, details: Mapping[str, Any]) -> Table:
    rows: list[list[object]] = [
        [f"points of {details['axis_name']}", len(details["axis"])],
        ["principal components", details["modes"]],
        ["RMSE of their truncation", f"{details['truncation_rmse']:.2g}"],
    ]
    return Table(f"Curve {name}", (), rows, "The errors and intervals include the truncation.")


def _compute_relative_error(accuracy: PredictionAccuracy) -> float:
    return accuracy.rmse / (float(accuracy.actual.std()) or 1.0)


def _format_headline(name: str, fitted: FittedResponse, runs: Experiment) -> str:
    accuracy = fitted.accuracy
    source = f"on {accuracy.point_count:,} test points" if fitted.test else "in cross-validation"
    std, expected = accuracy.actual.std(), fitted.expected_rmse or 0
    is_varying = accuracy.actual.max() > accuracy.actual.min()
    percent = 100 * _compute_relative_error(accuracy)
    percent_text = "under 0.001" if percent < 1e-3 else format_value(float(f"{percent:.2g}"))
    relative_text = f" ({percent_text}% of its standard deviation)" if is_varying else ""
    if fitted.test:
        source += f", and {accuracy.coverage:.0%} of them lie inside its 95% intervals"
    elif fitted.between_level_errors:
        error = fitted.between_level_errors[0]
        source += (
            f", but only at the {len(error.levels)} values of {runs.factors[error.column].name} "
            f"that were run. Between them it may reach {error.rmse:.2g}, as it does when one is "
            "left out"
        )
    elif is_varying and expected > max(_MIN_EXPECTED_ERROR_RATIO * accuracy.rmse, 1e-6 * std):
        source += f". Away from the runs it expects more: about {expected:.2g} over all inputs"
    return (
        f"From {len(runs.x):,} runs, the surrogate of {name} has an RMSE of {accuracy.rmse:.2g}"
        f"{relative_text} {source}."
    )


def _build_accuracy_table(fitted: Mapping[str, FittedResponse]) -> Table:
    rows = []
    for name, fit in fitted.items():
        fields = fit.build_result_fields()
        sources = {"test": fields.get("test"), "cross-validation": fields["cross_validation"]}
        if single_fidelity := fields.get("single_fidelity"):
            sources["single fidelity"] = single_fidelity.get(
                "test", single_fidelity["cross_validation"]
            )
        rows += [
            [
                name,
                source,
                metrics["points"],
                Estimate(metrics["rmse"], metrics["rmse_std_error"] or 0.0),
                f"{metrics['max_error']:.2g}",
                f"{metrics['coverage']:.0%}",
            ]
            for source, metrics in sources.items()
            if metrics
        ]
    return Table("Accuracy", ["response", "on", "points", "RMSE", "worst", "covered"], rows)


def _build_kernel_tables(name: str, details: Mapping[str, Any]) -> list[Table]:
    kernel = details["kernel"]
    titles = {"length_scales": "length scale", "warping": "warping", "shares": "ANOVA share"}
    hyperparameters = {title: kernel[key] for key, title in titles.items() if kernel[key]}
    rows = [
        [factor, *(f"{column[factor]:.3g}" for column in hyperparameters.values())]
        for factor in kernel["length_scales"]
    ]
    noise, jitter = details["noise_std"], details["jitter_std"]
    note = "Length scales are in units of each factor's range. "
    note += "ANOVA shares are kernel weights, not sensitivities. " * bool(kernel["shares"])
    note += f"The noise (std) is {noise:.2g}" if noise > jitter else "No noise stands out"
    note += " beyond that of the rows" * ("row_noise_std" in details)
    note += f"; the jitter that masks rounding is {jitter:.2g}."
    name = f"log({name})" if details["log_output"] else name
    if symmetry := details.get("symmetry"):
        note += f" The kernel is averaged over {symmetry['order']} permutations."
    title = f"Kernel of {name}: {_KERNEL_LABELS[kernel['family']]}"
    return [Table(title, ["factor", *hyperparameters], rows, note)]


def _build_pce_tables(name: str, details: Mapping[str, Any]) -> list[Table]:
    rows = [["terms", details["terms"]], ["highest degree", details["degree"]]]
    rows += [[key, details[key]] for key in ("mean", "std") if key in details]
    tables = [Table(f"Expansion of {name}", (), rows)]
    if "first" in details:
        first, total = details["first"], details["total"]
        rows = [
            [factor, *_format_sobol_index(first[factor]), *_format_sobol_index(total[factor])]
            for factor in sorted(total, key=lambda factor: -total[factor].value)
        ]
        columns = ["factor", "first order", "interval", "total", "interval"]
        tables.append(Table(f"Sobol' indices of {name}", columns, rows))
    return tables


def _format_sobol_index(index: Estimate) -> tuple[str, str]:
    """To four decimals at most, however exact the expansion is."""
    low, value, high = (round(v, 4) for v in (index.low, index.value, index.high))
    rounded = Estimate(value, 0.0, low, high)
    return format_value(rounded), format_interval(rounded)


def _build_test_columns(fitted: Mapping[str, FittedResponse]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name, fit in fitted.items():
        if _is_curve(fit):
            errors = fit.accuracy.split_runs(fit.accuracy.errors)
            columns[f"{name}_rmse"] = list(map(compute_rms, errors))
            continue
        columns[f"{name}_predicted"] = fit.accuracy.actual - fit.accuracy.errors
        columns[f"{name}_std"] = fit.accuracy.stds
    return columns


def _build_answers(fitted: Mapping[str, FittedResponse]) -> list[Answer]:
    """Use loose tolerances, because rounding on another machine can change the selected kernel."""
    answers = []
    for name, fit in fitted.items():
        group = "curves" if _is_curve(fit) else "responses"
        path = f"{group}.{name}.{'test' if fit.test else 'cross_validation'}.rmse"
        answers.append(Answer(path, rtol=0.5, atol=1e-5 * float(fit.accuracy.actual.std())))
        if "first" in fit.details:
            answers += [Answer(f"responses.{name}.{key}", atol=1e-3) for key in ("first", "total")]
    return answers
