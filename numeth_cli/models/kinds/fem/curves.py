"""Histories and lines of probes as curves: a vector of times or positions acts as a data column."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from numeth_cli.arrays import Array, Vector
from numeth_cli.errors import SpecError
from numeth_cli.formula import Call, Formula, Name, Node, Number
from numeth_cli.formula.tree import transform_tree
from numeth_cli.models.kinds.fem.parametric import expand_dependents
from numeth_cli.models.kinds.fem.spec.binding import evaluate_parameters
from numeth_cli.models.kinds.fem.spec.problem import OutputSpec, collect_variable_names
from numeth_cli.models.kinds.fem.spec.solve import SolveSpec
from numeth_cli.models.model import ModelBinding
from numeth_cli.spec.nominal import get_constant_inputs


def substitute_linspace(output: OutputSpec, create_fraction: Callable[[int], Node]) -> OutputSpec:
    """Replace each `linspace(a, b, n)` of a probe by a(1 - f) + bf, where f is created from n."""

    def replace_linspace(node: Node) -> Node | None:
        if not (isinstance(node, Call) and node.function == "linspace"):
            return None
        start, stop, count = node.arguments
        assert isinstance(count, Number)
        fraction = create_fraction(int(count.value))
        remainder = Call("*", (start, Call("-", (Number(1.0), fraction))))
        return Call("+", (remainder, Call("*", (stop, fraction))))

    update = {
        key: [Formula.from_tree(transform_tree(f.tree, replace_linspace)) for f in formulas]
        for key, formulas in (("point", output.point), ("time", output.time))
        if formulas
    }
    return output.model_copy(update=update)


def bind_probe_vectors(
    spec: SolveSpec, binding: ModelBinding
) -> tuple[SolveSpec, ModelBinding, dict[str, Vector]]:
    """Turn each `linspace` and each constant vector input of the outputs into a column."""
    used_names = collect_variable_names(spec.outputs) | spec.parameters.keys()
    names = [name for name, shape in binding.inputs.items() if shape and name in used_names]
    constants = get_constant_inputs(binding.context.inputs, names)
    vectors = {name: x.ravel().astype(float) for name, x in constants.items()}

    def add_fraction_column(count: int) -> Node:
        name = f"linspace(0, 1, {count})"
        vectors[name] = np.linspace(0, 1, count)
        return Name(name, quoted=True)

    outputs = {}
    for name, output in spec.outputs.items():
        outputs[name] = substitute_linspace(output, add_fraction_column)
        probes = {"point": outputs[name].point, "time": outputs[name].time}
        if len({len(vectors[k]) for k in collect_variable_names(probes) & vectors.keys()}) > 1:
            raise SpecError("combines vectors of different sizes", ("outputs", name))
    if not vectors:
        return spec, binding, {}
    if vectors.keys() & spec.parameters.keys() and len(set(map(len, vectors.values()))) > 1:
        raise SpecError("takes vectors of different sizes as parameters", (*binding.key, "fem"))
    inputs = {name: shape for name, shape in binding.inputs.items() if name not in vectors}
    for name in used_names - {*binding.inputs}:
        if name in binding.conditions:
            message = f"takes the data's column {name}, so its probes cannot use a vector too"
            raise SpecError(message, (*binding.key, "fem"))
    binding = replace(binding, inputs=inputs, conditions=vectors)
    return spec.model_copy(update={"outputs": outputs}), binding, vectors


def find_probe_axes(
    spec: SolveSpec, binding: ModelBinding, vectors: Mapping[str, Vector]
) -> dict[str, tuple[str, Array]]:
    """Return each curve's times, its one varying coordinate, or the distance along its line."""
    varying, axes = expand_dependents(spec, binding.inputs), {}
    values = {**evaluate_parameters(spec, {}), **vectors}
    for name, axis in binding.spec.axes.items():
        if name not in spec.outputs or axis.name in binding.context.inputs:
            continue
        times = spec.outputs[name].time or []
        probes = [*times, *(spec.outputs[name].point or ())]
        formulas = times if len(times) > 1 else [f for f in probes if f.names & vectors.keys()]
        if formulas and all(f.names <= values.keys() - varying for f in formulas):
            rows = np.array([formula(values) for formula in formulas])
            if rows.ndim > 1 and len(rows) > 1:
                rows = np.r_[0, np.linalg.norm(np.diff(rows), axis=0).cumsum()]
            axes[name] = axis.name, rows.ravel()
    return axes
