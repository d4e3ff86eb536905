"""Random fields as parameters of a finite-element spec, for any physics.

Each use of such a parameter `k` becomes `field_at(k, x, y, z)`, so that the solvers treat it like
any coefficient that depends on position. The value of `k` is then a `FieldRealization`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel

from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.algorithms.probability.random_field import RandomField
from numeth_cli.errors import SpecError
from numeth_cli.formula import Call, Formula, Node, Number
from numeth_cli.formula.tree import Name, transform_tree
from numeth_cli.models.kinds.fem.heat_coupling import get_heat_spec
from numeth_cli.models.kinds.fem.parametric import expand_dependents
from numeth_cli.models.kinds.fem.spec.binding import evaluate_parameters
from numeth_cli.models.kinds.fem.spec.meshers import create_mesher
from numeth_cli.models.kinds.fem.spec.problem import collect_variable_names
from numeth_cli.models.kinds.fem.spec.solve import SolveSpec
from numeth_cli.models.model import ModelBinding
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.spec.inputs import InputSpec, ScipyInput, is_positional_field

_MOVING_MESH_MARGIN = 0.25  # of the nominal extent, on each side
_UNIFORM_KEYS = ("mesh", "regions", "outputs", "exact")


def measure_mesh_bounds(spec: SolveSpec, input_names: set[str]) -> list[tuple[float, float]]:
    """Return the bounds of the nominal mesh, with a margin if the study's inputs move it."""
    mesher = create_mesher(spec.mesh, spec.degree, lambda _: None)
    mesh = mesher.build_mesh(evaluate_parameters(spec, {}))
    coordinates = mesh.get_coordinates(np.arange(mesh.n_points))
    is_moving = bool(collect_variable_names(spec.mesh) & expand_dependents(spec, input_names))
    margins = is_moving * _MOVING_MESH_MARGIN * np.ptp(coordinates, axis=1)
    low, high = coordinates.min(axis=1) - margins, coordinates.max(axis=1) + margins
    return list(zip(low.tolist(), high.tolist(), strict=True))


def bind_random_fields(
    spec: SolveSpec, binding: ModelBinding
) -> tuple[SolveSpec, dict[str, RandomField]]:
    """Return `spec` with its field parameters evaluated at x, y and z, and those fields."""
    inputs = binding.context.inputs
    names = [name for name in binding.inputs if is_positional_field(inputs.get(name))]
    if not names:
        return spec, {}
    derived_names = {name for formula in binding.spec.derived.values() for name in formula.names}
    for name in {*derived_names, *binding.used_elsewhere}.intersection(names):
        message = "is a function of position, so only the finite-element spec can use it"
        raise SpecError(message, ("inputs", name))
    constants = {k: v for k, v in inputs.items() if not isinstance(v, InputSpec | ScipyInput)}
    fields = dict(build_input_space(constants | {name: inputs[name] for name in names}).fields)

    trees: dict[str, Node] = {}
    for name, formula in spec.parameters.items():
        if name in fields:
            axes = [
                Name(a) if i < len(fields[name].bounds) else Number(0.0) for i, a in enumerate(AXES)
            ]
            trees[name] = Call("field_at", (Name(name), *axes))
        elif formula.names & trees.keys() and name not in binding.inputs:
            trees[name] = _substitute_names(formula, trees).tree
    for key in _UNIFORM_KEYS:
        for name in sorted(collect_variable_names(getattr(spec, key)) & trees.keys()):
            raise SpecError(f"{name} is a random field, which `{key}` cannot use", key)
    # A parameter that is computed from a field has been inlined. It keeps its nominal value.
    nominal = evaluate_parameters(spec, {})
    inlined = {k: Formula.from_tree(Number(nominal[k])) for k in trees if k not in fields}
    update = {"parameters": spec.parameters | inlined}
    spec = _substitute_names(spec, trees).model_copy(update=update)
    if heat := get_heat_spec(spec):
        source: Any = spec.temperature
        heat = _substitute_names(heat, trees).model_copy(update=update)
        source._problem = replace(source._problem, spec=heat)
    return spec, fields


def _substitute_names(value: Any, trees: Mapping[str, Node]) -> Any:
    """Return a copy of any part of a spec, with `trees` in place of their names."""
    match value:
        case Formula() if value.names & trees.keys():
            return Formula.from_tree(
                transform_tree(
                    value.tree, lambda n: trees.get(n.name) if isinstance(n, Name) else None
                )
            )
        case BaseModel():
            changes = {key: _substitute_names(item, trees) for key, item in value}
            return value.model_copy(update={k: changes[k] for k in value.model_fields_set})
        case dict():
            return {key: _substitute_names(item, trees) for key, item in value.items()}
        case list() | tuple():
            return type(value)(_substitute_names(item, trees) for item in value)
    return value
