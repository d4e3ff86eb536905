"""Optimisation within a budget of runs: reliability-based design, and two objectives."""

import json
import tempfile

import numpy as np

import numeth_cli
from benchmarks.harness import Section, measure_peer, run_numeth
from benchmarks.opt_budget_problems import PARETO_PROBLEMS, RELIABILITY_PROBLEMS

SEEDS = range(5)
RELIABILITY_BUDGET, PARETO_BUDGET = 150, 60


def measure_reliability_design(name, problem):
    limits = [f"prob({g} < 0) <= {problem.max_probability}" for g in problem.model]
    spec = {
        "study": "opt minimize",
        "max_evaluations": RELIABILITY_BUDGET,
        "inputs": problem.inputs,
        "model": {"expression": problem.model},
        "variables": problem.variables,
        "objective": problem.objective,
        "constraints": limits + [f"{formula} <= 0" for formula in problem.explicit_constraints],
    }
    optimum, errors, ratios, covered, runs = problem.compute_optimal_objective(), [], [], [], []
    for seed in SEEDS:
        outcome = run_numeth(spec, seed=seed)
        probabilities = problem.compute_probabilities(*outcome["optimum"].values())
        checks = [check["left"] for check in outcome["check.constraints"]]
        covered += [
            check["low"] <= p <= check["high"]
            for check, p in zip(checks, probabilities, strict=False)
            if p > problem.max_probability / 10
        ]
        errors.append(abs(outcome["objective"] / optimum - 1))
        ratios.append(max(probabilities) / problem.max_probability)
        runs.append(outcome["evaluations"])
    return [
        name,
        f"{min(runs)} to {max(runs)}",
        f"{max(errors):.3%}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        f"{sum(covered)} of {len(covered)}",
    ]


def run_optuna(problem):
    arguments = json.dumps(problem.objectives), json.dumps(problem.bounds), PARETO_BUDGET, *SEEDS
    return measure_peer("pareto_optuna.py", *arguments, rounds=1).output["designs"]


def measure_pareto_front(name, problem):
    spec = {
        "study": "opt minimize",
        "max_evaluations": PARETO_BUDGET,
        "inputs": {x: {"low": low, "high": high} for x, (low, high) in problem.bounds.items()},
        "model": {"expression": dict(zip("fg", problem.objectives, strict=True))},
        "objectives": ["f", "g"],
    }
    fronts, runs, covered = [], [], []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as directory:
            outcome = numeth_cli.run(spec, seed=seed, out=directory, report=False)
            evaluated = np.genfromtxt(
                outcome.directory / "evaluations.csv", delimiter=",", names=True
            )
        runs.append(np.column_stack([evaluated[x] for x in problem.bounds]))
        fronts.append([list(member["optimum"].values()) for member in outcome["front"]])
        exact = problem.evaluate_objectives(np.transpose(fronts[-1]))
        for member, values in zip(outcome["front"], exact, strict=True):
            pairs = zip(member["check"]["objectives"], values, strict=True)
            covered += [estimate["low"] <= value <= estimate["high"] for estimate, value in pairs]
    gaps = problem.compute_hypervolume_gaps(fronts + runs + run_optuna(problem))
    front, evaluated, optuna = np.exp(np.log(gaps).reshape(3, -1).mean(axis=1))
    cells = [f"{gap:.2%}" for gap in (front, evaluated, optuna)]
    return [name, *cells, front / optuna, f"{np.mean(covered):.0%}"]


def run():
    reliability = Section(
        "Reliability-based design within 150 runs",
        "Five seeds with `max_evaluations: 150`. The optimum and each design's probabilities come "
        "from closed forms or quadrature. Coverage is of the probabilities within a factor of ten "
        "of their limit.",
        [
            "problem",
            "runs",
            "largest objective error",
            "probability / limit",
            "95% interval covers",
        ],
        [measure_reliability_design(*item) for item in RELIABILITY_PROBLEMS.items()],
    )
    pareto = Section(
        "Two objectives within 60 runs",
        "The fraction of the exact front's hypervolume that is missed, as a geometric mean over "
        "five seeds. Designs are judged by their true objectives. numeth's front has predicted "
        "designs too, and Optuna's `GPSampler` returns only its runs. "
        "ZDT3 is not a blind test: it exposed a fault in the reference point, since corrected.",
        ["problem", "numeth's front", "its runs alone", "Optuna", "ratio", "95% interval covers"],
        [measure_pareto_front(*item) for item in PARETO_PROBLEMS.items()],
    )
    return [reliability, pareto]
