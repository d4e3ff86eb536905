"""Effectivity of the error estimate, and coverage of Richardson extrapolation's ranges."""

from math import log, pi

import numpy as np

from benchmarks.harness import Section, run_numeth

PROBES = 100
CORNER = "hypot(x, y)^(2/3) * cos(2/3*atan2(y - x, x + y))"
L_SHAPE = [[0, 0], [0, -1], [1, -1], [1, 1], [-1, 1], [-1, 0]]
SQUARE = [[0, 0], [1, 0], [1, 1], [0, 1]]


def build_smooth_problem(dim, mesh):
    exact = "*".join(f"sin(2*{axis} + 1)" for axis in "xyz"[:dim])
    fixed = {"all": {"dirichlet": exact}}
    return {"mesh": mesh, "source": f"{4 * dim}*{exact}", "boundaries": fixed, "exact": exact}


def build_grid(dim, cells):
    axes = {name: [0, 1] for name in "xyz"[:dim]}
    return {("interval", "rectangle", "box")[dim - 1]: axes | {"cells": cells}}


def measure_effectivity_indices():
    corner = {
        "mesh": {"polygon": {"points": L_SHAPE, "size": 0.1}},
        "boundaries": {"all": {"dirichlet": CORNER}},
        "exact": CORNER,
    }
    problems = {
        "Interval": build_smooth_problem(1, build_grid(1, 20)),
        "Rectangle": build_smooth_problem(2, build_grid(2, 20)),
        "Polygon": build_smooth_problem(2, {"polygon": {"points": SQUARE, "size": 0.05}}),
        "Box": build_smooth_problem(3, build_grid(3, 8)),
        "Re-entrant corner": corner,
        "Re-entrant corner, adapted": corner | {"adapt": {"max_dofs": 5000}},
    }
    rows = []
    for label, problem in problems.items():
        results = [run_numeth(problem | {"degree": p}, study="fem solve") for p in (1, 2)]
        rows.append([label, *(r["error_estimate.energy"] / r["errors.h1"] for r in results)])
    return Section(
        "The finite-element error estimate",
        "The estimate over the true error in the energy norm, for known solutions.",
        ["Problem", "Linear", "Quadratic"],
        rows,
    )


def format_coverage(outputs, truths):
    pairs = zip(outputs.values(), truths, strict=True)
    return f"{np.mean([o['low'] <= truth <= o['high'] for o, truth in pairs]):.0%}"


def measure_range_coverage():
    rng, rows = np.random.default_rng(0), []
    meshes = {
        "Interval": (1, build_grid(1, 4)),
        "Rectangle": (2, build_grid(2, 4)),
        "Polygon": (2, {"polygon": {"points": SQUARE, "size": 0.25}}),
        "Box": (3, build_grid(3, 2)),
    }
    problems = {}
    for label, (dim, mesh) in meshes.items():
        points = rng.random((PROBES, dim))
        problems[label] = (
            build_smooth_problem(dim, mesh),
            points,
            np.sin(2 * points + 1).prod(axis=1),
        )
    radius, angle = rng.uniform(1.05, 1.95, PROBES), rng.uniform(0, 2 * pi, PROBES)
    hole = {"circle": {"center": [0, 0], "radius": 1}}
    annulus = {"circle": {"center": [0, 0], "radius": 2}, "holes": [hole], "size": 0.5}
    problems["Annulus"] = (
        {"mesh": {"polygon": annulus}, "boundaries": {"all": {"dirichlet": "hypot(x, y) > 1.5"}}},
        (radius * [np.cos(angle), np.sin(angle)]).T,
        np.log(radius) / log(2),
    )
    for label, (problem, points, truths) in problems.items():
        outputs = {f"p{i}": {"point": point} for i, point in enumerate(points.tolist())}
        rows.append([label])
        for degree in (1, 2):
            for levels in (3, 4):
                spec = problem | {"degree": degree, "levels": levels, "outputs": outputs}
                result = run_numeth(spec | {"estimate_error": False}, study="fem converge")
                rows[-1].append(format_coverage(result["outputs"], truths))
    return Section(
        "The ranges of fem converge",
        f"How often the range holds the true value, at {PROBES} random points. Points between "
        "nodes are the hardest case, as their errors do not fall steadily.",
        ["Mesh", "Linear, 3 levels", "Linear, 4", "Quadratic, 3", "Quadratic, 4"],
        rows,
    )


def run():
    return [measure_effectivity_indices(), measure_range_coverage()]
