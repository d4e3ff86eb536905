"""Groups of runs that share a random error: whole plots, and the levels of nested factors."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from numeth_cli.algorithms.probability.estimate import UNDEFINED, Estimate
from numeth_cli.arrays import Array, Vector
from numeth_cli.errors import SpecError, suggest_choices
from numeth_cli.results import Table, format_interval
from numeth_cli.studies.common.rows import read_block_column
from numeth_cli.tables.reader import DataTable

if TYPE_CHECKING:
    from numeth_cli.algorithms.regression.mixed_model import VarianceComponents

WHOLE_PLOT_COLUMN = "whole_plot"
WHOLE_PLOTS = "whole plots"
"""The name of their variance component."""
MAX_GROUP_COUNT = 1000
MAX_ENTRIES = 20_000_000  # Rows × groups.


def index_rows(*columns: Array) -> Vector:
    """Return an index (n,) that is shared by the rows that agree in all `columns`."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel().astype(float)


def read_whole_plots(
    table: DataTable,
    names: Sequence[str] | None,
    used_columns: Sequence[str],
    blocks: Vector | None,
) -> dict[str, Vector]:
    """Return the grouping by the columns `names`, or by a run sheet's column; else nothing."""
    is_sheet = (
        WHOLE_PLOT_COLUMN in table and table.resolve_name(WHOLE_PLOT_COLUMN) not in used_columns
    )
    if not (columns := [WHOLE_PLOT_COLUMN] * is_sheet if names is None else names):
        return {}
    for name in columns:
        if name not in table:
            raise SpecError(
                f"{name!r} is no column; {suggest_choices(name, table.names)}", "whole_plots"
            )
    labels = [read_block_column(table, name)[0] for name in columns]
    groups = index_rows(*([] if blocks is None else [blocks]), *labels)
    if groups.max() + 1 == len(groups):  # Every run is reset, as in a fully randomised design.
        return {}
    others = [name for name in table.names if table.names.count(name) == 1]
    if len(columns) == 1:
        others.remove(table.resolve_name(columns[0]))
    if names and not any(_is_set_by_group(table.read_strings(name), groups) for name in others):
        raise SpecError(
            f"no factor is constant within each {names[0]}. If its labels restart at each setting "
            f"of a factor, list both, as in [{names[0]}, temp]; for blocks, use `blocks`",
            "whole_plots",
        )
    return require_group_limit({WHOLE_PLOTS: groups}, "whole_plots")


def _is_set_by_group(cells: Sequence[str], groups: Vector) -> bool:
    return len(set(cells)) > 1 and len(set(zip(cells, groups, strict=True))) == groups.max() + 1


def build_nested_groupings(
    nested: Mapping[str, Sequence[str]], columns: Mapping[str, Vector]
) -> dict[str, Vector]:
    """Return a grouping for each nested factor, and for its interactions with crossed factors.

    `columns` has the settings of every factor.
    """
    for child, parents in nested.items():
        for name in (child, *parents):
            if name not in columns:
                message = f"{name!r} is not a factor; {suggest_choices(name, list(columns))}"
                raise SpecError(message, ("nested", child))
    try:
        order = [name for name in TopologicalSorter(nested).static_order() if name in nested]
    except CycleError as error:
        raise SpecError(f"is circular: {' in '.join(error.args[1])}", "nested") from None
    groupings: dict[str, Vector] = {}
    for child in order:
        parent_columns = [groupings.get(name, columns[name]) for name in nested[child]]
        groups = groupings[child] = index_rows(columns[child], *parent_columns)
        crossed = [
            name
            for name, column in columns.items()
            if name not in nested and index_rows(groups, column).max() > groups.max()
        ]
        for names in (*combinations(crossed, 1), *combinations(crossed, 2)):
            cells = index_rows(groups, *(columns[name] for name in names))
            if cells.max() + 1 <= 0.75 * len(cells):  # Otherwise it is the residual.
                groupings["*".join((child, *names))] = cells
    replicated = {name: g for name, g in groupings.items() if g.max() + 1 < len(g)}
    return require_group_limit(replicated, "nested")


def require_group_limit(groupings: dict[str, Vector], key: str) -> dict[str, Vector]:
    for groups in groupings.values():
        count = int(groups.max()) + 1
        if count > (limit := min(MAX_GROUP_COUNT, MAX_ENTRIES // len(groups))):
            message = f"gives {count:,} groups, and the limit for {len(groups):,} rows is {limit:,}"
            raise SpecError(message, key)
    return groupings


def build_variance_fields(
    names: Sequence[str], components: VarianceComponents, confidence: float
) -> dict[str, Estimate]:
    """Return each variance with Satterthwaite's χ² interval, and a negative estimate as 0."""
    from scipy.special import chdtri

    fields = {}
    for k, name in enumerate([*names, "residual"]):
        value, std_error = float(components.values[k]), float(components.covariance[k, k]) ** 0.5
        dof = 2 * (max(value, 0) / std_error) ** 2
        if np.abs(components.null_space[:, k]).sum() > 1e-7:
            fields[name] = UNDEFINED
        elif dof < 0.999:  # The χ² approximation fails, and gives no upper limit.
            fields[name] = Estimate(max(value, 0), std_error, 0.0, np.nan)
        else:
            low, high = dof * value / chdtri(dof, [(1 - confidence) / 2, (1 + confidence) / 2])
            fields[name] = Estimate(value, std_error, float(low), float(high))
    return fields


def build_variance_table(name: str, variances: Mapping[str, Any]) -> Table:
    total = sum(estimate.value for estimate in variances.values())
    rows = [
        (source, v, format_interval(v), f"{v.value / total:.0%}".replace("nan%", "–"))
        for source, v in variances.items()
    ]
    return Table(
        f"Variance components of {name}", ("source", "variance", "interval", "share"), rows
    )
