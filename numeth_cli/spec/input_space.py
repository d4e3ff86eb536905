"""From the `inputs`, `correlation` and `copulas` blocks to an `InputSpace`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.dependence import InputTable, JointRows
from numeth_cli.algorithms.probability.distribution import (
    require_condition,
    translate_parameter_errors,
)
from numeth_cli.algorithms.probability.named import FAMILIES
from numeth_cli.algorithms.probability.random_field import RandomField
from numeth_cli.algorithms.probability.space import Coordinate, InputSpace
from numeth_cli.algorithms.probability.weights import compute_effective_sample_size
from numeth_cli.arrays import Vector
from numeth_cli.errors import Key, SpecError, raise_spec_errors, split_key, suggest_choices
from numeth_cli.formula import Formula
from numeth_cli.spec.dependence import ConditionalParameters, add_conditionals, add_copulas
from numeth_cli.spec.fitted_inputs import FittedInputs
from numeth_cli.spec.input_forms import FormulaDensity, build_coordinates, build_discrete_coordinate
from numeth_cli.spec.inputs import CopulaSpec, CorrelationSpec, Input, InputSpec, ScipyInput
from numeth_cli.spec.random_fields import build_random_field

MAX_COORDINATES = 100_000
_STANDARD_NORMAL = {"dist": "normal", "mean": 0.0, "std": 1.0}
# A posterior of discrete parameters has few distinct rows, however many draws it rests on.
_MIN_POSTERIOR_SIZE = 100


def build_input_space(
    inputs: Mapping[str, Input],
    correlation: CorrelationSpec | None = None,
    copulas: Sequence[CopulaSpec] | None = None,
    *,
    values: Mapping[str, Any] | None = None,
    key: Key = "inputs",
    unbounded: bool = False,
) -> InputSpace:
    """The random vector that the blocks describe. Raises SpecError.

    Parameters may be formulas of the inputs and of the names in `values`; an input named there
    becomes a constant. `unbounded` admits variables to optimise, which have no distribution, and
    so no conditional distributions.
    """
    builder, errors = _InputSpaceBuilder(inputs, values or {}, split_key(key)), []
    for name in inputs:
        try:
            builder.add_input(name, unbounded)
        except SpecError as error:
            errors.append(error)
    raise_spec_errors(errors)
    space = add_copulas(
        builder.build_space(), correlation, copulas or (), list(builder.conditionals)
    )
    return add_conditionals(space, builder.conditionals) if builder.conditionals else space


class _InputSpaceBuilder:
    def __init__(
        self, inputs: Mapping[str, Input], values: Mapping[str, Any], key: tuple[str, ...]
    ) -> None:
        self._inputs, self._values, self._key = inputs, dict(values), key
        self.conditionals: dict[str, ConditionalParameters] = {}
        self._fields: dict[str, RandomField] = {}
        self._fits: dict[Path, FittedInputs] = {}
        self._evaluation_stack: list[str] = []
        self._coordinates: list[Coordinate] = []
        self._constants: dict[str, Any] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._tables: dict[tuple[Path, int], dict[int, Vector]] = {}  # By file and copy.
        self._table_sizes: dict[Path, float] = {}
        self._read_cached_table = cache(self._read_table)

    def add_input(self, name: str, unbounded: bool) -> None:
        spec = self._inputs[name]
        with translate_parameter_errors(*self._key, name):
            if name in self._values or not isinstance(spec, InputSpec | ScipyInput):
                self._constants[name] = self._evaluate_constant(name)
                self._shapes[name] = np.shape(self._constants[name])
                return
            require_condition(
                len(self._coordinates) + (spec.size or 1) <= MAX_COORDINATES,
                f"there may be at most {MAX_COORDINATES:,} varying inputs in all",
            )
            if isinstance(spec, InputSpec) and spec.posterior and spec.posterior.suffix == ".json":
                require_condition(not spec.field, "`field` needs a stated `dist`, and not `from`")
                if spec.posterior not in self._fits:
                    self._fits[spec.posterior] = FittedInputs.from_file(spec.posterior)
                added = self._fits[spec.posterior].add_input(
                    name, spec.column or name, spec.size, len(self._coordinates)
                )
            elif isinstance(spec, InputSpec) and (path := spec.data or spec.posterior):
                added = self._build_table_coordinates(name, spec, path)
            elif not unbounded and (conditional := self._parse_conditional(name, spec)):
                self.conditionals[name] = conditional
                added = build_coordinates(name, _STANDARD_NORMAL, spec.size)
            else:
                specified = {
                    key: value
                    for key, value in spec.get_specified_values().items()
                    if key != "size"
                }
                parameters = {
                    key: self._evaluate_parameter(value, name, key)
                    for key, value in specified.items()
                }
                added = build_coordinates(name, parameters, spec.size)
            if (marginal := added[0].marginal) is None:
                require_condition(
                    unbounded, "needs low and high, or a dist: this study does not optimise it"
                )
            else:
                marginal.mean  # noqa: B018  Raise any overflow under this input's key.
        self._shapes[name] = () if added[0].name == name else (len(added),)
        if spec.field:
            with translate_parameter_errors(*self._key, name, "field"):
                require_condition(not unbounded, "needs a study that samples its inputs")
                added = self._add_field(name, spec, added)
        self._coordinates += added

    def _add_field(
        self, name: str, spec: InputSpec | ScipyInput, scalar: list[Coordinate]
    ) -> list[Coordinate]:
        """Return the coefficients of a field whose marginal is that of the `scalar` input."""
        require_condition(self._shapes[name] == (), "sets the size itself: remove `size`")
        is_tabulated = any(len(self._coordinates) in table for table in self._tables.values())
        require_condition(
            scalar[0].uncertain
            and not (scalar[0].labelled or is_tabulated or name in self.conditionals),
            "needs a numeric `dist` with constant parameters, and not the rows of a table",
        )
        assert spec.field and scalar[0].marginal
        field = self._fields[name] = build_random_field(
            name,
            spec.field,
            scalar[0].marginal,
            lambda formula: self._evaluate_parameter(formula, name),
            (*self._key, name, "field"),
        )
        # Where name[i] is the value at a point, the coefficients need a name of their own.
        label, count = name if field.points is None else f"{name}_mode", field.coefficient_count
        require_condition(
            label == name or label not in self._inputs,
            f"its coefficients are named {label}: rename that input",
        )
        self._shapes[name] = (count if field.points is None else field.points.shape[1],)
        return [replace(c, input=name) for c in build_coordinates(label, _STANDARD_NORMAL, count)]

    def build_space(self) -> InputSpace:
        joint_rows = tuple(
            JointRows.from_table(list(columns), np.column_stack(list(columns.values())))
            for columns in self._tables.values()
            if len(columns) > 1
        )
        coordinates, tables = tuple(self._coordinates), self._build_input_tables()
        space = InputSpace(
            coordinates, self._constants, self._shapes, (), joint_rows, tables, fields=self._fields
        )
        for fitted in self._fits.values():
            space = fitted.add_to_space(space)
        return space

    def _parse_conditional(
        self, name: str, spec: InputSpec | ScipyInput
    ) -> ConditionalParameters | None:
        """Return the parameters of an input if any of them names a varying input."""
        parameters = spec.get_specified_values()
        family, key = parameters.pop("dist", None), (*self._key, name)
        parameters.pop("size", None)
        names = {n for p in parameters.values() if isinstance(p, Formula) for n in p.names}
        parents = {
            n
            for n in names - {*self._values}
            if isinstance(self._inputs.get(n), InputSpec | ScipyInput)
        }
        if not parents or not (family in FAMILIES or isinstance(spec, ScipyInput)):
            return None
        constants = {n: self._resolve_constant_name(n, key) for n in sorted(names - parents)}
        batch = {n: np.asarray(value)[..., None] for n, value in constants.items()}
        return ConditionalParameters(family, parameters, batch, key)

    def _build_input_tables(self) -> tuple[InputTable, ...]:
        """Copies of the same columns of a file share its error, so they form one table."""
        groups: dict[tuple[Path, bytes], list[dict[int, Vector]]] = {}
        for (path, _), columns in self._tables.items():
            groups.setdefault((path, np.array([*columns.values()]).tobytes()), []).append(columns)
        return tuple(
            InputTable.from_rows(
                [list(columns) for columns in copies],
                np.column_stack(list(copies[0].values())),
                self._table_sizes[path],
            )
            for (path, _), copies in groups.items()
        )

    def _evaluate_constant(self, name: str) -> Any:
        if name not in self._values:
            require_condition(
                name not in self._evaluation_stack, f"the constant {name} has a circular definition"
            )
            require_condition(
                len(self._evaluation_stack) < 50, "list each constant before those that use it"
            )
            self._evaluation_stack.append(name)
            try:
                value = self._evaluate_parameter(self._inputs[name], name)
            finally:
                self._evaluation_stack.pop()
            self._values[name] = np.array(value) if np.ndim(value) else value
        return self._values[name]

    def _evaluate_parameter(self, value: Any, name: str, field: str = "") -> Any:
        """Evaluate the formulas in `value`; a `pdf` becomes a function of x."""
        if isinstance(value, list):
            items = [self._evaluate_parameter(item, name, field) for item in value]
            require_condition(
                not any(isinstance(item, list) for item in items), "a list cannot hold vectors"
            )
            return items
        if not isinstance(value, Formula):
            return float(value) if type(value) is int else value
        if field == "start" and getattr(self._inputs[name], "levels", None):
            return value.text
        key, bound_names = (*self._key, name, field), {"x"} if field == "pdf" else set()
        scope = {n: self._resolve_constant_name(n, key) for n in sorted(value.names - bound_names)}
        shapes = {n: np.shape(number) for n, number in scope.items()}
        shape = value.check_shape(shapes | dict.fromkeys(bound_names, ()), key) or ()
        if shape and field not in ("", "start"):
            raise SpecError(f"must be one number, and {value} is a vector", key)
        batch = {n: np.asarray(number)[..., None] for n, number in scope.items()}
        if field == "pdf":
            return FormulaDensity(value, batch)
        number = np.asarray(value(batch), dtype=float).reshape(shape)
        if not np.isfinite(number).all():
            raise SpecError(f"{value} is not a finite number", key)
        return number.tolist()

    def _resolve_constant_name(self, name: str, key: Key) -> Any:
        constants = [
            n for n, spec in self._inputs.items() if not isinstance(spec, InputSpec | ScipyInput)
        ]
        if name in self._values or name in constants:
            return self._evaluate_constant(name)
        if name in self._inputs:
            raise SpecError(
                f"{name} varies, so only a parameter of a named `dist`, such as uniform or "
                "bernoulli, may depend on it, in a study that samples; otherwise state the "
                "dependence in `model`",
                key,
            )
        hint = suggest_choices(name, [*constants, *self._values])
        if "did you mean" not in hint:
            hint = "a pdf is a formula in x" if key[-1] == "pdf" else "give a number"
            hint += f", or a label as {{levels: [{name}]}}" if key[-1] == "" else ""
        raise SpecError(f"{name!r} is not a constant input; {hint}", key)

    def _read_table(self, path: Path, key: Key) -> Any:
        from numeth_cli.tables.reader import read_table

        return read_table(path, key)

    def _build_table_coordinates(self, name: str, spec: InputSpec, path: Path) -> list[Coordinate]:
        """Columns `x[0]`, `x[1]`, ... of one row make a vector; `size` otherwise makes copies."""
        table = self._read_cached_table(path, (*self._key, name, "data" if spec.data else "from"))
        column = spec.column or name
        if length := table.count_elements(column):
            require_condition(
                spec.size in (None, length), f"{column} has {length} elements: remove size"
            )
            sources = [(f"{name}[{i}]", f"{column}[{i}]", 0) for i in range(length)]
        else:
            hint = suggest_choices(column, table.names)
            require_condition(
                column in table, f"{path.name} has no column {column!r}; set `column`: {hint}"
            )
            copies = [(f"{name}[{i}]", column, i) for i in range(spec.size or 0)]
            sources = copies or [(name, column, 0)]
        require_condition(table.row_count > 0, f"{path.name} has no rows")
        size = table.row_count
        if spec.posterior:  # Its rows are resampled from weighted draws, so they repeat.
            draws = Counter(zip(*(table.read_column(n).tolist() for n in table.names), strict=True))
            effective_size = compute_effective_sample_size(np.array([*draws.values()], dtype=float))
            size = min(size, max(effective_size, _MIN_POSTERIOR_SIZE))
        self._table_sizes[path.resolve()] = size
        added: list[Coordinate] = []
        for element, source, copy in sources:
            values = table.read_column(source)
            coordinate = build_discrete_coordinate(name, values)
            index = len(self._coordinates) + len(added)
            self._tables.setdefault((path.resolve(), copy), {})[index] = coordinate.encode(values)
            levels = coordinate.levels if coordinate.labelled else None
            added.append(replace(coordinate, name=element, levels=levels, uncertain=True))
        return added
