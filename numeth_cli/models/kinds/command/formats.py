"""Refusal of placeholder formats that round away an input's value or its variation."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.space import Coordinate
from numeth_cli.errors import Key, SpecError
from numeth_cli.models.kinds.command.templates import Placeholder
from numeth_cli.models.model import ModelBinding
from numeth_cli.spec.base import Block
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.spec.inputs import is_integer_valued
from numeth_cli.spec.nominal import get_nominal_point

MAX_RELATIVE_ERROR = 1e-3  # of a constant, a level or a data value
MAX_CDF_ERROR = 0.01  # of a continuous input
MAX_DESIGN_ERROR = 1e-4  # of a design variable's scale; coarser quantisation stalls an optimiser
NEGLIGIBLE_RANGE = 1e-6  # relative; an input that varies less is checked as a constant
ROUNDOFF_FRACTION = 1e-12  # of the spread; a smaller value, such as sin(pi), counts as zero
MAX_CHECKED_ELEMENTS = 100
# Irregular probabilities, so that the quantiles of a round range are not round numbers.
PROBABILITIES = (np.arange(1, 200) * 0.6180339887498949) % 1


def find_lossy_formats(
    placeholders: Sequence[tuple[Key, Placeholder]], binding: ModelBinding
) -> Iterator[SpecError]:
    formatted = [(key, each) for key, each in placeholders if each.format]
    if not formatted:
        return
    inputs = binding.context.inputs
    nominal = {name: value[..., 0] for name, value in get_nominal_point(inputs).items()}
    for key, placeholder in formatted:
        name = placeholder.name
        if name in binding.inputs and name in inputs:
            others = {other: value for other, value in nominal.items() if other != name}
            space = build_input_space(inputs, values=others, unbounded=True)
            index = placeholder.index
            elements = slice(index, None if index is None else index + 1)
            if name in space.constants:
                constants = np.atleast_1d(space.constants[name])[elements]
                lossy = _find_lossy_values(placeholder, constants.tolist())
            else:
                coordinates = space.coordinates[elements][:MAX_CHECKED_ELEMENTS]
                if field := space.fields.get(name):
                    coordinates = (replace(space.coordinates[0], marginal=field.marginal),)
                lossy = (
                    value
                    for each in coordinates
                    for value in _find_lossy_samples(placeholder, each, binding.context.study)
                )
        elif name in binding.conditions:
            lossy = _find_lossy_values(placeholder, binding.conditions[name].tolist())
        else:
            continue
        if (value := next(lossy, None)) is not None:
            yield SpecError(
                f"{{{name}:{placeholder.format}}} writes {value!r} as "
                f"{format(value, placeholder.format).strip()}, which loses the input's value or "
                f"variation. Write {{{name}}}, or a format with more significant digits.",
                key,
            )


def measure_input_precision(placeholders: Iterable[Placeholder], binding: ModelBinding) -> float:
    """Return the largest relative rounding error of a varying input near its nominal value."""
    inputs = binding.context.inputs
    varying = [p for p in placeholders if p.format and isinstance(inputs.get(p.name), Block)]
    nominal = get_nominal_point(inputs) if varying else {}
    errors = [
        abs(_round_trip(each, value) / value - 1)
        for each in varying
        if nominal[each.name].dtype.kind == "f" and not is_integer_valued(inputs[each.name])
        for value in ((np.abs(nominal[each.name]).max() or 1.0) * (1 + PROBABILITIES)).tolist()
    ]
    return min(max(errors, default=0.0), MAX_RELATIVE_ERROR)


def _find_lossy_samples(
    placeholder: Placeholder, coordinate: Coordinate, study: str
) -> Iterator[Any]:
    if coordinate.levels:
        yield from _find_lossy_values(placeholder, coordinate.levels)
        return
    marginal, start = coordinate.marginal, coordinate.start or 1.0
    values = marginal.ppf(PROBABILITIES) if marginal else start * (1 + PROBABILITIES)
    values = np.rint(values) if coordinate.integer else values
    if np.ptp(values) <= NEGLIGIBLE_RANGE * np.abs(values).max():
        yield from _find_lossy_values(placeholder, values[:1].tolist())
        return
    rounded = np.array([_round_trip(placeholder, value) for value in values.tolist()])
    if marginal is None:
        is_lossy = np.abs(rounded - values) > MAX_DESIGN_ERROR * abs(start)
    elif marginal.discrete:
        is_lossy = np.abs(rounded - values) > MAX_CDF_ERROR * np.ptp(values)
    else:
        is_design = study.startswith("opt") and not coordinate.uncertain
        tolerance = MAX_DESIGN_ERROR if is_design else MAX_CDF_ERROR
        is_lossy = np.abs(marginal.cdf(rounded) - marginal.cdf(values)) > tolerance
    yield from values[is_lossy].tolist()


def _find_lossy_values(placeholder: Placeholder, values: Sequence[Any]) -> Iterator[Any]:
    """Yield the values that are truncated, changed noticeably, or merged with another."""
    spread = 0.0 if not values or isinstance(values[0], str) else max(values) - min(values)
    for value in values:
        if isinstance(value, str):
            with suppress(ValueError):
                yield from [value] * (value not in format(value, placeholder.format))
            continue
        error = abs(_round_trip(placeholder, value) - value)
        is_noise = abs(value) < ROUNDOFF_FRACTION * spread
        is_lossy = error > MAX_RELATIVE_ERROR * abs(value) or 0 < MAX_CDF_ERROR * spread < error
        if is_lossy and not is_noise:
            yield value


def _round_trip(placeholder: Placeholder, value: float) -> float:
    """Return the number that the program reads. A format that cannot apply fails at run time."""
    try:
        text = format(value, placeholder.format).replace(",", "").strip()
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return value
