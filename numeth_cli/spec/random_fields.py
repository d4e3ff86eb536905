"""The `field` key of an input, and its conversion to a `RandomField`."""

from collections.abc import Callable
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PlainSerializer, WithJsonSchema

from numeth_cli.algorithms.probability.distribution import Distribution, require_condition
from numeth_cli.algorithms.probability.field_kernels import MaternKernel
from numeth_cli.algorithms.probability.karhunen_loeve import MAX_MODE_COUNT
from numeth_cli.algorithms.probability.random_field import RandomField
from numeth_cli.arrays import Matrix
from numeth_cli.errors import require_memory
from numeth_cli.formula import Formula
from numeth_cli.spec.base import Block
from numeth_cli.spec.fields import (
    Count,
    FormulaField,
    Number,
    OneOrMore,
    Positive,
    Text,
    create_union_schema,
)
from numeth_cli.spec.files import InputFile, get_copy_name

_SMOOTHNESS = {"exponential": 0.5, "matern32": 1.5, "matern52": 2.5, "squared_exponential": inf}
_DEFAULT_SMOOTHNESS = 1.5
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".xlsx")
_Coordinates = list[OneOrMore[Number]]


def _select_points_type(raw: Any) -> Any:
    if isinstance(raw, list):
        return _Coordinates
    is_path = isinstance(raw, Path) or str(raw).lower().endswith(_TABLE_SUFFIXES)
    return InputFile if is_path else FormulaField


def _to_plain_points(points: Any) -> Any:
    if isinstance(points, Path):
        return get_copy_name(points)
    return points.text if isinstance(points, Formula) else points


_Points = Annotated[
    Any,
    create_union_schema(_select_points_type),
    PlainSerializer(_to_plain_points),
    WithJsonSchema({"type": ["string", "array"]}),
]


class FieldSpec(Block):
    """The correlation of the Gaussian field that underlies a random field."""

    kernel: Literal["exponential", "matern", "matern32", "matern52", "squared_exponential"] = Field(
        description="exponential is exp(-d/length); squared_exponential is exp(-(d/length)²/2)."
    )
    length: OneOrMore[Positive] = Field(description="The correlation length, or one for each axis.")
    smoothness: Number | None = Field(None, ge=0.5, le=10, description="matern: ν, 1.5 by default.")
    points: _Points = Field(
        None, description="Makes it a vector of values at these: a formula, a list or a table."
    )
    columns: OneOrMore[Text] | None = Field(
        None, description="The table's coordinates. By default, those of x, y and z that it has."
    )
    domain: list[tuple[Number, Number]] | None = Field(
        None, description="Without `points`: [low, high] for each axis. The mesh's by default."
    )
    modes: Count | None = Field(
        None, le=MAX_MODE_COUNT, description="Keeps only that many modes, scaled to full variance."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        reasons = {} if self.kernel == "matern" else {"smoothness": "needs kernel: matern"}
        if not isinstance(self.points, Path):
            reasons["columns"] = "needs a table under `points`"
        if self.points is not None:
            reasons["domain"] = "is given by `points`"
        return reasons


def build_random_field(
    name: str,
    spec: FieldSpec,
    marginal: Distribution,
    evaluate: Callable[[Formula], Any],
    key: tuple[str, ...],
) -> RandomField:
    """`evaluate` gives the value of a formula of constants. Raises ParameterError."""
    points = None if spec.points is None else _read_points(spec, evaluate, (*key, "points"))
    require_condition(
        points is not None or spec.domain is not None,
        "needs `points`, or the `domain` of the mesh whose parameter it sets",
    )
    bounds = np.array(spec.domain if points is None else [(x.min(), x.max()) for x in points])
    require_condition(1 <= len(bounds) <= 3, f"needs 1 to 3 axes, not {len(bounds)}")
    require_condition(
        bool((np.diff(bounds) >= 0).all() and np.diff(bounds).any()),
        f"needs a positive extent, but its bounds are {bounds.tolist()}",
    )
    require_condition(
        len(spec.length) in (1, len(bounds)),
        f"`length` has {len(spec.length)} values for {len(bounds)} axes; give one, or one for each",
    )
    kernel = MaternKernel(_SMOOTHNESS.get(spec.kernel, spec.smoothness or _DEFAULT_SMOOTHNESS))
    lengths = np.broadcast_to(spec.length, len(bounds))
    field = RandomField(name, marginal, kernel, lengths, bounds, spec.modes, points)
    if points is not None:
        field.check_point_spacing()
        size = 4 * points.shape[1] * field.coefficient_count
        require_memory(size, f"a field on {points.shape[1]:,} points", (*key, "points"))
    return field


def _read_points(
    spec: FieldSpec, evaluate: Callable[[Formula], Any], key: tuple[str, ...]
) -> Matrix:
    """Return the positions, shape (axis, point)."""
    if isinstance(spec.points, Formula):
        return np.atleast_2d(evaluate(spec.points))
    if isinstance(spec.points, list):
        require_condition(
            len({len(point) for point in spec.points}) == 1,
            "`points` needs the same number of coordinates in each entry",
        )
        return np.array(spec.points).T
    from numeth_cli.tables.reader import read_table

    table = read_table(spec.points, key)
    columns = spec.columns or [axis for axis in "xyz" if axis in table]
    require_condition(
        bool(columns), f"{spec.points.name} has no column x, y or z; name them under `columns`"
    )
    require_condition(table.row_count > 0, f"{spec.points.name} has no rows")
    return np.array([table.read_numbers(column) for column in columns])
