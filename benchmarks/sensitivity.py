"""Sobol' indices of a formula, as whole processes, beside OpenTURNS."""

import numpy as np

from benchmarks.harness import Section, measure_numeth, measure_peer

SIZES = [(3, 2**10), (8, 2**16), (20, 2**18), (100, 2**13)]


def build_g_function_spec(d):
    """Sobol's g-function, ∏ (|4xᵢ - 2| + aᵢ)/(1 + aᵢ), with aᵢ = i/2."""
    terms = (f"(abs(4*x[{i}] - 2) + {i / 2}) / {1 + i / 2}" for i in range(d))
    return {
        "study": "mc sensitivity",
        "inputs": {"x": {"low": 0, "high": 1, "size": d}},
        "model": {"expression": {"y": " * ".join(f"({term})" for term in terms)}},
    }


def compute_g_function_indices(d):
    partial_variances = 1 / (3 * (1 + np.arange(d) / 2) ** 2)
    product = np.prod(1 + partial_variances)
    return {
        "first": partial_variances / (product - 1),
        "total": partial_variances * product / (1 + partial_variances) / (product - 1),
    }


def compute_max_error(indices, d):
    return max(
        float(abs(indices[kind] - true).max())
        for kind, true in compute_g_function_indices(d).items()
    )


def run():
    rows = []
    for d, samples in SIZES:
        numeth_timing = measure_numeth(build_g_function_spec(d) | {"samples": samples, "seed": 1})
        peer = measure_peer("sensitivity_openturns.py", d, samples)
        fields = numeth_timing.output["outputs"]["y"]
        indices = {kind: [e["value"] for e in fields[kind].values()] for kind in ("first", "total")}
        times = [
            numeth_timing.seconds,
            peer.seconds,
            f"{peer.seconds / numeth_timing.seconds:.1f}x",
        ]
        errors = [compute_max_error(indices, d), compute_max_error(peer.output, d)]
        rows.append([d, numeth_timing.output["evaluations"], *times, *errors])
    method = (
        "First-order and total indices of Sobol's g-function, with intervals, from the same "
        "number of Sobol' points. Times are of whole processes; errors are the largest."
    )
    columns = ["Inputs", "Calls", "numeth (s)", "OpenTURNS (s)", "Ratio", "Error", "Its error"]
    return [Section("Sensitivity: speed", method, columns, rows)]
