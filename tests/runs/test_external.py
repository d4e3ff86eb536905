"""`external: true`: results that come back by hand, in pieces and through spreadsheets."""

import csv

import numpy as np
import pytest
from openpyxl import Workbook

from numeth_cli.errors import SpecError
from numeth_cli.runs.evaluations import export_evaluations
from numeth_cli.runs.interim import summarize_interim
from numeth_cli.runs.request import RunRequest
from numeth_cli.runs.resumption import resume_run
from numeth_cli.runs.storage.stored import StoredRun

RANGES = {"a": {"low": 0, "high": 1}, "b": {"low": 0, "high": 1}}
EXTERNAL = {"inputs": RANGES, "model": {"external": True, "outputs": "y"}, "seed": 1}
SAMPLE = EXTERNAL | {"study": "mc run", "samples": 6}
SEARCH = EXTERNAL | {"study": "opt minimize", "objective": "y", "batch": 2, "max_evaluations": 10}


def read_pending(outcome):
    with (outcome.directory / "pending.csv").open() as file:
        return list(csv.DictReader(file))


def fill_rows(rows):
    return [row | {"y": 1 + float(row["a"]) + 2 * float(row["b"])} for row in rows]


def write_rows(path, rows, **options):
    with path.open("w", newline="") as file:
        csv.writer(file, **options).writerows([rows[0], *(row.values() for row in rows)])
    return path


@pytest.fixture
def return_rows(tmp_path):
    """Resume with `rows`, a list of mappings or a file."""

    def return_rows(outcome, rows, **options):
        path = write_rows(tmp_path / "results.csv", rows) if isinstance(rows, list) else rows
        request = RunRequest(outcome.directory, result_files=[path], report=False, **options)
        return resume_run(outcome.directory, request)

    return return_rows


def test_pieces_in_any_order_and_format_give_the_in_process_result(run_spec, return_rows, tmp_path):
    outcome = run_spec(SAMPLE)
    rows = fill_rows(read_pending(outcome))
    assert list(rows[0]) == ["id", "a", "b", "y"]

    spreadsheet_rows = [
        {"note": "ok", "Y": repr(r["y"]).replace(".", ","), "ID": r["id"]}
        | {name: f"{float(r[name]):.6g}".replace(".", ",") for name in "ba"}
        for r in (rows[4], rows[1])
    ]
    outcome = return_rows(outcome, write_rows(tmp_path / "de.csv", spreadsheet_rows, delimiter=";"))
    assert (outcome.exit_status, outcome["evaluations"], outcome["pending_evaluations"]) == (
        4,
        2,
        4,
    )
    assert [row["id"] for row in read_pending(outcome)] == ["1", "3", "4", "6"]

    workbook = Workbook()
    for cells in (["id", "y"], [6, rows[5]["y"]], [2, round(rows[1]["y"], 6)], [1, None]):
        workbook.active.append(cells)
    workbook.save(tmp_path / "results.xlsx")
    outcome = return_rows(return_rows(outcome, tmp_path / "results.xlsx"), rows)

    expected = run_spec(SAMPLE | {"model": {"expression": "1 + a + 2*b"}})
    assert outcome["outputs.y.mean.value"] == pytest.approx(
        expected["outputs.y.mean.value"], rel=1e-14
    )
    assert not (outcome.directory / "pending.csv").exists()
    assert return_rows(outcome, rows).result == outcome.result


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"id": 99}, "id 99 is unknown"),
        ({"y": 7}, "id 1 conflicts with its earlier result"),
        ({"y": "failed"}, "id 1 conflicts with its earlier result"),
        ({"id": ""}, "a result needs an id"),
        ({"a": 0.123}, "id 1 asked for a = .* needs the exact point"),
        ({"y": "1.2.3x"}, "row 3, column 'y'.* not a finite number"),
    ],
)
def test_bad_row_is_refused_by_name_and_changes_nothing(run_spec, return_rows, cells, message):
    outcome = run_spec(SAMPLE)
    rows = fill_rows(read_pending(outcome))
    pending = read_pending(return_rows(outcome, rows[:1]))
    with pytest.raises(SpecError, match=message):
        return_rows(outcome, [rows[1], rows[0] | cells])
    assert read_pending(outcome) == pending
    assert return_rows(outcome, rows[2:])["pending_evaluations"] == 1


def test_finished_run_takes_a_correction(run_spec, return_rows, assert_verified):
    outcome = run_spec(SAMPLE)
    rows = [row | {"y": 2} for row in read_pending(outcome)]
    assert return_rows(outcome, [rows[0] | {"y": 20}, *rows[1:]])["outputs.y.mean.value"] == 5
    assert return_rows(outcome, rows[:1], replaces=True)["outputs.y.mean.value"] == 2
    assert_verified(outcome.directory)


def test_failed_row_stops_the_run_until_it_is_repeated_or_skipped(run_spec, return_rows):
    outcome = run_spec(SAMPLE)
    rows = [row | {"y": 2} for row in read_pending(outcome)]
    outcome = return_rows(outcome, [rows[0] | {"y": "FAILED"}, *rows[1:]])
    assert (outcome.exit_status, [row["id"] for row in read_pending(outcome)]) == (3, ["1"])
    outcome = return_rows(outcome, rows[1:], assignments=["execution.on_failure=skip"])
    assert (outcome["failed_evaluations"], outcome["outputs.y.mean.value"]) == (1, 2)
    assert return_rows(outcome, [rows[0] | {"y": 8}])["outputs.y.mean.value"] == 3


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("id,y\n1,failed\n", (1, 1)),
        ("id,y\n1,1\n2,2\n3,3\n", (3, 0)),  # the last row is no total
        ("id,y\n1,nan\n2,#N/A\n3,\n4,tbd\n5,2.5\n", (2, 1)),
        ("id,y,status\n1,0,crashed\n2,3,ok\n", (2, 1)),
        ("id,y,failed\n1,0,TRUE\n2,3,FALSE\n3,,x\n", (3, 2)),
    ],
)
def test_marks_of_failed_and_unfinished_rows(run_spec, return_rows, write, text, counts):
    outcome = return_rows(run_spec(SAMPLE), write("marked.csv", text))
    assert (outcome["evaluations"], outcome["failed_evaluations"]) == counts


def test_vectors_labels_and_partly_filled_rows_survive_an_edit(run_spec, return_rows):
    outcome = run_spec(
        SAMPLE
        | {"inputs": {"k": {"levels": ["=1+1", "-x"]}, "x": {"low": 0, "high": 1, "size": 2}}}
        | {"model": {"external": True, "outputs": ["v[2]"]}}
    )
    rows, path = read_pending(outcome), outcome.directory / "pending.csv"
    assert list(rows[0]) == ["id", "k", "x[0]", "x[1]", "v[0]", "v[1]"]
    assert {row["k"] for row in rows} <= {"'=1+1", "'-x"}
    write_rows(path, [row | {"v[0]": 3, "operator": "Kim"} for row in rows])
    outcome = resume_run(outcome.directory, RunRequest(path, report=False))
    assert "Kim" in (outcome.directory / "returned" / "001-pending.csv").read_text()
    outcome = return_rows(outcome, [row | {"v[1]": 4} for row in read_pending(outcome)])
    assert outcome["status"] == "done"
    assert (outcome.directory / "samples.csv").read_text().splitlines()[1].endswith("3.0,4.0")


def test_response_surface_fits_the_settings_that_were_run(run_spec, return_rows):
    design = {"method": "central_composite"}
    outcome = run_spec(EXTERNAL | {"study": "rsm fit", "design": design, "degree": 1})
    rows = read_pending(outcome)
    assert sum(row["a"] == row["b"] == "0.5" for row in rows) > 1  # each replicate is run
    with pytest.raises(SpecError, match="outside the input's range"):
        return_rows(outcome, fill_rows([rows[0] | {"a": 50}]))
    rows = fill_rows([row | {"a": 0.9 * float(row["a"])} for row in rows])
    assert return_rows(outcome, rows)["coefficients.a.value"] == pytest.approx(1)


def test_search_keeps_every_run_after_a_correction(run_spec, return_rows):
    outcome, rows = run_spec(SEARCH), []
    while outcome.exit_status:
        rounded = [r | {k: round(float(r[k]), 1) for k in "ab"} for r in read_pending(outcome)]
        rows += fill_rows(rounded)
        outcome = return_rows(outcome, [rows[0] | {"y": -9}, *rows[1:]])
    outcome = return_rows(outcome, rows[:1], replaces=True)
    best = min(rows, key=lambda row: row["y"])
    assert (outcome["status"], outcome["evaluations"], len(rows)) == ("done", 10, 10)
    assert outcome["optimum"] == {"a": best["a"], "b": best["b"]}


def test_budgeted_sample_takes_changed_settings(run_spec, return_rows):
    outcome = run_spec(EXTERNAL | {"study": "mc run", "max_evaluations": 12, "batch": 4})
    rows = [row | {"a": round(float(row["a"]), 1)} for row in read_pending(outcome)]
    assert return_rows(outcome, fill_rows(rows))["outputs.y.mean.value"] == pytest.approx(2.5, 1e-3)


def test_rounding_that_spoils_a_finite_difference_is_refused(run_spec, return_rows):
    inputs = {"a": {"low": 0, "high": 1, "start": 0.9}, "b": 0.5}
    outcome = run_spec(EXTERNAL | {"study": "opt minimize", "objective": "y", "inputs": inputs})
    outcome = return_rows(outcome, fill_rows(read_pending(outcome)))
    with pytest.raises(SpecError, match="needs the exact point"):
        return_rows(outcome, fill_rows([row | {"a": 0.9} for row in read_pending(outcome)]))


def test_next_four_experiments_meet_the_constraints(run_spec, write):
    points = np.random.default_rng(0).random((12, 2)).round(2) * 0.8
    write("done.csv", "a,b,y\n" + "".join(f"{a},{b},{(a - 1) ** 2 + b}\n" for a, b in points))
    goals = {"objectives": ["y", "a"], "constraints": ["a + b <= 0.8"]}
    outcome = run_spec(
        EXTERNAL | goals | {"study": "opt minimize", "batch": 4, "reuse": "done.csv"}
    )
    settings = {(float(row["a"]), float(row["b"])) for row in read_pending(outcome)}
    assert len(settings) == 4
    assert all(a + b <= 0.8 + 1e-9 and b < 0.1 for a, b in settings)  # the front is at b = 0


def test_each_row_of_data_is_a_point_unless_the_output_is_a_vector(run_spec, write):
    write("data.csv", "t,y\n1,2\n2,4\n3,6\n")
    spec = EXTERNAL | {"study": "opt fit", "data": "data.csv", "observations": {"y": {}}}
    spec["inputs"] = {"a": RANGES["a"]}
    assert [float(row["t"]) for row in read_pending(run_spec(spec))] == [1, 2, 3]
    spec["model"] = {"external": True, "outputs": "y[3]"}
    assert list(read_pending(run_spec(spec))[0]) == ["id", "a", "y[0]", "y[1]", "y[2]"]


def test_waiting_run_shows_and_exports_what_has_finished(run_spec, return_rows, tmp_path):
    outcome = run_spec(SEARCH | {"constraints": ["y >= 2"]})
    rows = read_pending(outcome)
    return_rows(
        outcome, [row | {"y": y} for row, y in zip(rows, [5, 1, 3, "failed"], strict=False)]
    )
    run = StoredRun(outcome.directory)
    values = summarize_interim(run)[0]
    assert (values["status"], values["evaluations"], values["failed_evaluations"]) == (
        "waiting",
        4,
        1,
    )
    inputs = {name: float(rows[2][name]) for name in "ab"}
    assert values["best"] == {"inputs": inputs, "objective": 3, "feasible": True}
    assert export_evaluations(run, tmp_path / "so-far.csv") == 4
    for source in ("so-far.csv", outcome.directory):
        assert run_spec(SEARCH, reuse=source)["reused_evaluations"] == 3
