from math import exp, log, sqrt

import pytest
from scipy import stats

from numeth_cli.errors import RunError, SpecError

NORMAL = {"dist": "normal", "mean": 0, "std": 1}
UNIT = {"low": 0, "high": 1}


@pytest.fixture
def run_integration(run_spec):
    def run_integration(formula, inputs, report=False, **keys):
        spec = {"study": "mc integrate", "seed": 1, "inputs": inputs}
        return run_spec(spec | {"model": {"expression": {"y": formula}}} | keys, report=report)

    return run_integration


@pytest.mark.parametrize(
    ("x", "same"),
    [
        (NORMAL | {"mean": 1}, stats.norm(1)),
        (UNIT, stats.uniform()),
        ({"dist": "exponential", "mean": 2}, stats.expon(scale=2)),
        ({"dist": "gamma", "shape": 3, "scale": 1}, stats.gamma(3)),
        ({"dist": "beta", "alpha": 0.5, "beta": 3}, stats.beta(0.5, 3)),
        ({"dist": "triangular", "low": 0, "mode": 0.2, "high": 1}, stats.triang(0.2)),
        ({"dist": "lognormal", "log_mean": 0, "log_std": 0.3}, stats.lognorm(0.3)),
        (NORMAL | {"low": 0}, stats.halfnorm()),
        ({"low": 1, "high": 6, "integer": True}, stats.randint(1, 7)),
    ],
)
def test_four_matched_points_are_exact_to_degree_seven(run_integration, x, same):
    outcome = run_integration("x^7", {"x": x}, method="gauss", points=4)
    assert outcome["outputs.y.mean.value"] == pytest.approx(same.moment(7), rel=1e-7)


def test_a_long_tail_is_integrated_through_its_normal_score(run_integration):
    x = {"dist": "lognormal", "log_mean": 0, "log_std": 2}
    outcome = run_integration("log(x)^2", {"x": x}, method="gauss", points=3)
    assert outcome["outputs.y.mean.value"] == pytest.approx(4)


def test_correlated_inputs_have_their_covariance(run_integration):
    correlation = {"pearson": [["a", "b", 0.6]]}
    inputs = {"a": NORMAL, "b": {"dist": "gumbel", "mean": 0, "std": 1}}
    outcome = run_integration("a + b", inputs, correlation=correlation)
    assert outcome["outputs.y.variance.value"] == pytest.approx(3.2, rel=1e-7)


def test_a_sparse_grid_is_exact_to_its_total_degree(run_integration):
    inputs = {"x": UNIT | {"size": 6}, "g": {"dist": "gamma", "shape": 2, "scale": 1}}
    outcome = run_integration("x[0]^2*x[3]^2*g^3 + x[5]^7", inputs, level=3, report=True)
    assert outcome["outputs.y.mean.value"] == pytest.approx(24 / 9 + 1 / 8, rel=1e-12)


@pytest.mark.parametrize("keys", [{"method": "gauss", "points": 9}, {"max_evaluations": 300}])
@pytest.mark.parametrize(
    ("formula", "exact"),
    [("exp(4*a*b)", 4.416841), ("sqrt(a) + b", 7 / 6), ("1/(0.2 + a + b)", 0.9751467)],
)
def test_interval_covers_exact_value(run_integration, keys, formula, exact):
    mean = run_integration(formula, {"a": UNIT, "b": UNIT}, **keys)["outputs.y.mean"]
    assert mean["low"] - 1e-6 <= exact <= mean["high"] + 1e-6
    assert mean["std_error"] < 0.01


@pytest.mark.parametrize(
    ("formula", "warning"),
    [("where(a + b > 1, 1, 0)", "disagree"), ("where(a > 30, 1, 0)", "missed")],
)
def test_unsuitable_grid_gives_warning(run_integration, formula, warning):
    outcome = run_integration(formula, {"a": NORMAL, "b": NORMAL}, level=6)
    assert warning in outcome["warnings"][0]


def test_laplace_sums_gaussian_peaks_exactly(run_integration):
    formula = "exp(-20*sum((x - 1)^2)) + 3*exp(-20*sum((x + 1)^2))"
    outcome = run_integration(formula, {"x": NORMAL | {"size": 5}}, method="laplace")
    mode_integral = exp(5 * (-20 / 41 - log(sqrt(41))))
    contributions = [mode["contribution"] for mode in outcome["outputs.y.modes"]]
    assert contributions == pytest.approx([3 * mode_integral, mode_integral], rel=1e-4)
    assert outcome["outputs.y.mean.std_error"] is None
    assert ["no error estimate" in warning for warning in outcome["warnings"]] == [True]


def test_laplace_finds_a_peak_that_underflows_nearly_everywhere(run_integration):
    outcome = run_integration(
        "exp(-2000*sum((x - 0.7)^2))", {"x": NORMAL | {"size": 4}}, method="laplace"
    )
    exact = (exp(-0.49 * 2000 / 4001) / sqrt(4001)) ** 4
    assert outcome["outputs.y.mean.value"] == pytest.approx(exact, rel=1e-4)


def test_grid_with_all_zero_values_has_nonzero_error(run_integration):
    outcome = run_integration("prod(x^2)", {"x": NORMAL | {"size": 10}}, method="sparse_grid")
    assert outcome["outputs.y.mean.low"] < 1 < outcome["outputs.y.mean.high"]


def test_laplace_reports_overlapping_modes(run_integration):
    outcome = run_integration(
        "exp(-8*(x - 0.4)^2) + exp(-8*(x + 0.4)^2)", {"x": NORMAL}, method="laplace"
    )
    assert outcome["outputs.y.overlapping"]


def test_laplace_fails_on_a_peak_that_is_not_smooth(run_integration):
    with pytest.raises(RunError, match="not smooth"):
        run_integration("where(x > 2, 1, 0)", {"x": NORMAL}, method="laplace")


def test_a_grid_too_large_is_rejected(run_integration):
    with pytest.raises(SpecError, match="sparse_grid"):
        run_integration("sum(x)", {"x": UNIT | {"size": 100}}, method="gauss")


@pytest.mark.parametrize(
    ("formula", "x", "exact", "rtol", "method"),
    [
        ("sqrt(sum(x^2))", NORMAL | {"size": 20}, stats.chi(20).mean(), 2e-4, "sobol"),
        ("sum(abs(x))", NORMAL | {"size": 5}, 5 * stats.halfnorm.mean(), 2e-4, "sobol"),
        ("x + where(x > 0.999, 100, 0)", UNIT, 0.6, 0.02, "sobol"),
        ("x[0] + prod(x^2)", NORMAL | {"size": 7}, 1, 0.6, "sobol"),
        ("sum(x)", {"dist": "bernoulli", "p": 0.1, "size": 50}, 5, 1e-3, "sobol"),
        ("exp(sum(x))", UNIT | {"size": 3}, (exp(1) - 1) ** 3, 1e-10, "sparse_grid"),
        ("exp(6*x)", NORMAL, exp(18), 1e-5, "sparse_grid"),  # No sample reaches this tail.
        ("exp(3*sum(x))", NORMAL | {"size": 2}, exp(9), 1e-6, "sparse_grid"),
    ],
)
def test_auto_selects_sparse_grid_or_sobol(run_integration, formula, x, exact, rtol, method):
    outcome = run_integration(formula, {"x": x})
    assert outcome["outputs.y.mean.value"] == pytest.approx(exact, rel=rtol)
    assert outcome["outputs.y.method"] == method
    assert outcome["evaluations"] <= 100_000


def test_sparse_grid_falls_back_to_sobol_on_disagreement(run_integration):
    outcome = run_integration("x + where(x > 0.999, 100, 0)", {"x": UNIT}, method="sparse_grid")
    assert outcome["outputs.y.mean.value"] == pytest.approx(0.6, rel=0.02)
    assert "missed part" in outcome["warnings"][0]


def test_grid_is_truncated_only_at_low_probability_failures(run_integration):
    outcome = run_integration("sqrt(7 + x)", {"x": NORMAL})
    exact = stats.norm(7).expect(sqrt, lb=0)
    assert outcome["outputs.y.mean.value"] == pytest.approx(exact, rel=1e-8)
    assert "stops at level" in outcome["warnings"][0]
    with pytest.raises(RunError, match="failed at x = -2"):
        run_integration("sqrt(2 + x)", {"x": NORMAL})


def test_rows_of_a_table_are_integrated_together(run_integration, write):
    write("rows.csv", "a,b\n1,2\n2,1\n3,7\n4,2\n")
    inputs = {name: {"dist": "empirical", "data": "rows.csv"} for name in "ab"}
    assert run_integration("a*b", inputs)["outputs.y.mean.value"] == pytest.approx(33 / 4)
