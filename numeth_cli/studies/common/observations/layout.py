"""The column along which the rows of a data table run, and the experiments that they form."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.inference.discrepancy import RowSequence
from numeth_cli.arrays import Array, Indices, group_rows
from numeth_cli.errors import SpecError
from numeth_cli.results import format_value
from numeth_cli.studies.common.observations.dataset import Dataset

ROW_LABEL = "Row of the file"
_MIN_MEAN_GROUP_SIZE = 3
_MAX_UNUSED_COLUMN_COUNT = 8


@dataclass(frozen=True)
class RowLayout:
    label: str
    x: Array
    group_columns: Mapping[str, Array]  # Each combination of their values is an experiment.
    groups: Indices

    def list_experiments(self) -> dict[str, Indices]:
        """Return each experiment's rows in the order of `x`, by its description."""
        order = np.lexsort((self.x, self.groups))
        columns = self.group_columns.items()
        return {
            ", ".join(f"{name} = {format_value(x[rows[0]].item())}" for name, x in columns): rows
            for rows in np.split(order, np.flatnonzero(np.diff(self.groups[order])) + 1)
        }

    def build_sequences(self, rows: Indices) -> dict[str, RowSequence]:
        """Return the orders of `rows` in which errors may be correlated."""
        along = RowSequence.from_positions(self.x[rows], self.groups[rows])
        if np.all(np.diff(along.order) == 1) or np.all(np.diff(along.order) == -1):
            return {self.label: along}
        return {self.label: along, ROW_LABEL: RowSequence.from_positions(rows, 0 * rows)}


def infer_layout(dataset: Dataset, conditions: Mapping[str, Array]) -> RowLayout:
    """The abscissa is the numeric condition with the most values, or else the line number."""
    table, others = dataset.table, {}
    for name in dataset.condition_names[:_MAX_UNUSED_COLUMN_COUNT]:
        with suppress(SpecError):  # A column that the model does not take need not be valid.
            others[name] = table.read_column(name)
    count = table.row_count
    candidates = conditions or dict(list(others.items())[:2])
    varying = {name: x for name, x in candidates.items() if (x != x[0]).any()}
    sizes = {name: np.unique(x).size for name, x in varying.items() if x.dtype.kind == "f"}
    if sizes:
        label = max(sizes, key=sizes.__getitem__)
        x = varying.pop(label)

        def count_groups(*columns: Array) -> int:
            return int(group_rows([*varying.values(), *columns], count).max()) + 1

        # A further column identifies repeated experiments if it tells equal abscissae apart.
        for name, column in others.items() if count_groups(x) < count else ():
            is_coarse = count_groups(column) * _MIN_MEAN_GROUP_SIZE <= count
            if is_coarse and count_groups(x, column) == count:
                varying[name] = column
                break
        if not varying or count_groups() * _MIN_MEAN_GROUP_SIZE <= count:
            return RowLayout(label, x, varying, group_rows(list(varying.values()), count))
    return RowLayout(ROW_LABEL, table.line_numbers, {}, group_rows([], count))
