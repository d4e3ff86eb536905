import numpy as np
import pytest

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.surrogates.active_learning import StopReason
from numeth_cli.errors import RunError, SpecError
from numeth_cli.spec.files import InputFileRegistry
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.spec.inputs import Inputs
from numeth_cli.spec.model import ModelSpec
from numeth_cli.studies.common.emulation.emulator import Emulator, Goal
from numeth_cli.studies.common.emulation.region import Region
from numeth_cli.studies.common.emulation.report import build_emulator_table, summarize_emulator
from numeth_cli.studies.common.emulation.spec import EmulationSpec
from numeth_cli.studies.study import Context

UNIT = {"low": 0, "high": 1}


class ExampleSpec(EmulationSpec):
    inputs: Inputs
    model: ModelSpec


@pytest.fixture
def create_emulator(tmp_path):
    def create_emulator(inputs, model, outputs=None, conditions=None, **keys):
        files = InputFileRegistry(tmp_path, tmp_path)
        with files.set_active():
            spec = ExampleSpec.model_validate({"inputs": inputs, "model": model, "seed": 1, **keys})
        context, space = Context(spec, files, 1), build_input_space(spec.inputs)
        context.bind_run_directory(tmp_path)
        evaluator = context.create_evaluator(spec.model, space.shapes, conditions=conditions)
        return Emulator(spec, context, evaluator, Region.from_space(space), outputs)

    return create_emulator


def test_only_required_outputs_and_model_inputs_are_emulated(create_emulator):
    inputs = {"a": UNIT, "b": UNIT, "limit": UNIT, "kind": {"levels": ["x", "y"]}, "c": 2}
    model = {
        "expression": {"y": "sin(c*a) + b*where(kind == 'x', 1, 2)", "unneeded": "sin(99*a)"},
        "derived": {"margin": "limit - y", "other": "unneeded + 1"},
    }
    emulator = create_emulator(inputs, model, ["margin"], max_evaluations=28, batch=8)
    assert emulator.train_surrogate() is StopReason.MAX_EVALUATIONS
    x = emulator.sample_region(64)
    outputs = emulator.evaluator(x)
    expected = x["limit"] - np.sin(2 * x["a"]) - x["b"] * np.where(x["kind"] == "x", 1, 2)
    assert set(outputs) == {"y", "margin"}
    assert outputs["margin"] == pytest.approx(expected, abs=1e-3)
    assert emulator.original.evaluations == 28
    assert summarize_emulator(emulator)["inputs"] == ["a", "b", "kind"]
    assert build_emulator_table(emulator).rows[0] == ["Training runs", "28"]


def test_realizations_of_a_curve_cover_its_error(create_emulator):
    t = np.linspace(0, 3, 40)
    model = {"expression": "a*exp(-3*k*t)"}
    emulator = create_emulator(
        {"a": UNIT, "k": UNIT}, model, None, {"t": t}, max_evaluations=20, batch=5
    )
    emulator.train_surrogate()
    x = emulator.sample_region(32)
    outputs = emulator.evaluator(x)
    errors = outputs["y"] - x["a"] * np.exp(-3 * x["k"] * t[:, None])
    drawn = emulator.evaluator.draw_realizations(x, outputs, np.random.default_rng(0), 64)
    paths = [each["y"] for each in drawn[ErrorSource.SURROGATE].iter_outputs(x, outputs)]
    assert errors.std() < 0.01
    assert np.mean(np.abs(errors) < 2 * np.std(paths, axis=0) + 1e-12) > 0.9


def test_runs_gather_at_the_threshold_of_an_indicator(create_emulator):
    class ThresholdGoal(Goal):
        def select_batch(self, emulator, size):
            return emulator.select_points(
                size, None, lambda _, y: [y["y"] > 0.5], space_filling_share=0
            )

    model = {"expression": "a + 0.2*abs(b - 0.5)"}
    emulator = create_emulator({"a": UNIT, "b": UNIT}, model, max_evaluations=22, batch=5)
    emulator.train_surrogate(ThresholdGoal())
    assert np.median(np.abs(emulator.get_runs()[1]["y"][10:] - 0.5)) < 0.05


def test_crash_region_is_predicted_with_its_uncertainty(create_emulator):
    model = {"expression": "b + 0*sqrt(a - 0.3) + a^2"}
    keys = {"max_evaluations": 24, "batch": 12, "execution": {"on_failure": "skip"}}
    emulator = create_emulator({"a": UNIT, "b": UNIT}, model, **keys)
    emulator.train_surrogate()
    y = emulator.evaluator({"a": np.array([0.02, 0.8]), "b": np.array([0.5, 0.5])})["y"]
    assert y == pytest.approx([np.nan, 1.14], abs=1e-3, nan_ok=True)
    x = emulator.sample_region(256)
    shares = emulator.model.sample_success(x, 64, np.random.default_rng(0)).mean(axis=1)
    assert shares.min() < 0.7 < shares.max()


def test_finite_region_is_exhausted(create_emulator):
    inputs = {"n": {"low": 1, "high": 4, "integer": True}}
    emulator = create_emulator(inputs, {"expression": "n^2"}, max_evaluations=30)
    assert emulator.train_surrogate() is StopReason.NO_CANDIDATES
    assert sorted(emulator.get_runs()[1]["y"]) == [1, 4, 9, 16]


def test_too_small_budget_is_refused_before_any_run(create_emulator):
    emulator = create_emulator({"a": UNIT}, {"expression": "a"}, max_evaluations=3)
    with pytest.raises(RunError, match="at least 5 runs"):
        emulator.train_surrogate()
    assert emulator.original.evaluations == 0


@pytest.mark.parametrize("is_table", [False, True])
def test_low_fidelity_runs_resolve_what_the_budget_cannot(create_emulator, write, is_table):
    rows = "".join(f"{a},{np.sin(30 * a) + a / 2}\n" for a in np.linspace(0, 1, 40))
    low_fidelity = {"inputs": {"cells": 2}, "samples": 40}
    if is_table:
        low_fidelity = {"data": str(write("coarse.csv", "a,y\n" + rows))}
    model = {"expression": "sin(30*a) + a/cells"}
    keys = {"max_evaluations": 10, "low_fidelity": low_fidelity}
    emulator = create_emulator({"a": UNIT, "cells": 100}, model, **keys)
    emulator.train_surrogate()
    x = emulator.sample_region(32)
    assert emulator.evaluator(x)["y"] == pytest.approx(np.sin(30 * x["a"]) + x["a"] / 100, abs=0.02)
    assert summarize_emulator(emulator)["low_fidelity"] == {"points": 40, "used": True}
    assert emulator.original.budget.spent == 10


def test_rare_level_is_a_factor(create_emulator):
    rare = {"dist": "discrete", "values": [0, 1], "probabilities": [0.99999, 0.00001]}
    model = {"expression": "a + crack"}
    emulator = create_emulator({"a": UNIT, "crack": rare}, model, max_evaluations=10)
    assert [factor.name for factor in emulator.runs.factors] == ["a", "crack"]


def test_convergence_is_confirmed_by_a_further_step(create_emulator):
    class LuckyGoal(Goal):
        def has_converged(self, emulator):
            return len(emulator.data.x) != 11

    emulator = create_emulator({"a": UNIT}, {"expression": "a^2"}, max_evaluations=30)
    assert emulator.train_surrogate(LuckyGoal()) is StopReason.CONVERGED
    assert emulator.original.evaluations == 13


def test_unmatched_low_fidelity_is_refused_before_any_run(create_emulator):
    low_fidelity = {"model": {"expression": {"p": "a", "q": "2*a"}}}
    with pytest.raises(SpecError, match="resembles y: p or q"):
        create_emulator(
            {"a": UNIT}, {"expression": "a"}, max_evaluations=10, low_fidelity=low_fidelity
        )
