import numpy as np
import pytest
from scipy import stats

from numeth_cli.errors import RunError, SpecError

X = np.linspace(0, 4, 9)
Y = 1 + 0.5 * X + 0.3 * np.random.default_rng(2).standard_normal(X.size)
LINEAR_SPEC = """
study: bayes calibrate
seed: 1
data: data.csv
inputs:
  a: {dist: normal, mean: 0, std: 2}
  b: {dist: normal, mean: 0, std: 2}
model: {expression: {y: a + b*x}}
observations: {y: {std: 0.3}}
"""
CONSTANT_SPEC = LINEAR_SPEC.replace("  b: {dist: normal, mean: 0, std: 2}\n", "").replace(
    "a + b*x", "a"
)


@pytest.fixture(autouse=True)
def data(write):
    write("data.csv", "x,y\n" + "".join(f"{x},{y}\n" for x, y in zip(X, Y, strict=True)))


def compute_exact_posterior(terms, std=0.3):
    """Posterior mean, covariance and log evidence of a polynomial with N(0, 2²) coefficients."""
    a = np.vander(X, terms, increasing=True)
    covariance = np.linalg.inv(a.T @ a / std**2 + np.eye(terms) / 4)
    evidence = stats.multivariate_normal(cov=4 * a @ a.T + std**2 * np.eye(X.size)).logpdf(Y)
    return covariance @ a.T @ Y / std**2, covariance, evidence


@pytest.mark.parametrize("method", ["smc", "laplace"])
def test_a_line_matches_its_closed_form(run_spec, method):
    predict = "predict: {at: {x: 6}, probabilities: {high: y > 4}}"
    result = run_spec(f"{LINEAR_SPEC}method: {method}\n{predict}", report=method == "smc")
    mean, covariance, evidence = compute_exact_posterior(2)
    b = stats.norm(mean[1], covariance[1, 1] ** 0.5)
    expected = {"mean": b.mean(), "std": b.std(), "low": b.ppf(0.025), "high": b.ppf(0.975)}
    assert {key: result[f"parameters.b.{key}"] for key in expected} == pytest.approx(
        expected, abs=0.005
    )
    assert result["parameters.b.most_probable"] == pytest.approx(mean[1], abs=1e-5)
    assert result["log_evidence.value"] == pytest.approx(evidence, abs=0.01)
    gain = (
        np.trace(covariance) / 4 + mean @ mean / 4 - 2 - np.log(np.linalg.det(covariance / 4))
    ) / 2
    assert result["information_gain"] == pytest.approx(gain, abs=0.03)
    y = stats.norm(mean @ [1, 6], np.sqrt([1, 6] @ covariance @ [1, 6] + 0.09))
    assert result["predictions.0.y.std"] == pytest.approx(y.std(), rel=0.02)
    assert result["predictions.0.probabilities.high.value"] == pytest.approx(y.sf(4), abs=0.015)
    assert result["warnings"] == []


def test_an_estimated_error_matches_quadrature(run_spec):
    spec = LINEAR_SPEC.replace("std: 0.3", "std: s").replace(
        "inputs:", "inputs:\n  s: {low: 0.05, high: 3}"
    )
    grid = np.linspace(0.05, 3, 600)
    density = np.exp([compute_exact_posterior(2, s)[2] for s in grid])
    result = run_spec(spec)
    assert result["parameters.s.mean"] == pytest.approx(grid @ density / density.sum(), rel=0.01)
    assert result["log_evidence.value"] == pytest.approx(np.log(density.mean()), abs=0.02)


def test_measurement_noise_informs_the_fit_but_not_the_prediction(run_spec):
    result = run_spec(
        CONSTANT_SPEC.replace("std: 0.3", "std: 0.6, noise: 0.8") + "predict: {at: {}}"
    )
    _, covariance, evidence = compute_exact_posterior(1, std=1.0)
    assert result["log_evidence.value"] == pytest.approx(evidence, abs=0.01)
    assert result["predictions.0.y.std"] == pytest.approx(
        np.sqrt(covariance[0, 0] + 0.36), rel=0.02
    )


def test_posterior_input_preserves_dependence(run_spec):
    run = run_spec(LINEAR_SPEC).directory.as_posix()
    inputs = {name: {"from": run} for name in "ab"}
    model = {"expression": {"y": "a + 2*b"}}
    result = run_spec({"study": "mc run", "seed": 1, "inputs": inputs, "model": model})
    variance = [1, 2] @ compute_exact_posterior(2)[1] @ [1, 2]
    assert result["outputs.y.variance.value"] == pytest.approx(variance, rel=0.08)


def test_labels_get_posterior_probabilities(run_spec):
    spec = LINEAR_SPEC.replace("std: 0.3", "std: 1").replace(
        "a + b*x", "\"a + where(form == 'line', b*x, 0)\""
    )
    result = run_spec(
        spec.replace("inputs:", "inputs:\n  form: {levels: [level, line]}") + "samples: 5000"
    )
    odds = np.exp(compute_exact_posterior(2, 1.0)[2] - compute_exact_posterior(1, 1.0)[2])
    assert result["parameters.form.probabilities.line"] == pytest.approx(
        odds / (1 + odds), abs=0.03
    )


def build_laplace_spec(write, x, y, formula, std, low, high):
    write("data.csv", "x,y\n" + "".join(f"{a},{b}\n" for a, b in zip(x, y, strict=True)))
    return {
        "study": "bayes calibrate",
        "seed": 1,
        "method": "laplace",
        "data": "data.csv",
        "inputs": {"a": {"low": low, "high": high}},
        "model": {"expression": {"y": formula}},
        "observations": {"y": {"std": std}},
    }


def test_smc_replaces_laplace_at_a_kink(run_spec, write):
    result = run_spec(build_laplace_spec(write, X, -np.ones(X.size), "abs(a - 1)", 1, -3, 3))
    a = np.linspace(-3, 3, 6001)
    density = np.exp(-X.size * (1 + abs(a - 1)) ** 2 / 2)
    expected_std = np.sqrt(density @ (a - 1) ** 2 / density.sum())
    assert result["parameters.a.std"] == pytest.approx(expected_std, rel=0.03)
    assert result["method"] == "smc"


def test_laplace_fails_at_a_kink_of_an_expensive_model(run_spec, write):
    write("kink.py", "def f(a):\n    return {'y': abs(a - 1)}\n")
    spec = build_laplace_spec(write, X, -np.ones(X.size), "", 1, -3, 3)
    with pytest.raises(RunError, match="far from Gaussian"):
        run_spec(spec | {"model": {"python": "kink.py:f"}})


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_laplace_finds_the_frequency_of_a_sine(run_spec, write, seed):
    x = np.random.default_rng(0).uniform(0, 30, 40)
    spec = build_laplace_spec(write, x, np.sin(43 * x), "sin(a*x)", 0.3, 0, 60)
    assert run_spec(spec | {"seed": seed})["parameters.a.mean"] == pytest.approx(43, abs=0.01)


def test_laplace_fails_if_its_mode_does_not_fit_the_data(run_spec):
    with pytest.raises(RunError, match="may be only a local one"):
        run_spec(CONSTANT_SPEC.replace("std: 0.3", "std: 0.05") + "method: laplace")


def test_diffuse_prior_gives_no_warning(run_spec):
    spec = LINEAR_SPEC.replace("a: {dist: normal, mean: 0, std: 2}", "a: {low: 0, high: 1e5}")
    assert run_spec(f"{spec}samples: 2000")["warnings"] == []


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            CONSTANT_SPEC.replace("dist: normal, mean: 0, std: 2", "low: -999, high: 1"),
            "against its bound",
        ),
        (CONSTANT_SPEC.replace("std: 0.3", "std: 0.05"), "does not fit the data"),
        (LINEAR_SPEC.replace("a + b*x", "a + b^2*x"), "separate modes in b"),
        (LINEAR_SPEC.replace("a + b*x", "a + sqrt(b)*x"), "returned NaN"),
        (LINEAR_SPEC.replace("a + b*x", "1 + a*b*x") + "method: laplace", "far from Gaussian"),
        (CONSTANT_SPEC.replace("mean: 0, std: 2", "mean: 0, std: 0.1"), "far tail of the prior"),
    ],
)
def test_unreliable_posterior_gives_warning(run_spec, spec, message):
    assert any(message in text for text in run_spec(spec)["warnings"])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (LINEAR_SPEC.replace("{std: 0.3}", "{}"), "needs the error's `std`"),
        (LINEAR_SPEC.replace("std: 0.3", "std: a"), "allows negative values"),
        (LINEAR_SPEC.replace("std: 0.3", "std: 0.1*x"), "is 0 in row 2"),
        (LINEAR_SPEC + "predict: {at: {t: 1}}", "not a column"),
        (LINEAR_SPEC + "predict: {probabilities: {high: y > 1}}", "at which x"),
        (LINEAR_SPEC + "method: laplace\nsamples: 1000", "does not apply"),
    ],
)
def test_invalid_specs_are_rejected(run_spec, spec, message):
    with pytest.raises(SpecError, match=message):
        run_spec(spec)


COMPARE = "study: bayes compare\nseed: 1\ncandidates: {level: level.yaml, line: line.yaml}\n"


def test_comparison_applies_model_priors_and_averages_predictions(run_spec, write):
    write("level.yaml", CONSTANT_SPEC.replace("std: 0.3", "std: 1"))
    write("line.yaml", LINEAR_SPEC.replace("std: 0.3", "std: 1"))
    result = run_spec(COMPARE + "priors: {level: 3, line: 1}\npredict: {at: {x: 6}}", report=True)
    level, line = compute_exact_posterior(1, 1.0), compute_exact_posterior(2, 1.0)
    p = 1 / (1 + 3 * np.exp(level[2] - line[2]))
    assert result["candidates.line.probability"] == pytest.approx(p, abs=0.003)
    assert result["predictions.0.y.mean"] == pytest.approx(
        p * line[0] @ [1, 6] + (1 - p) * level[0][0], abs=0.03
    )
    fit = stats.norm.logpdf(Y, level[0][0]).sum() - X.size * level[1][0, 0] / 2
    assert result["candidates.level.fit"] == pytest.approx(fit, abs=0.02)


def test_candidates_on_different_data_are_rejected(run_spec, write):
    write("level.yaml", CONSTANT_SPEC + "exclude: 3")
    write("line.yaml", LINEAR_SPEC)
    with pytest.raises(SpecError, match="different data"):
        run_spec(COMPARE)
