"""A six-parameter double exponential, beside emcee."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import ROUNDS, Section, measure_numeth, measure_peer, run_numeth

# Moves, walkers and steps: emcee's default move, and its best ensembles for time and for calls.
EMCEE = [("stretch", 256, 2000), ("differential", 1024, 1000), ("kernel", 512, 300)]
LOG_MEANS = {"a1": 0.5, "a2": 0.5, "k1": 0.5, "k2": -1, "sigma": -2.3}


def build_spec(data):
    t = np.linspace(0, 10, 50)
    y = 3 * np.exp(-2 * t) + 1.5 * np.exp(-0.3 * t) + 0.5
    y += 0.05 * np.random.default_rng(0).standard_normal(t.size)
    np.savetxt(data, np.column_stack([t, y]), delimiter=",", header="t,y", comments="")
    priors = {n: {"dist": "lognormal", "log_mean": m, "log_std": 1} for n, m in LOG_MEANS.items()}
    return {
        "study": "bayes calibrate",
        "data": str(data),
        "inputs": priors | {"c": {"dist": "normal", "mean": 0, "std": 1}},
        "model": {"expression": {"y": "a1*exp(-k1*t) + a2*exp(-k2*t) + c"}},
        "observations": {"y": {"std": "sigma"}},
    }


def measure_calibration(spec, seed):
    start = time.perf_counter()
    result = run_numeth(spec, seed=seed)
    seconds = time.perf_counter() - start
    return (
        seconds,
        result["evaluations"],
        result["effective_sample_size"],
        result["parameters.k1.mean"],
    )


def build_numeth_row(label, spec):
    runs = [measure_calibration(spec, seed) for seed in range(1, 2 * ROUNDS + 2)]
    seconds, calls, effective, k1 = map(statistics.median, zip(*runs, strict=True))
    process_timing = measure_numeth(spec | {"seed": 1})
    as_process = process_timing.output["effective_sample_size"] / process_timing.seconds
    return [label, k1, calls / effective, round(effective / seconds), round(as_process)]


def run():
    with tempfile.TemporaryDirectory() as directory:
        data = Path(directory, "synthetic.csv")
        spec = build_spec(data)
        measure_calibration(spec, 0)  # Imports.
        rows = [build_numeth_row("numeth", spec)]
        rows.append(build_numeth_row("numeth, `samples: 200000`", spec | {"samples": 200_000}))
        for moves, walkers, steps in EMCEE:
            peer = measure_peer("calibration_emcee.py", data, moves, walkers, steps, rounds=1)
            k1, calls, effective, seconds = map(
                peer.output.get, ("k1", "calls", "effective", "seconds")
            )
            rates = round(effective / seconds), round(effective / peer.seconds)
            rows.append([f"emcee, {moves} move, {walkers} walkers", k1, calls / effective, *rates])
    method = (
        "a1 exp(-k1 t) + a2 exp(-k2 t) + c with an estimated error, on 50 synthetic points. numeth "
        "starts from the prior, and its time covers the whole study and its files. "
        "emcee is vectorised and starts at the truth; only its sampling is timed, and its "
        "effective size is the slowest parameter's. The last column includes both sides' start-up."
    )
    columns = [
        "Sampler",
        "Mean of k1",
        "Calls per effective sample",
        "Effective samples per second",
        "As a process",
    ]
    return [Section("Calibration", method, columns, rows)]
