import csv
import inspect
import random
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import numeth_cli
from numeth_cli.errors import EXIT_WAITING
from numeth_cli.runs.request import RunRequest
from numeth_cli.runs.resumption import resume_run
from numeth_cli.runs.storage.stored import StoredRun
from numeth_cli.runs.verification import verify_run
from numeth_cli.spec.expect import lookup_path


@pytest.fixture
def write(tmp_path):
    """Write dedented text to a file under `tmp_path`, and return its path."""

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        if text.lstrip().startswith("#!"):
            path.chmod(0o755)
        return path

    return write


@pytest.fixture
def run_spec(tmp_path, write, monkeypatch):
    """Run YAML text, a mapping or a path in this process, with `tmp_path` as working directory.

    Return the outcome (`outcome["outputs.y.mean.value"]`, `outcome.directory`), or raise
    SpecError or RunError. Options are those of `numeth_cli.run`; `report` is off by default.
    """
    monkeypatch.chdir(tmp_path)
    # Specs without a seed get distinct ones, which are the same whenever the test runs.
    monkeypatch.setattr("secrets.randbelow", random.Random(0).randrange)

    def run_spec(spec, **options):
        source = write("spec.yaml", spec) if isinstance(spec, str) else spec
        outcome = numeth_cli.run(source, **{"out": tmp_path / "runs", "report": False} | options)
        assert not [warning for warning in outcome.page.warnings if "could not be drawn" in warning]
        return outcome

    return run_spec


@pytest.fixture
def complete_external_run():
    """Fill in pending.csv with `function(**inputs)`, a mapping of cells, until the run ends."""

    def complete_external_run(outcome, function):
        while outcome.exit_status == EXIT_WAITING:
            run, path = outcome.directory, outcome.directory / "pending.csv"
            rows = list(csv.DictReader(path.read_text().splitlines()))
            for row in rows:
                names = inspect.signature(function).parameters
                row.update(function(**{name: float(row[name]) for name in names}))
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
            outcome = resume_run(run, RunRequest(run, report=False))
        return outcome

    return complete_external_run


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """Run the `numeth` executable in `tmp_path`, and return the completed process."""
    monkeypatch.setenv("NUMETH_RUNS", str(tmp_path / "runs"))
    monkeypatch.setenv("NUMETH_DEBUG", "1")

    def run_cli(*arguments, status=0, cwd=tmp_path):
        command = [Path(sys.executable).with_name("numeth"), *map(str, arguments)]
        process = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=200)
        assert "Traceback" not in process.stderr, process.stderr
        assert status is None or process.returncode == status, process.stderr
        return process

    return run_cli


@pytest.fixture
def assert_verified():
    """Assert that a run passes `runs verify`, and return the values of its answers."""

    def assert_verified(directory):
        run = StoredRun(directory)
        verification = verify_run(run, None, RunRequest(directory))
        assert verification.verified and not verification.changed_environment, verification
        return [lookup_path(run.result, answer["path"]) for answer in run.manifest["answers"]]

    return assert_verified


@pytest.fixture
def solve(run_spec):
    """`fem solve` with the given keys, which writes no field unless asked to."""

    def solve(**keys):
        return run_spec({"study": "fem solve", "save_field": False} | keys)

    return solve


@pytest.fixture
def build_grid():
    """The `mesh` block of the unit interval, square or cube."""

    def build_grid(dim, cells):
        axes = {name: [0, 1] for name in "xyz"[:dim]}
        return {("interval", "rectangle", "box")[dim - 1]: axes | {"cells": cells}}

    return build_grid


@pytest.fixture
def write_table(tmp_path):
    """Write columns to a CSV file under `tmp_path`, and return its name."""

    def write_table(name, **columns):
        rows = [columns, *zip(*(np.asarray(c).tolist() for c in columns.values()), strict=True)]
        (tmp_path / name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return name

    return write_table


@pytest.fixture
def read_records():
    """Reads one of a run's CSV files as a record array."""

    def read_records(outcome, name):
        path = outcome.directory / name
        return np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8-sig")

    return read_records


@pytest.fixture
def list_key_paths():
    """Return the set of dotted key paths in JSON data, without list indices."""

    def list_key_paths(data):
        if isinstance(data, list):
            return {path for item in data for path in list_key_paths(item)}
        items = data.items() if isinstance(data, dict) else ()
        return {p for k, v in items for p in (k, *(f"{k}.{tail}" for tail in list_key_paths(v)))}

    return list_key_paths
