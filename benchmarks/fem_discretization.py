"""Coverage of exact solutions by the discretization error of a finite-element model."""

from math import erfc, pi

import numpy as np

from benchmarks.harness import Section
from numeth_cli.errors import RunError
from numeth_cli.models.kinds.fem.discretization import estimate_discretization_error
from numeth_cli.models.kinds.fem.layout import InputLayout
from numeth_cli.models.kinds.fem.parametric import ParametricProblem
from numeth_cli.models.kinds.fem.spec.solve import SolveSpec

VALUES = np.linspace(0.8, 1.2, 12)  # of the parameter `p`
ENDS = {"left": {"dirichlet": 1}, "right": {"dirichlet": 0}}
CRACK = "p * sqrt((sqrt(x^2 + y^2) - x)/2)"
INCLUSION = "x * where(hypot(x, y) < 0.5, 2/(1 + 5*p), 1 + (1 - 5*p)/(1 + 5*p)/4/(x^2 + y^2))"


def build_grid(dim, cells, low=0):
    axes = {name: [low, 1] for name in "xyz"[:dim]}
    return {("interval", "rectangle", "box")[dim - 1]: axes | {"cells": cells}}


def build_annulus(cells):
    hole = {"circle": {"center": [0, 0], "radius": "0.3*p"}, "edges": "inner"}
    outline = {"circle": {"center": [0, 0], "radius": 1}, "edges": "outer"}
    return {
        "mesh": {"polygon": outline | {"holes": [hole], "size": 2 / cells}},
        "boundaries": {"inner": {"dirichlet": 1}, "outer": {"dirichlet": 0}},
    }


def build_crack(cells):
    """The boundary condition changes at the origin, where u ~ √r."""
    sides = {side: {"dirichlet": CRACK} for side in ("left", "right", "top")}
    return {
        "mesh": {"rectangle": {"x": [-1, 0, 1], "y": [0, 1], "cells": cells}},
        "boundaries": {"held": {"where": "y == 0 and x > 0", "dirichlet": 0}} | sides,
    }


def build_quench(condition):
    """A semi-infinite solid of diffusivity 0.01 p."""
    return lambda cells: {
        "mesh": build_grid(1, cells),
        "conductivity": "0.01*p",
        "boundaries": {"left": condition},
        "time": {"end": 1, "step": 0.1, "initial": 0},
    }


def build_rod(cells):
    return {"mesh": build_grid(1, cells), "source": "8*p", "boundaries": ENDS}


def build_wall(cells):
    regions = {"regions": {"coat": "x < 0.31*p"}, "conductivity": {"coat": 1, "domain": 3}}
    return {"mesh": build_grid(1, cells), "boundaries": ENDS} | regions


def build_inclusion(cells):
    return {
        "mesh": build_grid(2, cells, low=-1),
        "regions": {"disc": "hypot(x, y) < 0.5"},
        "conductivity": {"disc": "5*p", "domain": 1},
        "boundaries": {"all": {"dirichlet": INCLUSION}},
    }


def build_box(cells):
    source = "3*pi^2*p*sin(pi*x)*sin(pi*y)*sin(pi*z)"
    return {"mesh": build_grid(3, cells), "source": source, "boundaries": {"all": {"dirichlet": 0}}}


LINE, PLANE = (3, 7, 16, 45, 150), (4, 9, 20, 60)
# By title: the spec for a cell count, the output, its exact value, and the cell counts.
PROBLEMS = {
    "Rod, probe": (build_rod, {"point": 0.3}, lambda p: 0.7 + 0.84 * p, LINE),
    "Rod, peak": (build_rod, {"max": "domain"}, lambda p: 1 + (4 * p - 1) ** 2 / (16 * p), LINE),
    "Wall with a cut interface, inflow": (
        build_wall, {"inflow": "left"}, lambda p: 3 / (1 + 0.62 * p), LINE
    ),
    "Heated surface, its temperature": (
        build_quench({"neumann": 1}), {"point": 0}, lambda p: 20 / (pi * p) ** 0.5, LINE
    ),
    "Quench, inflow": (
        build_quench({"dirichlet": 1}), {"inflow": "left"}, lambda p: 0.1 * (p / pi) ** 0.5, LINE
    ),
    "Quench, probe": (
        build_quench({"dirichlet": 1}), {"point": 0.13}, lambda p: erfc(0.65 / p**0.5), LINE
    ),
    "Singular corner, probe": (build_crack, {"point": [-0.3, 0]}, lambda p: p * 0.3**0.5, PLANE),
    "Cut circular inclusion, probe": (
        build_inclusion, {"point": [0.3, 0.1]}, lambda p: 0.6 / (1 + 5 * p), PLANE
    ),
    "Morphed annulus, inflow": (
        build_annulus, {"inflow": "inner"}, lambda p: -2 * pi / np.log(0.3 * p), PLANE[:3]
    ),
    "Adaptive singular corner, probe": (
        lambda cells: build_crack(2) | {"adapt": {"max_dofs": cells**2}},
        {"point": [-0.3, 0]}, lambda p: p * 0.3**0.5, (12, 20),
    ),
    "Box, mean": (build_box, {"mean": "domain"}, lambda p: p * (2 / pi) ** 3, (3, 6, 13, 24)),
}  # fmt: skip


def measure_intervals(document, exact):
    """Return the coverage, and the mean half-width over the root-mean-square error."""
    problem = ParametricProblem(SolveSpec.model_validate(document), ["p"], [])
    y = np.array([problem.solve({"p": p}, {})["y"] for p in VALUES])
    layout, anchors = InputLayout(("p",), {}, {}, {"y": ()}), {"p": VALUES}
    error = estimate_discretization_error(problem, layout, anchors, {"y": y}, 100)
    samples = error.create_sampler(200, np.random.default_rng(0))(anchors, {"y": y})["y"]
    low, high = np.quantile(samples, [0.025, 0.975], axis=0)
    low, high, slack = np.minimum(low, y), np.maximum(high, y), 1e-9 * np.abs(exact)
    coverage = np.mean((low - slack <= exact) & (exact <= high + slack))
    rms_error = np.sqrt(np.mean((y - exact) ** 2))
    return coverage, np.mean(high - low) / 2 / rms_error if rms_error > slack.max() else np.nan


def run():
    rows = []
    for title, (build_spec, output, compute_exact, cell_counts) in PROBLEMS.items():
        exact, results, refused_count = np.array([compute_exact(p) for p in VALUES]), [], 0
        for cells in cell_counts:
            for degree in (1, 2) if cells <= 9 or cell_counts == LINE else (1,):
                keys = {"parameters": {"p": 1}, "degree": degree, "outputs": {"y": output}}
                try:
                    results.append(measure_intervals(build_spec(cells) | keys, exact))
                except RunError:
                    refused_count += 1
        coverages, ratios = np.transpose(results)
        counts = [len(results) + refused_count, refused_count]
        rows.append([title, *counts, f"{coverages.mean():.0%}", float(np.nanmedian(ratios))])
    method = (
        "95% intervals at 12 values of a parameter, on meshes from 3 cells across to fine ones, "
        "with the solves that a study of 100 evaluations affords. The width is the median over "
        "meshes of the half-width over the root-mean-square true error, where that is not zero."
    )
    columns = ["Problem", "Meshes", "Refused as too coarse", "Coverage", "Width"]
    return [Section("Finite elements as a model: discretization error", method, columns, rows)]
