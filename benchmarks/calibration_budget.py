"""Posteriors within 300 model runs, beside the same study on the model itself."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Section, run_numeth
from numeth_cli.errors import RunError

BUDGET, SEEDS = 300, range(1, 6)
LOG = {"scale": "log"}
# The formula, the same in NumPy at the true parameters, the priors, the abscissa and the noise.
PROBLEMS = {
    "Logistic growth, 3": (
        "K/(1 + (K/y0 - 1)*exp(-r*t))",
        lambda t: 12 / (1 + (12 / 0.4 - 1) * np.exp(-0.7 * t)),
        {"K": (5, 30), "y0": (0.05, 2, LOG), "r": (0.1, 2)},
        np.linspace(0.5, 12, 16),
        0.3,
    ),
    "Bilinear hardening (a kink), 3": (
        "min(E*t, S + H*(t - S/E))",
        lambda t: np.minimum(200 * t, 350 + 15 * (t - 350 / 200)),
        {"E": (100, 300), "S": (150, 600), "H": (0, 50)},
        np.linspace(0.3, 6, 15),
        8.0,
    ),
    "Oral dose (two modes), 3 and the noise": (
        "A*(exp(-ke*t) - exp(-ka*t))/(ka - ke)",
        lambda t: 10 * (np.exp(-0.25 * t) - np.exp(-1.4 * t)) / 1.15,
        {"A": (3, 30, LOG), "ka": (0.1, 4, LOG), "ke": (0.05, 3, LOG), "s": (0.02, 2, LOG)},
        np.linspace(0.25, 12, 16),
        0.2,
    ),
    "Resonance on a background, 6": (
        "A/sqrt((1 - (t/w)^2)^2 + (2*z*t/w)^2) + b*exp(-k*t) + c",
        lambda t: 1 / np.hypot(1 - (t / 3) ** 2, 0.3 * t / 3) + 2 * np.exp(-0.8 * t) + 0.3,
        {"A": (0.3, 3), "w": (2, 5), "z": (0.05, 0.5), "b": (0, 5), "k": (0.2, 2), "c": (-1, 1)},
        np.linspace(0.2, 6, 24),
        0.08,
    ),
}


def build_spec(problem, seed, directory):
    formula, function, priors, t, std = problem
    y = function(t) + std * np.random.default_rng(seed).standard_normal(t.size)
    path = Path(directory, "data.csv")
    np.savetxt(path, np.column_stack([t, y]), delimiter=",", header="t,y", comments="")
    return {
        "study": "bayes calibrate",
        "seed": seed,
        "data": str(path),
        "inputs": {k: dict(*rest, low=low, high=high) for k, (low, high, *rest) in priors.items()},
        "model": {"expression": {"y": formula}},
        "observations": {"y": {"std": "s" if "s" in priors else std}},
    }


def measure_problem(problem):
    counts, errors, ratios, covered, covered_evidences = [], [], [], [], []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as directory:
            spec = build_spec(problem, seed, directory)
            reference = run_numeth(spec)
            try:
                result = run_numeth(spec | {"max_evaluations": BUDGET})
            except RunError:
                continue
        counts.append(result["evaluations"])
        for name, expected in reference["parameters"].items():
            actual = result["parameters"][name]
            error = abs(actual["mean"] - expected["mean"])
            errors.append(error / expected["std"])
            ratios.append(actual["std"] / expected["std"])
            covered.append(
                error < 1.96 * np.hypot(actual["mean_std_error"], expected["mean_std_error"])
            )
        actual, expected = result["log_evidence"], reference["log_evidence"]
        margin = 1.96 * expected["std_error"]
        covered_evidences.append(
            actual["low"] - margin <= expected["value"] <= actual["high"] + margin
        )
    return [
        f"{len(counts)}/{len(SEEDS)}",
        int(np.median(counts)),
        float(np.median(errors)),
        float(max(errors)),
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        f"{sum(covered)}/{len(covered)}",
        f"{sum(covered_evidences)}/{len(counts)}",
    ]


def run():
    return [
        Section(
            "Calibration within a budget",
            f"`max_evaluations: {BUDGET}`, with new synthetic data for each of {len(SEEDS)} seeds. "
            "The reference is the same study without a budget (about 100,000 runs). Errors of the "
            "means are in its posterior standard deviations, and the aim is 0.1. Coverage is that "
            "of its means and log evidence by the 95% error bars.",
            [
                "Problem, parameters",
                "Answered",
                "Median runs",
                "Median error",
                "Largest error",
                "Ratio of stds",
                "Means covered",
                "Evidences covered",
            ],
            [[name, *measure_problem(problem)] for name, problem in PROBLEMS.items()],
        )
    ]
