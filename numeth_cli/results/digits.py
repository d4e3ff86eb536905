"""Number formatting, rounded to the digits that the uncertainty supports."""

from math import floor, isfinite, isnan, log10
from numbers import Integral, Real

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate

DEFAULT_SIGNIFICANT_DIGITS = 6
MAX_SIGNIFICANT_DIGITS = 15


def format_value(value: object) -> str:
    """Format a table cell. An estimate is written as `value ± standard error`."""
    if isinstance(value, Estimate):
        value_text = _format_rounded(value.value, _get_resolution(value))
        if isfinite(value.std_error) and value.std_error > 0:
            return f"{value_text} ± {_format_rounded(value.std_error, value.std_error)}"
        return value_text
    if value is None:
        return "–"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}" if abs(int(value)) >= 10_000 else str(value)
    if isinstance(value, Real):
        return _format_rounded(float(value), 0.0)
    return str(value)


def format_interval(estimate: Estimate) -> str:
    """Return `low to high`, rounded like the estimate's value."""
    if not estimate.has_interval:
        return "–"
    resolution = _get_resolution(estimate)
    return " to ".join(_format_rounded(x, resolution) for x in (estimate.low, estimate.high))


def _get_resolution(estimate: Estimate) -> float:
    return estimate.std_error if estimate.std_error > 0 else estimate.half_width


def _format_rounded(value: float, error: float) -> str:
    """Round `value` to the second significant digit of `error`."""
    if not isfinite(value):
        return "–" if isnan(value) else ("∞" if value > 0 else "-∞")
    if value == 0:
        return "0"
    if not (isfinite(error) and error > 0):
        return _normalize_exponent(f"{value:.{DEFAULT_SIGNIFICANT_DIGITS}g}")
    leading, last = floor(log10(abs(value))), floor(log10(error)) - 1  # decimal exponents
    last = min(max(last, leading - MAX_SIGNIFICANT_DIGITS + 1), leading)
    if leading >= -4 and (leading < DEFAULT_SIGNIFICANT_DIGITS or last <= 0):  # like `%g`
        return f"{round(value, -last):.{max(-last, 0)}f}"
    return _normalize_exponent(f"{value:.{leading - last}e}")


def _normalize_exponent(text: str) -> str:
    mantissa, _, exponent = text.partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else text
