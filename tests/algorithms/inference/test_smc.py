import numpy as np
import pytest
from scipy import integrate, stats

from numeth_cli.algorithms.inference.importance import run_adaptive_importance_sampling
from numeth_cli.algorithms.inference.laplace import fit_laplace_approximation
from numeth_cli.algorithms.inference.likelihood import ObservationErrorModel
from numeth_cli.algorithms.inference.posterior import PosteriorSupportError
from numeth_cli.algorithms.inference.smc import propose_crank_nicolson, run_tempered_smc
from numeth_cli.algorithms.probability.mixture import Mixture


def run_sampler(log_likelihood, dimension, seed, particles=1000, target_effective_size=5000):
    rng = np.random.default_rng(seed)
    return run_adaptive_importance_sampling(
        log_likelihood,
        *run_tempered_smc(log_likelihood, dimension, particles, rng),
        target_effective_size,
        rng,
    )


def build_linear_problem(dimension):
    rng = np.random.default_rng(dimension)
    a, y = 5 * rng.standard_normal((dimension, dimension)), rng.standard_normal(dimension)
    evidence = stats.multivariate_normal(cov=a @ a.T + np.eye(dimension)).logpdf(y)
    return (
        lambda u: ObservationErrorModel(False, np.ones(())).compute_log_likelihood(y, a @ u.T)
    ), evidence


def compute_multimodal_log_likelihood(u):
    """A peak of width 0.02 at each of (±1, ..., ±1)."""
    return -0.5 * (((np.abs(u) - 1) / 0.02) ** 2).sum(axis=1)


CORNER_EVIDENCE = np.log(2 * 0.02 / np.hypot(1, 0.02)) - 0.5 / (1 + 0.02**2)


def test_log_evidence_error_is_calibrated():
    log_likelihood, exact = build_linear_problem(3)
    runs = [run_sampler(log_likelihood, 3, seed, 300, 1000) for seed in range(30)]
    scores = np.array([(p.log_evidence - exact) / p.log_evidence_error for p in runs])
    assert abs(scores.mean()) < 0.6
    assert 0.6 < scores.std() < 1.5


def test_crank_nicolson_step_leaves_the_mixture_invariant():
    rng = np.random.default_rng(0)
    mixture = Mixture(np.array([0.3, 0.7]), np.array([[-1.0], [2.0]]), np.ones((2, 1, 1)), dof=5)
    moved = propose_crank_nicolson(mixture.sample(20_000, rng), mixture, 0.6, rng)[:, 0]
    cdf_values = 0.3 * stats.t.cdf(moved + 1, 5) + 0.7 * stats.t.cdf(moved - 2, 5)
    assert stats.kstest(cdf_values, "uniform").pvalue > 0.01


def test_eight_narrow_modes_get_equal_mass():
    posterior = run_sampler(compute_multimodal_log_likelihood, 3, 0)
    mode_masses = np.bincount((posterior.points > 0) @ [1, 2, 4], posterior.weights)
    assert mode_masses == pytest.approx(np.full(8, 1 / 8), abs=0.02)
    assert posterior.log_evidence == pytest.approx(3 * CORNER_EVIDENCE, abs=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_symmetric_modes_are_kept_with_estimated_error(seed):
    t = np.linspace(0, 10, 50)[:, None]
    y = (3 * np.exp(-2 * t) + 1.5 * np.exp(-0.3 * t))[:, 0]
    y += 0.05 * np.random.default_rng(0).standard_normal(50)

    def log_likelihood(u):
        a, b, k, m, std = np.exp(u.T)
        return ObservationErrorModel(False, 0.1 * std).compute_log_likelihood(
            y, a * np.exp(-k * t) + b * np.exp(-m * t)
        )

    posterior = run_sampler(log_likelihood, 5, seed)
    faster_first = posterior.points[:, 2] > posterior.points[:, 3]
    assert posterior.weights @ faster_first == pytest.approx(0.5, abs=0.03)


def test_zero_likelihood_regions_reduce_evidence():
    posterior = run_sampler(lambda u: np.where(u[:, 0] > 1.5, 0.0, -np.inf), 2, 0)
    assert posterior.log_evidence == pytest.approx(stats.norm.logsf(1.5), abs=0.04)
    with pytest.raises(PosteriorSupportError):
        run_sampler(lambda u: np.full(len(u), -np.inf), 2, 0)


def test_laplace_is_exact_for_a_linear_model_and_adds_up_modes():
    log_likelihood, exact = build_linear_problem(5)
    rng = np.random.default_rng(0)
    assert fit_laplace_approximation(log_likelihood, 5, 2, 100, rng).log_evidence == pytest.approx(
        exact, abs=1e-4
    )
    assert fit_laplace_approximation(
        compute_multimodal_log_likelihood, 1, 12, 100, rng
    ).log_evidence == pytest.approx(CORNER_EVIDENCE, abs=1e-3)


def test_a_multiplicative_error_is_lognormal_with_mean_one():
    error_model, error = (
        ObservationErrorModel(True, np.array(0.5)),
        stats.lognorm(0.5, scale=np.exp(-0.125)),
    )
    assert error.mean() == pytest.approx(1)
    assert error_model.compute_log_likelihood(np.array([3.0]), np.array([[2.0]]))[
        0
    ] == pytest.approx(error.logpdf(1.5) - np.log(2))
    draws = error_model.sample_observations(
        np.ones((1, 100_000)), np.random.default_rng(0), include_noise=True
    )
    assert draws.mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("y", "std", "noise"),
    [(3, 0.3, 0.01), (3, 0.01, 1), (2.5, 0.3, 0.5), (-0.2, 0.5, 0.5), (9, 0.2, 0.4)],
)
def test_noise_on_a_multiplicative_error_matches_quadrature(y, std, noise):
    error = stats.lognorm(std, scale=2 * np.exp(-(std**2) / 2))
    true = np.linspace(1e-6, 15, 200_001)
    exact = integrate.trapezoid(error.pdf(true) * stats.norm.pdf(y, true, noise), true)
    actual = ObservationErrorModel(True, np.array(std), np.array(noise)).compute_log_likelihood(
        np.array([y]), np.array([[2.0]])
    )
    assert actual[0] == pytest.approx(np.log(exact), abs=1e-3)


@pytest.mark.parametrize("decimals", [2, 3, 4, 6])
def test_laplace_tolerates_rounded_predictions(decimals):
    a = np.vander(np.arange(1.0, 7), 2) / 0.1
    y = a @ [0.5, -0.3] + [1, -1, 0, 0, -1, 1]

    def log_likelihood(u):
        return ObservationErrorModel(False, np.ones(())).compute_log_likelihood(
            y, (a @ u.T).round(decimals)
        )

    posterior = fit_laplace_approximation(
        log_likelihood, 2, 3, 100, np.random.default_rng(0), is_exact=False
    )
    exact = np.linalg.inv(a.T @ a + np.eye(2))
    assert np.cov(posterior.points.T) == pytest.approx(exact, rel=0.05)


def test_posterior_in_prior_tail_is_sampled():
    """Only the first parameter is observed, as 60 ± 0.1."""
    posterior = run_sampler(lambda u: stats.norm.logpdf(60, u[:, 0], 0.1), 2, 0, 300, 2000)
    assert posterior.weights @ posterior.points == pytest.approx([60 / 1.01, 0], abs=0.07)
    exact = stats.norm.logpdf(60, 0, 1.01**0.5)
    assert posterior.log_evidence == pytest.approx(exact, abs=4 * posterior.log_evidence_error)
