"""Shapley effects against closed forms, for each kind of dependence."""

from itertools import permutations
from math import pi

import numpy as np
import pytest

from numeth_cli.errors import SpecError

NORMAL = {"dist": "normal", "mean": 0, "std": 1}


def build_spec(y, inputs, **keys):
    spec = {"study": "mc sensitivity", "method": "shapley", "seed": 1, "confidence": 0.999}
    return spec | {"inputs": inputs, "model": {"expression": {"y": y}}, "samples": 4096} | keys


def compute_linear_effects(slopes, covariance):
    """For Gaussian inputs, the squares of Lᵀβ are the variances explained in the order of L."""
    effects = []
    for order in map(list, permutations(range(len(slopes)))):
        factor = np.linalg.cholesky(np.array(covariance)[np.ix_(order, order)])
        effects.append((np.array(slopes)[order] @ factor)[np.argsort(order)] ** 2)
    return np.mean(effects, axis=0) / np.sum(effects[0])


def assert_covers(effects, expected, max_width):
    for effect, value in zip(effects.values(), expected, strict=True):
        assert effect["low"] <= value <= effect["high"] <= effect["low"] + max_width, effects


def test_an_interaction_is_divided_equally(run_spec, assert_verified):
    inputs = {name: {"low": -pi, "high": pi} for name in "abcd"}
    spec = build_spec("sin(a) + 7 * sin(b)**2 + 0.1 * c**4 * sin(a) + 0 * d", inputs)
    outcome = run_spec(spec)
    a, b, interaction = (1 + pi**4 / 50) ** 2 / 2, 49 / 8, 0.08 * pi**8 / 225
    expected = np.array([a + interaction / 2, b, interaction / 2, 0]) / (a + b + interaction)
    assert_covers(outcome["outputs.y.shapley"], expected, 0.1)
    assert outcome["evaluations"] == 8 * 4096
    assert_verified(outcome.directory)


def test_six_correlated_inputs(run_spec):
    names, slopes = "abcdef", [3, 0, 1, -2, 1, 1]
    correlation = 0.6 ** abs(np.subtract.outer(range(6), range(6)))
    pairs = [[names[i], names[j], correlation[i, j]] for i in range(6) for j in range(i)]
    spec = build_spec("3*a + 0*b + c - 2*d + e + f", dict.fromkeys(names, NORMAL))
    outcome = run_spec(spec | {"correlation": {"pearson": pairs}})
    assert_covers(outcome["outputs.y.shapley"], compute_linear_effects(slopes, correlation), 0.06)


def test_a_clayton_copula_matches_its_conditional_mean(run_spec):
    # For θ = 2, P(a ≤ u | b = v) = v⁻³ (u⁻² + v⁻² - 1)^(-3/2).
    u = (np.arange(1000) + 0.5) / 1000
    means = 1 - (u**-3 * np.add.outer(u**-2, u**-2 - 1) ** -1.5).mean(axis=0)
    share = 12 * means.var() / 2
    copulas = [{"family": "clayton", "inputs": ["a", "b"], "tau": 0.5}]
    spec = build_spec("a + 0 * b", {k: {"low": 0, "high": 1} for k in "ab"}, copulas=copulas)
    assert_covers(run_spec(spec)["outputs.y.shapley"], [1 - share, share], 0.03)


def test_a_conditional_input_informs_on_its_parent(run_spec):
    inputs = {"a": NORMAL, "b": NORMAL | {"mean": "a"}}
    outcome = run_spec(build_spec("a + 0 * b", inputs))
    assert_covers(outcome["outputs.y.shapley"], [0.75, 0.25], 0.06)


def test_a_discrete_input_reveals_only_its_value(run_spec):
    # E[a | b] is ±ρ √(2/π).
    inputs = {"a": NORMAL, "b": {"dist": "discrete", "values": [0, 1]}}
    outcome = run_spec(build_spec("a + 0 * b", inputs, correlation={"copula": [["a", "b", 0.8]]}))
    assert_covers(outcome["outputs.y.shapley"], [1 - 0.64 / pi, 0.64 / pi], 0.04)


def test_the_rows_of_a_table_stand_for_their_population(run_spec, tmp_path):
    covariance = [[1, 0.5], [0.5, 1]]
    rows = np.random.default_rng(0).multivariate_normal([0, 0], covariance, 1000)
    np.savetxt(tmp_path / "rows.csv", rows, delimiter=",", header="a,b", comments="")
    inputs = {name: {"dist": "empirical", "data": "rows.csv"} for name in "ab"}
    effects = run_spec(build_spec("a + 0.2 * b", inputs))["outputs.y.shapley"]
    assert_covers(effects, compute_linear_effects([1, 0.2], covariance), 0.2)
    assert effects["a"]["error_sources"]["data"] > 0.005


def test_a_group_and_a_field_each_have_one_effect(run_spec):
    field = NORMAL | {"field": {"kernel": "exponential", "length": 1, "points": [0, 0.5, 1]}}
    inputs = {"a": NORMAL, "b": NORMAL, "c": NORMAL, "f": field}
    keys = {"groups": {"g": ["a", "b"]}, "correlation": {"pearson": [["a", "c", 0.6]]}}
    outcome = run_spec(build_spec("a + b + 0 * c + f[1]", inputs, **keys))
    assert_covers(outcome["outputs.y.shapley"], [1.82 / 3, 0.18 / 3, 1 / 3], 0.05)


def test_noise_is_attributed_to_no_input(run_spec, write):
    write(
        "noisy.py",
        "from numpy.random import default_rng\n"
        "def f(a, b, seed): return a + default_rng(seed).normal(size=a.shape)",
    )
    model = {"python": "noisy.py:f", "vectorized": True}
    outcome = run_spec(build_spec("", dict.fromkeys("ab", NORMAL), model=model))
    assert_covers(outcome["outputs.y.shapley"], [0.5, 0], 0.2)


def test_a_budget_holds_and_adds_the_surrogate_error(run_spec):
    spec = build_spec("a + 0.5 * b", dict.fromkeys("ab", NORMAL), max_evaluations=12)
    outcome = run_spec(spec | {"correlation": {"pearson": [["a", "b", 0.8]]}})
    effects = outcome["outputs.y.shapley"]
    assert outcome["evaluations"] <= 12 and "surrogate" in effects["a"]["error_sources"]
    assert_covers(effects, compute_linear_effects([1, 0.5], [[1, 0.8], [0.8, 1]]), 0.05)


def test_a_table_that_sets_parameters_must_be_one_group(run_spec):
    column = {"dist": "empirical", "data": {"a": [1, 2, 3], "b": [2, 1, 4]}}
    with pytest.raises(SpecError, match="cannot separate a and b"):
        run_spec(build_spec("b + c", {"a": column, "b": column, "c": NORMAL | {"mean": "a"}}))


def test_too_many_conditional_inputs_are_refused(run_spec):
    inputs = {"a": NORMAL, "b": NORMAL | {"mean": "a", "size": 12}}
    with pytest.raises(SpecError, match="a is one of 13"):
        run_spec(build_spec("sum(b)", inputs))
