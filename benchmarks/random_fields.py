"""A random field on 100,000 nodes, beside OpenTURNS and GSTools."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Section, measure_numeth, measure_peer

SIDE_COUNT, LENGTH, SAMPLE_COUNT = 317, 0.3, 1000
# The method in the peers' script, and the samples that are timed.
PEERS = {
    "OpenTURNS, Karhunen-Loève on a 32 by 32 mesh, interpolated": ("karhunen_loeve", 300),
    "OpenTURNS, circulant embedding (grids only)": ("circulant", 6),
    "GSTools, randomisation method": ("gstools", 2),
}


def run():
    with tempfile.TemporaryDirectory() as directory:
        path, x = Path(directory, "nodes.csv"), np.linspace(0, 1, SIDE_COUNT)
        nodes = np.reshape(np.meshgrid(x, x), (2, -1)).T
        np.savetxt(path, nodes, "%.9g", ",", header="x,y", comments="")
        field = {"kernel": "exponential", "length": LENGTH, "points": str(path)}
        spec = {
            "study": "mc run",
            "samples": SAMPLE_COUNT,
            "inputs": {"g": {"dist": "normal", "mean": 0, "std": 1, "field": field}},
            "model": {"expression": {"total": "sum(g)"}},
        }
        own_seconds = measure_numeth(spec).seconds
        rows = [["numeth", own_seconds, "", "100%"]]
        for name, (method, count) in PEERS.items():
            timing = measure_peer("random_fields.py", method, path, LENGTH, count, rounds=1)
            seconds = timing.seconds + (SAMPLE_COUNT - count) * timing.output["sample"]
            rows.append([name, seconds, seconds / own_seconds, f"{timing.output['variance']:.0%}"])
    method = (
        f"The whole process: an exponential field of length {LENGTH} on {len(nodes):,} nodes of "
        f"the unit square, set up and sampled {SAMPLE_COUNT:,} times. The peers' times are "
        "extrapolated from fewer samples. The last column is the variance that the method keeps."
    )
    return [
        Section("Random fields", method, ["Method", "Seconds", "Times numeth's", "Variance"], rows)
    ]
