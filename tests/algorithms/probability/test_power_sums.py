import numpy as np
import pytest

from numeth_cli.algorithms.probability.power_sums import PowerSums


def test_sparse_batches_give_the_moments_of_the_whole_sample_without_underflow():
    y = np.r_[np.sort(np.random.default_rng(0).exponential(size=20)), np.zeros(80)]
    sums = PowerSums(np.zeros(5), scale=0.0)
    for batch, count in (y[:0], 10), (y[:8], 40), (y[8:20], 50):
        sums = sums.add_sparse_values(1e-200 * batch, count)
    assert (1e200 * sums.mean, 1e200 * sums.std) == pytest.approx((y.mean(), y.std(ddof=1)))
    assert sums.compute_central_sum(4) == pytest.approx((((y - y.mean()) / y.max()) ** 4).sum())
