import numpy as np
import pytest
from scipy import stats

from numeth_cli.algorithms.probability.conditional import PointwiseDistribution
from numeth_cli.algorithms.probability.named import build_named_distribution
from numeth_cli.algorithms.probability.score_transform import build_score_transform


@pytest.mark.parametrize(
    ("family", "parameters", "peer"),
    [
        ("gamma", {"shape": 3, "scale": 2}, stats.gamma(3, scale=2)),
        ("gamma", {"shape": 0.05, "scale": 1}, stats.gamma(0.05)),
        ("beta", {"alpha": 2, "beta": 0.7}, stats.beta(2, 0.7)),
        ("triangular", {"low": -1, "mode": 0.5, "high": 3}, stats.triang(0.375, -1, 4)),
    ],
)
def test_interpolated_quantiles_match_scipy(family, parameters, peer):
    z = np.linspace(-6, 6, 2000).reshape(2, -1)
    expected = np.where(z > 0, peer.isf(stats.norm.sf(z)), peer.ppf(stats.norm.cdf(z)))
    actual = build_score_transform(build_named_distribution(family, parameters))(z)
    assert actual == pytest.approx(expected, rel=1e-10, abs=0)


@pytest.mark.parametrize("name", ["norm", "lognorm", "gumbel_r", "weibull_min", "gamma", "expon"])
def test_closed_form_log_densities_match_scipy(name):
    family, x = getattr(stats, name), np.array([-np.inf, -2, 1, 1.3, 7, 60, np.nan])
    parameters = {"loc": np.array(1.0), "scale": np.array([-1, 0.5, 3])[:, None, None]}
    if family.shapes:
        parameters[family.shapes] = np.array([-0.5, 0, 0.4, 1, 6])[:, None]
    with np.errstate(all="ignore"):
        expected = family.logpdf(x, **parameters)
    actual = PointwiseDistribution(family, parameters).log_pdf(x)
    assert actual == pytest.approx(np.where(np.isnan(expected), -np.inf, expected), rel=1e-12)
