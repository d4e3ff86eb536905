"""The `symmetry:` key: permutations of the inputs that leave the outputs unchanged."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import BeforeValidator, Field

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.permutations.enumeration import GroupTooLargeError, enumerate_group
from numeth_cli.algorithms.permutations.notation import NotationError, parse_named_cycles
from numeth_cli.algorithms.probability.space import Coordinate
from numeth_cli.arrays import Indices, Matrix, Vector
from numeth_cli.errors import SpecError

if TYPE_CHECKING:
    from numeth_cli.algorithms.surrogates.gp.fitting import FittedGaussianProcess

MAX_GROUP_ORDER = 720
_SIGNIFICANCE = 0.002


def _join_generator_fragments(value: object) -> object:
    """Rejoin an unquoted [(a,b), (c,d)], which YAML splits at every comma."""
    if isinstance(value, str):
        return [value]
    if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        return value
    generators: list[str] = []
    for item in value:
        if generators and generators[-1].count("(") > generators[-1].count(")"):
            generators[-1] += f",{item}"
        else:
            generators.append(item)
    return generators


Symmetry = Annotated[
    list[str],
    BeforeValidator(_join_generator_fragments, json_schema_input_type=str | list[str]),
    Field(
        description='Generators, in cycle notation on input names such as "(a,b)(c,d)", of a group '
        f"of at most {MAX_GROUP_ORDER} permutations that leave the outputs unchanged."
    ),
]


def build_symmetry_group(generators: Sequence[str], names: Sequence[str]) -> Indices | None:
    """Every element of the group as a permutation of the columns, or None without generators."""
    permutations = []
    for index, text in enumerate(generators):
        try:
            permutations.append(parse_named_cycles(text, names))
        except NotationError as error:
            raise SpecError(str(error), key=f"symmetry.{index}") from None
        if np.array_equal(permutations[-1], np.arange(len(names))):
            message = f"{text} moves nothing: name the inputs that swap in one cycle, as (a,b)"
            raise SpecError(message, key=f"symmetry.{index}")
    try:
        return enumerate_group(permutations, MAX_GROUP_ORDER).elements if permutations else None
    except GroupTooLargeError as error:
        hint = "give fewer generators, since any subgroup is a valid symmetry too"
        raise SpecError(f"{error}, the limit for a kernel: {hint}", key="symmetry") from None


def require_equal_domains(
    group: Indices | None, columns: Sequence[Factor] | Sequence[Coordinate]
) -> None:
    """Refuse a group that exchanges inputs of different ranges, scales or levels."""
    for j, representative in enumerate([] if group is None else group.min(axis=0)):
        first, second = columns[representative], columns[j]
        if _get_domain(first) != _get_domain(second):
            raise SpecError(
                f"{first.name} ({_describe_domain(first)}) and {second.name} "
                f"({_describe_domain(second)}) cannot swap, because their ranges differ: give them "
                "the same range, scale and levels",
                key="symmetry",
            )


def check_symmetry_violation(
    process: FittedGaussianProcess,
    x: Matrix,
    y: Vector,
    name: str,
    rows: Sequence[int] | None = None,
) -> str | None:
    """Return a warning if the training data violate the symmetry. `rows` are line numbers."""
    from numeth_cli.algorithms.surrogates.gp.invariance import (
        compute_asymmetry_p_value,
        estimate_asymmetric_gain,
        find_symmetry_violations,
    )

    if process.options.symmetry is None or process.optimum is None:
        return None
    if len(pairs := find_symmetry_violations(process, x, y)):
        i, j = pairs[0]
        numbers = range(1, len(y) + 1) if rows is None else rows
        detail = (
            f"rows {numbers[i]} and {numbers[j]} are permuted copies of each other, but give "
            f"{y[i]:.6g} and {y[j]:.6g}"
        )
    elif (p := compute_asymmetry_p_value(process, x)) <= _SIGNIFICANCE:
        detail = f"its errors depend on the order of the swapped inputs (p ≤ {p:.3f})"
    elif gain := estimate_asymmetric_gain(process, x, y):
        detail = f"without it, the cross-validated error is {gain:.0f} times lower"
    else:
        return None
    return (
        f"The data on {name} contradict the symmetry: {detail}. The surrogate averages over "
        "the permutations regardless, so correct or remove `symmetry`."
    )


def _get_domain(column: Factor | Coordinate) -> tuple[object, ...]:
    return column.low, column.high, column.log, column.integer, column.levels or ()


def _describe_domain(column: Factor | Coordinate) -> str:
    if column.levels:
        return "levels " + ", ".join(map(str, column.levels))
    options = ", log scale" * column.log + ", integer" * column.integer
    return f"{column.low:.12g} to {column.high:.12g}{options}"
