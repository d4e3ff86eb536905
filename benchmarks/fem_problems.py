"""Comparison of numeth, scikit-fem and NGSolve on one problem, for the finite-element topics."""

from benchmarks.harness import Section, measure_numeth, measure_peer

PEERS = ("fem_skfem.py", "fem_ngsolve.py")
COLUMNS = ["numeth, s", "scikit-fem, s", "NGSolve, s", "Times faster than the better"]
POISSON = {
    "study": "fem solve",
    "conductivity": "1 + x*y",
    "source": 1,
    "boundaries": {"all": {"dirichlet": 0}},
    "outputs": {"peak": {"max": "domain"}},
    "save_field": False,
    "estimate_error": False,
}


def build_square_mesh(cells):
    return {"rectangle": {"x": [0, 1], "y": [0, 1], "cells": cells}}


def compare_solvers(label, spec, *arguments):
    """Check that the three solvers agree, and return a row of their process times."""
    numeth_timing, peers = (
        measure_numeth(spec),
        [measure_peer(script, *arguments) for script in PEERS],
    )
    for peer in peers:
        assert abs(peer.output["answer"] / numeth_timing.output["outputs"]["peak"] - 1) < 1e-3, (
            label
        )
    times = [peer.seconds for peer in peers]
    return [
        label,
        numeth_timing.output["dofs"],
        numeth_timing.seconds,
        *times,
        min(times) / numeth_timing.seconds,
    ]


def build_section(title, method, rows):
    return Section(title, method, ["Problem", "Unknowns", *COLUMNS], rows)
