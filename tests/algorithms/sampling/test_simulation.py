"""Streaming estimates against NumPy on the whole sample, and interval coverage over seeds."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.probability.estimators import compute_quantile_ranks, estimate_variance
from numeth_cli.algorithms.probability.families import Normal
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.sampling.accumulators import EstimationRequest
from numeth_cli.algorithms.sampling.chunk import concatenate_chunks
from numeth_cli.algorithms.sampling.moments import Weighting
from numeth_cli.algorithms.sampling.samplers import make_sampler
from numeth_cli.algorithms.sampling.simulation import run_simulation
from numeth_cli.algorithms.sampling.sources import ExplicitProposal, SampleSource
from numeth_cli.formula import parse_formula
from numeth_cli.studies.common.sampling.batch_evaluation import BatchEvaluator, Event
from numeth_cli.studies.common.sampling.fields import MonteCarloEstimates

SAMPLERS = ["random", "antithetic", "stratified", "lhs", "sobol", "halton"]
SPACE = InputSpace.from_marginals(dict.fromkeys("abc", Normal(0, 1)))
WIDER = ExplicitProposal(
    SPACE, 0.1, InputSpace.from_marginals(dict.fromkeys("abc", Normal(0.3, 1.2)))
)
LOGNORMAL = parse_formula("exp((a + b + c)/4)")
LINEAR = parse_formula("a + b + c")
QUANTILES = [1e-5, 0.3, 0.9]


def simulate_case(
    name, samples, seed=0, formula=LOGNORMAL, weighted=False, control=False, **options
):
    source = WIDER if weighted else SampleSource(SPACE)
    sampler = make_sampler(
        name, source, samples, lambda i: np.random.default_rng([seed, i]), {0: 8}
    )
    events = {"large": Event(parse_formula("y > 1.5"))}
    evaluate_chunk = BatchEvaluator(sampler, lambda batch: {"y": formula(batch)}, events=events)
    weighting = Weighting(False, 0.1) if weighted else None
    request = EstimationRequest(sampler.layout, 0.95, QUANTILES, weighting=weighting)
    if control:
        evaluate_chunk = replace(evaluate_chunk, control=lambda batch: {"y": LINEAR(batch)})
        request = replace(request, control_means={"y": Estimate.from_exact(0)})
    return run_simulation(sampler, evaluate_chunk, request, **options)


@pytest.mark.parametrize("formula", ["1e9 + exp(a/2)", "floor(2*a)", "max(a, 0)"])
def test_streamed_statistics_are_those_of_the_whole_sample(formula):
    simulation = simulate_case(
        "random", 700_001, formula=parse_formula(formula), keep_count=np.inf, threads=2
    )
    y, summary = (
        concatenate_chunks(simulation.retained_chunks).outputs["y"].ravel(),
        simulation.accumulator.summarize_output("y"),
    )
    assert y.size == simulation.accumulator.n == 700_001
    assert summary.mean.value == pytest.approx(y.mean(), rel=1e-12)
    assert summary.mean.std_error == pytest.approx(stats.sem(y))
    assert summary.variance.value == pytest.approx(y.var(ddof=1), rel=1e-9)
    assert summary.variance.std_error == pytest.approx(estimate_variance(y, 0.95).std_error)
    assert summary.skewness.value == pytest.approx(stats.skew(y), abs=1e-5)
    assert (summary.min, summary.max) == (y.min(), y.max())
    assert simulation.accumulator.estimate_probability("large").value == pytest.approx(
        np.mean(y > 1.5)
    )
    for p, streamed in zip(QUANTILES, summary.quantiles, strict=True):
        low, high = compute_quantile_ranks(y.size, p, 0.95)
        assert [streamed.low, streamed.high] == np.sort(y)[[low - 1, high - 1]].tolist()
        assert streamed.value == pytest.approx(np.quantile(y, p), rel=1e-14)


def test_streamed_weighted_quantiles_are_those_of_the_whole_sample():
    simulation = simulate_case("sobol", 2**19, weighted=True, keep_count=np.inf)
    sample = concatenate_chunks(simulation.retained_chunks)
    y, w = sample.outputs["y"].ravel(), sample.weights.ravel()
    expected = np.quantile(y, QUANTILES, weights=w, method="inverted_cdf")
    assert [
        q.value for q in simulation.accumulator.summarize_output("y").quantiles
    ] == expected.tolist()


@pytest.mark.parametrize("name", SAMPLERS)
def test_results_are_independent_of_thread_count(name):
    one, three = (simulate_case(name, 300_000, threads=threads).accumulator for threads in (1, 3))
    assert repr(one.summarize_output("y")) == repr(three.summarize_output("y"))


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_larger_run_contains_the_smaller(name):
    sizes = (500, 1000, 2000 if name == "lhs" else 750)
    small, *larger = (simulate_case(name, n, keep_count=n).retained_chunks[0].inputs for n in sizes)
    for large in larger:
        assert np.array_equal(small, large[:, : small.shape[1], : small.shape[2]])


def compute_precision_ratio(accumulator):
    return MonteCarloEstimates.from_accumulator(accumulator).compute_growth_factors(
        {"outputs.y.mean": (0, 0.04)}
    )["outputs.y.mean"]


VARIANTS = {
    **{name: {"name": name} for name in SAMPLERS},
    "importance": {"weighted": True},
    "control": {"control": True},
    "precision": {"growth_factor": compute_precision_ratio, "samples": 4096},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_intervals_cover_the_exact_value(variant):
    distribution = stats.lognorm(3**0.5 / 4)
    exact = [distribution.mean(), distribution.var(), distribution.ppf(0.9), distribution.sf(1.5)]
    covered = []
    for seed in range(200):
        options = {"name": "random", "samples": 1024, "seed": seed} | VARIANTS[variant]
        accumulator = simulate_case(**options).accumulator
        y = accumulator.summarize_output("y")
        estimates = [y.mean, y.variance, y.quantiles[2], accumulator.estimate_probability("large")]
        covered.append([e.low <= x <= e.high for e, x in zip(estimates, exact, strict=True)])
    # Pooled coverage is 92 to 98%; a single statistic has more sampling error over 200 seeds.
    assert 0.92 <= np.mean(covered) <= 0.98
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.05)
