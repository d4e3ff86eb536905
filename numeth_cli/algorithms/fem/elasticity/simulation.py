"""The entry point of elasticity: set up a problem once, and solve it for any parameter values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.core.spaces import (
    FunctionSpace,
    StructuredFunctionSpace,
    UnstructuredFunctionSpace,
)
from numeth_cli.algorithms.fem.elasticity.functionals import (
    FUNCTIONAL_TYPES,
    ElasticOutput,
    QuantityFunctional,
)
from numeth_cli.algorithms.fem.elasticity.matrix_free_solver import MatrixFreeSolver
from numeth_cli.algorithms.fem.elasticity.problem import ElasticProblem
from numeth_cli.algorithms.fem.elasticity.rigid_motion import RigidMotions, label_parts
from numeth_cli.algorithms.fem.elasticity.solvers import AssembledSolver
from numeth_cli.algorithms.fem.elasticity.state import ElasticState
from numeth_cli.algorithms.fem.elasticity.stress import StressRecovery, list_material_conditions
from numeth_cli.algorithms.fem.elasticity.system import ElasticSystem
from numeth_cli.algorithms.fem.elasticity.temperature import build_interpolation_matrix
from numeth_cli.algorithms.fem.heat.error_estimator import ErrorEstimate
from numeth_cli.algorithms.fem.heat.simulation import Observer, Simulation, SimulationCase, Solution
from numeth_cli.algorithms.fem.heat.system import FieldState
from numeth_cli.algorithms.fem.heat.thin_features import check_dirichlet_resolved
from numeth_cli.algorithms.fem.mesh.grid import Grid
from numeth_cli.algorithms.fem.mesh.simplices import Mask, Mesh
from numeth_cli.algorithms.fem.solvers.selection import MatrixReuse, should_use_direct
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.errors import SpecError

_MAX_ESTIMATED_MODE_COUNT = 6  # the highest ones, which are the least resolved


class TemperatureSource(Protocol):
    @property
    def is_constant(self) -> bool: ...

    def solve_temperature(self, values: Mapping[str, float]) -> tuple[FunctionSpace, Vector]: ...

    def estimate_error(self) -> ErrorEstimate | None:
        """Return the error estimate of the last heat solution."""

    def get_affine_simulation(self) -> Simulation | None:
        """Return the heat simulation if it is steady and linear on a fixed mesh."""


@dataclass(frozen=True, eq=False)
class ElasticCase(SimulationCase):
    problem: ElasticProblem
    outputs: Mapping[str, ElasticOutput]
    is_static: bool = True  # False if only the modes are needed
    mode_count: int = 0
    heat: TemperatureSource | None = None
    removes_rigid_motion: bool = False

    def create_simulation(
        self,
        varying: frozenset[str] = frozenset(),
        movable: Mask | None = None,
        *,
        is_repeated: bool = False,
    ) -> ElasticSimulation:
        return ElasticSimulation(self, varying, movable, is_repeated=is_repeated)


class ElasticSimulation(Simulation):
    case: ElasticCase
    system: ElasticSystem
    solver: AssembledSolver

    def __init__(
        self, case: ElasticCase, varying: frozenset[str], movable: Mask | None, *, is_repeated: bool
    ) -> None:
        self.case, problem, self._backward_error = case, case.problem, 0.0
        reuse: MatrixReuse = "ordering" if is_repeated else "none"
        method = "auto" if case.method == "direct" else case.method  # a large one is multifrontal
        direct = should_use_direct(problem.mesh, problem.degree, method, reuse, problem.mesh.dim)
        is_structured = isinstance(problem.mesh, Grid) and not direct
        space_type = StructuredFunctionSpace if is_structured else UnstructuredFunctionSpace
        space = space_type(
            problem.mesh, problem.degree, problem.gauss_points, axisymmetric=problem.axisymmetric
        )
        self.system = ElasticSystem(problem, space, varying, movable)
        self._part_labels = label_parts(problem.mesh)
        self._rigid_motions = self.system.space, RigidMotions(self.system, self._part_labels)
        if case.removes_rigid_motion and len(self.rigid_motions):
            self.system.pin_dofs(self.rigid_motions.select_pins())
        if case.is_static:
            self._require_supports()
        if case.mode_count > (
            free_count := self.system.dof_count - self.system.dirichlet_dofs.size
        ):
            raise SpecError(f"the mesh has only {free_count} free unknowns; refine it", "modes")
        self.solver = (
            AssembledSolver(self.system)
            if direct
            else MatrixFreeSolver(self.system, direct=case.method == "direct")
        )
        self._recovery: tuple[object, object, StressRecovery] | None = None
        self._interpolation: tuple[FunctionSpace, Mesh, csr_array] | None = None
        self.functionals = {
            name: FUNCTIONAL_TYPES[output.kind](output, self.system, self.get_recovery)
            for name, output in case.outputs.items()
        }

    @cached_property
    def has_varying_interfaces(self) -> bool:
        conditions = (c for m in self.case.problem.materials for c in list_material_conditions(m))
        return any(condition.names & self.system.varying for condition in conditions)

    def get_recovery(self) -> StressRecovery:
        space = self.system.space
        parameters = self.system.parameters if self.has_varying_interfaces else None
        if not (self._recovery and self._recovery[0] is space and self._recovery[1] is parameters):
            self._recovery = space, parameters, StressRecovery(self.system)
        return self._recovery[2]

    def _require_supports(self) -> None:
        if len(self.rigid_motions) != self.system.pinned_dofs.size:
            raise self.rigid_motions.create_error()

    @property
    def rigid_motions(self) -> RigidMotions:
        if self._rigid_motions[0] is not self.system.space:
            self._rigid_motions = self.system.space, RigidMotions(self.system, self._part_labels)
        return self._rigid_motions[1]

    def interpolate_temperature(self, source: FunctionSpace, u: Vector) -> Vector:
        space, cached = self.system.space, self._interpolation
        if not (cached and cached[0] is source and cached[1] is space.mesh):
            cached = source, space.mesh, build_interpolation_matrix(source, space)
        self._interpolation = cached
        return cached[2] @ u

    def run(
        self,
        rows: VariableValues | None = None,
        observe: Observer | None = None,
        phases: Sequence[Vector] | None = None,
    ) -> Solution:
        system, case = self.system, self.case
        if case.heat is not None:
            solved = case.heat.solve_temperature(system.parameters)
            system.temperature = self.interpolate_temperature(*solved)
            system.check_materials(system.temperature)
        for functional in self.functionals.values():
            functional.update({**system.parameters, **(rows or {})})
        frequencies, modes = self._solve_modal()
        zeros = np.zeros(system.dof_count)
        u, compute_reactions = self._solve_static() if case.is_static else (zeros, zeros.copy)
        state = ElasticState(
            u,
            system=system,
            get_recovery=self.get_recovery,
            compute_reactions=compute_reactions,
            is_static=case.is_static,
            frequencies=frequencies,
            modes=modes,
        )
        return Solution(state, self._evaluate_functionals(state), [], {})

    def _solve_modal(self) -> tuple[Vector, Matrix]:
        if not self.case.mode_count:
            return np.empty(0), np.empty((0, 0))
        rigid_motions = self.rigid_motions.build_vectors()
        eigenvalues, modes = self.solver.find_modes(self.case.mode_count, rigid_motions)
        return np.sqrt(eigenvalues) / (2 * np.pi), modes

    def _solve_static(self) -> tuple[Vector, Callable[[], Vector]]:
        """Return the displacement, and a function for the reactions."""
        system, solver = self.system, self.solver
        self._require_supports()
        check_dirichlet_resolved(system.problem, system.space, system.parameters)
        solver.update_stiffness()
        u, load = np.zeros(system.dof_count), system.assemble_load(0.0, None)
        if not self.rigid_motions.is_balanced(load):
            raise self.rigid_motions.create_error(is_unbalanced=True)
        u[system.dirichlet_dofs] = system.evaluate_dirichlet_values(0.0)
        b = (load - solver.multiply(u) if u.any() else load) * solver.is_free
        correction = solver.solve(b)
        self._backward_error = solver.check_solution(b, correction)
        u, multiply = u + correction, solver.multiply
        if solver.is_inexact(b, correction):
            u, multiply = solver.refine_solution(load, u), system.compute_internal_forces
        return self.rigid_motions.remove_from(u), lambda: multiply(u) - load

    def get_solver_statistics(self) -> dict[str, float]:
        return {"residual": self._backward_error} if self.case.is_static else {}

    def estimate_error(self, state: FieldState) -> ErrorEstimate | None:
        """Return the error of the static solution or, without one, of the worst mode."""
        assert isinstance(state, ElasticState)
        if self.case.is_static:
            return self.get_recovery().estimate_error(state.u, state.stress)
        modes, recovery = state.modes[-_MAX_ESTIMATED_MODE_COUNT:], self.get_recovery()
        estimates = (recovery.estimate_error(u, recovery.recover_stress(u)) for u in modes)
        return max(estimates, key=lambda estimate: estimate.relative)

    def find_singular_outputs(self, state: FieldState) -> dict[str, Vector]:
        assert isinstance(state, ElasticState)
        points = {
            name: functional.find_singular_point(state)
            for name, functional in self.functionals.items()
            if isinstance(functional, QuantityFunctional)
        }
        return {name: point for name, point in points.items() if point is not None}
