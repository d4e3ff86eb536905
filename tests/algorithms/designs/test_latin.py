from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import qmc

from numeth_cli.algorithms.designs import properties
from numeth_cli.algorithms.designs.latin_hypercube import build_latin_design


def is_latin(x):
    return (np.sort(np.floor(x * len(x) + 1e-6), axis=0) == np.arange(len(x))[:, None]).all()


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.integers(1, 160), st.integers(1, 6), st.sampled_from(["maximin", "discrepancy", "none"]))
def test_each_stratum_of_each_column_holds_one_point(runs, dimension, criterion):
    x = build_latin_design(runs, dimension, np.random.default_rng(runs), criterion, effort=0.2)
    assert x.shape == (runs, dimension)
    assert is_latin(x)


@pytest.mark.parametrize(("runs", "dimension"), [(6, 3), (15, 2), (25, 4), (40, 8), (200, 5)])
def test_optimized_design_outperforms_random_hypercubes(runs, dimension):
    rng = np.random.default_rng(0)
    plain = [build_latin_design(runs, dimension, rng, "none") for _ in range(50)]
    maximin_design, low_discrepancy_design = (
        build_latin_design(runs, dimension, rng, c) for c in ("maximin", "discrepancy")
    )
    assert pdist(maximin_design).min() >= max(pdist(x).min() for x in plain)
    assert qmc.discrepancy(low_discrepancy_design) <= min(map(qmc.discrepancy, plain))


@pytest.mark.parametrize("runs", [4, 5, 6, 7, 8])
def test_small_designs_in_the_plane_equal_an_exhaustive_search(runs):
    y = np.array(list(permutations(range(runs))))
    squared_distances = [
        (lag**2 + (y[:, lag:] - y[:, :-lag]) ** 2).min(axis=1) for lag in range(1, runs)
    ]
    min_distance = pdist(
        build_latin_design(runs, 2, np.random.default_rng(0), allow_lattice=True)
    ).min()
    assert (min_distance * runs) ** 2 == pytest.approx(np.min(squared_distances, axis=0).max())


@pytest.mark.parametrize("criterion", ["maximin", "discrepancy"])
@pytest.mark.parametrize(("first", "more"), [(10, 10), (10, 7), (5, 40), (30, 1)])
def test_added_runs_complete_a_larger_hypercube(first, more, criterion):
    rng = np.random.default_rng(1)
    old = build_latin_design(first, 3, rng)
    assert is_latin(np.vstack([old, build_latin_design(more, 3, rng, criterion, existing=old)]))


@pytest.mark.parametrize("shape", [(2, 1), (17, 3), (400, 6)])
def test_measures_agree_with_scipy(shape):
    x = np.random.default_rng(2).random(shape)
    assert properties.compute_centered_discrepancy(x) == pytest.approx(qmc.discrepancy(x), rel=1e-9)
    assert properties.compute_min_distance(x) == pytest.approx(pdist(x).min(), rel=1e-12)


@pytest.mark.parametrize("runs", [49, 64])
def test_a_square_number_of_runs_in_the_plane_is_not_a_grid(runs):
    rng = np.random.default_rng(0)
    typical = np.mean([qmc.discrepancy(qmc.Halton(2, rng=seed).random(runs)) for seed in range(9)])
    assert qmc.discrepancy(build_latin_design(runs, 2, rng, allow_lattice=True)) < typical


@pytest.mark.parametrize("criterion", ["maximin", "discrepancy"])
@pytest.mark.parametrize(("runs", "dimension"), [(20, 2), (30, 2), (50, 2), (30, 3)])
def test_no_plane_wave_is_nearly_constant_on_the_design(runs, dimension, criterion):
    rng = np.random.default_rng(runs)
    x = build_latin_design(runs, dimension, rng, criterion)
    frequencies = rng.uniform(-1, 1, (20_000, dimension)) * 1.5 * runs ** (1 / dimension)
    frequencies = frequencies[np.linalg.norm(frequencies, axis=1) > 1]
    assert np.abs(np.exp(2j * np.pi * frequencies @ x.T).mean(axis=1)).max() < 0.75
