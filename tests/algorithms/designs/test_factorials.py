from collections import Counter
from itertools import combinations, combinations_with_replacement

import numpy as np
import pytest

from numeth_cli.algorithms.designs import blocking, classical, fractional, orthogonal, properties


def build_fraction(factors, base):
    return fractional.build_two_level_runs(base, fractional.find_minimum_aberration(factors, base))


def count_defining_words(signs):
    k = signs.shape[1]
    subsets = (c for size in range(1, k + 1) for c in combinations(range(k), size))
    return Counter(len(c) for c in subsets if np.ptp(signs[:, c].prod(axis=1)) == 0)


@pytest.mark.parametrize(("factors", "base"), [(5, 3), (7, 3), (9, 4), (10, 5), (11, 6)])
def test_word_lengths_count_the_constant_products(factors, base):
    signs = build_fraction(factors, base)
    assert properties.compute_word_length_pattern(signs) == count_defining_words(signs)


@pytest.mark.parametrize(("base", "sizes"), [(3, range(4, 8)), (4, range(5, 16)), (5, (6, 7, 8))])
def test_no_fraction_has_less_aberration(base, sizes):
    def compute_word_length_pattern(columns):
        lengths = properties.compute_word_length_pattern(
            fractional.build_two_level_runs(base, columns)
        )
        return [lengths.get(j, 0) for j in range(1, len(columns) + 1)]

    units = [1 << i for i in range(base)]
    others = sorted(set(range(1, 2**base)) - set(units))
    for k in sizes:
        min_pattern = min(
            compute_word_length_pattern([*units, *extra])
            for extra in combinations(others, k - base)
        )
        assert (
            compute_word_length_pattern(fractional.find_minimum_aberration(k, base)) == min_pattern
        )


@pytest.mark.parametrize(
    ("factors", "base", "fours", "fives"),
    [
        (9, 5, 6, 8),
        (10, 5, 10, 16),
        (11, 5, 25, 0),
        (9, 6, 1, 4),
        (12, 6, 6, 24),
        (20, 6, 125, 256),
    ],
)
def test_known_minimum_aberration_patterns(factors, base, fours, fives):
    lengths = properties.compute_word_length_pattern(build_fraction(factors, base))
    assert (min(lengths), lengths[4], lengths.get(5, 0)) == (4, fours, fives)


@pytest.mark.parametrize("base", [3, 4, 5, 6])
def test_every_fraction_is_orthogonal_and_of_resolution_four_up_to_half_its_runs(base):
    for k in range(base + 1, 2**base):
        signs = build_fraction(k, base)
        assert np.array_equal(signs.T @ signs, 2**base * np.eye(k))
        assert (min(properties.compute_word_length_pattern(signs)) >= 4) == (k <= 2 ** (base - 1))


@pytest.mark.parametrize(
    ("factors", "resolution", "runs"),
    [
        (7, 3, 8),
        (8, 4, 16),
        (9, 4, 32),
        (5, 5, 16),
        (8, 5, 64),
        (11, 5, 128),
        (17, 5, 256),
        (23, 5, 512),
        (65, 5, 4096),
        (3, 5, 8),
    ],
)
def test_minimum_run_count_for_resolution(factors, resolution, runs):
    signs = fractional.build_two_level_runs(*fractional.find_smallest_fraction(factors, resolution))
    assert len(signs) == runs
    assert properties.compute_strength(signs) >= min(resolution - 1, factors)


@pytest.mark.parametrize("runs", range(4, 116, 4))
def test_plackett_burman_columns_are_balanced_and_orthogonal(runs):
    x = np.column_stack([np.ones(runs), classical.build_plackett_burman(runs - 1, runs)])
    assert np.array_equal(x.T @ x, runs * np.eye(runs))


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_each_pair_of_an_orthogonal_arrays_columns_is_balanced(size):
    for counts in combinations_with_replacement((2, 3, 4, 5, 6), size):
        array = orthogonal.find_smallest_orthogonal_array(counts)
        if array is None:
            assert np.prod(counts) > orthogonal.MAX_RUNS
            continue
        for a, b in combinations(range(size), 2):
            cells = Counter(zip(array[:, a], array[:, b], strict=True))
            assert len(cells) == counts[a] * counts[b]
            assert len(set(cells.values())) == 1


@pytest.mark.parametrize(
    ("counts", "runs"),
    [
        ((4, 2, 2, 2, 2), 8),
        ((3,) * 4, 9),
        ((3, 2, 2, 2, 2), 12),
        ((2,) * 11, 12),
        ((4, 4, 2, 2, 2), 16),
        ((2,) + (3,) * 7, 18),
        ((5,) * 6, 25),
        ((3,) * 13, 27),
        ((2,) * 11 + (3,) * 12, 36),
        ((7,) * 8, 49),
        ((6,) * 3, 36),
        ((8,) * 9, 64),
        ((9,) * 10, 81),
        ((16,) * 17, 256),
    ],
)
def test_the_standard_arrays_are_found(counts, runs):
    array = orthogonal.find_smallest_orthogonal_array(counts)
    assert (len(array), properties.compute_strength(array)) == (runs, 2)


@pytest.mark.parametrize("factors", range(3, 13))
def test_box_behnken_avoids_the_corners_and_supports_a_quadratic(factors):
    x = np.vstack([classical.build_box_behnken(factors), np.zeros(factors)])
    assert (np.abs(x).sum(axis=1) < factors).all()
    with_one = np.column_stack([np.ones(len(x)), x]).T
    model = np.array([a * b for a, b in combinations_with_replacement(with_one, 2)])
    assert np.linalg.matrix_rank(model) == len(model)


@pytest.mark.parametrize("factors", range(3, 27))
def test_definitive_screening_keeps_main_effects_clear_of_all_second_order_terms(factors):
    x = classical.build_definitive_screening(factors, 0)
    second = np.array([a * b for a, b in combinations_with_replacement(x.T, 2)])
    assert not (second @ x).any()
    assert properties.compute_max_correlation(x) == 0
    assert np.linalg.matrix_rank(np.column_stack([np.ones(len(x)), x, x**2])) == 2 * factors + 1


@pytest.mark.parametrize(
    ("factors", "blocks", "shortest"), [(3, 2, 3), (5, 4, 3), (6, 8, 3), (4, 4, 2)]
)
def test_blocks_confound_only_the_highest_interactions_possible(factors, blocks, shortest):
    signs = build_fraction(factors, factors)
    labels = blocking.assign_confounded_blocks(signs, blocks)
    words = (c for size in range(1, factors + 1) for c in combinations(range(factors), size))
    confounded_words = [
        c
        for c in words
        if blocking.compute_confounded_fraction(signs[:, c].prod(axis=1)[:, None], labels)
    ]
    assert (len(confounded_words), len(confounded_words[0])) == (blocks - 1, shortest)
    assert set(np.bincount(labels)) == {len(signs) // blocks}
