import numpy as np
import pytest
from scipy import stats

from numeth_cli.algorithms.probability.weights import (
    compute_effective_sample_size,
    compute_normal_log_density,
    exponentiate_log_weights,
    resample_systematic,
)

WEIGHTS = np.array([1.0, 0.0, 2.0, 3.0])


@pytest.mark.parametrize("scale", [1e-300, 1, 1e300])
def test_effective_sample_size_is_scale_invariant(scale):
    assert compute_effective_sample_size(scale * WEIGHTS) == pytest.approx(36 / 14)


def test_extreme_log_weights_do_not_overflow():
    assert exponentiate_log_weights(np.array([1e4, 1e4 - 1])) == pytest.approx([1, 1 / np.e])
    assert compute_effective_sample_size(exponentiate_log_weights(np.full(3, -np.inf))) == 0


def test_systematic_resampling_rounds_the_expected_counts():
    counts = np.bincount(resample_systematic(WEIGHTS, 100, np.random.default_rng(0)))
    assert (abs(counts - 100 * WEIGHTS / 6) < 1).all()


def test_normal_log_density_matches_scipy():
    u = np.random.default_rng(0).normal(0, 20, (5, 3))
    assert compute_normal_log_density(u) == pytest.approx(stats.norm.logpdf(u).sum(axis=1))
