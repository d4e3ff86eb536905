"""A run's progress while it goes on."""

import csv
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import mean
from types import SimpleNamespace

import pytest

from numeth_cli.models import forecast
from numeth_cli.runs import monitor
from numeth_cli.runs.evaluations import export_evaluations
from numeth_cli.runs.interim import summarize_interim
from numeth_cli.runs.launch import launch_study
from numeth_cli.runs.request import RunRequest
from numeth_cli.runs.storage.stored import StoredRun

TIMEOUT = 60  # seconds


def test_running_study_is_shown_exported_and_logged(write, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(monitor, "WRITE_INTERVAL", 0.01)
    monkeypatch.setattr(monitor, "MIN_LOG_INTERVAL", 0.01)
    # The seventh evaluation blocks until the file `release` exists.
    blocking = f"while [ ! -e {tmp_path}/release ]; do sleep 0.01; done"
    write("model.sh", f'if [ "${{PWD##*/}}" = 7 ]; then {blocking}; fi; echo $1')
    spec = {"study": "mc run", "inputs": {"x": {"low": 0, "high": 1}}, "samples": 10}
    spec["model"] = {"command": "sh model.sh {x}", "outputs": "y"}
    request = RunRequest(spec, workers=1, output_directory=tmp_path / "runs", report=False)
    with ThreadPoolExecutor(1) as pool:
        future, log = pool.submit(launch_study, replace(request, show_progress=True)), ""
        try:
            deadline = time.monotonic() + TIMEOUT
            while "6 of 10 evaluations" not in (log := log + capsys.readouterr().err):
                assert time.monotonic() < deadline
                assert not future.done()
                time.sleep(0.01)
            run = StoredRun(next((tmp_path / "runs").iterdir()))
            values = summarize_interim(run)[0]
            export_evaluations(run, tmp_path / "so-far.csv")
        finally:
            (tmp_path / "release").touch()
    x = [float(row["x"]) for row in csv.DictReader((tmp_path / "so-far.csv").read_text().split())]
    assert (values["status"], values["evaluations"], len(x)) == ("running", 6, 6)
    assert values["seconds_left"] > 0
    assert values["outputs"]["y"]["mean"]["value"] == pytest.approx(mean(x))
    assert not (future.result().directory / "progress.json").exists()


def test_python_api_writes_no_progress_lines(run_spec, monkeypatch, capsys):
    monkeypatch.setattr(monitor, "WRITE_INTERVAL", 0.001)
    monkeypatch.setattr(monitor, "MIN_LOG_INTERVAL", 0.0)
    spec = {"study": "mc run", "inputs": {"x": {"low": 0, "high": 1}}, "samples": 4}
    run_spec(spec | {"model": {"python": lambda x: time.sleep(0.02) or x}}, workers=1)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("qualifier", "now", "expected"),
    [
        ("", 21, "10 of 100 evaluations; about 3 minutes left."),
        ("at most", 21, "10 of at most 100 evaluations; at most about 3 minutes left."),
        ("", 60, "10 of 100 evaluations."),
        ("about", 60, "10 evaluations."),
    ],
)
def test_time_left_is_given_only_while_evaluations_finish(monkeypatch, qualifier, now, expected):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(forecast, "time", clock)
    state = forecast.RuntimeForecast(forecast.EvaluationCount(100, qualifier))
    state.start_batch()
    clock.monotonic = lambda: 20
    state.record_finished(10, 1)
    clock.monotonic = lambda: now
    assert monitor._describe_progress(SimpleNamespace(forecast=state, evaluators=[])) == expected
