"""Run directories that version 0.1.0 wrote must open, resume and serve as inputs."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from numeth_cli.cli.runs import app
from numeth_cli.runs.request import RunRequest
from numeth_cli.runs.resumption import resume_run
from numeth_cli.runs.storage.comparison import compare_environments
from numeth_cli.runs.storage.environment import describe_environment
from numeth_cli.runs.storage.stored import StoredRun

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_1"
INTERRUPTED_RUNS = ["program", "dakota", "function", "finite-element", "killed"]
# The function behind each surrogate, and an absolute tolerance for a fit to 16 points.
SURROGATES = {
    "gp": (lambda a, b: 1 + a**2 + a * b, 0.02),
    "gp-log": (lambda a, b: -np.exp(3 * a + b), 0.01),
    "gp-categorical": (lambda a, b: 1 + a**2 + (b == "steel"), 0.01),
    "gp-symmetry": (lambda a, b: 1 + a * b, 0.001),
    "gp-multi-fidelity": (lambda a, b: 5 + 2 * np.sin(7 * a + b), 0.01),
    "gp-grid": (lambda a, b: 2 + np.sin(3 * a) + b, 0.05),
    "chaos": (lambda a, b: 1 + a**2 + a * b, 1e-9),
    "response-surface": (lambda a, b: 1 + a**2 + a * b, 1e-9),
}


@pytest.fixture
def copy_run(tmp_path):
    """Copies the specs and models to `tmp_path`, and returns a function that copies one run."""
    shutil.copytree(FIXTURES, tmp_path, ignore=shutil.ignore_patterns("runs"), dirs_exist_ok=True)

    def copy_run(name):
        (source,) = FIXTURES.glob(f"runs/*Z-{name}")
        return shutil.copytree(source, tmp_path / "runs" / source.name)

    return copy_run


def read_columns(path):
    with path.open(encoding="utf-8-sig") as file:
        return {name: np.array(cells) for name, *cells in zip(*csv.reader(file), strict=True)}


def count_journal_rows(run):
    with closing(sqlite3.connect(run / "journal.sqlite")) as database:
        return database.execute("SELECT COUNT(*) FROM evaluations").fetchone()[0]


def test_every_run_is_intact_and_lists_shows_and_reports(tmp_path):
    runs = shutil.copytree(FIXTURES / "runs", tmp_path / "runs")

    def run_command(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--out", str(runs)], catch_exceptions=False)
        assert result.exit_code == 0
        return result.stdout

    entries = json.loads(run_command("list", "--json"))
    assert {entry["name"]: entry["status"] for entry in entries} == {
        **dict.fromkeys([*SURROGATES, "rod", "optimum", "monte-carlo", "posterior"], "done"),
        **dict.fromkeys(INTERRUPTED_RUNS, "interrupted"),
        "killed": "unfinished",
    }
    for entry in entries:
        run = StoredRun(Path(entry["run"]))
        assert run.find_modified_files() == []
        if entry["status"] == "done":
            first_word = run.page.headline[0].split()[0]
            assert first_word in run_command("show", entry["name"])
            run_command("report", entry["name"])
            report = (run.path / "report.html").read_text(encoding="utf-8")
            assert first_word in report
            assert ("data:image/png" in report) == (entry["name"] == "rod")


@pytest.mark.parametrize("name", INTERRUPTED_RUNS)
def test_resume_evaluates_only_points_missing_from_the_journal(name, copy_run):
    run = copy_run(name)
    outcome = resume_run(run, RunRequest(run, workers=1, report=False))
    assert (outcome["status"], outcome["evaluations"]) == ("done", 6)
    assert count_journal_rows(run) == 6  # a repeated evaluation would add a row
    x, y = (column.astype(float) for column in read_columns(run / "samples.csv").values())
    assert y == pytest.approx(2 * x + 1)


@pytest.mark.parametrize("name", [*INTERRUPTED_RUNS, "monte-carlo"])
def test_reuse_matches_every_journalled_evaluation(name, copy_run, run_spec, tmp_path):
    outcome = run_spec(tmp_path / f"{name}.yaml", reuse=copy_run(name), workers=1)
    assert outcome.notices[0].startswith(f"Reused {6 if name == 'monte-carlo' else 3} of 6")


@pytest.mark.parametrize("name", SURROGATES)
def test_surrogate_predicts_and_serves_as_a_model(name, copy_run, run_spec, write):
    copy_run(name)
    function, tolerance = SURROGATES[name]
    b = "steel" if name == "gp-categorical" else 0.7
    write("points.csv", f"a,b\n0.4,{b}\n")
    outcome = run_spec({"study": "surrogate predict", "surrogate": name, "points": "points.csv"})
    (predicted,) = read_columns(outcome.directory / "predictions.csv")["y"].astype(float)
    assert predicted == pytest.approx(function(0.4, b), abs=tolerance)

    inputs = {"a": {"low": 0.4, "high": 0.4 + 1e-11}, "b": {"levels": [b]}}
    spec = {"study": "mc run", "samples": 4, "inputs": inputs, "model": {"surrogate": name}}
    outcome = run_spec(spec)
    assert outcome["outputs.y.mean.value"] == pytest.approx(predicted, abs=tolerance)
    assert outcome["outputs.y.mean.error_sources.surrogate"] >= 0
    assert outcome["surrogate.training_runs"] >= 4
    assert 0 <= outcome["surrogate.relative_errors.y"] < 1


def test_posterior_serves_as_an_input(copy_run, run_spec):
    copy_run("posterior")
    stretch, force = np.array([1, 2, 3]), np.array([2.1, 3.9, 6.2])
    precision = 1 + stretch @ stretch / 0.4**2  # the conjugate normal update
    expected_mean = (2.5 + stretch @ force / 0.4**2) / precision
    spec = {"study": "mc run", "seed": 1, "samples": 4000, "model": {"expression": "k"}}
    outcome = run_spec(spec | {"inputs": {"k": {"from": "posterior"}}})
    assert outcome["outputs.y.mean.value"] == pytest.approx(expected_mean, abs=0.01)
    assert outcome["outputs.y.std.value"] == pytest.approx(precision**-0.5, rel=0.06)


@pytest.mark.parametrize("name", ["rod", "optimum", "monte-carlo", "gp", "chaos"])
def test_new_run_writes_every_stored_key(name, copy_run, run_spec, list_key_paths, tmp_path):
    stored = copy_run(name)
    new = run_spec(tmp_path / f"{name}.yaml", report=name == "rod", workers=1).directory
    for path in stored.glob("*.json"):
        expected, actual = (json.loads((run / path.name).read_bytes()) for run in (stored, new))
        if path.name == "manifest.json":
            expected |= {"merged": {}, "versions": {}}  # their keys depend on the machine
        assert list_key_paths(expected) - list_key_paths(actual) == set(), path.name


def test_cpu_flags_of_a_stored_manifest_compare_with_dispatch_targets():
    current = describe_environment({})
    platform = {k: v for k, v in current["platform"].items() if k != "blas_architecture"}
    targets = platform["processor_features"].split()

    def compare_flags(*flags):
        stored = platform | {"processor_features": " ".join(flags)}
        return compare_environments(current | {"platform": stored}, current)

    assert not compare_flags("MMX", *reversed(targets), "LAHF")
    assert compare_flags("MMX", *targets[:-1])
