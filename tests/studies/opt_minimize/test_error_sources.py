"""Surrogate, data and discretization errors of the objective and the constraints."""

import numpy as np
import pytest

HEATED_ROD = """
    study: fem solve
    parameters: {q: 1}
    mesh: {interval: {x: [0, 1], cells: 8}}
    source: q
    boundaries: {all: {dirichlet: 0}}
    outputs: {average: {mean: domain}}
"""


def assert_covers(estimate, expected):
    assert estimate["low"] <= expected <= estimate["high"]


def read_summary(outcome):
    return (outcome.directory / "summary.md").read_text()


def test_optimum_of_a_finite_element_model_has_intervals(run_spec, write):
    write("rod.yaml", HEATED_ROD)
    outcome = run_spec("""
        study: opt minimize
        inputs: {q: {low: 1, high: 20, start: 5}}
        model: {fem: rod.yaml}
        objective: q + average
        maximize: true
        constraints: [average <= 1]
    """, workers=1)  # fmt: skip
    q = outcome["optimum.q"]
    assert_covers(outcome["check.objectives.0"], q + q / 12)
    assert_covers(outcome["check.constraints.0.left"], q / 12)
    assert list(outcome["check.objectives.0.error_sources"]) == ["discretization"]
    assert outcome["objective"] == pytest.approx(13, abs=2 * outcome["objective_std_error"])
    assert "a finer mesh" in read_summary(outcome)


def test_statistics_of_a_surrogate_include_its_error(run_spec):
    inputs = {"d": {"low": 0, "high": 4}, "z": {"low": -1, "high": 1}}
    model = {"expression": {"y": "abs(d - 2) + sin(3*d)*z^2"}}
    design = {"method": "lhs", "runs": 20}
    fit = run_spec(
        {"study": "surrogate fit", "seed": 1, "inputs": inputs, "model": model, "design": design}
    )
    spec = {"study": "opt minimize", "seed": 1, "model": {"surrogate": str(fit.directory)}}
    inputs["d"]["start"] = 1.5
    outcome = run_spec(spec | {"inputs": inputs, "variables": ["d"], "objective": "mean(y)"})
    d, estimate = outcome["optimum.d"], outcome["check.objectives.0"]
    assert_covers(estimate, abs(d - 2) + np.sin(3 * d) / 3)
    assert estimate["error_sources"]["surrogate"] > 10 * estimate["error_sources"]["sampling"]


def test_statistics_of_a_table_include_its_error(run_spec, write):
    loads = np.arange(1.0, 41)
    write("loads.csv", "load\n" + "\n".join(map(str, loads)))
    outcome = run_spec("""
        study: opt minimize
        seed: 1
        inputs:
          d: {low: 38.5, high: 50, start: 45}
          load: {dist: empirical, data: loads.csv}
        variables: [d]
        objective: d + 3*mean(load)
        constraints: [prob(load > d) <= 0.1]
    """)
    data_error = outcome["check.objectives.0.error_sources.data"]
    assert data_error == pytest.approx(3 * loads.std(ddof=1) / np.sqrt(40), rel=0.05)
    probability = outcome["check.constraints.0.left"]  # Clopper-Pearson for 2 of 40
    assert [probability["low"], probability["high"]] == pytest.approx([0.006, 0.169], abs=0.01)
    assert outcome["check.constraints.0.verdict"] == "at_limit"
    assert "more measurements" in read_summary(outcome)
