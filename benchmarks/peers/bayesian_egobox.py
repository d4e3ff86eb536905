"""Bayesian optimisation with egobox's defaults: PROBLEM EVALUATIONS INITIAL SEED..."""

import json
import sys
import time
from pathlib import Path

import egobox
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from opt_problems import BRANIN, HARTMANN, HARTMANN_A, HARTMANN_P


def evaluate_branin(x):
    a, b = x.T
    quadratic_term = (b - 5.1 * a * a / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2
    return (quadratic_term + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10)[:, None]


def evaluate_hartmann(x):
    exponents = (np.array(HARTMANN_A) * (x[:, None] - np.array(HARTMANN_P) / 1e4) ** 2).sum(axis=2)
    return -np.exp(-exponents) @ np.array([[1], [1.2], [3], [3.2]])


case, function = (
    (BRANIN, evaluate_branin) if sys.argv[1] == BRANIN.name else (HARTMANN, evaluate_hartmann)
)
evaluations, initial, *seeds = map(int, sys.argv[2:])
runs = []
for seed in seeds:
    start = time.perf_counter()
    optimiser = egobox.Egor([list(map(float, pair)) for pair in case.bounds], n_doe=initial)
    end = optimiser.minimize(function, max_iters=evaluations - initial, seed=seed).result
    runs.append((float(end.y_opt[0]), time.perf_counter() - start))
print(json.dumps({"runs": runs}))
