"""Ten thousand solves of a coated plate, and of the turbine blade."""

import tempfile
from pathlib import Path

import yaml

from benchmarks.fem_problems import COLUMNS, PEERS
from benchmarks.harness import Section, measure_numeth, measure_peer

SAMPLES, PEER_SAMPLES = 10_000, 60
BLADE = Path(__file__).parents[1] / "configs" / "blade" / "blade.yaml"
PLATE = {
    "parameters": {"thickness": 0.1, "conductivity": 0.1},
    "mesh": {
        "rectangle": {"x": [0, "thickness", "thickness + 1"], "y": [0, 1], "cells": [[20, 80], 100]}
    },
    "regions": {"coat": "x < thickness", "metal": "x > thickness"},
    "conductivity": {"coat": "conductivity", "metal": 1},
    "boundaries": {
        "left": {"robin": {"h": 10, "ambient": 1}},
        "right": {"robin": {"h": "1 + 9*y", "ambient": 0}},
    },
    "outputs": {"peak": {"max": "metal"}},
}
COEFFICIENTS = {
    "k_coat": (0.7, 1.3),
    "k_metal": (18, 25),
    "h_gas": (2000, 4000),
    "h_cool": (3000, 4000),
    "T_gas": (1500, 1700),
}


def measure_sampling(model, ranges, samples=SAMPLES):
    inputs = {name: {"low": low, "high": high} for name, (low, high) in ranges.items()}
    study = {"study": "mc run", "seed": 1, "sampler": "lhs", "samples": samples}
    return measure_numeth(study | {"inputs": inputs, "model": {"fem": str(model)}})


def measure_plate(path):
    path.write_text(yaml.safe_dump(PLATE))
    rows = []
    for name in PLATE["parameters"]:
        numeth_timing, times = measure_sampling(path, {name: (0.05, 0.2)}), []
        for script in PEERS:
            peer = measure_peer(script, name, 100, PEER_SAMPLES)
            assert (
                abs(
                    peer.output["answer"] - numeth_timing.output["outputs"]["peak"]["mean"]["value"]
                )
                < 1e-4
            )
            extrapolated_seconds = peer.output["sampling_seconds"] * (SAMPLES / PEER_SAMPLES - 1)
            times.append(peer.seconds + extrapolated_seconds)
        rows.append(
            [
                f"The coating's {name}",
                numeth_timing.seconds,
                *times,
                min(times) / numeth_timing.seconds,
            ]
        )
    return Section(
        "Ten thousand finite-element solves",
        "The greatest temperature in a coated plate with 10,201 unknowns, through `mc run`. The "
        f"peers' times are scaled up from {PEER_SAMPLES} solves; NGSolve sums matrices that it "
        "assembled once, and keeps its ordering.",
        ["What varies", *COLUMNS],
        rows,
    )


def measure_blade(path):
    path.write_text(BLADE.read_text() + "reduced_basis: {enabled: false}\n")
    thickness = {"t_coat": (0.0001, 0.0006)}
    cases = {
        "Five coefficients": (BLADE, COEFFICIENTS, SAMPLES),
        "The coating's thickness": (BLADE, thickness, SAMPLES),
        "All six": (BLADE, COEFFICIENTS | thickness, SAMPLES),
        "All six, without the reduced basis": (path, COEFFICIENTS | thickness, 1000),
    }
    return Section(
        "Sampling the turbine blade",
        "`configs/blade/blade.yaml`, with 1,875 unknowns and four outputs; the whole process.",
        ["What varies", "Samples", "Seconds"],
        [[label, case[2], measure_sampling(*case).seconds] for label, case in cases.items()],
    )


def run():
    with tempfile.TemporaryDirectory() as directory:
        return [
            measure_plate(Path(directory, "plate.yaml")),
            measure_blade(Path(directory, "blade.yaml")),
        ]
