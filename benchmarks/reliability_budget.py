"""`mc reliability` within 150 runs, beside Dakota's `global_reliability`.

Dakota's executable is `dakota`, or the value of the environment variable DAKOTA.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Section, run_numeth
from benchmarks.peers import reliability_dakota
from benchmarks.reliability_problems import PATHOLOGICAL, PUBLISHED

BUDGET, MAX_DIMENSION, TOLERANCE = 150, 10, 0.15
SEED_COUNT, PATHOLOGICAL_SEED_COUNT, DAKOTA_SEED_COUNT, DAKOTA_CPU_SECONDS = 5, 1, 1, 10
TUNING_PROBLEMS = ("four-branch", "six-digits")
MODEL = """
from benchmarks.reliability_problems import PATHOLOGICAL, PUBLISHED

def evaluate_margin(u):
    return (PUBLISHED | PATHOLOGICAL)[{name!r}].g(u.T)
"""


def run_trials(name, problem, seed_count):
    """Return the calls, relative error and coverage of each seed."""
    trials = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "limit_state.py")
        path.write_text(MODEL.format(name=name))
        spec = {
            "study": "mc reliability",
            "inputs": {"u": {"dist": "normal", "mean": 0, "std": 1, "size": problem.dimension}},
            "model": {"python": f"{path}:evaluate_margin", "vectorized": True},
            "failure": "y <= 0",
            "max_evaluations": BUDGET,
        }
        for seed in range(1, seed_count + 1):
            outcome = run_numeth(spec | {"seed": seed})
            p, truth = outcome["probability"], problem.probability
            error = abs(p["value"] / truth - 1)
            trials.append((outcome["evaluations"], error, p["low"] <= truth <= p["high"]))
    return trials


def run_dakota_trials(problem):
    runs = (
        reliability_dakota.estimate_probability(problem, seed, BUDGET, DAKOTA_CPU_SECONDS)
        for seed in range(1, DAKOTA_SEED_COUNT + 1)
    )
    return [(calls, abs(p / problem.probability - 1)) for calls, p in runs if p is not None]


def format_trials(trials):
    if not trials:
        return ["–", "–", "timeout"]
    calls, errors, *covered = np.array(trials).T
    counts = [f"{int(sum(passed))}/{len(trials)}" for passed in (errors <= TOLERANCE, *covered)]
    return [int(np.median(calls)), f"{np.median(errors):.1%}", *counts]


def select_problems(problems):
    return {
        name: problem
        for name, problem in problems.items()
        if problem.dimension <= MAX_DIMENSION and name not in TUNING_PROBLEMS
    }


def build_rows(problems, *trial_sets):
    """Each of `trial_sets` maps the problems' names to one tool's trials."""
    rows = [[name, p.dimension, p.probability] for name, p in problems.items()] + [["All", "", ""]]
    for trials in trial_sets:
        pooled = [trial for name in problems for trial in trials[name]]
        for row in rows:
            row.extend(format_trials(trials.get(row[0], pooled)))
    return rows


def run():
    published, pathological = select_problems(PUBLISHED), select_problems(PATHOLOGICAL)
    trials = {name: run_trials(name, p, SEED_COUNT) for name, p in published.items()}
    trials |= {n: run_trials(n, p, PATHOLOGICAL_SEED_COUNT) for n, p in pathological.items()}
    dakota_trials = {name: run_dakota_trials(problem) for name, problem in published.items()}
    columns = ["Problem", "Inputs", "Probability", "Runs", "Error", "Within 15%", "Covered"]
    return [
        Section(
            "Reliability within 150 runs",
            f"`auto` with `max_evaluations: {BUDGET}` and the default `target_cov`, over "
            f"{SEED_COUNT} seeds, on published problems that it was not tuned to. Runs and errors "
            "are medians, and the interval is at 95%. Dakota 6.16 runs `global_reliability` with "
            f"the same budget with {DAKOTA_SEED_COUNT} seed; it gives no interval, and a run "
            f"is omitted after a timeout of {DAKOTA_CPU_SECONDS} CPU seconds.",
            [*columns, "Dakota runs", "Dakota error", "Dakota within 15%"],
            build_rows(published, trials, dakota_trials),
        ),
        Section(
            "Reliability within 150 runs: awkward limit states",
            f"The same with {PATHOLOGICAL_SEED_COUNT} seed, on synthetic problems that each "
            "defeat a common method. Each is one output, so a system's kinks are not declared.",
            columns,
            build_rows(pathological, trials),
        ),
    ]
