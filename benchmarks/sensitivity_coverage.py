"""The error and the intervals of `mc sensitivity` on functions with known indices."""

from math import pi

import numpy as np

from benchmarks.harness import Section, run_numeth
from benchmarks.sensitivity import build_g_function_spec, compute_g_function_indices

SEEDS = 200
_PARTIAL_VARIANCES = np.array([(1 + 0.1 * pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * pi**8 * 8 / 225])
_A, _B, _AC = _PARTIAL_VARIANCES / _PARTIAL_VARIANCES.sum()
ISHIGAMI = {
    "study": "mc sensitivity",
    "inputs": {"x": {"low": -pi, "high": pi, "size": 3}},
    "model": {"expression": {"y": "sin(x[0]) * (1 + 0.1 * x[2]^4) + 7 * sin(x[1])^2"}},
}
FUNCTIONS = {
    "Ishigami": (ISHIGAMI, {"first": [_A, _B, 0], "total": [_A + _AC, _B, _AC]}),
    "g-function, 6 inputs": (build_g_function_spec(6), compute_g_function_indices(6)),
}
METHODS = [("sobol", 128), ("sobol", 2048), ("given_data", 200), ("given_data", 5000), ("pce", 100)]


def build_row(function, method, samples):
    spec, truth = FUNCTIONS[function]
    errors, covered = [], []
    for seed in range(SEEDS):
        outcome = run_numeth(spec | {"method": method, "samples": samples, "seed": seed})
        for kind in truth.keys() & outcome["outputs.y"].keys():
            for e, true in zip(outcome["outputs.y"][kind].values(), truth[kind], strict=True):
                errors.append(e["value"] - true)
                covered.append(e["low"] <= true <= e["high"])
    error = float(np.sqrt(np.mean(np.square(errors))))
    return [function, f"`{method}`", outcome["evaluations"], error, f"{np.mean(covered):.1%}"]


def build_sections(rows):
    method = (
        f"The root-mean-square error of all first-order and total indices over {SEEDS} seeds, and "
        "the share of their 95% intervals that hold the truth."
    )
    columns = ["Function", "Method", "Calls", "Error", "Coverage"]
    return [Section("Sensitivity: error and coverage", method, columns, rows)]


def run():
    return build_sections(
        [build_row(function, *method) for function in FUNCTIONS for method in METHODS]
    )
