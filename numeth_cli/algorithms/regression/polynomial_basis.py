"""The terms of a polynomial in named factors, and a well-conditioned basis for them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import combinations_with_replacement, product
from math import prod

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor, format_level
from numeth_cli.algorithms.designs.mixtures import Mixture
from numeth_cli.arrays import Array, Matrix

Term = tuple[int, ...]
"""The power of each variable."""


@dataclass(frozen=True)
class BasisVariable:
    """A numeric factor, or the indicator of one level (not the first) of a categorical one."""

    name: str
    factor: int
    level: int | None = None


def build_variables(factors: Sequence[Factor]) -> list[BasisVariable]:
    variables = []
    for j, factor in enumerate(factors):
        if not factor.categorical:
            variables.append(BasisVariable(factor.symbol, j))
            continue
        for level, label in enumerate(factor.levels[1:], start=1):
            variables.append(BasisVariable(f"{factor.name}[{format_level(label)}]", j, level))
    return variables


def expand_factor_powers(factors: Sequence[Factor], powers: Sequence[int]) -> list[Term]:
    """The terms for one product of factors: one for each combination of indicators."""
    choices = []
    for factor, power in zip(factors, powers, strict=True):
        width = len(factor.levels) - 1 if factor.categorical else 1
        if not power:
            choices.append([(0,) * width])
        else:
            choices.append([tuple(power * (i == k) for i in range(width)) for k in range(width)])
    return [sum(parts, ()) for parts in product(*choices)]


def enumerate_terms(factors: Sequence[Factor], degree: int) -> list[Term]:
    """Every term of total degree at most `degree`, lowest degree first."""
    terms = []
    for total_degree in range(degree + 1):
        for factor_indices in combinations_with_replacement(range(len(factors)), total_degree):
            powers = [factor_indices.count(j) for j in range(len(factors))]
            if all(p < 2 or not f.categorical for f, p in zip(factors, powers, strict=True)):
                terms += expand_factor_powers(factors, powers)
    return terms


def reduce_power(term: Term, variable: int) -> Term:
    return (*term[:variable], term[variable] - 1, *term[variable + 1 :])


def iter_divisors(term: Term) -> Iterator[Term]:
    """The terms that a hierarchical model holds along with this one, itself included."""
    return product(*(range(power + 1) for power in term))


def get_graded_sort_key(term: Term) -> tuple[int, Term]:
    """The sort key that gives 1, a, b, a^2, a*b, b^2."""
    return sum(term), tuple(-power for power in term)


def format_term(variables: Sequence[BasisVariable], term: Term) -> str:
    pairs = zip(variables, term, strict=True)
    return "*".join(v.name + (f"^{p}" if p > 1 else "") for v, p in pairs if p) or "1"


def to_decimals(x: Array) -> Array:
    """Convert each float to the shortest decimal that rounds to it."""
    return np.array([Decimal(repr(v)) for v in x.ravel().tolist()], dtype=object).reshape(x.shape)


@dataclass(frozen=True)
class PolynomialBasis:
    """Products of Legendre polynomials that span the same space as the terms in natural units.

    Shifting a variable changes that space unless every term comes with the one a power lower,
    so any other variable is only scaled, and keeps its plain powers.
    """

    factors: tuple[Factor, ...]
    terms: tuple[Term, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    mixture: Mixture | None = None

    @classmethod
    def from_points(
        cls,
        factors: Sequence[Factor],
        terms: Sequence[Term],
        x: Matrix,
        mixture: Mixture | None = None,
    ) -> PolynomialBasis:
        """The basis scaled to the box that holds the rows `x`."""
        low, high = x.min(axis=0).tolist(), x.max(axis=0).tolist()
        return cls(tuple(factors), tuple(terms), tuple(low), tuple(high), mixture)

    def with_terms(self, terms: Sequence[Term]) -> PolynomialBasis:
        return replace(self, terms=tuple(terms))

    @cached_property
    def variables(self) -> list[BasisVariable]:
        return build_variables(self.factors)

    @cached_property
    def names(self) -> list[str]:
        return [format_term(self.variables, term) for term in self.terms]

    @property
    def degree(self) -> int:
        return max(map(sum, self.terms))

    @cached_property
    def _scalings(self) -> list[tuple[float, float, bool]]:
        """Each variable's shift and scale, and whether its polynomials are Legendre's."""
        term_set = set(self.terms)
        scalings = []
        for v, variable in enumerate(self.variables):
            j = variable.factor
            factor = replace(self.factors[j], low=self.low[j], high=self.high[j])
            if variable.level is not None:
                scalings.append((0.0, 1.0, False))
            elif all(reduce_power(term, v) in term_set for term in self.terms if term[v]):
                scalings.append((factor.center, factor.half_range, True))
            else:
                scalings.append((0.0, abs(factor.center) + factor.half_range, False))
        return scalings

    @cached_property
    def _highest_powers(self) -> list[int]:
        return [max(powers) for powers in zip(*self.terms, strict=True)]

    @cached_property
    def _product_steps(self) -> list[tuple[int, list[tuple[int, int]]]]:
        """For each term, an earlier one to start from and the (variable, power) pairs to add."""
        prefix_indices: dict[tuple[tuple[int, int], ...], int] = {}
        product_steps = []
        for index, term in enumerate(self.terms):
            pairs = tuple((v, power) for v, power in enumerate(term) if power)
            start = prefix_indices.get(pairs[:-1], -1)
            product_steps.append((start, list(pairs[-1:] if start >= 0 else pairs)))
            prefix_indices[pairs] = index
        return product_steps

    def evaluate_columns(self, x: Matrix, *, exact: bool = False) -> Matrix:
        """The basis at the rows of `x`, shaped (terms, rows); in decimal arithmetic if `exact`."""
        x = self.mixture.normalize_blends(x) if self.mixture else x
        tables = []
        for v, (shift, scale, is_legendre) in enumerate(self._scalings):
            value = self._evaluate_variable(v, x)
            if exact:
                u = (to_decimals(value) - Decimal(repr(shift))) / Decimal(repr(scale))
            else:
                u = (value - shift) / scale
            table = [np.ones_like(u), u]
            for k in range(1, self._highest_powers[v]):
                table.append(_advance_recurrence(u * table[k], table[k - 1], k, is_legendre))
            tables.append(table)
        return self._multiply_tables(tables)

    def evaluate_fourier_columns(self, x: Matrix) -> Matrix:
        """The same products of 1, sin πu, cos πu, sin 2πu, ...: one period spans the data."""
        tables = []
        for v, (shift, scale, _) in enumerate(self._scalings):
            u = (self._evaluate_variable(v, x) - shift) / scale
            harmonics = [
                (np.sin if k % 2 else np.cos)((k + 1) // 2 * np.pi * u)
                for k in range(self._highest_powers[v] + 1)
            ]
            tables.append(harmonics if self.variables[v].level is None else [harmonics[0], u])
        return self._multiply_tables(tables)

    def _evaluate_variable(self, v: int, x: Matrix) -> Array:
        variable = self.variables[v]
        column = x[:, variable.factor]
        if variable.level is None:
            return self.factors[variable.factor].apply_scale(column)
        return (column == variable.level).astype(float)

    def _multiply_tables(self, tables: list[list[Array]]) -> Matrix:
        ones = tables[0][0]
        out = np.empty((len(self.terms), ones.size), dtype=ones.dtype)
        for row, (start, pairs) in zip(out, self._product_steps, strict=True):
            partial_product = out[start] if start >= 0 else ones
            if not pairs:
                row[:] = ones
            for v, power in pairs:
                partial_product = np.multiply(partial_product, tables[v][power], out=row)
        return out

    def expand_to_monomials(self, *, coded: bool) -> dict[Term, list[tuple[int, Decimal]]]:
        """For each monomial, in natural or coded units, its weight in each basis function."""
        tables = [self._compute_power_series(v, coded=coded) for v in range(len(self.variables))]
        weights = defaultdict(list)
        for index, term in enumerate(self.terms):
            nonzero_powers = [(v, power) for v, power in enumerate(term) if power]
            for monomial in iter_divisors(term):
                weight = prod(
                    (tables[v][p][monomial[v]] for v, p in nonzero_powers), start=Decimal(1)
                )
                if weight:
                    weights[monomial].append((index, weight))
        return {term: weights[term] for term in sorted(weights, key=get_graded_sort_key)}

    def _compute_power_series(self, v: int, *, coded: bool) -> list[Array]:
        """The coefficients of one variable's polynomials, as powers of the target unit."""
        shift, scale, is_legendre = self._scalings[v]
        factor = self.factors[self.variables[v].factor]
        unit = (factor.center, factor.half_range) if coded and not factor.categorical else (0, 1)
        origin, step, offset, width = to_decimals(np.array([*unit, shift, scale]))
        table = [np.array([Decimal(1)] + [Decimal(0)] * self._highest_powers[v], dtype=object)]
        for k in range(self._highest_powers[v]):
            times_u = (table[k] * (origin - offset) + np.roll(table[k], 1) * step) / width
            table.append(_advance_recurrence(times_u, table[k - 1], k, is_legendre))
        return table


def _advance_recurrence(times_u: Array, previous: Array, k: int, is_legendre: bool) -> Array:
    """Bonnet's recursion, (k + 1) P[k+1] = (2k + 1) u P[k] − k P[k−1], or the next power."""
    return ((2 * k + 1) * times_u - k * previous) / (k + 1) if is_legendre else times_u
