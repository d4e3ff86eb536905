"""`runs show` and `runs export` on stored evaluations, against closed forms."""

import numpy as np
import pytest

from numeth_cli.errors import SpecError
from numeth_cli.runs.evaluations import export_evaluations
from numeth_cli.runs.interim import summarize_interim
from numeth_cli.runs.storage.stored import StoredRun

UNIT = {"low": 0, "high": 1}
RAMP = """
import numpy as np
def f(a):
    time = np.linspace(0, 2, 4 + int(5 * a))
    return {"time": time, "y": a * time}
"""


def open_run(outcome):
    return StoredRun.from_reference(str(outcome.directory), outcome.directory.parent)


def test_curves_of_different_lengths_are_exported_and_reused(run_spec, write, tmp_path):
    write("ramp.py", RAMP)
    model = {
        "python": "ramp.py:f",
        "axes": {"y": {"name": "time", "at": "linspace(0, 1, 6)"}},
        "derived": {"area": "integral(y, time)"},
    }
    spec = {"study": "mc run", "inputs": {"a": UNIT}, "model": model, "samples": 12}
    path = tmp_path / "ramps.csv"
    export_evaluations(open_run(run_spec(spec, seed=1, workers=1)), path)
    table = np.genfromtxt(path, delimiter=",", names=True, encoding="utf-8-sig")
    assert np.isnan(table["y7"]).any()
    np.testing.assert_allclose(table["area"], table["a"] / 2)  # over `at`, not the run's own axis

    spec |= {"study": "surrogate fit", "reuse": [str(path)], "max_evaluations": 0}
    del spec["samples"]
    outcome = run_spec(spec | {"method": "pce"}, seed=1)
    assert outcome["reused_evaluations"] == 12
    assert outcome["curves.y.cross_validation.rmse"] < 1e-9

    write("ramps.csv", "a,time[0],time[1],time[2],y[0],y[1],y[2]\n1,0,1,2,0,,2\n")
    with pytest.raises(SpecError, match=r"y\[1\].*empty"):
        run_spec(spec)


def test_the_best_design_may_be_a_reused_experiment(run_spec, write):
    write("done.csv", "a,y\n0.1,4\n0.3,2\n0.5,1\n0.7,3\n0.9,5\n")
    model = {"external": True, "outputs": ["y"]}
    spec = {"inputs": {"a": UNIT}, "model": model, "reuse": ["done.csv"], "objective": "y"}
    outcome = run_spec(spec | {"max_evaluations": 2, "batch": 2}, study="opt minimize", seed=1)
    values = summarize_interim(open_run(outcome))[0]
    assert values["evaluations"] == 0
    assert values["best"] == {"inputs": {"a": 0.5}, "objective": 1, "feasible": True}


@pytest.mark.parametrize(
    ("options", "path", "expected"),
    [
        ({"study": "mc sensitivity", "samples": 64}, "outputs.y.linear_share.b", 0.8),
        (
            {
                "study": "mc reliability",
                "failure": "y > 2",
                "method": "monte_carlo",
                "max_evaluations": 200,
            },
            "probability",
            0.25,
        ),
    ],
)
def test_interim_interval_covers_the_exact_value(run_spec, write, options, path, expected):
    write("plane.py", "def f(a, b): return a + 2 * b")
    spec = {"inputs": {"a": UNIT, "b": UNIT}, "model": {"python": "plane.py:f"}} | options
    estimate = summarize_interim(open_run(run_spec(spec, seed=1, workers=1)))[0]
    for key in path.split("."):
        estimate = estimate[key]
    assert expected - 0.15 < estimate["low"] < expected < estimate["high"] < expected + 0.15
