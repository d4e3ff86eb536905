"""Fits and posteriors with a model's own error, and within a budget."""

import numpy as np
import pytest
from scipy import stats

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.inference.model_error import compute_posterior_shifts, marginalize_errors
from numeth_cli.algorithms.inference.posterior import compute_model_probabilities
from numeth_cli.algorithms.surrogates.focused_kriging import FocusedKriging
from numeth_cli.algorithms.surrogates.multi_output import MultiOutputKriging

X = np.array([1.0, 2.0, 3.0])
Y = np.array([2.1, 3.9, 6.2])
LINE_SPEC = """
study: bayes calibrate
seed: 1
samples: 2000
data: data.csv
inputs: {a: {dist: normal, mean: 1, std: 1}}
model: {expression: {y: a*x}}
observations: {y: {std: 0.2}}
"""
# The mean is q/12; n linear elements underestimate it by the fraction 1/n².
ROD_SPEC = """
study: fem solve
parameters: {q: 1}
mesh: {interval: {x: [0, 1], cells: 8}}
conductivity: 1
source: q
boundaries: {left: {dirichlet: 0}, right: {dirichlet: 0}}
outputs: {y: {mean: domain}}
"""


@pytest.mark.parametrize("count", [4, 40])
def test_marginalization_matches_the_dense_covariance(count):
    rng = np.random.default_rng(1)
    residuals, errors = rng.standard_normal((1, 9)), rng.standard_normal((1, count, 9))
    second_moment = errors[0].T @ errors[0] / count
    covariance = np.eye(9) + second_moment + 0.05 * np.diag(second_moment.diagonal())
    misfit, log_determinant = marginalize_errors(residuals, errors)
    expected = stats.multivariate_normal(cov=covariance).logpdf(residuals[0])
    assert -(misfit + log_determinant + 9 * np.log(2 * np.pi)) / 2 == pytest.approx([expected])


def test_a_common_error_does_not_average_away():
    # 100 readings of 1 for u, with unit noise; the true model is u + 3.
    u = np.random.default_rng(1).normal(100 / 101, 101**-0.5, (2000, 1))
    change = compute_posterior_shifts(u[:50], np.ones(100) - u[:50], np.full((50, 1, 100), -3.0))
    assert change.shifts == pytest.approx(np.full((50, 1, 1), -300 / 101))
    assert change.log_evidence_changes == pytest.approx([(1 - 4) * 100 / 101 / 2])


def test_uncertain_evidences_do_not_give_a_certain_ranking():
    p, errors = compute_model_probabilities(np.ones(2), np.array([10.0, 0]), np.array([50.0, 0]))
    assert p[0] == pytest.approx(stats.norm.cdf(10 / 50), abs=0.01)
    assert errors[0] > 0.4


def test_a_focus_is_accurate_where_the_global_fit_is_not():
    x = np.r_[np.linspace(0, 1, 9), np.linspace(0.3, 0.31, 7)][:, None]
    kriging = MultiOutputKriging((Factor("x", 0, 1),), [1])
    focused = FocusedKriging.from_kriging(kriging, x[9:]).fit(x, np.sin(100 * x))
    points = np.linspace(0.301, 0.309, 5)[:, None]
    assert focused.mean(points) == pytest.approx(np.sin(100 * points.T), abs=1e-3)
    assert focused.predict(np.array([[0.8]]))[1].item() > 0.1


@pytest.mark.parametrize("study", ["opt fit", "bayes calibrate\nmethod: laplace"])
def test_intervals_include_the_mesh_error(run_spec, write, write_table, study):
    write("rod.yaml", ROD_SPEC)
    write_table("data.csv", y=1 + 1e-3 * np.array([1, -1, 0.5, -0.5]))
    result = run_spec(f"""study: {study}
seed: 1
data: data.csv
inputs: {{q: {{low: 5, high: 20}}}}
model: {{fem: rod.yaml}}
observations: {{y: {{std: 0.001}}}}
""")
    assert result["parameters.q.low"] < 12 < result["parameters.q.high"] < 13
    assert result["parameters.q.error_sources.discretization"] == pytest.approx(12 / 63, rel=0.6)
    assert "discretization" in result.page.headline[1]


def test_rounded_outputs_limit_the_precision_of_a_fit(run_spec, write, write_table):
    write("model.py", "def f(a, x): return {'y': round(10 / (a + x), 3)}")
    write_table("data.csv", x=X, y=np.round(10 / (4.4 + X), 3))
    result = run_spec("""
        study: opt fit
        data: data.csv
        inputs: {a: {start: 3}}
        model: {python: model.py:f}
        observations: {y: {}}
    """)
    assert result["parameters.a.low"] < 4.4 < result["parameters.a.high"]
    assert 1e-4 < result["parameters.a.std_error"] < 1e-2


def test_a_budgeted_posterior_is_exact_and_reusable(run_spec, write_table):
    write_table("data.csv", x=X, y=Y)
    precision = 1 + X @ X / 0.04
    mean = (1 + X @ Y / 0.04) / precision
    evidence = stats.multivariate_normal(X, np.outer(X, X) + 0.04 * np.eye(3)).logpdf(Y)
    first = run_spec(f"{LINE_SPEC}max_evaluations: 12")
    second = run_spec(f"{LINE_SPEC}max_evaluations: 0\nreuse: {first.directory}")
    assert first["evaluations"] <= 12 and second["evaluations"] == 0
    for result in (first, second):
        assert result["parameters.a.mean"] == pytest.approx(mean, abs=0.1 * precision**-0.5)
        assert result["parameters.a.std"] == pytest.approx(precision**-0.5, rel=0.1)
        assert result["log_evidence.value"] == pytest.approx(evidence, abs=0.1)


def test_candidates_share_one_budget(run_spec, write, write_table):
    write_table("data.csv", x=X, y=Y)
    write("line.yaml", LINE_SPEC)
    write("offset.yaml", LINE_SPEC.replace("a*x", "a*x + 0.5"))
    result = run_spec("""
        study: bayes compare
        seed: 1
        max_evaluations: 14
        candidates: {line: line.yaml, offset: offset.yaml}
    """)
    noise = stats.multivariate_normal(X, np.outer(X, X) + 0.04 * np.eye(3))
    expected = noise.pdf(Y) / (noise.pdf(Y) + noise.pdf(Y - 0.5))
    assert result["evaluations"] <= 14
    assert result["candidates.line.probability"] == pytest.approx(expected, abs=0.02)


def test_a_budgeted_fit_needs_no_bounds(run_spec, write_table):
    write_table("data.csv", x=X, y=Y)
    result = run_spec("""
        study: opt fit
        seed: 1
        max_evaluations: 25
        data: data.csv
        inputs: {a: {start: 0.2}}
        model: {expression: {y: a^2*x}}
        observations: {y: {std: 0.2}}
    """)
    expected = np.sqrt(X @ Y / (X @ X))
    assert result["evaluations"] <= 25
    assert result["parameters.a.value"] == pytest.approx(expected, abs=1e-3)
    std_error = 0.2 / (2 * expected * np.linalg.norm(X))
    assert result["parameters.a.std_error"] == pytest.approx(std_error, rel=0.05)


def test_a_crash_boundary_within_the_posterior_is_located(run_spec, write_table):
    write_table("data.csv", x=X, y=Y)
    std = (1 + X @ X / 0.04) ** -0.5
    mean = (1 + X @ Y / 0.04) * std**2
    spec = LINE_SPEC.replace("a*x", f"a*x + 0*sqrt({mean} - a)")
    result = run_spec(f"{spec}max_evaluations: 24\nbatch: 4\nexecution: {{on_failure: skip}}")
    posterior = result["parameters.a"]
    error = abs(posterior["mean"] - (mean - stats.halfnorm(0, std).mean()))
    assert error < min(3 * posterior["mean_std_error"], 0.3 * std)


def test_a_budgeted_study_takes_a_posterior_and_a_low_fidelity_model(run_spec, write_table):
    write_table("data.csv", x=X, y=Y)
    variance = 1 / (1 + X @ X / 0.04)
    mean = (1 + X @ Y / 0.04) * variance
    result = run_spec(
        {
            "study": "mc run",
            "seed": 1,
            "inputs": {"a": {"from": str(run_spec(LINE_SPEC).directory)}, "gain": 1},
            "model": {"expression": {"y": "gain*sin(60*a)^2 + a"}},
            "low_fidelity": {"inputs": {"gain": 0.9}, "samples": 60},
            "max_evaluations": 10,
            "samples": 2048,
        }
    )
    expected = mean + (1 - np.cos(120 * mean) * np.exp(-(120**2) * variance / 2)) / 2
    assert (result["evaluations"], result["surrogate.low_fidelity.used"]) == (10, True)
    assert result["outputs.y.mean.value"] == pytest.approx(expected, abs=0.03)
