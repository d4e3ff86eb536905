import numpy as np
import pytest

from numeth_cli.errors import SpecError

UNIT = {"low": 0, "high": 1}
CALL_LOG = """
def model(a, b):
    with open("calls.txt", "a") as log:
        log.write("call\\n")
    return {"y": a + b * b}
"""


def build_spec(study, **keys):
    inputs = {"a": UNIT, "b": UNIT, "k": 2, "gain": UNIT}
    model = {"expression": {"y": "a + k * b"}, "derived": {"z": "y + gain"}}
    return {"study": study, "seed": 1, "inputs": inputs, "model": model, **keys}


def write_runs(write, count):
    points = np.random.default_rng(0).random((count, 2))
    rows = [f"{a},{b},{k},{a + k * b}" for k in (2, 3) for a, b in points.tolist()]
    write("runs.csv", "\n".join(["a,b,k,y", *rows]))


def test_the_default_optimal_design_shrinks_to_the_cap(run_spec):
    spec = build_spec("rsm fit", design={"method": "d_optimal", "degree": 1}, degree=1)
    assert run_spec(spec | {"max_evaluations": 6})["evaluations"] == 6
    with pytest.raises(SpecError, match="is 3, but the design has 4 runs"):
        run_spec(spec | {"max_evaluations": 3})


def test_a_fit_uses_the_reused_rows_with_its_own_constants(run_spec, write, assert_verified):
    write_runs(write, 40)
    outcome = run_spec(
        build_spec("surrogate fit", method="pce", reuse="runs.csv", max_evaluations=0)
    )
    assert (outcome["evaluations"], outcome["reused_evaluations"]) == (0, 40)
    assert outcome["responses.z.mean.value"] == pytest.approx(2)
    assert outcome["responses.z.total.gain.value"] == pytest.approx(1 / 6)
    assert "40 of 80" in outcome["warnings.0"]
    assert_verified(outcome.directory)


def test_a_fit_runs_only_the_points_that_are_not_reused(run_spec):
    spec = build_spec("surrogate fit", method="pce", max_evaluations=10)
    first = run_spec(spec)
    second = run_spec(spec, reuse=first.directory)
    assert (first["rows"], second["rows"], second["evaluations"]) == (10, 20, 10)
    spec["inputs"]["gain"] = 1
    short = run_spec(spec | {"design": {"method": "sobol", "runs": 10}})
    longer = run_spec(spec | {"design": {"method": "sobol", "runs": 16}}, reuse=short.directory)
    assert (longer["rows"], longer["evaluations"]) == (16, 6)


@pytest.mark.parametrize(
    "keys", [{"study": "surrogate fit"}, {"study": "surrogate active", "compare": True, "batch": 3}]
)
def test_test_and_baseline_runs_count_towards_the_cap(run_spec, write, tmp_path, keys):
    write("model.py", CALL_LOG)
    spec = {"inputs": {"a": UNIT, "b": UNIT}, "model": {"python": "model.py:model"}, "seed": 1}
    run_spec(spec | keys | {"test": {"samples": 4}, "max_evaluations": 18}, workers=1)
    assert len((tmp_path / "calls.txt").read_text().split()) == 18


@pytest.mark.parametrize("limit", [0, 2])
def test_active_learning_continues_from_reused_rows_up_to_the_cap(run_spec, write, limit):
    write_runs(write, 12)
    spec = build_spec("surrogate active", response="y", reuse="runs.csv", max_evaluations=limit)
    outcome = run_spec(spec)
    assert (outcome["evaluations"], outcome["rows"]) == (limit, 12 + limit)
    assert outcome["stopped_by"] == "max_evaluations"
