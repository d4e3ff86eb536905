import json
from math import factorial, pi

import numpy as np
import pytest
from numpy.polynomial import hermite_e, legendre

from numeth_cli.algorithms.probability.bounded import Uniform
from numeth_cli.algorithms.probability.discrete import Discrete
from numeth_cli.algorithms.probability.families import LogNormal, Normal
from numeth_cli.algorithms.probability.polynomials import OrthonormalPolynomials
from numeth_cli.algorithms.probability.sequences import sample_sobol
from numeth_cli.algorithms.surrogates.pce.fitting import PolynomialChaosExpansion, fit_pce
from numeth_cli.algorithms.surrogates.pce.indices import compute_pce_statistics


def sample(marginals, n, seed=0):
    unit = sample_sobol(n, len(marginals), np.random.default_rng(seed))
    return np.column_stack([m.ppf(u) for m, u in zip(marginals, unit.T, strict=True)])


@pytest.mark.parametrize("degree", [1, 4, 15])
def test_the_classical_families_are_reproduced(degree):
    t, one = np.linspace(-0.9, 0.95, 6), np.eye(degree + 1)[degree]
    actual = OrthonormalPolynomials.from_marginal(Uniform(2, 6))(4 + 2 * t, degree)[degree]
    assert actual == pytest.approx(legendre.legval(t, one) * np.sqrt(2 * degree + 1), abs=1e-7)
    actual = OrthonormalPolynomials.from_marginal(Normal(1e6, 3))(1e6 + 3 * t, degree)[degree]
    assert actual == pytest.approx(hermite_e.hermeval(t, one) / factorial(degree) ** 0.5, abs=1e-7)


def test_a_discrete_input_has_a_finite_orthonormal_basis():
    values, probabilities = np.array([0.0, 1, 2, 7]), np.array([0.1, 0.2, 0.3, 0.4])
    family = OrthonormalPolynomials.from_marginal(Discrete(values, probabilities))
    psi = family(values, family.degree)
    assert (psi * probabilities) @ psi.T == pytest.approx(np.eye(4), abs=1e-12)


def test_ishigami_has_its_analytic_moments_and_indices():
    marginals = [Uniform(-pi, pi)] * 3
    x = sample(marginals, 150)
    y = np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2
    pce_fit = fit_pce(x, y, marginals)
    actual = compute_pce_statistics(pce_fit, second_order=True)
    v1, v2, v13 = (1 + 0.1 * pi**4 / 5) ** 2 / 2, 49 / 8, 0.08 * pi**8 / 225
    total = v1 + v2 + v13
    assert (actual.mean.value, actual.variance.value) == pytest.approx((3.5, total))
    assert [s.value * total for s in actual.first] == pytest.approx([v1, v2, 0], abs=1e-6)
    assert [s.value * total for s in actual.total] == pytest.approx([v1 + v13, v2, v13])
    assert actual.second[0, 2].value == pytest.approx(v13 / total)
    assert compute_pce_statistics(pce_fit, groups=[[0, 2], [1]]).first[0].value == pytest.approx(
        1 - v2 / total
    )


def test_intervals_hold_on_a_function_with_kinks():
    a, marginals = np.array([0, 1, 4.5]), [Uniform(0, 1)] * 3
    parts = 1 / (3 * (1 + a) ** 2)
    variance = np.prod(1 + parts) - 1
    x = sample(marginals, 120)
    actual = compute_pce_statistics(
        fit_pce(x, np.prod((np.abs(4 * x - 2) + a) / (1 + a), axis=1), marginals)
    )
    truths = [1, variance, *parts / variance]
    for estimate, truth in zip([actual.mean, actual.variance, *actual.first], truths, strict=True):
        assert estimate.low < truth < estimate.high < estimate.low + 0.2


def test_a_few_terms_are_found_among_many_inputs():
    marginals = [Normal(0, 1)] * 30
    x = sample(marginals, 80)
    pce_fit = fit_pce(x, 2 + x[:, 3] + x[:, 7] * x[:, 20] + x[:, 3] ** 3, marginals)
    assert len(pce_fit.expansion.powers) == 4
    assert compute_pce_statistics(pce_fit).variance.value == pytest.approx(16 + 6 + 1)


def test_skewed_inputs_are_also_tried_through_their_logarithms():
    marginals = [LogNormal(0, 1), LogNormal(0, 1)]
    x = sample(marginals, 40)
    linear, logarithmic = (
        fit_pce(x, y, marginals) for y in (x.sum(axis=1), np.log(x).prod(axis=1))
    )
    assert compute_pce_statistics(linear).variance.value == pytest.approx(2 * np.e * (np.e - 1))
    assert compute_pce_statistics(logarithmic).variance.value == pytest.approx(1)


def test_noise_selects_no_terms_and_is_reported_as_unexplained():
    marginals = [Uniform(0, 1)] * 5
    pce_fit = fit_pce(sample(marginals, 100), np.random.default_rng(0).normal(size=100), marginals)
    assert len(pce_fit.expansion.powers) <= 2
    assert compute_pce_statistics(pce_fit).unexplained > 0.85


def test_a_constant_output_has_no_variance():
    marginals = [Uniform(0, 1)] * 2
    actual = compute_pce_statistics(fit_pce(sample(marginals, 20), np.full(20, 0.3), marginals))
    assert (actual.mean.value, actual.variance.value) == pytest.approx((0.3, 0))


def test_plain_data_round_trip():
    marginals = [Uniform(0, 1)] * 2
    x = sample(marginals, 30)
    expansion = fit_pce(x, np.exp(x.sum(axis=1)), marginals).expansion
    loaded = PolynomialChaosExpansion.from_data(json.loads(json.dumps(expansion.to_data())))
    assert np.allclose(loaded.predict(x / 2), expansion.predict(x / 2), rtol=1e-12)


def test_coefficients_use_every_row_of_large_table():
    rng = np.random.default_rng(0)
    x = rng.random((20_000, 2))
    y = 1e6 + 3 * x[:, 0] + rng.normal(size=len(x))
    pce_fit = fit_pce(x, y, [Uniform(0, 1)] * 2)
    assert pce_fit.expansion.mean(x) == pytest.approx(
        np.polyval(np.polyfit(x[:, 0], y, 1), x[:, 0]), abs=1e-6, rel=0
    )
    assert np.std(pce_fit.held_out.errors) == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize(
    ("dimension", "run_count", "curvature"), [(2, 12, 0), (5, 12, 0), (2, 12, 1)]
)
def test_a_low_degree_polynomial_is_recovered_from_few_runs(dimension, run_count, curvature):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x, slopes = rng.random((run_count + 20, dimension)), rng.normal(size=dimension)
        y = 1 + x @ slopes + curvature * (x @ slopes) ** 2
        fit = fit_pce(x[:run_count], y[:run_count], [Uniform(0, 1)] * dimension)
        assert fit.expansion.mean(x) == pytest.approx(y, abs=1e-9)
        assert fit.held_out.errors == pytest.approx(0, abs=1e-8)
