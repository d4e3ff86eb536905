from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from numeth_cli.algorithms.designs.classical import build_plackett_burman
from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.regression.anova import Anova
from numeth_cli.algorithms.regression.contrasts import select_layout
from numeth_cli.algorithms.regression.lenth import apply_lenth_method
from numeth_cli.algorithms.regression.omitted_interactions import find_significant_interactions
from numeth_cli.errors import SpecError


@pytest.fixture
def run_analysis(run_spec, tmp_path):
    def run_analysis(table, **keys):
        pd.DataFrame(table).to_csv(tmp_path / "runs.csv", index=False)
        factors = [name for name in table if name not in ("y", keys.get("blocks"))]
        spec = {"data": str(tmp_path / "runs.csv"), "factors": factors, "response": "y", **keys}
        return run_spec({"study": "doe analyze", **spec})

    return run_analysis


def build_full_factorial(names):
    return pd.DataFrame(list(product([-1, 1], repeat=len(names))), columns=list(names))


@pytest.mark.parametrize("kind", [2, 3])
def test_unbalanced_anova_agrees_with_statsmodels(run_analysis, kind):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.choice(list("pqr"), 60), "b": rng.choice([1, 2, 5, 7], 60)})
    table["y"] = (table.a == "p") * table.b + rng.standard_normal(60)
    run = run_analysis(table, sum_of_squares=kind)
    expected = anova_lm(ols("y ~ C(a, Sum) * C(b, Sum)", table).fit(), typ=kind).iloc[-4:]
    for name, (_, row) in zip(("a", "b", "a*b"), expected.iterrows(), strict=False):
        actual = [run["anova"][name][key] for key in ("sum_of_squares", "dof", "f", "p")]
        assert actual == pytest.approx(row.tolist(), rel=1e-8)
    levels = run["main_effects"]["a"]
    assert [level["mean"] for level in levels] == pytest.approx(
        table.groupby("a").y.mean().tolist()
    )
    balanced = table.groupby(["a", "b"]).y.mean().groupby("a").mean().tolist()
    assert [level["adjusted_mean"]["value"] for level in levels] == pytest.approx(balanced)


def test_large_offset_preserves_precision(run_analysis):
    groups = [[4, 3, 5, 3], [2, 1, 3, 4], [6, 5, 7, 5]]
    y = [f"1000000000000.{digit}" for group in groups for digit in group]
    run = run_analysis({"group": np.repeat([1, 2, 3], 4), "y": y})
    assert run["anova"]["group"]["f"] == pytest.approx(stats.f_oneway(*groups).statistic, rel=1e-12)


def test_two_groups_give_students_interval_with_high_after_low(run_analysis):
    low, high = [1.0, 2.5, 2.0], [4.0, 5.5, 3.0, 6.0]
    run = run_analysis({"heat": ["high"] * 4 + ["low"] * 3, "y": high + low})
    actual = run["effect_estimates"]["heat"]
    assert (actual["low"], actual["high"]) == pytest.approx(
        stats.ttest_ind(high, low).confidence_interval()
    )


def test_lenths_margins_follow_his_definition():
    actual = apply_lenth_method(
        dict(zip("abcdefghijklmno", [*[1.0, -2.0, 3.0] * 4, 9, -20, 50], strict=True)), 0.95
    )
    assert actual.pse == 3
    assert (actual.margin / 3, actual.simultaneous_margin / 3) == pytest.approx(
        (2.57, 5.22), abs=0.005
    )
    assert actual.active == ["o", "n", "m"]


def test_fraction_lists_aliases_and_tests_every_contrast(run_analysis):
    table = build_full_factorial("ABCD").assign(E=lambda t: -t.A * t.B * t.C)
    noise = np.random.default_rng(1).normal(0, 0.1, 16)
    run = run_analysis(table.assign(y=5 * table.A + 2 * table.C * table.E + noise))
    assert run["anova"]["A*B"]["aliases"] == ["-C*E"]
    assert run["active"][:2] == ["A", "A*B"]
    assert len(run["lenth"]["effects"]) == 15


def test_centre_points_test_for_curvature(run_analysis):
    table = pd.concat([build_full_factorial("AB"), pd.DataFrame({"A": [0] * 3, "B": 0})])
    run = run_analysis(table.assign(y=[1, 2, 4, 5, 6, 7, 8]))
    assert run["anova"]["curvature"]["sum_of_squares"] == pytest.approx(4 * 3 * (7 - 3) ** 2 / 7)
    assert (run["effects"]["A"], run["residual"]["mean_square"]) == pytest.approx((3, 1))
    assert run["main_effects"]["A"][1]["adjusted_mean"]["value"] == pytest.approx(7)


def test_a_centre_point_may_be_off_the_arithmetic_middle(run_analysis):
    table = pd.DataFrame({"speed": [100, 100, 1000, 1000, 316, 316], "n": [2, 7, 2, 7, 5, 5]})
    run = run_analysis(table.assign(y=[1, 2, 4, 9, 6, 7]))
    assert list(run["anova"]) == ["speed", "n", "speed*n", "curvature"]
    assert run["effects"]["speed*n"] == pytest.approx(2)


def test_an_interaction_confounded_with_blocks_is_no_effect(run_analysis):
    table = build_full_factorial("ABCD").assign(day=lambda t: t.A * t.B * t.C * t.D)
    noise = np.random.default_rng(2).normal(0, 0.1, 16)
    run = run_analysis(
        table.assign(y=table.A + 50 * table.day + noise), blocks="day", interactions=4
    )
    assert run["anova"]["blocks"]["aliases"] == ["A*B*C*D"]
    assert "A*B*C*D" not in run["lenth"]["effects"]


def test_partly_aliased_interactions_are_left_out_or_rejected_by_name(run_analysis):
    table = pd.DataFrame(build_plackett_burman(7, 12), columns=list("ABCDEFG"))
    table["y"] = np.random.default_rng(3).standard_normal(12)
    run = run_analysis(table)
    assert run["interactions"] == 1
    assert run["effects"]["C"] == pytest.approx(table.y @ table.C / 6)
    with pytest.raises(SpecError, match=r"[A-G]\*[A-G] is confounded with"):
        run_analysis(table, interactions=2)


def test_one_run_for_each_cell_keeps_the_interaction_as_error(run_analysis):
    table = pd.DataFrame(list(product("pqr", "stuv")), columns=["a", "b"])
    run = run_analysis(table.assign(y=np.random.default_rng(4).standard_normal(12)))
    assert (list(run["anova"]), run["residual"]["dof"]) == (["a", "b"], 6)


def test_empty_cell_reduces_interaction_dof_by_one(run_analysis):
    table = pd.DataFrame(list(product("pqr", "stuv")) * 3, columns=["a", "b"]).iloc[2:]
    table = table[(table.a != "q") | (table.b != "t")].copy()
    table["y"] = np.random.default_rng(6).standard_normal(len(table))
    run = run_analysis(table)
    only_b, additive = (ols(f"y ~ {terms}", table).fit() for terms in ("b", "a + b"))
    cells = ols("y ~ cell", table.assign(cell=table.a + table.b)).fit()
    actual = [run["anova"]["a*b"][key] for key in ("f", "p", "dof")]
    assert actual == pytest.approx(cells.compare_f_test(additive))
    assert run["anova"]["a"]["sum_of_squares"] == pytest.approx(only_b.ssr - additive.ssr)
    assert "no run" in run["warnings"][0]


@pytest.fixture
def half_fraction():
    table = build_full_factorial("ABCD").assign(E=lambda t: t.A * t.B * t.C * t.D).astype(float)
    noise = np.random.default_rng(7).normal(0, 0.2, 16)
    return table.assign(y=table.eval("5*A + 4*B + 8*A*B - 7*A*C + 8*D*E") + noise)


def test_missing_run_does_not_pool_interactions_into_error(run_analysis, half_fraction):
    table = half_fraction.drop(3)
    run = run_analysis(table)
    assert set(run["added_terms"]) == {"A*B", "A*C", "D*E"}
    expected = ols("y ~ A*B + A*C + D*E", table).fit().params.drop("Intercept")
    assert run["effects"] == pytest.approx(
        {k.replace(":", "*"): 2 * v for k, v in expected.items()}
    )


def test_slightly_perturbed_setting_is_not_a_new_level(run_analysis, half_fraction):
    half_fraction.loc[0, "A"] = -0.98
    run = run_analysis(half_fraction)
    assert (run["effects"]["A"], run["effects"]["A*B"]) == pytest.approx((10, 16), abs=0.4)
    assert run["anova"]["A"]["dof"] == 1


def test_a_large_interaction_of_three_factors_is_taken_out_of_the_error(run_analysis):
    table = pd.concat([build_full_factorial("ABC")] * 3)
    table["y"] = table.eval("A + 9*A*B*C") + np.random.default_rng(8).normal(0, 0.3, 24)
    assert run_analysis(table)["residual"]["mean_square"] == pytest.approx(
        ols("y ~ A*B*C", table).fit().scale
    )
    assert "A*B*C" not in run_analysis(table, interactions=2)["anova"]


def test_residual_interaction_search_controls_type_i_error():
    x = build_full_factorial("ABCDE").query("A*B*C*D*E > 0").to_numpy(float)[1:]
    layout = select_layout([Factor(name, -1, 1) for name in "ABCDE"], x, None, None)
    noise = np.random.default_rng(9).standard_normal((400, 15))
    assert np.mean([bool(find_significant_interactions(layout, y, 0.95)) for y in noise]) < 0.07


def test_an_intact_screening_design_keeps_its_contrasts_and_names_the_interaction(run_analysis):
    table = pd.DataFrame(build_plackett_burman(6, 12), columns=list("ABCDEF"))
    table["y"] = table.eval("A + 3*A*B") + np.random.default_rng(10).normal(0, 0.1, 12)
    run = run_analysis(table)
    assert run["effects"]["C"] == pytest.approx(table.y @ table.C / 6)
    assert "suggests A*B" in run["warnings"][0]


def test_curvature_is_reported_beside_lenths_effects(run_analysis):
    table = pd.concat([build_full_factorial("ABCD"), 0 * build_full_factorial("ABCD")[:4]])
    noise = np.random.default_rng(11).normal(0, 0.1, 20)
    run = run_analysis(table.assign(y=table.A + 5 * table.B**2 + noise))
    assert run["judged_by"] == "lenth"
    assert {"A", "curvature"} <= set(run["active"]) - set(run["doubtful"])


def test_outlier_warning_names_its_row(run_analysis):
    table = pd.concat([build_full_factorial("ABC")] * 2, ignore_index=True)
    table["y"] = 10 + table.A + np.random.default_rng(12).normal(0, 0.3, 16)
    table.loc[4, "y"] *= 10
    assert run_analysis(table)["warnings"][0].startswith("Row 6 ")


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_response_that_cannot_be_squared_is_rejected(run_analysis, scale):
    with pytest.raises(SpecError, match="change its units"):
        run_analysis(build_full_factorial("AB").assign(y=scale * np.arange(4.0)))


def test_the_interaction_plots_means_are_free_of_other_factors_imbalance():
    x = np.random.default_rng(13).integers([3, 2, 2], size=(40, 3)).astype(float)
    a, b, c = x.T
    layout = select_layout([Factor(name, 0, 2) for name in "abc"], x, None, 2)
    means = Anova(layout, a**2 * (1 + b) + 10 * c).estimate_cell_means(1, 0)
    assert means == pytest.approx(np.array([[0, 1, 4], [0, 2, 8]]) + 5)


def test_continuous_factors_are_fitted_as_trends(run_analysis):
    a, b = np.random.default_rng(5).random((2, 50))
    run = run_analysis({"a": a, "b": b, "y": 4 * a})
    assert run["effects"]["a"] == pytest.approx(4 * np.ptp(a))
    assert run["active"] == ["a"]
    assert [level["count"] for level in run["main_effects"]["a"]] == [10] * 5


@pytest.mark.parametrize("lost", [[], [2, 4, 11, 13]], ids=["grid", "incomplete blocks"])
def test_numbered_levels_without_repeats_keep_their_degrees_of_freedom(run_analysis, lost):
    table = pd.DataFrame(list(product([1, 2, 3, 7], range(4))), columns=["a", "b"]).drop(lost)
    table["y"] = 9 * (table.a % 2) + np.random.default_rng(0).standard_normal(len(table))
    run = run_analysis(table)
    expected = anova_lm(ols("y ~ C(a) + C(b)", table).fit(), typ=2).sum_sq.iloc[:2]
    assert [run["anova"][name]["sum_of_squares"] for name in "ab"] == pytest.approx(list(expected))
    assert run["active"] == ["a"]


def test_numeric_groups_stay_categorical_with_a_missing_run(run_analysis):
    group = np.tile(np.arange(20), 2)[1:]
    y = group % 3 + 0.1 * np.random.default_rng(0).standard_normal(39)
    expected = stats.f_oneway(*(y[group == g] for g in range(20))).statistic
    assert run_analysis({"group": group, "y": y})["anova"]["group"]["f"] == pytest.approx(expected)


@pytest.mark.parametrize("labels", [["L", "H"], ["min", "max"], ["Small", "Large"], ["A", "H"]])
def test_an_effect_is_high_minus_low_however_they_are_spelt(run_analysis, labels):
    assert run_analysis({"a": 2 * labels, "y": [0, 4, 1, 5]})["effects"]["a"] == pytest.approx(4)


def test_a_categorical_factor_may_mix_words_and_numbers(run_analysis):
    table = {"dose": 2 * ["control", "10", "20"], "y": [1, 2, 5, 2, 3, 6]}
    levels = run_analysis(table, categorical="dose")["main_effects"]["dose"]
    assert {level["level"]: level["mean"] for level in levels}["control"] == pytest.approx(1.5)


def test_labels_match_without_leading_zeros(run_analysis):
    inputs = {"lot": {"levels": ["02", "01"]}}
    run = run_analysis({"lot": [1, 2, 1, 2], "y": [0, 4, 1, 5]}, inputs=inputs)
    assert [(e["level"], e["mean"]) for e in run["main_effects"]["lot"]] == [
        ("02", 4.5),
        ("01", 0.5),
    ]
