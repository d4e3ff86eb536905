"""Latin hypercubes beside OpenTURNS and SMT."""

import time

import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import qmc
from threadpoolctl import threadpool_limits

from benchmarks.harness import ROUNDS, Section, measure_numeth, measure_peer
from numeth_cli.algorithms.designs.latin_hypercube import build_latin_design

SIZES = [(20, 2), (100, 10), (1000, 20)]
LONG_SEARCH = 50_000


def run():
    return [_compare_latin_hypercubes("maximin"), _compare_latin_hypercubes("discrepancy")]


def _measure_numeth_design(runs, factors, criterion, effort, rounds):
    with threadpool_limits(1, "blas"):  # As in a run.
        start = time.perf_counter()
        design = build_latin_design(
            runs, factors, np.random.default_rng(1), criterion, effort=effort
        )
        search = time.perf_counter() - start
    spec = {
        "study": "doe design",
        "seed": 1,
        "inputs": {"x": {"low": 0, "high": 1, "size": factors}},
        "design": {"method": "lhs", "runs": runs, "criterion": criterion, "effort": effort},
    }
    return design, search, measure_numeth(spec, rounds=rounds).seconds


def _compare_latin_hypercubes(criterion):
    measure = (lambda x: pdist(x).min()) if criterion == "maximin" else qmc.discrepancy
    rows = []
    for runs, factors in SIZES:
        size = f"{runs} × {factors}"
        rounds = ROUNDS if runs < 1000 else 1
        efforts = {"numeth": 1} | ({} if criterion == "maximin" else {"numeth, effort 0.1": 0.1})
        for name, effort in efforts.items():
            design, *seconds = _measure_numeth_design(runs, factors, criterion, effort, rounds)
            rows.append([size, name, f"{measure(design):.4g}", *seconds])
        peers = {"OpenTURNS": ("openturns",)}
        if runs < 1000 or criterion == "discrepancy":
            peers["OpenTURNS, long"] = ("openturns", LONG_SEARCH)
        if criterion == "maximin":
            peers["SMT"] = ("smt",)
        for name, (library, *extra_arguments) in peers.items():
            arguments = library, criterion, runs, factors, *extra_arguments
            peer = measure_peer(
                "latin_hypercubes.py", *arguments, rounds=1 if extra_arguments else rounds
            )
            quality = measure(np.array(peer.output["design"]))
            rows.append([size, name, f"{quality:.4g}", peer.output["seconds"], peer.seconds])
    metric_name = "Least distance" if criterion == "maximin" else "Discrepancy"
    direction = "higher" if criterion == "maximin" else "lower"
    return Section(
        f"Latin hypercubes: {criterion}",
        f"{metric_name} in the unit cube, for one seed; {direction} "
        "is better. OpenTURNS anneals for its default 2,000 iterations, or for "
        f"{LONG_SEARCH:,} (long). SMT uses ESE, which optimises distance only. The search is "
        "timed alone, and then as a whole process, in which numeth also measures and records it.",
        ["Size", "Tool", metric_name, "Search (s)", "Process (s)"],
        rows,
    )
