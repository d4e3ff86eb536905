import json

import numpy as np
import pytest

from numeth_cli.errors import SpecError

UNIT = {"low": 0, "high": 1}
FIT = {
    "study": "surrogate fit",
    "name": "fitted",
    "seed": 1,
    "inputs": {"a": UNIT, "b": UNIT, "c": 2},
    "model": {"expression": {"y": "a^2 + c*a*b"}},
    "design": {"method": "sobol", "runs": 32},
}
KINDS = [
    {},
    {"method": "pce"},
    {"study": "rsm fit"},
    {"low_fidelity": {"model": {"expression": "a^2 + 2*a*b"}}},
]
PREDICT = {"study": "surrogate predict", "surrogate": "fitted", "points": "points.csv"}
SAMPLE = {
    "study": "mc run",
    "seed": 1,
    "samples": 4000,
    "inputs": FIT["inputs"],
    "model": {"surrogate": "fitted"},
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_predicts_and_serves_as_a_model(run_spec, write_table, read_records, kind):
    run_spec(FIT | kind)
    write_table("points.csv", case=["in", "out"], B=[0.25, 0.5], a=[0.5, 3])
    outcome = run_spec(PREDICT)
    rows = read_records(outcome, "predictions.csv")
    assert rows["y"][0] == outcome["predictions.y.0.value"] == pytest.approx(0.5, abs=1e-4)
    assert rows["outside_region"].tolist() == [0, 1] and rows["case"].tolist() == ["in", "out"]
    assert outcome["warnings"][0].startswith("1 of 2 points lie outside")
    exact = run_spec(SAMPLE | {"model": FIT["model"]})["outputs.y.mean.value"]
    assert run_spec(SAMPLE)["outputs.y.mean.value"] == pytest.approx(exact, abs=1e-4)


def test_a_study_counts_the_points_outside(run_spec, read_records):
    run_spec(FIT)
    assert not run_spec(SAMPLE)["warnings"]
    outcome = run_spec(SAMPLE | {"inputs": {"a": {"low": 0, "high": 2}, "b": UNIT}})
    outside = np.count_nonzero(read_records(outcome, "samples.csv")["a"] > 1)
    assert outcome["warnings"][0].startswith(f"{outside:,} of 4,000 points lie outside")


def test_unsampled_corners_of_correlated_factors_are_extrapolation(run_spec, write_table):
    a, perturbation = np.random.default_rng(0).random((2, 40))
    write_table("runs.csv", a=a, b=a + 0.1 * perturbation, y=a * perturbation)
    run_spec(
        {
            "study": "surrogate fit",
            "name": "fitted",
            "data": "runs.csv",
            "factors": ["a", "b"],
            "response": "y",
        }
    )
    write_table("points.csv", a=[0.5, 0.2], b=[0.55, 0.8])
    assert run_spec(PREDICT)["outside_region"] == 1


def test_stored_predictions_are_exactly_invariant(run_spec, write_table):
    run_spec(FIT | {"model": {"expression": "sin(c*a*b) + a + b"}, "symmetry": "(a,b)"})
    write_table("points.csv", a=[0.3, 0.71], b=[0.71, 0.3])
    one, other = run_spec(PREDICT)["predictions.y"]
    assert one == other


def test_vector_inputs_and_outputs_are_supported(run_spec):
    inputs = {"x": UNIT | {"size": 2}}
    run_spec(FIT | {"inputs": inputs, "model": {"expression": {"v": "x^2"}}})
    model = {"surrogate": "fitted", "derived": {"miss": "sum(abs(v - x^2))"}}
    assert run_spec(SAMPLE | {"inputs": inputs, "model": model})["outputs.miss.max"] < 1e-4


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": UNIT}, "factor 'b' is no input"),
        ({"a": UNIT, "b": UNIT, "d": UNIT}, "reaches no factor"),
        ({"a": UNIT, "b": UNIT, "c": 3}, "fixed at 2"),
        ({"a": UNIT, "b": UNIT | {"size": 2}}, "wrong size"),
        ({"a": UNIT, "b": {"levels": ["p", "q"]}}, "needs numbers"),
    ],
)
def test_inputs_that_the_surrogate_cannot_take(run_spec, inputs, message):
    run_spec(FIT)
    with pytest.raises(SpecError, match=message):
        run_spec(SAMPLE | {"inputs": inputs})


def test_a_table_cannot_vary_what_was_fixed(run_spec, write_table):
    run_spec(FIT)
    write_table("points.csv", a=[0.1, 0.2], b=[0.1, 0.2], c=[2, 2.5])
    with pytest.raises(SpecError, match="row 3, column 'c'"):
        run_spec(PREDICT)


def test_corrupt_file_is_rejected(run_spec, write_table):
    path = run_spec(FIT).directory / "surrogate.json"
    write_table("points.csv", a=[0.1], b=[0.1])
    stored = json.loads(path.read_text())
    stored["responses"]["y"]["process"]["kernel"]["rates"] += [1.0]
    for text in (json.dumps(stored), "[]", "{"):
        path.write_text(text)
        with pytest.raises(SpecError, match="is not a surrogate that numeth can read"):
            run_spec(PREDICT)
