"""Errors other than sampling in `mc run`, and its answers within `max_evaluations`."""

from math import sqrt

import numpy as np
import pytest
from scipy import stats

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.errors import RunError
from numeth_cli.models.kinds.expression import FormulaModel

NORMAL = {"dist": "normal", "mean": 0, "std": 1}
UNIT = {"low": 0, "high": 1}
ROWS = np.random.default_rng(0).standard_normal(40)
OFFSET_STD = 0.2


@pytest.fixture
def run(run_spec):
    def run(formulas, x=NORMAL, **keys):
        model = {"expression": formulas if isinstance(formulas, dict) else {"y": formulas}}
        return run_spec({"study": "mc run", "seed": 1, "inputs": {"x": x}, "model": model} | keys)

    return run


@pytest.fixture
def empirical(write):
    return {"dist": "empirical", "data": str(write("x.csv", "\n".join(["x", *map(str, ROWS)])))}


@pytest.fixture
def offset_error(monkeypatch):
    """Give every formula's outputs an unknown, normally distributed offset."""

    def create_output_sampler(self, source, anchors, outputs, count, rng):
        offsets = stats.norm.ppf((np.arange(count)[:, None] + 0.5) / count, scale=OFFSET_STD)
        return lambda batch, outputs: {name: y + offsets for name, y in outputs.items()}

    monkeypatch.setattr(FormulaModel, "error_sources", (ErrorSource.SURROGATE,))
    monkeypatch.setattr(FormulaModel, "create_output_sampler", create_output_sampler)


def is_covered(estimate, expected):
    return estimate["low"] <= expected <= estimate["high"]


@pytest.mark.parametrize(
    "keys",
    [
        {"sampler": "sobol"},
        {"sampler": "stratified", "strata": {"x": 8}, "bootstrap": 100},
        {"importance": {"proposal": {"x": NORMAL | {"std": 2}}}},
        {"prediction_error": {"y": {"std": 1}}},
    ],
)
def test_model_offset_is_the_error_of_mean_and_quantile_only(run, offset_error, keys):
    outcome = run("x", samples=1000, quantiles=[0.9], **keys)
    y = outcome["bootstrap.outputs.y" if "bootstrap" in keys else "outputs.y"]
    for estimate in (y["mean"], y["quantiles"][0]):
        assert estimate["error_sources"]["surrogate"] == pytest.approx(OFFSET_STD, rel=0.01)
    assert y["std"]["error_sources"]["surrogate"] < 1e-9
    assert outcome["samples_for_tenfold_precision"] is None


def test_event_that_only_realizations_reach_has_their_probability_as_bound(run, offset_error):
    outcome = run("x", UNIT, samples=10_000, quantiles=[], probabilities={"high": "y > 1.2"})
    offset = OFFSET_STD * np.quantile(stats.norm.ppf((np.arange(200) + 0.5) / 200), 0.975)
    assert outcome["probabilities.high.value"] == 0
    assert outcome["probabilities.high.high"] == pytest.approx(offset - 0.2, abs=0.01)
    outcome = run("x", samples=1_000_000, quantiles=[], probabilities={"high": "y > 4"})
    assert outcome["probabilities.high.high"] == pytest.approx(stats.norm.sf(4 - offset), rel=0.25)


def test_every_statistic_of_a_table_has_its_data_error(run, empirical):
    events = {"none": "y > 10", "conditional": {"event": "y > 1", "given": "y > 0"}}
    outcome = run({"y": "x", "z": "2*x"}, empirical, probabilities=events, covariances=True)
    mean_error = outcome["outputs.y.mean.error_sources.data"]
    assert mean_error == pytest.approx(ROWS.std(ddof=1) / sqrt(40), rel=0.1)
    variance_error = ((ROWS - ROWS.mean()) ** 2).std(ddof=1) / sqrt(40)
    covariance_error = outcome["covariances.y.z.error_sources.data"]
    assert covariance_error == pytest.approx(2 * variance_error, rel=0.1)
    assert outcome["outputs.y.quantiles.2.high"] is None  # Wilks's bound needs 59 rows.
    assert outcome["probabilities.none.high"] == pytest.approx(0.072, abs=0.001)
    expected = stats.binomtest(int(sum(ROWS > 1)), int(sum(ROWS > 0))).proportion_ci()
    conditional = outcome["probabilities.conditional"]
    assert (conditional["low"], conditional["high"]) == pytest.approx(expected, abs=0.03)


def test_precision_allows_for_data_error(run, empirical):
    outcome = run("x", empirical, samples=10**9, precision={"outputs.y.mean": {"atol": 0.33}})
    mean = outcome["outputs.y.mean"]
    assert max(mean["high"] - mean["value"], mean["value"] - mean["low"]) <= 0.33
    with pytest.raises(RunError, match="more measurements"):
        run("x", empirical, samples=10**12, precision={"outputs.y.mean": {"atol": 1e-6}})


def test_budgeted_run_stops_at_precision_and_verifies(run, assert_verified):
    precision = {"outputs.y.mean": {"atol": 0.002}}
    outcome = run("exp(x)", UNIT, max_evaluations=100, precision=precision, quantiles=[])
    assert outcome["evaluations"] < 30
    assert is_covered(outcome["outputs.y.mean"], np.e - 1)
    assert_verified(outcome.directory)


def test_poor_surrogate_falls_back_to_plain_sampling(run):
    outcome = run("sin(1e5*x)", UNIT, max_evaluations=40, samples=2000, quantiles=[])
    assert outcome["evaluations"] == 40
    assert "outputs.y.std" in outcome["surrogate.fallback_estimates"]
    assert outcome["outputs.y.std.value"] == pytest.approx(sqrt(0.5), rel=0.2)


def test_event_that_no_run_shows_keeps_its_binomial_bound(run):
    keys = {"max_evaluations": 16, "samples": 2000, "probabilities": {"jump": "y > 0"}}
    outcome = run("where(x > 0.9999, 1, 0)", UNIT, **keys)
    assert outcome["probabilities.jump.high"] == pytest.approx(1 - 0.025 ** (1 / 16))


def test_uncertain_crash_region_widens_the_interval(run):
    # With 10 runs or more, a plain sample is about as precise and may replace the estimate.
    keys = {"max_evaluations": 9, "samples": 2000, "execution": {"on_failure": "skip"}}
    outcome = run("x + 0*sqrt(0.8 - x)", UNIT, quantiles=[], **keys)
    assert is_covered(outcome["outputs.y.mean"], 0.4)
    assert outcome["outputs.y.mean.error_sources.surrogate"] > 0.002
