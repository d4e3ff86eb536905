"""Local searches, on problems whose solutions are known in closed form or from the literature."""

import csv
from math import e, sqrt

import numpy as np
import pytest

from numeth_cli.errors import RunError

ROSENBROCK = {
    "study": "opt minimize",
    "inputs": {"x": {"start": -1.2}, "y": {"start": 1}},
    "objective": "100*(y - x^2)^2 + (1 - x)^2",
}
HS71 = {
    "study": "opt minimize",
    "inputs": {"x": {"low": 1, "high": 5, "size": 4, "start": [1, 5, 5, 1]}},
    "objective": "x[0]*x[3]*(x[0] + x[1] + x[2]) + x[2]",
    "constraints": {"product": "prod(x) >= 25", "sphere": "sum(x^2) == 40"},
}


def build_spec(objective, constraints=(), **starts):
    inputs = {name: {"start": start} for name, start in starts.items()}
    spec = {"study": "opt minimize", "inputs": inputs, "objective": objective}
    return spec | {"constraints": list(constraints)}


@pytest.mark.parametrize(
    "method",
    [
        *("auto", "conjugate_gradient", "newton", "bfgs", "slsqp", "trust_region"),
        *("nelder_mead", "cobyqa", "response_surface"),
    ],
)
def test_every_local_method_solves_rosenbrock(run_spec, method):
    outcome = run_spec(ROSENBROCK | {"method": method, "seed": 1})
    assert outcome["optimum"] == pytest.approx({"x": 1, "y": 1}, abs=1e-4)
    with (outcome.directory / "history.csv").open(encoding="utf-8-sig") as file:
        path = [float(row["objective"]) for row in csv.DictReader(file)]
    assert path[0] == pytest.approx(24.2)
    assert len(path) == outcome["iterations"] + 1


@pytest.mark.parametrize("method", ["auto", "slsqp", "trust_region", "cobyqa", "response_surface"])
def test_hs71_has_its_published_optimum_and_multipliers(run_spec, method):
    outcome = run_spec(HS71 | {"method": method, "seed": 1})
    assert outcome["objective"] == pytest.approx(17.0140173, rel=1e-7)
    assert outcome["active"] == ["product", "sphere"]
    multipliers = [state["multiplier"] for state in outcome["constraints"]]
    assert multipliers == pytest.approx([0.5522937, 0.1614686], rel=1e-4)
    assert outcome["bounds"] == {
        "x[0]": {"side": "low", "multiplier": pytest.approx(1.08787, 1e-4)}
    }
    assert outcome["optimality"] < 1e-5


def test_line_search_methods_have_theoretical_convergence_rates(run_spec):
    quadratic_spec = build_spec("x^2 + 10*y^2", x=10, y=1)
    steps = {
        method: run_spec(quadratic_spec | {"method": method})["iterations"]
        for method in ("newton", "conjugate_gradient", "steepest_descent")
    }
    assert steps["newton"] == 1
    assert steps["conjugate_gradient"] <= 4
    # From this start every exact step shrinks the error by (κ - 1)/(κ + 1).
    assert steps["steepest_descent"] == pytest.approx(np.log(1e-7) / np.log(9 / 11), rel=0.3)


@pytest.mark.parametrize("method", ["auto", "newton", "bfgs"])
@pytest.mark.parametrize("y", [0, 0.1])
def test_search_escapes_saddle_and_indefinite_hessian(run_spec, method, y):
    outcome = run_spec(build_spec("x^2 - y^2 + y^4", x=1, y=y) | {"method": method})
    assert outcome["objective"] == pytest.approx(-0.25)


def test_steepest_descent_reports_a_saddle_point(run_spec):
    with pytest.raises(RunError, match="saddle"):
        run_spec(build_spec("x^2 - y^2 + y^4", x=1, y=0) | {"method": "steepest_descent"})


@pytest.mark.parametrize("gradient", ["exact", "forward", "central", "complex"])
@pytest.mark.parametrize(
    ("objective", "start", "optimum"),
    [
        ("(x - 1e6)^2 + (y - 2e-6)^2 + (x*y - 2)^2", (1, 1), (1e6, 2e-6)),
        ("(1e4*x*y - 1)^2 + (exp(-x) + exp(-y) - 1.0001)^2", (0, 1), (1.098159e-5, 9.106147)),
        ("(x/2e11 - 1)^2 + (1e6*y - 3)^2", (1, 1), (2e11, 3e-6)),
        ("1e-12*((x - 3)^2 + (y - 2)^2 - 1)", (0, 0), (3, 2)),
        ("5 + (x - 1)^2 + (y - 3)^2", (1e-12, 1e-9), (1, 3)),
        ("x*log(x) + y - log(y)", (5, 30), (1 / e, 1)),
    ],
)
def test_bad_scaling_and_domain_errors_converge_with_defaults(
    run_spec, gradient, objective, start, optimum
):
    outcome = run_spec(build_spec(objective, x=start[0], y=start[1]) | {"gradient": gradient})
    assert list(outcome["optimum"].values()) == pytest.approx(optimum, rel=1e-4, abs=0)


def test_a_domain_error_in_a_formula_model_only_shortens_the_step(run_spec):
    spec = build_spec("y", x=30) | {"model": {"expression": {"y": "x - 0.01*log(x)"}}}
    outcome = run_spec(spec)
    assert outcome["optimum.x"] == pytest.approx(0.01)
    assert outcome["failed_evaluations"] == 0


@pytest.mark.parametrize("constraint", ["1 <= y <= 4", "low <= y <= 4", "1 <= y", "y >= 1"])
def test_a_lower_limit_is_reported_as_the_limit(run_spec, constraint):
    spec = build_spec("(y - low + 1)^2", [constraint], y=3)
    spec["inputs"]["low"] = 1
    state = run_spec(spec)["constraints.0"]
    assert (state["relation"], state["limit"]) == (">=", 1)
    assert (state["value"], state["multiplier"]) == pytest.approx((1, 2), rel=1e-5)


def test_a_start_where_the_constraint_has_no_gradient(run_spec):
    outcome = run_spec(build_spec("x + y", ["x^2 + y^2 == 1"], x=0, y=0))
    assert outcome["objective"] == pytest.approx(-sqrt(2))


def test_nonsmooth_optimum_is_found_and_reported(run_spec):
    minimax_objective = "max(x^2 + y^4, (2 - x)^2 + (2 - y)^2, 2*exp(y - x))"
    outcome = run_spec(build_spec(minimax_objective, x=2, y=2))
    assert outcome["objective"] == pytest.approx(1.9522245, rel=1e-6)
    assert outcome["stop"] == "not_smooth"
    assert "kink" in outcome["warnings"][0]


def test_maximising_with_vector_constraints_gives_the_shadow_price(run_spec):
    outcome = run_spec("""
        study: opt minimize
        inputs:
          x: {size: 3, start: 0}
          w: [1, 2, 2]
        objective: sum(w*x)
        maximize: true
        constraints:
          - sum(x^2) <= 9
          - x[1:] - x[:-1] <= 5
    """)
    assert outcome["optimum.x"] == pytest.approx([1, 2, 2])
    # The optimum is 3√r for a limit r, whose slope at 9 is 1/2.
    assert [c["multiplier"] for c in outcome["constraints"]] == pytest.approx([0.5, 0, 0])
    assert [c["value"] for c in outcome["constraints"]] == pytest.approx([9, 1, 0], abs=1e-7)


def test_a_log_scale_keeps_multipliers_in_the_variables_own_units(run_spec):
    inputs = {"k": {"low": 1e-3, "high": 1e3, "scale": "log", "start": 1}}
    outcome = run_spec({"study": "opt minimize", "inputs": inputs, "objective": "7*k"})
    assert outcome["optimum.k"] == 1e-3
    assert outcome["bounds.k.multiplier"] == pytest.approx(7)


@pytest.mark.parametrize(
    ("spec", "pattern"),
    [
        (build_spec("x + y^2", x=1, y=1), "unbounded"),
        (build_spec("x^3", x=1), "unbounded"),
        (build_spec("log(x)", x=1), "unbounded"),
        (build_spec("-x - y", ["x - y <= 1"], x=1, y=1), "unbounded"),
        (build_spec("x^2", ["x >= 2", "x <= 1"], x=0), "no feasible point"),
        (build_spec("log(x)", x=-1), "at the start"),
        (ROSENBROCK | {"max_evaluations": 10}, "max_evaluations"),
        (ROSENBROCK | {"max_iterations": 5, "method": "steepest_descent"}, "max_iterations"),
    ],
)
def test_failed_search_reports_reason_and_keeps_best_point(run_spec, tmp_path, spec, pattern):
    with pytest.raises(RunError, match=pattern):
        run_spec(spec | {"seed": 1})
    (result_path,) = tmp_path.glob("runs/*/result.json")
    assert '"optimum"' in result_path.read_text()


def test_asymptote_is_reported_as_flat(run_spec):
    spec = {"study": "opt minimize", "inputs": {"x": {"start": 1}}, "objective": "exp(-x)"}
    assert run_spec(spec)["stop"] == "flat"


def test_badly_scaled_variable_at_zero_does_not_mask_violation(run_spec):
    """Hock and Schittkowski's problem 100, with e in units a billion times too large."""
    objective = (
        "(a-10)^2 + 5*(b-12)^2 + c^4 + 3*(d-11)^2 + 10*(1e9*e)^6 + 7*f^2 + g^4 - 4*f*g - 10*f - 8*g"
    )
    constraints = [
        "2*a^2 + 3*b^4 + c + 4*d^2 + 5e9*e <= 127",
        "7*a + 3*b + 10*c^2 + d - 1e9*e <= 282",
        "23*a + b^2 + 6*f^2 - 8*g <= 196",
        "4*a^2 + b^2 - 3*a*b + 2*c^2 + 5*f - 11*g <= 0",
    ]
    outcome = run_spec(build_spec(objective, constraints, a=1, b=2, c=0, d=4, e=0, f=1, g=1))
    assert outcome["objective"] == pytest.approx(680.6300573)


def test_limits_that_conflict_far_below_the_start_are_infeasible(run_spec):
    with pytest.raises(RunError, match="no feasible point"):
        run_spec(build_spec("x", ["x >= 2e-9", "x <= 1e-9"], x=1))


def test_zero_gradient_constraint_at_bound_is_not_feasible(run_spec):
    spec = build_spec("x + y", ["x*y >= 1e-18"]) | {"seed": 1}
    spec["inputs"] = {name: {"low": 0, "high": 1, "start": 0.5} for name in "xy"}
    assert run_spec(spec)["objective"] == pytest.approx(2e-9, rel=1e-5, abs=0)


def test_large_gradient_does_not_cause_false_convergence(run_spec):
    """Charalambous and Bandler's minimax problem CB2, moved far from the origin."""
    x, y = "(x - 1000)", "(y - 1000)"
    objective = f"max({x}^2 + {y}^4, (2 - {x})^2 + (2 - {y})^2, 2*exp({y} - {x}))"
    outcome = run_spec(build_spec(objective, x=1002, y=1002))
    assert outcome["objective"] == pytest.approx(1.9522245, rel=1e-5)
