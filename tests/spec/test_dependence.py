"""Copulas and conditional inputs, through the studies that sample them."""

import numpy as np
import pytest
from scipy import stats

from numeth_cli.errors import SpecError

STANDARD = {"dist": "normal", "mean": 0, "std": 1}
# b = a + 2 e, so that (a, b) is bivariate normal with variances 1 and 5 and covariance 1.
CHAIN = {"b": {"dist": "normal", "mean": "a", "std": 2}, "a": STANDARD}
UNIT_PAIR = {"a": {"low": 0, "high": 1}, "b": {"low": 0, "high": 1}}
CLAYTON = {"family": "clayton", "inputs": ["a", "b"], "tau": 0.5}


def build_spec(study, inputs, formula, **keys):
    return {
        "study": study,
        "seed": 1,
        "inputs": inputs,
        "model": {"expression": {"y": formula}},
    } | keys


@pytest.mark.parametrize("method", ["auto", "subset"])
def test_a_clayton_copula_has_its_joint_tail(run_spec, method):
    keys = {"copulas": [CLAYTON], "failure": "y < 1e-5", "method": method}
    outcome = run_spec(build_spec("mc reliability", UNIT_PAIR, "max(a, b)", **keys))
    assert outcome["probability.value"] == pytest.approx((2e10 - 1) ** -0.5, rel=0.3)


def test_form_is_exact_for_a_conditional_normal_and_weighs_the_inputs_themselves(run_spec):
    outcome = run_spec(build_spec("mc reliability", CHAIN, "a + b", failure="y > 9", method="form"))
    assert outcome["probability.value"] == pytest.approx(stats.norm.sf(9 / 8**0.5), rel=1e-4)
    assert outcome["design_points"][0]["importance"] == pytest.approx(
        {"a": 1 / 6, "b": 5 / 6}, 1e-4
    )


def test_quadrature_integrates_a_mixture_selected_by_a_label(run_spec):
    inputs = {
        "kind": {"dist": "discrete", "values": ["old", "new"], "probabilities": [0.25, 0.75]},
        "x": {"dist": "normal", "mean": "where(kind == 'old', 4, 0)", "std": 1, "size": 2},
    }
    spec = build_spec("mc integrate", inputs, "x[0]*x[1]")
    assert run_spec(spec)["outputs.y.mean.value"] == pytest.approx(4)


@pytest.mark.parametrize("name", ["a", "b"])
def test_an_importance_proposal_replaces_a_parent_or_a_conditional(run_spec, name):
    importance = {"proposal": {name: STANDARD | {"mean": 1, "std": 3}}}
    spec = build_spec("mc run", CHAIN, "a*b", samples=2**15, sampler="sobol", importance=importance)
    outcome = run_spec(spec)
    assert outcome["outputs.y.mean.value"] == pytest.approx(1, rel=0.02)
    assert outcome["distributions.b.std"] == pytest.approx(5**0.5, rel=1e-3)


def test_a_hierarchical_prior_has_the_conjugate_posterior(run_spec, write):
    keys = {"data": write("data.csv", "y\n3\n3\n").name, "observations": {"y": {"std": 2**0.5}}}
    outcome = run_spec(build_spec("bayes calibrate", CHAIN, "b", **keys))
    means = [outcome[f"parameters.{name}.mean"] for name in "ab"]
    assert means == pytest.approx(np.array([1, 5]) * 3 / 6, abs=0.06)


@pytest.mark.parametrize(
    ("inputs", "keys", "message"),
    [
        (CHAIN, {"method": "sobol"}, "needs independent inputs"),
        (UNIT_PAIR, {"method": "pce", "copulas": [CLAYTON]}, "needs independent inputs"),
        (CHAIN, {"copulas": [CLAYTON]}, "b has a conditional distribution"),
        (UNIT_PAIR, {"copulas": [CLAYTON, CLAYTON]}, "another copula"),
        (UNIT_PAIR, {"copulas": [CLAYTON | {"tau": -0.5}]}, "reflect"),
        (UNIT_PAIR, {"copulas": [CLAYTON | {"dof": 3}]}, "student_t"),
        (CHAIN | {"a": STANDARD | {"mean": "b"}}, {}, "circular"),
        (CHAIN | {"b": STANDARD | {"std": "a + 3"}}, {}, "undefined for mean = 0, std = -"),
    ],
)
def test_invalid_dependence_is_refused(run_spec, inputs, keys, message):
    with pytest.raises(SpecError, match=message):
        run_spec(build_spec("mc sensitivity", inputs, "a + b", **keys))
