"""Every study with every kind of model. All compute y = 1 + a + 2b, so answers must agree."""

import json
import math
from statistics import NormalDist

import pytest

import numeth_cli
from numeth_cli.runs.request import RunRequest
from numeth_cli.runs.resumption import resume_run

RANGES = {"a": {"low": 0, "high": 1}, "b": {"low": 0, "high": 1}}
NORMAL = {"dist": "normal", "mean": 0.5, "std": 0.05}
CALIBRATION = {
    "inputs": {"a": NORMAL, "b": 0.5},
    "data": "readings.csv",
    "observations": {"y": {"std": 0.1}},
    "method": "laplace",
}
# The spec, a path into the result, its exact value, and the tolerance.
STUDIES = {
    "mc run": ({"samples": 64, "sampler": "antithetic"}, "outputs.y.mean.value", 2.5, 1e-6),
    "mc integrate": ({}, "outputs.y.variance.value", 5 / 12, 1e-6),
    "mc sensitivity": ({"method": "pce", "samples": 30}, "outputs.y.first.b.value", 0.8, 1e-6),
    "mc reliability": (
        {"inputs": {"a": NORMAL, "b": NORMAL}, "failure": "y > 2.8", "method": "form"},
        "probability.value",
        NormalDist().cdf(-0.3 / (0.05 * math.sqrt(5))),
        1e-5,
    ),
    "doe design": ({"design": {"method": "full_factorial"}}, "effects.b", 2, 1e-6),
    "doe analyze": ({"design": {"method": "full_factorial"}}, "effects.a", 1, 1e-6),
    "rsm fit": (
        {"design": {"method": "sobol", "runs": 8}, "degree": 1},
        "coefficients.b.value",
        2,
        1e-6,
    ),
    "surrogate fit": (
        {"design": {"method": "sobol", "runs": 16}, "test": {"samples": 10}},
        "test.rmse",
        0,
        1e-3,
    ),
    "surrogate active": (
        {"initial": 8, "iterations": 4, "test": {"samples": 10}},
        "test.rmse",
        0,
        1e-2,
    ),
    "opt minimize": (
        {"inputs": {"a": RANGES["a"] | {"start": 0.9}, "b": 0.5}, "objective": "(y - 2.25)^2"},
        "optimum.a",
        0.25,
        1e-4,
    ),
    "opt fit": (
        {"inputs": {"a": RANGES["a"], "b": 0.5}, "data": "readings.csv", "observations": {"y": {}}},
        "parameters.a.value",
        0.6,
        1e-5,
    ),
    "bayes calibrate": (CALIBRATION, "parameters.a.mean", 0.55, 2e-3),
    "bayes compare": ({}, "candidates.one.probability", 0.5, 0.02),
}
MODELS = {
    "expression": {"expression": "1 + a + 2*b"},
    "python": {"python": "model.py:f"},
    "vectorized": {"python": "model.py:f", "vectorized": True},
    "command": {"command": "awk -f model.awk {a} {b}", "outputs": ["y"]},
    "external": {"external": True, "outputs": ["y"]},
    "fem": {"fem": "rod.yaml"},
    "surrogate": {"surrogate": "plane"},
}
FILES = {
    "readings.csv": "y\n2.5\n2.7\n2.55\n2.65\n",
    "model.py": "def f(a, b): return 1 + a + 2 * b",
    "model.awk": 'BEGIN {printf "%.17g", 1 + ARGV[1] + 2 * ARGV[2]}',
    "rod.yaml": """
        parameters: {a: 0, b: 0}
        mesh: {interval: {x: [0, 2], cells: 4}}
        boundaries: {left: {dirichlet: 1 + a}, right: {neumann: b}}
        outputs: {y: {point: [2]}}
        """,
}


def assert_resumes(outcome):
    run = outcome.directory
    manifest = json.loads((run / "manifest.json").read_text())
    del manifest["written"]["result.json"]  # simulate SIGKILL just before the end
    (run / "manifest.json").write_text(json.dumps(manifest))
    (run / "result.json").unlink()
    assert resume_run(run, RunRequest(run, workers=1, report=False)).result == outcome.result


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    spec = {"inputs": RANGES, "model": MODELS["expression"], "degree": 1}
    spec["design"] = {"method": "central_composite"}
    return numeth_cli.run(spec, study="rsm fit", out=tmp_path_factory.mktemp("runs"), report=False)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("study", STUDIES)
def test_study_runs_resumes_and_verifies(
    study, kind, plane, run_spec, assert_verified, write, complete_external_run
):
    for name, text in FILES.items():
        write(name, text)
    study_keys, path, exact, tolerance = STUDIES[study]
    model = {"surrogate": str(plane.directory)} if kind == "surrogate" else MODELS[kind]
    spec = {"inputs": RANGES, "model": model} | study_keys
    if study == "bayes compare":
        write("candidate.yaml", json.dumps(spec | CALIBRATION))
        spec = {"candidates": {"one": "candidate.yaml", "other": "candidate.yaml"}}
    if kind == "external" and study.startswith("bayes"):  # in a few rounds, not dozens
        spec |= {"max_evaluations": 24, "batch": 12}
    outcome = run_spec(spec, study=study, seed=1, workers=2)
    if kind == "external":
        assert (outcome.exit_status, outcome["status"]) == (4, "waiting")
        outcome = complete_external_run(outcome, lambda a, b: {"y": 1 + a + 2 * b})
    assert outcome[path] == pytest.approx(exact, abs=tolerance)

    assert_resumes(outcome)
    assert assert_verified(outcome.directory)


# y = a + b t at t = 0, 0.5, ..., 2, so that its mean is (1 + t)/2.
CURVE_MODELS = {
    "expression": {"expression": "a + b*t", "axes": {"y": "t"}},
    "command": {
        "command": "awk -f curve.awk {a} {b}",
        "outputs": {"time": {"column": 1}, "y": {"column": 2}},
        "axes": {"y": {"name": "time", "at": "t"}},
    },
    "fem": {"fem": "line.yaml", "axes": {"y": "x"}},
}
CURVE_FILES = {
    "curve.awk": """BEGIN {n = 2 + int(4 * ARGV[1])
        for (i = 0; i <= n; i++) printf "%.17g %.17g\\n", 2*i/n, ARGV[1] + ARGV[2] * 2*i/n}""",
    "line.yaml": """
        parameters: {a: 0, b: 0}
        mesh: {interval: {x: [0, 2], cells: 4}}
        boundaries: {left: {dirichlet: a}, right: {neumann: b}}
        outputs: {y: {point: ["linspace(0, 2, 5)"]}}
        estimate_error: false
        """,
}
CURVE_STUDIES = {
    "mc run": ({"samples": 8, "sampler": "antithetic"}, "curves.y.mean.4", 1.5),
    "mc sensitivity": ({"method": "pce", "samples": 24}, "curves.y.first.a.value", 1 / 2.375),
    "surrogate fit": (
        {"method": "pce", "design": {"method": "sobol", "runs": 16}},
        "curves.y.cross_validation.rmse",
        0,
    ),
}


@pytest.mark.parametrize(
    ("study", "kind"),
    [
        *(("mc run", kind) for kind in CURVE_MODELS),
        ("mc sensitivity", "fem"),
        ("surrogate fit", "command"),
    ],
)
def test_curve_study_runs_resumes_and_verifies(study, kind, run_spec, assert_verified, write):
    for name, text in CURVE_FILES.items():
        write(name, text)
    study_keys, path, exact = CURVE_STUDIES[study]
    inputs = RANGES | ({} if kind == "fem" else {"t": "linspace(0, 2, 5)"})
    spec = {"inputs": inputs, "model": CURVE_MODELS[kind]} | study_keys
    outcome = run_spec(spec, study=study, seed=1, workers=1)
    assert outcome[path] == pytest.approx(exact, abs=1e-6)
    assert_resumes(outcome)
    assert assert_verified(outcome.directory)


FIELD = {"kernel": "squared_exponential", "length": 2}
FIELD_MODELS = {
    "expression": {"expression": "k[0] + k[1]"},
    "command": {"command": "awk -f sum.awk {k[0]} {k[1]}", "outputs": ["y"]},
    "fem": {"fem": "heated.yaml"},
}
FIELD_FILES = {
    "sum.awk": 'BEGIN {printf "%.17g", ARGV[1] + ARGV[2]}',
    "heated.yaml": """
        parameters: {k: 0}
        mesh: {interval: {x: [0, 2], cells: 4}}
        source: k
        boundaries: {left: {dirichlet: 0}}
        outputs: {y: {point: [2]}}
        estimate_error: false
        """,
}


@pytest.mark.parametrize("kind", FIELD_MODELS)
def test_field_study_runs_resumes_and_verifies(kind, run_spec, assert_verified, write):
    """Each output is linear in the field, so that antithetic pairs give its mean, 2 E[k]."""
    for name, text in FIELD_FILES.items():
        write(name, text)
    field = FIELD | ({} if kind == "fem" else {"points": [0, 1, 2]})
    spec = {"inputs": {"k": NORMAL | {"field": field}}, "model": FIELD_MODELS[kind]}
    spec |= {"samples": 8, "sampler": "antithetic"}
    outcome = run_spec(spec, study="mc run", seed=1, workers=1)
    assert outcome["outputs.y.mean.value"] == pytest.approx(1)
    assert outcome["outputs.y.std.value"] > 0.01
    assert_resumes(outcome)
    assert assert_verified(outcome.directory)
