"""Interval arithmetic: bounds on a formula's value while some names vary over ranges.

The bounds may be wider than the true range, and tighten as the ranges shrink. Rounding is not
directed, and the part of a range outside a function's domain is ignored where that is simple.
"""

from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from numeth_cli.formula.formula import Formula
from numeth_cli.formula.operations import CURVE_FUNCTIONS, get_operation
from numeth_cli.formula.tree import Call, Name, Node, Number

type Interval = tuple[Any, Any]

_REAL_LINE = (-np.inf, np.inf)
# Functions that are monotonic in each argument, with the domain of their arguments.
_MONOTONIC: dict[str, Interval] = {
    **dict.fromkeys(("+", "-", "*", "neg", "min", "max", "<", "<=", ">", ">="), _REAL_LINE),
    **dict.fromkeys(("cbrt", "exp", "expm1", "atan", "sinh", "tanh", "asinh"), _REAL_LINE),
    **dict.fromkeys(("erf", "erfc", "sign", "floor", "ceil", "round"), _REAL_LINE),
    **dict.fromkeys(("sqrt", "log", "log2", "log10"), (0, np.inf)),
    **dict.fromkeys(("asin", "acos", "atanh"), (-1, 1)),
    "log1p": (-1, np.inf),
    "acosh": (1, np.inf),
}
_MONOTONIC_IN_MAGNITUDE = ("abs", "cosh", "hypot", "and", "or", "not")


def compute_enclosure(
    formula: Formula, values: Mapping[str, Any], ranges: Mapping[str, Interval]
) -> Interval:
    """The lower and upper bound. Names not in `ranges` take their `values`; arrays broadcast."""

    def bound_node(node: Node) -> Interval:
        if isinstance(node, Name) and node.name in ranges:
            return ranges[node.name]
        if isinstance(node, Number):
            return node.value, node.value
        part = _get_subformula(node)
        if not isinstance(node, Call) or part.names.isdisjoint(ranges):
            value = np.asarray(part(values), dtype=float)
            return value, value
        low, high = _bound_call(node.function, [bound_node(a) for a in node.arguments])
        return np.fmax(low, -np.inf), np.fmin(high, np.inf)  # NaN is unbounded

    with np.errstate(all="ignore"):
        return bound_node(formula.tree)


@lru_cache(maxsize=4096)
def _get_subformula(node: Node) -> Formula:
    """Cached with its names and its compiled tape, which cost more than the bounds."""
    return Formula("", node)


def _bound_call(function: str, arguments: list[Interval]) -> Interval:
    if len(arguments) == 1 and function in ("sum", "min", "max"):  # Reductions of a vector.
        return _bound_at_corners(function, arguments)
    if function in CURVE_FUNCTIONS:
        return _REAL_LINE
    if function == "prod":
        elements = zip(*np.broadcast_arrays(*arguments[0]), strict=True)
        return reduce(lambda a, b: _bound_at_corners("*", [a, b]), elements)
    if function == "linspace":  # Increasing in both ends.
        lows, highs = zip(*arguments, strict=True)
        compute = get_operation(function, 3).compute
        return compute(*lows), compute(*highs)
    if function in ("min", "max"):
        return reduce(lambda a, b: _bound_at_corners(function, [a, b]), arguments)
    if function in _MONOTONIC:
        domain = _MONOTONIC[function]
        clipped = [(np.clip(low, *domain), np.clip(high, *domain)) for low, high in arguments]
        return _bound_at_corners(function, clipped)
    if function in _MONOTONIC_IN_MAGNITUDE:
        return _bound_at_corners(function, [_bound_magnitude(a) for a in arguments])
    match function, arguments:
        case "/", [_, (low, high)]:
            return _select_interval(
                (low < 0) & (high >= 0), _REAL_LINE, _bound_at_corners("/", arguments)
            )
        case "^", [(low, high), exponent]:
            is_integer = (exponent[0] == exponent[1]) & (exponent[0] % 1 == 0)
            base = np.where(is_integer, low, np.maximum(low, 0)), high
            bounds = _bound_at_corners("^", [base, exponent])
            at_zero = np.power(0.0, exponent[0])
            with_zero = np.fmin(bounds[0], at_zero), np.fmax(bounds[1], at_zero)
            is_pole = (exponent[0] < 0) & (exponent[0] % 2 == 1)
            return _select_interval(
                (low < 0) & (high >= 0), _select_interval(is_pole, _REAL_LINE, with_zero), bounds
            )
        case "sin" | "cos", [(low, high)]:
            peak = np.pi / 2 if function == "sin" else 0.0
            lower, upper = _bound_at_corners(function, arguments)
            return (
                np.where(_contains_multiple(low - peak - np.pi, high - peak - np.pi), -1.0, lower),
                np.where(_contains_multiple(low - peak, high - peak), 1.0, upper),
            )
        case "mod", [(low, high), (period, max_period)]:
            wraps = _contains_multiple(low, high, period) | (period != max_period)
            full_range = np.minimum(period, 0), np.maximum(max_period, 0)
            return _select_interval(wraps, full_range, _bound_at_corners("mod", arguments))
        case "where", [condition, if_true, if_false]:
            lower, upper = _bound_magnitude(condition)
            hull = np.fmin(if_true[0], if_false[0]), np.fmax(if_true[1], if_false[1])
            return _select_interval(
                lower > 0, if_true, _select_interval(upper == 0, if_false, hull)
            )
        case "==" | "!=", _:
            distance = _bound_magnitude(_bound_at_corners("-", arguments))
            return _bound_at_corners(function, [distance, (0.0, 0.0)])
    is_point = reduce(np.logical_and, [low == high for low, high in arguments])
    return _select_interval(is_point, _bound_at_corners(function, arguments), _REAL_LINE)


def _bound_at_corners(function: str, arguments: list[Interval]) -> Interval:
    compute = get_operation(function, len(arguments)).compute
    first, *remaining = arguments
    corners = [(a, b) for a in first for b in remaining[0]] if remaining else [(a,) for a in first]
    results = [np.asarray(compute(*corner), dtype=float) for corner in corners]
    return reduce(np.fmin, results), reduce(np.fmax, results)


def _bound_magnitude(interval: Interval) -> Interval:
    low, high = interval
    return np.maximum(0.0, np.maximum(low, -high)), np.maximum(-low, high)


def _contains_multiple(low: Any, high: Any, period: Any = 2 * np.pi) -> Any:
    return np.floor(low / period) != np.floor(high / period)


def _select_interval(condition: Any, if_true: Interval, if_false: Interval) -> Interval:
    low, high = (np.where(condition, a, b) for a, b in zip(if_true, if_false, strict=True))
    return low, high
