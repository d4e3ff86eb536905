"""Means, quantiles and total indices from 100 runs, beside OpenTURNS's surrogates."""

import numpy as np
from scipy import stats

from benchmarks.harness import Section, measure_peer, run_numeth
from benchmarks.uncertainty_problems import PROBLEMS, QUANTILE_LEVEL

RUN_COUNT, SEED_COUNT = 100, 5
NAMES = ["friedman", "circuit", "oscillator", "g_function", "fatigue", "genz_step"]
LABELS = {"mean": "Mean", "quantile": "95% quantile", "total": "Total indices"}


def compute_reference(problem):
    """The mean and quantile need more points than `reference` to resolve these errors."""
    sequence = stats.qmc.Sobol(len(problem.inputs), seed=1)
    blocks = (problem.to_inputs(sequence.random(2**19) + 2.0**-31) for _ in range(16))
    y = np.concatenate([problem.evaluate(x) for x in blocks])
    return problem.reference | {"mean": y.mean(), "quantile": np.quantile(y, QUANTILE_LEVEL)}


def run_trial(problem, seed):
    spec = problem.spec | {"seed": seed, "max_evaluations": RUN_COUNT}
    y = run_numeth(spec | {"study": "mc run", "quantiles": [QUANTILE_LEVEL]})["outputs.y"]
    totals = run_numeth(spec | {"study": "mc sensitivity"})["outputs.y.total"]
    return {
        "mean": [y["mean"]],
        "quantile": y["quantiles"],
        "total": [totals[name] for name in problem.inputs],
    }


def compute_rms_error(values, expected):
    return float(np.sqrt(np.mean((np.array(values) - expected) ** 2)))


def run():
    peer = measure_peer("surrogates_openturns.py", RUN_COUNT, SEED_COUNT, *NAMES, rounds=1).output
    rows, ratios, covered = ({key: [] for key in LABELS} for _ in range(3))
    for name in NAMES:
        problem = PROBLEMS[name]
        reference = compute_reference(problem)
        trials = [run_trial(problem, seed) for seed in range(SEED_COUNT)]
        for key, label in LABELS.items():
            value, low, high = (
                np.array([[e[field] for e in trial[key]] for trial in trials], dtype=float)
                for field in ("value", "low", "high")
            )
            expected, scale = reference[key], 1 if key == "total" else reference["std"]
            errors = [compute_rms_error(value, expected) / scale]
            for method in ("chaos", "process"):
                values = [trial[method][key] for trial in peer[name]]
                errors.append(compute_rms_error(values, expected if key == "total" else 0) / scale)
            is_covered = ~((expected < low) | (expected > high))
            ratios[key].append(errors[0] / min(errors[1:]))
            covered[key].extend(is_covered.flat)
            title = f"{name} ({problem.kind})"
            rows[key].append([label, title, *errors, ratios[key][-1], f"{is_covered.mean():.0%}"])
    for key, label in LABELS.items():
        ratio = float(stats.gmean(ratios[key]))
        rows[key].append([label, "**All**", "", "", "", ratio, f"{np.mean(covered[key]):.0%}"])
    method = (
        f"RMS errors over {SEED_COUNT} seeds with `max_evaluations: {RUN_COUNT}` in `mc run` and "
        "`mc sensitivity`; those of means and quantiles are in standard deviations of the output. "
        "OpenTURNS fits a sparse chaos (LARS) and a Matérn Gaussian process to as many runs of an "
        "optimised Latin hypercube; its means and quantiles are spared the error of sampling "
        "them, and numeth's are not. The ratio is to the better of the two, and overall it is the "
        "geometric mean. Coverage is that of numeth's 95% intervals."
    )
    columns = ["Statistic", "Function", "numeth", "Chaos", "Process", "Ratio", "Coverage"]
    body = [row for key in LABELS for row in rows[key]]
    return [Section(f"Propagation and sensitivity in {RUN_COUNT} runs", method, columns, body)]
