"""A solid on an unstructured mesh from a file. It needs CalculiX's `ccx` on the PATH."""

import tempfile
from pathlib import Path

from benchmarks.harness import Section, measure_numeth, measure_peer, measure_process

CELL_SIZE = 0.07
SPEC = {
    "study": "fem solve",
    "physics": "elasticity",
    "youngs_modulus": 210e9,
    "poisson_ratio": 0.3,
    "body_force": [0, -78500, 0],
    "boundaries": {"root": {"where": "x < 1e-9", "displacement": 0}},
    "outputs": {"tip": {"point": [4, 0, 0], "of": "displacement_y"}},
    "save_field": False,
    "estimate_error": False,
}


def run():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "part.msh")
        measure_peer("solid_part.py", CELL_SIZE, directory, rounds=1)
        own = measure_numeth(SPEC | {"mesh": {"file": str(path)}})
        ngsolve = measure_peer("solid_ngsolve_file.py", path)
        calculix = measure_process(["env", "OMP_NUM_THREADS=2", "ccx", path.with_suffix("")], 1)
        answers = [own.output["outputs"]["tip"], ngsolve.output["answer"]]
        answers.append(float(path.with_suffix(".dat").read_text().split()[-2]))
    timings = {"numeth": own, "NGSolve": ngsolve, "CalculiX": calculix}
    rows = [
        [name, f"{answer:.6g}", timing.seconds, timing.megabytes, timing.seconds / own.seconds]
        for (name, timing), answer in zip(timings.items(), answers, strict=True)
    ]
    method = (
        f"A steel bar with three bores sags under its weight: {own.output['dofs']:,} unknowns of "
        "quadratic tetrahedra on one Netgen mesh. Whole processes on two threads, with reading. "
        "NGSolve uses a two-level preconditioner, and CalculiX its incomplete Cholesky solver."
    )
    columns = ["Solver", "Tip displacement, m", "Seconds", "Megabytes", "Time over numeth's"]
    return [Section("A solid on an unstructured mesh", method, columns, rows)]
