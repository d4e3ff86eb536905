"""Factors from a spec's inputs, and their settings from a table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor, format_level
from numeth_cli.algorithms.probability.discrete import Discrete
from numeth_cli.algorithms.probability.space import Coordinate, InputSpace
from numeth_cli.arrays import Array, Matrix, Vector
from numeth_cli.tables.cells import is_number, to_number
from numeth_cli.tables.reader import DataTable

TAIL_PROBABILITY = 0.025
"""A distribution with no bound on one side has its low or high setting at this probability."""
MAX_DISCRETE_LEVELS = 12
# Ordinal scales whose alphabetical order is wrong.
_RANKED_LABELS = (
    ("-", "low", "lo", "0", "medium", "med", "mid", "middle", "high", "hi", "+"),
    ("min", "minimum", "mid", "nominal", "max", "maximum"),
    ("small", "medium", "large"),
    ("l", "m", "h"),
)


def build_factors(space: InputSpace) -> tuple[Factor, ...]:
    return tuple(map(_build_factor, space.coordinates))


def _build_factor(coordinate: Coordinate) -> Factor:
    name, marginal = coordinate.name, coordinate.marginal
    assert marginal is not None
    if coordinate.step:
        return Factor(name, coordinate.low, coordinate.high, coordinate.log, step=coordinate.step)
    if coordinate.levels is not None:
        return Factor.from_levels(name, coordinate.levels)
    values = marginal.values.tolist() if isinstance(marginal, Discrete) else []
    if 0 < len(values) <= MAX_DISCRETE_LEVELS and not coordinate.integer:
        return Factor.from_levels(name, tuple(values))
    low, high = coordinate.low, coordinate.high
    if not np.isfinite([low, high]).all():
        lower, upper = marginal.ppf(np.array([TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])).tolist()
        # The finite end of the support, such as a lognormal's 0, is rarely a feasible setting.
        low, high = max(low, lower), min(high, upper)
    return Factor(name, float(low), float(high), coordinate.log, coordinate.integer)


def infer_factor(table: DataTable, name: str, *, categorical: bool = False) -> Factor:
    """A factor that spans its column. Labels are sorted, so the order of the rows cannot matter."""
    has_text_labels = categorical and not all(map(is_number, set(table.read_strings(name))))
    values = table.read_labels(name) if has_text_labels else table.read_column(name)
    if values.dtype.kind != "f":
        return Factor.from_levels(name, _sort_labels(set(values.tolist())))
    if categorical:
        return Factor.from_levels(name, tuple(map(format_level, np.unique(values).tolist())))
    return Factor(name, float(values.min()), float(values.max()))


def _sort_labels(labels: set[str]) -> tuple[str, ...]:
    """Sort by the ordinal scale that contains the labels, and then alphabetically."""
    folded = {label.casefold() for label in labels}
    scale = next((scale for scale in _RANKED_LABELS if folded <= set(scale)), _RANKED_LABELS[0])
    ranks = {word: rank for rank, word in enumerate(scale)}
    return tuple(sorted(labels, key=lambda text: (ranks.get(text.casefold(), 99), text.casefold())))


def read_settings(table: DataTable, factors: Sequence[Factor]) -> Matrix:
    """Return the run matrix (rows, factors), rejecting a cell outside its factor's domain."""
    return np.array([_read_column(table, factor) for factor in factors]).T


def _read_column(table: DataTable, factor: Factor) -> Vector:
    if factor.categorical:
        labels = [format_level(level) for level in factor.levels]
        numbers = [to_number(label, ".") for label in labels]
        if None not in numbers and len(set(numbers)) == len(numbers):
            # 1, 1.0 and 1,0 are the level 01 as a spreadsheet may save it.
            levels = tuple(format_level(number or 0) for number in numbers)
            codes = replace(factor, levels=levels).encode(table.read_column(factor.name))
            if not np.isnan(codes).any():
                return codes
        return factor.encode(table.read_labels(factor.name, labels))
    values = table.read_numbers(factor.name)
    if factor.log and values.min() <= 0:
        message = f"{values.min():g} has no logarithm: correct it, or drop `scale: log`"
        raise table.create_cell_error(int(values.argmin()), factor.name, message)
    return values


def drop_unused_levels(factor: Factor, column: Vector) -> tuple[Factor, Vector]:
    if not factor.categorical:
        return factor, column
    used, index = np.unique(column.astype(int), return_inverse=True)
    levels = tuple(factor.levels[i] for i in used)
    return replace(factor, high=len(levels) - 1.0, levels=levels), index.astype(float)


def tabulate_settings(factors: Sequence[Factor], x: Matrix) -> dict[str, Array]:
    """Return a column for each factor, with labels as text and integral values as integers."""
    columns = {}
    for factor, column in zip(factors, x.T, strict=True):
        is_integral = (
            not factor.categorical and np.abs(column).max() < 2**53 and not (column % 1).any()
        )
        columns[factor.name] = column.astype(np.int64) if is_integral else factor.decode(column)
    return columns
