"""The coverage of `mc run`'s confidence intervals over many seeds."""

from math import exp, sqrt
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.harness import Section
from numeth_cli.spec.files import InputFileRegistry
from numeth_cli.studies.mc_run.spec import RunSpec
from numeth_cli.studies.mc_run.study import STUDY
from numeth_cli.studies.study import Context

SEEDS = 1000

NORMAL = {"dist": "normal", "mean": 0, "std": 1}
# The output is exp(σ Z) for a standard normal Z, so every statistic has a closed form.
SIGMA = sqrt(0.3**2 + 0.2**2 + 0.15**2 + 0.1**2)
EXPONENT = "0.3*a + 0.2*b + 0.15*c + 0.1*d"
TRUTH = stats.lognorm(SIGMA)
EXACT = {
    "Mean": exp(SIGMA**2 / 2),
    "Variance": TRUTH.var(),
    "90% quantile": TRUTH.ppf(0.9),
    "Probability": TRUTH.sf(1.8),
}
PROBLEM = {
    "inputs": dict.fromkeys("abcd", NORMAL),
    "model": {"expression": {"y": f"exp({EXPONENT})"}},
    "samples": 2048,
    "quantiles": [0.9],
    "probabilities": {"large": "y > 1.8"},
    "keep_samples": 0,
}

_SHIFTED = {"a": NORMAL | {"mean": 0.8, "std": 1.2}, "b": NORMAL | {"mean": 0.5}}
_LINEAR = {"expression": {"y": f"1 + {EXPONENT}"}}
METHODS = {
    **{name: {"sampler": name} for name in ("random", "antithetic", "lhs", "sobol", "halton")},
    "stratified": {"sampler": "stratified", "strata": {"a": 8, "b": 4}},
    "importance, stated": {"importance": {"proposal": _SHIFTED}},
    "importance, normalised": {"importance": {"proposal": _SHIFTED, "normalized": True}},
    "importance, sobol": {"importance": {"proposal": _SHIFTED}, "sampler": "sobol"},
    "importance, modes": {"importance": {"proposal": "modes", "target": "y"}},
    "importance, cross-entropy": {
        "importance": {"proposal": "cross_entropy", "target": "large", "adaptation_samples": 500}
    },
    "control, known mean": {"control_variate": {"model": _LINEAR, "means": {"y": 1}}},
    "control, estimated mean": {"control_variate": {"model": _LINEAR, "samples": 10_000}},
    "precision of the mean": {"precision": {"outputs.y.mean": {"rtol": 0.02}}, "samples": 10**6},
    "precision of the probability": {
        "precision": {"probabilities.large": {"rtol": 0.2}},
        "samples": 10**6,
    },
}


def estimate_intervals(keys, seed):
    """Run the study in memory: writing a run directory would take most of the time."""
    spec = RunSpec.model_validate(PROBLEM | keys | {"seed": seed})
    context = Context(spec, InputFileRegistry(Path(), Path()), workers=1)
    values = STUDY.run(spec, STUDY.prepare(spec, context), context).values
    y = values["outputs"]["y"]
    tail_estimates = y["quantiles"][0], values["probabilities"]["large"]
    intervals = [(e.low, e.high) for e in (y["mean"], y["variance"])]
    return intervals + [(e["low"], e["high"]) for e in tail_estimates], y["variance_reduction"]


def measure_coverage(spec_keys):
    """Return each statistic's interval coverage, and the median variance reduction."""
    intervals, reductions = zip(
        *(estimate_intervals(spec_keys, seed) for seed in range(SEEDS)), strict=True
    )
    (low, high), exact = np.moveaxis(intervals, -1, 0), np.array(list(EXACT.values()))
    return ((low <= exact) & (exact <= high)).mean(axis=0), float(np.median(reductions))


def run():
    rows = []
    for name, keys in METHODS.items():
        coverages, reduction = measure_coverage(keys)
        rows.append([name, *(f"{fraction:.1%}" for fraction in coverages), reduction])
    method = (
        f"The share of {SEEDS:,} seeds in which the 95% interval held the exact value, itself "
        "uncertain by 0.7 points. The output is a lognormal function of four normal inputs, with "
        "2,048 samples unless `precision` decides. The last column is the median variance "
        "reduction of the mean."
    )
    return [Section("Monte Carlo: coverage", method, ["Method", *EXACT, "Reduction"], rows)]
