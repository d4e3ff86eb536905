import json
import shutil

import pytest
from typer.testing import CliRunner

from numeth_cli.cli.runs import app
from numeth_cli.errors import ExpectationError, RunError, SpecError
from numeth_cli.results import Answer
from numeth_cli.runs.request import RunRequest
from numeth_cli.runs.storage.comparison import compare_runs, find_answer_differences
from numeth_cli.runs.storage.stored import StoredRun
from numeth_cli.runs.verification import verify_run

SPEC = """
study: mc run
seed: 1
samples: 200
inputs: {x: {low: 0, high: 1}}
model: {python: "code/model.py:f"}
"""


@pytest.fixture
def run(run_spec, write):
    write("code/helper.py", "k = 2.0")
    write("code/model.py", "from helper import k\ndef f(x): return k * x")
    return run_spec(SPEC).directory


def verify_run_directory(run, directory=None):
    return verify_run(StoredRun(run), directory, RunRequest(run))


def set_foreign_numpy_version(run):
    manifest = json.loads((run / "manifest.json").read_text())
    manifest["versions"]["numpy"] = "1.0"
    (run / "manifest.json").write_text(json.dumps(manifest))


def test_a_run_verifies_after_a_move_without_its_project_and_stays_as_it_was(
    run, run_cli, tmp_path
):
    moved = shutil.move(run, tmp_path / "sent")
    shutil.rmtree(tmp_path / "code")
    before = {path: path.read_bytes() for path in moved.rglob("*") if path.is_file()}
    assert "every value is the same" in run_cli("runs", "verify", moved).stdout
    assert before == {path: path.read_bytes() for path in moved.rglob("*") if path.is_file()}


def test_current_model_is_compared_exactly_and_changed_file_is_named(run, run_cli, write):
    write("code/helper.py", "k = 2.0000001")
    assert verify_run_directory(run).verified
    message = run_cli("runs", "verify", run, "--files", ".", status=1).stderr
    assert "outputs.y.mean.value" in message
    assert "helper.py" in message


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_changed_model_gets_a_numerical_tolerance_on_another_platform(
    run_spec, write, tmp_path, vectorized
):
    write("code/model.py", "def f(x): return x")
    run = run_spec(SPEC, set={"samples": 20, "model.vectorized": vectorized}).directory
    set_foreign_numpy_version(run)
    write("code/model.py", "def f(x): return 1.0000001 * x")
    verification = verify_run_directory(run, tmp_path)
    assert verification.verified
    assert [change.key for change in verification.changed_environment] == ["numpy"]
    write("code/model.py", "def f(x): return 1.01 * x")  # a tenth of a standard error
    assert "outputs.y.mean.value" in [
        entry.key for entry in verify_run_directory(run, tmp_path).differences
    ]


def test_a_file_absent_from_the_given_directory_is_named(run, tmp_path):
    (tmp_path / "code/helper.py").rename(tmp_path / "code/renamed.py")
    (tmp_path / "code/model.py").write_text("def f(x): return 2.0 * x")
    assert verify_run_directory(run, tmp_path).absent_files == ["inputs/code/helper.py"]


def test_rtol_sets_the_tolerance(run, write, tmp_path):
    write("code/helper.py", "k = 2.02")
    for rtol, exit_code in [("0.011", 0), ("0.009", 1)]:
        arguments = ["verify", str(run), "--files", str(tmp_path), "--rtol", rtol]
        assert CliRunner().invoke(app, arguments).exit_code == exit_code


def test_evaluations_reveal_a_changed_solver_that_is_not_hashed(run_spec, write):
    solver = write("installed/solver.sh", "echo $1")
    write("driver.sh", f"sh {solver} $1")
    model = {"command": "sh driver.sh {x}", "outputs": "y"}
    run = run_spec(SPEC, set={"samples": 5, "model": model}).directory
    set_foreign_numpy_version(run)
    assert verify_run_directory(run).verified
    write("installed/solver.sh", "awk -v x=$1 'BEGIN {print 1.15 * x}'")
    *_, difference = verify_run_directory(run).differences
    assert difference.part == "evaluations"
    assert difference.second == pytest.approx(1.15 * difference.first, rel=1e-5)


def test_an_unchanged_model_may_differ_by_its_sampling_error():
    stored, repeated = ({"mean": {"value": value, "std_error": 0.1}} for value in (1.0, 1.2))
    assert not list(find_answer_differences(stored, repeated, [Answer("mean")], None))
    assert list(find_answer_differences(stored, repeated, [Answer("mean")], 1e-5))


def test_a_failed_run_does_not_verify(run_spec, write, tmp_path):
    write("code/model.py", "def f(x): raise ValueError")
    with pytest.raises(RunError):
        run_spec(SPEC)
    with pytest.raises(SpecError, match="status 'failed'"):
        verify_run_directory(StoredRun.from_reference("latest", tmp_path / "runs").path)


def test_a_run_that_breaks_an_expect_rule_does_not_verify(run_spec, tmp_path):
    with pytest.raises(ExpectationError):
        run_spec(SPEC, set={"model": {"expression": "x"}, "expect": {"evaluations": 1}})
    assert not verify_run_directory(
        StoredRun.from_reference("latest", tmp_path / "runs").path
    ).verified


@pytest.mark.parametrize(
    "name", ["result.json", "samples.csv", "spec.yaml", "inputs/code/model.py"]
)
def test_an_altered_file_is_named(run, name):
    (run / name).write_text((run / name).read_text() + "\n")
    assert verify_run_directory(run).tampered == [f"{name} has changed"]


def test_a_compiled_program_is_hashed_and_found_again_in_a_moved_project(run_spec, write, tmp_path):
    spec = SPEC.replace('python: "code/model.py:f"', "command: './echo {x}', outputs: y")
    project = write("project/spec.yaml", spec.replace("200", "5")).parent
    shutil.copy(shutil.which("echo"), project)
    run = run_spec(project / "spec.yaml", out=project / "runs").directory
    assert not (run / "inputs" / "echo").exists()
    moved = project.rename(tmp_path / "clone")
    assert verify_run_directory(moved / "runs" / run.name).verified


def test_diff_names_what_differs_in_each_part(run, run_spec, write):
    assert not compare_runs(StoredRun(run), StoredRun(run_spec(SPEC).directory))
    write("code/helper.py", "k = 3")
    other = run_spec(SPEC, set={"samples": 100}).directory
    set_foreign_numpy_version(other)
    differences = {(d.part, d.key) for d in compare_runs(StoredRun(run), StoredRun(other))}
    assert differences >= {
        ("spec", "samples"),
        ("files", "inputs/code/helper.py"),
        ("versions", "numpy"),
        ("results", "outputs.y.mean.value"),
    }


def test_reading_a_run_executes_nothing_in_it(run, run_cli, tmp_path):
    (run / "inputs/code/model.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "y has mean" in run_cli("runs", "show", run.name[:20]).stdout
    run_cli("runs", "report", "spec")
    run_cli("runs", "diff", run, "latest")
    assert (run / "report.html").exists()
    assert not (tmp_path / "ran").exists()


def test_module_in_sibling_directory_is_found_in_copied_inputs(run_spec, write, tmp_path):
    write("lib/helper.py", "k = 2")
    path_setup = "import os, sys\nsys.path.append(os.path.dirname(__file__) + '/../lib')\n"
    write("code/model.py", f"{path_setup}from helper import k\ndef f(x): return k * x")
    run = run_spec(write("studies/spec.yaml", SPEC.replace("code/", "../code/"))).directory
    shutil.rmtree(tmp_path / "lib")
    assert verify_run_directory(run).verified


def test_failed_program_output_is_excluded_from_result(run_spec, write):
    write("solver.sh", "case $1 in 0.[0-4]*) echo diverged in $PWD, process $$;; *) echo $1;; esac")
    model = {"command": "sh solver.sh {x}", "outputs": "y"}
    outcome = run_spec(SPEC, set={"samples": 12, "model": model, "execution.on_failure": "skip"})
    assert "diverged" in outcome.page.warnings[-1]
    assert verify_run_directory(outcome.directory).verified
