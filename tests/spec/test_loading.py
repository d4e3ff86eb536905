import copy
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numeth_cli.catalogue import STUDIES, get_starter_directory
from numeth_cli.errors import ExpectationError, SpecError
from numeth_cli.runs.preparation import prepare_study
from numeth_cli.runs.request import RunRequest
from numeth_cli.spec.yaml_reader import read_yaml

SPEC = """\
study: mc run
seed: 1
samples: 1e2
inputs:
  x: {low: 0, high: 1}
  NO: 2*pi
model:
  expression: {y: x + NO}
"""


def get_spec_error(run_spec, text, **options):
    with pytest.raises(SpecError) as caught:
        run_spec(text, **options)
    return str(caught.value)


def test_yaml_scalars_avoid_implicit_conversions(tmp_path):
    data, _ = read_yaml(b"[1e-3, NO, off, 010, 1:30, 2020-01-02, true, '5']", "s", tmp_path)
    assert data == [0.001, "NO", "off", 10, "1:30", "2020-01-02", True, "5"]


def test_all_errors_are_reported_with_file_line_key_and_suggestion(run_spec):
    invalid_spec = SPEC.replace("samples", "sampels").replace("high", "hihg") + "sampler: lsh\n"
    first, second, third = get_spec_error(run_spec, invalid_spec).splitlines()
    assert first == "spec.yaml:3: sampels: unknown key; did you mean 'samples'?"
    assert second.startswith("spec.yaml:5: inputs.x.hihg: unknown key; did you mean 'high'")
    assert third.startswith("spec.yaml:9: sampler: 'lsh' is not a choice; did you mean 'lhs'")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x + NO", "max(x, NO)", "put it in quotes"),
        ("seed: 1", "seed: 1\nseed: 2", "spec.yaml:3: seed: repeats line 2"),
        ("  x:", "\tx:", "spaces, not tabs"),
        ("high: 1", "high: 1,5", "decimals with a point"),
        ("high: 1", "high:1", "space after the colon"),
        ("seed: 1", "seed: !!python/name:os.system", "tags"),
        ("x + NO", "x + N0", "spec.yaml:8: model.expression.y"),
        ("seed: 1", "include: spec.yaml", "includes itself"),
    ],
)
def test_common_syntax_errors_are_diagnosed(run_spec, old, new, message):
    assert message in get_spec_error(run_spec, SPEC.replace(old, new))


def test_an_alias_bomb_is_rejected(run_spec):
    levels = [f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 10)}]" for i in range(12)]
    assert "aliases expanded" in get_spec_error(run_spec, "\n".join(["a0: &a0 [1]", *levels]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_spec_saved_on_windows_gives_the_same_result(run_spec, tmp_path, encoding):
    clean = run_spec(SPEC).result
    (tmp_path / "spec.yaml").write_bytes(f"# °C\n{SPEC}".replace("\n", "\r\n").encode(encoding))
    assert run_spec(tmp_path / "spec.yaml").result == clean


def test_includes_merge_as_documented(run_spec, write):
    write("parts/f.py", "def f(x, k): return k * x")
    write(
        "parts/base.yaml",
        """
        name: base
        samples: 7
        inputs: {x: {dist: normal, mean: 9, std: 1}, k: 3, spare: 1}
        model: {python: "f.py:f"}
        expect: {evaluations: 0}
        """,
    )
    outcome = run_spec(
        "{study: mc run, include: parts/base.yaml, inputs: {x: {levels: [2]}, spare: null}}"
    )
    assert (outcome["name"], outcome["samples"]) == ("spec", 7)
    assert outcome["outputs.y.mean.value"] == 6


def test_the_recorded_spec_runs_to_the_same_result(run_spec):
    first = run_spec(SPEC.replace("seed: 1\n", ""), set={"inputs.x.high": 3})
    assert first["distributions.x.mean"] == 1.5
    assert run_spec(first.directory / "spec.yaml").result == first.result


@pytest.mark.parametrize(
    ("rule", "holds"),
    [
        ({"evaluations": 100}, True),
        ({"evaluations": {"min": 101}}, False),
        ({"outputs.y.mean.value": {"value": "2*pi + 0.5", "atol": 0.2}}, True),
        ({"outputs.y.quantiles": {"length": 99}}, False),
        ({"outputs.z.mean.value": 1}, False),
    ],
)
def test_expectations_decide_the_outcome(run_spec, rule, holds):
    if holds:
        assert run_spec(SPEC, set={"expect": rule}).exit_status == 0
    else:
        with pytest.raises(ExpectationError, match=next(iter(rule))):
            run_spec(SPEC, set={"expect": rule})


@settings(derandomize=True, max_examples=400)
@given(st.text(st.sampled_from("ab1 \n\t:-,[]{}&*!|>'\"#%?<~\\\x00é"), max_size=25))
def test_any_text_is_data_or_a_located_error(text):
    try:
        read_yaml(text.encode(), "spec.yaml", None)
    except SpecError as error:
        assert str(error).startswith("spec.yaml")


FUZZ_VALUES = [None, -1, 0, 0.5, 1e300, True, "", "x y", "1/0", [], [[]], [0, "a"], {}, {"a": {}}]


def iter_key_paths(data, parent_path=()):
    steps = data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
    for step in steps:
        yield (*parent_path, step)
        yield from iter_key_paths(data[step], (*parent_path, step))


@pytest.mark.parametrize("study", STUDIES)
def test_fuzzed_starter_is_prepared_or_rejected(study, monkeypatch):
    monkeypatch.chdir(get_starter_directory(study))
    text = (get_starter_directory(study) / f"{study.replace(' ', '-')}.yaml").read_bytes()
    original = read_yaml(text, "starter", get_starter_directory(study))[0]
    rng, rejected_count = random.Random(study), 0
    for _ in range(60):
        parent = spec = copy.deepcopy(original)
        *parent_path, last = rng.choice(list(iter_key_paths(spec)))
        for step in parent_path:
            parent = parent[step]
        parent[last] = rng.choice(FUZZ_VALUES)
        try:
            prepare_study(RunRequest(spec, study))
        except SpecError:
            rejected_count += 1
    assert rejected_count > 10


def test_options_from_python_are_checked_like_the_command_lines(run_spec):
    spec = "study: mc run\nsamples: 9\ninputs: {x: {low: 0, high: 1}}\nmodel: {expression: x}"
    assert run_spec(spec, seed=np.int64(3))["seed"] == 3
    with pytest.raises(SpecError, match="workers: must be at least 1"):
        run_spec(spec, workers=-1)
