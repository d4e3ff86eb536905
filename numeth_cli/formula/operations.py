"""What each operator and function computes, and its derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, log, nan, pi, sqrt
from typing import Any

import numpy as np

from numeth_cli.formula import curve_functions as curves

Function = Callable[..., Any]


@dataclass(frozen=True)
class Operation:
    compute: Function
    # ∂f/∂argument for each argument, as a function of (f, *arguments); None where it is zero.
    derivatives: tuple[Function | None, ...]
    is_boolean: bool = False  # whether it returns booleans


def _wrap_scipy_special(name: str) -> Function:
    def evaluate_special(x: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return evaluate_special


def _create_piecewise_constant(
    function: Function, arity: int = 2, is_boolean: bool = True
) -> Operation:
    """Piecewise constant operations ignore the imaginary part of a complex step."""
    return Operation(lambda *x: function(*map(np.real, x)), (None,) * arity, is_boolean)


def _create_extremum(real_function: Function, compare: Function) -> Operation:
    def compute_extremum(a: Any, b: Any) -> Any:
        if np.iscomplexobj(a) or np.iscomplexobj(b):
            return np.where(compare(np.real(a), np.real(b)), a, b)
        return real_function(a, b)

    return Operation(compute_extremum, (lambda f, a, b: f == a, lambda f, a, b: f != a))


def _compute_abs(x: Any) -> Any:
    return np.where(x.real < 0, -x, x) if np.iscomplexobj(x) else np.abs(x)


def _compute_atan2(y: Any, x: Any) -> Any:
    angle = np.arctan2(np.real(y), np.real(x))
    if np.iscomplexobj(y) or np.iscomplexobj(x):
        return angle + 1j * (x.real * y.imag - y.real * x.imag) / (x.real**2 + y.real**2)
    return angle


def _compute_hypot(a: Any, b: Any) -> Any:
    return np.sqrt(a * a + b * b) if np.iscomplexobj(a) or np.iscomplexobj(b) else np.hypot(a, b)


def _evaluate_field(field: Any, *coordinates: Any) -> Any:
    """`field` holds a function of the coordinates, or else a uniform value."""
    if field.dtype == object:
        return field.item()(*coordinates)
    return np.broadcast_arrays(field, *coordinates)[0].copy()


def _create_unary(compute: Function, derivative: Function) -> Operation:
    return Operation(compute, (derivative,))


def _compute_linspace(start: Any, stop: Any, count: Any) -> Any:
    """Return shape (count, points), or (count, 1) for constant ends, to broadcast over a batch."""
    return np.linspace(np.atleast_1d(start), np.atleast_1d(stop), int(count))


def _create_crossing(fill: float, *, returns_axis: bool) -> Operation:
    """Of (y, t, level): t where y first reaches the level, or else y where t does."""
    order = slice(None, None, -1 if returns_axis else 1)

    def locate(y: Any, t: Any, level: Any) -> tuple[Any, Any]:
        a, b = (y, t)[order]
        return curves.linearize_crossing(a, b, level)

    def compute(y: Any, t: Any, level: Any) -> Any:
        a, b = (y, t)[order]
        return curves.interpolate_at_crossing(a, b, level, fill)

    by_curve = [lambda f, *x: locate(*x)[0], lambda f, *x: -locate(*x)[0] * locate(*x)[1]]
    return Operation(compute, (*by_curve[order], lambda f, *x: locate(*x)[1]))


# These take a curve and its axis, and give a scalar.
CURVE_FUNCTIONS = {
    "integral": Operation(
        curves.integrate_curve,
        (
            lambda f, y, t: curves.compute_trapezoid_weights(t),
            lambda f, y, t: curves.differentiate_integral_by_axis(y, t),
        ),
    ),
    "value_at": _create_crossing(nan, returns_axis=False),
    "first_crossing": _create_crossing(inf, returns_axis=True),
}

_digamma = _wrap_scipy_special("digamma")

OPERATORS = {
    "+": Operation(np.add, (lambda f, a, b: 1.0, lambda f, a, b: 1.0)),
    "-": Operation(np.subtract, (lambda f, a, b: 1.0, lambda f, a, b: -1.0)),
    "*": Operation(np.multiply, (lambda f, a, b: b, lambda f, a, b: a)),
    "/": Operation(np.divide, (lambda f, a, b: 1 / b, lambda f, a, b: -f / b)),
    "^": Operation(
        np.power,
        (
            lambda f, a, b: np.where(b == 0, 0.0, b * np.power(a, b - 1)),
            lambda f, a, b: np.where(f == 0, 0.0, f * np.log(a)),
        ),
    ),
    "neg": _create_unary(np.negative, lambda f, x: -1.0),
    "<": _create_piecewise_constant(np.less),
    "<=": _create_piecewise_constant(np.less_equal),
    ">": _create_piecewise_constant(np.greater),
    ">=": _create_piecewise_constant(np.greater_equal),
    "==": _create_piecewise_constant(np.equal),
    "!=": _create_piecewise_constant(np.not_equal),
    "and": Operation(np.logical_and, (None, None), is_boolean=True),
    "or": Operation(np.logical_or, (None, None), is_boolean=True),
    "not": Operation(np.logical_not, (None,), is_boolean=True),
    # Emitted by the compiler: a boolean cast to float, and x² without np.power.
    "as number": Operation(lambda x: np.asarray(x, dtype=float), (None,)),
    "squared": _create_unary(np.square, lambda f, x: 2 * x),
}

FUNCTIONS = {
    "sqrt": _create_unary(np.sqrt, lambda f, x: 0.5 / f),
    "cbrt": _create_unary(np.cbrt, lambda f, x: 1 / (3 * f * f)),
    "exp": _create_unary(np.exp, lambda f, x: f),
    "expm1": _create_unary(np.expm1, lambda f, x: f + 1),
    "log": _create_unary(np.log, lambda f, x: 1 / x),
    "log1p": _create_unary(np.log1p, lambda f, x: 1 / (1 + x)),
    "log2": _create_unary(np.log2, lambda f, x: 1 / (x * log(2))),
    "log10": _create_unary(np.log10, lambda f, x: 1 / (x * log(10))),
    "sin": _create_unary(np.sin, lambda f, x: np.cos(x)),
    "cos": _create_unary(np.cos, lambda f, x: -np.sin(x)),
    "tan": _create_unary(np.tan, lambda f, x: 1 + f * f),
    "asin": _create_unary(np.arcsin, lambda f, x: 1 / np.sqrt(1 - x * x)),
    "acos": _create_unary(np.arccos, lambda f, x: -1 / np.sqrt(1 - x * x)),
    "atan": _create_unary(np.arctan, lambda f, x: 1 / (1 + x * x)),
    "sinh": _create_unary(np.sinh, lambda f, x: np.cosh(x)),
    "cosh": _create_unary(np.cosh, lambda f, x: np.sinh(x)),
    "tanh": _create_unary(np.tanh, lambda f, x: 1 - f * f),
    "asinh": _create_unary(np.arcsinh, lambda f, x: 1 / np.sqrt(x * x + 1)),
    "acosh": _create_unary(np.arccosh, lambda f, x: 1 / np.sqrt(x * x - 1)),
    "atanh": _create_unary(np.arctanh, lambda f, x: 1 / (1 - x * x)),
    "erf": _create_unary(_wrap_scipy_special("erf"), lambda f, x: 2 / sqrt(pi) * np.exp(-x * x)),
    "erfc": _create_unary(_wrap_scipy_special("erfc"), lambda f, x: -2 / sqrt(pi) * np.exp(-x * x)),
    "gamma": _create_unary(_wrap_scipy_special("gamma"), lambda f, x: f * _digamma(x)),
    "lgamma": _create_unary(_wrap_scipy_special("gammaln"), lambda f, x: _digamma(x)),
    "abs": _create_unary(_compute_abs, lambda f, x: np.sign(np.real(x))),
    "sign": _create_piecewise_constant(np.sign, 1, is_boolean=False),
    "floor": _create_piecewise_constant(np.floor, 1, is_boolean=False),
    "ceil": _create_piecewise_constant(np.ceil, 1, is_boolean=False),
    "round": _create_piecewise_constant(np.rint, 1, is_boolean=False),
    "atan2": Operation(
        _compute_atan2, (lambda f, y, x: x / (x * x + y * y), lambda f, y, x: -y / (x * x + y * y))
    ),
    "hypot": Operation(_compute_hypot, (lambda f, a, b: a / f, lambda f, a, b: b / f)),
    "mod": Operation(np.mod, (lambda f, a, b: 1.0, lambda f, a, b: -np.floor(a / b))),
    "min": _create_extremum(np.minimum, np.less_equal),
    "max": _create_extremum(np.maximum, np.greater_equal),
    "where": Operation(np.where, (None, lambda f, c, a, b: c != 0, lambda f, c, a, b: c == 0)),
    # Written in place of a finite-element parameter that a random field sets.
    "field_at": Operation(_evaluate_field, (None,) * 4),
    "linspace": Operation(
        _compute_linspace,
        (
            lambda f, a, b, n: _compute_linspace(1.0, 0.0, n),
            lambda f, a, b, n: _compute_linspace(0.0, 1.0, n),
            None,
        ),
    ),
    **CURVE_FUNCTIONS,
}


def _differentiate_product(f: Any, x: Any) -> Any:
    ones = np.ones_like(x[:1])
    prefix_products = np.cumprod(np.concatenate([ones, x[:-1]]), axis=0)
    suffix_products = np.cumprod(np.concatenate([ones, x[:0:-1]]), axis=0)[::-1]
    return prefix_products * suffix_products


def _differentiate_extremum(f: Any, x: Any) -> Any:
    matches = x == f
    return matches & (np.cumsum(matches, axis=0) == 1)


# These take one vector, whose elements lie along the first axis.
REDUCTIONS = {
    "sum": _create_unary(lambda x: np.sum(x, axis=0), lambda f, x: np.ones_like(x)),
    "prod": _create_unary(lambda x: np.prod(x, axis=0), _differentiate_product),
    "min": _create_unary(lambda x: np.min(x, axis=0), _differentiate_extremum),
    "max": _create_unary(lambda x: np.max(x, axis=0), _differentiate_extremum),
}


def get_operation(function: str, arity: int) -> Operation:
    if arity == 1 and function in REDUCTIONS:
        return REDUCTIONS[function]
    return OPERATORS.get(function) or FUNCTIONS[function]
