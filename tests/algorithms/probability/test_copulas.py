from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtr, ndtri

from numeth_cli.algorithms.probability.conditional import build_pointwise_distribution
from numeth_cli.algorithms.probability.copula_families import build_copula
from numeth_cli.algorithms.probability.named import build_named_distribution

FAMILIES = ["gumbel", "clayton", "frank", "student_t", "gaussian"]
CDFS = {
    "gumbel": lambda u, t: np.exp(-(((-np.log(u)) ** t).sum(-1) ** (1 / t))),
    "clayton": lambda u, t: (1 + (u**-t - 1).sum(-1)) ** (-1 / t),
    "frank": lambda u, t: -np.log1p((np.expm1(-t * u) / np.expm1(-t)).prod(-1) * np.expm1(-t)) / t,
}


@pytest.mark.parametrize("family", FAMILIES)
def test_samples_have_normal_scores_and_the_stated_tau(family):
    z = ndtri(stats.qmc.Sobol(4, rng=1).random(4096))
    scores = build_copula(family, [0, 1, 2, 3], 0.6, reflected=[2]).to_scores(z)
    taus = [stats.kendalltau(scores[:, j], scores[:, 3]).statistic for j in range(3)]
    assert taus == pytest.approx([0.6, 0.6, -0.6], abs=0.01)
    assert stats.kstest(scores[:, 3], "norm").statistic < 0.01


@pytest.mark.parametrize("family", CDFS)
def test_the_density_is_the_mixed_derivative_of_the_cdf(family):
    copula, step = build_copula(family, [0, 1, 2], 0.4), 1e-3
    u = np.random.default_rng(0).uniform(0.1, 0.9, (20, 3))
    corners = np.array(list(product([-1, 1], repeat=3)))
    derivative = CDFS[family](u[:, None] + step * corners, copula.theta) @ corners.prod(axis=1)
    assert np.exp(copula.log_density(ndtri(u))) == pytest.approx(derivative / (2 * step) ** 3, 2e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_density_is_the_jacobian_of_the_rosenblatt_transform(family):
    copula, step = build_copula(family, [0, 1, 2, 3], 0.5, reflected=[1]), 1e-5
    scores = copula.to_scores(np.random.default_rng(0).standard_normal((20, 4)))
    density = np.ones(20)
    for k, shift in enumerate(step * np.eye(4)):
        above, below = (ndtr(copula.to_independent(scores + s))[:, k] for s in (shift, -shift))
        density *= (above - below) / (2 * step * stats.norm.pdf(scores[:, k]))
    assert np.exp(copula.log_density(scores)) == pytest.approx(density, rel=1e-5)
    permuted = copula.permute_variables([2, 0, 3, 1])
    assert permuted.log_density(scores[:, permuted.columns]) == pytest.approx(
        np.log(density), abs=1e-5
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("tau", [1e-6, 0.5, 0.99])
def test_the_transform_inverts_in_the_far_tails(family, tau):
    z = np.array(list(product([-8.0, -1, 0.3, 8], repeat=3)))
    copula = build_copula(family, [0, 1, 2], tau)
    assert copula.to_independent(copula.to_scores(z)) == pytest.approx(z, abs=1e-5)
    assert np.isfinite(copula.log_density(copula.to_scores(5 * z))).all()


def test_the_student_density_matches_scipy():
    tau = np.array([[1, 0.5, -0.2], [0.5, 1, 0.1], [-0.2, 0.1, 1]])
    scores = np.random.default_rng(0).standard_normal((10, 3))
    y = stats.t.ppf(ndtr(scores), 3)
    joint = stats.multivariate_t(shape=np.sin(np.pi * tau / 2), df=3)
    expected = joint.logpdf(y) - stats.t.logpdf(y, 3).sum(axis=1)
    assert build_copula("student_t", [0, 1, 2], tau, dof=3).log_density(scores) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("family", "parameters"),
    [
        *(
            (f, {"mean": 3, "std": 1.2})
            for f in ("lognormal", "gumbel", "weibull", "gamma", "exponential")
        ),
        ("weibull", {"mean": 1, "std": 8}),
        ("normal", {"mean": 3, "std": 2, "low": 15}),
        ("gamma", {"shape": 2, "scale": 3, "low": 1, "high": 9}),
        ("exponential", {"rate": 2}),
        ("beta", {"mean": 3, "std": 0.5, "low": 1, "high": 4}),
        ("triangular", {"low": 1, "mode": 2, "high": 5}),
        ("uniform", {"low": 1, "high": 5}),
    ],
)
def test_array_parameters_give_the_scalar_distribution(family, parameters):
    z, scalar = np.linspace(-5, 5, 11), build_named_distribution(family, parameters)
    arrays = {name: np.full(11, float(value)) for name, value in parameters.items()}
    pointwise, x = build_pointwise_distribution(family, arrays), scalar.from_normal(z)
    assert pointwise.from_normal(z) == pytest.approx(x)
    assert pointwise.to_normal(x) == pytest.approx(z, abs=1e-6)
    assert pointwise.log_pdf(x) == pytest.approx(scalar.log_pdf(x))
