"""The error due to finite tables, against closed forms for independent rows."""

from math import inf, sqrt

import numpy as np
import pytest
from scipy import stats

from numeth_cli.algorithms.probability.data_error import SampledRows
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.spec.inputs import InputSpec

ROWS = np.random.default_rng(0).standard_normal((40, 2))


@pytest.fixture
def sample_rows(tmp_path):
    """Return a function that samples the given table columns, and a last N(0, 1) input."""
    path = tmp_path / "rows.csv"
    np.savetxt(path, ROWS, delimiter=",", header="a,b", comments="")

    def sample_rows(names, count=20_000, size=None):
        table = InputSpec.model_construct(dist="empirical", data=path, size=size)
        noise = InputSpec.model_construct(dist="normal", mean=0.0, std=1.0)
        space = build_input_space({**dict.fromkeys(names, table), "noise": noise})
        x = space.sample(np.random.default_rng(1), count)
        return x, SampledRows.from_points(space, x)

    return sample_rows


def test_mean_of_jointly_drawn_columns_has_standard_error_of_row_sums(sample_rows):
    x, rows = sample_rows("ab")
    y = x.sum(axis=1)
    expected = ROWS.sum(axis=1).std(ddof=1) / sqrt(40)
    assert rows.estimate_term(y - y.mean(), 0.95).std_error == pytest.approx(expected, rel=0.03)


def test_copies_of_a_column_share_its_error(sample_rows):
    x, rows = sample_rows("a", size=30)
    y = x[:, :30].sum(axis=1)
    expected = 30 * ROWS[:, 0].std(ddof=1) / sqrt(40)
    assert rows.estimate_term(y - y.mean(), 0.95).std_error == pytest.approx(expected, rel=0.1)


def test_sampling_noise_is_not_data_error(sample_rows):
    x, rows = sample_rows("a", count=400)
    y = x[:, -1]
    assert rows.estimate_term(y - y.mean(), 0.95).std_error < 0.7 / sqrt(400)


@pytest.mark.parametrize("hit_count", [2, 20, 37])
def test_probability_has_clopper_pearson_interval(sample_rows, hit_count):
    x, rows = sample_rows("a")
    p = hit_count / 40
    term = rows.estimate_probability_term(p, x[:, 0] < np.sort(ROWS[:, 0])[hit_count], 0.95)
    expected = stats.binomtest(hit_count, 40).proportion_ci()
    assert (p - term.below, p + term.above) == pytest.approx(expected, rel=0.06)


def test_event_in_no_row_has_one_sided_binomial_bound(sample_rows):
    x, rows = sample_rows("a")
    term = rows.estimate_probability_term(0.0, x[:, 0] > 10, 0.95)
    assert term.above == pytest.approx(1 - 0.05 ** (1 / 40))


def test_quantiles_are_bounded_by_order_statistics(sample_rows):
    x, rows = sample_rows("a")
    y, ordered = x[:, 0], np.sort(ROWS[:, 0])
    median, term = np.quantile(y, 0.5), rows.estimate_quantile_term(y, 0.5, 0.95)
    assert ordered[12] - 1e-9 <= median - term.below <= ordered[13] + 1e-9
    assert ordered[26] - 1e-9 <= median + term.above <= ordered[27] + 1e-9
    extreme = rows.estimate_quantile_term(y, 0.99, 0.95)
    assert extreme.below < extreme.above == inf
