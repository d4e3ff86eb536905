"""The error and the intervals of Shapley effects, against closed forms."""

from itertools import permutations

import numpy as np

from benchmarks.harness import Section, run_numeth
from benchmarks.sensitivity_coverage import FUNCTIONS

_NORMAL = {"dist": "normal", "mean": 0, "std": 1}
_SLOPES = [2, 0, 1, -1]
_CORRELATION = 0.7 ** abs(np.subtract.outer(range(4), range(4)))
_NAMES = "abcd"
_LINEAR = {"study": "mc sensitivity", "model": {"expression": "2 * a + 0 * b + c - d"}}


def compute_linear_effects():
    """For Gaussian inputs, the squares of Lᵀβ are the variances explained in the order of L."""
    effects = []
    for order in map(list, permutations(range(4))):
        factor = np.linalg.cholesky(_CORRELATION[np.ix_(order, order)])
        effects.append((np.take(_SLOPES, order) @ factor)[np.argsort(order)] ** 2)
    return np.mean(effects, axis=0) / np.sum(effects[0])


def build_correlated_spec(_seed):
    pairs = [[_NAMES[i], _NAMES[j], _CORRELATION[i, j]] for i in range(4) for j in range(i)]
    return _LINEAR | {"inputs": dict.fromkeys(_NAMES, _NORMAL), "correlation": {"pearson": pairs}}


def build_conditional_spec(_seed):
    """The same joint distribution, as a Markov chain."""
    pairs = zip(_NAMES[1:], _NAMES, strict=False)
    chain = {k: _NORMAL | {"mean": f"0.7 * {parent}", "std": 0.51**0.5} for k, parent in pairs}
    return _LINEAR | {"inputs": {"a": _NORMAL} | chain}


def build_table_spec(seed, row_count):
    rows = np.random.default_rng(seed).multivariate_normal(np.zeros(4), _CORRELATION, row_count)
    data = dict(zip(_NAMES, rows.T, strict=True))
    return _LINEAR | {"inputs": {name: {"dist": "empirical", "data": data} for name in _NAMES}}


def build_row(label, build_spec, expected, keys, seed_count):
    estimates = []
    for seed in range(seed_count):
        outcome = run_numeth(build_spec(seed) | {"method": "shapley", "seed": seed} | keys)
        effects = outcome["outputs.y.shapley"].values()
        estimates.append([(e["value"], e["low"], e["high"]) for e in effects])
    values, lows, highs = np.transpose(estimates, (2, 0, 1))
    error = float(np.sqrt(np.mean((values - expected) ** 2)))
    coverage = np.mean((lows <= expected) & (expected <= highs))
    return [label, seed_count, outcome["evaluations"], error, f"{coverage:.1%}"]


def run():
    ishigami, indices = FUNCTIONS["Ishigami"]
    halves, linear = np.add(indices["first"], indices["total"]) / 2, compute_linear_effects()
    budget, samples = {"max_evaluations": 100, "samples": 4096}, {"samples": 2048}
    rows = [
        build_row("Ishigami", lambda _: ishigami, halves, samples, 100),
        build_row("Ishigami, within a budget", lambda _: ishigami, halves, budget, 15),
        build_row("Linear, correlated", build_correlated_spec, linear, samples, 100),
        build_row("Linear, conditional", build_conditional_spec, linear, samples, 30),
        build_row("Linear, 40 rows", lambda s: build_table_spec(s, 40), linear, samples, 50),
        build_row("Linear, 1,000 rows", lambda s: build_table_spec(s, 1000), linear, samples, 50),
    ]
    method = (
        "The root-mean-square error of all effects, and the share of their 95% intervals that hold "
        "the exact value. The linear model has four Gaussian inputs with correlations 0.7^|i-j|, "
        "stated as a copula, as conditional distributions, or by a new table for each seed."
    )
    columns = ["Problem", "Seeds", "Calls", "Error", "Coverage"]
    return [Section("Shapley effects: error and coverage", method, columns, rows)]
