"""The interval of a failure probability includes surrogate, data and discretization errors."""

import numpy as np
import pytest
from scipy import stats

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.reliability.model_error import FailureRegion, estimate_model_error

normal_sf = stats.norm.sf
SHIFTS = stats.norm.ppf((np.arange(200) + 0.5) / 200)


def estimate_term(compute_margin, compute_realizations, region, *, is_global):
    def evaluate_margins(u, count):
        return compute_margin(u), {ErrorSource.SURROGATE: compute_realizations(u)}

    rng = np.random.default_rng(1)
    terms = estimate_model_error(evaluate_margins, region, 20_000, 0.95, rng, is_global=is_global)
    return terms[ErrorSource.SURROGATE]


def build_half_space_region(dimension, beta):
    u = np.random.default_rng(0).standard_normal((500, dimension))
    u[:, 0] = stats.norm.isf(normal_sf(beta) * (np.arange(500) + 0.5) / 500)
    return FailureRegion(normal_sf(beta), u, np.ones(500))


@pytest.mark.parametrize(("dimension", "is_global"), [(2, True), (50, True), (50, False)])
def test_a_shifted_plane_gives_the_exact_interval(dimension, is_global):
    term = estimate_term(
        lambda u: 7 * (4 - u[:, 0]),
        lambda u: 7 * (4 - u[:, 0] + 0.2 * SHIFTS[:, None]),
        build_half_space_region(dimension, 4),
        is_global=is_global,
    )
    assert term.above == pytest.approx(normal_sf(4 - 0.392) - normal_sf(4), rel=0.2)
    assert term.below == pytest.approx(normal_sf(4) - normal_sf(4 + 0.392), rel=0.1)


def test_realizations_are_sampled_far_from_the_nominal_failures():
    def compute_realizations(u):
        return np.minimum(9 - u[:, 0], np.where(SHIFTS[:, None] > 1, 3, 30) + u[:, 1])

    region = build_half_space_region(4, 9)
    term = estimate_term(lambda u: 9 - u[:, 0], compute_realizations, region, is_global=True)
    assert term.above == pytest.approx(normal_sf(3), rel=0.2)


@pytest.mark.parametrize("method", ["auto", "form"])
def test_the_interval_covers_the_error_of_a_poor_surrogate(run_spec, method):
    inputs = {name: {"low": -1, "high": 1} for name in "ab"}
    common = {"seed": 1, "inputs": inputs}
    design = {"design": {"method": "lhs", "runs": 8}, "name": "poor"}
    model = {"expression": {"y": "a + abs(b)"}}
    fit = run_spec({"study": "surrogate fit", "model": model, **common, **design})
    keys = {"model": {"surrogate": str(fit.directory)}, "failure": "y > 1.2", "method": method}
    outcome = run_spec({"study": "mc reliability", **common, **keys})
    exact = run_spec({"study": "mc reliability", **common, **keys, "model": model})
    assert outcome["probability.low"] < exact["probability.value"] < outcome["probability.high"]
    assert outcome["probability.high"] < 0.7
    assert outcome["reliability_index.error_sources.surrogate"] > 0
    assert "mostly due to the surrogate" in (outcome.directory / "summary.md").read_text()


@pytest.mark.parametrize(("failure", "count"), [("g > 50", 0), ("g > 36.5", 3), ("g > 2.5", 37)])
def test_forty_rows_give_a_binomial_interval(run_spec, write, failure, count):
    write("rows.csv", "x\n" + "\n".join(map(str, range(40))))
    inputs = {"x": {"dist": "empirical", "data": "rows.csv"}}
    spec = {"study": "mc reliability", "seed": 1, "inputs": inputs, "failure": failure}
    outcome = run_spec(spec | {"model": {"expression": {"g": "x"}}, "max_evaluations": 10**5})
    expected = stats.binomtest(count, 40).proportion_ci()
    assert outcome["probability.low"] == pytest.approx(expected.low, abs=0.02)
    assert outcome["probability.high"] == pytest.approx(expected.high, abs=0.02)
    assert not any("raise max_evaluations" in warning for warning in outcome["warnings"])
