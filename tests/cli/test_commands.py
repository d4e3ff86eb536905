import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

from numeth_cli import __version__
from numeth_cli.catalogue import STUDIES, get_starter_directory
from numeth_cli.runs.schema import build_json_schema
from numeth_cli.spec.yaml_reader import read_yaml

CONFIGS = Path(__file__).parents[2] / "configs"
SPEC = "study: mc run\nsamples: 50\ninputs: {x: {low: 0, high: 1}}\nmodel: {expression: log(x)}\n"


def test_the_command_line_starts_without_numpy():
    program = "import sys, numeth_cli.cli.app as m; m.build_app(); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_version(run_cli):
    assert run_cli("--version").stdout == f"numeth {__version__}\n"


def test_new_writes_a_spec_that_runs_and_overwrites_nothing(run_cli, tmp_path):
    run_cli("new", "rsm", "fit")
    document = json.loads(run_cli("rsm", "fit", "rsm-fit.yaml", "--json", "--no-report").stdout)
    assert Path(document["run"]).parent == tmp_path / "runs"
    (tmp_path / "rsm-fit.yaml").write_text("mine")
    run_cli("new", "rsm", "fit", status=2)
    assert (tmp_path / "rsm-fit.yaml").read_text() == "mine"


def test_batch_continues_and_exits_with_highest_status(run_cli, write, tmp_path):
    write("a.yaml", SPEC + "expect: {evaluations: 1}")
    write("b.yaml", SPEC.replace("low: 0", "low: -1"))
    write("c.yaml", SPEC + "<oops>: 1")
    write("d.yaml", SPEC)
    specs = [f"{name}.yaml" for name in "abcd"]
    process = run_cli("run", *specs, "--junit", "ci/j.xml", "--json", "--no-report", status=3)
    assert [case["exit_status"] for case in json.loads(process.stdout)] == [1, 3, 2, 0]
    cases = ElementTree.parse(tmp_path / "ci/j.xml").findall("testsuite/testcase")
    assert [case[0].tag for case in cases] == ["failure", "error", "error", "system-out"]


def test_check_evaluates_once_and_shows_deck_command_and_numbers(run_cli, write, tmp_path):
    write("deck.template", "LOAD {x:10.3e}")
    write("solver.sh", f"echo >> {tmp_path}/launches; echo 1.5D+03")
    model = "{command: sh solver.sh, templates: {deck.inp: deck.template}, outputs: y}"
    write("spec.yaml", SPEC.replace("{expression: log(x)}", model))
    stdout = run_cli("check", "spec.yaml", "--evaluate").stdout
    assert all(text in stdout for text in ("LOAD  5.000e-01", "solver.sh", "y = 1500.0"))
    assert (tmp_path / "launches").read_text() == "\n"
    assert not (tmp_path / "runs").exists()


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(json.dumps(build_json_schema(list(STUDIES))))
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_schema_admits_every_example_and_starter(validator):
    starters = [
        get_starter_directory(study) / f"{study.replace(' ', '-')}.yaml" for study in STUDIES
    ]
    for path in [*CONFIGS.glob("*.yaml"), *CONFIGS.glob("blade/*.yaml"), *starters]:
        spec = read_yaml(path.read_bytes(), path.name, path.parent)[0]
        assert not [(e.json_path, e.message) for e in validator.iter_errors(spec)], path.name


def test_the_schema_rejects_a_misspelt_key(validator, tmp_path):
    assert validator.is_valid(read_yaml(SPEC.encode(), "", tmp_path)[0])
    assert not validator.is_valid(read_yaml(f"{SPEC}sampels: 1".encode(), "", tmp_path)[0])


def test_check_reports_every_spec(run_cli, write):
    specs = [write(name, "study: mc run\nsampels: 5") for name in ("a.yaml", "b.yaml")]
    message = run_cli("check", *specs, status=2).stderr
    assert "a.yaml:2" in message and "b.yaml:2" in message
