"""The likelihoods of fits and calibrations, against SciPy's densities and closed forms."""

import json

import numpy as np
import pytest
from scipy import optimize, stats

from numeth_cli.algorithms.inference.discrepancy import Discrepancy, RowSequence
from numeth_cli.algorithms.inference.likelihood import ObservationErrorModel
from numeth_cli.errors import SpecError

T = np.linspace(0, 10, 80)
DESIGN = np.c_[np.ones_like(T), T]
CORRELATION = np.exp(-np.abs(T[:, None] - T))
FIT = """
study: opt fit
seed: 1
data: data.csv
starts: 1
inputs: {a: {start: 1}, b: {start: 1}}
model: {expression: {y: a + b*t}}
"""
CALIBRATION = """
study: bayes calibrate
seed: 1
data: data.csv
samples: 1000
particles: 200
inputs: {a: {dist: normal, mean: 0, std: 10}, b: {dist: normal, mean: 0, std: 10}}
model: {expression: {y: a + b*t}}
"""


@pytest.fixture
def write_data(write):
    def write_data(**columns):
        rows = [columns, *zip(*columns.values(), strict=True)]
        write("data.csv", "".join(",".join(map(str, row)) + "\n" for row in rows))

    return write_data


def draw_line(seed, covariance=None):
    noise = np.random.default_rng(seed).standard_normal(T.size)
    return 2 + 0.5 * T + (noise if covariance is None else np.linalg.cholesky(covariance) @ noise)


def get_values(result, key="value", names="ab"):
    return np.array([result[f"parameters.{name}.{key}"] for name in names])


def minimize_cost(cost, start):
    options = {"xatol": 1e-8, "fatol": 1e-12, "maxfev": 5000}
    return optimize.minimize(cost, start, method="Nelder-Mead", options=options)


def test_discrepancy_matches_the_multivariate_normal():
    rng = np.random.default_rng(0)
    t, groups, y = rng.integers(6, size=20) * 1.0, rng.integers(3, size=20), rng.normal(size=20)
    sizes, stds = rng.uniform(0.5, 2, (2, 20, 1))
    lengths = np.array([0.3, 5.0, -1.0])
    discrepancy = Discrepancy(sizes, lengths, RowSequence.from_positions(t, groups))
    model = ObservationErrorModel(False, stds, discrepancy=discrepancy)
    distances = np.where(groups[:, None] == groups, np.abs(t[:, None] - t), np.inf)
    covariances = [
        sizes * sizes.T * np.exp(-distances / x) + np.diag(stds[:, 0] ** 2) for x in lengths[:2]
    ]
    expected = [stats.multivariate_normal.logpdf(y, cov=each) for each in covariances]
    assert model.compute_log_likelihood(y, np.zeros((20, 3))) == pytest.approx([*expected, -np.inf])


def test_correlated_student_errors_have_a_gaussian_copula():
    t, y = np.arange(3.0), np.array([0.2, -9, 1.5])
    discrepancy = Discrepancy(np.array(1.6), np.array(2.0), RowSequence.from_positions(t, 0 * t))
    model = ObservationErrorModel(False, np.array(1.2), dof=4, discrepancy=discrepancy)
    scores = stats.norm.ppf(stats.t.cdf(y / 2, 4))
    correlation = 0.64 * np.exp(-np.abs(t[:, None] - t) / 2) + 0.36 * np.eye(3)
    expected = stats.multivariate_normal.logpdf(scores, cov=correlation)
    expected += np.sum(stats.t.logpdf(y, 4, scale=2) - stats.norm.logpdf(scores))
    assert model.compute_log_likelihood(y, np.zeros((3, 1)))[0] == pytest.approx(expected)


def test_censored_correlated_rows_approximate_the_normal_probability():
    t, limits = np.arange(4.0), np.array([0.2, -0.3, 0.5, 0.0])
    discrepancy = Discrepancy(np.ones(()), np.array(2.0), RowSequence.from_positions(t, 0 * t))
    model = ObservationErrorModel(False, np.array(0.5), discrepancy=discrepancy, sides=-np.ones(4))
    covariance = np.exp(-np.abs(t[:, None] - t) / 2) + 0.25 * np.eye(4)
    expected = stats.multivariate_normal.logcdf(limits, cov=covariance)
    assert model.compute_log_likelihood(limits, np.zeros((4, 1)))[0] == pytest.approx(
        expected, abs=0.02
    )


@pytest.mark.parametrize(
    ("error", "family"), [("additive", stats.norm()), ("student_t", stats.t(4))]
)
def test_censored_fit_maximizes_the_likelihood(run_spec, write_data, error, family):
    y = draw_line(1)
    cells = ["<3" if x < 3 else ">7" if x > 7 else x for x in y]
    write_data(t=T, y=["", *cells[1:]])

    def compute_cost(x):
        z, std = DESIGN @ x[:2], abs(x[2])
        terms = [family.logcdf((3 - z) / std), family.logsf((7 - z) / std)]
        return -np.select([y < 3, y > 7], terms, family.logpdf((y - z) / std) - np.log(std))[
            1:
        ].sum()

    expected = minimize_cost(compute_cost, [2, 0.5, 1])
    result = run_spec(FIT + f"observations: {{y: {{error: {error}}}}}")
    assert get_values(result, names=["a", "b", "y_std"]) == pytest.approx(expected.x, rel=1e-4)
    assert result["aic"] == pytest.approx(2 * expected.fun + 6)
    assert result["bic"] == pytest.approx(2 * expected.fun + 3 * np.log(79))
    hessian = optimize.approx_fprime(
        expected.x, lambda x: optimize.approx_fprime(x, compute_cost, 1e-5), 1e-4
    )
    std_errors = np.sqrt(np.diag(np.linalg.inv(hessian)))[:2]
    assert get_values(result, "std_error") == pytest.approx(std_errors, rel=0.15)


def test_non_detect_without_a_limit_is_refused(run_spec, write_data):
    write_data(t=range(5), y=[1, 2, "ND", 4, 5])
    with pytest.raises(SpecError, match=r"row 4.*not detected"):
        run_spec(FIT + "observations: {y: {}}")


def test_least_squares_information_criteria(run_spec, write_data):
    write_data(t=T, y=(y := draw_line(2)))
    result = run_spec(FIT + "observations: {y: {}}")
    rss = np.linalg.lstsq(DESIGN, y)[1][0]
    assert result["aic"] == pytest.approx(80 * (np.log(2 * np.pi * rss / 80) + 1) + 6)
    assert not result.page.warnings


def test_poisson_rate_and_its_posterior(run_spec, write_data):
    write_data(y=(counts := [3, 0, 4, 1, 2]))
    common = (
        "data: data.csv\nseed: 1\nmodel: {expression: a}\nobservations: {y: {error: poisson}}\n"
    )
    fit = run_spec(common + "study: opt fit\ninputs: {a: {start: 9}}")
    assert fit["parameters.a.value"] == pytest.approx(2)
    assert fit["parameters.a.std_error"] == pytest.approx((2 / 5) ** 0.5)
    assert fit["log_likelihood"] == pytest.approx(stats.poisson.logpmf(counts, 2).sum())
    prior = "inputs: {a: {dist: exponential, mean: 1}}"
    posterior = run_spec(common + "study: bayes calibrate\nsamples: 3000\n" + prior)
    assert posterior["parameters.a.mean"] == pytest.approx(11 / 6, rel=0.03)
    write_data(y=[0] * 5)
    fit = run_spec(common + "study: opt fit\nstarts: 1\ninputs: {a: {start: 1, low: 0}}")
    assert fit["parameters.a.high"] == pytest.approx(stats.chi2.ppf(0.95, 1) / 2 / 5, rel=0.06)
    write_data(y=[3, 0.5])
    with pytest.raises(SpecError, match=r"row 3.*needs a count"):
        run_spec(common + "study: opt fit\ninputs: {a: {start: 9}}")


def test_stated_discrepancy_gives_generalized_least_squares(run_spec, write_data):
    covariance = CORRELATION + 0.04 * np.eye(T.size)
    write_data(t=T, y=(y := draw_line(3, covariance)))
    result = run_spec(
        FIT + "observations: {y: {std: 0.2, discrepancy: {std: 1, length: 1, along: t}}}"
    )
    weighted = np.linalg.solve(covariance, DESIGN)
    expected = np.linalg.inv(DESIGN.T @ weighted)
    assert get_values(result) == pytest.approx(expected @ weighted.T @ y)
    assert get_values(result, "std_error") == pytest.approx(np.sqrt(np.diag(expected)))

    def compute_cost(x):
        matrix = x[2] ** 2 * CORRELATION ** (1 / abs(x[3])) + 0.04 * np.eye(T.size)
        r = y - DESIGN @ x[:2]
        return r @ np.linalg.solve(matrix, r) + np.linalg.slogdet(matrix)[1]

    spec = FIT.replace("inputs: {", "inputs: {s: {start: 3}, ")
    result = run_spec(spec + "observations: {y: {std: 0.2, discrepancy: {std: s, along: t}}}")
    actual = get_values(result, names=["a", "b", "s", "y_discrepancy_length"])
    assert actual == pytest.approx(minimize_cost(compute_cost, [2, 0.5, 1, 1]).x, rel=1e-3)


@pytest.mark.parametrize(
    ("spec", "key"), [(FIT, "std_error"), (CALIBRATION, "std")], ids=["fit", "bayes"]
)
def test_autocorrelated_residuals_widen_the_intervals(run_spec, write_data, spec, key):
    write_data(t=T, y=draw_line(4, CORRELATION))
    expected = np.sqrt(np.diag(np.linalg.inv(DESIGN.T @ np.linalg.solve(CORRELATION, DESIGN))))
    result = run_spec(spec + "observations: {y: {std: 1}}")
    assert result["autocorrelation.y.along"] == "t"
    assert get_values(result, key) == pytest.approx(1.5 * expected, rel=0.45)
    independent = run_spec(spec + "observations: {y: {std: 1, discrepancy: false}}")
    assert np.all(get_values(independent, key) < 0.5 * expected)


def test_function_takes_whole_columns(run_spec, write, write_data):
    t, c = np.tile([0.0, 1, 2, 3], 2), np.repeat([1.0, 2], 4)
    write_data(t=t, c=c, y=c * t + 1)
    write("model.py", "def f(a, c, t):\n    return a * float(c) * (t - t[0]) + 1\n")
    result = run_spec(
        """
        study: bayes calibrate
        data: data.csv
        method: laplace
        inputs: {a: {dist: normal, mean: 1, std: 1}}
        model: {python: model.py:f, whole_columns: t}
        observations: {y: {std: 0.01}}
        predict: {at: [{t: 7, c: 2}, {t: 1.5, c: 3}, {t: 5, c: 2}]}
        """,
        seed=1,
    )
    assert [each["y"]["mean"] for each in result["predictions"]] == pytest.approx(
        [15, 5.5, 11], abs=0.01
    )


def test_compare_takes_finished_runs(run_spec, write_data):
    t, y = T[::10], draw_line(5)[::10]
    write_data(t=t, y=y)
    spec = CALIBRATION + "observations: {y: {std: 1}}\nname: "
    line = run_spec(spec + "line")
    run_spec(spec.replace("a + b*t", "a + 0*b*t") + "level")
    comparison = "study: bayes compare\ncandidates: {first: line, second: level}"
    designs = DESIGN[::10], DESIGN[::10, :1]
    evidences = [stats.multivariate_normal.pdf(y, cov=100 * x @ x.T + np.eye(8)) for x in designs]
    path = line.directory / "result.json"
    stored = json.loads(path.read_text())
    del stored["data_digest"]  # As in format 1.
    path.write_text(json.dumps(stored))
    result = run_spec(comparison)
    assert result["candidates.first.probability"] == pytest.approx(
        evidences[0] / sum(evidences), abs=0.02
    )
    write_data(t=t, y=y + 1)
    run_spec(spec + "level")
    with pytest.raises(SpecError, match="different data"):
        run_spec(comparison)


def test_surrogate_takes_each_rows_noise(run_spec, write_data):
    x, stds = np.linspace(0, 6, 40), np.tile([0.01, 1.0], 20)
    write_data(x=x, y=np.sin(x) + stds * np.random.default_rng(0).normal(size=40), s=stds)
    run_spec(
        "study: surrogate fit\nname: fit\ndata: data.csv\nfactors: x\nresponse: y\nnoise_std: s"
    )
    write_data(x=x[1:-1:2])
    result = run_spec("study: surrogate predict\nsurrogate: fit\npoints: data.csv")
    predictions = result["predictions.y"]
    assert [each["value"] for each in predictions] == pytest.approx(np.sin(x[1:-1:2]), abs=0.03)
    assert max(each["std_error"] for each in predictions) < 0.03
