"""The headline, tables and output summaries of `fem converge`."""

from typing import Any

import numpy as np

from numeth_cli.algorithms.numerics.richardson import Extrapolation
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.arrays import Vector
from numeth_cli.results import Table, format_interval, format_value
from numeth_cli.studies.common.fem.report import ERROR_LABELS

_MIN_RELATIVE_ERROR = 1e-9  # limits the digits shown of an extrapolated value
NORM_LABELS = {**ERROR_LABELS, "estimate": "estimated energy error"}


def summarize_outputs(
    finest: dict[str, Any], extrapolations: dict[str, Extrapolation]
) -> dict[str, Any]:
    def summarize_output(name: str, value: float) -> dict[str, float | None]:
        limit = extrapolations.get(name, Extrapolation(value, np.nan, None, False))
        low, high = limit.value - limit.error, limit.value + limit.error
        return {"value": limit.value, "low": low, "high": high, "rate": limit.rate, "finest": value}

    return {
        name: [summarize_output(f"{name}[{i}]", v) for i, v in enumerate(value)]
        if isinstance(value, list)
        else summarize_output(name, value)
        for name, value in finest.items()
    }


def _to_estimate(limit: Extrapolation) -> Estimate:
    error = max(limit.error, _MIN_RELATIVE_ERROR * abs(limit.value))
    return Estimate(limit.value, np.nan, limit.value - error, limit.value + error)


def format_headline(
    extrapolations: dict[str, Extrapolation], rates: dict[str, float | None]
) -> list[str]:
    lines = [
        f"{name} converges to {format_value(_to_estimate(limit))}, within {limit.error:.2g}."
        if limit.is_asymptotic
        else f"{name} has not converged: it is {format_value(limit.value)} at the finest level."
        for name, limit in list(extrapolations.items())[:3]
    ]
    observed = [
        f"{rate:.2f} for the {NORM_LABELS[norm]}"
        for norm, rate in rates.items()
        if rate is not None
    ]
    if observed:
        lines.append(f"The observed rate is {' and '.join(observed[:2])}.")
    return lines or ["No error above round-off was measured."]


def build_tables(
    levels: list[dict[str, Any]],
    series: dict[str, Vector],
    extrapolations: dict[str, Extrapolation],
    rates: dict[str, float | None],
    dof_label: str,
) -> list[Table]:
    count_keys = ["dofs", "steps"] if "steps" in levels[0] else ["dofs"]
    headers = [name.replace("dofs", dof_label) for name in count_keys]
    tables = []
    if extrapolations:
        rows: list[list[object]] = []
        for name, limit in extrapolations.items():
            estimate, rate = _to_estimate(limit), limit.rate and f"{limit.rate:.2f}"
            is_unbounded = np.isnan(limit.error)
            cells = ["none", "diverges"] if is_unbounded else [estimate, format_interval(estimate)]
            rows.append([name, *cells, rate])
        tables.append(Table("Extrapolated outputs", ["output", "limit", "range", "rate"], rows))
    if series:
        rows = [
            [*(level[c] for c in count_keys), *(f"{v[i]:.9g}" for v in series.values())]
            for i, level in enumerate(levels)
        ]
        tables.append(Table("Outputs by level", [*headers, *series], rows))
    if rates:
        rows = [
            [
                *(level[c] for c in count_keys),
                *(f"{level['errors'][n]:.3e}" if n in level["errors"] else None for n in rates),
            ]
            for level in levels
        ]
        padding = [""] * (len(count_keys) - 1)
        rows.append(["rate", *padding, *(rate and f"{rate:.2f}" for rate in rates.values())])
        tables.append(Table("Errors by level", [*headers, *(NORM_LABELS[n] for n in rates)], rows))
    return tables
