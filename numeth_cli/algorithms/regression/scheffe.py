"""Scheffé's canonical polynomials for mixtures, alone or with process factors.

They are fitted with a constant in place of the last component, which spans the same functions
on the simplex, and converted for the report.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.designs.mixtures import Mixture
from numeth_cli.algorithms.regression.polynomial_basis import (
    PolynomialBasis,
    Term,
    build_variables,
    enumerate_terms,
    get_graded_sort_key,
)
from numeth_cli.arrays import Matrix

MAX_DEGREE = 3
_POINTS_PER_TERM, _POINTS_PER_VARIABLE, _LEVEL_COUNT = 3, 50, 21  # Of the change of basis.


def get_component_variables(factors: Sequence[Factor], mixture: Mixture) -> list[int]:
    return [v for v, var in enumerate(build_variables(factors)) if var.factor in mixture.columns]


def enumerate_mixture_terms(
    factors: Sequence[Factor], mixture: Mixture, degree: int, *, is_special: bool = False
) -> list[Term]:
    """Return independent terms that span the polynomials of `degree` ≤ 3 on the simplex.

    The special cubic lacks the terms a²b.
    """
    components, terms = get_component_variables(factors, mixture), []
    for term in enumerate_terms(factors, degree):
        powers = [term[v] for v in components if term[v]]
        # A process term of lower degree is the sum of its products with the components.
        is_redundant = not powers and sum(term) < degree
        if not is_redundant and (
            max(powers, default=1) == 1 or (powers == [2, 1] and not is_special)
        ):
            terms.append(term)
    return add_linear_blending(factors, mixture, terms)


def add_linear_blending(
    factors: Sequence[Factor], mixture: Mixture, terms: Iterable[Term]
) -> list[Term]:
    """Return `terms` with the constant and each component but the last."""
    width = len(build_variables(factors))
    *linear, last = (_build_term(width, [v]) for v in get_component_variables(factors, mixture))
    return sorted({(0,) * width, *linear, *terms} - {last}, key=get_graded_sort_key)


def _build_term(width: int, variables: Sequence[int]) -> Term:
    return tuple(variables.count(v) for v in range(width))


def convert_to_scheffe(
    basis: PolynomialBasis, *, coded: bool
) -> tuple[list[Term], dict[Term, tuple[int, int]], Matrix]:
    """Return the Scheffé terms, those that stand for ab(a − b), and the map to their coefficients.

    `coded` selects pseudo-components and coded process factors. The result is empty if the terms
    are not hierarchical, and so span other functions in those units.
    """
    factors, mixture, width = basis.factors, basis.mixture, len(basis.variables)
    assert mixture is not None
    components = get_component_variables(factors, mixture)
    terms = sorted([*basis.terms[1:], _build_term(width, components[-1:])], key=get_graded_sort_key)
    differences = {_build_term(width, [a, a, b]): (a, b) for a, b in combinations(components, 2)}
    triples = [_build_term(width, triple) for triple in combinations(components, 3)]
    if not {*differences, *triples} <= set(terms):
        differences = {}
    # Both forms are evaluated at random blends, and the linear map between them is solved for.
    rng, count = (
        np.random.default_rng(0),
        _POINTS_PER_TERM * len(terms) + _POINTS_PER_VARIABLE * width,
    )
    x = np.column_stack(
        [rng.choice(factor.list_settings(_LEVEL_COUNT), count) for factor in factors]
    )
    shares = rng.dirichlet(np.full(len(components), 0.5), count)
    amounts = mixture.from_pseudo_components(factors, shares) if coded else shares * mixture.total
    x[:, mixture.columns] = amounts
    values = np.empty((count, width))
    for v, variable in enumerate(basis.variables):
        factor, column = factors[variable.factor], x[:, variable.factor]
        scaled = factor.to_coded(column) if coded else factor.apply_scale(column)
        values[:, v] = scaled if variable.level is None else column == variable.level
    values[:, components] = shares if coded else amounts
    scheffe = np.column_stack([np.prod(values**term, axis=1) for term in terms])
    for term, (a, b) in differences.items():
        scheffe[:, terms.index(term)] -= values[:, a] * values[:, b] ** 2
    norms, fitted = np.linalg.norm(scheffe, axis=0), basis.evaluate_columns(x).T
    weights = np.linalg.lstsq(scheffe / norms, fitted)[0] / norms[:, None]
    if coded and np.abs(scheffe @ weights - fitted).max() > 1e-8 * np.abs(fitted).max():
        return [], {}, np.empty((0, len(terms)))
    return terms, differences, weights
