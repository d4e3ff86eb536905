import numpy as np
import pytest
from scipy.stats import qmc

from numeth_cli.algorithms.probability.sequences import (
    MAX_SOBOL_DIMENSION,
    Halton,
    NestedSobol,
    Sobol,
    sample_halton,
    sample_latin_hypercube,
    sample_nested_latin_hypercube,
    sample_sobol,
)


def test_sobol_points_are_scipys_in_gray_code_order():
    index = np.arange(1024)
    reference = qmc.Sobol(300, scramble=False).random(1024)
    assert np.abs(sample_sobol(1024, 300, None)[index ^ index >> 1] - reference).max() < 1e-15


def test_direction_table_matches_scipy_up_to_the_last_dimension():
    index = np.arange(16)
    expected = qmc.Sobol(MAX_SOBOL_DIMENSION, scramble=False).random(16)
    points = sample_sobol(16, MAX_SOBOL_DIMENSION, None)
    assert np.abs(points[index ^ index >> 1] - expected).max() < 1e-15


def test_halton_points_are_scipys():
    assert (
        np.abs(sample_halton(500, 40, None) - qmc.Halton(40, scramble=False).random(500)).max()
        < 1e-15
    )


@pytest.mark.parametrize("sequence", [Sobol, NestedSobol, Halton])
def test_any_index_range_matches_full_sequence(sequence):
    points = sequence(5, np.random.default_rng(0)).generate_points
    for start, count in (0, 1), (3, 2), (37, 301), (256, 256):
        assert np.array_equal(points(start, count), points(0, 600)[start : start + count])


@pytest.mark.parametrize("sequence", [Sobol, NestedSobol])
def test_scrambled_sobol_points_keep_one_point_in_each_elementary_box(sequence):
    u = sequence(2, np.random.default_rng(1)).generate_points(0, 256)
    for bits in range(9):
        boxes = np.floor(u * [2**bits, 2 ** (8 - bits)])
        assert len(np.unique(boxes, axis=0)) == 256


@pytest.mark.parametrize("points", [sample_sobol, sample_halton, sample_latin_hypercube])
def test_each_scrambled_point_is_uniform(points):
    u = np.array([points(4, 3, np.random.default_rng(seed))[2] for seed in range(400)])
    assert u.mean(axis=0) == pytest.approx(0.5, abs=0.05)
    assert np.cov(u.T) == pytest.approx(np.eye(3) / 12, abs=0.015)


def test_latin_hypercube_has_one_point_per_stratum():
    strata = np.sort(np.floor(50 * sample_latin_hypercube(50, 4, np.random.default_rng(0))), axis=0)
    assert (strata == np.arange(50)[:, None]).all()


def test_nested_scrambling_has_the_error_of_a_stratified_sample():
    means = (
        NestedSobol(2, np.random.default_rng(0), 4000)
        .generate_points(0, 256)
        .reshape(-1, 256, 2)
        .mean(1)
    )
    errors = (means - 0.5) * np.sqrt(12 * 256**3)
    assert errors.var(axis=0) == pytest.approx(1, rel=0.2)
    assert np.mean(np.abs(errors) < 1) == pytest.approx(0.68, abs=0.08)


def test_nested_latin_hypercube_has_one_point_per_stratum():
    points = sample_nested_latin_hypercube(40, 3, np.random.default_rng(0))
    for n in (5, 10, 20, 40):
        assert (np.arange(n) == np.sort((points[:n] * n).astype(int), axis=0).T).all()
