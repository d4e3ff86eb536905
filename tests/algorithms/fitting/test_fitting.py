import numpy as np
import pytest
from scipy import stats

from numeth_cli.algorithms.fitting.copula import fit_copulas
from numeth_cli.algorithms.fitting.family import Family
from numeth_cli.algorithms.fitting.goodness_of_fit import run_anderson_darling_test
from numeth_cli.algorithms.fitting.marginal import FitFailure, fit_marginal
from numeth_cli.algorithms.fitting.sample import CensoredSample


def fit_family(name, x, **fixed):
    return fit_marginal(Family.from_name(name, fixed), CensoredSample.from_values(x))


@pytest.mark.parametrize("name", ["genextreme", "logistic", "laplace", "rayleigh", "expon"])
@pytest.mark.parametrize("size", [50, 3000])
def test_maximum_equals_scipys_in_any_units(name, size):
    x, family = np.random.default_rng(1).gamma(4, size=size), getattr(stats, name)
    expected = family.logpdf(x, *family.fit(x)).sum() - size * np.log(1e-9)
    assert fit_family(name, 1e-9 * (x + 1000)).log_likelihood == pytest.approx(expected, abs=0.02)


def test_poisson_mean_and_truncated_exponential():
    x = np.array([0.0, 1, 1, 2, 3, 3, 4, 7])
    assert fit_family("poisson", x).get_parameters()["mu"] == pytest.approx(x.mean(), 1e-4)
    parameters = fit_family("exponential", x + 5, low=5).get_parameters()
    assert parameters["mean"] == pytest.approx(x.mean(), 1e-4)


def test_unbounded_likelihood_is_recognised():
    x = stats.weibull_min(0.6).ppf((np.arange(40) + 0.5) / 40)
    assert fit_family("weibull_min", x) is FitFailure.UNBOUNDED_LIKELIHOOD


def test_p_value_allows_for_estimated_parameters():
    x = stats.gamma(3).ppf((np.arange(60) + 0.5) / 60)
    sample, rng = CensoredSample.from_values(x), np.random.default_rng(0)
    test = run_anderson_darling_test(fit_family("normal", x), sample, rng)
    expected = stats.anderson(x, method="interpolate")
    assert test.statistic == pytest.approx(expected.statistic, rel=0.02)
    # With known parameters this statistic would have p above 0.3.
    assert test.p_value == pytest.approx(expected.pvalue, abs=0.02)


def test_clayton_copula_is_identified_with_its_rotation():
    rng = np.random.default_rng(0)  # Marshall and Olkin's construction, with tau = 1/2.
    u = (1 + rng.exponential(size=(500, 2)) / rng.gamma(0.5, size=(500, 1))) ** -0.5
    best = fit_copulas(u * [1, -1])[0]
    assert (best.family, best.reflected) == ("clayton", (1,))
    assert best.tau == pytest.approx(0.5, abs=0.04)
    assert not fit_copulas(rng.random((200, 3)))
