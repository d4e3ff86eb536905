"""Resumption and reuse, checked by killing runs and counting the program's launches."""

import json
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

from numeth_cli.errors import RunError, SpecError
from numeth_cli.models.journal import Journal
from numeth_cli.runs.storage.stored import StoredRun

SOLVER = """
#!/bin/sh
echo $1 >> {log}
while [ -e {log}.pause ]; do sleep 0.01; done
while [ -e {log}.limit ] && [ $(wc -l < {log}) -gt $(cat {log}.limit) ]; do sleep 0.01; done
[ -e {log}.broken ] && [ $(wc -l < {log}) -gt 5 ] && exit 1
sleep 0.02
awk -v x=$1 'BEGIN {{printf "%.17g", (x - 0.3)^2 + sin(9*x)}}'
"""
MODEL = """
seed: 1
inputs: {x: {low: 0, high: 1}}
model: {command: "./solver.sh {x}", outputs: [y]}
"""
STUDIES = {"mc run": "samples: 40", "surrogate active": "initial: 6\niterations: 14"}
WORKERS = 2


@pytest.fixture
def count_launches(write, tmp_path):
    log = write("launches", "")
    write("solver.sh", SOLVER.format(log=log))
    write("spec.yaml", f"study: mc run\nsamples: 40{MODEL}")
    return lambda: len(log.read_text().split())


def start_cli(directory, *arguments):
    command = [sys.executable, "-m", "numeth_cli", *arguments, "--no-report", "--quiet"]
    command += ["--workers", str(WORKERS), "--out", "runs"]
    return subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL)


def wait_until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.parametrize("study", STUDIES)
def test_run_killed_three_times_matches_uninterrupted_run(
    study, count_launches, write, run_spec, run_cli, tmp_path
):
    spec = write("spec.yaml", f"study: {study}\n{STUDIES[study]}{MODEL}")
    uninterrupted = run_spec(spec, out=tmp_path / "whole")
    expected_launch_count, rng = count_launches(), random.Random(study)
    arguments = [*study.split(), "spec.yaml"]
    for signal_number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        kill_threshold = count_launches() + rng.randint(1, expected_launch_count // 5)
        # The solver blocks past this count, so the run cannot finish before a delayed signal.
        limit_file = write("launches.limit", str(kill_threshold + WORKERS))
        process = start_cli(tmp_path, *arguments)
        wait_until(lambda kill_threshold=kill_threshold: count_launches() >= kill_threshold)
        time.sleep(rng.uniform(0, 0.03))
        process.send_signal(signal_number)
        assert process.wait() == (-signal_number if signal_number == signal.SIGKILL else 130)
        limit_file.unlink()
        arguments = ["runs", "resume", "latest"]
    run_cli(*arguments, "--no-report")
    (run,) = (tmp_path / "runs").iterdir()
    assert (run / "result.json").read_bytes() == (
        uninterrupted.directory / "result.json"
    ).read_bytes()
    assert 2 * expected_launch_count <= count_launches() <= 2 * expected_launch_count + 3 * WORKERS


def test_an_interrupted_run_counts_only_finished_evaluations(
    run_spec, write, monkeypatch, tmp_path
):
    add = Journal.add_evaluation
    journalled = []

    def add_and_interrupt(journal, model, identity, outcome):
        add(journal, model, identity, outcome)
        journalled.append(outcome)
        if len(journalled) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "add_evaluation", add_and_interrupt)
    write("solver.sh", "#!/bin/sh\ncase $1 in 0.[0-4]*) exit 1;; esac; echo $1")
    with pytest.raises(KeyboardInterrupt):
        run_spec(
            f"study: mc run\nsamples: 40{MODEL}", workers=1, set={"execution.on_failure": "skip"}
        )
    result = StoredRun.from_reference("latest", tmp_path / "runs").result
    assert result["evaluations"] == 5
    assert result["failed_evaluations"] == sum(isinstance(entry, str) for entry in journalled) > 0


def test_a_running_run_cannot_be_resumed(count_launches, run_cli, write, tmp_path):
    pause = write("launches.pause", "")
    process = start_cli(tmp_path, "mc", "run", "spec.yaml")
    try:
        wait_until(count_launches)
        assert "another process" in run_cli("runs", "resume", "latest", status=2).stderr
        assert json.loads(run_cli("runs", "list", "--json").stdout)[0]["status"] == "running"
    finally:
        pause.unlink()
    assert (process.wait(), count_launches()) == (0, 40)


def test_full_disk_loses_only_pending_evaluations(count_launches, run_cli, run_spec, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (34_000, 34_000))"
    program = f"{limit}; from numeth_cli.cli.main import main; main()"
    command = [sys.executable, "-B", "-c", program, "mc", "run", "spec.yaml", "--workers", "2"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 3
    assert "runs resume" in process.stderr
    assert 0 < count_launches() < 40
    resumed = json.loads(run_cli("runs", "resume", "--json", "--no-report").stdout)
    assert count_launches() <= 40 + WORKERS
    assert resumed["outputs"] == run_spec(tmp_path / "spec.yaml")["outputs"]


@pytest.fixture
def stopped_run(count_launches, run_spec, write, tmp_path):
    """A run that a failure stopped after five evaluations."""
    failure_marker = write("launches.broken", "")
    with pytest.raises(RunError):
        run_spec(tmp_path / "spec.yaml", workers=1)
    failure_marker.unlink()


@pytest.mark.usefixtures("stopped_run")
def test_only_the_evaluation_that_stopped_a_run_is_repeated_even_from_its_copies(
    count_launches, run_cli, tmp_path
):
    (tmp_path / "solver.sh").unlink()
    shutil.move(tmp_path / "runs", tmp_path / "moved")
    run_cli("runs", "resume", "spec", "--out", "moved", "--no-report")
    assert count_launches() == 41


@pytest.mark.usefixtures("stopped_run")
def test_an_edited_program_makes_values_stale(run_cli, run_spec, tmp_path):
    with (tmp_path / "solver.sh").open("a") as file:
        file.write("# edited\n")
    assert "solver.sh changed" in run_cli("runs", "resume", status=2).stderr
    with pytest.raises(SpecError, match=r"solver\.sh changed"):
        run_spec(tmp_path / "spec.yaml", reuse="latest")


def test_reuse_inherits_seed_and_evaluates_only_new_points(count_launches, run_spec, write):
    spec = write("spec.yaml", f"study: mc run\nsamples: 10{MODEL}".replace("seed: 1", ""))
    first = run_spec(spec)
    second = run_spec(spec, reuse=first.directory, set={"samples": 25})
    assert (second["seed"], count_launches()) == (first["seed"], 25)
    assert second.notices[0].startswith("Reused 10 of 25")


def test_every_reuse_option_contributes(count_launches, run_spec, run_cli, tmp_path):
    first, second = (
        run_spec(tmp_path / "spec.yaml", seed=seed, set={"samples": 4}).directory for seed in (1, 2)
    )
    options = ["--reuse", first, "--reuse", second, "--set", "samples=4", "--no-report"]
    assert "Reused 4 of 4" in run_cli("mc", "run", "spec.yaml", *options).stderr
    run_spec(tmp_path / "spec.yaml", seed=2, set={"samples": 4}, reuse=[first, second])
    assert count_launches() == 8


@pytest.mark.parametrize("edited", ["helper.py", "table.txt"])
def test_reuse_detects_changed_module_and_dependency(run_spec, write, edited):
    write("helper.py", "k = 2\n")
    write("table.txt", "1\n")
    write("model.py", "def f(x):\n    import helper\n    return helper.k * x")
    spec = {"study": "mc run", "samples": 3, "inputs": {"x": {"low": 0, "high": 1}}}
    spec["model"] = {"python": "model.py:f", "depends": "table.txt"}
    run_spec(spec)
    write(edited, "k = 3\n")
    with pytest.raises(SpecError, match=f"{edited} changed"):
        run_spec(spec, reuse="latest")


def test_a_resume_records_the_execution_that_it_was_given(
    run_spec, write, run_cli, assert_verified, tmp_path
):
    write("solver.sh", "case $1 in 0.[0-4]*) exit 1;; esac; echo $1")
    with pytest.raises(RunError):
        run_spec(f"study: mc run\nsamples: 12{MODEL}".replace("./", "sh "), report=True)
    run_cli("runs", "resume", "--set", "execution.on_failure=skip", "--no-report")
    (run,) = (tmp_path / "runs").iterdir()
    assert assert_verified(run)
    assert not (run / "report.html").exists()  # it reported the failure


def test_a_resume_removes_the_private_files_that_a_kill_left(run_spec, write, run_cli, tmp_path):
    write("licence.key", "secret")
    write("solver.sh", f"#!/bin/sh\n[ -e {tmp_path}/mended ] && echo $1")
    private = {"model.files": "licence.key", "model.private": "licence.key"}
    with pytest.raises(RunError):
        run_spec(f"study: mc run\nsamples: 4{MODEL}", set=private)
    (work,) = tmp_path.glob("runs/*/work")
    shutil.copy(tmp_path / "licence.key", work / "1")
    write("mended", "")
    run_cli("runs", "resume", "--no-report")
    assert not list(work.rglob("licence.key"))


def test_a_program_that_is_rebuilt_during_a_run_stops_it(run_spec, write, tmp_path):
    write("solver.sh", f"#!/bin/sh\ntouch {tmp_path}/core; echo $1")
    write("core", "one")
    spec = f"study: mc run\nsamples: 4{MODEL}"
    run_spec(spec, set={"model.depends": "core"})  # only the mtime changes
    write("solver.sh", f"#!/bin/sh\necho two > {tmp_path}/core; echo $1")
    with pytest.raises(RunError, match="core changed during the run"):
        run_spec(spec, set={"model.depends": "core"})


def test_runtime_spec_error_keeps_evaluation_reusable(run_spec, write):
    write("model.py", "def f(x): return x")
    spec = f"study: mc run\nsamples: 4{MODEL}"
    model = {"model": {"python": "model.py:f"}}
    with pytest.raises(SpecError, match=r"(?s)'yy'.*--reuse runs/"):
        run_spec(spec, set=model | {"probabilities.high": "yy > 1"})
    assert run_spec(spec, set=model, reuse="latest").notices[0].startswith("Reused 1 of 4")
