"""The calls of a function that takes whole columns: one for each experiment in the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numeth_cli.arrays import Array, Indices, group_rows
from numeth_cli.models.model import EvaluationError


@dataclass(frozen=True)
class ExperimentCall:
    arguments: dict[str, Any]  # An array for each whole column, and one value for any other.
    size: int  # Of those arrays.
    rows: Indices  # Of the table.
    indices: Indices  # In the arrays, for each of `rows`.


def plan_calls(
    columns: Mapping[str, Array], whole_names: Sequence[str], data: Mapping[str, Array] | None
) -> list[ExperimentCall]:
    """Rows that agree in all but the `whole_names` of `columns` form an experiment.

    If `columns` are new conditions, their rows are merged into those of an experiment in `data`,
    in the order of the first whole column, so that a solver starts where it did for the data.
    """
    shared_names = [name for name in columns if name not in whole_names]
    groups = group_rows([columns[name] for name in shared_names], len(columns[whole_names[0]]))
    order, calls = np.argsort(groups, kind="stable"), []
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        shared = {name: columns[name][rows[0]].item() for name in shared_names}
        arrays = {name: columns[name][rows] for name in whole_names}
        indices: Indices = np.arange(rows.size)
        if data is not None:
            data_rows = _select_experiment(data, shared, len(data[whole_names[0]]))
            arrays = {name: np.append(x, data[name][data_rows]) for name, x in arrays.items()}
            ranks = group_rows(list(arrays.values()), rows.size + data_rows.size)
            firsts = np.unique(ranks, return_index=True)[1]
            arrays, indices = {name: x[firsts] for name, x in arrays.items()}, ranks[: rows.size]
        calls.append(ExperimentCall(shared | arrays, len(arrays[whole_names[0]]), rows, indices))
    return calls


def _select_experiment(data: Mapping[str, Array], values: Mapping[str, Any], count: int) -> Indices:
    """Return the rows of the experiment that shares the most of `values`."""
    matches = sum((data[name] == value for name, value in values.items()), np.zeros(count))
    groups = group_rows([data[name] for name in values], count)
    return np.flatnonzero(groups == groups[matches.argmax()])


def merge_outputs(
    calls: Sequence[ExperimentCall], results: Sequence[Mapping[str, Any]]
) -> dict[str, Array]:
    """Return each output with a value for each row of the table."""
    merged = {name: np.empty(sum(call.rows.size for call in calls)) for name in results[0]}
    for call, outputs in zip(calls, results, strict=True):
        if outputs.keys() != merged.keys():
            names = f"{', '.join(merged)} for one experiment, and {', '.join(outputs)} for another"
            raise EvaluationError(f"the function returned {names}")
        for name, y in outputs.items():
            if np.shape(y) not in ((), (call.size,)):
                raise EvaluationError(
                    f"the output {name} has the shape {np.shape(y)} for an experiment of "
                    f"{call.size} rows; return one value for each row"
                )
            merged[name][call.rows] = np.broadcast_to(y, call.size)[call.indices]
    return merged
