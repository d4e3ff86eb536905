"""Evaluations are shared between runs, capped, and never paid for twice."""

import shutil

import numpy as np
import pytest

from numeth_cli.errors import RunError, SpecError
from numeth_cli.runs.preparation import prepare_study
from numeth_cli.runs.request import RunRequest

UNIT = {"low": 0, "high": 1}
FORMULA = {"expression": {"y": "a + 2*b"}}


@pytest.fixture
def program(write, tmp_path):
    """A program that prints its arguments' sum, and a function that counts its launches."""
    write("sum.sh", f'#!/bin/sh\necho >> {tmp_path}/launches\nawk "BEGIN {{print $1 + $2}}"\n')
    return lambda: len((tmp_path / "launches").read_text())


def build_design(model, inputs, **design):
    return {"study": "doe design", "seed": 1, "inputs": inputs, "model": model, "design": design}


def read_training_data(tmp_path, **spec):
    spec = {"study": "mc run", "inputs": {"a": UNIT, "b": UNIT}, "model": FORMULA} | spec
    prepared = prepare_study(RunRequest(spec, output_directory=tmp_path / "runs"))
    return prepared.context.evaluators[0].read_training_data()


def test_an_identical_deck_is_launched_once(run_spec, program):
    model = {"command": "./sum.sh {a} {b}", "outputs": ["y"], "derived": {"z": "y*c"}}
    inputs = {"a": UNIT, "b": UNIT, "c": UNIT}
    outcome = run_spec(build_design(model, inputs, method="full_factorial", replicates=2))
    table = np.genfromtxt(outcome.directory / "design.csv", delimiter=",", names=True)
    assert program() == outcome["evaluations"] == 4
    assert table["z"] == pytest.approx((table["a"] + table["b"]) * table["c"])
    assert table.size == 16


def test_a_seeded_program_is_launched_for_each_replicate(run_spec, program):
    model = {"command": "./sum.sh {a} {seed}", "outputs": ["y"]}
    run_spec(build_design(model, {"a": UNIT}, method="full_factorial", replicates=3))
    assert program() == 6


@pytest.mark.parametrize(("noise", "evaluations"), [("0", 3), ("random.random()", 40)])
def test_a_function_is_repeated_only_if_it_is_noisy(noise, evaluations, run_spec, write):
    write("f.py", f"import random\ndef f(a):\n    return a + {noise}\n")
    spec = {"study": "mc run", "seed": 1, "samples": 40, "model": {"python": "f.py:f"}}
    outcome = run_spec(spec | {"inputs": {"a": {"levels": [0, 1]}}}, workers=1)
    assert outcome["evaluations"] == evaluations


def test_a_design_over_the_cap_is_refused_before_any_run(run_spec):
    spec = build_design(FORMULA, {"a": UNIT, "b": UNIT}, method="lhs", runs=12)
    with pytest.raises(SpecError, match="is 10, but the design has 12 runs"):
        run_spec(spec | {"max_evaluations": 10})


def test_the_cap_stops_a_method_that_cannot_keep_to_it(tmp_path):
    spec = build_design(FORMULA, {"a": UNIT, "b": UNIT}, method="lhs", runs=4)
    evaluator = prepare_study(RunRequest(spec | {"max_evaluations": 4})).context.evaluators[0]
    with pytest.raises(RunError, match="max_evaluations = 4"):
        evaluator({"a": np.zeros(5), "b": np.zeros(5)})
    assert evaluator.evaluations == 0


def test_runs_and_tables_accumulate_as_training_data(run_spec, write, assert_verified, tmp_path):
    write("old.csv", "id,a,b,y\n1,0.5,0.25,1\n2,1,1,3\n3,0,1,failed\n4,1,1,3\n")
    spec = build_design(FORMULA, {"a": UNIT, "b": UNIT}, method="lhs", runs=6)
    spec |= {"max_evaluations": 6}
    first = run_spec(spec | {"reuse": "old.csv"})
    wider = {"a": {"low": 0, "high": 9}, "b": UNIT, "unread": UNIT}
    second = run_spec(spec | {"inputs": wider, "seed": 2}, reuse=first.directory)
    shutil.rmtree(first.directory)
    assert_verified(second.directory)
    inputs, outputs = read_training_data(tmp_path, reuse=[str(second.directory), "old.csv"])
    assert outputs["y"].size == 2 + 6 + 6
    assert outputs["y"] == pytest.approx(inputs["a"] + 2 * inputs["b"])
    with pytest.raises(SpecError, match="stale"):
        read_training_data(tmp_path, reuse="latest", model={"expression": {"y": "a + 3*b"}})


def test_a_table_may_omit_constants_but_not_varying_inputs(write, tmp_path, monkeypatch):
    monkeypatch.chdir(write("old.csv", "a,y\n0.5,4.5\n1,5\n").parent)
    inputs, _ = read_training_data(tmp_path, reuse="old.csv", inputs={"a": UNIT, "b": 2})
    assert inputs["b"].tolist() == [2, 2]
    with pytest.raises(SpecError, match="no column 'b'"):
        read_training_data(tmp_path, reuse="old.csv")
