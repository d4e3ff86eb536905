from itertools import product

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from numeth_cli.errors import SpecError
from numeth_cli.formula import parse_formula

SQUARE = {name: {"low": -1, "high": 1} for name in "ab"}


@pytest.fixture
def fit_table(run_spec, tmp_path):
    def fit_table(table, **keys):
        pd.DataFrame(table).to_csv(tmp_path / "runs.csv", index=False)
        factors = [name for name in table if name not in ("y", keys.get("blocks"))]
        spec = {"data": str(tmp_path / "runs.csv"), "factors": factors, "response": "y", **keys}
        return run_spec({"study": "rsm fit", "seed": 1, **spec})

    return fit_table


@pytest.fixture
def fit_model(run_spec):
    def fit_model(formula, inputs=SQUARE, runs=60, **keys):
        model = {"expression": formula if isinstance(formula, dict) else {"y": formula}}
        spec = {"inputs": inputs, "model": model, "design": {"method": "lhs", "runs": runs}, **keys}
        return run_spec({"study": "rsm fit", "seed": 1, **spec})

    return fit_model


def build_grid_table(levels=(-1, 0, 1), copies=1):
    return pd.DataFrame(list(product(levels, repeat=2)) * copies, columns=["a", "b"])


def sample_noise(count, seed=0):
    return np.random.default_rng(seed).standard_normal(count)


def test_labels_tests_and_lack_of_fit_agree_with_statsmodels(fit_table):
    table = build_grid_table((1, 2, 4), copies=4).assign(tool=np.repeat(["new", "used"], 18))
    table["y"] = table.a**2 + table.b * (table.tool == "used") + sample_noise(36)
    run = fit_table(table, terms=["a", "b", "tool", "tool*b"])
    reference = ols("y ~ a + b*tool", table).fit()
    for actual, name in (
        ("a", "a"),
        ("tool[used]", "tool[T.used]"),
        ("b*tool[used]", "b:tool[T.used]"),
    ):
        expected = reference.params[name], reference.tvalues[name], reference.pvalues[name]
        assert [run["coefficients"][actual][key] for key in ("value", "t", "p")] == pytest.approx(
            expected
        )
    test = anova_lm(reference, ols("y ~ C(a):C(b):tool - 1", table).fit()).iloc[1]
    assert (run["lack_of_fit"]["f"], run["lack_of_fit"]["p"]) == pytest.approx(
        (test.F, test["Pr(>F)"])
    )
    values = {name: table[name].to_numpy() for name in table}
    assert parse_formula(run["equation"])(values) == pytest.approx(
        reference.fittedvalues.to_numpy()
    )


def test_the_equation_holds_even_far_from_the_origin(fit_table):
    t = 1e6 + np.arange(20.0)
    y = ((t - 1e6) / 10) ** 4
    assert parse_formula(fit_table({"t": t, "y": y}, degree=4)["equation"])(
        {"t": t}
    ) == pytest.approx(y, abs=1e-9)


@pytest.mark.parametrize(
    ("formula", "kind", "eigenvalues", "inside"),
    [
        ("5 - 2*(a - 0.3)^2 - (b + 0.1)^2", "maximum", [-1, -2], True),
        ("5 + (a - 0.3)*(b + 0.1)", "saddle", [0.5, -0.5], True),
        ("5 + (a - 3)^2 + (b + 0.1)^2", "minimum", [1, 1], False),
    ],
)
def test_the_stationary_point_of_a_known_quadratic(fit_model, formula, kind, eigenvalues, inside):
    point = fit_model(formula)["stationary_point"]
    assert (point["kind"], point["inside_data"]) == (kind, inside)
    assert point["inputs"] == pytest.approx({"a": 0.3 if inside else 3, "b": -0.1})
    assert [point["value"], *point["eigenvalues"]] == pytest.approx([5, *eigenvalues])


def test_a_ridge_has_no_stationary_point_but_a_best_one(fit_model):
    run = fit_model("a - (b - 0.25)^2")
    assert run["stationary_point"] is None
    assert run["best"]["maximum"]["inputs"] == pytest.approx({"a": 1, "b": 0.25})


def test_the_stationary_points_error_follows_the_delta_method(fit_table):
    table = pd.DataFrame({"a": np.linspace(10, 20, 15)})
    table["y"] = -((table.a - 16) ** 2) + sample_noise(15)
    reference = ols("y ~ a + I(a**2)", table).fit()
    _, slope, quadratic_coefficient = reference.params
    gradient = np.array(
        [0, -1 / (2 * quadratic_coefficient), slope / (2 * quadratic_coefficient**2)]
    )
    actual = fit_table(table)["stationary_point"]["input_std_errors"]["a"]
    assert actual == pytest.approx(np.sqrt(gradient @ reference.cov_params().to_numpy() @ gradient))


@pytest.mark.parametrize("formula", ["sin(4*a)*cos(3*b + a)", "a*b - 30*(b - a^2 + 0.3)^2"])
def test_optimum_is_at_least_fine_grid_maximum(fit_model, formula):
    run = fit_model(formula, runs=150, degree=6)
    surface = parse_formula(run["equation"])
    a, b = np.meshgrid(*[np.linspace(-1, 1, 501)] * 2)
    best = run["best"]["maximum"]
    assert best["value"] == pytest.approx(surface(best["inputs"]))
    assert -1e-9 < best["value"] - surface({"a": a, "b": b}).max() < 1e-3


def test_optimum_respects_integer_and_categorical_inputs(fit_model):
    inputs = {"n": {"low": 1, "high": 9, "integer": True}, "tool": {"levels": ["new", "used"]}}
    best = fit_model("where(tool == 'used', 2, 0) - (n - 3.4)^2", inputs)["best"]["maximum"]
    assert best["inputs"] == {"n": 3, "tool": "used"}


def test_a_hypercube_in_two_factors_supports_as_many_terms_as_it_should(fit_model):
    run = fit_model("a^5 + 2*a^2*b^3", runs=25, degree=5)
    assert run["coefficients"]["a^2*b^3"]["value"] == pytest.approx(2)


@pytest.mark.parametrize(("runs", "degree"), [(20, 2), (30, 5), (50, 6), (2000, 3)])
def test_a_models_best_corner_is_within_its_interval(fit_model, runs, degree):
    run = fit_model("exp((a + 1)*(b + 1)/4)", runs=runs, degree=degree)
    assert run["best"]["maximum"]["low"] < np.e < run["best"]["maximum"]["high"]
    assert not [warning for warning in run["warnings"] if warning.startswith("Row")]


def test_the_best_setting_is_shown_to_a_fraction_of_its_range(fit_table):
    a = np.linspace(0, 2, 9)
    run = fit_table({"a": 1e6 + a, "y": -((a - 1.25) ** 2)})
    assert "a = 1000001.25" in run.page.headline[0]


def test_the_saved_fit_predicts_and_serves_as_a_model(fit_table, run_spec, write):
    table = build_grid_table(copies=2).assign(y=lambda t: t.a * t.b + 0.1 * sample_noise(18))
    saved = str(fit_table(table).directory)
    points = pd.DataFrame({"a": [0.5, 3], "b": [0.2, 0]})
    path = write("points.csv", points.to_csv(index=False))
    run = run_spec({"study": "surrogate predict", "surrogate": saved, "points": str(path)})
    actual = pd.read_csv(run.directory / "predictions.csv")
    reference = ols("y ~ a*b + I(a**2) + I(b**2)", table).fit().get_prediction(points)
    assert actual.filter(regex="low|high").to_numpy() == pytest.approx(reference.conf_int(obs=True))
    assert any("outside" in warning for warning in run["warnings"])

    spec = {"inputs": SQUARE, "model": {"surrogate": saved}, "design": {"method": "lhs", "runs": 9}}
    refitted_coefficient = run_spec({"study": "rsm fit", **spec})["coefficients.a*b.value"]
    assert refitted_coefficient == pytest.approx(table.y @ (table.a * table.b) / 8)


def test_each_response_gets_its_own_degree(fit_model):
    run = fit_model({"line": "a - b", "even": "a^4 + b^2"}, degree="auto")
    assert {name: response_fit["degree"] for name, response_fit in run["responses"].items()} == {
        "line": 1,
        "even": 4,
    }


def test_cross_validation_does_not_overfit(fit_table):
    x = np.linspace(-1, 1, 60)
    degrees = [
        fit_table({"x": x, "y": 3 * x**3 + 0.2 * sample_noise(60, s)}, degree="auto")["degree"]
        for s in range(5)
    ]
    assert degrees == [3] * 5


def test_selection_finds_a_sparse_model_among_more_terms_than_rows(fit_model):
    inputs = {"x": {"low": -1, "high": 1, "size": 8}}
    run = fit_model("3*x[0] + 2*x[2] + 4*x[0]*x[2] + x[5]", inputs, runs=30, select=True)
    assert list(run["coefficients"]) == ["1", "x[0]", "x[2]", "x[5]", "x[0]*x[2]"]


def test_selection_on_noise_reports_no_predictive_power(fit_table):
    table = pd.DataFrame(sample_noise(250).reshape(25, 10), columns=[*"abcdefghi", "y"])
    run = fit_table(table, select=True)
    assert run["selection"]["cross_validated_rmse"] > 0.9 * table.y.std()


def test_fourier_basis_has_lower_error_only_for_periodic_response(fit_table):
    x = np.linspace(0, 1, 40)
    for y, winner in ((np.sin(2 * np.pi * x), "fourier"), (x**2, "polynomial")):
        comparison = fit_table({"x": x, "y": y}, compare=True)["comparison"]
        for row in (comparison["by_degree"][1], comparison["by_rows"][-2]):
            errors = {kind: row[kind]["cross_validated_rmse"] for kind in ("fourier", "polynomial")}
            assert errors.pop(winner) < 1e-10
            assert min(errors.values()) > 0.01


@pytest.mark.parametrize(
    ("rows", "message"), [(6, "passes through every row"), (7, "nearly as many")]
)
def test_nearly_saturated_fit_gives_warning(fit_table, rows, message):
    run = fit_table({"x": np.arange(rows), "y": sample_noise(rows)}, degree=5)
    assert message in run["warnings"][0]


def test_an_outlier_is_named_by_its_row(fit_table):
    table = build_grid_table(copies=2).assign(y=lambda t: t.a + 0.1 * sample_noise(18))
    table.loc[4, "y"] += 5
    assert any("Row 6 " in warning for warning in fit_table(table, degree=1)["warnings"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"degree": 3}, r"a\^3 is aliased with a and b\^3 is aliased with b"),
        ({"terms": ["a", "c"]}, "not a product"),
        ({"terms": ["a*b", "b*a"]}, "repeats"),
        ({"terms": ["a"], "degree": 1}, "does not apply"),
        ({"degree": 100}, "limit"),
    ],
)
def test_impossible_terms_are_rejected(fit_table, keys, message):
    with pytest.raises(SpecError, match=message):
        fit_table(build_grid_table(copies=2).assign(y=sample_noise(18)), **keys)
