"""The finite-element benchmarks in NGSolve, on two threads.

Usage: fem_ngsolve.py CASE ARGUMENT [SAMPLES]. Prints the answer and the seconds spent sampling.
"""

import json
import sys
import time

import netgen.meshing
import ngsolve as ng
import numpy as np
from ngsolve import ds, dx, grad, x, y


def make_mesh(points, regions, boundaries=None):
    dim = points.shape[1]
    mesh = netgen.meshing.Mesh(dim=dim)
    mesh.AddPoints(np.pad(points, ((0, 0), (0, 3 - dim))))
    for level, groups in ((dim, regions), (dim - 1, boundaries or {})):
        for name, cells in groups.items():
            data = np.ascontiguousarray(cells, dtype=np.int32)
            mesh.AddElements(dim=level, index=mesh.AddRegion(name, dim=level), data=data, base=0)
    return ng.Mesh(mesh)


def build_structured_grid(xs, ys):
    """Points, triangles and the grid of node numbers."""
    i = np.arange(xs.size * ys.size).reshape(xs.size, ys.size)
    corners = [i[:-1, :-1], i[1:, :-1], i[1:, 1:], i[:-1, :-1], i[1:, 1:], i[:-1, 1:]]
    points = np.stack(np.meshgrid(xs, ys, indexing="ij"), axis=-1).reshape(-1, 2)
    return points, np.stack(corners, axis=-1).reshape(-1, 3), i


def build_edges(*lines):
    return np.vstack([np.column_stack([line[:-1], line[1:]]) for line in lines])


def build_dirichlet_space(cells):
    points, triangles, i = build_structured_grid(*[np.linspace(0, 1, int(cells) + 1)] * 2)
    mesh = make_mesh(
        points, {"body": triangles}, {"wall": build_edges(i[0], i[-1], i[:, 0], i[:, -1])}
    )
    return ng.H1(mesh, order=1, dirichlet="wall")


def get_field_maximum(field):
    return field.vec.FV().NumPy().max()


def solve_mesh_file(path):
    import meshio

    source = meshio.read(path, "gmsh")
    cells = source.cells[0].data
    dim = cells.shape[1] - 1
    points = source.points[:, :dim]
    is_on = [(abs(points[:, axis] - end) < 1e-9)[cells] for axis in range(dim) for end in (0, 1)]
    sides = [cells[on.sum(1) == dim][on[on.sum(1) == dim]].reshape(-1, dim) for on in is_on]
    mesh = make_mesh(points, {"body": cells}, {"wall": np.vstack(sides)})
    return solve_poisson(ng.H1(mesh, dirichlet="wall"))


def solve_poisson(space):
    u, v = space.TnT()
    a = ng.BilinearForm((1 + x * y).Compile() * grad(u) * grad(v) * dx, symmetric=True)
    jacobi = ng.Preconditioner(a, "local") if space.mesh.dim == 3 else None
    a.Assemble()
    if jacobi:
        inverse = ng.CGSolver(a.mat, jacobi.mat, tol=1e-10, maxiter=5000, printrates=False)
    else:
        inverse = a.mat.Inverse(space.FreeDofs(), inverse="sparsecholesky")
    field = ng.GridFunction(space)
    field.vec.data = inverse * ng.LinearForm(v * dx).Assemble().vec
    return get_field_maximum(field)


def solve_transient(cells, steps=100, end=0.1):
    """TR-BDF2, with one factorisation."""
    space = build_dirichlet_space(cells)
    (u, v), d, dt = space.TnT(), 1 - 0.5**0.5, end / steps
    stiffness = ng.BilinearForm((1 + x * y) * grad(u) * grad(v) * dx).Assemble().mat
    capacity, load = (
        ng.BilinearForm(u * v * dx).Assemble().mat,
        ng.LinearForm(v * dx).Assemble().vec,
    )
    system_matrix = capacity.CreateMatrix()
    system_matrix.AsVector().data = capacity.AsVector() + d * dt * stiffness.AsVector()
    inverse = system_matrix.Inverse(space.FreeDofs(), inverse="sparsecholesky")
    field = ng.GridFunction(space)
    state, stage_state, b = field.vec, load.CreateVector(), load.CreateVector()
    for t in np.arange(steps) * dt:
        source = (2 + np.sin(100 * (t + np.array([0, 2 * d, 1]) * dt))).tolist()
        b.data = capacity * state - d * dt * stiffness * state + d * dt * sum(source[:2]) * load
        stage_state.data = inverse * b
        stage_state.data = (1 - d) / (2 * d) * stage_state + (1 - (1 - d) / (2 * d)) * state
        b.data = capacity * stage_state + d * dt * source[2] * load
        state.data = inverse * b
    return get_field_maximum(field)


def solve_nonlinear(cells):
    """Newton's method for a conductivity of 1 + 100 u, with one factorisation's ordering."""
    space = build_dirichlet_space(cells)
    (u, v), field = space.TnT(), ng.GridFunction(space)
    secant = ng.BilinearForm((1 + 100 * field) * grad(u) * grad(v) * dx)
    jacobian = ng.BilinearForm(((1 + 100 * field) * grad(u) + 100 * u * grad(field)) * grad(v) * dx)
    load, inverse = ng.LinearForm(v * dx).Assemble().vec, None
    free, residual = ng.Projector(space.FreeDofs(), True), load.CreateVector()
    while True:
        secant.Assemble()
        residual.data = free * (load - secant.mat * field.vec)
        if ng.Norm(residual) < 1e-8 * ng.Norm(load):
            return get_field_maximum(field)
        jacobian.Assemble()
        # The first factorisation preconditions every step: that is faster than refactorising.
        inverse = inverse or secant.mat.Inverse(space.FreeDofs(), inverse="sparsecholesky")
        step = ng.solvers.GMRes(jacobian.mat, residual, inverse, reltol=1e-4, printrates=False)
        field.vec.data += step


def measure_sampling(samples, solve):
    start = time.perf_counter()
    values = [solve((i + 0.5) / int(samples)) for i in range(int(samples))]
    return np.mean(values), time.perf_counter() - start


def sample_coated_plate(cells, samples, thickness, conductivity):
    """A coated plate. Its matrices are assembled once and scaled by hand for each sample."""
    n = int(cells)
    xs = np.append(np.linspace(0, 1, n // 5 + 1), np.linspace(1, 2, n - n // 5 + 1)[1:])
    points, triangles, i = build_structured_grid(xs, np.linspace(0, 1, n + 1))
    is_coat = points[triangles].mean(axis=1)[:, 0] < 1
    regions = {"coat": triangles[is_coat], "metal": triangles[~is_coat]}
    space = ng.H1(
        make_mesh(points, regions, {"hot": build_edges(i[0]), "cold": build_edges(i[-1])})
    )
    (u, v), (across, along) = space.TnT(), (ng.Parameter(0), ng.Parameter(0))
    form = (across * grad(u)[0] * grad(v)[0] + along * grad(u)[1] * grad(v)[1]) * dx("coat")
    form += grad(u) * grad(v) * dx("metal") + 10 * u * v * ds("hot")
    a = ng.BilinearForm(form + (1 + 9 * y) * u * v * ds("cold", bonus_intorder=1), symmetric=True)
    parts = []
    for weights in ((0, 0), (1, 0), (0, 1)):
        across.Set(weights[0]), along.Set(weights[1])
        parts.append(a.Assemble().mat.AsVector().FV().NumPy().copy())
    entries = a.mat.AsVector().FV().NumPy()
    load, field = ng.LinearForm(10 * v * ds("hot")).Assemble().vec, ng.GridFunction(space)
    inverse, is_metal = a.mat.Inverse(inverse="sparsecholesky"), points[:, 0] > 1 - 1e-9

    def solve(fraction):
        t, k = thickness(fraction), conductivity(fraction)
        entries[:] = parts[0] + k / t * (parts[1] - parts[0]) + k * t * (parts[2] - parts[0])
        inverse.Update()
        field.vec.data = inverse * load
        return field.vec.FV().NumPy()[is_metal].max()

    return measure_sampling(samples, solve)


CASES = {
    "grid": lambda cells: (solve_poisson(build_dirichlet_space(cells)), 0),
    "file": lambda path: (solve_mesh_file(path), 0),
    "transient": lambda cells: (solve_transient(cells), 0),
    "nonlinear": lambda cells: (solve_nonlinear(cells), 0),
    "thickness": lambda n, m: sample_coated_plate(n, m, lambda f: 0.05 + 0.15 * f, lambda f: 0.1),
    "conductivity": lambda n, m: sample_coated_plate(
        n, m, lambda f: 0.1, lambda f: 0.05 + 0.15 * f
    ),
}

if __name__ == "__main__":
    ng.SetNumThreads(2)
    ng.ngsglobals.msg_level = 0
    with ng.TaskManager():
        answer, sampling = CASES[sys.argv[1]](*sys.argv[2:])
    print(json.dumps({"answer": float(answer), "sampling_seconds": sampling}))
