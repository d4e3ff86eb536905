import json
from math import exp, log, pi, sqrt
from statistics import NormalDist

import numpy as np
import pytest

from numeth_cli.algorithms.optimization.stochastic.statistics import (
    ALL_GROUPS,
    GroupedWeightedSample,
    estimate_jackknife,
    estimate_smoothed_quantile,
)
from numeth_cli.algorithms.optimization.stochastic.subsampling import select_subsample
from numeth_cli.errors import RunError

NORMAL = NormalDist()


def build_design_spec(objective, z, constraints=(), start=3):
    inputs = {"d": {"low": 0.1, "high": 30, "start": start}, "z": z}
    spec = {"study": "opt minimize", "seed": 1, "inputs": inputs, "variables": ["d"]}
    return spec | {"objective": objective, "constraints": list(constraints)}


def build_normal_input(mean, std):
    return {"dist": "normal", "mean": mean, "std": std}


@pytest.mark.parametrize(
    ("objective", "z", "best"),
    [
        ("mean((d - 2)^2 + d*z) + 2*std(d*z)", build_normal_input(0, 0.5), 1.5),
        ("quantile((d - 2)^2 + d*z, 0.9)", {"low": -1, "high": 1}, 1.6),
        ("-prob(abs(d - z) < 1)", build_normal_input(2, 1), 2),
        ("mean(d - 5*min(d, z))", build_normal_input(10, 2), 10 + 2 * NORMAL.inv_cdf(0.8)),
        ("mean((z - 2)^2)", build_normal_input("d", "0.2*d"), 2 / 1.04),
    ],
)
def test_each_statistic_leads_to_the_exact_optimum(run_spec, objective, z, best):
    assert run_spec(build_design_spec(objective, z))["optimum.d"] == pytest.approx(best, rel=5e-3)


@pytest.mark.parametrize("start", [1, 29])
@pytest.mark.parametrize("limit", ["prob(z > d) <= 0.01", "0.99 <= prob(not z > d and z > -50)"])
def test_chance_constraint_converges_from_zero_gradient_start(run_spec, limit, start):
    outcome = run_spec(build_design_spec("d", build_normal_input(10, 2), [limit], start))
    beta = NORMAL.inv_cdf(0.99)
    assert outcome["optimum.d"] == pytest.approx(10 + 2 * beta, abs=0.02)
    assert outcome["constraints.0.multiplier"] == pytest.approx(2 / NORMAL.pdf(beta), rel=0.1)
    assert outcome["check.constraints.0.verdict"] == "at_limit"


def test_validation_uses_independent_sample_and_covers_exact_value(run_spec):
    spec = build_design_spec("mean((d - z)^2)", build_normal_input(2, 1)) | {
        "samples": 64,
        "sampler": "random",
    }
    covered = 0
    for seed in range(40):
        outcome = run_spec(spec | {"seed": seed})
        estimate = outcome["check.objectives.0"]
        covered += estimate["low"] <= 1 + (outcome["optimum.d"] - 2) ** 2 <= estimate["high"]
    assert covered >= 34


def test_two_variables_under_three_chance_constraints(run_spec):
    outcome = run_spec("""
        study: opt minimize
        seed: 1
        inputs:
          a: {low: 0, high: 10, start: 5}
          b: {low: 0, high: 10, start: 5}
          x: {dist: normal, mean: a, std: 0.3}
          y: {dist: normal, mean: b, std: 0.3}
        variables: [a, b]
        samples: 32768
        objective: a + b
        constraints:
          - prob(x^2*y/20 < 1) <= 0.00135
          - prob((x + y - 5)^2/30 + (x - y - 12)^2/120 < 1) <= 0.00135
          - prob(80/(x^2 + 8*y + 5) < 1) <= 0.00135
    """)
    assert outcome["objective"] == pytest.approx(6.726, abs=0.02)  # Youn and Choi's problem
    assert [state["active"] for state in outcome["constraints"]] == [True, True, False]


def build_expensive_spec(write, formula, limit=0.05):
    write("model.py", f"def f(d, z):\n    return {formula}\n")
    z = {"dist": "lognormal", "log_mean": 2, "log_std": 0.2}
    return build_design_spec("d", z, [f"prob(y > 1) <= {limit}"], 20) | {
        "model": {"python": "model.py:f"}
    }


def test_expensive_model_meets_rare_limit_in_under_1_over_p_evaluations(run_spec, write):
    outcome = run_spec(build_expensive_spec(write, "z/d", 2e-4), workers=1)
    assert outcome["optimum.d"] == pytest.approx(exp(2 - 0.2 * NORMAL.inv_cdf(2e-4)), rel=5e-3)
    assert outcome["evaluations"] < 1 / 2e-4


@pytest.mark.parametrize("seed", range(3))
def test_validation_corrects_polynomial_bias_in_the_tail(run_spec, write, seed):
    spec = build_expensive_spec(write, "(z + 0.8*(z > 9.8))/d") | {"seed": seed}
    outcome = run_spec(spec, workers=1)
    exact = exp(2 + 0.2 * NORMAL.inv_cdf(0.95)) + 0.8
    assert outcome["estimator"] == "polynomial"
    assert outcome["optimum.d"] == pytest.approx(exact, abs=3 * outcome["objective_std_error"])
    assert outcome["objective_std_error"] < 0.015 * exact


def test_validation_detects_discontinuity_missed_by_polynomial(run_spec, write):
    spec = build_expensive_spec(write, "(z + 20*(9.5 < z < 10.5) + 0.01)/d") | {"samples": 256}
    assert run_spec(spec, workers=1)["optimum.d"] > 29


def test_inaccurate_polynomial_falls_back_to_sampling(run_spec, write):
    write("model.py", "def f(d, z):\n    return d - 5*min(d, z)\n")
    spec = build_design_spec("mean(y)", build_normal_input(10, 2), start=12) | {
        "model": {"python": "model.py:f"}
    }
    outcome = run_spec(spec | {"samples": 128}, workers=1)
    assert outcome["estimator"] == "sample"
    assert outcome["optimum.d"] == pytest.approx(10 + 2 * NORMAL.inv_cdf(0.8), abs=0.08)


def test_the_sample_grows_for_a_rare_event_in_the_objective(run_spec):
    # The optimum has 300 φ(β)/2 = 1, where the event happens twice in a thousand.
    outcome = run_spec(
        build_design_spec("d + 300*prob(z > d)", build_normal_input(10, 2), start=20)
    )
    beta = sqrt(2 * log(150 / sqrt(2 * pi)))
    assert outcome["optimum.d"] == pytest.approx(10 + 2 * beta, abs=0.04)


@pytest.mark.parametrize("event", ["z > d", "z >= d"])
def test_optimum_is_feasible_at_discrete_input_discontinuity(run_spec, event):
    z = {"dist": "discrete", "values": [1, 2, 3, 4], "probabilities": [0.5, 0.3, 0.17, 0.03]}
    assert (
        3 <= run_spec(build_design_spec("d", z, [f"prob({event}) <= 0.05"], 8))["optimum.d"] < 3.001
    )


def test_a_union_of_events_in_very_different_units_is_smooth(run_spec):
    spec = build_design_spec(
        "d", build_normal_input(10, 2), ["prob(1e6*(z - d) > 0 or w > d) <= 0.02"], 20
    )
    spec["inputs"]["w"] = build_normal_input(10, 2)
    outcome = run_spec(spec)
    assert outcome["optimum.d"] == pytest.approx(10 + 2 * NORMAL.inv_cdf(sqrt(0.98)), abs=0.03)
    exact_multiplier = 1 / (sqrt(0.98) * NORMAL.pdf(NORMAL.inv_cdf(sqrt(0.98))))
    assert outcome["constraints.0.multiplier"] == pytest.approx(exact_multiplier, rel=0.15)


def test_the_optimum_is_within_its_stated_error(run_spec):
    spec = build_design_spec("d", build_normal_input(10, 2), ["prob(z > d) <= 0.05"]) | {
        "sampler": "random"
    }
    outcomes = [run_spec(spec | {"seed": seed}) for seed in range(15)]
    exact = 10 + 2 * NORMAL.inv_cdf(0.95)
    scores = [(o["objective"] - exact) / o["objective_std_error"] for o in outcomes]
    assert 0.5 < sqrt(np.mean(np.square(scores))) < 1.5


def test_subsample_correction_is_unbiased_for_uninformative_predictor():
    rng = np.random.default_rng(0)
    z, unrelated = rng.standard_normal((2, 2**14))
    probabilities = []
    for _ in range(100):
        rows, weights = select_subsample(z**2, [(unrelated, 0.01)], 0.01, 500, rng)
        sample = GroupedWeightedSample.from_difference_estimator(
            1.0 * (unrelated > 2.3), rows, weights, 1.0 * (z[rows] > 2)
        )
        probabilities.append(sample.compute_power_sums(ALL_GROUPS).mean)
    assert np.mean(probabilities) == pytest.approx(np.mean(z > 2), abs=0.3 * np.std(probabilities))
    assert np.std(probabilities) < 0.005


def test_undefined_draws_are_not_silently_dropped(run_spec):
    with pytest.raises(RunError, match="undefined on"):
        run_spec(build_design_spec("mean((d - sqrt(z))^2)", build_normal_input(2, 1)))


def test_an_unreachable_reliability_is_infeasible(run_spec, tmp_path):
    with pytest.raises(RunError, match="no feasible point"):
        run_spec(build_design_spec("d", build_normal_input(29, 2), ["prob(z > d) <= 0.05"]))
    result = json.loads(next(tmp_path.glob("runs/*/result.json")).read_text())
    assert result["max_violation"] == pytest.approx(NORMAL.cdf(-0.5) - 0.05, abs=2e-3)


def test_smoothing_moves_a_quantile_by_far_less_than_its_error():
    n, level = 4096, 0.99
    exact = np.array([NORMAL.inv_cdf((i + 0.5) / n) for i in range(n)])
    error = sqrt(level * (1 - level) / n) / NORMAL.pdf(NORMAL.inv_cdf(level))
    assert abs(estimate_smoothed_quantile(exact, level) - NORMAL.inv_cdf(level)) < 0.15 * error


def test_the_jackknife_of_a_mean_is_the_error_of_its_block_means():
    y = np.random.default_rng(0).random(160)
    sample = GroupedWeightedSample.from_values(y)
    _, error = estimate_jackknife(lambda mask: np.array([sample.compute_power_sums(mask).mean]))
    assert error == pytest.approx(y.reshape(16, 10).mean(axis=1).std(ddof=1) / 4)
