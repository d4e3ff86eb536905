"""Curves in `mc run`, `mc sensitivity` and the surrogates, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.sampling import curve_statistics
from numeth_cli.algorithms.surrogates.multi_output import MultiOutputKriging

T = np.linspace(0, 1, 41) ** 2
NORMAL = {"dist": "normal", "mean": 0, "std": 1}
LINE = {
    "seed": 1,
    "inputs": {"a": NORMAL, "b": NORMAL, "t": "linspace(0, 1, 41)^2"},
    "model": {"expression": {"y": "1 + a + b*t"}, "axes": {"y": "t"}},
}
DECAY = {
    "seed": 1,
    "inputs": {"a": {"low": 1, "high": 3}, "k": {"low": 1, "high": 2}, "t": "linspace(1, 2, 41)"},
    "model": {"expression": {"y": "a*exp(-k*t)"}, "axes": {"y": "t"}},
}
DECAY_AXIS = np.linspace(1, 2, 41)
DECAY_MEAN = 2 * (np.exp(-DECAY_AXIS) - np.exp(-2 * DECAY_AXIS)) / DECAY_AXIS


def read_table(outcome, name):
    return np.genfromtxt(outcome.directory / name, delimiter=",", names=True, encoding="utf-8-sig")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sampler": "sobol"},
        {"sampler": "stratified", "strata": {"a": 10}},
        {"importance": {"proposal": {"a": NORMAL | {"mean": 0.5, "std": 1.5}}}},
    ],
)
def test_bands_are_within_their_errors(run_spec, monkeypatch, options):
    monkeypatch.setattr(curve_statistics, "_BUFFER_VALUES", 2**16)  # so that it fills repeatedly
    outcome = run_spec(LINE | {"study": "mc run", "samples": 40_000} | options)
    assert outcome["outputs"] == {}
    std, table = np.hypot(1, T), read_table(outcome, "curve.csv")
    expected = {"mean": 1, "std": std, "5": 1 + stats.norm.ppf(0.05) * std, "50": 1}
    for name, values in expected.items():
        errors = table[f"y_{name}_std_error"]
        assert (np.abs(table[f"y_{name}"] - values) < 4 * errors).all()
        assert errors.max() < 0.03
    np.testing.assert_array_equal(outcome["curves.y.quantiles.0"], table["y_5"])


@pytest.mark.parametrize(("method", "samples"), [("sobol", 1024), ("pce", 30), ("local", None)])
def test_generalised_indices_weight_the_axis(run_spec, method, samples):
    outcome = run_spec(LINE | {"study": "mc sensitivity", "method": method, "samples": samples})
    kind = "share" if method == "local" else "total"
    assert outcome[f"curves.y.{kind}.a.value"] == pytest.approx(0.75, abs=0.01)
    np.testing.assert_allclose(outcome[f"curves.y.along_axis.{kind}.a"], 1 / (1 + T**2), atol=0.01)


def test_generalised_indices_include_the_variance_beyond_the_leading_modes(run_spec):
    """A front at `a` has the variance t(1 - t), of mean 1/6, in slowly decaying modes."""
    inputs = {"a": {"low": 0, "high": 1}, "b": NORMAL, "t": "linspace(0, 1, 401)"}
    model = {"expression": {"y": "(t > a) + b/sqrt(6)"}, "axes": {"y": "t"}}
    spec = {"study": "mc sensitivity", "seed": 1, "samples": 2048, "inputs": inputs, "model": model}
    assert run_spec(spec)["curves.y.variance.value"] == pytest.approx(1 / 3, rel=0.004)


@pytest.mark.parametrize("method", ["gaussian_process", "pce"])
def test_surrogate_serves_predict_and_model(run_spec, write, method):
    design = {"design": {"method": "sobol", "runs": 32}, "test": {"samples": 50}}
    fit = run_spec(DECAY | design | {"study": "surrogate fit", "method": method})
    assert fit["curves.y.test.rmse"] < 1e-3
    assert fit["curves.y.test.coverage"] > 0.8
    write("points.csv", "a,k\n2,1.5\n")
    predict = {
        "study": "surrogate predict",
        "surrogate": str(fit.directory),
        "points": "points.csv",
    }
    expected = 2 * np.exp(-1.5 * DECAY_AXIS)
    np.testing.assert_allclose(run_spec(predict)["curves.y.value.0"], expected, atol=1e-3)
    model = {"surrogate": str(fit.directory), "derived": {"end": "value_at(y, t, 2)"}}
    inputs = {name: DECAY["inputs"][name] for name in ("a", "k")}
    outcome = run_spec(DECAY | {"study": "mc run", "model": model, "inputs": inputs})
    np.testing.assert_allclose(outcome["curves.y.mean"], DECAY_MEAN, rtol=0.03)
    assert outcome["outputs.end.mean.value"] == pytest.approx(outcome["curves.y.mean.40"])
    assert 0 < outcome["curves.y.error_sources.surrogate"] < 1e-2


def test_truncation_is_in_the_surrogates_error(run_spec):
    """Twelve runs cannot span a moving front, though they leave no residual of their own."""
    inputs = {"a": {"low": 0, "high": 1}, "t": "linspace(0, 1, 101)"}
    model = {"expression": {"y": "tanh(50*(t - a))"}, "axes": {"y": "t"}}
    design = {"design": {"method": "lhs", "runs": 12}, "test": {"samples": 100}}
    fit = run_spec({"study": "surrogate fit", "seed": 1, "inputs": inputs, "model": model} | design)
    assert fit["curves.y.truncation_rmse"] > 0.3 * fit["curves.y.test.rmse"]
    assert fit["curves.y.test.coverage"] > 0.9


def test_budgeted_bands(run_spec):
    outcome = run_spec(DECAY | {"study": "mc run", "max_evaluations": 14})
    errors = np.abs(outcome["curves.y.mean"] - DECAY_MEAN)
    assert (errors < 4 * np.array(outcome["curves.y.mean_std_error"])).all()
    assert errors.max() < 5e-3


def test_active_learning_of_a_curve_and_a_scalar(run_spec):
    model = DECAY["model"] | {"derived": {"area": "integral(y, t)"}}
    spec = {"study": "surrogate active", "model": model, "iterations": 2, "batch": 4}
    outcome = run_spec(DECAY | spec | {"candidates": 200, "test": {"samples": 20}})
    first, *_, last = outcome["history"]
    assert last["test_rmse_y"] == outcome["curves.y.test.rmse"] < first["test_rmse_y"] / 2
    model = {"surrogate": str(outcome.directory)}
    inputs = {"a": 2, "k": {"low": 1, "high": 2}}
    sampled = run_spec(
        {
            "study": "mc run",
            "seed": 1,
            "inputs": inputs,
            "model": model,
            "samples": 1024,
            "sampler": "sobol",
        }
    )
    np.testing.assert_allclose(sampled["curves.y.mean"], DECAY_MEAN, atol=3e-3)


def test_a_constant_point_of_an_emulated_curve_does_not_vary():
    """Otherwise its sensitivity indices would be shares of round-off."""
    x, t = np.linspace(0, 1, 8)[:, None], np.linspace(0, 1, 20)
    kriging = MultiOutputKriging((Factor("a", 0, 1),), [t.size]).fit(x, np.sin(3 * x * t))
    mean, std = kriging.predict(x[:-1] + 0.05)
    assert not mean[0].any() and not std[0].any()
    np.testing.assert_allclose(mean[-1], np.sin(3 * (x[:-1, 0] + 0.05)), atol=0.02)
