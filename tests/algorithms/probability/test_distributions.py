from math import e, exp, inf, log, pi, sqrt

import numpy as np
import pytest
from scipy import stats

from numeth_cli.algorithms.probability.bounded import Beta, LogUniform, Triangular, Uniform
from numeth_cli.algorithms.probability.discrete import Discrete, Rounded
from numeth_cli.algorithms.probability.distribution import ALMOST_ONE, ALMOST_ZERO, ParameterError
from numeth_cli.algorithms.probability.families import Gamma, Gumbel, LogNormal, Normal, Weibull
from numeth_cli.algorithms.probability.max_entropy import fit_max_entropy
from numeth_cli.algorithms.probability.scipy_family import build_scipy_distribution
from numeth_cli.algorithms.probability.tabulated import RejectionSampled, Tabulated
from numeth_cli.algorithms.probability.truncated import Truncated

CLOSED_FORMS = {
    "normal": (Normal(3, 2), stats.norm(3, 2)),
    "lognormal": (LogNormal(1, 0.7), stats.lognorm(0.7, scale=e)),
    "gumbel": (Gumbel(5, 2), stats.gumbel_r(5, 2)),
    "weibull": (Weibull(1.7, 3), stats.weibull_min(1.7, scale=3)),
    "exponential": (Weibull(1, 3, 2), stats.expon(2, 3)),
    "gamma": (Gamma(0.6, 2), stats.gamma(0.6, scale=2)),
    "uniform": (Uniform(-1, 4), stats.uniform(-1, 5)),
    "log uniform": (LogUniform(1e-3, 10), stats.loguniform(1e-3, 10)),
    "triangular": (Triangular(1, 5, 2), stats.triang(0.25, 1, 4)),
    "ramp up": (Triangular(0, 2, 2), stats.triang(1, 0, 2)),
    "ramp down": (Triangular(0, 2, 0), stats.triang(0, 0, 2)),
    "beta": (Beta(1, 3, 2, 5), stats.beta(2, 5, 1, 2)),
    "truncated": (Truncated(Normal(0, 1), -1, 2), stats.truncnorm(-1, 2)),
    "far tail": (Truncated(Normal(0, 1), -11, -10), stats.truncnorm(-11, -10)),
    "far exponential": (Truncated(Weibull(1, 1), 1000), stats.expon(1000)),
    "far gumbel": (Truncated(Gumbel(0, 1), 900), stats.expon(900)),
    "student": (build_scipy_distribution("t", {"df": 5}), stats.t(5)),
}
TABULATED = {
    "polynomial": (Tabulated(lambda x: x**2 * (1 - x), 0, 1), stats.beta(3, 2)),
    "rejection": (RejectionSampled(lambda x: x**2 * (1 - x), 0, 1), stats.beta(3, 2)),
    "pole": (Tabulated(lambda x: (x * (1 - x)) ** -0.5, 0, 1), stats.beta(0.5, 0.5)),
    "overflowing": (Tabulated(lambda x: x**20 * np.exp(-x), 0), stats.gamma(21)),
    "narrow": (Tabulated(lambda x: np.exp(-((x - 1e4) ** 2) / 2)), stats.norm(1e4)),
    "jumps": (Tabulated(lambda x: (x > 0.3) & (x < 0.77), 0, 1), stats.uniform(0.3, 0.47)),
    "heavy": (Tabulated(lambda x: (1 + x * x / 5) ** -3), stats.t(5)),
}
U = np.array([1e-6, 0.01, 0.3, 0.5, 0.9, 0.9999])


@pytest.mark.parametrize("name", [*CLOSED_FORMS, *TABULATED])
def test_agrees_with_scipy(name):
    actual, reference = (CLOSED_FORMS | TABULATED)[name]
    tolerance = 1e-8 if name in CLOSED_FORMS else 2e-6
    x = reference.ppf(U)
    assert actual.cdf(x) == pytest.approx(U, abs=tolerance)
    assert actual.sf(x) == pytest.approx(1 - U, abs=tolerance)
    for values in actual.ppf(U), actual.isf(1 - U), actual.from_normal(stats.norm.ppf(U)):
        assert reference.cdf(values) == pytest.approx(U, abs=tolerance)
    assert actual.log_pdf(x) == pytest.approx(reference.logpdf(x), abs=tolerance)
    expected = reference.mean(), reference.std(), reference.entropy()
    assert (actual.mean, actual.std, actual.entropy) == pytest.approx(expected, abs=tolerance)
    assert stats.kstest(actual.sample(np.random.default_rng(0), 5000), reference.cdf).pvalue > 1e-3
    actual.sample_into(np.random.default_rng(1), filled := np.empty(5001))
    assert stats.kstest(filled, reference.cdf).pvalue > 1e-3
    assert np.isfinite(actual.ppf(np.array([ALMOST_ZERO, ALMOST_ONE]))).all()
    assert np.isfinite(actual.from_normal(np.array([-9.0, 9.0]))).all()


@pytest.mark.parametrize("marginal", [Gumbel(0, 1), Weibull(2, 1), Gamma(3, 1), LogNormal(0, 1)])
def test_normal_transform_is_accurate_in_both_tails(marginal):
    z = np.array([-30, -9, 0.1, 9, 30])
    assert marginal.to_normal(marginal.from_normal(z)) == pytest.approx(z, rel=1e-10)


@pytest.mark.parametrize("family", [LogNormal, Gumbel, Weibull, Gamma, Beta])
def test_families_have_the_moments_they_were_given(family):
    marginal = family.from_moments(0.4, 0.1)
    assert (marginal.mean, marginal.std) == pytest.approx((0.4, 0.1), rel=1e-11)


def test_paired_normal_draws_are_independent_and_have_their_tails():
    Normal(0, 1).sample_into(np.random.default_rng(0), z := np.empty(2_000_000))
    first, second = z.reshape(2, -1)
    assert np.abs(np.corrcoef([first, second, first**2, second**2]) - np.eye(4)).max() < 0.01
    assert np.mean(np.abs(z) > 3.5) == pytest.approx(2 * stats.norm.sf(3.5), rel=0.1)


def test_truncation_holds_at_a_hundred_standard_deviations():
    tail = Truncated(Normal(0, 1), 100)
    assert tail.mean == pytest.approx(100 + 1 / 100 - 2 / 100**3, abs=1e-8)  # Mills' ratio.
    assert tail.sample(np.random.default_rng(0), 10_000).mean() == pytest.approx(100.01, abs=4e-4)


def test_acceptance_rate_is_the_area_under_the_scaled_density():
    assert TABULATED["rejection"][0].acceptance_rate == pytest.approx(27 / 48, rel=2e-3)


def test_a_density_without_moments_reports_none():
    cauchy = Tabulated(lambda x: 1 / (1 + x * x))
    assert np.isnan(cauchy.mean) and cauchy.std == inf
    assert cauchy.entropy == pytest.approx(log(4 * pi))


@pytest.mark.parametrize(
    ("density", "low", "high", "reason"),
    [
        (lambda x: x, -1, 2, "not negative"),
        (np.sqrt, -1, 2, "finite"),
        (lambda x: 1 / x, 1, inf, "integral"),
        (lambda x: 1 / x, 0, 1, "integral"),
        (lambda x: 1 / (1 - x), 0, 1, "integral"),
        (lambda x: np.exp(x), 0, inf, "finite"),
        (lambda x: 0 * x, 0, 1, "zero"),
    ],
)
def test_invalid_density_is_rejected(density, low, high, reason):
    with pytest.raises(ParameterError, match=reason):
        Tabulated(density, low, high)


@pytest.mark.parametrize(
    ("known", "entropy"),
    [
        ({"low": 1, "high": 4}, log(3)),
        ({"mean": 2, "low": 0}, 1 + log(2)),
        ({"mean": 2, "high": 5}, 1 + log(3)),
        ({"mean": 2, "std": 2, "low": 0}, 1 + log(2)),
        ({"mean": 2, "std": 3}, log(3 * sqrt(2 * pi * e))),
        ({"mean": sqrt(2 / pi), "std": sqrt(1 - 2 / pi), "low": 0}, log(pi * e / 2) / 2),
        ({"mean": 1 / (e - 1), "low": 0, "high": 1}, log(e - 1) - 1 / (e - 1)),
    ],
)
def test_maximum_entropy_matches_closed_forms(known, entropy):
    assert fit_max_entropy(**known).entropy == pytest.approx(entropy, abs=1e-7)


@pytest.mark.parametrize(("mean", "std"), [(0.5, 0.45), (0.1, 0.2), (0.01, 0.001), (0.01, 0.05)])
def test_maximum_entropy_matches_moments_and_exceeds_beta_entropy(mean, std):
    marginal = fit_max_entropy(mean, std, 0, 1)
    assert (marginal.mean, marginal.std) == pytest.approx((mean, std), rel=1e-6)
    assert marginal.entropy > Beta.from_moments(mean, std).entropy


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Rounded(Uniform(0.5, 6.5)), stats.randint(1, 7)),
        (Discrete(np.array([2.0, 1, 0, 1]), np.ones(4)), stats.binom(2, 0.5)),
        (build_scipy_distribution("poisson", {"mu": 3}), stats.poisson(3)),
    ],
)
def test_discrete_distributions_agree_with_scipy(ours, theirs):
    u = np.array([0.01, 0.3, 0.55, 0.99])
    x = theirs.ppf(u)
    assert ours.ppf(u).tolist() == ours.isf(1 - u).tolist() == x.tolist()
    assert ours.from_normal(ours.to_normal(x)).tolist() == x.tolist()
    assert ours.cdf(x) == pytest.approx(theirs.cdf(x))
    assert ours.log_pdf(x) == pytest.approx(theirs.logpmf(x))
    assert exp(ours.log_pdf(np.array([1.5]))[0]) == 0
    expected = theirs.mean(), theirs.std(), theirs.entropy()
    assert (ours.mean, ours.std, ours.entropy) == pytest.approx(expected)
