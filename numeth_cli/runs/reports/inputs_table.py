"""The table of a study's inputs: each one's family and parameters, unit and moments."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from numeth_cli.formula import Formula
from numeth_cli.results import Table, format_value
from numeth_cli.spec.base import StudySpec
from numeth_cli.spec.inputs import Input, InputSpec, ScipyInput, is_uncertain
from numeth_cli.text_format import join_words

MAX_LISTED_VALUES = 8
MAX_FORMULA_LENGTH = 60


def build_inputs_table(spec: StudySpec, distributions: Mapping[str, Mapping[str, Any]]) -> Table:
    """The implied moments reveal a mistyped parameter."""
    study, inputs = spec.study or "", getattr(spec, "inputs", None) or {}
    is_random = study.startswith(("mc", "bayes"))  # elsewhere a range is no distribution
    rows: list[list[object]] = []
    for name in {**inputs, **distributions}:
        has_moments = name in distributions and (is_random or is_uncertain(inputs.get(name)))
        moments = [distributions[name].get(key) if has_moments else "" for key in ("mean", "std")]
        definition = _describe_input(inputs[name], is_random=is_random) if name in inputs else ""
        rows.append([name, definition, *moments])
    columns = ["Input", "Prior" if study.startswith("bayes") else "Definition", "Mean", "Std"]
    count = len(columns) if any(row[2] != "" for row in rows) else 2
    rows = [row[:count] for row in rows]
    dependence = list(_iter_dependence(spec))
    if len(dependence) > MAX_LISTED_VALUES:
        dependence[MAX_LISTED_VALUES:] = [f"and {len(dependence) - MAX_LISTED_VALUES:,} more"]
    note = f"Dependence: {'; '.join(dependence)}." if dependence else ""
    return Table("Inputs", columns[:count], rows, note, terminal=is_random)


def _iter_dependence(spec: StudySpec) -> Iterator[str]:
    for kind, pairs in getattr(spec, "correlation", None) or ():
        yield from (f"{a} and {b}, {kind} correlation {value:g}" for a, b, value in pairs)
    for copula in getattr(spec, "copulas", None) or ():
        strength = "" if isinstance(copula.tau, list) else f" with tau {copula.tau:g}"
        yield f"{join_words(copula.inputs)}, {copula.family} copula{strength}"


def _describe_input(spec: Input, *, is_random: bool) -> str:
    if not isinstance(spec, InputSpec | ScipyInput):
        return f"constant {_format_parameter(spec)}"
    values = spec.get_specified_values()
    values.pop("size", None)
    if "from" in values:
        path = values.pop("from")
        head = f"from {path.parent.name.partition('Z-')[2] or path.name}"
    elif "levels" in values:
        head = f"levels {_format_parameter(values.pop('levels'))}"
    else:
        noun = "integers" if values.pop("integer", False) else "range" * ("low" in values)
        is_uniform = is_random and noun == "range" and not {"scale", "step"} & values.keys()
        head = values.pop("dist", "uniform" if is_uniform else noun)
    if {"low", "high"} <= values.keys():
        bounds = " to ".join(_format_parameter(values.pop(key)) for key in ("low", "high"))
        values = {**values, "": bounds}
    parameters = ", ".join(f"{k} {_format_parameter(v)}".strip() for k, v in values.items())
    text = ": ".join(filter(None, (head, parameters)))
    if spec.field:
        text += f"; {spec.field.kernel} field, length {_format_parameter(spec.field.length)}"
    return f"{text}; {spec.size:,} elements" if spec.size else text


def _format_parameter(value: object) -> str:
    if isinstance(value, list):
        if len(value) > MAX_LISTED_VALUES:
            return f"[{_format_parameter(value[0])}, … {len(value):,} values]"
        items = ", ".join(map(_format_parameter, value))
        return f"[{items}]" if len(value) > 1 else items
    if isinstance(value, Formula):
        text = value.text
        return text if len(text) <= MAX_FORMULA_LENGTH else f"{text[:MAX_FORMULA_LENGTH]}…"
    if isinstance(value, float):
        return f"{value:.10g}".replace("e+", "e").replace("e0", "e").replace("e-0", "e-")
    return value.name if isinstance(value, Path) else format_value(value)
