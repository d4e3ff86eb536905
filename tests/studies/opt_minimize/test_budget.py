"""Optimization within `max_evaluations`, on an emulator of the model's outputs."""

from itertools import product
from statistics import NormalDist

import numpy as np
import pytest

from numeth_cli.algorithms.optimization.search.hypervolume import NondominatedRegion
from numeth_cli.errors import RunError

UNIT = {"low": 0, "high": 1}
CAPACITY = {
    "study": "opt minimize",
    "seed": 1,
    "inputs": {"d": {"low": 10, "high": 30}, "z": {"dist": "normal", "mean": 10, "std": 2}},
    "variables": ["d"],
    "objective": "d",
}


def test_certain_hypervolume_improvement_is_the_newly_dominated_volume():
    front, point = np.array([[1.0, 5, 3], [3, 1, 6], [6, 3, 1], [4, 6, 0]]), np.array([2.0, 2, 2])
    cells = np.array(list(product(range(6), repeat=3))) + 0.5
    region = NondominatedRegion.from_points(np.vstack([front, [6, 6, 6]]))
    region = NondominatedRegion(np.minimum(region.lower, 6), np.minimum(region.upper, 6))
    is_new = (cells > point).all(axis=1) & ~(cells[:, None] > front).all(axis=2).any(axis=1)
    log_improvement = region.compute_log_improvement(point[None], np.full((1, 3), 1e-9))
    assert np.exp(log_improvement) == pytest.approx([is_new.sum()])


def test_linear_equality_holds_at_every_run_and_the_runs_are_reused(run_spec):
    spec = {
        "study": "opt minimize",
        "seed": 1,
        "inputs": {"a": UNIT, "b": UNIT, "c": UNIT},
        "model": {"expression": {"y": "a^2 + 2*b^2 + 2*c^2", "product": "a*b"}},
        "objective": "y",
        "constraints": ["a + b + c == 1"],
    }
    outcome = run_spec(spec | {"max_evaluations": 16, "batch": 2})
    assert outcome["evaluations"] <= 16
    assert outcome["optimum"] == pytest.approx({"a": 0.5, "b": 0.25, "c": 0.25}, abs=0.01)
    assert outcome["outputs.product"] == pytest.approx(0.125, abs=0.01)
    runs = np.genfromtxt(outcome.directory / "evaluations.csv", delimiter=",", names=True)
    assert runs["a"] + runs["b"] + runs["c"] == pytest.approx(np.ones(len(runs)))

    changes = {"max_evaluations": 0, "reuse": [str(outcome.directory)], "objective": "y - a"}
    reused = run_spec(spec | changes)
    assert reused["evaluations"] == 0
    assert reused["optimum.a"] == pytest.approx(0.75, abs=0.02)
    assert reused["objective"] == pytest.approx(-0.125, abs=4 * reused["objective_std_error"])


def test_two_objectives_give_the_front_and_the_compromise(run_spec):
    outcome = run_spec("""
        study: opt minimize
        seed: 1
        max_evaluations: 16
        population: 30
        inputs: {a: {low: -2, high: 2}, b: {low: -1, high: 2}}
        model: {expression: {f: (a - 1)^2 + b^2, g: (a + 1)^2 + b^2}}
        objectives: [f, g]
    """)
    assert outcome["evaluations"] == 16
    assert outcome["optimum"] == pytest.approx({"a": 0, "b": 0}, abs=0.1)
    a, b = np.array([list(member["optimum"].values()) for member in outcome["front"]]).T
    assert [a.min(), a.max()] == pytest.approx([-1, 1], abs=0.1)
    assert np.abs(b).max() < 0.15


def test_reliability_based_design_counts_runs(run_spec, assert_verified):
    changes = {"model": {"expression": {"y": "z^2/10"}}, "constraints": ["prob(y > d) <= 1e-3"]}
    outcome = run_spec(CAPACITY | changes | {"max_evaluations": 12})
    demand = NormalDist(10, 2)
    assert outcome["evaluations"] <= 12
    assert outcome["objective"] == pytest.approx(demand.inv_cdf(0.999) ** 2 / 10, rel=2e-3)
    probability = outcome["check.constraints.0.left"]
    exact = 1 - demand.cdf((10 * outcome["objective"]) ** 0.5)
    assert probability["value"] == pytest.approx(exact, abs=3 * probability["std_error"])
    assert set(probability["error_sources"]) == {"sampling", "surrogate"}
    assert_verified(outcome.directory)


def test_sampling_refuses_a_budget_below_its_needs(run_spec):
    changes = {"model": {"expression": {"y": "z"}}, "constraints": ["quantile(y, 0.9) <= d"]}
    with pytest.raises(RunError, match="counts model runs"):
        run_spec(CAPACITY | changes | {"max_evaluations": 100, "estimator": "sample"})


def test_a_poor_surrogate_gives_the_best_run(run_spec):
    spec = {"study": "opt minimize", "seed": 1, "inputs": {"a": UNIT}, "objective": "2*y"}
    model = {"expression": {"y": "(a - 0.7)^2 + 0.2*sin(1e4*a)"}}
    outcome = run_spec(spec | {"model": model, "max_evaluations": 14, "batch": 2})
    a = outcome["optimum.a"]
    assert outcome["objective"] == pytest.approx(2 * (a - 0.7) ** 2 + 0.4 * np.sin(1e4 * a))
    assert outcome["objective"] < 0


def test_reliability_based_design_with_correlated_inputs(run_spec):
    inputs = CAPACITY["inputs"] | {"w": {"dist": "normal", "mean": 0, "std": 1}}
    changes = {"model": {"expression": {"y": "z + w"}}, "constraints": ["prob(y > d) <= 0.01"]}
    keys = {"correlation": {"pearson": [["z", "w", 0.75]]}, "max_evaluations": 10}
    outcome = run_spec(CAPACITY | changes | keys | {"inputs": inputs})
    assert outcome["objective"] == pytest.approx(NormalDist(10, 8**0.5).inv_cdf(0.99), rel=3e-3)
