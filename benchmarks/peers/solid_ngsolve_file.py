"""The part of solid_part.py in NGSolve, on two threads. Usage: solid_ngsolve_file.py FILE

Conjugate gradients, with Gauss-Seidel sweeps around a Cholesky solve on the vertex unknowns.
"""

import json
import sys

import meshio
import ngsolve as ng
from fem_ngsolve import make_mesh

SHEAR_MODULUS, LAME_LAMBDA = 210e9 / 2.6, 210e9 * 0.3 / (1.3 * 0.4)


class TwoLevelPreconditioner(ng.BaseMatrix):
    def __init__(self, space, matrix):
        super().__init__()
        coarse = ng.BitArray(space.ndof)
        coarse.Clear()
        for start in (space.Range(axis).start for axis in range(3)):
            coarse[start : start + space.mesh.nv] = True
        self.matrix, self.smoother = matrix, matrix.CreateSmoother(space.FreeDofs())
        self.inverse = matrix.Inverse(coarse & space.FreeDofs(), inverse="sparsecholesky")

    def Shape(self):
        return self.matrix.shape

    def CreateVector(self, is_column):
        return self.matrix.CreateVector(is_column)

    def Mult(self, b, x):
        x[:] = 0
        self.smoother.Smooth(x, b)
        x.data += self.inverse * (b - self.matrix * x).Evaluate()
        self.smoother.SmoothBack(x, b)


ng.SetNumThreads(2)
ng.ngsglobals.msg_level = 0
source = meshio.read(sys.argv[1], "gmsh")
cells = source.cells[0].data
is_on_root = source.points[cells, 0] < 1e-9
has_face = is_on_root.sum(axis=1) == 3
with ng.TaskManager():
    root = cells[has_face][is_on_root[has_face]].reshape(-1, 3)
    mesh = make_mesh(source.points, {"body": cells}, {"root": root})
    space = ng.VectorH1(mesh, order=2, dirichlet="root")
    u, v = space.TnT()
    strains = ng.InnerProduct(ng.Sym(ng.Grad(u)), ng.Sym(ng.Grad(v)))
    form = 2 * SHEAR_MODULUS * strains + LAME_LAMBDA * ng.div(u) * ng.div(v)
    matrix = ng.BilinearForm(form.Compile() * ng.dx, symmetric=True).Assemble().mat
    preconditioner = TwoLevelPreconditioner(space, matrix)
    solver = ng.CGSolver(matrix, preconditioner, tol=1e-9, maxiter=1000, printrates=False)
    field = ng.GridFunction(space)
    field.vec.data = solver * ng.LinearForm(-78500 * v[1] * ng.dx).Assemble().vec
print(json.dumps({"answer": field(mesh(4, 0, 0))[1]}))
