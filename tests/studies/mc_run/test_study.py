import csv
import re
from math import e, exp, log, sqrt

import numpy as np
import pytest
from scipy import stats

from numeth_cli.errors import RunError, SpecError

NORMAL = {"dist": "normal", "mean": 0, "std": 1}
UNIT = {"low": 0, "high": 1}


@pytest.fixture
def run(run_spec):
    def run(formulas, x=NORMAL, options=(), **keys):
        model = {"expression": formulas if isinstance(formulas, dict) else {"y": formulas}}
        spec = {"study": "mc run", "seed": 1, "inputs": {"x": x}, "model": model}
        return run_spec(spec | keys, **dict(options))

    return run


def is_within_sampling_error(estimate, truth):
    return abs(estimate["value"] - truth) <= 4 * estimate["std_error"]


def read_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_result_is_the_same_file_for_any_number_of_workers(run):
    outcomes = [run("exp(x)", samples=400_000, options={"workers": n}) for n in (1, 3)]
    assert len({(outcome.directory / "result.json").read_bytes() for outcome in outcomes}) == 1
    assert len(read_rows(outcomes[0].directory / "samples.csv")) == 10_000
    assert outcomes[0]["samples_for_tenfold_precision"] == 100 * 400_000


def test_samples_csv_is_capped_by_cells_and_keeps_every_stratum(run, monkeypatch):
    monkeypatch.setattr("numeth_cli.studies.common.outputs.MAX_DEFAULT_CELL_COUNT", 6000)
    outcome = run(
        "2*x", UNIT | {"size": 30}, samples=2000, sampler="stratified", strata={"x[0]": 4}
    )
    rows = read_rows(outcome.directory / "samples.csv")
    assert (len(rows), len(rows[0]), outcome["samples_kept"]) == (100, 60, 100)
    assert np.bincount([int(4 * float(row["x[0]"])) for row in rows]).tolist() == [25] * 4


def test_keep_samples_all_writes_every_row(run):
    outcome = run("2*x", samples=12_000, keep_samples="all")
    rows = read_rows(outcome.directory / "samples.csv")
    assert len(rows) == 12_000
    assert np.mean([2 * float(row["x"]) for row in rows]) == pytest.approx(
        outcome["outputs.y.mean.value"]
    )


def test_a_nan_stops_the_run_and_shows_its_inputs(run):
    with pytest.raises(RunError, match=r"at x = -.*NaN"):
        run("sqrt(x)")
    with pytest.raises(RunError, match=r"sqrt\(y\) is NaN at x = -"):
        run("x", probabilities={"p": "sqrt(y) > 1"})


def test_antithetic_pairs_achieve_their_textbook_reduction(run):
    variance, covariance = (e * e - 1) / 2 - (e - 1) ** 2, e - (e - 1) ** 2
    outcome = run("exp(x)", UNIT, sampler="antithetic", samples=99_999)
    assert outcome["samples"] == 100_000
    expected = variance / (variance + covariance)
    assert outcome["outputs.y.variance_reduction"] == pytest.approx(expected, rel=0.03)


def test_strata_leave_only_the_variance_within_them(run):
    outcome = run("x", UNIT, sampler="stratified", strata={"x": 50})
    assert outcome["outputs.y.variance_reduction"] == pytest.approx(50**2, rel=0.05)


def test_covariances_and_conditional_probabilities(run):
    conditional = {"event": "a > 1", "given": "x > 0"}
    outcome = run({"a": "x", "b": "exp(x/2)"}, covariances=True, probabilities={"p": conditional})
    covariance = exp(1 / 8) / 2
    assert is_within_sampling_error(outcome["covariances.a.b"], covariance)
    assert is_within_sampling_error(
        outcome["correlations.b.a"], covariance / stats.lognorm(0.5).std()
    )
    p = 2 * stats.norm.sf(1)
    assert is_within_sampling_error(outcome["probabilities.p"], p)
    assert outcome["probabilities.p.std_error"] == pytest.approx(sqrt(p * (1 - p) / 5000), rel=0.05)


@pytest.mark.parametrize("sampler", ["random", "lhs"])
def test_probability_bounds_both_outcomes_of_skipped_failures(run, sampler):
    events = {"output": "y > 1", "input": "x > 0", "given": {"event": "y > 1", "given": "x > -1"}}
    execution = {"on_failure": "skip"}
    outcome = run(
        "sqrt(x)", probabilities=events, execution=execution, sampler=sampler, samples=1e5
    )
    tail, probabilities = stats.norm.sf(1), outcome["probabilities"]
    assert [probabilities["output"][end] for end in ("low", "high")] == pytest.approx(
        [tail, tail + 0.5], abs=0.01
    )
    assert [probabilities["input"][end] for end in ("low", "high")] == pytest.approx(
        [0.5, 0.5], abs=0.01
    )
    bounds = [tail / (1 - tail), 0.5 / (1 - tail)]
    assert [probabilities["given"][end] for end in ("low", "high")] == pytest.approx(
        bounds, abs=0.01
    )
    assert is_within_sampling_error(outcome["outputs.y.mean"], stats.halfnorm.expect(np.sqrt))


@pytest.mark.parametrize(
    ("known", "more"), [({"means": {"y": 1.5}}, 0), ({"samples": 90_000}, 0.1)]
)
def test_a_control_variate_leaves_the_unexplained_variance(run, known, more):
    variance, beta = (e * e - 1) / 2 - (e - 1) ** 2, 6 * (3 - e)
    control = {"model": {"expression": {"y": "1 + x"}}, **known}
    outcome = run("exp(x)", UNIT, control_variate=control)
    error = sqrt((variance - (1 - more) * beta**2 / 12) / 10_000)
    assert outcome["outputs.y.mean.std_error"] == pytest.approx(error, rel=0.04)
    assert is_within_sampling_error(outcome["outputs.y.mean"], e - 1)
    assert outcome["evaluations"] == 10_000


def test_recommended_sample_count_includes_control_sample_error(run):
    def run_with(sample_count, control_count, **keys):
        control = {"model": {"expression": {"y": "1 + x"}}, "samples": control_count}
        return run("exp(x)", UNIT, control_variate=control, samples=sample_count, **keys)

    first = run_with(400, 4000)
    expected = first["outputs.y.mean.std_error"] / 10
    joint_counts = first["control_variate.for_tenfold_precision"]
    for counts in [(first["samples_for_tenfold_precision"], 4000), joint_counts.values()]:
        assert run_with(*counts)["outputs.y.mean.std_error"] == pytest.approx(expected, rel=0.15)

    precision = {"outputs.y.mean": {"atol": 0.004}}
    with pytest.raises(RunError, match=r"control_variate\.samples") as failure:
        run_with(400, 4000, precision=precision)
    advice = re.findall(r"\d[\d,]*\d", str(failure.value).partition("raise samples")[2])
    sample_count_only, sample_count, control_count = (
        int(text.replace(",", "")) for text in advice[:3]
    )
    for counts in [(sample_count_only, 4000), (sample_count, control_count)]:
        assert run_with(*counts, precision=precision)["samples"] > 0.6 * counts[0]


def test_a_control_whose_stated_mean_is_invalid_is_not_used(run):
    control = {"model": {"expression": {"y": "1 + x"}}, "means": {"y": 1.4}}
    outcome = run("exp(x)", UNIT, control_variate=control)
    assert is_within_sampling_error(outcome["outputs.y.mean"], e - 1)
    assert "not used" in outcome["warnings"][0]


def test_importance_diagnostics_match_closed_forms(run):
    importance = {"proposal": {"x": NORMAL | {"std": 2}}, "defensive": 0, "resample": 5000}
    outcome = run("x^2", importance=importance, samples=50_000)
    assert outcome["effective_samples"] == pytest.approx(50_000 * sqrt(7) / 4, rel=0.02)
    assert is_within_sampling_error(outcome["importance.kl_divergence"], 1.5 - log(2))
    assert is_within_sampling_error(outcome["outputs.y.quantiles.2"], stats.chi2(1).ppf(0.95))
    resampled = [float(row["x"]) for row in read_rows(outcome.directory / "resampled.csv")]
    assert stats.kstest(resampled, "norm").pvalue > 0.01
    assert not outcome["warnings"]


def test_proposals_outside_input_support_are_not_evaluated(run):
    outcome = run("sqrt(x)", UNIT, importance={"proposal": {"x": NORMAL}})
    assert is_within_sampling_error(outcome["outputs.y.mean"], 2 / 3)
    assert outcome["evaluations"] < 5000


@pytest.mark.parametrize("proposal", ["modes", "cross_entropy"])
def test_fitted_mixture_finds_both_modes(run, proposal):
    importance = {"proposal": proposal}
    rare = run("x", probabilities={"p": "y > 4.5 or y < -4.5"}, importance=importance)
    assert rare["probabilities.p.value"] == pytest.approx(2 * stats.norm.sf(4.5), rel=0.08)
    peaked = run("exp(-8*(abs(x) - 4)^2)", importance=importance)
    assert peaked["outputs.y.mean.value"] == pytest.approx(2 * exp(-128 / 17) / sqrt(17), rel=0.02)


def test_weights_of_infinite_variance_give_a_warning(run):
    outcome = run("x^2", importance={"proposal": {"x": NORMAL | {"std": 0.3}}, "defensive": 0})
    assert "cannot be trusted" in outcome["warnings"][0]


def test_an_output_of_infinite_variance_gives_a_warning(run):
    assert "may be infinite" in run("1/x")["warnings"][0]


@pytest.mark.parametrize(
    ("error", "variance"),
    [
        ({"variance": 3}, 4),
        ({"fraction_of_variance": 0.5}, 1.5),
        ({"fraction_of_second_moment": 0.2}, 3),
        ({"error": "multiplicative", "std": 0.2}, 1 + 10 * (exp(0.04) - 1)),
        ({"error": "multiplicative", "fraction_of_variance": 0.5}, 1.5),
    ],
)
def test_a_prediction_error_adds_its_variance_and_keeps_the_mean(run, error, variance):
    outcome = run("3 + x", prediction_error={"y": error}, samples=1e5, keep_samples=0)
    assert is_within_sampling_error(outcome["outputs.y.mean"], 3)
    assert outcome["outputs.y.variance.value"] == pytest.approx(variance, rel=0.025)


def test_prediction_error_scaling_needs_no_extra_evaluations(run, write):
    write("model.py", "def f(x):\n    return {'y': [x, 2*x]}\n")
    model, error = {"python": "model.py:f"}, {"y": {"fraction_of_variance": 1}}
    outcome = run("", model=model, prediction_error=error, samples=300, options={"workers": 1})
    assert outcome["evaluations"] == 300
    assert outcome["prediction_error"]["y[1]"]["std"] == pytest.approx(2, rel=0.15)


def test_precision_stops_close_to_the_samples_that_theory_needs(run):
    outcome = run("x", precision={"outputs.y.mean": {"atol": 0.003}}, samples=1e9)
    assert 0.99 < outcome["evaluations"] / (1.96 / 0.003) ** 2 < 1.1


def test_precision_does_not_stop_on_zero_variance_batch(run):
    outcome = run("where(x > 3, 1, 0)", precision={"outputs.y.mean": {"rtol": 0.2}}, samples=1e7)
    assert outcome["outputs.y.mean.value"] == pytest.approx(stats.norm.sf(3), rel=0.4)


def test_unattainable_precision_error_gives_required_sample_count(run):
    with pytest.raises(RunError, match=r"raise samples to about 4,[1-3]00,000"):
        run("x", precision={"outputs.y.mean": {"atol": 1e-3}})


@pytest.mark.parametrize("sampler", ["random", "antithetic", "lhs"])
def test_bootstrap_errors_agree_with_the_formulas(run, sampler):
    events = {"p": "y > 1.5"}
    inputs = {"x": NORMAL, "z": NORMAL}
    keys = {"inputs": inputs, "probabilities": events, "sampler": sampler, "samples": 2048}
    outcome = run("exp((x + z)/4)", bootstrap=600, **keys)
    for path in "outputs.y.mean", "outputs.y.variance", "probabilities.p":
        assert outcome[f"bootstrap.{path}.std_error"] == pytest.approx(
            outcome[f"{path}.std_error"], rel=0.15
        )


def test_figures_are_rendered(run):
    formulas = {"y": "sum(x)", "count": "floor(y)", "profile": "x^2"}
    outcome = run(formulas, UNIT | {"size": 3}, {"report": True}, probabilities={"p": "y > 2"})
    figure_names = {path.stem for path in (outcome.directory / "figures").iterdir()}
    assert figure_names == {"distribution", "vectors", "convergence"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"strata": {"x": 4}}, "needs sampler: stratified"),
        ({"sampler": "stratified"}, "needs `strata`"),
        ({"probabilities": {"p": "z > 1"}}, "unknown name 'z'"),
        ({"precision": {"outputs.y.men": {"atol": 1}}}, "did you mean 'outputs.y.mean'"),
        ({"importance": {"proposal": {"x": UNIT}, "defensive": 0}}, "never draws"),
        ({"importance": {"proposal": {"x": {"levels": [0, 1]}}}}, "must be continuous"),
        ({"control_variate": {"model": {"expression": {"c": "x"}}, "samples": 99}}, "named like"),
        ({"prediction_error": {"z": {"std": 1}}}, "not an output"),
        ({"covariances": [["y", "z"]]}, "not a scalar output"),
        ({"sampler": "stratified", "strata": {"z": 4}}, "not a varying scalar input"),
        ({"importance": {"proposal": {"z": UNIT}}}, "not a varying input"),
        ({"importance": {"proposal": "modes", "target": "z"}}, "not a probability or an output"),
        ({"bootstrap": 1e5, "samples": 1e6}, "samples times resamples"),
        ({"samples": 1e12, "keep_samples": "all"}, "memory"),
    ],
)
def test_an_invalid_spec_is_rejected(run, keys, message):
    with pytest.raises(SpecError, match=message):
        run("x", **keys)


@pytest.mark.parametrize("sampler", ["random", "lhs", "antithetic"])
def test_raising_samples_with_reuse_costs_only_the_new_ones(run, write, sampler):
    calls = write("calls.txt", "")
    write("model.py", f"def f(x):\n    return x*open({str(calls)!r}, 'a').write('.')\n")
    keys = {"model": {"python": "model.py:f"}, "sampler": sampler}
    first = run("", samples=100, options={"workers": 1}, **keys)
    run("", samples=200, options={"workers": 1, "reuse": first.directory}, **keys)
    assert len(calls.read_text()) == 200


@pytest.mark.parametrize(
    ("formula", "size", "exact"),
    [
        ("abs(sum(x))/sqrt(40)", 40, 2 * stats.norm.sf(4.5)),
        ("max(abs(x))", 4, 8 * stats.norm.sf(4.5)),
        ("sqrt(sum(x^2)/2)", 10, stats.chi2(10).sf(40.5)),
    ],
)
def test_cross_entropy_keeps_every_region_of_an_event(run, formula, size, exact):
    keys = {"probabilities": {"p": "y > 4.5"}, "importance": {"proposal": "cross_entropy"}}
    outcome = run(formula, NORMAL | {"size": size}, keep_samples=0, **keys)
    assert outcome["probabilities.p.value"] == pytest.approx(exact, rel=0.12)


@pytest.mark.parametrize(
    ("formula", "size", "exact"),
    [
        ("max(x[0], -x[1] - 0.3) - 4", 20, stats.norm.sf(4) + stats.norm.sf(4.3)),
        ("0.005 - abs(x[0] - 3.005)", 2, stats.norm.sf(3) - stats.norm.sf(3.01)),
    ],
)
def test_small_adaptation_batches_keep_secondary_and_narrow_regions(run, formula, size, exact):
    importance = {"proposal": "cross_entropy", "adaptation_samples": 400}
    keys = {"probabilities": {"p": "y > 0"}, "importance": importance, "keep_samples": 0}
    outcome = run(formula, NORMAL | {"size": size}, **keys)
    assert outcome["probabilities.p.value"] == pytest.approx(exact, rel=0.08)
    assert not outcome["warnings"]


def test_degenerate_mode_does_not_overdisperse_proposal(run):
    keys = {"importance": {"proposal": "modes"}, "keep_samples": 0, "samples": 10_000}
    outcome = run("sum(x^2)", NORMAL | {"size": 4}, **keys)
    assert is_within_sampling_error(outcome["outputs.y.mean"], 4)
    assert outcome["effective_samples"] > 3000


def test_lhs_interval_has_nonzero_width_for_step_function(run):
    mean = run("where(x > 0.50001, 1, 0)", UNIT, sampler="lhs")["outputs.y.mean"]
    assert mean["low"] < 0.49999 < mean["high"] < 0.501


def test_bootstrap_interval_bounds_both_outcomes_of_skipped_failures(run):
    keys = {"probabilities": {"p": "y > 1"}, "execution": {"on_failure": "skip"}}
    p, tail = run("sqrt(x)", bootstrap=100, **keys)["bootstrap.probabilities.p"], stats.norm.sf(1)
    assert [p["low"], p["high"]] == pytest.approx([tail, tail + 0.5], abs=0.025)


def test_inputs_from_a_calibration_keep_the_posterior_and_its_dependence(run, run_spec, write):
    write("data.csv", "t,y\n1,3\n2,5\n3,7\n")
    calibration = run_spec("""
        study: bayes calibrate
        seed: 1
        inputs: {a: {dist: normal, mean: 0, std: 100}, b: {dist: normal, mean: 0, std: 100}}
        model: {expression: {y: a + b*t}}
        data: data.csv
        observations: {y: {column: y, error: additive, std: 0.3}}
    """)
    inputs = {name: {"from": str(calibration.directory)} for name in "ab"}
    outcome = run("a + 2*b", inputs=inputs)
    assert outcome["outputs.y.mean.value"] == pytest.approx(5, abs=0.02)
    assert outcome["outputs.y.std.value"] == pytest.approx(0.3 / sqrt(3), rel=0.06)
