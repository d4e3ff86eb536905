"""A fitted polynomial as a formula that can be pasted into a spec."""

import re

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor, format_level
from numeth_cli.algorithms.regression.diagnostics import is_round_off
from numeth_cli.algorithms.regression.polynomial_basis import BasisVariable
from numeth_cli.algorithms.regression.polynomial_fit import Monomials, PolynomialFit
from numeth_cli.arrays import Matrix
from numeth_cli.formula import Formula, Text
from numeth_cli.studies.common.regions import quote_element

SIGNIFICANT_DIGITS = 12
_MAX_CANCELLATION = 1e5


def format_equation(fit: PolynomialFit, natural: Monomials, coded: Monomials, x: Matrix) -> str:
    """Format in natural units, or in coded units if cancellation would lose the printed digits."""
    polynomial, basis = fit.polynomial, fit.polynomial.basis
    factors = [basis.factors[v.factor] for v in basis.variables]
    magnitudes = [
        np.abs(f.apply_scale(x[:, v.factor])).max() if v.level is None else 1.0
        for f, v in zip(factors, basis.variables, strict=True)
    ]
    with np.errstate(over="ignore", invalid="ignore"):
        term_sum = np.abs(natural.values) @ np.power(magnitudes, natural.terms).prod(axis=1)
    is_accurate = term_sum <= _MAX_CANCELLATION * np.abs(polynomial.coefficients).max()
    use_coded_units = not (is_accurate or basis.mixture)
    monomials = coded if use_coded_units else natural
    symbols = [
        _format_variable(basis.factors[v.factor], v, coded=use_coded_units) for v in basis.variables
    ]
    has_large_offset = monomials.values[0] ** 2 * len(x) > 1e10 * fit.total_sum_of_squares
    digits, text = (
        16 if has_large_offset or (basis.mixture and not is_accurate) else SIGNIFICANT_DIGITS,
        "",
    )
    products = monomials.format_terms(symbols)
    for i in np.flatnonzero(~is_round_off(fit, monomials)):
        value, product = monomials.values[i], f"*{products[i]}" * any(monomials.terms[i])
        text += f"{' - ' if value < 0 else ' + '}{abs(value):.{digits}g}{product}"
    text = "-" * text.startswith(" - ") + text[3:] or "0"
    if transform := polynomial.transform:
        power, scale = transform.power, f"{transform.scale:g}*" * (transform.scale != 1)
        base = f"1 {'-' if power < 0 else '+'} {abs(power)!r}*({text})"
        return scale + (f"({base})^(1/{power!r})" if power else f"exp({text})")
    return text


def _format_variable(factor: Factor, variable: BasisVariable, *, coded: bool) -> str:
    name = quote_element(factor.name)
    if variable.level is not None:
        label = format_level(factor.levels[variable.level])
        is_number = all(
            re.fullmatch(r"-?\d+(\.\d+)?", format_level(level)) for level in factor.levels
        )
        literal = label if is_number else Formula.from_tree(Text(label)).text
        return f"where({name} == {literal}, 1, 0)"
    symbol = f"log({name})" if factor.log else name
    if not coded:
        return symbol
    sign = "+" if factor.center < 0 else "-"
    return f"(({symbol} {sign} {abs(factor.center)!r})/{factor.half_range!r})"
