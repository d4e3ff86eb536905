import numpy as np
import pytest
from scipy import stats

from numeth_cli.errors import SpecError

SPECIMENS = stats.norm(350, 30).ppf((np.arange(10) + 0.5) / 10)


@pytest.fixture
def fit(run_spec, write_table):
    def fit(families, **columns):
        data = write_table("data.csv", **columns)
        spec = {"data": data, "columns": list(columns), "families": families}
        return run_spec({"study": "dist fit", "name": "fitted", "seed": 1} | spec)

    return fit


def test_normal_intervals_and_tolerance_bounds_are_the_exact_ones(fit):
    outcome, s = fit(["normal"], x=SPECIMENS), SPECIMENS.std(ddof=1)
    mean = outcome["columns.x.fits.normal.parameters.mean"]
    assert mean["high"] - 350 == pytest.approx(stats.t.ppf(0.975, 9) * s / 10**0.5, rel=0.12)
    assert mean["std_error"] == pytest.approx(SPECIMENS.std() / 10**0.5, rel=1e-3)
    # The tabulated one-sided factor for 90% of the population at 95% confidence.
    assert (350 - outcome["columns.x.tolerance_bounds.0.lower"]) / s == pytest.approx(2.355, 0.05)


def test_censored_cells_in_a_spreadsheets_format_match_scipy(run_spec, write):
    x = np.round(stats.weibull_min(2, scale=10).ppf((np.arange(20) + 0.5) / 20), 2)
    cells = ["< 3,5" if v < 3.5 else "≥12" if v > 12 else f"{v}".replace(".", ",") for v in x]
    write(
        "life.csv", "id;life\n" + "".join(f"{i};{c}\n" for i, c in enumerate([*cells, "n/a", ""]))
    )
    outcome = run_spec("study: dist fit\ndata: life.csv\ncolumns: life\nfamilies: weibull")
    data = stats.CensoredData(
        x[(x >= 3.5) & (x <= 12)], left=[3.5] * sum(x < 3.5), right=[12] * sum(x > 12)
    )
    shape = outcome["columns.life.fits.weibull.parameters.shape.value"]
    assert shape == pytest.approx(stats.weibull_min.fit(data, floc=0)[0], rel=1e-4)
    assert outcome["columns.life.count"] == 20


@pytest.mark.parametrize(
    ("x", "families", "message"),
    [
        ([1, 2, 3, 4], None, "4 uncensored values"),
        ([2.5] * 8, None, "always 2.5"),
        ([-1, 0, 1, 2, 3, 4], ["lognormal"], "cannot take all the values"),
        ([1, 2, 3, 4, 5, 6], ["poisson", "normal"], "discrete with continuous"),
        ([1, 2, 3, 4, 5, 6], ["weibul"], "did you mean"),
        ([1, 2, 3, 4, 5, "<LOD"], None, "row 7"),
    ],
)
def test_unusable_data_are_refused(fit, x, families, message):
    with pytest.raises(SpecError, match=message):
        fit(families, x=x)


@pytest.mark.parametrize("method", ["auto", "form"])
def test_failure_probability_has_the_noncentral_t_interval(fit, run_spec, method):
    fit(["normal"], x=SPECIMENS)
    outcome = run_spec(f"""
        study: mc reliability
        seed: 1
        method: {method}
        inputs: {{x: {{from: fitted}}, load: {{dist: normal, mean: 280, std: 0.1}}}}
        model: {{expression: {{g: x - load}}}}
        failure: g < 0
    """)
    t = 70 / SPECIMENS.std(ddof=1) * 10**0.5
    for side, level in [("low", 0.025), ("high", 0.975)]:
        noncentrality = -stats.norm.ppf(outcome[f"probability.{side}"]) * 10**0.5
        assert stats.nct.cdf(t, 9, noncentrality) == pytest.approx(level, abs=0.015)


def test_fitted_copula_reaches_a_difference_and_its_error(fit, run_spec, assert_verified):
    z = np.random.default_rng(3).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 300)
    assert fit(["normal"], a=z[:, 0], b=z[:, 1])["copula.tau.value"] == pytest.approx(
        0.59, abs=0.05
    )
    outcome = run_spec("""
        study: mc run
        seed: 1
        samples: 4096
        inputs: {a: {from: fitted}, b: {from: fitted}}
        model: {expression: {y: a - b}}
    """)
    std = np.std(z[:, 0] - z[:, 1])
    assert outcome["outputs.y.std.value"] == pytest.approx(std, rel=0.08)
    assert outcome["outputs.y.mean.error_sources.data"] == pytest.approx(std / 300**0.5, rel=0.2)
    assert_verified(outcome.directory)
