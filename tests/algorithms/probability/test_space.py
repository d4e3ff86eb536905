from math import log, sqrt

import numpy as np
import pytest
from scipy import stats

from numeth_cli.algorithms.probability.bounded import Uniform
from numeth_cli.algorithms.probability.copulas import GaussianCopula
from numeth_cli.algorithms.probability.dependence import solve_nataf_correlation
from numeth_cli.algorithms.probability.discrete import Discrete
from numeth_cli.algorithms.probability.distribution import ParameterError
from numeth_cli.algorithms.probability.families import LogNormal, Normal
from numeth_cli.algorithms.probability.space import InputSpace

BERNOULLI = Discrete(np.array([0.0, 1.0]), np.ones(2))
SKEWED = LogNormal.from_moments(1, 1)


@pytest.mark.parametrize(
    ("first", "second", "kind", "expected"),
    [
        (SKEWED, SKEWED, "pearson", log(1.6) / log(2)),
        (Normal(0, 1), SKEWED, "pearson", 0.6 / sqrt(log(2))),
        (Uniform(0, 1), Uniform(2, 5), "pearson", 2 * np.sin(np.pi * 0.1)),
        (BERNOULLI, BERNOULLI, "pearson", np.sin(np.pi * 0.3)),
        (BERNOULLI, Normal(0, 1), "pearson", 0.6 * sqrt(np.pi / 2)),
        (BERNOULLI, BERNOULLI, "spearman", np.sin(np.pi * 0.3)),
    ],
)
def test_copula_correlations_match_closed_forms(first, second, kind, expected):
    assert solve_nataf_correlation(first, second, 0.6, kind) == pytest.approx(expected, abs=1e-9)


def test_an_unattainable_correlation_is_rejected_with_its_limit():
    with pytest.raises(ParameterError, match=r"between -0\.500 and 1\.000"):
        solve_nataf_correlation(SKEWED, SKEWED, -0.6, "pearson")


def test_correlated_normals_have_the_multivariate_normal_density():
    correlation = np.array([[1, 0.7], [0.7, 1]])
    plain = InputSpace.from_marginals({"a": Normal(1, 2), "b": Normal(0, 1)})
    copula = GaussianCopula.from_correlation([0, 1], correlation)
    space = InputSpace(plain.coordinates, {}, plain.shapes, (copula,))
    z = np.random.default_rng(0).standard_normal((20, 2))
    x = space.from_normal(z)
    joint = stats.multivariate_normal([1, 0], correlation * np.outer([2, 1], [2, 1]))
    assert space.log_pdf(x) == pytest.approx(joint.logpdf(x))
    assert space.to_normal(x) == pytest.approx(z)
    assert space.from_unit(space.to_unit(x)) == pytest.approx(x)
    draws = space.sample(np.random.default_rng(1), 50_000)
    assert np.cov(draws.T) == pytest.approx(joint.cov, rel=0.03)
