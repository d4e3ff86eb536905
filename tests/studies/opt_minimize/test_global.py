from itertools import product

import numpy as np
import pytest

CAMEL = "(4 - 2.1*x^2 + x^4/3)*x^2 + x*y + (4*y^2 - 4)*y^2"


def build_spec(objective, **inputs):
    return {"study": "opt minimize", "seed": 1, "inputs": inputs, "objective": objective}


@pytest.mark.parametrize("method", ["auto", "genetic", "differential_evolution"])
def test_global_minimum_of_rastrigin_is_found(run_spec, method):
    spec = build_spec("sum(x^2 + 10 - 10*cos(2*pi*x))", x={"low": -4, "high": 5.12, "size": 4})
    assert run_spec(spec | {"method": method})["objective"] == pytest.approx(0, abs=1e-9)


def test_multistart_lists_all_minima_of_six_hump_camel(run_spec):
    spec = build_spec(CAMEL, x={"low": -3, "high": 3}, y={"low": -2, "high": 2})
    optima = run_spec(spec | {"method": "multistart", "starts": 40})["local_optima"]
    expected = np.repeat([-1.0316285, -0.2154638, 2.1042503], 2)
    assert [optimum["objective"] for optimum in optima] == pytest.approx(expected, rel=1e-6)


def test_start_point_selects_local_search(run_spec):
    x, y = {"low": -3, "high": 3, "start": 1.6}, {"low": -2, "high": 2, "start": -0.7}
    outcome = run_spec(build_spec(CAMEL, x=x, y=y))
    assert (outcome["search"], outcome["objective"]) == ("local", pytest.approx(-0.2154638))


def test_start_on_plateau_selects_global_search(run_spec):
    outcome = run_spec(build_spec("min(abs(x - 3)^2, 1)", x={"low": -9, "high": 9, "start": -8}))
    assert (outcome["search"], outcome["optimum.x"]) == ("global", pytest.approx(3))


@pytest.mark.parametrize("method", ["auto", "genetic", "differential_evolution", "multistart"])
def test_categorical_ordinal_and_continuous_variables(run_spec, method):
    spec = build_spec(
        "where(metal == 'tin', 1, 2)*(1 + (x - t)^2) + (t - 2)^2",
        metal={"levels": ["iron", "tin", "zinc"]},
        t={"levels": [5, 1, 2.5]},
        x={"low": 0, "high": 3},
    )
    optimum = run_spec(spec | {"method": method})["optimum"]
    assert optimum == {"metal": "tin", "t": 2.5, "x": pytest.approx(2.5)}


@pytest.mark.parametrize("method", ["auto", "genetic"])
def test_a_knapsack_agrees_with_brute_force(run_spec, method):
    item_values, weight = np.random.default_rng(0).integers(10, 99, (2, 12))
    packings = np.array(list(product([0, 1], repeat=12)))
    best = (packings @ item_values)[packings @ weight <= 250].max()
    packed = {"low": 0, "high": 1, "integer": True, "size": 12}
    spec = build_spec("sum(v*b)", b=packed, v=item_values.tolist(), w=weight.tolist())
    outcome = run_spec(
        spec | {"maximize": True, "constraints": "sum(w*b) <= 250", "method": method}
    )
    assert outcome["objective"] == best


def test_unbounded_integer_is_optimized_from_start(run_spec):
    spec = build_spec("(n - 1234.3)^2 + (x - n)^2", n={"start": 0, "integer": True}, x={"start": 0})
    assert run_spec(spec)["optimum"] == {"n": 1234, "x": pytest.approx(1234)}


def test_the_front_of_zdt1_is_exact_and_evenly_covered(run_spec):
    outcome = run_spec("""
        study: opt minimize
        seed: 1
        inputs:
          x: {size: 6, low: 0, high: 1}
        model:
          expression: {_g: "1 + sum(x[1:])", a: "x[0]", b: _g*(1 - sqrt(a/_g))}
        objectives: [a, b]
        population: 30
    """, report=True)  # fmt: skip
    a, b = np.array([list(point["objectives"].values()) for point in outcome["front"]]).T
    assert b == pytest.approx(1 - np.sqrt(a), abs=1e-6)
    assert np.diff([0, *a, 1]).max() < 0.1
    assert (outcome.directory / "pareto.csv").exists()
    assert (outcome.directory / "figures" / "pareto.png").exists()


def test_a_front_may_maximise_along_an_equality(run_spec):
    side = {"low": 0, "high": 2}
    spec = build_spec(None, x=side, y=side) | {"objectives": {"wide": "x", "low": "-y"}}
    spec |= {"maximize": ["wide"], "constraints": ["x^2 + y^2 == 1"], "population": 20}
    x, y = np.array([list(point["optimum"].values()) for point in run_spec(spec)["front"]]).T
    assert np.hypot(x, y) == pytest.approx(1)
    assert len(x) >= 15 and x.min() < 0.05 and x.max() > 0.99
