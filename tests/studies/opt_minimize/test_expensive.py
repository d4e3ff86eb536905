"""Expensive models: programs, Python functions and Bayesian optimisation."""

import sys
from math import pi

import numpy as np
import pytest

from numeth_cli.errors import RunError

BRANIN = "(b - 5.1*a^2/(4*pi^2) + 5*a/pi - 6)^2 + 10*(1 - 1/(8*pi))*cos(a) + 10"
UNIT = {"low": 0, "high": 1}
needs_shell = pytest.mark.skipif(sys.platform == "win32", reason="the program is a shell script")


def build_bayesian_spec(objective, evaluations, **inputs):
    spec = {"study": "opt minimize", "seed": 1, "inputs": inputs, "objective": objective}
    return spec | {"method": "bayesian", "max_evaluations": evaluations}


def read_evaluations(outcome):
    return np.genfromtxt(outcome.directory / "evaluations.csv", delimiter=",", names=True)


@needs_shell
def test_six_digit_program_is_called_once_per_point(run_spec, write, tmp_path):
    program = f"""#!/bin/sh
        echo "$1 $2" >> '{tmp_path}/calls'
        awk -v r="$1" -v h="$2" 'BEGIN {{ p = atan2(0, -1)
          printf "%.6g %.6g\\n", 2*p*r*(r + h), p*r*r*h }}'
    """
    write("can.sh", program)
    outcome = run_spec("""
        study: opt minimize
        inputs:
          r: {low: 1, high: 20, start: 3}
          h: {low: 1, high: 40, start: 20}
        model: {command: "./can.sh {r} {h}", outputs: [area, volume]}
        objective: area
        constraints: [volume >= 1000]
    """)
    radius = (500 / pi) ** (1 / 3)
    assert outcome["objective"] == pytest.approx(6 * pi * radius**2, rel=2e-5)
    assert outcome["constraints.0.multiplier"] == pytest.approx(2 / radius, rel=1e-2)
    assert outcome["gradient"] == "central"
    calls = (tmp_path / "calls").read_text().splitlines()
    assert len(calls) == len(set(calls)) == outcome["evaluations"] < 200


def test_rounding_is_detected_in_composed_objective(run_spec, write):
    write("model.py", "def f(x, y):\n    return {'rounded': float(f'{(x - 2)**2 + 7:.6g}')}\n")
    outcome = run_spec("""
        study: opt minimize
        inputs: {x: {start: 5}, y: {start: 1}}
        model: {python: "model.py:f"}
        objective: rounded + (y - 3)^2
    """, workers=1)  # fmt: skip
    assert outcome["gradient"] == "central"
    assert outcome["optimum"] == pytest.approx({"x": 2, "y": 3}, abs=5e-3)


@pytest.fixture
def crashing_spec(write):
    write("model.py", """
        def f(x, y):
            if x + y > 1.2:
                raise ValueError("the mesh is inverted")
            return {"cost": (x - 0.8)**2 + (y - 0.8)**2}
    """)  # fmt: skip
    return build_bayesian_spec("cost", 50, x=UNIT, y=UNIT) | {"model": {"python": "model.py:f"}}


def test_bayesian_avoids_the_failure_region(run_spec, crashing_spec):
    outcome = run_spec(
        crashing_spec | {"execution": {"on_failure": "skip"}}, workers=1, report=True
    )
    assert outcome["objective"] == pytest.approx(0.08, abs=0.01)
    assert 0 < outcome["failed_evaluations"] < 35


def test_a_crash_stops_the_run_by_default(run_spec, crashing_spec):
    with pytest.raises(RunError, match="inverted"):
        run_spec(crashing_spec, workers=1)


def test_a_functions_vector_output_constrains_each_element(run_spec, write):
    write("model.py", "def f(x):\n    return {'stress': [6/x, 10/x, 2/x]}\n")
    inputs = {"x": {"low": 1, "high": 9, "start": 8}}
    spec = {"study": "opt minimize", "inputs": inputs, "model": {"python": "model.py:f"}}
    outcome = run_spec(spec | {"objective": "x", "constraints": ["stress <= 2"]}, workers=1)
    assert outcome["optimum.x"] == pytest.approx(5)
    assert outcome["active"] == ["stress <= 2 [1]"]


def test_constant_model_is_not_reported_as_converged(run_spec, write):
    write("model.py", "def f(x):\n    return 3.0\n")
    inputs = {"x": {"low": 1, "high": 9, "start": 8}}
    spec = {"study": "opt minimize", "inputs": inputs, "model": {"python": "model.py:f"}}
    with pytest.raises(RunError, match="does not change"):
        run_spec(spec | {"objective": "y"}, workers=1)


@pytest.mark.parametrize("batch", [1, 4])
def test_bayesian_solves_branin_within_its_budget(run_spec, batch):
    spec = build_bayesian_spec(BRANIN, 38, a={"low": -5, "high": 10}, b={"low": 0, "high": 15})
    outcome = run_spec(spec | {"batch": batch})
    assert outcome["objective"] == pytest.approx(5 / (4 * pi), abs=1e-3)
    assert outcome["evaluations"] == len(np.unique(read_evaluations(outcome))) == 38


def test_bayesian_models_unknown_constraint_and_satisfies_known_constraint(run_spec):
    wave = {"expression": {"c": "1.5 - x - 2*y - 0.5*sin(2*pi*(x^2 - 2*y))"}}
    spec = build_bayesian_spec("x + y", 40, x=UNIT, y=UNIT) | {"model": wave}
    outcome = run_spec(spec | {"constraints": ["c <= 0", "x^2 + y^2 <= 1"]})
    assert outcome["objective"] == pytest.approx(0.5998, abs=1e-3)  # Gramacy et al.'s toy problem
    runs = read_evaluations(outcome)
    assert np.hypot(runs["x"], runs["y"]).max() <= 1 + 1e-4


def test_bayesian_handles_labels_and_integers(run_spec):
    outcome = run_spec(
        build_bayesian_spec(
            "where(metal == 'tin', 1, 2)*(1 + (x - 0.3)^2) + (n - 4)^2/9",
            40,
            metal={"levels": ["iron", "tin", "zinc"]},
            n={"low": 1, "high": 9, "integer": True},
            x=UNIT,
        )
    )
    assert outcome["optimum"] == {"metal": "tin", "n": 4, "x": pytest.approx(0.3, abs=0.02)}


def test_symmetry_skips_permuted_duplicates(run_spec):
    integer_range = {"low": 1, "high": 4, "integer": True}
    spec = build_bayesian_spec(
        "(a*b*c - 6)^2 + (a + b + c - 6)^2", 64, a=integer_range, b=integer_range, c=integer_range
    )
    outcome = run_spec(spec | {"symmetry": ["(a,b)", "(a,b,c)"]})
    runs = [tuple(sorted(run)) for run in read_evaluations(outcome)[["a", "b", "c"]].tolist()]
    assert len(runs) == len(set(runs)) == 20  # The multisets of three from four.
    assert sorted(outcome["optimum"].values()) == [1, 2, 3]
    assert not outcome["warnings"]


def test_a_false_symmetry_is_reported(run_spec):
    spec = build_bayesian_spec("(a - 0.75)^2 + 3*(b - 0.4)^2", 40, a=UNIT, b=UNIT) | {
        "symmetry": "(a,b)"
    }
    assert "contradict the symmetry" in run_spec(spec)["warnings"][0]
