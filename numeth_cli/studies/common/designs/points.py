"""The distinct runs of a design, before centre points, replicates, blocks and order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.regression.polynomial_basis import Term
from numeth_cli.arrays import Array, Indices, Matrix, Vector
from numeth_cli.errors import SpecError, require_memory, suggest_choices
from numeth_cli.names import strip_index
from numeth_cli.tables.reader import DataTable


@dataclass(frozen=True)
class DesignMatrix:
    x: Matrix
    """In natural units."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Choices made on the way that the matrix does not show, for the result."""
    warnings: tuple[str, ...] = ()
    axial: Array | None = None
    """Which rows are a composite design's axial points."""
    terms: Sequence[Term] = ()
    """The polynomial that the design is for."""
    existing_runs: DataTable | None = None
    """The table whose runs come first, when a design is extended."""
    centers: Matrix | None = None
    """The centre points, where they are not at the middle of the inputs' ranges."""
    whole_plots: Indices | None = None
    """Each row's whole plot, where the method has fixed it."""


def select_factor_columns(names: Sequence[str], factors: Sequence[Factor], key: str) -> list[int]:
    """Return the columns of the factors `names`. A vector's name stands for its elements."""
    aliases = [(factor.name, strip_index(factor.name)) for factor in factors]
    valid_names = [name for pair in aliases for name in pair]
    for name in names:
        if name not in valid_names:
            raise SpecError(
                f"{name} is not an input that varies; {suggest_choices(name, valid_names)}", key
            )
    return [j for j, pair in enumerate(aliases) if set(pair) & set(names)]


def require_design_memory(runs: int, factors: int, key: str = "design") -> None:
    # The copies made while mapping, evaluating and writing take a few times the matrix itself.
    require_memory(6 * 8 * runs * (factors + 1), f"a design of {runs:,} runs", key)


def decode_level_indices(settings: Sequence[Vector], indices: Array) -> Matrix:
    return np.array([values[column] for values, column in zip(settings, indices.T, strict=True)]).T


def decode_coded_units(factors: Sequence[Factor], coded: Matrix) -> Matrix:
    """Coded runs in natural units. Listed levels must be as many as the design uses."""
    columns = []
    for factor, column in zip(factors, coded.T, strict=True):
        used, index = np.unique(column, return_inverse=True)
        if not factor.levels:
            columns.append(factor.round_settings(factor.to_natural(column)))
        elif len(factor.levels) == len(used):
            columns.append(np.sort(factor.list_settings(len(used)))[index])
        else:
            raise SpecError(
                f"{factor.name} lists {len(factor.levels)} levels and this design needs "
                f"{len(used)}: give `low` and `high`, or choose full_factorial, "
                "orthogonal_array or d_optimal",
                key=("inputs", strip_index(factor.name)),
            )
    return np.array(columns).T
