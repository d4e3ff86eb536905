"""A transient and a nonlinear problem."""

from benchmarks.fem_problems import POISSON, build_section, build_square_mesh, compare_solvers


def run():
    time = {"end": 0.1, "step": 0.001, "initial": 0}
    transient = POISSON | {"mesh": build_square_mesh(300), "source": "2 + sin(100*t)", "time": time}
    nonlinear = POISSON | {"mesh": build_square_mesh(500), "conductivity": "1 + 100*u"}
    rows = [
        compare_solvers("100 steps of TR-BDF2", transient, "transient", 300),
        compare_solvers("Conductivity 1 + 100 u", nonlinear, "nonlinear", 500),
    ]
    method = (
        "Linear triangles on the unit square; whole processes. The peers factorise the "
        "transient's matrix once, and use Newton's method with a preconditioned Krylov solver."
    )
    return [build_section("Transient and nonlinear finite elements", method, rows)]
