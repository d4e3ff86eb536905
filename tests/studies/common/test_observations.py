import sys

import pytest

from numeth_cli.errors import SpecError

# y = 2x but for residuals that are orthogonal to x, so the least-squares slope is exactly 2.
DATA = "X,y,note\n1,2.2,\n2,3.9,n/a\n3,6.0,ok\n"
SPEC = """
study: opt fit
data: data.csv
inputs: {b: {start: 1}}
observations: {y: {}}
"""


@pytest.fixture
def run_fit(run_spec, write):
    write("data.csv", DATA)
    return lambda text: run_spec(SPEC + text)


@pytest.mark.parametrize(
    "model",
    ["{expression: {y: b*x}}", "{python: model.py:f}", "{python: model.py:f, vectorized: true}"],
)
def test_columns_reach_the_model_by_name(run_fit, write, model):
    write("model.py", "def f(b, x):\n    return b * x\n")
    assert run_fit(f"model: {model}")["parameters.b.value"] == pytest.approx(2)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
def test_a_six_digit_program_returns_all_rows_at_once(run_fit, write):
    write("solver", "#!/bin/sh\nawk -v b=$1 'BEGIN { print b, 2*b, 3*b }'\n")
    model = "model: {command: './solver {b}', outputs: ['y[3]']}\n"
    result = run_fit(model)
    assert result["parameters.b.value"] == pytest.approx(2, abs=1e-4)
    assert result["parameters.b.std_error"] == pytest.approx((0.05 / 2 / 14) ** 0.5, rel=1e-2)
    assert run_fit(model + "exclude: 2")["parameters.b.value"] == pytest.approx(25.8 / 13, abs=1e-4)
    write("solver", "#!/bin/sh\necho $1 $1 $1 $1\n")
    with pytest.raises(SpecError, match="4 values for 3 rows"):
        run_fit(model.replace("[3]", "[4]"))


def test_a_function_predicts_at_new_conditions(run_spec, write):
    write("data.csv", DATA)
    write("model.py", "def f(b, x):\n    return b * x\n")
    result = run_spec(
        """
        study: bayes calibrate
        data: data.csv
        method: laplace
        inputs: {b: {dist: normal, mean: 2, std: 1}}
        model: {python: model.py:f, vectorized: true}
        observations: {y: {std: 0.1}}
        predict: {at: [{x: 5}, {x: 10}]}
    """,
        seed=1,
    )
    assert [entry["y"]["mean"] for entry in result["predictions"]] == pytest.approx(
        [10, 20], abs=0.02
    )


def test_one_number_predicts_repeated_measurements(run_fit):
    assert run_fit("model: {expression: {y: b}}")["parameters.b.value"] == pytest.approx(12.1 / 3)


@pytest.mark.parametrize(
    ("model", "message"),
    [("{z: b*x}", "not an output"), ("{y: b*t}", "unknown name 't'"), ("{y: b*note}", "row 2")],
)
def test_unmatched_names_are_rejected(run_fit, model, message):
    with pytest.raises(SpecError, match=message):
        run_fit(f"model: {{expression: {model}}}")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
def test_events_index_rows_of_program_without_input_columns(run_spec, write):
    write("data.csv", DATA)
    write("solver", "#!/bin/sh\nawk -v b=$1 'BEGIN { print b; print 2*b; print 3*b }'\n")
    spec = """
        study: bayes calibrate
        data: data.csv
        method: laplace
        inputs: {b: {dist: normal, mean: 2, std: 1}}
        model: {command: './solver {b}', outputs: [y], derived: {twice: 2*b}}
        observations: {y: {std: 0.1}}
        predict: {at: [{limit: 6}, {limit: 7}], probabilities: {high: 'y[2] > limit'}}
    """
    result = run_spec(spec, seed=1)
    probabilities = [entry["probabilities"]["high"]["value"] for entry in result["predictions"]]
    assert probabilities == pytest.approx([0.5, 0], abs=0.05)
    assert result["predictions.1.twice.mean"] == pytest.approx(4, abs=0.02)
    # Six printed digits must not corrupt the finite-difference Hessian.
    assert result["parameters.b.std"] == pytest.approx((1 + 14 / 0.01) ** -0.5, rel=0.02)


def test_one_solve_serves_every_probe(run_fit, write):
    rod = """
        parameters: {b: 1, depth: 1}
        mesh: {interval: {x: [0, 4], cells: 4}}
        boundaries: {left: {dirichlet: 0}, right: {neumann: b}}
        outputs: {y: {point: [depth]}}
    """
    write("rod.yaml", rod)
    assert "takes none of the columns X, note" in run_fit("model: {fem: rod.yaml}")["warnings"][0]
    write("data.csv", DATA.replace("X", "Depth"))
    result = run_fit("model: {fem: rod.yaml}")
    assert result["parameters.b.value"] == pytest.approx(2)
    assert result["warnings"] == []


def test_vector_model_needs_no_input_column(run_fit, write):
    write("model.py", "def f(b):\n    return [b, 2 * b, 3 * b]\n")
    result = run_fit("model: {python: model.py:f}")
    assert result["parameters.b.value"] == pytest.approx(2)
    assert (result.directory / "residuals.csv").read_text().startswith("row,y,")
