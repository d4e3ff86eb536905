"""Power, steps, augmentation, mixture and split-plot designs, and their sheets."""

from itertools import combinations_with_replacement, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.power import FTestAnovaPower, TTestIndPower

from numeth_cli.errors import SpecError
from numeth_cli.runs.launch import launch_study
from numeth_cli.runs.request import RunRequest

CODED, UNIT = {"low": -1, "high": 1}, {"low": 0, "high": 1}


@pytest.fixture
def plan(run_spec):
    """Return the outcome and the run sheet of a design."""

    def plan(inputs, design, **keys):
        sheet = Path("sheet.csv").absolute()
        sheet.unlink(missing_ok=True)
        spec = {"study": "doe design", "seed": 1, "inputs": inputs, "design": design} | keys
        request = RunRequest(
            spec, output_directory=Path("runs"), report=False, options={"sheet": sheet}
        )
        return launch_study(request).raise_for_status(), pd.read_csv(sheet)

    return plan


def save(sheet):
    sheet.to_csv("filled.csv", index=False)
    return "filled.csv"


def test_power_and_runs_needed_for_two_levels(plan):
    design = {"method": "full_factorial", "replicates": 4}
    run, _ = plan({"a": UNIT}, design, power={"effect": 3, "noise_std": 2, "target": 0.9})
    assert run["power.a"] == pytest.approx(TTestIndPower().power(1.5, 4, 0.05))
    assert run["runs_needed.replicates"] == np.ceil(
        TTestIndPower().solve_power(1.5, None, 0.05, 0.9)
    )


def test_power_of_four_levels_is_for_the_least_favourable_means(plan):
    design = {"method": "full_factorial", "replicates": 3}
    run, _ = plan({"a": {"levels": list("pqrs")}}, design, power={"effect": 2, "noise_std": 1})
    assert run["power.a"] == pytest.approx(
        FTestAnovaPower().power(np.std([-1, 0, 0, 1]), 12, 0.05, 4)
    )


def test_power_of_a_quadratic_follows_the_coefficients_variances(plan):
    run, sheet = plan(
        dict.fromkeys("abc", CODED), {"method": "box_behnken"}, power={"effect": 2, "noise_std": 1}
    )
    terms = [t for size in range(3) for t in combinations_with_replacement("abc", size)]
    matrix = np.array([sheet[list(term)].to_numpy().prod(axis=1) for term in terms])
    variances = dict(zip(terms, np.linalg.inv(matrix @ matrix.T).diagonal(), strict=True))
    dof = len(sheet) - len(terms)
    for name, term, coefficient in [("a", "a", 1), ("a*b", "ab", 1), ("a^2", "aa", 2)]:
        noncentrality = coefficient**2 / variances[tuple(term)]
        expected = stats.ncf.sf(stats.f.isf(0.05, 1, dof), 1, dof, noncentrality)
        assert run["power"][name] == pytest.approx(expected)


def test_power_of_a_hard_factor_counts_whole_plots(plan):
    design = {"method": "full_factorial", "replicates": 3, "hard_to_change": "a"}
    run, _ = plan(
        {"a": UNIT, "b": UNIT}, design, power={"effect": 4, "noise_std": 1, "whole_plot_std": 2}
    )
    assert run["power.a"] == pytest.approx(TTestIndPower().power(4 / np.sqrt(4 + 1 / 2), 3, 0.05))
    assert run["power.b"] == pytest.approx(stats.ncf.sf(stats.f.isf(0.05, 1, 4), 1, 4, 12 * 2**2))


@pytest.mark.parametrize(
    "design",
    [{"method": "central_composite"}, {"method": "lhs", "runs": 9}, {"method": "d_optimal"}],
)
def test_settings_are_on_the_steps(plan, design):
    inputs = {"pH": {"low": 4, "high": 8, "step": 0.1}, "t": {"low": 25, "high": 100, "step": 10}}
    sheet = plan(inputs, design)[1]
    assert set(sheet.pH) <= {k / 10 for k in range(40, 81)}
    assert set(sheet.t) <= set(range(25, 96, 10))


def test_foldover_keeps_the_earlier_rows_and_frees_the_main_effects(plan):
    inputs = dict.fromkeys("abcde", CODED)
    first = plan(inputs, {"method": "fractional_factorial", "runs": 8})[1]
    first = first.assign(y=np.arange(8) / 4, note="ok")[::-1].reset_index(drop=True)
    run, sheet = plan(inputs, {"method": "foldover", "extend": save(first)})
    pd.testing.assert_frame_equal(sheet[first.columns].head(8), first)
    assert sheet.block.tolist() == [1] * 8 + [2] * 8
    assert sheet.run.tolist()[8:] == list(range(9, 17))
    assert sheet.y[8:].isna().all()
    x = sheet[list("abcde")].to_numpy()
    assert not np.einsum("ni,nj,nk->ijk", x, x, x).any()
    assert run["resolution"] == 4


def test_axial_block_is_orthogonal_and_keeps_the_settings_of_a_fixed_input(plan):
    first = plan(dict.fromkeys("abc", CODED), {"method": "full_factorial", "center_points": 4})[1]
    inputs = {name: {"low": -3, "high": 3} for name in "ab"} | {"c": 0}
    sheet = plan(inputs, {"method": "axial", "extend": save(first), "center_points": 2})[1]
    assert sheet.c.tolist() == [*first.c, *[0] * 6]
    block_means = (sheet[["a", "b"]] ** 2).groupby(sheet.block).mean().to_numpy()
    assert block_means == pytest.approx(np.full((2, 2), 2 / 3))


def test_axial_points_stay_within_the_bounds_by_default(plan):
    inputs = dict.fromkeys("abc", CODED)
    first = plan(inputs, {"method": "full_factorial"})[1]
    assert plan(inputs, {"method": "axial", "extend": save(first)})[1].a.abs().max() == 1


def test_added_d_optimal_runs_complete_the_factorial(plan):
    corners = pd.DataFrame(product([-1, 1], repeat=3), columns=list("abc"))
    design = {"method": "d_optimal", "extend": save(corners[:5]), "runs": 3, "new_block": False}
    terms = ["a", "b", "c", "a*b", "a*c", "b*c"]
    run, sheet = plan(dict.fromkeys("abc", CODED), design | {"terms": terms})
    assert len(sheet[list("abc")].drop_duplicates()) == 8
    assert run["d_efficiency"] == pytest.approx(1)


def test_table_runs_the_model_at_its_rows_in_order(plan):
    design = {"method": "table", "data": save(pd.DataFrame({"b": [0.3, 1, 0.1], "a": [1, 0, 0.5]}))}
    run, _ = plan({"a": UNIT, "b": UNIT}, design, model={"expression": {"y": "a - b"}})
    assert pd.read_csv(run.directory / "design.csv").y.tolist() == pytest.approx([0.7, -1, 0.4])


@pytest.mark.parametrize(
    "design", [{"method": "simplex_lattice"}, {"method": "d_optimal", "runs": 6}]
)
def test_quadratic_mixture_design_is_the_lattice(plan, design):
    """The {3, 2} lattice is D-optimal for Scheffé's quadratic."""
    inputs = {name: {"low": 10, "high": 80} for name in "abc"}
    sheet = plan(inputs, design, mixture=list("abc"))[1]
    lattice = {
        tuple(10 + 35 * np.bincount(pair, minlength=3))
        for pair in combinations_with_replacement(range(3), 2)
    }
    assert set(map(tuple, sheet[list("abc")].to_numpy())) == lattice


def test_stepped_centroid_keeps_its_total(plan):
    inputs = {name: {"low": 0, "high": 100, "step": 1} for name in "abc"}
    blends = plan(inputs, {"method": "simplex_centroid"})[1][list("abc")]
    assert blends.sum(axis=1).tolist() == [100] * 7
    assert sorted(blends[(blends > 0).all(axis=1)].iloc[0]) == [33, 33, 34]


def test_simplex_design_refuses_a_cut_corner(plan):
    with pytest.raises(SpecError, match="upper bound of c"):
        plan({"a": UNIT, "b": UNIT, "c": {"low": 0, "high": 0.5}}, {"method": "simplex_lattice"})


def test_sheet_carries_its_constraints_to_the_best_point(plan, run_spec):
    sheet = plan(
        {"a": UNIT, "b": UNIT}, {"method": "d_optimal", "constraints": ["a + b <= 1", "b <= 0.8"]}
    )[1]
    spec = {"study": "rsm fit", "data": save(sheet.assign(y=sheet.a + 2 * sheet.b))}
    run = run_spec(spec | {"factors": ["a", "b"], "response": "y"})
    assert run["best.maximum.inputs"] == pytest.approx({"a": 0.2, "b": 0.8}, abs=1e-6)


@pytest.mark.parametrize(
    "design",
    [
        {"method": "full_factorial", "replicates": 2, "whole_plots": 2},
        {
            "method": "d_optimal",
            "terms": ["a", "b", "c", "a*b", "a*c", "b*c"],
            "runs": 16,
            "whole_plots": 4,
        },
    ],
)
def test_split_plot_sheet_is_analysed_without_being_told(plan, run_spec, design):
    inputs = dict.fromkeys("abc", CODED)
    sheet = plan(inputs, design | {"hard_to_change": "a"})[1]
    assert sheet.whole_plot.tolist() == np.repeat([1, 2, 3, 4], 4).tolist()
    assert sheet.groupby("whole_plot").a.nunique().max() == 1
    sheet["y"] = sheet.whole_plot**2 + np.random.default_rng(0).standard_normal(16)
    run = run_spec({"study": "doe analyze", "inputs": inputs, "data": save(sheet), "response": "y"})
    plots = sheet.groupby("whole_plot").mean()
    expected = stats.ttest_ind(plots.y[plots.a > 0], plots.y[plots.a < 0]).pvalue
    assert run["anova.a.p"] == pytest.approx(expected)
