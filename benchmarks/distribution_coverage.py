"""Coverage of a failure probability whose strength is fitted to specimens."""

import os
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

import numeth_cli
from benchmarks.harness import Section

REPETITIONS = int(os.environ.get("REPETITIONS", 30))
POPULATIONS = {
    "Normal": stats.norm(400, 30),
    "Lognormal": stats.lognorm(0.15, scale=450),
    "Weibull": stats.weibull_min(12, scale=480),
}
LOAD = stats.gumbel_r(220, 15)


def estimate_probability(specimens, seed):
    with tempfile.TemporaryDirectory() as directory:
        path, options = Path(directory, "x.csv"), {"out": directory, "report": False}
        np.savetxt(path, specimens, header="strength", comments="")
        spec = {"study": "dist fit", "seed": seed, "data": str(path), "columns": "strength"}
        fit = numeth_cli.run(spec, **options)
        load = {"dist": "gumbel", "location": 220, "scale": 15}
        spec = {
            "study": "mc reliability",
            "seed": seed,
            "inputs": {"strength": {"from": str(fit.directory)}, "load": load},
            "model": {"expression": {"g": "strength - load"}},
            "failure": "g < 0",
        }
        return numeth_cli.run(spec, **options)["probability"]


def run():
    rows = []
    for size in (10, 40, 400):
        row, decades = [size], []
        for index, population in enumerate(POPULATIONS.values()):
            exact, hit_count = LOAD.expect(population.cdf, lb=100, ub=700), 0
            for seed in range(100, 100 + REPETITIONS):  # The method was developed on lower seeds.
                rng = np.random.default_rng([size, index, seed])
                p = estimate_probability(population.rvs(size, rng), seed)
                hit_count += p["low"] <= exact <= p["high"]
                decades.append(np.log10(p["high"] / exact))
            row.append(hit_count / REPETITIONS)
        rows.append([*row, float(np.mean(row[1:])), float(10 ** np.median(decades))])
    method = (
        "`dist fit` with its default families, without the true one being named, then "
        "`mc reliability` against a Gumbel load. "
        f"The fraction of {REPETITIONS} samples whose 95% interval holds the "
        "true probability, and the median ratio of the upper limit to it."
    )
    columns = ["Specimens", *POPULATIONS, "All", "Upper limit"]
    return [Section("Failure probability from fitted specimens", method, columns, rows)]
