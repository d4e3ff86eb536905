"""Split plots and nested factors, against classical mean squares and statsmodels' REML."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.formula.api import mixedlm, ols
from statsmodels.stats.anova import anova_lm

import numeth_cli
from numeth_cli.errors import SpecError

pytestmark = pytest.mark.filterwarnings(
    "ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning"
)


@pytest.fixture
def analyze(run_spec):
    def analyze(table, factors, study="doe analyze", **keys):
        table.to_csv("runs.csv", index=False)
        spec = {"study": study, "data": "runs.csv", "factors": factors, "response": "y"}
        return run_spec(spec | keys)

    return analyze


def build_split_plot(plot_std, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(product(range(9), "pqrs"), columns=["plot", "b"])
    table["a"] = np.array(list("uvw"))[table["plot"] % 3]
    signal = 2.0 * (table.a == "u") + (table.b == "q")
    table["y"] = signal + plot_std * rng.standard_normal(9)[table["plot"]] + rng.standard_normal(36)
    return table


def compute_mean_squares(formula, table):
    return anova_lm(ols(formula, table).fit())["mean_sq"]


@pytest.mark.parametrize("plot_mean_scale", [1, 0.05], ids=["positive variance", "negative"])
def test_balanced_split_plot_gives_the_classical_tests(analyze, plot_mean_scale):
    table = build_split_plot(2)
    table["y"] -= (1 - plot_mean_scale) * table.groupby("plot").y.transform("mean")
    table["replicate"] = table["plot"] // 3
    squares = compute_mean_squares("y ~ a*b + a:C(replicate)", table)
    anova = analyze(table, ["a", "b"], whole_plots="plot")["anova"]
    f = squares["a"] / squares["a:C(replicate)"]
    assert [anova["a"][k] for k in ("f", "error_dof", "p")] == pytest.approx(
        [f, 6, stats.f.sf(f, 2, 6)]
    )
    f = squares["b"] / squares["Residual"]
    assert [anova["b"]["f"], anova["b"]["error_dof"]] == pytest.approx([f, 18])


@pytest.mark.parametrize("seed", [0, 1])
def test_unbalanced_split_plot_agrees_with_statsmodels(analyze, seed):
    table = build_split_plot(2, seed).drop([0, 5, 6, 19, 34])
    run = analyze(table, ["a", "b"], whole_plots="plot")
    peer = mixedlm("y ~ C(a, Sum) * C(b, Sum)", table, groups="plot").fit(method="bfgs", gtol=1e-9)
    variances = [v["value"] for v in run["variance_components"].values()]
    assert variances == pytest.approx([peer.cov_re.iloc[0, 0], peer.scale], rel=1e-4)
    same_plot = table["plot"].to_numpy()[:, None] == table["plot"].to_numpy()
    v = peer.cov_re.iloc[0, 0] * same_plot + peer.scale * np.eye(len(table))
    covariance = np.linalg.inv(peer.model.exog.T @ np.linalg.solve(v, peer.model.exog))
    for term, columns in {"a": slice(1, 3), "b": slice(3, 6), "a*b": slice(6, 12)}.items():
        beta = peer.fe_params.to_numpy()[columns]
        f = beta @ np.linalg.solve(covariance[columns, columns], beta) / len(beta)
        assert run["anova"][term]["f"] == pytest.approx(f, rel=1e-4)
    assert 5.5 < run["anova"]["a"]["error_dof"] < 6.5
    assert 13 <= run["anova"]["b"]["error_dof"] < 14


def test_split_plot_surface_agrees_with_statsmodels(analyze, write_table):
    table = build_split_plot(2).drop([0, 5, 6, 19, 34])
    table = table.assign(a=table["plot"] % 3, b=table.index % 4)
    run = analyze(table, ["a", "b"], "rsm fit", whole_plots="plot", terms=["a", "b", "a*b"])
    peer = mixedlm("y ~ a*b", table, groups="plot").fit(method="bfgs", gtol=1e-9)
    coefficients = run["coefficients"].values()
    assert [c["value"] for c in coefficients] == pytest.approx(peer.fe_params.tolist(), rel=1e-4)
    assert [c["std_error"] for c in coefficients] == pytest.approx(peer.bse_fe.tolist(), rel=0.02)
    spec = {"surrogate": str(run.directory), "points": write_table("points.csv", a=[0], b=[0])}
    (new_run,) = numeth_cli.run(spec, study="surrogate predict", out="runs", report=False)[
        "predictions.y"
    ]
    variance = peer.cov_re.iloc[0, 0] + peer.scale + peer.bse_fe.iloc[0] ** 2
    assert new_run["std_error"] == pytest.approx(variance**0.5, rel=0.005)
    # The whole plots' 7 degrees of freedom dominate, not the 27 of a pooled residual.
    t = (new_run["high"] - new_run["value"]) / new_run["std_error"]
    assert stats.t.ppf(0.975, 15) < t < stats.t.ppf(0.975, 7)


def test_unreplicated_whole_plots_are_not_tested_against_the_subplot_error(analyze):
    run = analyze(build_split_plot(2).head(12), ["a", "b"], whole_plots="plot", interactions=1)
    assert run["untested"] == ["a"]
    assert run["anova"]["a"]["p"] is None
    assert run["anova"]["b"]["error_dof"] == 6


def test_saturated_split_plot_has_lenths_error_for_each_stratum(analyze):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(product([-1, 1], repeat=5), columns=list("abcde"))
    table["y"] = (
        np.repeat(10 * rng.standard_normal(16), 2) + table.e + 0.1 * rng.standard_normal(32)
    )
    run = analyze(table, list("abcde"), whole_plots=list("abcd"), interactions=5)
    assert "e" in run["active"]  # One pooled error, of the whole plots' size, would hide it.
    strata = run["lenth_by_stratum"]
    assert [len(strata[name]["effects"]) for name in ("whole plots", "residual")] == [15, 16]
    # An effect's standard error is 2σ/√n, for 16 whole plots and for 32 runs.
    assert strata["whole plots"]["pse"] == pytest.approx(2 * 10 / 16**0.5, rel=0.5)
    assert strata["residual"]["pse"] == pytest.approx(2 * 0.1 / 32**0.5, rel=0.5)


def test_labels_that_restart_in_each_setting_are_refused(analyze):
    table = build_split_plot(2)
    table["plot"] //= 3
    with pytest.raises(SpecError, match="no factor is constant within each plot"):
        analyze(table, ["a", "b"], whole_plots="plot")
    assert analyze(table, ["a", "b"], whole_plots=["plot", "a"])["anova.a.error_dof"] == 6


def test_nested_factorial_tests_each_term_against_its_expected_mean_square(analyze):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        product("pq", range(4), "uvw", range(2)), columns=["site", "operator", "tool", "repeat"]
    )
    table["y"] = rng.standard_normal(48) + np.repeat(rng.standard_normal(24), 2)
    squares = compute_mean_squares(
        "y ~ site*tool + site:C(operator) + site:C(operator):tool", table
    )
    nested, crossed = squares["site:C(operator)"], squares["site:C(operator):tool"]
    anova = analyze(table, ["site", "operator", "tool"], nested={"operator": "site"})["anova"]
    expected = {
        "site": (squares["site"] / nested, 6),
        "tool": (squares["tool"] / crossed, 12),
        "operator": (nested / crossed, 12),
        "operator*tool": (crossed / squares["Residual"], 24),
    }
    for term, test in expected.items():
        assert (anova[term]["f"], anova[term]["error_dof"]) == pytest.approx(test)


def test_unbalanced_two_stage_nesting_agrees_with_statsmodels(analyze):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        product("pq", range(4), range(2), range(3)), columns=["site", "lot", "wafer", "repeat"]
    )
    table["y"] = sum(np.repeat(size * rng.standard_normal(48 // size), size) for size in (1, 3, 6))
    table = table.sample(38, random_state=0)
    run = analyze(table, ["site", "lot", "wafer"], nested={"lot": "site", "wafer": "lot"})
    model = mixedlm(
        "y ~ site",
        table,
        re_formula="1",
        vc_formula={"wafer": "0 + C(wafer)"},
        groups=table.site + table.lot.astype(str),
    )
    peer = model.fit(method="bfgs", gtol=1e-9)
    variances = [v["value"] for v in run["variance_components"].values()]
    assert variances == pytest.approx([peer.cov_re.iloc[0, 0], *peer.vcomp, peer.scale], rel=1e-3)
    assert run["effects.site"] == pytest.approx(peer.fe_params.iloc[1], rel=1e-4)


def test_transform_and_missing_cells_are_per_response(analyze):
    table = build_split_plot(0)
    table["z"] = np.exp(table.y).where(table.index != 3)
    run = analyze(table, ["a", "b"], response=["y", "z"], transform={"z": "log"})
    peer = anova_lm(ols("y ~ C(a, Sum) * C(b, Sum)", table.drop(3)).fit(), typ=3)
    assert run["responses.z.anova.b.f"] == pytest.approx(peer.F["C(b, Sum)"])
    assert [run[f"responses.{name}.residual.dof"] for name in "yz"] == [24, 23]


@pytest.mark.parametrize("keys", [{"select": True}, {"degree": "auto"}], ids=["select", "auto"])
def test_selection_finds_a_subplot_term_under_large_whole_plot_errors(analyze, keys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(product(range(8), [-1, 0, 1], [0, 1]), columns=["plot", "b", "repeat"])
    table["a"] = table["plot"] % 2
    errors = 30 * rng.standard_normal(8)[table["plot"]] + 0.2 * rng.standard_normal(48)
    table["y"] = table.b + errors
    result = analyze(table, ["a", "b"], "rsm fit", whole_plots="plot", **keys)
    assert result["coded_coefficients.b.value"] == pytest.approx(1, abs=0.15)
