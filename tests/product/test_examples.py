"""The manual's commands, the examples and the starters, as a user runs them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs.make_results import PAGES, extract_specs, get_local_overrides, run_example
from numeth_cli.catalogue import GROUPS, STUDIES, get_starter_directory
from numeth_cli.runs.inspection import prepare_for_check
from numeth_cli.runs.request import RunRequest

ROOT = Path(__file__).parents[2]
# The keys of result.json that version 0.1.0 writes for each starter. Users' scripts read them.
FORMAT_1_KEYS = json.loads((ROOT / "tests/fixtures/format_1/result_keys.json").read_bytes())
EXAMPLES = sorted([*ROOT.glob("configs/*.yaml"), *ROOT.glob("configs/blade/[1-9b]*.yaml")])


def extract_commands(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    return re.findall(r"^(?:numeth|cd|cc) .*", "".join(blocks), re.M)


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def is_run_by_the_manual(example):
    command = rf"numeth \w+ \w+ {re.escape(example.relative_to(ROOT).as_posix())}( +#.*)?"
    return any(re.fullmatch(command, line) for page in PAGES for line in extract_commands(page))


@pytest.mark.manual
@pytest.mark.parametrize("page", list(filter(extract_commands, PAGES)), ids=lambda page: page.name)
def test_the_manuals_commands_work(page, tmp_path):
    commands = extract_commands(page)
    if any(line.startswith("cc ") for line in commands) and not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    for directory in ("configs", "docs/examples"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "NUMETH_RUNS": "", "NUMETH_DEBUG": "1"}
    script = ["sh", "-ex", "-c", "\n".join(commands)]
    process = subprocess.run(script, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "could not be drawn" not in process.stderr


@pytest.mark.parametrize("page", list(filter(extract_specs, PAGES)), ids=lambda page: page.name)
def test_the_manuals_specs_are_valid(page, tmp_path):
    for directory in ("configs", "docs"):
        (tmp_path / directory).symlink_to(ROOT / directory)
    for spec_text in extract_specs(page):
        (tmp_path / "spec.yaml").write_text(spec_text, encoding="utf-8")
        overrides = get_local_overrides(spec_text)
        request = RunRequest(tmp_path / "spec.yaml", overrides=overrides)
        assert spec_text.startswith(f"study: {prepare_for_check(request).spec.study}")


@pytest.mark.manual
@pytest.mark.parametrize("page", list(filter(extract_specs, PAGES)), ids=lambda page: page.name)
def test_the_manuals_specs_run(page):
    assert all(map(run_example, extract_specs(page)))


@pytest.mark.manual
@pytest.mark.parametrize("group", [*GROUPS, "blade"])
def test_the_other_examples_meet_their_expectations(group, run_cli):
    specs = [path for path in EXAMPLES if path.name.startswith(group)]
    if others := [path for path in specs if not is_run_by_the_manual(path)]:
        assert "could not be drawn" not in run_cli("run", *others).stderr
    assert specs


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_every_example_has_an_expectation_and_is_run(example):
    assert "\nexpect:" in example.read_text(encoding="utf-8")
    assert example.name.startswith((*GROUPS, "blade")) or is_run_by_the_manual(example)


@pytest.mark.parametrize("study", STUDIES)
def test_starter_verifies_and_keeps_format_1_keys(
    study, run_spec, assert_verified, list_key_paths, tmp_path
):
    shutil.copytree(get_starter_directory(study), tmp_path, dirs_exist_ok=True)
    outcome = run_spec(tmp_path / f"{study.replace(' ', '-')}.yaml")
    assert outcome.page.headline
    assert assert_verified(outcome.directory)
    assert set(FORMAT_1_KEYS.get(study, ())) - list_key_paths(outcome.result) == set()


def test_documentation_links_resolve():
    for page in [*PAGES, ROOT / "CONTRIBUTING.md"]:
        text = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.S)
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            assert not anchor or anchor in list_anchors(path), f"{page.name}: {target}#{anchor}"


def test_the_spec_reference_is_current():
    from docs.make_reference import PAGE, render_reference

    assert PAGE.read_text(encoding="utf-8") == render_reference(), "run `make docs`"


def test_the_benchmark_summary_is_current():
    from benchmarks.summary import format_generated_parts

    for page, text in format_generated_parts().items():
        assert text in page.read_text(encoding="utf-8"), "run `python -m benchmarks.summary`"
