import json
from fractions import Fraction

import numpy as np
import pytest
import sympy
from statsmodels.regression.linear_model import OLS

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.regression.least_squares import AliasedColumnsError
from numeth_cli.algorithms.regression.polynomial import Polynomial
from numeth_cli.algorithms.regression.polynomial_basis import PolynomialBasis, enumerate_terms
from numeth_cli.algorithms.regression.polynomial_fit import fit_polynomials


def fit(x, y, degree=2, terms=None, blocks=None):
    factors = [Factor(f"x{j}", c.min(), c.max()) for j, c in enumerate(x.T)]
    basis = PolynomialBasis.from_points(factors, terms or enumerate_terms(factors, degree), x)
    return fit_polynomials(basis, x, y[:, None], blocks)[0]


def build_monomial_matrix(x, terms):
    return np.column_stack([np.prod(x**term, axis=1) for term in terms])


def generate_noisy_data(rows):
    rng = np.random.default_rng(rows)
    x = rng.uniform([1, -2, 0], [3, 5, 1], (rows, 3))
    return x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + 0.1 * rng.standard_normal(rows)


@pytest.mark.parametrize("rows", [30, 5000, 20_000])
@pytest.mark.parametrize("terms", [None, [(0, 0, 0), (0, 1, 0), (2, 0, 0), (0, 1, 1)]])
def test_the_fit_agrees_with_statsmodels(rows, terms):
    x, y = generate_noisy_data(rows)
    actual = fit(x, y, terms=terms)
    natural = actual.to_monomials(coded=False)
    reference = OLS(y, build_monomial_matrix(x, natural.terms)).fit()
    assert natural.values == pytest.approx(reference.params, rel=1e-8)
    assert natural.std_errors == pytest.approx(reference.bse, rel=1e-8)
    assert (actual.r2, actual.adjusted_r2) == pytest.approx(
        (reference.rsquared, reference.rsquared_adj)
    )
    assert actual.press == pytest.approx(reference.get_influence().ess_press)

    band = actual.polynomial.predict_interval(x[:5] + 0.3, 0.9)
    expected = reference.get_prediction(build_monomial_matrix(x[:5] + 0.3, natural.terms))
    assert np.c_[band.low, band.high] == pytest.approx(expected.conf_int(obs=True, alpha=0.1))


@pytest.mark.parametrize("terms", [None, [(0, 0, 0), (2, 0, 0), (0, 1, 1)]])
def test_coded_coefficients_describe_the_same_surface(terms):
    x, y = generate_noisy_data(40)
    actual = fit(x, y, terms=terms)
    coded = actual.to_monomials(coded=True)
    z = 2 * (x - x.min(axis=0)) / np.ptp(x, axis=0) - 1
    assert build_monomial_matrix(z, coded.terms) @ coded.values == pytest.approx(
        y - actual.residuals
    )


@pytest.mark.parametrize(("start", "degree", "noise"), [(0, 5, 1e7), (-9, 10, 0.01), (1e5, 3, 1)])
def test_ill_conditioned_fits_match_exact_rational_arithmetic(start, degree, noise):
    rng = np.random.default_rng(degree)
    x = np.round(start + 0.3 * np.arange(21), 1)
    y = np.round(np.cos(x) + noise * rng.standard_normal(21), 4)
    matrix = sympy.Matrix([[Fraction(str(v)) ** k for k in range(degree + 1)] for v in x])
    exact = (matrix.T * matrix).solve(matrix.T * sympy.Matrix([Fraction(str(v)) for v in y]))
    actual = fit(x[:, None], y, degree).to_monomials(coded=False)
    assert actual.values == pytest.approx([float(v) for v in exact], rel=1e-14, abs=0)


def test_degree_forty_reaches_round_off():
    x = np.cos(np.linspace(0, np.pi, 200))[:, None]
    assert np.abs(fit(x, np.sin(10 * x[:, 0]), 40).residuals).max() < 1e-13


def test_blocks_shift_the_response_about_the_average_block():
    x, _ = generate_noisy_data(30)
    blocks = np.arange(30.0) % 3
    actual = fit(x, 5 + x[:, 0] + np.array([1, 2, -3])[blocks.astype(int)], 1, blocks=blocks)
    assert actual.block_effects == pytest.approx([1, 2, -3])
    assert actual.polynomial.predict(x) == pytest.approx(5 + x[:, 0])


@pytest.mark.parametrize("rows", [20, 3000])
def test_a_dependent_column_is_named_with_those_it_depends_on(rows):
    x, y = generate_noisy_data(rows)
    x[:, 2] = x[:, 0] - 2 * x[:, 1]
    with pytest.raises(AliasedColumnsError) as caught:
        fit(x, y, 1)
    assert list(caught.value.aliases) == [3]
    assert {1, 2} <= set(caught.value.aliases[3])


def test_the_stored_form_is_strict_json_and_predicts_alike():
    x, y = generate_noisy_data(30)
    original = fit(x, y).polynomial
    stored = Polynomial.from_data(json.loads(json.dumps(original.to_data(), allow_nan=False)))
    assert np.array_equal(
        stored.predict_interval(x, 0.95).high, original.predict_interval(x, 0.95).high
    )


def test_an_empty_corner_of_the_box_is_extrapolation():
    rng = np.random.default_rng(0)
    x = rng.random((60, 1)) + 0.05 * rng.random((60, 2))
    polynomial = fit(x, x.sum(axis=1), 1).polynomial
    assert not polynomial.is_extrapolation(x).any()
    points = np.array([[0.5, 0.5], [0.2, 0.9], [1.5, 1.5]])
    assert polynomial.is_extrapolation(points).tolist() == [False, True, True]
