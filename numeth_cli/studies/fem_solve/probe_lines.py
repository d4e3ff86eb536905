"""A `linspace` in an output: one scalar probe for each point, gathered into a vector afterwards."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.errors import SpecError
from numeth_cli.formula import Number
from numeth_cli.models.kinds.fem.curves import substitute_linspace
from numeth_cli.models.kinds.fem.solve import SolveResult
from numeth_cli.models.kinds.fem.spec.problem import OutputSpec
from numeth_cli.models.kinds.fem.spec.solve import SolveSpec
from numeth_cli.names import strip_index

_MAX_PROBE_COUNT = 10_000


def expand_probe_lines(spec: SolveSpec) -> SolveSpec:
    outputs = {}
    for name, output in spec.outputs.items():
        counts: set[int] = set()

        def record_count(count: int, counts: set[int] = counts) -> Number:
            counts.add(count)
            return Number(0.0)

        substitute_linspace(output, record_count)
        if not counts:
            outputs[name] = output
            continue
        if len(counts) > 1 or len(output.time or ()) > 1:
            raise SpecError("combines vectors of different sizes", ("outputs", name))
        if (count := counts.pop()) > _MAX_PROBE_COUNT:
            message = f"has {count:,} points, above the limit of {_MAX_PROBE_COUNT:,}"
            raise SpecError(message, ("outputs", name))
        probes = [_select_probe(output, fraction) for fraction in np.linspace(0, 1, count).tolist()]
        if output.time and len({str([*map(str, probe.point or ())]) for probe in probes}) == 1:
            times = [time for probe in probes for time in probe.time or ()]
            outputs[name] = output.model_copy(update={"time": times})
        else:
            outputs |= {f"{name}[{index}]": probe for index, probe in enumerate(probes)}
    return spec.model_copy(update={"outputs": outputs})


def _select_probe(output: OutputSpec, fraction: float) -> OutputSpec:
    return substitute_linspace(output, lambda _: Number(fraction))


@contextmanager
def merge_probe_errors() -> Iterator[None]:
    """Report the errors of a line's probes once, at the key that the user wrote."""
    try:
        yield
    except SpecError as error:
        for each in error.errors:
            if each.key[:1] == ("outputs",):
                each.key = tuple(map(strip_index, each.key))
        raise


def collect_line_files(spec: SolveSpec, result: SolveResult) -> dict[str, Any]:
    """Return probes.csv, with the coordinates and the value of each probe of a line."""
    names = [name for name in result.simulation.functionals if strip_index(name) != name]
    if not names:
        return {}
    probes, parameters = (
        expand_probe_lines(spec).outputs,
        result.simulation.system.problem.parameters,
    )
    points = np.array([[float(f(parameters)) for f in probes[name].point or ()] for name in names])
    lines = list(map(strip_index, names))
    values = np.concatenate([result.solution.outputs[name] for name in dict.fromkeys(lines)])
    columns = dict(zip(AXES, points.T, strict=False))
    return {"probes.csv": {"output": lines, **columns, "value": values}}


def gather_probe_lines(result: SolveResult) -> SolveResult:
    return replace(
        result,
        solution=replace(result.solution, outputs=_gather_elements(result.solution.outputs)),
        step_errors=_gather_elements(result.step_errors),
        passes=[each | {"outputs": _gather_elements(each["outputs"])} for each in result.passes],
    )


def _gather_elements(values: Mapping[str, Any]) -> dict[str, Any]:
    groups: dict[str, list[Any]] = {}
    for name, value in values.items():
        groups.setdefault(strip_index(name), []).append(value)
    return {
        name: values[name] if name in values else np.ravel(each) for name, each in groups.items()
    }
