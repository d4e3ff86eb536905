from math import sqrt

import numpy as np
import pytest
from scipy import integrate, stats

from numeth_cli.algorithms.reliability.auto import AutoStep
from numeth_cli.algorithms.reliability.failure_estimate import EstimateWarning
from numeth_cli.errors import RunError, SpecError
from numeth_cli.formula import parse_formula
from numeth_cli.studies.mc_reliability import report
from numeth_cli.studies.mc_reliability.limit_state_formula import FailureMargin

normal_sf = stats.norm.sf
NORMAL = {"dist": "normal", "mean": 0, "std": 1}


def build_spec(failure, g="3 - a", inputs=None, **keys):
    return {
        "study": "mc reliability",
        "seed": 1,
        "inputs": inputs or {"a": NORMAL, "b": NORMAL},
        "model": {"expression": {"g": g}},
        "failure": failure,
        **keys,
    }


def assert_near(outcome, truth):
    assert outcome["converged"]
    assert abs(outcome["probability.value"] - truth) < 3.5 * outcome["probability.std_error"]


@pytest.mark.parametrize(
    "text",
    ["a < b", "a >= b", "a == b", "a != b or b > 1", "not (a < 1 and b <= 0)", "a and not b > 0"],
)
def test_the_margin_is_zero_or_less_exactly_where_the_condition_holds(text):
    a, b = np.mgrid[-2:3, -2:3].reshape(2, -1).astype(float)
    values = {"a": a, "b": b}
    margin = FailureMargin(parse_formula(text), frozenset()).root(values, a.size)
    assert np.array_equal(margin <= 0, parse_formula(text)(values))


@pytest.mark.parametrize("method", ["auto", "subset", "importance", "active_kriging"])
def test_failure_modes_are_found_regardless_of_units(run_spec, method):
    outcome = run_spec(build_spec("1e8 * a > 4e8 or 1e-3 * b > 4.3e-3", method=method))
    assert_near(outcome, normal_sf(4) + normal_sf(4.3))


def test_labels_and_discrete_inputs(run_spec):
    inputs = {
        "a": NORMAL,
        "grade": {"levels": ["good", "fair", "poor", "bad"]},
        "cracks": {"dist": "discrete", "values": [0, 2], "probabilities": [0.99, 0.01]},
    }
    outcome = run_spec(build_spec("g < 0 and grade == 'bad'", "5 - a - cracks", inputs))
    assert_near(outcome, (0.99 * normal_sf(5) + 0.01 * normal_sf(3)) / 4)


def test_form_is_exact_for_correlated_normals_in_either_order(run_spec):
    inputs = {"r": NORMAL | {"mean": 10, "std": 2}, "s": NORMAL | {"mean": 4}}
    keys = {"method": "form", "correlation": {"pearson": [["r", "s", 0.5]]}}
    for ordered in (inputs, dict(reversed(inputs.items()))):
        outcome = run_spec(build_spec("g < 0", "r - s", ordered, **keys))
        assert outcome["design_points.0.beta"] == pytest.approx(6 / sqrt(3))
        assert outcome["design_points.0.importance"] == pytest.approx({"r": 0.8, "s": 0.2})
        assert outcome["approximation"] is True
        assert outcome["probability.low"] is None


def test_form_counts_a_mode_whose_design_point_lies_within_another(run_spec):
    outcome = run_spec(build_spec("a > 3 or 0.96 * a + 0.28 * b > 3.2", method="form"))
    assert [point["beta"] for point in outcome["design_points"]] == pytest.approx([3, 3.2])
    intersection_probability = integrate.quad(
        lambda a: stats.norm.pdf(a) * normal_sf((3.2 - 0.96 * a) / 0.28), 3, 12
    )[0]
    assert outcome["probability.value"] == pytest.approx(
        normal_sf(3) + normal_sf(3.2) - intersection_probability, rel=3e-3
    )


def integrate_normal(function, low, high=12):
    return integrate.quad(lambda x: stats.norm.pdf(x) * function(x), low, high)[0]


LINEAR_SYSTEMS = {
    "a > 2.5 and b > -0.01": normal_sf(2.5) * normal_sf(-0.01),
    "a > 2.5 and 1e6 * b > -5e5": normal_sf(2.5) * normal_sf(-0.5),
    "a > 0 and b > 0": 0.25,
    "a > -1 and b > -0.5": normal_sf(-1) * normal_sf(-0.5),
    "a < 2.5 or b < -0.5": 1 - normal_sf(2.5) * normal_sf(-0.5),
    "3 < a < 3.05": normal_sf(3) - normal_sf(3.05),
    "a > 3 and abs(b) < 1": normal_sf(3) * (1 - 2 * normal_sf(1)),
    "abs(a) > 3 and b > -0.3": 2 * normal_sf(3) * normal_sf(-0.3),
    "a > 3 and exp(b) > 0": normal_sf(3),
    "a > 3 and a + 0.1 * b > 3": integrate_normal(lambda a: normal_sf(30 - 10 * a), 3),
    "a > 2 and b > 1 and a + b < 4": integrate_normal(
        lambda a: normal_sf(1) - normal_sf(4 - a), 2, 3
    ),
    "(a > 3 or a < -2) and not b < -1": (normal_sf(3) + normal_sf(2)) * normal_sf(-1),
    "a > 2 and b > -1 or b > 2 and a > -1": 2 * normal_sf(2) * normal_sf(-1) - normal_sf(2) ** 2,
    "a > 3 or b > 2 and b < 1": normal_sf(3),
}


@pytest.mark.parametrize("failure", LINEAR_SYSTEMS)
def test_form_is_exact_for_a_system_of_half_spaces(run_spec, failure):
    outcome = run_spec(build_spec(failure, method="form", probes=100))
    expected = LINEAR_SYSTEMS[failure]
    assert abs(outcome["probability.value"] - expected) < 4e-3 * min(expected, 1 - expected)
    assert not outcome["warnings"]


@pytest.mark.parametrize(("threshold", "tolerance"), [(-0.5, 0.01), (2, 0.05)])
def test_sorm_includes_the_curvature_of_a_parallel_system(run_spec, threshold, tolerance):
    inputs = dict.fromkeys("abc", NORMAL)
    failure = f"g < 0 and b > {threshold}"
    outcome = run_spec(build_spec(failure, "3 - a + 0.2 * c^2", inputs, method="sorm"))
    expected = integrate_normal(lambda c: normal_sf(3 + 0.2 * c**2), -12) * normal_sf(threshold)
    assert outcome["form"] == pytest.approx(normal_sf(3) * normal_sf(threshold), rel=1e-3)
    assert outcome["probability.value"] == pytest.approx(expected, rel=tolerance)


def test_form_rejects_a_system_with_a_discontinuous_component(run_spec):
    with pytest.raises(RunError, match="no design point"):
        run_spec(build_spec("a > 3 and floor(b + 0.5) > -0.5", method="form", probes=100))


def test_form_gives_a_negative_index_for_a_failing_mean(run_spec):
    outcome = run_spec(build_spec("g > 1", method="form"))
    assert outcome["design_points.0.beta"] == pytest.approx(-2)
    assert outcome["probability.value"] == pytest.approx(normal_sf(-2))


def test_form_warns_for_strongly_curved_limit_state(run_spec):
    inputs = {"x": NORMAL | {"size": 30}}
    outcome = run_spec(build_spec("g < 0", "6 - x[0] - 0.07 * sum(x[1:]^2)", inputs, method="form"))
    assert "strongly nonlinear" in outcome["warnings.0"]


def test_form_warns_when_budget_truncates_search(run_spec):
    outcome = run_spec(build_spec("g < 0", "3 - abs(a - 0.1)", method="form", max_evaluations=20))
    assert "more design points" in outcome["warnings.0"]


def test_form_raises_without_design_point(run_spec):
    with pytest.raises(RunError, match="no design point"):
        run_spec(build_spec("g < 0", "1 + a^2", method="form"))


def test_undefined_region_raises_only_if_probability_is_significant(run_spec):
    remote = run_spec(build_spec("g < 0", "4 - a + 0 * sqrt(b + 6.5)"))
    assert_near(remote, normal_sf(4))
    with pytest.raises(RunError, match="NaN"):
        run_spec(build_spec("g < 0", "5 - a + 0 * sqrt(b + 4.5)", method="importance"))


def test_skipped_failures_widen_the_interval(run_spec):
    keys = {"execution": {"on_failure": "skip"}}
    outcome = run_spec(build_spec("g < 0", "4.5 - a + 0 * sqrt(b + 3.5)", **keys))
    assert outcome["probability.value"] == pytest.approx(normal_sf(4.5), rel=0.1)
    assert normal_sf(4.5) + normal_sf(3.5) < outcome["probability.high"] < 3 * normal_sf(3.5)


def test_every_step_and_warning_is_worded():
    assert set(report._STEPS) == set(AutoStep)
    assert set(report._WARNINGS) == set(EstimateWarning)


def test_zero_failures_give_an_upper_bound_and_a_warning(run_spec):
    outcome = run_spec(build_spec("g < 0", "1 + a^2", max_evaluations=2000))
    assert outcome["probability.value"] == 0 < outcome["probability.high"]
    assert "only an upper bound" in outcome["warnings.0"]


def test_missed_target_cov_gives_warning(run_spec):
    outcome = run_spec(build_spec("g < 0", method="monte_carlo", max_evaluations=5000))
    assert (outcome["evaluations"], outcome["converged"]) == (5000, False)
    assert "max_evaluations" in outcome["warnings.0"]


def test_the_largest_missed_probability_follows_from_the_sample_size(run_spec):
    outcome = run_spec(
        build_spec("g < 0", method="monte_carlo", max_evaluations=5000, confidence=0.9)
    )
    missed = outcome["largest_missed_probability"]
    assert stats.binom.pmf(0, 5000, missed) == pytest.approx(0.1)
    assert "up to 0.00046 could have been missed" in (outcome.directory / "summary.md").read_text()


def test_per_point_function_needs_few_evaluations(run_spec, write):
    write("beam.py", "def margin(x):\n    return 5 - sum(x) / 10\n")
    keys = {"model": {"python": "beam.py:margin"}, "target_cov": 0.1}
    outcome = run_spec(
        build_spec("y <= 0", inputs={"x": NORMAL | {"size": 100}}) | keys, report=True
    )
    assert outcome["evaluations"] <= 2000
    assert_near(outcome, normal_sf(5))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"failure": "g"}, "expected a condition"),
        ({"failure": "gg < 0"}, "did you mean 'g'"),
        ({"method": "form", "target_cov": 0.1}, "does not apply"),
        ({"inputs": {"a": 1}}, "none is uncertain"),
        ({"inputs": {"a": NORMAL | {"size": 3}}}, "compares a vector"),
        ({"inputs": {"a": {"levels": [1, 5]}}, "method": "sorm"}, "a is discrete"),
    ],
)
def test_invalid_specs_are_rejected(run_spec, changes, message):
    with pytest.raises(SpecError, match=message):
        run_spec(build_spec("g < 0") | changes)
