"""The result fields, tables and CSV file of `mc sensitivity`."""

from collections.abc import Mapping, Sequence
from heapq import nlargest
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.sensitivity.indices import SensitivityIndices
from numeth_cli.results import Answer, Figure, Result, Table
from numeth_cli.studies.mc_sensitivity import figures
from numeth_cli.studies.mc_sensitivity.factor_ranking import FactorRanking

LABELS = {
    "first": "first-order",
    "total": "total",
    "shapley": "Shapley effect",
    "mu_star": "μ*",
    "mu": "μ",
    "sigma": "σ",
    "gradient": "gradient",
    "per_std": "per std",
    "elasticity": "elasticity",
    "share": "share",
}
NOTES = {
    "first": "First-order: the share of the variance that knowing the input would remove.",
    "total": "Total: the share that would remain if all the others were known.",
    "shapley": "Each input's share of the variance, with interactions and dependence divided "
    "equally among the inputs involved.",
    "mu_star": "μ* is the mean change per unit of range; σ shows curvature or interaction.",
    "gradient": "Per std is the gradient times the input's standard deviation.",
}
_MAX_OUTPUTS_SHOWN = 6
_MAX_PAIRS_SHOWN = 10


def build_result(
    method: str,
    names: Sequence[str],
    outputs: Mapping[str, SensitivityIndices],
    sample_count: int,
    ranking: FactorRanking,
    files: Mapping[str, Any],
) -> Result:
    """`names` are those of the inputs and groups. `sample_count` is 0 for the local method."""
    values = {
        "method": method,
        **({"samples": sample_count} if sample_count else {}),
        "outputs": {k: {**i.summary, **_label_indices(names, i)} for k, i in outputs.items()},
        "pin_down": ranking.priority_factors,
        "can_be_fixed": ranking.fixable_factors,
    }
    varying = [(name, indices) for name, indices in outputs.items() if not indices.is_constant]
    tables: list[Table] = []
    charts: list[Figure] = []
    for number, (output, indices) in enumerate(varying[:_MAX_OUTPUTS_SHOWN]):
        tables += _build_tables(output, names, indices, explain=number == 0)
        charts.append(figures.plot_indices(f"indices-{number + 1}", output, names, indices, LABELS))
    if len(varying) > _MAX_OUTPUTS_SHOWN:
        omitted_count = len(varying) - _MAX_OUTPUTS_SHOWN
        tables.append(Table("Other outputs", note=f"indices.csv has {omitted_count} more outputs."))
    files = {"indices.csv": _build_csv_columns(names, outputs), **files}
    return Result(values, ranking.sentences, tables, charts, files, [Answer("outputs", 1e-4, 1e-9)])


def _label_indices(
    names: Sequence[str], indices: SensitivityIndices
) -> dict[str, dict[str, Estimate]]:
    named = {kind: dict(zip(names, row, strict=True)) for kind, row in indices.measures.items()}
    if indices.second_order:
        pairs = indices.second_order.items()
        named["second"] = {f"{names[i]}*{names[j]}": e for (i, j), e in pairs}
    return named


def _build_csv_columns(
    names: Sequence[str], outputs: Mapping[str, SensitivityIndices]
) -> dict[str, list[Any]]:
    rows = [
        (output, kind, name, e.value, e.std_error, e.low, e.high)
        for output, indices in outputs.items()
        for kind, estimates in _label_indices(names, indices).items()
        for name, e in estimates.items()
    ]
    header = ("output", "measure", "input", "value", "std_error", "low", "high")
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def _build_tables(
    output: str, names: Sequence[str], indices: SensitivityIndices, *, explain: bool
) -> list[Table]:
    order, columns = indices.rank_inputs(), ["input"]
    cells: list[Sequence[object]] = [[names[i] for i in order]]
    for kind, estimates in indices.measures.items():
        ranked = [estimates[i] for i in order]
        if kind in ("first", "total", "shapley"):
            columns += [LABELS[kind], "interval"]
            cells += _format_index_columns(ranked)
        else:
            columns.append(LABELS[kind])
            cells.append(
                _format_index_columns(ranked)[0]
                if kind == "share"
                else [_drop_negligible_error(e) for e in ranked]
            )
    note = " ".join(NOTES[kind] for kind in indices.measures if kind in NOTES) if explain else ""
    tables = [Table(f"Sensitivity of {output}", columns, list(zip(*cells, strict=True)), note)]
    if pairs := _label_indices(names, indices).get("second"):
        largest = nlargest(_MAX_PAIRS_SHOWN, pairs, key=lambda k: np.nan_to_num(pairs[k].value))
        cells = [largest, *_format_index_columns([pairs[pair] for pair in largest])]
        rows, columns = list(zip(*cells, strict=True)), ["pair", "second-order", "interval"]
        tables.append(Table(f"Interactions in {output}", columns, rows))
    return tables


def _format_index_columns(estimates: Sequence[Estimate]) -> list[list[str]]:
    """A column of values and one of intervals, to the decimals that the typical error supports."""
    typical = np.median(np.nan_to_num([e.std_error for e in estimates]))
    decimals = 2 if typical > 0.03 else 3 if typical > 0.002 else 4

    def format_number(number: float) -> str:
        return f"{number:z.{decimals}f}" if np.isfinite(number) else "–"

    intervals = [
        f"{format_number(e.low)} to {format_number(e.high)}" if e.has_interval else "–"
        for e in estimates
    ]
    return [[format_number(e.value) for e in estimates], intervals]


def _drop_negligible_error(estimate: Estimate) -> Estimate | float:
    """Return the bare value if its relative error is below 1e-6."""
    return estimate if estimate.std_error > 1e-6 * abs(estimate.value) else estimate.value
