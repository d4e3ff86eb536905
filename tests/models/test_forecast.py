"""The evaluation counts of `numeth check`, and the notice of a long run."""

import pytest

from numeth_cli.models import forecast
from numeth_cli.models.forecast import EvaluationCount, RuntimeForecast
from numeth_cli.runs.inspection import describe_evaluation_count, evaluate_models_once
from numeth_cli.runs.preparation import prepare_study
from numeth_cli.runs.request import RunRequest

SPEC = {
    "study": "mc run",
    "samples": 300,
    "inputs": {"x": {"low": 0, "high": 1}},
    "model": {"expression": {"y": "2*x"}},
}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "It needs 300 evaluations."),
        ({"precision": {"outputs.y.mean": {"atol": 0.1}}}, "It needs at most 300 evaluations."),
        ({"max_evaluations": 500}, "It needs 300 evaluations (max_evaluations: 500)."),
    ],
)
def test_check_gives_the_evaluation_count(keys, expected):
    assert describe_evaluation_count(prepare_study(RunRequest(SPEC | keys))) == expected


def test_check_with_evaluate_gives_the_time():
    sections = dict(evaluate_models_once(prepare_study(RunRequest(SPEC))))
    assert sections["Forecast"].startswith("300 evaluations of ")


@pytest.mark.parametrize(
    ("seconds", "replayed_count", "expected"),
    [(1200, 0, "10,000 evaluations, or about 35 days"), (1, 0, None), (1200, 9996, None)],
)
def test_notice_extrapolates_the_throughput(monkeypatch, capsys, seconds, replayed_count, expected):
    """Four workers finish their first evaluations after `seconds`."""
    run_forecast = RuntimeForecast(EvaluationCount(10_000))
    monkeypatch.setattr(forecast.time, "monotonic", lambda: 0.0)
    run_forecast.start_batch(replayed_count)
    monkeypatch.setattr(forecast.time, "monotonic", lambda: seconds + 30.0)
    run_forecast.record_finished(1, 0.5, running_count=3, startup_time=30.0)
    notice = capsys.readouterr().err
    assert (expected in notice and "max_evaluations" in notice) if expected else not notice


def test_notice_is_given_once_and_is_not_stored(run_spec, write, monkeypatch, capsys):
    monkeypatch.setattr(forecast, "NOTICE_THRESHOLD", 0)
    monkeypatch.setattr("numeth_cli.models.engines.MIN_POINT_TIME", 0)
    write("model.py", "def model(x):\n    return {'y': x}\n")
    outcome = run_spec(SPEC | {"model": {"python": "model.py:model"}}, workers=1)
    assert capsys.readouterr().err.count("Forecast: this run needs 300 evaluations") == 1
    assert "Forecast" not in (outcome.directory / "result.json").read_text()
