"""The heat solver's entry point: set up a problem once, and solve it for any parameter values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues, evaluate_at_points
from numeth_cli.algorithms.fem.core.spaces import StructuredFunctionSpace, UnstructuredFunctionSpace
from numeth_cli.algorithms.fem.heat.cutoff import MaximumPrincipleLimiter
from numeth_cli.algorithms.fem.heat.error_estimator import ErrorEstimate, estimate_error
from numeth_cli.algorithms.fem.heat.functionals import OutputDefinition, create_functional
from numeth_cli.algorithms.fem.heat.implicit_solver import EPSILON, NewtonOptions, StageSolver
from numeth_cli.algorithms.fem.heat.initial_values import compute_initial_values
from numeth_cli.algorithms.fem.heat.iterative_refinement import (
    attach_boundary_fluxes,
    refine_solution,
)
from numeth_cli.algorithms.fem.heat.problem import HeatProblem
from numeth_cli.algorithms.fem.heat.pulses import resolve_pulses, split_phases
from numeth_cli.algorithms.fem.heat.schedule import (
    TimeSchedule,
    concatenate_phases,
    evaluate_from_history,
    evaluate_output_times,
)
from numeth_cli.algorithms.fem.heat.system import DiscreteSystem, FieldState
from numeth_cli.algorithms.fem.heat.thin_features import check_dirichlet_resolved
from numeth_cli.algorithms.fem.heat.time_stepping import StepTolerance, TimeStepper
from numeth_cli.algorithms.fem.mesh.grid import Grid
from numeth_cli.algorithms.fem.mesh.simplices import Mask
from numeth_cli.algorithms.fem.solvers.linear import DirectSolver, LinearSolver, MultigridSolver
from numeth_cli.algorithms.fem.solvers.selection import MatrixReuse, SolverMethod, should_use_direct
from numeth_cli.arrays import Array, Matrix, Vector
from numeth_cli.formula import Formula

_ROUND_OFF_TOLERANCE = 1e-9  # relative rounding error above which a solution is refined
_NODAL_KINDS = ("point", "min", "max")
_BOUNDED_KINDS = (*_NODAL_KINDS, "mean")
_MAX_RUNS = 4  # of a transient, until the range of u that scales its tolerance converges


@dataclass(frozen=True, eq=False)
class SimulationCase:
    """A heat problem with its outputs and solver options."""

    problem: HeatProblem
    outputs: Mapping[str, OutputDefinition]
    schedule: TimeSchedule | None
    newton: NewtonOptions
    initial_guess: Formula | None  # for Newton's method; by default, the mean Dirichlet value
    method: SolverMethod

    def create_simulation(
        self,
        varying: frozenset[str] = frozenset(),
        movable: Mask | None = None,
        *,
        is_repeated: bool = False,
    ) -> Simulation:
        """`varying` names the parameters, and `movable` masks the vertices, that can change."""
        return Simulation(self, varying, movable, is_repeated=is_repeated)


@dataclass(frozen=True)
class Solution:
    state: FieldState
    outputs: dict[str, Array]
    phases: Sequence[Vector]  # step times between consecutive switches; empty if steady
    histories: dict[str, Array]  # each output at each time

    @property
    def times(self) -> Vector:
        return concatenate_phases(self.phases) if self.phases else np.empty(0)


Observer = Callable[[FieldState], None]  # receives each step; a repeated run starts again at t = 0


class Simulation:
    def __init__(
        self,
        case: SimulationCase,
        varying: frozenset[str] = frozenset(),
        movable: Mask | None = None,
        *,
        is_repeated: bool = False,
    ) -> None:
        self.case, problem = case, case.problem
        mesh, degree = problem.mesh, problem.degree
        reuse = _classify_matrix_reuse(case, is_repeated=is_repeated)
        direct = should_use_direct(mesh, degree, case.method, reuse)
        is_structured = isinstance(mesh, Grid) and not direct
        space_type = StructuredFunctionSpace if is_structured else UnstructuredFunctionSpace
        space = space_type(mesh, degree, problem.gauss_points, axisymmetric=problem.axisymmetric)
        self.system = DiscreteSystem(problem, space, varying, movable)
        self.solver: LinearSolver = (
            DirectSolver(space, self.system.dirichlet_dofs)
            if direct and isinstance(space, UnstructuredFunctionSpace)
            else MultigridSolver(space, self.system.dirichlet_dofs)
        )
        self.stage_solver = StageSolver(self.system, self.solver, case.newton)
        self.functionals = {k: create_functional(v, self.system) for k, v in case.outputs.items()}
        self._inflows = [name for name, output in case.outputs.items() if output.kind == "inflow"]

    def run(
        self,
        rows: VariableValues | None = None,
        observe: Observer | None = None,
        phases: Sequence[Vector] | None = None,
    ) -> Solution:
        """Return the solution. `rows` are data columns for the outputs' positions and times.

        `phases` prescribes the time steps, which are otherwise chosen by error control.
        """
        system, schedule = self.system, self.case.schedule
        values = {**system.parameters, **(rows or {})}
        for functional in self.functionals.values():
            functional.update(values)
        if schedule is None:
            check_dirichlet_resolved(system.problem, system.space, system.parameters)
            return self._solve_steady()

        end = schedule.evaluate_time_span(system.parameters)[0]
        times = {k: evaluate_output_times(v, values, end) for k, v in self.case.outputs.items()}
        initial = compute_initial_values(system, schedule.initial)
        system.check_materials(initial)
        tolerance = None if phases else StepTolerance(self.stage_solver, initial)
        phases = phases or resolve_pulses(schedule.build_phases(system.parameters), system)
        check_dirichlet_resolved(system.problem, system.space, system.parameters, phases)
        self.stage_solver.last_time = phases[-1][-1]
        for _ in range(_MAX_RUNS):
            solution, bounds = self._run_transient(schedule, initial, phases, tolerance, observe)
            if tolerance is None or tolerance.calibrate_and_check():
                break
        outputs = {
            name: _evaluate_output(output, solution.histories[name], solution, bounds, times[name])
            for name, output in self.case.outputs.items()
        }
        return replace(solution, outputs=outputs)

    def estimate_error(self, state: FieldState) -> ErrorEstimate | None:
        return estimate_error(self.system, state)

    def find_singular_outputs(self, state: FieldState) -> dict[str, Vector]:
        """Return the outputs that are known to have no limit, each with its singular point."""
        return {}

    def get_solver_statistics(self) -> dict[str, float]:
        stages = self.stage_solver
        return {"newton_iterations": stages.newton_iterations, "residual": stages.backward_error}

    def _run_transient(
        self,
        schedule: TimeSchedule,
        initial: Vector,
        phases: Sequence[Vector],
        tolerance: StepTolerance | None,
        observe: Observer | None,
    ) -> tuple[Solution, Matrix]:
        """Return the histories, and the maximum-principle bounds with shape (step, 2)."""
        end = phases[-1][-1]
        limiter = MaximumPrincipleLimiter(self.system, schedule.initial, FieldState(initial), end)
        self.system.u_range = None
        switches = {phase[-1] for phase in phases}
        records: dict[str, list[Array]] = {name: [] for name in self.functionals}
        times, bounds = [], []
        stepper = TimeStepper(self.stage_solver, schedule.scheme, tolerance, limiter)
        for step in stepper.integrate_in_time(initial, phases):
            state = limiter.clip_state(step.state) if step.state.t else step.state
            evaluate = self._evaluate_with_refinement if state.t else self._evaluate_functionals
            for name, value in evaluate(step.state).items():
                functional = self.functionals[name]
                is_clipped = state is not step.state and functional.output.kind in _NODAL_KINDS
                records[name].append(functional.evaluate(state) if is_clipped else value)
            times.append(state.t)
            bounds.append(limiter.get_pointwise_bounds())
            if state.t in switches:
                limiter.start_phase()
            if tolerance is not None:
                tolerance.record_step(step)
            if observe is not None:
                observe(state)
        histories = {name: np.array(record) for name, record in records.items()}
        low, high = np.array(bounds).T
        for name, history in histories.items():
            if self.functionals[name].output.kind in _BOUNDED_KINDS:
                histories[name] = np.clip(history.T, low, high).T
        solution = Solution(state, {}, split_phases(np.array(times), phases), histories)
        return solution, np.array(bounds)

    def _solve_steady(self) -> Solution:
        system, state = self.system, self.stage_solver.solve_steady(self._build_initial_guess())
        if system.problem.is_nonlinear:
            system.check_materials(state.u)
            return Solution(state, self._evaluate_with_refinement(state), [], {})
        outputs = self._evaluate_functionals(state)
        is_inexact = self.stage_solver.round_off > _ROUND_OFF_TOLERANCE
        if is_inexact or self._has_inflow_cancellation(state, outputs):
            state = refine_solution(system, self.solver, state.u)
            outputs = self._evaluate_functionals(state)
        return Solution(state, outputs, [], {})

    def _evaluate_functionals(self, state: FieldState) -> dict[str, Array]:
        return {name: functional.evaluate(state) for name, functional in self.functionals.items()}

    def _evaluate_with_refinement(self, state: FieldState) -> dict[str, Array]:
        """Evaluate the outputs, refining inflows that cancel under a large Robin coefficient."""
        outputs = self._evaluate_functionals(state)
        is_at_risk = self._inflows and self.stage_solver.is_exchange_dominated(state)
        if is_at_risk and self._has_inflow_cancellation(state, outputs):
            state = attach_boundary_fluxes(self.system, self.solver, state)
            return self._evaluate_functionals(state)
        return outputs

    def _has_inflow_cancellation(self, state: FieldState, outputs: Mapping[str, Array]) -> bool:
        return any(
            EPSILON * self.functionals[name].compute_magnitude(state)
            > _ROUND_OFF_TOLERANCE * abs(outputs[name])
            for name in self._inflows
        )

    def _build_initial_guess(self) -> Vector:
        system, guess = self.system, self.case.initial_guess
        if not system.problem.is_nonlinear:
            return np.zeros(system.space.dof_count)
        if guess is None:
            return np.full(system.space.dof_count, system.evaluate_dirichlet_values(0.0).mean())
        key = ("nonlinear", "initial")
        return evaluate_at_points(guess, system.space.nodes, system.get_variables(0.0), key).copy()


def _evaluate_output(
    output: OutputDefinition, history: Array, solution: Solution, bounds: Matrix, times: Array
) -> Array:
    """Interpolate an output in time, within the maximum-principle bounds."""
    value = evaluate_from_history(output, history, solution.phases, times)
    if output.time and output.kind in _BOUNDED_KINDS:
        step_bounds = bounds[np.searchsorted(solution.times[:-1], times)]
        return np.asarray(np.clip(value, step_bounds[..., 0], step_bounds[..., 1]))
    return value


def _classify_matrix_reuse(case: SimulationCase, *, is_repeated: bool) -> MatrixReuse:
    terms = [term for term in case.problem.terms if term.role != "load"]
    if case.problem.is_nonlinear or any("t" in term.names for term in terms):
        return "ordering"
    return "factors" if case.schedule else "ordering" if is_repeated else "none"
