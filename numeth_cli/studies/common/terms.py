"""The terms of a polynomial as a spec states them: a degree, or products such as a*b^2."""

import re
from collections.abc import Sequence
from math import comb

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.designs.mixtures import Mixture
from numeth_cli.algorithms.regression import scheffe
from numeth_cli.algorithms.regression.polynomial_basis import (
    Term,
    enumerate_terms,
    expand_factor_powers,
    get_graded_sort_key,
)
from numeth_cli.errors import SpecError, suggest_choices

MAX_TERMS = 5000
MAX_POWER = 100


def list_terms_up_to_degree(
    factors: Sequence[Factor], degree: int | str, key: str, mixture: Mixture | None = None
) -> list[Term]:
    """For a `mixture`, these are Scheffé's terms, and `degree` may be `special_cubic`."""
    is_special = isinstance(degree, str)
    degree = 3 if isinstance(degree, str) else degree
    if is_special and not mixture:
        raise SpecError("special_cubic needs a `mixture`: give a number", key)
    if mixture and not 1 <= degree <= scheffe.MAX_DEGREE:
        raise SpecError("is 1, 2, special_cubic or 3 for a mixture; list other `terms`", key)
    # counts[m] is the number of products of indicators from m different categorical factors.
    counts = [1]
    for width in (len(f.levels) - 1 for f in factors if f.categorical):
        counts = [a + width * b for a, b in zip([*counts, 0], [0, *counts], strict=True)]
    k = len(factors) - len(counts) + 1  # Numeric factors.
    count = sum(n * comb(k + degree - m, k) for m, n in enumerate(counts[: degree + 1]))
    if count > MAX_TERMS:
        raise SpecError(
            f"degree {degree} in {len(factors)} factors has {count:,} terms, and the limit is "
            f"{MAX_TERMS:,}: lower the degree or list the `terms`",
            key=key,
        )
    if mixture:
        return scheffe.enumerate_mixture_terms(factors, mixture, degree, is_special=is_special)
    return enumerate_terms(factors, degree)


def parse_terms(
    texts: Sequence[str], factors: Sequence[Factor], key: str, mixture: Mixture | None = None
) -> list[Term]:
    """The constant, or a mixture's linear terms, and the listed terms, lowest degree first."""
    seen: dict[tuple[int, ...], str] = {}
    for index, text in enumerate(texts):
        powers = _parse_product(text, factors, f"{key}.{index}")
        if powers in seen:
            raise SpecError(f"{text} repeats {seen[powers]}: remove one", key=f"{key}.{index}")
        seen[powers] = text
    products = {(0,) * len(factors), *seen}
    terms = (term for powers in products for term in expand_factor_powers(factors, powers))
    if mixture:
        return scheffe.add_linear_blending(factors, mixture, terms)
    return sorted(terms, key=get_graded_sort_key)


def _parse_product(text: str, factors: Sequence[Factor], key: str) -> tuple[int, ...]:
    powers = [0] * len(factors)
    index = {name: j for j, f in enumerate(factors) for name in (f.name, f.symbol)}
    # A column's name may itself hold an operator, as in "flow (m^3/s)".
    names = "|".join(map(re.escape, sorted(index, key=len, reverse=True)))
    part = re.compile(rf"\s*({names})\s*(?:(?:\^|\*\*)\s*([1-9]\d{{0,3}}))?\s*(?:\*(?=.)|$)")
    position = len(text) if text.strip() == "1" else 0
    while position < len(text) or not text:
        match = part.match(text, position)
        if match is None:
            word = re.split(r"[*^]", text[position:])[0].strip()
            raise SpecError(
                f"{text!r} is not a product of whole powers of the factors "
                f"({', '.join(f.symbol for f in factors)}), such as a*b or a^2"
                + (f"; {suggest_choices(word, index)}" if word not in index else ""),
                key=key,
            )
        powers[index[match[1]]] += int(match[2] or 1)
        position = match.end()
    for factor, power in zip(factors, powers, strict=True):
        if power > (1 if factor.categorical else MAX_POWER):
            limit = (
                "is categorical, so has no powers" if factor.categorical else "has too high a power"
            )
            raise SpecError(f"in {text}, {factor.name} {limit}: lower it", key=key)
    return tuple(powers)
