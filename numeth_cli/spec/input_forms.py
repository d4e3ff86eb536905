"""Conversion of one input's evaluated parameters to coordinates. Raises ParameterError."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from math import inf, isfinite
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability import scipy_family
from numeth_cli.algorithms.probability.bounded import LogUniform, Uniform
from numeth_cli.algorithms.probability.discrete import Discrete, Rounded
from numeth_cli.algorithms.probability.distribution import (
    Distribution,
    require_condition,
    require_range,
)
from numeth_cli.algorithms.probability.named import (
    FAMILIES,
    build_named_distribution,
    truncate_distribution,
)
from numeth_cli.algorithms.probability.space import Coordinate
from numeth_cli.arrays import Array, Vector
from numeth_cli.formula import Formula
from numeth_cli.formula.intervals import compute_enclosure

MAX_STEP_COUNT = 1_000_000


@dataclass(frozen=True)
class FormulaDensity:
    """A `pdf` formula in x. Each of `constants` has a last axis of length one, as in a batch."""

    formula: Formula
    constants: Mapping[str, Array]

    def __call__(self, x: Array) -> Array:
        values = self.formula({**self.constants, "x": np.ravel(x)})
        return np.broadcast_to(values, np.size(x)).reshape(np.shape(x))

    def compute_upper_bound(self, left: Vector, right: Vector) -> Array:
        return compute_enclosure(self.formula, self.constants, {"x": (left, right)})[1]


def build_coordinates(
    name: str, parameters: Mapping[str, Any], size: int | None
) -> list[Coordinate]:
    """A vector's elements share one distribution, but may each have a start."""
    if "levels" in parameters:
        require_condition(
            len(set(parameters["levels"])) == len(parameters["levels"]),
            f"`levels` has duplicates: {parameters['levels']}",
        )
        prototype = build_discrete_coordinate(name, np.array(parameters["levels"]))
    elif parameters.get("dist") == "discrete":
        prototype = replace(_parse_discrete_input(name, parameters), uncertain=True)
    elif "dist" in parameters:
        marginal = _build_distribution(
            parameters["dist"], {k: v for k, v in parameters.items() if k != "dist"}
        )
        prototype = Coordinate(name, name, marginal, *marginal.support, uncertain=True)
    else:
        prototype = _build_range_coordinate(name, parameters)
    names = [name] if size is None else [f"{name}[{i}]" for i in range(size)]
    start: Any = parameters.get("start")
    starts = list(start) if np.ndim(start) else [start] * len(names)
    require_condition(
        len(starts) == len(names), f"start has {len(starts)} values, but size is {len(names)}"
    )
    return [
        replace(
            prototype,
            name=element,
            start=None if value is None else _encode_start_value(prototype, value),
        )
        for element, value in zip(names, starts, strict=True)
    ]


def build_discrete_coordinate(name: str, values: Array, weights: Array | None = None) -> Coordinate:
    """Return a coordinate on numeric or categorical `values`, which may repeat."""
    base = Coordinate(name, name, None, levels=tuple(dict.fromkeys(values.tolist())))
    marginal = Discrete(base.encode(values), np.ones(values.size) if weights is None else weights)
    return replace(base, marginal=marginal, low=marginal.support[0], high=marginal.support[1])


def _parse_discrete_input(name: str, parameters: Mapping[str, Any]) -> Coordinate:
    values = np.array(parameters["values"])
    if "probabilities" not in parameters:
        return build_discrete_coordinate(name, values)
    weights = np.array(parameters["probabilities"])
    require_condition(
        weights.size == values.size, f"has {values.size} values but {weights.size} probabilities"
    )
    require_condition(
        weights.min() >= 0, f"`probabilities` has a negative entry, {weights.min():g}"
    )
    require_condition(
        abs(weights.sum() - 1) < 1e-6,
        f"the probabilities add up to {weights.sum():.7g}, not 1; a fraction may be written as 1/3",
    )
    return build_discrete_coordinate(name, values, weights)


def _build_distribution(family: str, parameters: dict[str, Any]) -> Distribution:
    low, high = parameters.get("low", -inf), parameters.get("high", inf)
    require_range(low, high)
    if family in FAMILIES:
        return build_named_distribution(family, parameters)
    if family == "max_entropy":
        from numeth_cli.algorithms.probability.max_entropy import fit_max_entropy

        return fit_max_entropy(**parameters)
    if family == "custom":
        from numeth_cli.algorithms.probability.tabulated import RejectionSampled, Tabulated

        sampler = RejectionSampled if parameters.get("sampling") == "rejection" else Tabulated
        return sampler(parameters["pdf"], low, high, bound=parameters["pdf"].compute_upper_bound)
    if "low" in scipy_family.get_family_parameters(family)[0]:  # Its own parameters, as in randint.
        return scipy_family.build_scipy_distribution(family, parameters)
    shape_parameters = {
        key: value for key, value in parameters.items() if key not in ("low", "high")
    }
    return truncate_distribution(
        scipy_family.build_scipy_distribution(family, shape_parameters), low, high
    )


def _build_range_coordinate(name: str, parameters: Mapping[str, Any]) -> Coordinate:
    low, high = parameters.get("low", -inf), parameters.get("high", inf)
    log, integer = parameters.get("scale") == "log", parameters.get("integer", False)
    require_range(low, high)
    require_condition(
        not log or (high > 0 and (low > 0 or low == -inf)),
        f"a log scale needs values above zero, not {low:g}: raise low, or remove `scale`",
    )
    if (step := parameters.get("step")) is not None:
        require_condition(not integer, "give `step` or `integer`, not both")
        return _build_stepped_coordinate(name, low, high, step, is_log=log)
    has_integer_bounds = all(bound == np.rint(bound) for bound in (low, high))
    require_condition(
        has_integer_bounds or not integer,
        f"integer: true needs integer bounds, not low = {low:g} and high = {high:g}",
    )
    marginal: Distribution | None = None
    if isfinite(low) and isfinite(high):
        family = LogUniform if log else Uniform
        marginal = Rounded(family(low - 0.5, high + 0.5)) if integer else family(low, high)
    return Coordinate(name, name, marginal, low, high, log, integer)


def _build_stepped_coordinate(
    name: str, low: float, high: float, step: float, *, is_log: bool
) -> Coordinate:
    require_condition(isfinite(high - low), "`step` needs `low` and `high`")
    require_condition(
        (high - low) / MAX_STEP_COUNT <= step <= (high - low) * (1 + 1e-9),
        f"step = {step:g} must divide the range into 1 to {MAX_STEP_COUNT:,} intervals",
    )
    origin, spacing = Decimal(repr(low)), Decimal(repr(step))  # So that 3 × 0.1 is 0.3.
    count = int((high - low) / step + 1e-6) + 1
    levels = tuple(min(float(origin + k * spacing), high) for k in range(count))
    weights = np.gradient(np.log(levels)) if is_log else np.ones(count)
    marginal = Discrete(np.array(levels), weights)
    return Coordinate(name, name, marginal, low, levels[-1], is_log, levels=levels, step=step)


def _encode_start_value(coordinate: Coordinate, value: Any) -> float:
    if coordinate.levels is not None:
        level = value if isinstance(value, str) or not coordinate.labelled else f"{value:g}"
        require_condition(level in coordinate.levels, f"start ({level}) must be one of the levels")
        return float(coordinate.encode(np.array([level]))[0])
    require_condition(not isinstance(value, str), f"start must be a number, not {value!r}")
    low, high = coordinate.low, coordinate.high
    require_condition(low <= value <= high, f"start = {value:g} is outside [{low:g}, {high:g}]")
    require_condition(value > 0 or not coordinate.log, f"scale: log needs start > 0, not {value:g}")
    require_condition(
        value == round(value) or not coordinate.integer, f"start = {value:g} is not an integer"
    )
    return float(value)
