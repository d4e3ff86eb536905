"""A steady problem on grids, from small to a million unknowns."""

from benchmarks.fem_problems import POISSON, build_section, build_square_mesh, compare_solvers


def run():
    rows = [
        compare_solvers(f"{n} x {n} cells", POISSON | {"mesh": build_square_mesh(n)}, "grid", n)
        for n in (50, 317, 997)
    ]
    method = "−div((1 + xy) ∇u) = 1 with linear triangles on the unit square; whole processes."
    return [build_section("Finite elements on grids", method, rows)]
