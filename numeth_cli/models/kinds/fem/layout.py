"""The assignment of a study's inputs and data columns to a finite-element spec."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.random_field import FieldRealization, RandomField
from numeth_cli.arrays import Array, Vector
from numeth_cli.errors import SpecError
from numeth_cli.models.kinds.fem.heat_coupling import get_heat_spec
from numeth_cli.models.kinds.fem.parametric import expand_dependencies, expand_dependents
from numeth_cli.models.kinds.fem.spec.problem import collect_variable_names
from numeth_cli.models.kinds.fem.spec.solve import SolveSpec
from numeth_cli.models.model import ModelBinding


@dataclass(frozen=True)
class InputLayout:
    """The assignment of a study's inputs and data columns to a spec's parameters."""

    inputs: tuple[str, ...]
    parameter_columns: dict[str, Vector]  # change the problem: one solve per distinct row
    probe_columns: dict[str, Vector]  # only position probes: one solve serves every row
    shapes: dict[str, tuple[int, ...]]  # of the outputs
    # Inputs that hold the coefficients of a random field; they are not among `inputs`.
    fields: Mapping[str, RandomField] = field(default_factory=dict)

    @property
    def overridden_names(self) -> list[str]:
        return [*self.inputs, *self.fields, *self.parameter_columns]

    def iter_row_groups(self) -> Iterator[tuple[Any, dict[str, float], dict[str, Array]]]:
        """Yield the row indices that share a solve, their parameters and their probe columns."""
        if not self.parameter_columns:
            yield ..., {}, dict(self.probe_columns)
            return
        settings: Array = np.array(list(self.parameter_columns.values()))
        distinct, group_indices = np.unique(settings, axis=1, return_inverse=True)
        for group_index, setting in enumerate(distinct.T.tolist()):
            rows = np.flatnonzero(group_indices.ravel() == group_index)
            probes = {name: column[rows] for name, column in self.probe_columns.items()}
            yield rows, dict(zip(self.parameter_columns, setting, strict=True)), probes

    def build_overrides(self, point: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters of one solve, with a function of position for each field."""
        realizations = {
            name: FieldRealization(each, np.asarray(point[name], dtype=float))
            for name, each in self.fields.items()
        }
        return self.extract_parameters(point) | realizations

    def extract_parameters(self, point: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return {name: np.asarray(point[name], dtype=float)[()] for name in self.inputs}
        except ValueError:
            message = "finite-element parameters must be numeric, not labels"
            raise SpecError(message, "inputs") from None


def build_input_layout(
    spec: SolveSpec, binding: ModelBinding, dim: int, fields: Mapping[str, RandomField]
) -> InputLayout:
    if not (spec.outputs or spec.modes):
        raise SpecError("the finite-element spec has no outputs; add some", (*binding.key, "fem"))
    columns = [name for name in _match_column_names(spec, binding) if name not in binding.inputs]
    overridden = [*binding.inputs, *columns]
    physics = [
        {key: value for key, value in each if key not in ("parameters", "outputs", "exact")}
        for each in (spec, get_heat_spec(spec))
        if each is not None
    ]
    solve_parameters = expand_dependencies(spec, collect_variable_names(physics), overridden)
    solve_parameters = solve_parameters.intersection(spec.parameters)
    output_parameters = expand_dependencies(spec, collect_variable_names(spec.outputs), overridden)
    used_parameters = [k for k in spec.parameters if k in solve_parameters | output_parameters]
    binding.reject_unused_inputs(used_parameters, "parameter that the finite-element spec uses")
    inputs = tuple(
        name for name in binding.inputs if name in used_parameters and name not in fields
    )
    for name in (name for name in inputs if binding.inputs[name]):
        raise SpecError("a finite-element parameter is a scalar; remove `size`", ("inputs", name))

    settings = {k: _get_numeric_column(binding, k) for k in columns if k in solve_parameters}
    probe_names = output_parameters - solve_parameters
    probes = {k: _get_numeric_column(binding, k) for k in columns if k in probe_names}
    row_count = max(map(len, [*settings.values(), *probes.values()]), default=0)
    row_dependent_names = expand_dependents(spec, probes, inputs)
    shapes: dict[str, tuple[int, ...]] = {}
    for name, output in spec.outputs.items():
        is_by_row = bool(settings or collect_variable_names(output) & row_dependent_names)
        time_count = len(output.time or ())
        if is_by_row and time_count > 1:
            message = f"an output per data row takes one time, not {time_count}"
            raise SpecError(message, ("outputs", name, "time"))
        used_columns = [probes[k] for k in collect_variable_names(output) & probes.keys()]
        size = len(used_columns[0]) if used_columns else row_count
        shapes[name] = (size,) if is_by_row else (time_count,) if time_count > 1 else ()
        if output.force:
            shapes[name] += (dim,)
    if spec.modes:
        shapes["frequencies"] = (row_count, spec.modes) if settings else (spec.modes,)
    if any(len(shape) > 1 for shape in shapes.values()):
        message = (
            f"`force` and `modes` are vectors, so column `{next(iter(settings))}` cannot vary them"
        )
        raise SpecError(message, "data")
    return InputLayout(inputs, settings, probes, shapes, fields)


def _match_column_names(spec: SolveSpec, binding: ModelBinding) -> list[str]:
    """Return the spec's names that match data columns, ignoring case if no exact match exists."""
    column_names = set(binding.conditions)
    used_names = {*spec.parameters, *collect_variable_names(spec.outputs)}
    exact_matches = {
        name.casefold() for name in column_names & {*used_names, *binding.inputs, *spec.outputs}
    }
    return [
        name
        for name in sorted(used_names)
        if name in column_names
        or (name in binding.conditions and name.casefold() not in exact_matches)
    ]


def _get_numeric_column(binding: ModelBinding, name: str) -> Vector:
    column = binding.conditions[name]
    if column.dtype.kind not in "fiub":
        raise SpecError(f"column `{name}` is categorical; finite elements need numbers", "data")
    return column.astype(float)
