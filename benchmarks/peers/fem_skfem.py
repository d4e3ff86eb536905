"""The finite-element benchmarks in scikit-fem, with pyamg or SuperLU, whichever is faster.

Usage: fem_skfem.py CASE ARGUMENT [SAMPLES]. Prints the answer and the seconds spent sampling.
"""

import json
import sys
import time

import numpy as np
import pyamg
import scipy.sparse.linalg as sparse
import skfem
from skfem.helpers import dot, grad

SWEEPS = {
    "presmoother": ("gauss_seidel", {"sweep": "forward"}),
    "postsmoother": ("gauss_seidel", {"sweep": "backward"}),
    "max_coarse": 500,
    "coarse_solver": "splu",
}
conduction = skfem.BilinearForm(lambda u, v, w: w.k * dot(grad(u), grad(v)), nthreads=2)
mass = skfem.BilinearForm(lambda u, v, w: u * v)
unit = skfem.LinearForm(lambda v, w: 1.0 * v)


def build_square_mesh(cells):
    return skfem.MeshTri.init_tensor(*[np.linspace(0, 1, int(cells) + 1)] * 2)


def build_centroid_basis(mesh):
    dim = mesh.dim()
    rule = np.full((dim, 1), 1 / (dim + 1)), np.array([1 / 2 if dim == 2 else 1 / 6])
    return skfem.Basis(mesh, mesh.elem(), quadrature=rule)


def find_interior_nodes(mesh):
    return np.flatnonzero(((mesh.p > 1e-9) & (mesh.p < 1 - 1e-9)).all(axis=0))


def build_amg_preconditioner(matrix, classical):
    matrix.eliminate_zeros()
    if classical:
        strength = "classical", {"theta": 0.25, "norm": "min"}
        return pyamg.ruge_stuben_solver(matrix, strength=strength, **SWEEPS).aspreconditioner()
    return pyamg.smoothed_aggregation_solver(
        matrix,
        strength=("symmetric", {"theta": 0.02}),
        improve_candidates=None,
        smooth=("jacobi", {"weighting": "local"}),
        **SWEEPS,
    ).aspreconditioner()


def factorize_matrix(matrix):
    options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
    return sparse.splu(matrix.tocsc(), diag_pivot_thresh=0, **options).solve


def solve_mesh_file(path):
    import meshio

    source = meshio.read(path, "gmsh")
    cells = source.cells[0].data.T
    points = source.points.T[: len(cells) - 1]
    rows = np.floor(points[1:] * points.shape[1] ** (1 / len(points)))
    order = np.lexsort([points[0], *rows])  # for cache locality
    kind = skfem.MeshTri if len(points) == 2 else skfem.MeshTet
    mesh = kind(points[:, order].copy(), np.ascontiguousarray(np.argsort(order)[cells]))
    return solve_poisson(mesh, classical=False)


def solve_poisson(mesh, classical):
    basis, free = build_centroid_basis(mesh), find_interior_nodes(mesh)
    x = basis.global_coordinates()
    matrix = conduction.assemble(basis, k=1 + x[0] * x[1])[free][:, free]
    load = unit.assemble(basis)[free]
    return sparse.cg(matrix, load, rtol=1e-10, M=build_amg_preconditioner(matrix, classical))[
        0
    ].max()


def solve_transient(cells, steps=100, end=0.1):
    """TR-BDF2, with one factorisation."""
    mesh = build_square_mesh(cells)
    basis, free = skfem.Basis(mesh, mesh.elem()), find_interior_nodes(mesh)
    x = basis.global_coordinates()
    stiffness = conduction.assemble(basis, k=1 + x[0] * x[1])[free][:, free]
    capacity, load = mass.assemble(basis)[free][:, free], unit.assemble(basis)[free]
    d, dt = 1 - 0.5**0.5, end / steps
    solve, u = factorize_matrix(capacity + d * dt * stiffness), np.zeros(free.size)
    for t in np.arange(steps) * dt:
        source = 2 + np.sin(100 * (t + np.array([0, 2 * d, 1]) * dt))
        stage_state = solve(capacity @ u + d * dt * (source[:2].sum() * load - stiffness @ u))
        u = solve(
            capacity @ (u + (1 - d) / (2 * d) * (stage_state - u)) + d * dt * source[2] * load
        )
    return u.max()


def solve_nonlinear(cells):
    """Newton's method for a conductivity of 1 + 100 u."""
    mesh = build_square_mesh(cells)
    basis, free = build_centroid_basis(mesh), find_interior_nodes(mesh)
    transport = skfem.BilinearForm(lambda u, v, w: 100 * u * dot(grad(w.old), grad(v)), nthreads=2)
    u, load = basis.zeros(), unit.assemble(basis)
    while True:
        old = basis.interpolate(u)
        secant = conduction.assemble(basis, k=1 + 100 * old)
        residual = (load - secant @ u)[free]
        if np.linalg.norm(residual) < 1e-8 * np.linalg.norm(load):
            return u.max()
        jacobian = (secant + transport.assemble(basis, old=old))[free][:, free]
        cycle = build_amg_preconditioner(secant[free][:, free], classical=True)
        u[free] += sparse.bicgstab(jacobian, residual, rtol=1e-4, M=cycle)[0]


def measure_sampling(samples, solve):
    start = time.perf_counter()
    values = [solve((i + 0.5) / int(samples)) for i in range(int(samples))]
    return np.mean(values), time.perf_counter() - start


def sample_coated_plate(cells, samples, thickness, conductivity):
    """A coated plate, cooled more strongly at one end, for values of a fraction from 0 to 1."""
    n = int(cells)

    def solve(fraction):
        t = thickness(fraction)
        x = np.append(np.linspace(0, t, n // 5 + 1), np.linspace(t, t + 1, n - n // 5 + 1)[1:])
        mesh = skfem.MeshTri.init_tensor(x, np.linspace(0, 1, n + 1))
        basis = build_centroid_basis(mesh)
        k = np.where(basis.global_coordinates()[0] < t, conductivity(fraction), 1.0)
        matrix, load = conduction.assemble(basis, k=k), basis.zeros()
        for at, h, ambient in ((0, lambda y: 10 + 0 * y, 1), (t + 1, lambda y: 1 + 9 * y, 0)):
            facets = mesh.facets_satisfying(lambda p, at=at: abs(p[0] - at) < 1e-9, True)
            side = skfem.FacetBasis(mesh, mesh.elem(), facets=facets, intorder=3)
            robin = skfem.BilinearForm(lambda u, v, w, h=h: h(w.x[1]) * u * v).assemble(side)
            matrix, load = matrix + robin, load + robin @ np.full(load.size, ambient)
        return factorize_matrix(matrix)(load)[mesh.p[0] > t - 1e-9].max()

    return measure_sampling(samples, solve)


CASES = {
    "grid": lambda cells: (solve_poisson(build_square_mesh(cells), classical=True), 0),
    "file": lambda path: (solve_mesh_file(path), 0),
    "transient": lambda cells: (solve_transient(cells), 0),
    "nonlinear": lambda cells: (solve_nonlinear(cells), 0),
    "thickness": lambda n, m: sample_coated_plate(n, m, lambda f: 0.05 + 0.15 * f, lambda f: 0.1),
    "conductivity": lambda n, m: sample_coated_plate(
        n, m, lambda f: 0.1, lambda f: 0.05 + 0.15 * f
    ),
}

if __name__ == "__main__":
    answer, sampling = CASES[sys.argv[1]](*sys.argv[2:])
    print(json.dumps({"answer": float(answer), "sampling_seconds": sampling}))
