import numpy as np
import pytest

from numeth_cli.errors import RunError, SpecError

UNIT = {"low": 0, "high": 1}
NORMAL = {"dist": "normal", "mean": 0, "std": 1}
CORRELATED = {"pearson": [["a", "b", 0.5]]}


def build_spec(y="a + 2 * b + 0 * c", form=UNIT, **keys):
    outputs = y if isinstance(y, dict) else {"y": y}
    inputs = dict.fromkeys("abc", form)
    model = {"expression": outputs}
    return {"study": "mc sensitivity", "seed": 1, "inputs": inputs, "model": model, **keys}


def get_values(outcome, path):
    return {name: estimate["value"] for name, estimate in outcome[path].items()}


@pytest.mark.parametrize("method", ["sobol", "given_data", "pce"])
def test_offsets_and_scales_change_nothing_and_a_constant_has_no_indices(run_spec, method):
    outputs = {"far": "1e9 + a + 2 * b", "tiny": "1e-20 * (a + 2 * b)", "flat": "0.3 + 0 * a"}
    outcome = run_spec(build_spec(outputs, method=method))
    for output in ("far", "tiny"):
        first = get_values(outcome, f"outputs.{output}.first")
        assert first == pytest.approx({"a": 0.2, "b": 0.8, "c": 0}, abs=0.01)
    assert outcome["outputs.flat.first.a.value"] is None


@pytest.mark.parametrize("method", ["sobol", "morris", "pce"])
def test_factor_prioritization_and_fixing(run_spec, method):
    outcome = run_spec(build_spec(method=method), report=method == "morris")
    assert outcome["pin_down.y.0"] == "b"
    assert outcome["can_be_fixed"] == ["c"]


@pytest.mark.parametrize("method", ["sobol", "morris"])
def test_many_small_inputs_are_not_all_fixable(run_spec, method):
    # Each of the forty has 1/140 of the variance, so one may be fixed, and two may not.
    inputs = {"a": UNIT, "x": UNIT | {"size": 40}}
    outcome = run_spec(build_spec("10 * a + sum(x)", method=method) | {"inputs": inputs})
    assert len(outcome["can_be_fixed"]) == 1


@pytest.mark.parametrize("method", ["sobol", "given_data"])
def test_only_a_heavy_tail_is_warned_of(run_spec, method):
    keys = {"form": NORMAL, "method": method, "samples": 512}
    assert "extreme values" in run_spec(build_spec("exp(a + b + c)", **keys))["warnings.0"]
    assert run_spec(build_spec("a + b + c", **keys))["warnings"] == []


@pytest.mark.parametrize("method", ["sobol", "morris", "local"])
@pytest.mark.parametrize(("y", "message"), [("sqrt(-1 - a)", "too few"), ("1e170 * a", "rescale")])
def test_outputs_that_allow_no_estimate(run_spec, method, y, message):
    with pytest.raises(RunError, match=message):
        run_spec(build_spec(y, method=method, execution={"on_failure": "skip"}))


def test_interaction_only_input_is_not_fixable(run_spec):
    outcome = run_spec(build_spec("a + b * c", NORMAL, second_order=True))
    assert outcome["can_be_fixed"] == []
    assert outcome["outputs.y.second.b*c.value"] == pytest.approx(0.5, abs=0.02)
    assert run_spec(build_spec("a + b * c", NORMAL, method="given_data"))["can_be_fixed"] is None


def test_correlated_inputs_get_given_data_unless_they_share_a_group(run_spec):
    ungrouped = run_spec(build_spec("a + b + c", NORMAL, correlation=CORRELATED))
    assert ungrouped["method"] == "given_data"
    assert ungrouped["outputs.y.first.a.value"] == pytest.approx(1.5**2 / 4, abs=0.01)
    keys = {"correlation": CORRELATED, "groups": {"pair": ["a", "b"]}}
    grouped = run_spec(build_spec("a + b + c", NORMAL, **keys))
    assert get_values(grouped, "outputs.y.total") == pytest.approx(
        {"pair": 0.75, "c": 0.25}, abs=0.01
    )


def test_the_result_does_not_depend_on_the_workers(run_spec):
    large = build_spec("sum(a^2) * b", samples=2**16) | {
        "inputs": {"a": UNIT | {"size": 12}, "b": UNIT}
    }
    assert run_spec(large, workers=1).result == run_spec(large, workers=3).result


def test_scrambles_that_do_not_fill_the_last_chunk(run_spec):
    inputs = {"a": UNIT, "x": UNIT | {"size": 100}}
    outcome = run_spec(build_spec("10 * a + sum(x)", samples=5000) | {"inputs": inputs})
    assert outcome["evaluations"] == 10 * 512 * 103
    assert outcome["outputs.y.first.a.value"] == pytest.approx(0.5, abs=0.02)


def test_skipped_failures_give_indices_conditional_on_success(run_spec):
    outcome = run_spec(
        build_spec("2 * a + b + 0 * sqrt(0.5 - a)", execution={"on_failure": "skip"})
    )
    assert outcome["outputs.y.total.a.value"] == pytest.approx(0.5, abs=0.02)
    assert any("left out" in warning for warning in outcome["warnings"])


def test_local_gradients_at_a_chosen_point(run_spec):
    outcome = run_spec(build_spec("a^2 * b + c", method="local", at={"a": 1}))
    assert get_values(outcome, "outputs.y.gradient") == pytest.approx(
        {"a": 1, "b": 1, "c": 1}, 1e-4
    )


@pytest.mark.parametrize(
    ("formula", "slope"), [("sin(900*a)", 900 * np.cos(450)), ("1e9 + exp(a)", np.exp(0.5))]
)
def test_a_local_step_suits_fine_detail_and_a_large_offset(run_spec, formula, slope):
    gradient = run_spec(build_spec(formula, method="local", at={"a": 0.5}))["outputs.y.gradient.a"]
    assert gradient["low"] < slope < gradient["high"]
    assert gradient["value"] == pytest.approx(slope, rel=1e-4)


def test_indices_from_an_earlier_run(run_spec):
    sample = run_spec(build_spec() | {"study": "mc run", "samples": 5000})
    outcome = run_spec({"study": "mc sensitivity", "run": str(sample.directory)})
    assert outcome["evaluations"] == 0
    first = get_values(outcome, "outputs.y.first")
    assert first == pytest.approx({"a": 0.2, "b": 0.8, "c": 0}, abs=0.03)


@pytest.mark.parametrize("method", ["given_data", "pce"])
def test_indices_from_a_table_with_labels(run_spec, write, method):
    rng = np.random.default_rng(0)
    rows = zip(rng.random(2000), rng.choice(["steel", "oak"], 2000), strict=True)
    lines = [f"{x},{material},{3**0.5 * x + (material == 'oak')}" for x, material in rows]
    write("tests.csv", "\n".join(["x,material,sag", *lines]))
    inputs = {"x": UNIT, "material": {"levels": ["steel", "oak"]}}
    keys = {"data": "tests.csv", "inputs": inputs, "response": "sag", "method": method}
    first = get_values(run_spec({"study": "mc sensitivity", **keys}), "outputs.sag.first")
    assert first == pytest.approx({"x": 0.5, "material": 0.5}, abs=0.04)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"method": "sobol", "correlation": CORRELATED}, "given_data"),
        ({"method": "pce", "correlation": CORRELATED}, "given_data"),
        ({"method": "morris", "second_order": True}, "does not apply"),
        ({"groups": {"g": ["a", "bb"]}}, "did you mean 'b'"),
        ({"groups": {"g": ["a"], "h": ["a"]}}, "already"),
        ({"response": "z"}, "no output 'z'"),
        ({"samples": 4}, "at least 8"),
        ({"method": "local", "at": {"a": 2}}, "between 0 and 1"),
    ],
)
def test_invalid_specs_are_rejected(run_spec, keys, message):
    with pytest.raises(SpecError, match=message):
        run_spec(build_spec(**keys))
