import json
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.results import format_value
from numeth_cli.runs.storage.directory import truncate_large_tables
from numeth_cli.runs.storage.stored import StoredRun

MARKUP = "<script>alert(1)</script> [red]$x$"


def test_concurrent_runs_write_distinct_complete_directories(tmp_path):
    command = [sys.executable, "-m", "numeth_cli", "perm", "decompose", "(1,2)", "--no-report"]
    command += ["--quiet", "--out", tmp_path]
    assert [p.wait() for p in [subprocess.Popen(command) for _ in range(16)]] == [0] * 16
    runs = [StoredRun(path) for path in tmp_path.iterdir()]
    assert [(run.status, run.find_modified_files()) for run in runs] == [("done", [])] * 16


def test_run_is_self_contained_and_user_text_is_escaped(run_spec, write, tmp_path):
    write("model.py", "def f(x, kind): return x")
    inputs = {"x": {"low": 0, "high": 1}, "kind": {"levels": ["=1+1", MARKUP]}}
    spec = {"study": "mc run", "name": MARKUP, "samples": 50, "inputs": inputs}
    run = run_spec(spec | {"model": {"python": "model.py:f"}}, report=True).directory
    assert run.parent == tmp_path / "runs"
    for name in ("report.html", "summary.md", "result.json", "spec.yaml"):
        assert str(tmp_path) not in (run / name).read_text()
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((run / "report.html").read_text())
    assert not {"script", "link", "iframe"} & {tag for tag, _ in tags}
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert sources
    assert all(source.startswith("data:image/png") for source in sources)
    assert ",'=1+1," in (run / "samples.csv").read_text()
    manifest = json.loads((run / "manifest.json").read_text())
    assert manifest["read"].keys() == {"inputs/model.py"}
    assert {"result.json", "samples.csv", "journal.sqlite"} <= manifest["written"].keys()


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        (Estimate(77.65432, 0.04567), "77.654 ± 0.046"),
        (Estimate(1234567.0, 2345.0), "1.2346e6 ± 2300"),
        (Estimate(3.14159e-7, 1.2e-9), "3.142e-7 ± 1.2e-9"),
    ],
)
def test_digits_match_the_uncertainty(estimate, text):
    assert format_value(estimate) == text


def test_large_evaluations_table_is_truncated_but_the_posterior_is_not():
    columns, warnings = {f"x{i}": range(10_000) for i in range(1000)}, []
    files = dict.fromkeys(["evaluations.csv", "posterior.csv"], columns)
    files = truncate_large_tables(files, warnings.append)
    assert [len(table["x0"]) for table in files.values()] == [2000, 10_000]
    assert warnings == ["evaluations.csv is truncated to the first 2,000 of 10,000 rows."]
