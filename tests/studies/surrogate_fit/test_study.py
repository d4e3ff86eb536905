import numpy as np
import pytest

from numeth_cli.errors import RunError, SpecError

UNIT = {"low": 0, "high": 1}
WAVE = {
    "study": "surrogate fit",
    "seed": 1,
    "inputs": {"a": UNIT, "b": UNIT},
    "model": {"expression": {"y": "sin(5*a + 2*b) + b^2"}},
    "design": {"method": "sobol", "runs": 40},
    "test": {"samples": 200},
}
DATA = {"study": "surrogate fit", "data": "runs.csv", "factors": ["a", "b"], "response": "y"}
SWAPPED = WAVE | {"model": {"expression": {"y": "sin(3*a)*sin(3*b)"}}, "symmetry": "(a,b)"}
A, B = np.random.default_rng(0).random((2, 60))


def has_warning(outcome, text):
    return any(text in warning for warning in outcome["warnings"])


def test_the_reported_errors_are_those_of_the_test_table(run_spec, read_records):
    outcome = run_spec(WAVE, report=True)
    test = read_records(outcome, "test.csv")
    errors = test["y_predicted"] - np.sin(5 * test["a"] + 2 * test["b"]) - test["b"] ** 2
    assert outcome["evaluations"] == 40
    assert outcome["test.rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert outcome["test.coverage"] == np.mean(np.abs(errors) <= 1.959964 * test["y_std"])
    assert outcome["test.rmse"] < 0.01 and outcome["jitter"] > 0 and not outcome["warnings"]
    assert len(list((outcome.directory / "figures").iterdir())) == 2


def test_choices_can_be_fixed(run_spec):
    kernel = run_spec(WAVE | {"kernel": "matern32", "warping": True, "anova": False})["kernel"]
    assert (kernel["family"], list(kernel["warping"]), kernel["shares"]) == (
        "matern32",
        ["a", "b"],
        None,
    )


def test_a_power_law_is_fitted_through_its_logarithm(run_spec):
    spec = WAVE | {"model": {"expression": {"y": "(1 + 2*a)^3 * 100^b"}}}
    chosen, plain = run_spec(spec), run_spec(spec | {"log_output": False})
    assert chosen["log_output"] and chosen["test.coverage"] > 0.88
    assert chosen["test.rmse"] < 0.1 * plain["test.rmse"]
    assert not run_spec(WAVE | {"model": {"expression": "1.1 + sin(5*a + 2*b)"}})["log_output"]
    with pytest.raises(RunError, match="has no logarithm"):
        run_spec(WAVE | {"log_output": True})


def test_negative_response_is_fitted_by_sign_reflection(run_spec):
    up, down = (run_spec(WAVE | {"model": {"expression": f"{s}(1 + a)^3 * 9^b"}}) for s in "+-")
    assert down["log_output"] and down["test.coverage"] > 0.88
    assert down["test.rmse"] == pytest.approx(up["test.rmse"], rel=0.1)


def test_oscillation_at_four_points_per_period_is_not_noise(run_spec):
    model = {"expression": {"y": "10*a + sin(80*a)*exp(-2*a)"}}
    design = {"method": "lhs", "runs": 55}
    outcome = run_spec(WAVE | {"inputs": {"a": UNIT}, "model": model, "design": design})
    assert outcome["test.rmse"] < 0.02


def test_noise_std_excludes_interval_inflation(run_spec, write_table):
    noise = np.random.default_rng(1).normal(size=25)
    write_table("runs.csv", a=A[:25], b=B[:25], y=noise)
    assert run_spec(DATA)["noise_std"] == pytest.approx(noise.std(ddof=1), rel=0.1)


def test_pce_variance_excludes_extrapolated_oscillation(run_spec):
    inputs = {name: {"dist": "normal", "mean": 0, "std": 1} for name in "ab"}
    model, design = {"expression": {"y": "cos(3*a) + b"}}, {"method": "lhs", "runs": 100}
    outcome = run_spec(WAVE | {"method": "pce", "inputs": inputs, "model": model, "design": design})
    wave = (1 + np.exp(-18)) / 2 - np.exp(-9)
    assert outcome["variance.value"] == pytest.approx(wave + 1, rel=0.02)
    assert outcome["first.a.value"] == pytest.approx(wave / (wave + 1), abs=0.01)


def test_multiplicative_noise_leaves_the_mean_unbiased(run_spec, write_table, read_records):
    rng = np.random.default_rng(3)
    a, b = rng.random((2, 1200))
    y = np.exp(3 * a + b + 0.5 * rng.normal(size=1200) - 0.5**2 / 2)
    write_table("runs.csv", a=a[:600], b=b[:600], y=y[:600])
    write_table("test.csv", a=a[600:], b=b[600:], y=y[600:])
    outcome = run_spec(DATA | {"test": {"data": "test.csv"}})
    ratios = read_records(outcome, "test.csv")["y_predicted"] / np.exp(3 * a + b)[600:]
    assert ratios.mean() == pytest.approx(1, abs=0.06) and outcome["test.coverage"] > 0.93


def test_several_outputs_of_very_different_scales(run_spec):
    inputs = {"a": {"low": 1e-6, "high": 2e-6}, "b": {"low": 1, "high": 1e4, "scale": "log"}}
    model = {"expression": {"small": "a*log(b)", "large": "1e12*b^0.1", "fixed": "3 + 0*a"}}
    outcome = run_spec(WAVE | {"inputs": inputs, "model": model}, report=True)
    assert outcome["responses.small.test.rmse"] < 1e-9
    assert outcome["responses.large.test.rmse"] < 1e8
    assert outcome["responses.fixed.test.rmse"] == 0
    assert outcome["responses.fixed.test.coverage"] == 1
    assert has_warning(outcome, "fixed is the same at every training point")


@pytest.mark.parametrize("method", ["gaussian_process", "pce"])
def test_labels_and_a_factor_that_never_varies(run_spec, write_table, method):
    metal = np.array(["steel", "brass", "tin"] * 20)
    y = A**2 + (metal == "brass") - 3 * (metal == "tin") * A
    write_table("runs.csv", a=A[:45], b=np.ones(45), metal=metal[:45], y=y[:45])
    write_table("test.csv", A=A[45:], b=np.ones(15), metal=metal[45:], Y=y[45:])
    spec = {"factors": ["a", "b", "metal"], "method": method, "test": {"data": "test.csv"}}
    assert run_spec(DATA | spec)["test.rmse"] < 1e-3


def test_training_rows_in_a_test_table_are_left_out(run_spec, write_table):
    write_table("runs.csv", a=A[:40], b=B[:40], y=(A * B)[:40])
    write_table("test.csv", a=A[30:], b=B[30:], y=(A * B)[30:])
    outcome = run_spec(DATA | {"test": {"data": "test.csv"}})
    assert outcome["test.points"] == 20 and has_warning(outcome, "10 of 30 test points")


def test_poor_surrogate_gives_warning(run_spec, write_table):
    write_table("runs.csv", a=A, b=B, y=np.random.default_rng(1).normal(size=60))
    outcome = run_spec(DATA)
    assert outcome["cross_validation.rmse"] > 0.7 and has_warning(outcome, "is poor")


def test_interpolating_replicates_that_differ_is_reported(run_spec, write_table):
    write_table(
        "runs.csv", a=np.tile(A[:20], 2), b=np.tile(B[:20], 2), y=np.append(A[:20], A[:20] + 0.1)
    )
    assert has_warning(run_spec(DATA | {"noise": False}), "Remove `noise: false`")


def test_failed_runs_are_left_out(run_spec):
    model = {"expression": {"y": "a + 0*sqrt(b - 0.2)"}}
    outcome = run_spec(WAVE | {"model": model, "execution": {"on_failure": "skip"}})
    assert 30 <= outcome["rows"] <= 34 and outcome["test.rmse"] < 1e-4


def test_pce_uses_input_distributions(run_spec):
    inputs = {"a": {"dist": "normal", "mean": 1, "std": 2}, "b": {"dist": "exponential", "mean": 1}}
    spec = WAVE | {"method": "pce", "inputs": inputs, "model": {"expression": {"y": "a*b"}}}
    outcome = run_spec(spec, report=True)
    assert outcome["variance.value"] == pytest.approx(9)
    assert outcome["first.a.value"] == pytest.approx(4 / 9)
    assert outcome["second.a*b.value"] == pytest.approx(4 / 9)
    dependent = run_spec(spec | {"correlation": {"pearson": [["a", "b", 0.5]]}})
    assert "variance" not in dependent["responses.y"] and has_warning(
        dependent, "depend on each other"
    )


@pytest.mark.parametrize(
    ("low_fidelity", "used"), [("sin(14*a*b)", True), ("cos(9*a - 4*b)", False)]
)
def test_low_fidelity_model_reduces_error_or_is_ignored(run_spec, low_fidelity, used):
    spec = WAVE | {"model": {"expression": {"y": "2*sin(14*a*b) + a"}}}
    single_fidelity_rmse = run_spec(spec)["test.rmse"]
    outcome = run_spec(spec | {"low_fidelity": {"model": {"expression": {"z": low_fidelity}}}})
    assert outcome["low_fidelity.used"] == used and outcome["evaluations"] == 40
    assert outcome["single_fidelity.test.rmse"] == single_fidelity_rmse
    assert outcome["test.rmse"] <= (0.05 if used else 1) * single_fidelity_rmse


def test_low_fidelity_may_be_the_model_with_other_constants(run_spec):
    spec = WAVE | {"model": {"expression": {"y": "sin(14*a*b) + a/cells"}}}
    spec |= {"inputs": WAVE["inputs"] | {"cells": 100}}
    outcome = run_spec(spec | {"low_fidelity": {"inputs": {"cells": 2}}})
    assert outcome["low_fidelity.used"] and outcome["evaluations"] == 40
    assert outcome["test.rmse"] < 0.1 * outcome["single_fidelity.test.rmse"]
    with pytest.raises(SpecError, match="is not a constant"):
        run_spec(spec | {"low_fidelity": {"inputs": {"a": 2}}})


def test_colocated_low_fidelity_runs_do_not_bias_errors(run_spec, write_table):
    a, b = np.random.default_rng(2).random((2, 400))
    low_fidelity = np.sin(9 * a * b)
    write_table("runs.csv", a=a[:25], b=b[:25], y=2 * low_fidelity[:25])
    write_table("low_fidelity.csv", a=a[:35], b=b[:35], y=low_fidelity[:35])
    write_table("test.csv", a=a[35:], b=b[35:], y=2 * low_fidelity[35:])
    outcome = run_spec(
        DATA | {"low_fidelity": {"data": "low_fidelity.csv"}, "test": {"data": "test.csv"}}
    )
    assert outcome["cross_validation.rmse"] > 0.1 * outcome["test.rmse"]
    assert outcome["test.coverage"] > 0.85


def test_permuted_duplicates_are_not_evaluated(run_spec):
    outcome = run_spec(SWAPPED | {"design": {"method": "full_factorial", "levels": 7}})
    assert outcome["evaluations"] == 7 * 8 / 2
    assert outcome["symmetry"] == {"order": 2, "consistent": True}


def test_symmetry_permutes_categorical_inputs_jointly(run_spec):
    kinds = {"levels": ["p", "q"]}
    formula = "where(k == 'p', a, a^2) + where(m == 'p', b, b^2)"
    spec = {"inputs": {"a": UNIT, "k": kinds, "b": UNIT, "m": kinds}, "symmetry": ["(a,b)(k,m)"]}
    assert run_spec(WAVE | spec | {"model": {"expression": {"y": formula}}})["test.rmse"] < 1e-3


def test_data_that_break_the_symmetry_are_reported(run_spec, write_table):
    write_table("runs.csv", a=A, b=B, y=A * B + 0.05 * A)
    outcome = run_spec(DATA | {"symmetry": ["(a", "b)"]})
    assert not outcome["symmetry.consistent"] and has_warning(outcome, "contradict the symmetry")
    write_table("runs.csv", a=[*A, B[0]], b=[*B, A[0]], y=[*A * B, 5])
    assert has_warning(run_spec(DATA | {"symmetry": "(a,b)"}), "rows 2 and 62 are permuted copies")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "pce", "kernel": "matern52"}, "kernel: does not apply"),
        ({"test": {}}, "either `samples` or `data`"),
        ({"design": {"method": "sobol", "runs": 2}}, "needs 3 different points"),
        ({"design": {"method": "sobol", "runs": 20000}}, "limit of 10,000"),
        ({"symmetry": "(a,c)"}, "'c' cannot be permuted"),
        ({"symmetry": "(a)(b)"}, "moves nothing"),
        ({"symmetry": "(a,b)", "inputs": {"a": UNIT, "b": {"low": 0, "high": 2}}}, "ranges differ"),
        (
            {
                "inputs": dict.fromkeys("abcdefg", UNIT),
                "symmetry": ["(a,b)", "(a,b,c,d,e,f,g)"],
            },
            "more than 720 elements",
        ),
        ({"low_fidelity": {"model": {"expression": {"p": "a", "q": "b"}}}}, "no output 'y'"),
    ],
)
def test_invalid_specs_are_rejected(run_spec, change, message):
    with pytest.raises(SpecError, match=message):
        run_spec(WAVE | change)


def test_invalid_specs_are_rejected_with_a_table(run_spec, write_table):
    write_table("runs.csv", a=A, b=100 * B, y=A * B)
    with pytest.raises(SpecError, match="ranges differ"):
        run_spec(DATA | {"symmetry": "(a,b)"})
    with pytest.raises(SpecError, match="needs a `model`"):
        run_spec(DATA | {"test": {"samples": 10}})
    with pytest.raises(SpecError, match="every test point is a training point"):
        run_spec(DATA | {"test": {"data": "runs.csv"}})


@pytest.mark.parametrize("method", ["gaussian_process", "pce"])
def test_uncertainty_is_inflated_between_sweep_levels(run_spec, write_table, read_records, method):
    a, b = np.repeat([0, 0.5, 1], 20), np.tile(np.linspace(0, 1, 20), 3)
    data = write_table("sweeps.csv", a=a, b=b, y=np.sin(4 * a) + b**2)
    fit = run_spec(
        {"study": "surrogate fit", "method": method, "data": data}
        | {"factors": ["a", "b"], "response": "y"}
    )
    assert list(fit["between_levels"]) == ["a"]
    assert "only at the 3 values of a" in (fit.directory / "summary.md").read_text()
    new = np.array([0.25, 0.5, 0.75])
    points = write_table("points.csv", a=new, b=np.full(3, 0.4))
    spec = {"study": "surrogate predict", "surrogate": str(fit.directory), "points": points}
    actual = read_records(run_spec(spec), "predictions.csv")
    assert (np.abs(actual["y"] - np.sin(4 * new) - 0.16) < 2 * actual["y_std"]).all()
    assert actual["y_std"][1] < 1e-4


def test_two_level_design_interval_covers_mean_of_square(run_spec):
    spec = {
        "study": "surrogate fit",
        "method": "pce",
        "inputs": {"x": {"low": 0, "high": 1, "size": 4}},
        "model": {"expression": {"y": "sum(x^2)"}},
        "design": {"method": "full_factorial", "levels": 2},
    }
    mean = run_spec(spec)["mean"]
    assert mean["low"] < 4 / 3 < mean["high"]


def test_outlier_row_is_named(run_spec, write_table):
    a, b = np.random.default_rng(0).random((2, 50))
    y = np.sin(4 * a) + b**2
    y[5] = -999
    data = write_table("runs.csv", a=a, b=b, y=y)
    spec = {"study": "surrogate fit", "data": data, "factors": ["a", "b"], "response": "y"}
    assert "Row 7 has y = -999" in " ".join(run_spec(spec)["warnings"])


def test_pce_of_lognormal_inputs(run_spec):
    spec = {
        "study": "surrogate fit",
        "method": "pce",
        "seed": 1,
        "inputs": {name: {"dist": "lognormal", "mean": 1, "std": 0.3} for name in "ab"},
        "model": {"expression": {"y": "log(a*b)"}},
        "design": {"method": "sobol", "runs": 32},
    }
    assert run_spec(spec)["variance"]["value"] == pytest.approx(2 * np.log(1.09), rel=1e-4)


def test_pce_finds_many_small_main_effects(run_spec):
    spec = {
        "study": "surrogate fit",
        "method": "pce",
        "seed": 1,
        "inputs": {"x": {"low": 0, "high": 1, "size": 50}},
        "model": {"expression": {"y": "sum(x^2) + x[0]*x[1]"}},
        "design": {"method": "sobol", "runs": 300},
    }
    # Each square has the variance 4/45, and the product 7/144 and a covariance of 1/24 with two.
    assert run_spec(spec)["variance"]["value"] == pytest.approx(200 / 45 + 7 / 144 + 1 / 6, 0.02)


def test_an_asymmetry_without_a_trend_is_reported(run_spec):
    spec = {
        "study": "surrogate fit",
        "seed": 1,
        "inputs": {name: {"low": 0, "high": 1} for name in "abc"},
        "model": {"expression": {"y": "sin(3*a)*sin(3*b)*sin(3*c) + 0.1*sin(14*a)"}},
        "symmetry": ["(a,b)", "(a,b,c)"],
        "design": {"method": "sobol", "runs": 100},
    }
    assert not run_spec(spec)["symmetry.consistent"]


def test_a_default_hypercube_in_two_factors_does_not_hide_the_error(run_spec):
    model = {"expression": {"y": "(15*b - 29*a^2 + 43*a - 17)^2 + 10*cos(15*a)"}}
    design = {"method": "lhs", "runs": 60}
    outcome = run_spec(WAVE | {"model": model, "design": design})
    assert outcome["test.rmse"] < 5 * outcome["cross_validation.rmse"]
    assert outcome["test.coverage"] > 0.88
