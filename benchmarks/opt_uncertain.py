"""Reliability-based design with an expensive model: model calls and achieved probability."""

import tempfile
from math import log, sin, sqrt
from pathlib import Path
from statistics import NormalDist, median

from scipy.optimize import brentq

from benchmarks.harness import Section, run_numeth

PHI = NormalDist().cdf
SEEDS = {1e-2: range(10), 1e-4: range(3)}

# A load on five uncertain inputs, and the exact probability that it exceeds d.
LOADS = {
    "product of powers": (
        "a * b**1.5 / (c * sqrt(e)) * exp(0.3 * z)",
        lambda d: PHI(-log(d) / sqrt(0.27)),
    ),
    "rippled": (
        "10 + 2 * z + 0.3 * sin(3 * z)",
        lambda d: PHI(-brentq(lambda z: 10 + 2 * z + 0.3 * sin(3 * z) - d, -20, 30)),
    ),
    "two modes": (
        "max(10 + 2 * z, 7 + 15 * log(a))",
        lambda d: 1 - PHI((d - 10) / 2) * PHI((d - 7) / 3),
    ),
    "a steep remote mode": (
        "max(10 + 2 * z, 200 * log(a) - 112)",
        lambda d: 1 - PHI((d - 10) / 2) * PHI(d / 40 + 2.8),
    ),
}


def optimize_design(load, limit, seed):
    inputs = {name: {"dist": "lognormal", "log_mean": 0, "log_std": 0.2} for name in "abce"}
    inputs |= {
        "z": {"dist": "normal", "mean": 0, "std": 1},
        "d": {"low": 1, "high": 60, "start": 30},
    }
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.py")
        path.write_text(f"from math import *\ndef load(a, b, c, e, z, d): return {load}\n")
        spec = {
            "study": "opt minimize",
            "inputs": inputs,
            "model": {"python": f"{path}:load"},
            "variables": ["d"],
            "objective": "d",
            "constraints": [f"prob(y > d) <= {limit}"],
        }
        return run_numeth(spec, seed=seed, workers=1)


def run():
    rows = []
    for limit, seeds in SEEDS.items():
        for name, (load, exact) in LOADS.items():
            outcomes = [optimize_design(load, limit, seed) for seed in seeds]
            probabilities = [exact(outcome["optimum.d"]) for outcome in outcomes]
            checks = [outcome["check.constraints.0.left"] for outcome in outcomes]
            covered = sum(
                c["low"] <= p <= c["high"] for c, p in zip(checks, probabilities, strict=True)
            )
            runs = round(median(outcome["evaluations"] for outcome in outcomes))
            span = f"{min(probabilities) / limit:.2f} to {max(probabilities) / limit:.2f}"
            rows.append([name, limit, runs, span, f"{covered} of {len(seeds)}"])
    method = (
        "The least d with `prob(load > d) <= limit`, where the load is a Python function of five "
        "uncertain inputs, called a point at a time. The exact probability at the design is known."
    )
    columns = ["load", "limit", "median runs", "exact probability / limit", "95% interval covers"]
    return [Section("Optimisation under uncertainty", method, columns, rows)]
