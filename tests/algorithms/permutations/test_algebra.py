import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy.combinatorics import Permutation

from numeth_cli.algorithms.permutations.algebra import (
    compose_permutations,
    decompose_cycles,
    invert_permutation,
    raise_to_power,
    to_permutation_matrix,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
triples = st.integers(1, 12).flatmap(
    lambda n: st.tuples(*[st.permutations(range(n)).map(np.array)] * 3)
)


@seeded
@given(triples)
def test_the_group_laws_hold(triple):
    r, s, t = triple
    identity = list(range(r.size))
    assert (
        compose_permutations([compose_permutations([r, s]), t])
        == compose_permutations([r, compose_permutations([s, t])])
    ).all()
    assert (
        compose_permutations([s, invert_permutation(s)]).tolist()
        == compose_permutations([invert_permutation(s), s]).tolist()
        == identity
    )
    assert raise_to_power(s, decompose_cycles(s).order).tolist() == identity


@seeded
@given(triples)
def test_matrix_and_sign_are_homomorphisms(triple):
    s, t, _ = triple
    assert (
        to_permutation_matrix(s) @ to_permutation_matrix(t)
        == to_permutation_matrix(compose_permutations([s, t]))
    ).all()
    assert (
        decompose_cycles(compose_permutations([s, t])).sign
        == decompose_cycles(s).sign * decompose_cycles(t).sign
    )
    assert decompose_cycles(s).sign == round(np.linalg.det(to_permutation_matrix(s)))


@seeded
@given(triples, st.integers(-(10**30), 10**30))
def test_sympy_agrees_once_its_products_are_reversed(triple, exponent):
    s, t, _ = triple
    left, right = Permutation(s.tolist()), Permutation(t.tolist())
    assert compose_permutations([s, t]).tolist() == (right * left).array_form
    assert raise_to_power(s, exponent).tolist() == (left**exponent).array_form
    assert decompose_cycles(s).to_lists() == left.cyclic_form
    assert (decompose_cycles(s).order, decompose_cycles(s).sign) == (left.order(), left.signature())


@seeded
@given(triples)
def test_product_of_transpositions_equals_permutation(triple):
    product = np.arange(triple[0].size)
    for a, b in decompose_cycles(triple[0]).to_transpositions():
        product[[a, b]] = product[[b, a]]
    assert (product == triple[0]).all()
