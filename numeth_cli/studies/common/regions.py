"""The keys `mixture` and `constraints`, which restrict the settings of an experiment."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.designs.mixtures import Mixture, compute_typical_total, detect_mixture
from numeth_cli.arrays import Array, Matrix
from numeth_cli.errors import SpecError
from numeth_cli.formula import Formula, FormulaError, parse_formula
from numeth_cli.formula.tree import Call, quote_name
from numeth_cli.names import split_element_name
from numeth_cli.spec.base import Block
from numeth_cli.spec.fields import Positive, Text, create_union_schema
from numeth_cli.studies.common.designs.points import select_factor_columns
from numeth_cli.tables.reader import DataTable

CONSTRAINTS_COLUMN = "constraints"
"""Of a run sheet. Each cell holds the design's constraints."""
_MAX_REMAINDER_CANDIDATES, _MAX_REMAINDER_ROWS = 20, 2000


class MixtureSpec(Block):
    """Factors that sum to a constant. A plain list stands for `components`."""

    components: list[Text] = Field(description="The factors that make up the blend.")
    total: Positive | None = Field(
        None, description="Their sum. By default that of the data, or 1 or 100 as the bounds imply."
    )


def _to_mixture_block(raw: Any) -> Any:
    return (
        raw
        if isinstance(raw, dict | Block)
        else {"components": [raw] if isinstance(raw, str) else raw}
    )


MixtureField = Annotated[
    MixtureSpec | list[Text] | None,
    create_union_schema(lambda raw: Annotated[MixtureSpec, BeforeValidator(_to_mixture_block)]),
    Field(
        description="The factors that sum to a constant. In data they are recognised, unless this "
        "is `[]`."
    ),
]


def resolve_mixture(
    spec: Any, factors: Sequence[Factor], x: Matrix | None = None
) -> Mixture | None:
    """Return the mixture that the `MixtureSpec` names, with its total taken from any runs `x`."""
    if spec is None or not spec.components:
        return None
    columns = tuple(select_factor_columns(spec.components, factors, "mixture"))
    components = [factors[j] for j in columns]
    for f in components:
        if f.levels or f.log or f.low < 0:
            message = f"{f.name} must be a range of amounts from 0 or above, on a linear scale"
            raise SpecError(message, "mixture")
    if len(columns) < 2:
        raise SpecError("needs two components or more", "mixture")
    total = spec.total or (1.0 if max(f.high for f in components) <= 1 else 100.0)
    if x is not None and not spec.total:
        total = compute_typical_total(x[:, columns])
    return require_consistent_mixture(Mixture(columns, total), factors)


def require_consistent_mixture(mixture: Mixture, factors: Sequence[Factor]) -> Mixture:
    low, high = (bounds.sum() for bounds in mixture.get_bounds(factors))
    if not low * (1 + 1e-9) < mixture.total < high * (1 - 1e-9):
        raise SpecError(
            f"the components' bounds allow sums from {low:g} to {high:g}, not {mixture.total:g}:"
            " change them, or write {components: [...], total: ...}",
            "mixture",
        )
    step, *other_steps = {factors[j].step or float(factors[j].integer) for j in mixture.columns}
    step_count = (mixture.total - low) / step if step else 0
    if other_steps or abs(step_count - round(step_count)) > 1e-6:
        message = f"the components need one `step`, whose settings can sum to {mixture.total:g}"
        raise SpecError(message, "mixture")
    return mixture


def require_blends(
    mixture: Mixture, factors: Sequence[Factor], x: Matrix, table: DataTable
) -> None:
    """Raise SpecError at the first row of `table`, with settings `x`, that is off the simplex."""
    if not (is_blend := mixture.is_on_simplex(x)).all():
        row, names = int(is_blend.argmin()), [factors[j].name for j in mixture.columns]
        amounts = " + ".join(f"{x[row, j]:g}" for j in mixture.columns)
        message = f"{' + '.join(names)} is {amounts}, not a blend of total {mixture.total:g}"
        raise table.create_cell_error(
            row, names[0], f"{message}: correct it, or fit with `mixture: []`"
        )


def read_sheet_constraints(table: DataTable) -> list[Formula]:
    if CONSTRAINTS_COLUMN not in table or "run" not in table:
        return []
    try:
        formulas = [
            parse_formula(cell)
            for cell in dict.fromkeys(table.read_strings(CONSTRAINTS_COLUMN))
            if cell
        ]
    except FormulaError:
        return []  # The column holds the user's notes.
    return formulas if all(formula.is_condition for formula in formulas) else []


def format_sheet_constraints(constraints: Sequence[Formula]) -> str:
    trees = (constraint.tree for constraint in constraints)
    return Formula.from_tree(reduce(lambda a, b: Call("and", (a, b)), trees)).text


def infer_remainder_constraints(
    table: DataTable, factors: Sequence[Factor], x: Matrix, used_columns: Sequence[str]
) -> list[Formula]:
    """Return the limits on a sum of factors that an unused column makes up to a constant."""
    unused = [name for name in table.numeric_names if name not in used_columns]
    for name in unused[:_MAX_REMAINDER_CANDIDATES] if len(x) <= _MAX_REMAINDER_ROWS else ():
        try:
            remainder = table.read_numbers(name)
        except SpecError:
            continue
        low, high = float(remainder.min()), float(remainder.max())
        mixture = detect_mixture(
            [*factors, Factor(name, low, high)], np.column_stack([x, remainder])
        )
        if mixture and len(mixture.columns) > 2 and mixture.columns[-1] == len(factors):
            total = " + ".join(quote_element(factors[j].name) for j in mixture.columns[:-1])
            limits = f"{mixture.total - high:.12g} <= {total} <= {mixture.total - low:.12g}"
            return [parse_formula(limits)]
    return []


def quote_element(name: str) -> str:
    """Return an input or its element as a formula spells it."""
    base_name, index = split_element_name(name)
    return quote_name(base_name) + ("" if index is None else f"[{index}]")


def build_constraint_test(
    constraints: Sequence[Formula],
    factors: Sequence[Factor],
    constants: Mapping[str, Any],
    key: str,
) -> Callable[[Matrix], Array] | None:
    """Return a function from runs (n, k) to the mask of those that meet all `constraints`."""

    comparisons = [
        (c, c.split_comparison()) for formula in constraints for c in formula.split_conjunction()
    ]

    def build_batch(x: Matrix) -> dict[str, Array]:
        batch = {name: np.asarray(value)[..., None] for name, value in constants.items()}
        vectors: dict[str, list[Array]] = {}
        for factor, column in zip(factors, x.T, strict=True):
            name, index = split_element_name(factor.name)
            if index is None:
                batch[name] = factor.decode(column)
            else:
                vectors.setdefault(name, []).append(factor.decode(column))
        return batch | {name: np.array(elements) for name, elements in vectors.items()}

    def meets_constraints(x: Matrix) -> Array:
        allowed, values = np.ones(len(x), dtype=bool), build_batch(x)
        for constraint, sides in comparisons:
            is_satisfied = np.asarray(constraint(values))
            if sides and sides[1] not in ("==", "!="):
                # 0.1 + 0.2 <= 0.3 is meant to hold, though it fails in floating point.
                on_boundary = np.isclose(sides[0](values), sides[2](values), rtol=1e-13, atol=0)
                is_satisfied = (
                    is_satisfied | on_boundary if "=" in sides[1] else is_satisfied & ~on_boundary
                )
            allowed &= is_satisfied.all(axis=0) if is_satisfied.ndim > 1 else is_satisfied
        return allowed

    shapes = {name: v.shape[:-1] for name, v in build_batch(np.zeros((1, len(factors)))).items()}
    for index, constraint in enumerate(constraints):
        constraint.check_shape(shapes, f"{key}.{index}")
    return meets_constraints if constraints else None
