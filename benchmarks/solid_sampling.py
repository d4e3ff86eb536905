"""Ten thousand solves of a two-material cantilever, with varying loads and moduli."""

import tempfile
from pathlib import Path

import yaml

from benchmarks.fem_sampling import PEER_SAMPLES, SAMPLES, measure_sampling
from benchmarks.harness import Section, measure_peer, run_numeth

CELLS = 24
CANTILEVER = {
    "physics": "elasticity",
    "plane": "stress",
    "parameters": {"skin_modulus": 1, "core_modulus": 1, "shear": 1, "pressure": 1},
    "mesh": {"rectangle": {"x": [0, 4], "y": [0, 1], "cells": [4 * CELLS, CELLS]}},
    "regions": {"skin": "y > 0.75"},
    "youngs_modulus": {"skin": "skin_modulus", "domain": "core_modulus"},
    "poisson_ratio": 0.3,
    "boundaries": {
        "left": {"displacement": 0},
        "right": {"traction": [0, "-shear"]},
        "top": {"pressure": "pressure"},
    },
    "outputs": {
        "tip": {"point": [4, 0.5], "of": "displacement_y"},
        "stress": {"point": [1.01, 1], "of": "stress_xx"},
    },
}


def run():
    peer = measure_peer("solid_sampling_ngsolve.py", CELLS, PEER_SAMPLES)
    nominal = run_numeth(CANTILEVER | {"study": "fem solve"})
    assert abs(nominal["outputs.tip"] / peer.output["answer"] - 1) < 1e-6
    peer_seconds = peer.seconds + peer.output["sampling_seconds"] * (SAMPLES / PEER_SAMPLES - 1)
    rows, ranges = [], dict.fromkeys(CANTILEVER["parameters"], (0.5, 2))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "cantilever.yaml")
        for label, is_estimated in (("Left out, as by the peer", False), ("Included", None)):
            path.write_text(yaml.safe_dump(CANTILEVER | {"estimate_error": is_estimated}))
            seconds = measure_sampling(path, ranges).seconds
            rows.append([label, seconds, peer_seconds, peer_seconds / seconds])
    method = (
        f"A deflection and a stress of a cantilever with {nominal['dofs']:,} unknowns, through "
        "`mc run`; two moduli and two loads each vary fourfold. NGSolve's time is scaled up from "
        f"{PEER_SAMPLES} solves; it sums matrices that it assembled once, and keeps its ordering."
    )
    columns = ["Discretization error", "numeth, s", "NGSolve, s", "Speed-up"]
    return [Section("Ten thousand elastic solves", method, columns, rows)]
