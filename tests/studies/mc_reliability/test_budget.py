"""`mc reliability` under a small `max_evaluations`."""

from math import sqrt

import numpy as np
import pytest
from scipy import stats

from numeth_cli.errors import RunError, SpecError
from numeth_cli.studies.common.emulation import fallback
from numeth_cli.studies.mc_reliability import sampling

normal_sf = stats.norm.sf
NORMAL = {"dist": "normal", "mean": 0, "std": 1}


def build_spec(y, failure, inputs=None, **keys):
    inputs = inputs or {"a": NORMAL, "b": NORMAL}
    model = {"expression": {"y": y}}
    common = {"study": "mc reliability", "seed": 1, "inputs": inputs, "model": model}
    return common | {"failure": failure, "target_cov": 0.1, **keys}


def assert_covers(outcome, expected):
    assert outcome["probability.low"] < expected < outcome["probability.high"]


def test_an_early_stop_and_a_second_question_without_runs(run_spec):
    inputs = {"a": NORMAL, "b": NORMAL, "c": NORMAL}
    spec = build_spec("exp(3*(a + b))", "log(y)/3 > 7 + c", inputs, max_evaluations=150, batch=4)
    first = run_spec(spec)
    assert first["evaluations"] <= 50
    assert first["surrogate.inputs"] == ["a", "b"]
    assert first["probability.value"] == pytest.approx(normal_sf(7 / sqrt(3)), rel=0.06)
    assert first["design_points.0.importance.c"] == pytest.approx(1 / 3, abs=0.02)
    assert (first["largest_missed_probability"] or 1) > 3 / first["evaluations"]
    keys = {"failure": "log(y)/3 > 6 + c", "max_evaluations": 0, "reuse": str(first.directory)}
    second = run_spec(spec | keys)
    assert second["evaluations"] == 0
    assert second["probability.value"] == pytest.approx(normal_sf(6 / sqrt(3)), rel=0.06)


def test_too_few_runs_of_a_kinked_model_give_a_wide_interval(run_spec):
    outcome = run_spec(build_spec("max(abs(a), abs(b))", "y > 3", max_evaluations=14))
    assert_covers(outcome, 1 - (1 - 2 * normal_sf(3)) ** 2)
    assert not outcome["converged"]
    assert "raise max_evaluations" in outcome["warnings.0"]


def test_a_constant_output_gives_a_wide_bound(run_spec):
    outcome = run_spec(build_spec("a + b > 99", "y > 0.5", max_evaluations=12))
    assert outcome["probability.value"] == 0
    assert outcome["probability.high"] > 1 / 12


def test_a_probable_crash_region_stops_the_run(run_spec):
    with pytest.raises(RunError, match="the model failed in"):
        run_spec(build_spec("a + 0*sqrt(b + 1)", "y > 3", max_evaluations=16))


def test_many_inputs_are_sampled_within_the_budget(run_spec):
    spec = build_spec("sum(x)/10", "y > 1.5", {"x": NORMAL | {"size": 100}})
    outcome = run_spec(spec | {"max_evaluations": 150})
    assert outcome["evaluations"] <= 150
    assert_covers(outcome, normal_sf(1.5))
    with pytest.raises(SpecError, match="at least 20"):
        run_spec(spec | {"max_evaluations": 10})


def test_a_poor_surrogate_falls_back_to_a_sample_of_the_model(run_spec, monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_TRIAL_RUN_COUNT", 30)  # for speed
    monkeypatch.setattr(fallback, "MAX_POOR_TRAINING_COUNT", 30)
    # The oscillation is too fine to learn, and its phase is uniform.
    spec = build_spec("a + 0.5*sin(1e4*b)", "y > 3", max_evaluations=1500, batch=10)
    outcome = run_spec(spec | {"target_cov": 0.04})
    expected = normal_sf(3 - 0.5 * np.sin(np.linspace(0, 2 * np.pi, 64, endpoint=False))).mean()
    assert outcome["method"] == "importance"
    assert outcome["evaluations"] <= 1500
    assert_covers(outcome, expected)
    assert outcome["probability.high"] < 1.3 * expected


def test_a_pass_or_fail_output_gives_a_wide_interval(run_spec):
    inputs = {"x": NORMAL | {"size": 4}}
    spec = build_spec("sum(x) > 8", "y > 0.5", inputs, max_evaluations=24, batch=6, seed=2)
    assert_covers(run_spec(spec), normal_sf(4))


def test_bound_covers_a_failure_region_thinner_than_the_runs_resolve(run_spec):
    spec = build_spec("abs(a) - 1e-4", "y < 0", {"a": NORMAL}, max_evaluations=30)
    assert run_spec(spec)["probability.high"] > 1 - 2 * normal_sf(1e-4)
