"""The memory that long curves need, and the coverage of their bands and generalised indices."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Section, measure_numeth, run_numeth

INPUTS = {"a": {"low": 1, "high": 3}, "k": {"low": 1, "high": 2}}
FORMULA = {"expression": "a*exp(-k*t)", "axes": {"y": "t"}}
FUNCTION = "import numpy as np\ndef f(a, k, t): return a * np.exp(-k * t)\n"
T = np.linspace(0.1, 3, 30)
SEED_COUNT = 40


def measure_memory():
    inputs, rows = INPUTS | {"t": "linspace(0, 3, 5000)"}, []
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "model.py")).write_text(FUNCTION)
        function = {"python": f"{path}:f", "axes": {"y": "t"}}
        for title, model in (("A journalled function", function), ("A formula", FORMULA)):
            spec = {"study": "mc run", "samples": 10_000, "inputs": inputs, "model": model}
            rows.append([title, round(measure_numeth(spec, rounds=1, report=True).megabytes)])
    method = "Peak resident memory of `mc run`, with its report: 10,000 curves of 5,000 points."
    return Section("Memory for curves", method, ["Model", "MB"], rows)


def measure_coverage():
    decay, square = ((np.exp(-n * T) - np.exp(-2 * n * T)) / (n * T) for n in (1, 2))
    first = np.trapezoid(decay**2 / 3, T) / np.trapezoid(13 / 3 * square - 4 * decay**2, T)

    def is_mean_covered(outcome):
        errors = np.abs(outcome["curves.y.mean"] - 2 * decay)
        return np.mean(errors <= 1.96 * np.array(outcome["curves.y.mean_std_error"]))

    def is_index_covered(outcome):
        return outcome["curves.y.first.a.low"] <= first <= outcome["curves.y.first.a.high"]

    cases = {
        "Mean, 200 random samples": ("mc run", {"samples": 200}, is_mean_covered),
        "Mean, 256 Sobol' points": (
            "mc run",
            {"samples": 256, "sampler": "sobol"},
            is_mean_covered,
        ),
        "Mean, `max_evaluations: 12`": ("mc run", {"max_evaluations": 12}, is_mean_covered),
        "Generalised index, 256 samples": ("mc sensitivity", {"samples": 256}, is_index_covered),
    }
    spec, rows = {"inputs": INPUTS | {"t": T.tolist()}, "model": FORMULA}, []
    for title, (study, options, is_covered) in cases.items():
        specs = (spec | options | {"study": study, "seed": seed} for seed in range(SEED_COUNT))
        rows.append([title, f"{np.mean([is_covered(run_numeth(each)) for each in specs]):.0%}"])
    method = f"y = a exp(-kt) at 30 points, against closed forms, over {SEED_COUNT} seeds."
    return Section("Intervals of curves", method, ["Estimate", "95% intervals cover"], rows)


def run():
    return [measure_memory(), measure_coverage()]
