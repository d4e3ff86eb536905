from math import pi

import numpy as np
import pytest

from numeth_cli.errors import SpecError

UNIT = {"low": 0, "high": 1}
VALLEY = "(x2 - 5.1*x1^2/(4*pi^2) + 5*x1/pi - 6)^2"
BRANIN = {
    "study": "surrogate active",
    "seed": 3,
    "inputs": {"x1": {"low": -5, "high": 10}, "x2": {"low": 0, "high": 15}},
    "model": {"expression": {"f": f"{VALLEY} + 10*(1 - 1/(8*pi))*cos(x1) + 10"}},
    "initial": 10,
    "iterations": 30,
    "candidates": 256,
}
TESTED = BRANIN | {"test": {"samples": 300}}
IMPROVING = BRANIN | {"acquisition": "expected_improvement"}


@pytest.mark.parametrize("acquisition", ["variance", "integrated_variance"])
def test_acquisition_outperforms_baseline(run_spec, acquisition):
    outcome = run_spec(TESTED | {"acquisition": acquisition, "compare": True})
    assert [row["points"] for row in outcome["history"]] == list(range(10, 41))
    assert outcome["history.30.test_rmse"] == pytest.approx(outcome["test.rmse"], rel=1e-4)
    assert outcome["test.rmse"] < outcome["baseline.test_rmse"]
    assert (outcome["evaluations"], outcome["baseline.evaluations"]) == (40, 30)


def test_the_baseline_continues_the_initial_sequence(run_spec, read_records):
    stepwise = read_records(
        run_spec(BRANIN | {"acquisition": "sobol", "iterations": 3, "batch": 2}), "training.csv"
    )
    at_once = read_records(run_spec(BRANIN | {"initial": 16, "iterations": 0}), "training.csv")
    assert np.array_equal(stepwise["x1"], at_once["x1"])


@pytest.mark.parametrize("batch", [1, 4])
def test_expected_improvement_finds_the_minimum(run_spec, batch):
    outcome = run_spec(IMPROVING | {"iterations": 48 // batch, "batch": batch}, report=batch > 1)
    assert outcome["best.value"] == pytest.approx(5 / (4 * pi), abs=1e-5)
    assert outcome["history"][-1]["best"] == outcome["best.value"]


def test_a_maximum_over_an_integer_and_an_unbounded_input(run_spec):
    inputs = {
        "x": {"dist": "normal", "mean": 0, "std": 1},
        "n": {"low": 1, "high": 9, "integer": True},
    }
    model = {"expression": {"y": "7 - (x - 1.5)^2 - (n - 3.2)^2"}}
    outcome = run_spec(
        IMPROVING | {"inputs": inputs, "model": model, "goal": "maximize", "iterations": 12}
    )
    assert outcome["best.point"] == pytest.approx({"x": 1.5, "n": 3}, abs=5e-3)


def test_batch_points_are_separated(run_spec, read_records):
    runs = read_records(run_spec(BRANIN | {"iterations": 1, "batch": 6}), "training.csv")
    x = np.column_stack([runs["x1"], runs["x2"]])[runs["step"] == 1]
    assert np.linalg.norm(x[:, None] - x, axis=2)[np.triu_indices(6, 1)].min() > 1.5


def test_loop_stops_at_target_error(run_spec):
    outcome = run_spec(TESTED | {"target_error": 1})
    errors = [row["test_rmse"] for row in outcome["history"]]
    assert outcome["stopped_by"] == "target_error" and errors[-1] <= 1 < min(errors[:-1])
    untested = run_spec(BRANIN | {"target_error": {"f": 2}})
    assert max(row["cross_validation_rmse"] for row in untested["history"][-3:]) <= 2
    assert (
        "was not reached"
        in run_spec(TESTED | {"target_error": 1e-9, "iterations": 2})["warnings"][-1]
    )


def test_loop_continues_from_existing_data(run_spec):
    first = run_spec(BRANIN | {"iterations": 10})
    data = str(first.directory / "training.csv")
    outcome = run_spec(TESTED | {"data": data, "initial": None, "iterations": 20})
    assert (outcome["evaluations"], outcome["rows"]) == (20, 40) and outcome["test.rmse"] < 0.02


def test_low_fidelity_model_reduces_error(run_spec):
    low_fidelity = {"model": {"expression": {"f": VALLEY}}, "samples": 100}
    outcome = run_spec(
        TESTED | {"low_fidelity": low_fidelity, "iterations": 12, "compare": True}, report=True
    )
    assert outcome["test.rmse"] < 0.1 * outcome["history.12.single_fidelity_rmse"]
    assert outcome["evaluations"] == 22


def test_acquisition_reduces_error_of_every_output(run_spec):
    model = {"expression": {"large": "1e6*sin(6*a)", "small": "1e-6*sin(6*b)"}}
    outcome = run_spec(
        TESTED | {"inputs": {"a": UNIT, "b": UNIT}, "model": model, "iterations": 10}
    )
    assert (
        outcome["history.10.test_rmse_large"] < 1e2
        and outcome["history.10.test_rmse_small"] < 1e-10
    )


@pytest.mark.parametrize("acquisition", ["variance", "sobol", "expected_improvement"])
def test_no_test_point_or_permuted_copy_is_run(run_spec, read_records, acquisition):
    integer_range = {"low": 0, "high": 4, "integer": True}
    spec = {
        "inputs": {"a": integer_range, "b": integer_range},
        "model": {"expression": {"y": "a*b + sin(a + b)"}},
        "symmetry": "(a,b)",
        "acquisition": acquisition,
        "initial": 5,
        "test": {"samples": 6},
    }
    outcome = run_spec(BRANIN | spec)
    run, tested = (
        [frozenset(row) for row in read_records(outcome, name)[["a", "b"]].tolist()]
        for name in ("training.csv", "test.csv")
    )
    assert outcome["stopped_by"] == "candidates"
    assert len(run) + len(set(tested)) == len({*run, *tested}) == 15


def test_failing_region_is_not_resampled_repeatedly(run_spec):
    model = {"expression": {"y": "sin(5*a)*b + 0*sqrt(0.7 - a)"}}
    spec = {"inputs": {"a": UNIT, "b": UNIT}, "model": model, "execution": {"on_failure": "skip"}}
    assert run_spec(BRANIN | spec)["rows"] >= 25


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"goal": "maximize"}, "goal: does not apply"),
        ({"acquisition": "sobol", "compare": True}, "compare: does not apply"),
        ({"design": {"method": "sobol", "runs": 8}}, "design"),
        ({"initial": 2}, "needs 3 different points"),
        ({"iterations": 1e6}, "limit of 10,000"),
        ({"batch": 300}, "more than the 256 candidates"),
        ({"target_error": {"g": 1}}, "'g' is not a response"),
        ({"response": "g"}, "no output 'g'"),
        (IMPROVING | {"model": {"expression": {"p": "x1", "q": "x2"}}}, "needs one response"),
    ],
)
def test_invalid_specs_are_rejected(run_spec, change, message):
    with pytest.raises(SpecError, match=message):
        run_spec(BRANIN | change)


def test_a_minimum_far_below_the_other_values(run_spec):
    """Goldstein and Price's function runs from 3 to a million."""
    first = "1 + (a + b + 1)^2*(19 - 14*a + 3*a^2 - 14*b + 6*a*b + 3*b^2)"
    second = "30 + (2*a - 3*b)^2*(18 - 32*a + 12*a^2 + 48*b - 36*a*b + 27*b^2)"
    spec = {
        "study": "surrogate active",
        "seed": 1,
        "inputs": {name: {"low": -2, "high": 2} for name in "ab"},
        "model": {"expression": {"y": f"({first}) * ({second})"}},
        "acquisition": "expected_improvement",
    }
    assert run_spec(spec)["best.value"] == pytest.approx(3, abs=0.01)


def test_acquisition_does_not_oversample_normal_tails(run_spec):
    spec = {
        "study": "surrogate active",
        "seed": 1,
        "inputs": {name: {"dist": "normal", "mean": 0, "std": 1} for name in "abc"},
        "model": {"expression": {"y": "abs(a + b) + c"}},
        "iterations": 50,
        "compare": True,
        "test": {"samples": 1000},
    }
    outcome = run_spec(spec)
    assert outcome["test.rmse"] < 1.1 * outcome["baseline.test_rmse"]
    assert outcome["history"][-1]["test_rmse"] == pytest.approx(outcome["test.rmse"])
