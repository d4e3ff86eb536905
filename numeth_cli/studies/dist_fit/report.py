"""The values, headline and tables of `dist fit`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from numeth_cli.algorithms.fitting.copula import CopulaFit, estimate_tau
from numeth_cli.algorithms.fitting.marginal import FitFailure
from numeth_cli.arrays import Matrix
from numeth_cli.results import Answer, Files, Result, Table, format_interval, format_value
from numeth_cli.studies.dist_fit.analysis import ColumnAnalysis
from numeth_cli.studies.dist_fit.figures import build_copula_figure, build_fit_figure
from numeth_cli.studies.dist_fit.spec import DistFitSpec
from numeth_cli.studies.study import Context
from numeth_cli.text_format import join_words, pluralize

_REJECTION_LEVEL = 0.01
_PLAUSIBLE_WEIGHT = 0.1
_FAILURE_MESSAGES = {
    FitFailure.TOO_FEW_VALUES: "has too many parameters for so few values",
    FitFailure.OUTSIDE_SUPPORT: "cannot take all the values",
    FitFailure.UNBOUNDED_LIKELIHOOD: "has an unbounded likelihood unless `loc` or a shape is fixed",
}


def describe_failures(failures: Mapping[str, FitFailure]) -> str:
    return "; ".join(f"{name} {_FAILURE_MESSAGES[reason]}" for name, reason in failures.items())


def build_result(
    spec: DistFitSpec,
    analyses: Mapping[str, ColumnAnalysis],
    failures: Mapping[str, Mapping[str, FitFailure]],
    copulas: Sequence[CopulaFit] | None,
    complete_rows: Matrix | None,
    files: Files,
    context: Context,
) -> Result:
    columns, headline, tables, figures = {}, [], list[Table](), []
    for index, (name, analysis) in enumerate(analyses.items()):
        columns[name] = _build_column_values(spec, analysis) | {"unfitted": failures[name]}
        headline.append(_describe_column(name, analysis))
        tables += _iter_column_tables(name, columns[name], spec.confidence)
        figures.append(build_fit_figure(name, analysis, spec.confidence, index))
        if (p_value := analysis.best.test.p_value) < _REJECTION_LEVEL:
            context.add_warning(
                f"The data reject even the best family for {name} (p = {p_value:.2g}): see the Q-Q "
                "plot, and add `families` or use `dist: empirical`."
            )
    values: dict[str, Any] = {"columns": columns, "copula": None}
    if copulas is not None and complete_rows is not None:
        values["copula"] = copula = _build_copula_values(spec, copulas, len(complete_rows))
        headline.append(
            f"The best copula is {copula['family']}."
            if copulas
            else "The columns show no significant dependence."
        )
        tables += _iter_copula_tables(copula) if copulas else ()
        figures.append(build_copula_figure(spec.columns, complete_rows))
    answers = [
        Answer(f"columns.{name}.fits.{column['best']}.log_likelihood", atol=1e-3)
        for name, column in columns.items()
    ]
    return Result(values, headline, tables, figures, files, answers)


def _build_column_values(spec: DistFitSpec, analysis: ColumnAnalysis) -> dict[str, Any]:
    fits = {
        each.fit.family.name: {
            "parameters": each.parameters,
            "fixed": each.fit.family.fixed,
            "log_likelihood": each.fit.log_likelihood,
            "aic": each.fit.aic,
            "weight": each.weight,
            "anderson_darling": each.test,
        }
        for each in analysis.fits
    }
    return {
        "count": analysis.sample.size,
        "censored": int(np.count_nonzero(analysis.sample.sides)),
        "best": analysis.best.fit.family.name,
        "fits": fits,
        "tolerance_bounds": [
            analysis.compute_tolerance_bound(each, spec.confidence) for each in spec.tolerance
        ],
    }


def _describe_column(name: str, analysis: ColumnAnalysis) -> str:
    parameters = [f"{k} = {format_value(v)}" for k, v in analysis.best.parameters.items()]
    others = [f.fit.family.name for f in analysis.fits[1:] if f.weight > _PLAUSIBLE_WEIGHT]
    return (
        f"The best fit to {pluralize(analysis.sample.size, 'value')} of {name} is "
        f"{analysis.best.fit.family.name}, with {join_words(parameters)}."
        + (f" The data also support {join_words(others)}." if others else "")
    )


def _iter_column_tables(name: str, column: Mapping[str, Any], confidence: float) -> Iterator[Table]:
    fits = column["fits"]
    rows = [
        [family, f"{fit['aic']:.1f}", f"{fit['weight']:.2f}", f"{test.statistic:.3g}", test.p_value]
        for family, fit in fits.items()
        for test in [fit["anderson_darling"]]
    ]
    note = "A small p-value of the Anderson-Darling statistic A² rejects a family."
    note += f" Not fitted: {describe_failures(column['unfitted'])}." * bool(column["unfitted"])
    yield Table(f"Fits to {name}", ["Family", "AIC", "Weight", "A²", "p-value"], rows, note)
    yield Table(
        f"Tolerance bounds of {name}",
        ["Proportion", "Lies above", "Lies below"],
        [[b.proportion, f"{b.lower:.4g}", f"{b.upper:.4g}"] for b in column["tolerance_bounds"]],
        f"Each bound is one-sided at {100 * confidence:g}% confidence, over all the families.",
    )
    yield Table(
        f"Parameters for {name}",
        ["Family", "Parameter", "Estimate", f"{100 * confidence:g}% interval"],
        [
            [family, parameter, estimate, format_interval(estimate)]
            for family, fit in fits.items()
            for parameter, estimate in fit["parameters"].items()
        ],
        terminal=False,
    )


def _build_copula_values(
    spec: DistFitSpec, fits: Sequence[CopulaFit], row_count: int
) -> dict[str, Any]:
    names = spec.columns
    if not fits:
        return {"family": "independent", "inputs": names, "count": row_count}
    best = fits[0]
    pairs = [
        {"inputs": [names[i], names[j]], "tau": estimate_tau(tau, row_count, spec.confidence)}
        for i, j in combinations(range(len(names)), 2)
        for tau in [float(np.broadcast_to(best.tau, (len(names), len(names)))[i, j])]
    ]
    return {
        "family": best.family,
        "inputs": names,
        "count": row_count,
        "tau": None if np.ndim(best.tau) else pairs[0]["tau"],
        "pairs": pairs if np.ndim(best.tau) else [],
        "dof": best.dof if best.family == "student_t" else None,
        "reflect": [names[j] for j in best.reflected],
        "fits": {f.family: {"log_likelihood": f.log_likelihood, "aic": f.aic} for f in fits},
    }


def _iter_copula_tables(copula: Mapping[str, Any]) -> Iterator[Table]:
    note = f"Reflected: {join_words(copula['reflect'])}." if copula["reflect"] else ""
    rows = [[family, f"{fit['aic']:.1f}"] for family, fit in copula["fits"].items()]
    yield Table("Copulas", ["Family", "AIC"], rows, note)
    yield Table(
        "Kendall's tau",
        ["Columns", "Estimate", "Interval"],
        [
            [join_words(pair["inputs"]), pair["tau"], format_interval(pair["tau"])]
            for pair in copula["pairs"] or [copula]
        ],
    )
