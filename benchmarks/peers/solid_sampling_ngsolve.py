"""Repeated solves of a two-material cantilever in NGSolve, on two threads.

Usage: solid_sampling_ngsolve.py CELLS SAMPLES. The matrices and loads are assembled once and scaled
by hand, and the factorisation keeps its ordering. Prints the tip's deflection at unit inputs.
"""

import json
import sys
import time

import ngsolve as ng
import numpy as np
from fem_ngsolve import build_edges, build_structured_grid, make_mesh

POISSON_RATIO = 0.3


def compute_unit_stress(u):
    strain, ratio = ng.Sym(ng.Grad(u)), POISSON_RATIO
    return (strain + ratio / (1 - ratio) * ng.Trace(strain) * ng.Id(2)) / (1 + ratio)


def sample_cantilever(cells, samples):
    points, triangles, i = build_structured_grid(
        np.linspace(0, 4, 4 * cells + 1), np.linspace(0, 1, cells + 1)
    )
    is_skin = points[triangles].mean(axis=1)[:, 1] > 0.75
    sides = {"left": build_edges(i[0]), "right": build_edges(i[-1]), "top": build_edges(i[:, -1])}
    mesh = make_mesh(points, {"skin": triangles[is_skin], "core": triangles[~is_skin]}, sides)
    space = ng.VectorH1(mesh, order=2, dirichlet="left")
    (u, v), moduli = space.TnT(), [ng.Parameter(1), ng.Parameter(1)]
    energy = ng.InnerProduct(compute_unit_stress(u), ng.Grad(v))
    form = moduli[0] * energy * ng.dx("skin") + moduli[1] * energy * ng.dx("core")
    a, parts = ng.BilinearForm(form, symmetric=True), []
    for weights in ((1, 0), (0, 1), (1, 1)):
        moduli[0].Set(weights[0]), moduli[1].Set(weights[1])
        parts.append(a.Assemble().mat.AsVector().FV().NumPy().copy())
    entries = a.mat.AsVector().FV().NumPy()
    shear, pressure = (ng.LinearForm(-v[1] * ng.ds(s)).Assemble().vec for s in ("right", "top"))
    inverse = a.mat.Inverse(space.FreeDofs(), inverse="sparsecholesky")
    field, load = ng.GridFunction(space), shear.CreateVector()
    stress, tip, probe = compute_unit_stress(field), mesh(4, 0.5), mesh(1.01, 1)

    def solve(inputs):
        entries[:] = inputs[0] * parts[0] + inputs[1] * parts[1]
        inverse.Update()
        load.data = inputs[2] * shear + inputs[3] * pressure
        field.vec.data = inverse * load
        return field(tip)[1], inputs[0] * stress(probe)[0]

    start = time.perf_counter()
    for inputs in np.random.default_rng(1).uniform(0.5, 2, (samples, 4)).tolist():
        solve(inputs)
    return time.perf_counter() - start, solve([1.0] * 4)[0]


ng.SetNumThreads(2)
ng.ngsglobals.msg_level = 0
with ng.TaskManager():
    seconds, answer = sample_cantilever(*map(int, sys.argv[1:]))
print(json.dumps({"answer": answer, "sampling_seconds": seconds}))
