"""Mixtures, constraints, transforms, goals and confirmation runs."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, stats
from statsmodels.formula.api import ols

from numeth_cli.errors import SpecError
from numeth_cli.formula import parse_formula

# The tire tread compound of Derringer and Suich (1980).
AXIAL = 1.633
TIRES = {
    "silica": [-1, 1, -1, 1, -1, 1, -1, 1, -AXIAL, AXIAL, *[0] * 10],
    "silane": [-1, -1, 1, 1, -1, -1, 1, 1, 0, 0, -AXIAL, AXIAL, *[0] * 8],
    "sulfur": [1, -1, -1, 1, -1, 1, 1, -1, 0, 0, 0, 0, -AXIAL, AXIAL, *[0] * 6],
    "abrasion": "102 120 117 198 103 132 132 139 102 154 96 163 116 153 133 133 140 142 145 142",
    "modulus": "900 860 800 2294 490 1289 1270 1090 770 1690 700 1540 2184 1784 1300 1300 1145 "
    "1090 1260 1344",
    "elongation": "470 410 570 240 640 270 410 380 590 260 520 380 520 290 380 380 430 430 390 390",
    "hardness": "67.5 65 77.5 74.5 62.5 67 78 70 76 70 63 75 65 71 70 68.5 68 68 69 70",
}


@pytest.fixture
def fit(run_spec):
    def fit(table, factors, **keys):
        pd.DataFrame(table).to_csv("runs.csv", index=False)
        spec = {"study": "rsm fit", "data": "runs.csv", "factors": list(factors), "response": "y"}
        return run_spec(spec | keys)

    return fit


def build_blends(low=(0, 0, 0), total=1):
    rng = np.random.default_rng(0)
    shares = np.vstack([np.eye(3), rng.dirichlet(np.ones(3), 17)])
    table = pd.DataFrame(low + shares * (total - sum(low)), columns=list("abc"))
    table["y"] = (
        shares @ [3, 1, 0] + 6 * shares[:, 0] * shares[:, 1] + 0.01 * rng.standard_normal(20)
    )
    return table, shares


@pytest.mark.parametrize(
    ("degree", "formula"),
    [
        (2, "(a + b + c)**2"),
        ("special_cubic", "(a + b + c)**3"),
        (3, "(a + b + c)**3 + I(a*b*(a-b)) + I(a*c*(a-c)) + I(b*c*(b-c))"),
    ],
)
def test_recognised_mixture_has_scheffes_coefficients(fit, degree, formula):
    table, shares = build_blends((10, 20, 5), 100)
    run = fit(table, "abc", degree=degree)
    assert run["mixture"] == {"components": ["a", "b", "c"], "total": 100}
    pseudo = table.assign(**dict(zip("abc", shares.T, strict=True)))
    for key, data in (("coefficients", table), ("coded_coefficients", pseudo)):
        peer = ols(f"y ~ 0 + {formula}", data).fit()
        names = [
            n.replace(":", "*").replace(" ", "").replace("I(", "").replace("))", ")")
            for n in peer.params.index
        ]
        assert [run[key][n]["value"] for n in names] == pytest.approx(
            peer.params.tolist(), rel=1e-6
        )
        assert [run[key][n]["std_error"] for n in names] == pytest.approx(
            peer.bse.tolist(), rel=1e-6
        )
    fitted = parse_formula(run["equation"])({name: table[name].to_numpy() for name in "abc"})
    assert fitted == pytest.approx(peer.fittedvalues.to_numpy(), abs=1e-7)


def test_best_blend_is_on_the_simplex_and_meets_the_constraints(fit):
    table = build_blends()[0]
    # On the edge c = 0, y = 1 + 8a − 6a².
    best = fit(table, "abc")["best.maximum.inputs"]
    assert best == pytest.approx({"a": 2 / 3, "b": 1 / 3, "c": 0}, abs=0.005)
    best = fit(table, "abc", constraints="a <= b")["best.maximum.inputs"]
    assert best == pytest.approx({"a": 0.5, "b": 0.5, "c": 0}, abs=1e-6)


def test_component_left_out_of_the_factors_stays_non_negative(fit):
    best = fit(build_blends()[0], "ab")["best.maximum.inputs"]
    assert best == pytest.approx({"a": 2 / 3, "b": 1 / 3}, abs=0.005)


def test_mistyped_blend_is_named(fit):
    table = build_blends()[0]
    table.loc[7, "b"] += 0.1
    with pytest.raises(SpecError, match=r"row 9.*not a blend of total 1"):
        fit(table, "abc")


def test_rounded_blends_with_a_minor_component_are_recognised(fit):
    table = build_blends()[0]
    table["d"] = np.linspace(0, 0.01, 20)
    table[list("abc")] = table[list("abc")].mul(1 - table.d, axis=0)
    assert fit(table.round(3), "abcd", degree=1)["mixture"] == {
        "components": list("abcd"),
        "total": 1,
    }
    assert "mixture" not in fit(table, "abc", degree=1).result


@pytest.mark.parametrize("low", [0, 100])
def test_saturated_fraction_is_not_a_mixture(fit, low):
    """Seven of its eight runs have the same sum."""
    table = pd.DataFrame(low + (linalg.hadamard(8)[:, 1:] + 1) / 2, columns=list("abcdefg"))
    assert "mixture" not in fit(table.assign(y=range(8)), "abcdefg", degree=1).result


def test_factors_with_narrow_ranges_are_not_a_mixture(fit):
    rng = np.random.default_rng(0)
    table = {"a": 1000 + rng.random(12), "b": 500 + rng.random(12), "y": rng.random(12)}
    assert "mixture" not in fit(table, "ab", degree=1).result


def test_box_cox_maximises_the_likelihood_and_predicts_in_original_units(fit):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": np.linspace(0, 1, 25)})
    table["y"] = (1 + 3 * table.x + 0.1 * rng.standard_normal(25)) ** 2
    assert "transform: box_cox" in fit(table, "x", degree=1)["warnings"][-1]

    def fit_power(power):
        return ols("z ~ x", table.assign(z=stats.boxcox(table.y, power))).fit()

    power = optimize.minimize_scalar(
        lambda p: -fit_power(p).llf - (p - 1) * np.log(table.y).sum(), (0.2, 0.8)
    ).x
    run = fit(table, "x", degree=1, transform="box_cox")
    assert run["box_cox.lambda.value"] == pytest.approx(power, abs=1e-5)
    for end in (run["box_cox.lambda.low"], run["box_cox.lambda.high"]):
        log_jacobian_ratio = 2 * (power - end) * np.log(table.y).mean()
        ratio = fit_power(end).ssr / fit_power(power).ssr * np.exp(log_jacobian_ratio)
        assert ratio == pytest.approx(1 + stats.t.ppf(0.975, 23) ** 2 / 23, rel=1e-3)
    peer = fit_power(power).get_prediction(pd.DataFrame({"x": [1]})).summary_frame().iloc[0]
    expected = (1 + power * peer[["mean", "mean_ci_lower", "mean_ci_upper"]]) ** (1 / power)
    assert [run["best.maximum"][k] for k in ("value", "low", "high")] == pytest.approx(
        expected.tolist(), rel=1e-4
    )
    assert parse_formula(run["equation"])({"x": 1.0}) == pytest.approx(expected.iloc[0], rel=1e-4)


def test_log_of_a_non_positive_response_is_refused(fit):
    with pytest.raises(SpecError, match="y is 0 in row 3"):
        fit({"x": [1, 2, 3], "y": [1, 0, 2]}, "x", degree=1, transform="log")


def test_each_response_has_its_own_terms_and_rows(fit):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((10, 4)), columns=list("abyz"))
    table.loc[2, "z"] = np.nan
    run = fit(table, "ab", response=["y", "z"], degree=1, terms={"z": ["a", "a^2"]})
    for name, formula in (("y", "y ~ a + b"), ("z", "z ~ a + I(a**2)")):
        values = [c["value"] for c in run[f"responses.{name}.coefficients"].values()]
        assert values == pytest.approx(ols(formula, table).fit().params.tolist())


def test_compromise_is_that_of_derringer_and_suich(fit):
    table = {name: v.split() if isinstance(v, str) else v for name, v in TIRES.items()}
    goals = {
        "abrasion": {"maximize": [120, 170]},
        "modulus": {"maximize": [1000, 1300]},
        "elongation": {"target": [400, 500, 600]},
        "hardness": {"target": [60, 67.5, 75]},
    }
    compromise = fit(table, list(table)[:3], response=list(goals), goals=goals)["compromise"]
    assert list(compromise["inputs"].values()) == pytest.approx([-0.05, 0.145, -0.868], abs=0.005)
    assert compromise["desirability"] == pytest.approx(0.583, abs=5e-4)


@pytest.mark.parametrize(
    ("goals", "expected"),
    [
        # x³(1 − x) is greatest at 3/4.
        ({"y": {"maximize": [0, 1], "importance": 3}, "x": {"minimize": [0, 1]}}, 0.75),
        ({"y": "maximize", "x": {"within": [0.1, 0.3]}}, 0.3),
        ({"y": {"maximize": [2, 3]}}, 1),
    ],
)
def test_goals_weigh_and_limit(fit, goals, expected):
    run = fit({"x": [0, 0.5, 1], "y": [0, 0.5, 1]}, "x", degree=1, goals=goals)
    assert run["compromise.inputs.x"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("shift", "is_confirmed"), [(0, True), (0.9, False)])
def test_confirmation_holds_the_mean_of_repeats_to_a_narrower_interval(
    fit, run_spec, shift, is_confirmed
):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": np.linspace(0, 1, 30), "y": rng.standard_normal(30)})
    surface, peer = fit(table, "x", degree=1), ols("y ~ x", table).fit()
    single = peer.get_prediction(pd.DataFrame({"x": [0.5]})).summary_frame().iloc[0]
    measured = single["mean"] + shift * (single.obs_ci_upper - single["mean"])
    pd.DataFrame({"x": 0.5, "y": [measured] * 4 + [np.nan]}).to_csv("new.csv", index=False)
    spec = {"study": "surrogate predict", "surrogate": str(surface.directory), "points": "new.csv"}
    confirmation = run_spec(spec)["confirmation.y"]
    assert (confirmation["runs"], confirmation["inside"]) == (4, 4)
    assert confirmation["confirmed"] is is_confirmed
    half_width = stats.t.ppf(0.975, 28) * np.sqrt(peer.scale / 4 + single.mean_se**2)
    assert confirmation["settings"][0]["predicted"]["high"] == pytest.approx(
        single["mean"] + half_width
    )


@pytest.mark.parametrize(
    ("shifts", "confirmed"), [((0, 0), True), ((4, 4), None), ((4, -4), False), ((40, 40), False)]
)
def test_confirmation_allows_for_the_shift_of_a_new_block(fit, run_spec, shifts, confirmed):
    x, blocks = np.tile(np.linspace(0, 1, 8), 3), np.repeat([1, 2, 3], 8)
    y = x + 4 * (blocks - 2) + 0.1 * np.random.default_rng(0).standard_normal(24)
    surface = fit({"x": x, "block": blocks, "y": y}, "x", degree=1, blocks="block")
    pd.DataFrame({"x": [0, 1], "y": np.add([0, 1], shifts)}).to_csv("new.csv", index=False)
    spec = {"study": "surrogate predict", "surrogate": str(surface.directory), "points": "new.csv"}
    assert run_spec(spec)["confirmation.y.confirmed"] is confirmed


@pytest.mark.parametrize(("total", "decimals"), [(1, 2), (100, 0)])
def test_rounded_blends_with_lower_bounds_are_recognized(fit, total, decimals):
    shares = np.array([(i, j, 3 - i - j) for i in range(4) for j in range(4 - i)] + [(1, 1, 1)]) / 3
    shares = np.vstack([shares, (1 + 3 * np.eye(3)) / 6])
    amounts = np.round(total * ([0.1, 0.2, 0.3] + 0.4 * shares), decimals)
    table = dict(zip("abc", amounts.T, strict=True)) | {"y": shares @ [3, 2, 1]}
    best = fit(table, "abc", degree=1)["best.maximum.inputs"]
    assert [best[name] / total for name in "abc"] == pytest.approx([0.5, 0.2, 0.3], abs=0.01)


@pytest.mark.parametrize("limit", [1.1, 1.3])
def test_compromise_on_a_plain_limit_meets_it(fit, limit):
    a = np.linspace(0, 1, 7)
    goals = {"y": {"maximize": [0, 1]}, "cost": {"within": [0, limit]}}
    table = {"a": a, "b": 1 - a, "y": a, "cost": np.pi * a}
    result = fit(table, "ab", response=["y", "cost"], degree=1, goals=goals)
    assert result["compromise.desirability"] == pytest.approx(limit / np.pi, rel=1e-5)
