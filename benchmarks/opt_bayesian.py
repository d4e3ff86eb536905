"""The time of Bayesian optimisation beside egobox's, on functions that cost nothing to evaluate."""

import time
from statistics import mean

from benchmarks.harness import Section, measure_numeth, measure_peer, run_numeth
from benchmarks.opt_problems import BRANIN, HARTMANN

# Each case with its evaluations, and how many of them are the first design.
BUDGETS = [(BRANIN, 30, 6), (HARTMANN, 100, 14)]


def build_spec(case, evaluations, initial, seed):
    budget = {"max_evaluations": evaluations, "initial": initial}
    return case.spec() | budget | {"method": "bayesian", "seed": seed}


def run_numeth_seeds(case, evaluations, initial, seeds):
    """The best objective and the seconds, for each seed."""
    runs = []
    for seed in seeds:
        start = time.perf_counter()
        outcome = run_numeth(build_spec(case, evaluations, initial, seed))
        runs.append((outcome["objective"], time.perf_counter() - start))
    return runs


def run_egobox_seeds(case, evaluations, initial, seeds):
    peer = measure_peer("bayesian_egobox.py", case.name, evaluations, initial, *seeds, rounds=1)
    return peer.output["runs"]


def run():
    run_numeth_seeds(*BUDGETS[0], [0])  # Imports are counted in the whole process only.
    rows = []
    for (case, evaluations, initial), seeds in zip(BUDGETS, (range(10), range(4)), strict=True):
        numeth_seconds, egobox_seconds = (
            mean(seconds for _, seconds in optimizer(case, evaluations, initial, seeds))
            for optimizer in (run_numeth_seeds, run_egobox_seeds)
        )
        rows.append(
            [
                case.name,
                evaluations,
                "search",
                numeth_seconds,
                egobox_seconds,
                egobox_seconds / numeth_seconds,
            ]
        )
        numeth_seconds = measure_numeth(build_spec(case, evaluations, initial, 0)).seconds
        egobox_seconds = measure_peer(
            "bayesian_egobox.py", case.name, evaluations, initial, 0
        ).seconds
        rows.append(
            [
                case.name,
                evaluations,
                "whole process",
                numeth_seconds,
                egobox_seconds,
                egobox_seconds / numeth_seconds,
            ]
        )
    method = (
        "Both with their defaults, and equal budgets. A search is the mean over seeds in a running "
        "interpreter, numeth's run directory included; a whole process also starts Python."
    )
    columns = ["problem", "evaluations", "timed", "numeth (s)", "egobox (s)", "ratio"]
    return [Section("Bayesian optimisation: time", method, columns, rows)]
