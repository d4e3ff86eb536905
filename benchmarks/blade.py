"""The tutorial's answers beside an independent computation, which its `expect` rules quote."""

import tempfile
from pathlib import Path

import numeth_cli
from benchmarks.harness import Section, measure_peer

BLADE = Path(__file__).parents[1] / "configs" / "blade"
THICKNESSES = (1.8e-4, 2.1e-4, 2.5e-4, 3e-4, 3.5e-4, 3.9e-4, 4.2e-4)
QUANTITIES = {
    "peak": ("Peak metal temperature, K", "blade", "outputs.metal_peak"),
    "total": ("Total index of k_coat", "3-rank", "outputs.metal_peak.total.k_coat.value"),
    "probability": ("Probability of overheating", "4-overheating", "probability.value"),
    "k_coat": ("Posterior mean of k_coat", "6-calibrate", "parameters.k_coat.mean"),
    "nominal": ("Thinnest coating, m", "7-design", "optimum.nominal"),
}


def run():
    with tempfile.TemporaryDirectory() as runs:

        def run_study(name, **changes):
            changes["expect"] = {}
            return numeth_cli.run(BLADE / f"{name}.yaml", set=changes, out=runs, report=False)

        meshes = []
        for thickness in THICKNESSES:
            solved = run_study("blade", **{"parameters.t_coat": thickness})
            meshes += [thickness, solved.directory / "field.vtu"]
        peer_results = measure_peer("blade_skfem.py", *meshes, rounds=1).output
        rows = [
            [title, f"{run_study(name)[path]:.5g}", f"{peer_results[key]:.5g}"]
            for key, (title, name, path) in QUANTITIES.items()
        ]
    method = (
        "The peer shares only numeth's meshes. It makes 448 solves with scikit-fem, fits a quartic "
        "to them, and samples that a million times."
    )
    return [Section("The blade study", method, ["Answer", "numeth", "Independent"], rows)]
