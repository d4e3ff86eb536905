"""The coverage of intervals from `mc run` and `mc sensitivity` on a stored surrogate."""

import tempfile
from collections import defaultdict
from itertools import product

import numpy as np

import numeth_cli
from benchmarks.harness import Section
from benchmarks.uncertainty_problems import PROBLEMS, QUANTILE_LEVEL

RUN_COUNTS = 30, 100, 300
STATISTICS = "Mean", "Standard deviation", "95% quantile", "Probability", "Total index"
# Each surrogate's spec, and its number of designs for each function and run count.
SURROGATES = {
    "Gaussian process": ({"study": "surrogate fit"}, 3),
    "Polynomial chaos": ({"study": "surrogate fit", "method": "pce"}, 2),
    "Quadratic surface": ({"study": "rsm fit", "degree": 2}, 2),
}


def run_trial(fit_spec, problem, run_count, seed):
    """Return the estimates of each of `STATISTICS`, each paired with its reference value."""
    reference = problem.reference
    with tempfile.TemporaryDirectory() as directory:

        def run_study(spec):
            return numeth_cli.run(spec, seed=seed, workers=1, out=directory, report=False)

        design = {"method": ("sobol", "lhs")[seed % 2], "runs": run_count}
        fitted = run_study(fit_spec | problem.spec | {"design": design})
        spec = {"inputs": problem.inputs, "model": {"surrogate": str(fitted.directory)}}
        sampling = {
            "study": "mc run",
            "sampler": "sobol",
            "samples": 2**14,
            "quantiles": [QUANTILE_LEVEL],
            "probabilities": {"high": f"y > {reference['threshold']}"},
            "keep_samples": 0,
        }
        sampled = run_study(spec | sampling)
        indices = run_study(spec | {"study": "mc sensitivity", "samples": 2**10})
    y, totals = sampled["outputs.y"], indices["outputs.y.total"]
    return [
        [(y["mean"], reference["mean"])],
        [(y["std"], reference["std"])],
        [(y["quantiles"][0], reference["quantile"])],
        [(sampled["probabilities.high"], reference["probability"])],
        [(totals[name], reference["total"][j]) for j, name in enumerate(problem.inputs)],
    ]


def measure_intervals(fit_spec, design_count):
    """Return (error, half-width, is_covered) for each design, by function, size and statistic."""
    groups = defaultdict(list)
    cases = product(PROBLEMS.items(), RUN_COUNTS, range(design_count))
    for seed, ((name, problem), run_count, _) in enumerate(cases):
        trial = run_trial(fit_spec, problem, run_count, seed)
        for statistic, pairs in zip(STATISTICS, trial, strict=True):
            for index, (estimate, exact) in enumerate(pairs):
                # A constant surrogate has null indices, which count as misses.
                value, low, high = np.array([estimate[k] for k in ("value", "low", "high")], float)
                record = value - exact, (high - low) / 2, low <= exact <= high
                groups[statistic, problem.kind, run_count, name, index].append(record)
    return {key: np.array(records) for key, records in groups.items()}


def summarize_groups(groups, statistic, subset):
    selected = [
        records
        for (name, kind, run_count, *_), records in groups.items()
        if name == statistic and subset in ("all", kind, run_count)
    ]
    ratios = [np.median(r[:, 1]) / np.sqrt(np.mean(r[:, 0] ** 2)) for r in selected]
    return f"{np.vstack(selected)[:, 2].mean():.0%}, {np.nanmedian(ratios):.1f}"


def run():
    rows = []
    kinds = dict.fromkeys(problem.kind for problem in PROBLEMS.values())
    for index, (name, (fit_spec, design_count)) in enumerate(SURROGATES.items()):
        groups = measure_intervals(fit_spec, design_count)
        for subset in ["all"] if index else ["all", *kinds, *RUN_COUNTS]:
            label = f"{subset} runs" if subset in RUN_COUNTS else subset
            cells = [summarize_groups(groups, statistic, subset) for statistic in STATISTICS]
            rows.append([name, label, *cells])
    method = (
        f"{len(PROBLEMS)} functions of 3 to 6 inputs, on which nothing was tuned, each fitted from "
        "30, 100 and 300 runs, with three designs for the process and two for the others (Sobol' "
        "and Latin hypercube in turn). `mc run` takes 16,384 Sobol' points through the surrogate, "
        "and `mc sensitivity` a base sample of 1,024; the probability is 0.03. A cell gives the "
        "share of 95% intervals that held the true value, and the median ratio of half-width to "
        "RMS error, which would be 2 for an exactly known normal error."
    )
    columns = ["Surrogate", "Cases", *STATISTICS]
    return [Section("Surrogate error in intervals", method, columns, rows)]
