import json

import numpy as np
import pytest

from numeth_cli.errors import RunError

UNIT = {"low": 0, "high": 1}
ROD = {
    "study": "fem solve",
    "parameters": {"q": 1},
    "mesh": {"interval": {"x": [0, 1], "cells": 8}},
    "source": "q",
    "boundaries": {"all": {"dirichlet": 0}},
    "outputs": {"average": {"mean": "domain"}},
}


def build_spec(y="a + 2 * b * c", **keys):
    inputs, model = dict.fromkeys("abc", UNIT), {"expression": {"y": y}}
    spec = {"study": "mc sensitivity", "seed": 1, "inputs": inputs, "model": model}
    return spec | {"samples": 2048} | keys


def assert_covers(estimate, expected, max_width):
    assert estimate["low"] <= expected <= estimate["high"] <= estimate["low"] + max_width, estimate


def test_an_emulator_gives_groups_pairs_and_derived_outputs(run_spec, assert_verified):
    # In units of 1/36, a and d have the variance 3, and so have b and c, which interact by 1.
    spec = build_spec(max_evaluations=22, batch=6, second_order=True, groups={"g": ["a", "d"]})
    spec["inputs"]["d"], spec["model"]["derived"] = UNIT, {"z": "y + d"}
    outcome = run_spec(spec | {"confidence": 0.999})
    assert (outcome["evaluations"], outcome["surrogate.inputs"]) == (22, ["a", "b", "c"])
    assert_covers(outcome["outputs.z.total.g"], 6 / 13, 0.1)
    assert_covers(outcome["outputs.y.second"]["b*c"], 1 / 10, 0.1)
    assert_verified(outcome.directory)


def test_precision_ends_the_runs_early(run_spec):
    outcome = run_spec(build_spec("a + 2 * b + 0 * c", max_evaluations=80, precision=0.02))
    assert outcome["evaluations"] < 20
    assert_covers(outcome["outputs.y.total.b"], 0.8, 0.04)


def test_a_precision_beyond_the_budget_fails(run_spec):
    with pytest.raises(RunError, match="it needs more runs of the model"):
        run_spec(build_spec("sin(9 * a) + b * c", max_evaluations=6, precision=0.01))


def test_a_poor_emulator_has_wide_intervals(run_spec):
    outcome = run_spec(build_spec("a + b + 0.4 * sin(32 * pi * c)", max_evaluations=14))
    assert_covers(outcome["outputs.y.total.c"], 0.08 / (0.08 + 1 / 6), 1)
    assert outcome["can_be_fixed"] == []


def test_a_budget_below_the_first_fit_is_refused(run_spec):
    with pytest.raises(RunError, match="max_evaluations = 3 is too small"):
        run_spec(build_spec(max_evaluations=3))


@pytest.mark.parametrize("method", ["sobol", "pce"])
def test_reused_rows_answer_only_for_the_ranges_that_they_cover(run_spec, write, method):
    points = np.random.default_rng(0).random((30, 3)) * [1, 1, 0.5]
    rows = [f"{a},{b},{c},{a + 2 * b}" for a, b, c in points.tolist()]
    write("runs.csv", "\n".join(["a,b,c,y", *rows]))
    keys = {"method": method, "reuse": "runs.csv", "max_evaluations": 0}
    outcome = run_spec(build_spec("a + 2 * b + 9 * max(c - 0.6, 0)", **keys))
    assert (outcome["evaluations"], outcome["reused_evaluations"]) == (0, 30)
    assert outcome["can_be_fixed"] == []
    assert "do not cover the range of c" in " ".join(outcome.page.headline)


def test_an_integral_is_answered_from_reused_rows(run_spec, write):
    write("runs.csv", "\n".join(["a,y", *(f"{a / 11},{(a / 11) ** 2}" for a in range(12))]))
    spec = {"study": "mc integrate", "inputs": {"a": UNIT}, "model": {"expression": {"y": "a * a"}}}
    outcome = run_spec(spec | {"seed": 1, "reuse": "runs.csv", "max_evaluations": 0})
    assert outcome["outputs.y.mean.value"] == pytest.approx(1 / 3, abs=1e-3)


@pytest.mark.parametrize(
    ("keys", "path", "expected"),
    [
        ({"study": "mc sensitivity", "method": "local"}, "outputs.average.gradient.q", 1 / 12),
        ({"study": "mc integrate", "method": "gauss"}, "outputs.average.mean", 1 / 12),
        ({"study": "surrogate fit", "method": "pce", "max_evaluations": 12}, "mean", 1 / 12),
    ],
)
def test_the_mesh_error_is_included(run_spec, write, keys, path, expected):
    # The mean temperature is q/12, and eight linear cells give q/768 less.
    write("rod.yaml", json.dumps(ROD))
    spec = {"seed": 1, "inputs": {"q": {"low": 0.9, "high": 1.1}}, "model": {"fem": "rod.yaml"}}
    estimate = run_spec(spec | keys, workers=1)[path]
    assert_covers(estimate, expected, 0.01)
    assert estimate["error_sources"]["discretization"] > 5e-4
