"""`axes`, table columns and the formula functions of a curve."""

import numpy as np
import pytest

from numeth_cli.errors import RunError, SpecError
from numeth_cli.formula import parse_formula
from numeth_cli.models.kinds.command.table_columns import read_column
from numeth_cli.models.model import EvaluationError

T = np.array([0.0, 1.0, 3.0, 4.0])[:, None]
Y = np.array([[0.0, 2.0, -2.0, 5.0], [1.0, 1.5, 3.0, 2.0]]).T


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("integral(y, t)", [2.5, 8.25]),
        ("value_at(y, t, 2)", [0, 2.25]),
        ("value_at(y, t, 4)", [5, 2]),
        ("value_at(y, t, 5)", [np.nan, np.nan]),
        ("first_crossing(y, t, 1)", [0.5, 0]),
        ("first_crossing(y, t, -1)", [2.5, np.inf]),
    ],
)
def test_curve_functions(text, expected):
    np.testing.assert_allclose(parse_formula(text)({"y": Y, "t": T}), expected)


@pytest.mark.parametrize("function", ["integral({})", "value_at({}, c)", "first_crossing({}, c)"])
def test_curve_functions_have_exact_derivatives(function):
    formula = parse_formula(function.format("a*y, t^b"))
    point = {"a": np.array([1.1, 0.9]), "b": np.array([1.2, 1.3]), "c": np.array([1.7, 1.8])}
    _, partials = formula.evaluate_partials({"y": Y, "t": T + 1, **point}, ["a", "b", "c"])
    for name, value in point.items():
        high, low = (formula({"y": Y, "t": T + 1, **point, name: value + h}) for h in (1e-6, -1e-6))
        np.testing.assert_allclose(partials[name], (high - low) / 2e-6, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("content", "column"),
    [
        (b"time,y\r\n0,1.5\r\n1,2.5\r\n", "y"),
        (b"# solver 2\n# time y\n0 1.5\n1 2.5\n", "y"),
        (b"time;y\n0;1,5\n1;2,5\n", "y"),
        (b"history\n 0.0D0  0.15D+01\n 1.0D0  0.25D+01\n", 2),
        (b"0, 1.5\n1, 2.5\n", 2),
    ],
)
def test_table_column(content, column):
    assert read_column(content, "history.txt", column) == [1.5, 2.5]


@pytest.mark.parametrize("column", ["y", 2])
@pytest.mark.parametrize("row", [b"2,nan", b"2,****", b"2", b"NaN,NaN"])
def test_table_column_rejects_a_bad_row(column, row):
    with pytest.raises(EvaluationError):
        read_column(b"t,y\n0,1\n1,2\n" + row + b"\n3,4\n4,5\n", "history.csv", column)


SOLVER = """
import numpy as np

def solve(k):
    time = np.linspace(0, 1 if k > 5 else 2, int(400 * k))
    return {"time": time, "y": np.exp(-k * time)}
"""


def test_fit_interpolates_to_the_measured_times(run_spec, write):
    times = np.array([1.7, 0.13, 0.5, 0.5, 1.111])
    write("data.csv", "time,y\n" + "".join(f"{t},{np.exp(-1.5 * t)}\n" for t in times))
    write("solver.py", SOLVER)
    spec = {
        "study": "opt fit",
        "data": "data.csv",
        "inputs": {"k": {"low": 1, "high": 2, "start": 1.2}},
        "observations": {"y": {"std": 0.01}},
        "starts": 1,
        "model": {"python": "solver.py:solve", "axes": {"y": {"name": "time", "at": [0, 1, 2]}}},
    }
    assert run_spec(spec)["parameters.k.value"] == pytest.approx(1.5, rel=1e-4)
    spec["model"] = {"expression": {"y": "exp(-k*time)"}, "axes": {"y": "time"}}
    spec["inputs"]["time"] = "linspace(0, 2, 1001)"
    assert run_spec(spec)["parameters.k.value"] == pytest.approx(1.5, rel=1e-4)
    spec["inputs"]["time"] = "linspace(0, 1.5, 1001)"
    with pytest.raises(SpecError, match=r"time = 1\.7, outside the axis"):
        run_spec(spec)


def test_run_that_ends_early_fails(run_spec, write):
    write("solver.py", SOLVER)
    spec = """
        study: mc run
        samples: 20
        inputs: {k: {low: 1, high: 7}}
        model:
          python: solver.py:solve
          axes: {y: {name: time, at: "linspace(0, 2, 5)"}}
    """
    with pytest.raises(RunError, match="time runs from 0 to 1, and the common axis from 0 to 2"):
        run_spec(spec)


def test_finite_element_history_and_line_of_probes(run_spec, write):
    rod = """
        study: fem solve
        parameters: {k: 1}
        mesh: {interval: {x: [0, 1], cells: 20}}
        degree: 2
        conductivity: k
        boundaries: {left: {dirichlet: 0}, right: {dirichlet: 0}}
        time: {end: 0.1, step: 0.005, initial: sin(pi*x)}
        estimate_error: false
        outputs:
          history: {point: [0.5], time: "linspace(0, 0.1, 6)"}
          profile: {point: [x]}
    """
    write("rod.yaml", rod)
    outcome = run_spec("""
        study: mc run
        samples: 2
        inputs: {k: 1, x: "linspace(0, 1, 5)"}
        model: {fem: rod.yaml, axes: {history: t, profile: x}}
    """)
    t, x = np.linspace(0, 0.1, 6), np.linspace(0, 1, 5)
    np.testing.assert_allclose(outcome["curves.history.axis"], t)
    np.testing.assert_allclose(outcome["curves.history.mean"], np.exp(-(np.pi**2) * t), atol=1e-3)
    expected = np.exp(-0.1 * np.pi**2) * np.sin(np.pi * x)
    np.testing.assert_allclose(outcome["curves.profile.mean"], expected, atol=1e-3)
