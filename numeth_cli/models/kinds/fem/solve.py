"""One solve of a spec at its own parameters, with discretisation-error estimates and warnings."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from numeth_cli.algorithms.fem.core.spaces import UnstructuredFunctionSpace
from numeth_cli.algorithms.fem.elasticity.functionals import QuantityFunctional
from numeth_cli.algorithms.fem.heat.adaptivity import solve_adaptively
from numeth_cli.algorithms.fem.heat.error_estimator import ErrorEstimate
from numeth_cli.algorithms.fem.heat.simulation import Observer, Simulation, SimulationCase, Solution
from numeth_cli.algorithms.fem.heat.step_error import estimate_step_errors
from numeth_cli.algorithms.fem.heat.system import FieldState
from numeth_cli.algorithms.fem.mesh.simplices import describe_point
from numeth_cli.algorithms.fem.solvers.selection import check_mesh_memory, estimate_dof_count
from numeth_cli.arrays import Array, Vector
from numeth_cli.errors import RunError, SpecError
from numeth_cli.models.kinds.fem.spec.binding import CaseBuilder
from numeth_cli.models.kinds.fem.spec.meshers import Mesher, WarningCallback
from numeth_cli.models.kinds.fem.spec.solve import AdaptSpec, SolveSpec

_MESH_ERROR_WARNING_THRESHOLD = 0.25  # relative error in the energy norm
_STEP_ERROR_WARNING_THRESHOLD = 0.02  # relative to an output's range over time
_MIN_AMPLIFICATION = 2.5  # of a normal stress's error; that of a Poisson's ratio of 0.375
_STRESS_ERROR_WARNING_THRESHOLD = 0.05  # relative
_ROUND_OFF = 1e-10  # relative to an output's magnitude
# The sizes up to which errors are estimated by default.
_MAX_ESTIMATED_CELL_COUNT, _MAX_ESTIMATED_SOLID_CELL_COUNT = 100_000, 20_000
_MAX_ESTIMATED_WORK = 3e6  # nodes times steps
_STEP_OVERHEAD = 1000  # the fixed cost of a time step, in nodes


@dataclass(frozen=True)
class SolvePlan:
    builder: CaseBuilder
    case: SimulationCase

    @classmethod
    def from_spec(
        cls, spec: SolveSpec, warn: WarningCallback, mesher: Mesher | None = None
    ) -> Self:
        builder = CaseBuilder(spec, warn, mesher=mesher)
        plan = cls(builder, builder.build_initial_case(warn))
        if spec.is_elastic:
            _ = plan.simulation  # which refuses rigid motion and invalid properties
        return plan

    @cached_property
    def simulation(self) -> Simulation:
        return self.case.create_simulation()


@dataclass(frozen=True)
class SolveResult:
    simulation: Simulation
    solution: Solution
    estimate: ErrorEstimate | None
    step_errors: dict[str, Array] = field(default_factory=dict)  # by output, if estimated
    passes: list[dict[str, Any]] = field(default_factory=list)  # of adaptive refinement
    singular_points: dict[str, Vector] = field(default_factory=dict)  # by output
    heat_estimate: ErrorEstimate | None = None  # of the solution that gave the temperature


def validate_adapt_spec(spec: AdaptSpec, case: SimulationCase) -> None:
    mesh, degree, key = case.problem.mesh, case.problem.degree, "adapt.max_dofs"
    if mesh.dim == 3:
        raise SpecError("works in one and two dimensions; use mesh.refine or grading", "adapt")
    cell_count = spec.max_dofs / estimate_dof_count(1, mesh.dim, degree)
    check_mesh_memory(cell_count, mesh.dim, degree, is_grid=False, key=key)
    count = UnstructuredFunctionSpace(mesh, degree).dof_count * case.problem.component_count
    if count > spec.max_dofs:
        message = f"the first mesh already has {count} unknowns, over {spec.max_dofs}; coarsen it"
        raise SpecError(message, key)


def solve_plan(
    plan: SolvePlan, warn: WarningCallback, observe: Observer | None = None
) -> SolveResult:
    """Solve, and `warn` of large mesh or time-step errors. `observe` receives each time step."""
    spec = plan.builder.spec
    if spec.adapt:
        result = _solve_with_refinement(plan, spec.adapt)
    else:
        simulation = plan.simulation
        solution = simulation.run(observe=observe)
        estimate = estimate_mesh_error(spec, simulation, solution.state)
        result = SolveResult(simulation, solution, estimate)
    if result.estimate and result.estimate.relative > _MESH_ERROR_WARNING_THRESHOLD:
        warn("the mesh is coarse for this problem; check the outputs with fem converge")
    elif result.estimate:
        _check_normal_stresses(result.simulation, result.estimate, warn)
    if plan.builder.heat and result.estimate and (heat := plan.builder.heat.estimate_error()):
        result = replace(result, heat_estimate=heat)
        if heat.relative > _MESH_ERROR_WARNING_THRESHOLD:
            warn("the heat spec's mesh is coarse; check the outputs with fem converge")
    result.singular_points.update(result.simulation.find_singular_outputs(result.solution.state))
    for name, point in result.singular_points.items():
        warn(describe_singular_output(name, point))
    if spec.time and spec.outputs:
        result.step_errors.update(_check_step_errors(spec, result, warn))
    return result


def _check_normal_stresses(
    simulation: Simulation, estimate: ErrorEstimate, warn: WarningCallback
) -> None:
    for name, functional in simulation.functionals.items():
        if isinstance(functional, QuantityFunctional):
            factor = functional.compute_error_amplification()
            error = factor * estimate.relative
            if factor > _MIN_AMPLIFICATION and error > _STRESS_ERROR_WARNING_THRESHOLD:
                warn(
                    f"{name} may be off by about {error:.0%}, as a high poisson_ratio amplifies "
                    "the mesh's error in normal stresses; refine the mesh, or use fem converge"
                )


def describe_singular_output(name: str, point: Vector) -> str:
    return (
        f"{name} is read at a stress singularity at {describe_point(point)}, so it does not "
        "converge: it grows as the mesh is refined. Round the corner, read the stress in a region "
        "away from it, or use a mean or a force"
    )


def estimate_mesh_error(
    spec: SolveSpec, simulation: Simulation, state: FieldState
) -> ErrorEstimate | None:
    """Return the a posteriori error estimate, or None if `spec.estimate_error` disables it."""
    mesh = simulation.system.space.mesh
    is_3d_solid = spec.is_elastic and mesh.dim == 3
    is_small = mesh.n_cells <= (
        _MAX_ESTIMATED_SOLID_CELL_COUNT if is_3d_solid else _MAX_ESTIMATED_CELL_COUNT
    )
    is_enabled = is_small if spec.estimate_error is None else spec.estimate_error
    return simulation.estimate_error(state) if is_enabled else None


def _solve_with_refinement(plan: SolvePlan, spec: AdaptSpec) -> SolveResult:
    passes, tolerance = [], spec.tolerance or 0.0
    for step in solve_adaptively(plan.case, plan.builder.build_case, spec.max_dofs, tolerance):
        dofs, error = step.simulation.system.dof_count, step.estimate.relative
        passes.append({"dofs": dofs, "error_estimate": error, "outputs": step.solution.outputs})
    return SolveResult(step.simulation, step.solution, step.estimate, passes=passes)


def _check_step_errors(
    spec: SolveSpec, result: SolveResult, warn: WarningCallback
) -> dict[str, Array]:
    """Return each output's time-step error, or nothing if it is not estimated."""
    simulation, solution = result.simulation, result.solution
    work = (simulation.system.space.dof_count + _STEP_OVERHEAD) * (solution.times.size - 1)
    if not (work <= _MAX_ESTIMATED_WORK if spec.estimate_error is None else spec.estimate_error):
        return {}
    try:
        errors = estimate_step_errors(simulation, solution)
    except RunError:
        warn("a solve with another time.step fails; check the outputs with fem converge")
        return {}
    for name, error in errors.items():
        span = np.nanmax(solution.histories[name]) - np.nanmin(solution.histories[name])
        noise = _ROUND_OFF * simulation.functionals[name].compute_magnitude(solution.state)
        if error.max() > _STEP_ERROR_WARNING_THRESHOLD * span + noise:
            warn(f"the time step's error in {name} is about {error.max():.2g}; shorten it")
    return errors
