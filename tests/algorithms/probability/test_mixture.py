from math import inf

import numpy as np
import pytest
from scipy import stats

from numeth_cli.algorithms.probability.mixture import Mixture, fit_mixture, select_mixture

MEANS = np.array([[-4.0, 0.0], [3.0, 2.0]])
COVARIANCES = np.array([[[1.0, 0.6], [0.6, 1.0]], [[0.25, 0.0], [0.0, 2.0]]])


def build_two_component_mixture(dof=inf):
    return Mixture.from_covariances(np.array([1.0, 3.0]), MEANS, COVARIANCES, dof)


@pytest.mark.parametrize("dof", [inf, 4.0])
def test_density_matches_scipy(dof):
    points = np.random.default_rng(0).normal(0, 4, (50, 2))
    components = [stats.multivariate_t(m, c, dof) for m, c in zip(MEANS, COVARIANCES, strict=True)]
    expected = 0.25 * components[0].pdf(points) + 0.75 * components[1].pdf(points)
    assert build_two_component_mixture(dof).log_density(points) == pytest.approx(np.log(expected))


@pytest.mark.parametrize("dof", [inf, 5.0])
def test_selection_recovers_the_mixture_that_was_sampled(dof):
    rng = np.random.default_rng(1)
    points = build_two_component_mixture(dof).sample(8000, rng)
    fit = select_mixture(points, np.ones(len(points)), 5, rng, dof)
    order = np.argsort(fit.weights)
    assert fit.weights[order] == pytest.approx([0.25, 0.75], abs=0.02)
    assert fit.means[order] == pytest.approx(MEANS, abs=0.1)
    assert fit.covariances[order] == pytest.approx(COVARIANCES, abs=0.15)


def test_weighted_fit_recovers_target_density():
    rng = np.random.default_rng(2)
    points = rng.normal(0, 3, (20000, 1))
    weights = stats.norm(1, 0.5).pdf(points[:, 0]) / stats.norm(0, 3).pdf(points[:, 0])
    fit = fit_mixture(points, weights, 1, rng)
    assert (fit.means.item(), fit.cholesky_factors.item()) == pytest.approx((1, 0.5), abs=0.02)


def test_a_single_effective_point_still_gives_a_density():
    rng = np.random.default_rng(3)
    points = rng.normal(size=(20, 3))
    fit = select_mixture(points, np.eye(20)[4], 3, rng)
    assert np.isfinite(fit.log_density(points[4:5])).all()
