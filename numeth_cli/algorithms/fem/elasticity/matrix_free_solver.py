"""Static and modal solves of a large elastic system, which never assemble its stiffness matrix."""

from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from numeth_cli.algorithms.fem.core.assembly import BoundTerm
from numeth_cli.algorithms.fem.core.cell_groups import Moduli
from numeth_cli.algorithms.fem.core.matrix_free import IsotropicOperator
from numeth_cli.algorithms.fem.elasticity.problem import Modulus
from numeth_cli.algorithms.fem.elasticity.solvers import AssembledSolver
from numeth_cli.algorithms.fem.elasticity.system import ElasticSystem
from numeth_cli.algorithms.fem.solvers.eigenvalues import find_lowest_modes
from numeth_cli.algorithms.fem.solvers.vector_multigrid import TOLERANCE, VectorMultigridSolver
from numeth_cli.arrays import Matrix, Vector


class MatrixFreeSolver(AssembledSolver):
    def __init__(self, system: ElasticSystem, *, direct: bool) -> None:
        super().__init__(system)
        self._is_direct = direct
        self._arrays: list[Any] = []  # the moduli of the current preconditioner

    def update_stiffness(self) -> None:
        system, parts = self.system, []
        for block, moduli in system.iter_moduli():
            shear, excess = moduli[Modulus.SHEAR], moduli.get(Modulus.MEAN_BULK)
            lame_lambda = moduli[Modulus.BULK] - 2 * shear / system.problem.normal_count
            has_excess = excess is not None and excess.any()
            parts.append((block, Moduli(lame_lambda, shear, excess if has_excess else None)))
        arrays: list[Any] = list(chain.from_iterable(moduli for _, moduli in parts))
        if (
            self._arrays
            and system.space is self.space
            and all(map(np.array_equal, arrays, self._arrays, strict=True))
        ):
            return
        self._arrays, self.space = [], system.space
        self._stiffness = IsotropicOperator(system.space, parts)
        is_fixed = ~self.is_free.reshape(self._stiffness.shape)
        self._solver = VectorMultigridSolver(self._stiffness, is_fixed, direct=self._is_direct)
        self._arrays = arrays

    def set_matrix(self, entries: Vector) -> None:
        """Prepare for `entries`, which must be the stiffness at the current parameters."""
        self.update_stiffness()

    def solve(self, b: Vector, tolerance: float = TOLERANCE, u: Vector | None = None) -> Vector:
        x = self._solver.solve(self.system.get_displacement(b), tolerance)
        self._collect_statistics()
        return x.ravel()

    def multiply(self, u: Vector) -> Vector:
        return self._stiffness.multiply(self.system.get_displacement(u)).ravel()

    def check_solution(self, b: Vector, x: Vector) -> float:
        return self._solver.backward_error

    def find_modes(self, count: int, rigid_motions: Matrix) -> tuple[Vector, Matrix]:
        self.update_stiffness()
        system, space = self.system, self.system.space
        entries, values = np.zeros(space.pattern.size), system.get_variables(0.0)
        for term in (term for term in system.problem.terms if term.role == "mass"):
            BoundTerm.from_term(term, space).assemble_into(
                entries, space, values, system.temperature
            )
        mass = csr_array(space.pattern.build_matrix(entries))
        modes = find_lowest_modes(self._solver, mass, self.is_free, rigid_motions, count)
        self._collect_statistics()
        return modes

    def _collect_statistics(self) -> None:
        self.name = self._solver.name
        self.iterations, self._solver.iterations = self.iterations + self._solver.iterations, 0
