"""Designs that start from a table: its own rows, their foldover, or axial points around them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from numeth_cli.algorithms.designs import classical
from numeth_cli.algorithms.designs.factors import Factor, to_coded_runs
from numeth_cli.algorithms.regression.polynomial_basis import build_variables, enumerate_terms
from numeth_cli.arrays import Indices, Matrix
from numeth_cli.errors import SpecError
from numeth_cli.studies.common.designs import spec as specs
from numeth_cli.studies.common.designs.points import DesignMatrix, select_factor_columns
from numeth_cli.studies.common.factors import read_settings
from numeth_cli.studies.common.groups import WHOLE_PLOTS, read_whole_plots
from numeth_cli.studies.common.rows import read_block_column
from numeth_cli.tables.reader import DataTable, read_table


@dataclass(frozen=True)
class TabulatedRuns:
    table: DataTable
    x: Matrix
    blocks: Indices
    """All zero if the table names none."""
    block_names: Sequence[str]
    whole_plots: Indices | None


def read_runs(path: Path, key: str, factors: Sequence[Factor]) -> TabulatedRuns:
    """Read the settings, with the blocks and whole plots that a run sheet records."""
    table = read_table(path, key)
    x, used_columns = read_settings(table, factors), [table.resolve_name(f.name) for f in factors]
    blocks, names = np.zeros(len(x)), ["1"]
    if "block" in table and table.resolve_name("block") not in used_columns:
        blocks, names = read_block_column(table, "block")
    plots = read_whole_plots(table, None, used_columns, blocks).get(WHOLE_PLOTS)
    return TabulatedRuns(
        table, x, blocks.astype(int), names, None if plots is None else plots.astype(int)
    )


def build_foldover(
    spec: specs.Foldover, factors: Sequence[Factor], earlier: TabulatedRuns
) -> DesignMatrix:
    x = earlier.x
    mirrored, names = x.copy(), spec.factors or [factor.name for factor in factors]
    for j in select_factor_columns(names, factors, "design.factors"):
        factor, (levels, index) = factors[j], np.unique(x[:, j], return_inverse=True)
        if factor.categorical and len(levels) > 2:
            message = f"{factor.name} has {len(levels)} labels, so it has no mirror image"
            raise SpecError(f"{message}: list the `factors` to reverse", "design.method")
        if len(levels) <= 3:  # A centre point stays, even if it was rounded.
            mirrored[:, j] = levels[::-1][index]
        else:
            coded = factor.to_coded(x[:, j])
            mirrored[:, j] = factor.round_settings(
                factor.to_natural(coded.min() + coded.max() - coded)
            )
    warnings = []
    if len(np.unique(np.vstack([x, mirrored]), axis=0)) == len(np.unique(x, axis=0)):
        warnings.append(
            "This foldover only repeats the earlier runs, and resolves no alias. To free one "
            "factor's interactions, name it alone under `factors`."
        )
    return DesignMatrix(mirrored, warnings=tuple(warnings), whole_plots=earlier.whole_plots)


def build_axial_block(spec: specs.Axial, factors: Sequence[Factor], x: Matrix) -> DesignMatrix:
    """Return the axial points for each combination of labels in `x`, and the centre points."""
    is_numeric = np.array([not factor.levels for factor in factors])
    columns = np.flatnonzero(is_numeric).tolist()
    if spec.factors:
        columns = select_factor_columns(spec.factors, factors, "design.factors")
    if not columns:
        raise SpecError("needs an input with `low` and `high`", "design.method")
    for j in columns:
        if factors[j].levels or not np.ptp(x[:, j]):
            message = f"{factors[j].name} must be a range that varies in the earlier runs"
            raise SpecError(f"{message}: list the other `factors`", "design.extend")
    coded = to_coded_runs(factors, x)
    middles = (coded.min(axis=0) + coded.max(axis=0)) / 2
    is_corner = (np.abs(coded - middles) > np.ptp(coded, axis=0) / 4)[:, columns].all(axis=1)
    if not is_corner.any():
        raise SpecError(
            "has no corner of a two-level design: use `method: d_optimal`", "design.extend"
        )
    # Quartiles, so that a setting that was missed in one run does not move the cube.
    sides = [
        np.quantile(coded[is_corner], share, axis=0, method="nearest") for share in (0.25, 0.75)
    ]
    center, half_width = (sides[0] + sides[1]) / 2, (sides[1] - sides[0]) / 2
    labels = np.unique(x[:, ~is_numeric], axis=0)
    alpha = _select_axial_distance(spec, int(is_corner.sum()), len(x), len(columns), len(labels))
    axial = np.tile(center, (2 * len(columns) + 1, 1))  # The last row is the centre.
    axial[:-1, columns] += classical.build_axial_points(len(columns), alpha) * half_width[columns]
    if spec.alpha is None:
        # Symmetric, and never inside the cube, which has been run whatever the bounds are.
        limits = np.maximum(1 - np.abs(center), half_width)
        axial = center + np.clip(axial - center, -limits, limits)
    natural = np.column_stack(
        [f.round_settings(f.to_natural(u)) for f, u in zip(factors, axial.T, strict=True)]
    )
    points = np.tile(natural[:-1], (len(labels), 1))
    points[:, ~is_numeric] = np.repeat(labels, len(natural) - 1, axis=0)
    centers = np.tile(natural[-1], (spec.center_points, 1))
    centers[:, ~is_numeric] = labels[np.arange(len(centers)) % len(labels)]
    distances = np.abs(axial - center).max(axis=0)[columns] / half_width[columns]
    is_curved = [variable.factor in columns for variable in build_variables(factors)]
    terms = [t for t in enumerate_terms(factors, 2) if sum(t) < 2 or np.dot(t, is_curved) == 2]
    return DesignMatrix(points, {"alpha": float(distances.mean())}, terms=terms, centers=centers)


def _select_axial_distance(
    spec: specs.Axial, corner_count: int, earlier_count: int, factor_count: int, label_count: int
) -> float:
    added_count = spec.replicates * (2 * factor_count * label_count + spec.center_points)
    copy_count = spec.replicates * label_count  # Of each axial point.
    match spec.alpha or "orthogonal_blocks":
        case "rotatable":
            return classical.compute_rotatable_alpha(corner_count / copy_count)
        case "orthogonal":
            alpha = classical.compute_orthogonal_alpha(corner_count, earlier_count + added_count)
        case "orthogonal_blocks":
            alpha = classical.compute_orthogonal_blocks_alpha(
                corner_count, earlier_count, added_count
            )
        case distance:
            return float(distance)
    return float(alpha / copy_count**0.5)
