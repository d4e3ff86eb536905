"""Ranking ten families, beside SciPy and OpenTURNS."""

import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import ROUNDS, Section, measure_numeth, measure_peer

FAMILIES = ["normal", "lognormal", "weibull", "gamma", "gumbel", "exponential"]
FAMILIES += ["logistic", "t", "genextreme", "rayleigh"]


def run():
    rows, rng = [], np.random.default_rng(7)
    samples = {"Weibull": 40 * rng.weibull(3.5, 10_000), "Lognormal": rng.lognormal(2, 0.4, 10_000)}
    for name, x in samples.items():
        with tempfile.TemporaryDirectory() as directory:
            path, row = Path(directory, "x.csv"), [name]
            np.savetxt(path, x, header="x", comments="")
            for library in ("numeth", "scipy", "openturns"):
                runs = [
                    measure_peer("fit_families.py", library, path, *FAMILIES, rounds=1).output
                    for _ in range(ROUNDS)
                ]
                row.append(statistics.median(each["seconds"] for each in runs))
            spec = {"study": "dist fit", "data": str(path), "columns": "x", "families": FAMILIES}
            rows.append([*row, min(row[2:]) / row[1], measure_numeth(spec).seconds])
    method = (
        "Seconds to fit ten families to 10,000 values and rank them by AIC, without imports. The "
        "whole command adds start-up, intervals, bootstrap tests and tolerance bounds."
    )
    columns = ["Data", "numeth", "SciPy", "OpenTURNS", "Speed-up", "Whole command"]
    return [Section("Distribution fitting", method, columns, rows)]
