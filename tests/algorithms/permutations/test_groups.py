from itertools import pairwise
from math import factorial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy.combinatorics import Permutation, PermutationGroup

from numeth_cli.algorithms.permutations.algebra import (
    compose_permutations,
    extend_degree,
    is_commutative,
    raise_to_power,
)
from numeth_cli.algorithms.permutations.enumeration import (
    GroupTooLargeError,
    enumerate_group,
    find_orbits,
)
from numeth_cli.algorithms.permutations.groups import build_group
from numeth_cli.algorithms.permutations.notation import parse_permutation
from numeth_cli.algorithms.permutations.schreier_sims import StabiliserChain


def parse_generators(degree, *texts):
    return [extend_degree(parse_permutation(text), degree) for text in texts]


def format_cycle(points):
    return f"({','.join(map(str, points))})"


# Products of few transpositions give varied subgroups; uniform generators give S_n or A_n.
swaps = st.lists(st.lists(st.integers(1, 10), min_size=2, max_size=2, unique=True), max_size=6)
elements = swaps.map(
    lambda pairs: parse_generators(10, "()" + "".join(map(format_cycle, pairs)))[0]
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(elements, min_size=1, max_size=4), elements)
def test_order_orbits_and_membership_agree_with_sympy(given_generators, p):
    peer = PermutationGroup([Permutation(s.tolist()) for s in given_generators])
    assert [o.tolist() for o in find_orbits(given_generators)] == sorted(map(sorted, peer.orbits()))
    assert is_commutative(given_generators) == peer.is_abelian
    for group in (build_group(given_generators), StabiliserChain(given_generators)):
        assert group.order == peer.order()
        assert group.contains_element(p) == peer.contains(Permutation(p.tolist()))
        assert group.contains_element(given_generators[0][given_generators[-1]])


def test_mathieu_group_m11():
    m11 = parse_generators(11, format_cycle(range(1, 12)), "(3,7,11,8)(4,10,5,6)")
    assert build_group(m11).order == 7920
    assert len(enumerate_group(m11, 7920).find_conjugacy_classes()) == 10


def test_wreath_product_is_not_classified_as_symmetric_or_alternating():
    shift = (np.arange(40) + 4) % 40
    wreath = [*parse_generators(40, "(1,2)", "(1,2,3,4)", "(1,5)(2,6)(3,7)(4,8)"), shift]
    assert build_group(wreath).order == StabiliserChain(wreath).order == 24**10 * factorial(10)


def test_a_wreath_product_of_high_degree():
    shift = (np.arange(1000) + 5) % 1000
    local = parse_generators(1000, "(1,2,3)", "(11,12,13,14,15)", "(1,6)(2,7)(3,8)(4,9)(5,10)")
    group = build_group([*local, shift])
    assert group.order == 60**200 * factorial(200)
    candidates = parse_generators(1000, "(996,998)(997,999)", "(996,998)", "(4,5,6)")
    assert [group.contains_element(p) for p in candidates] == [True, False, False]


@pytest.mark.parametrize("seed", range(60))
def test_imprimitive_groups_agree_with_sympy(seed):
    """The groups are full wreath products or proper subgroups of one."""
    rng = np.random.default_rng(seed)
    count, size = rng.integers(2, 5, 2)
    blocks = rng.permutation(count * size).reshape(count, size)

    def build_element(permuted_blocks, order):
        p, images = np.empty(blocks.size, dtype=int), blocks[order]
        images[permuted_blocks] = rng.permuted(images[permuted_blocks], axis=1)
        p[blocks] = images
        return p

    local = [
        build_element(rng.integers(count, size=1), np.arange(count)) for _ in range(1 + seed % 2)
    ]
    moving = [build_element(rng.random(count) < 0.3, rng.permutation(count)) for _ in range(8)]
    given_generators = local + moving[:2]
    peer = PermutationGroup([Permutation(s.tolist()) for s in given_generators])
    group = build_group(given_generators)
    assert group.order == peer.order()
    for p in [*moving, compose_permutations(given_generators), rng.permutation(blocks.size)]:
        assert group.contains_element(p) == peer.contains(Permutation(p.tolist()))


def test_alternating_group_of_high_degree():
    alternating = build_group(parse_generators(1000, "(1,2,3)", format_cycle(range(2, 1001))))
    assert alternating.order == factorial(1000) // 2
    assert [
        alternating.contains_element(p) for p in parse_generators(1000, "(5,6)", "(5,6,7)")
    ] == [False, True]


def test_enumeration_of_s4():
    s4 = parse_generators(4, "(1,2)", "(1,2,3,4)")
    enumerated = enumerate_group(s4, 24)
    assert sorted(map(len, enumerated.find_conjugacy_classes())) == [1, 3, 6, 6, 8]
    assert (
        enumerated.elements[enumerated.build_cayley_table()]
        == enumerated.elements[:, enumerated.elements]
    ).all()
    with pytest.raises(GroupTooLargeError):
        enumerate_group(s4, 23)


def test_a_direct_product_is_split_into_its_factors():
    halves = ("(1,2)", format_cycle(range(1, 501)), "(502,503,504)", format_cycle(range(502, 1001)))
    group = build_group(parse_generators(1000, *halves))
    assert group.order == factorial(500) * factorial(499) // 2
    candidates = parse_generators(1000, "(7,9)(600,700,800)", "(600,700)", "(1,600)", "(1,501)")
    assert [group.contains_element(p) for p in candidates] == [True, False, False, False]


@pytest.mark.parametrize("seed", range(5))
def test_an_abelian_group_agrees_with_sympy(seed):
    cycles = parse_generators(
        39, *(format_cycle(range(a, b)) for a, b in pairwise([1, 5, 13, 19, 28, 40]))
    )
    rng = np.random.default_rng(seed)
    *given_generators, p = (
        compose_permutations(
            [raise_to_power(base_cycle, int(rng.integers(12))) for base_cycle in cycles]
        )
        for _ in range(seed + 3)
    )
    peer = PermutationGroup([Permutation(s.tolist()) for s in given_generators])
    group = build_group(given_generators)
    assert group.order == peer.order()
    assert group.contains_element(p) == peer.contains(Permutation(p.tolist()))
