import pytest

from numeth_cli.errors import SpecError

TABLE = "run,x,machine,y\n1,1,1,3\n2,10,2,15\n3,100,1,7\n4,1000,2,\n5,1,2,13\n6,10,1,5\n"
LOG_X = {"x": {"low": 1, "high": 1000, "scale": "log"}}


@pytest.fixture
def run_fit(run_spec, tmp_path):
    def run_fit(text=TABLE, **keys):
        (tmp_path / "runs.csv").write_text(text)
        spec = {"data": str(tmp_path / "runs.csv"), "factors": ["x", "machine"], "response": "y"}
        return run_spec({"study": "rsm fit", "degree": 1, **spec, **keys})

    return run_fit


@pytest.mark.parametrize("choice", [5, {"run": 4}, {"x": "1e3", "machine": 2}])
def test_an_excluded_row_may_be_incomplete_and_is_shown(run_fit, choice):
    run = run_fit(exclude=[choice], inputs=LOG_X, categorical="machine")
    assert (run["rows"], run["excluded_rows"]) == (5, [5])
    assert "row 5 (4 | 1000 | 2 | )" in run["warnings"][0]
    assert run["coefficients"]["machine[2]"]["value"] == pytest.approx(10)
    assert run["coefficients"]["log(x)"]["value"] == pytest.approx(2 / 2.302585092994046)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"text": TABLE.replace("1000,2,", "1000,2,#DIV/0!")}, "row 5, column 'y'"),
        ({"exclude": [1]}, "rows 2 to 7"),
        ({"exclude": [{"run": 9}]}, "no row"),
        ({"factors": ["x", "Y"]}, "named twice"),
        ({"categorical": ["machin"]}, "did you mean 'machine'"),
        ({"model": {"expression": {"y": "x"}}}, "not both"),
        ({"design": {"method": "lhs", "runs": 9}}, "does not apply"),
        ({"exclude": [5], "blocks": "machine"}, "is a factor"),
        ({"text": TABLE.replace("3,100", "3,0"), "inputs": LOG_X}, "row 4, column 'x'"),
    ],
)
def test_errors_name_their_cause(run_fit, keys, message):
    with pytest.raises(SpecError, match=message):
        run_fit(**keys)


def test_label_that_occurs_once_gives_warning(run_fit):
    labels = ["new", "used"] * 4 + ["usde"]
    rows = (f"{i % 3},{label},{i}" for i, label in enumerate(labels))
    assert "'usde' in row 10 only" in run_fit("\n".join(["x,machine,y", *rows]))["warnings"][0]


def test_failed_runs_are_counted_and_left_out(run_spec):
    run = run_spec(
        {
            "study": "rsm fit",
            "inputs": {"x": {"low": -1, "high": 3}},
            "model": {"expression": {"y": "sqrt(x)^2"}},
            "design": {"method": "lhs", "runs": 20},
            "execution": {"on_failure": "skip"},
            "degree": 1,
        }
    )
    assert (run["rows"], run["failed_evaluations"]) == (15, 5)
    assert run["coefficients"]["x"]["value"] == pytest.approx(1)
    assert not run["best"]["minimum"]["inside_data"]
