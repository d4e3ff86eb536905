"""The discretization error of a finite-element model at one point, from other resolutions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from numeth_cli.algorithms.fem.heat.error_estimator import estimate_error
from numeth_cli.algorithms.fem.heat.schedule import split_steps
from numeth_cli.algorithms.fem.heat.schemes import ORDERS
from numeth_cli.algorithms.fem.heat.simulation import Simulation, Solution
from numeth_cli.algorithms.fem.heat.system import FieldState
from numeth_cli.algorithms.fem.mesh.refinement import refine_marked
from numeth_cli.algorithms.numerics.richardson import extrapolate_pair, extrapolate_richardson
from numeth_cli.arrays import Array
from numeth_cli.errors import NumethError, RunError
from numeth_cli.models.kinds.fem.heat_coupling import refine_spec
from numeth_cli.models.kinds.fem.parametric import ParametricProblem
from numeth_cli.models.kinds.fem.solve import describe_singular_output
from numeth_cli.models.kinds.fem.spec.binding import bind_case, evaluate_parameters
from numeth_cli.models.kinds.fem.spec.subdomains import NamedSubdomains

# The largest uncertainty of an extrapolated value, relative to the output's scale.
_TOLERANCE, _DIVERGENT_TOLERANCE = 0.25, 0.1
_DIVERGENT_RATIOS = (0.8, 8.0)  # of consecutive differences; a larger one is an isolated jump
_MIN_RELATIVE_RANGE = 1e-3  # floor of the range of u, relative to its magnitude
_MIN_RELATIVE_INFLOW = 0.01  # floor of an inflow's scale, relative to its peak over time
_ROUND_OFF = 1e-10  # relative to an output's magnitude


class Resolution(NamedTuple):
    level: int  # halvings of the cell size; negative for a coarser mesh
    is_linear: bool = False  # whether linear elements replace quadratic ones


NOMINAL = Resolution(0)


class UnresolvedError(RunError):
    """The solves at other resolutions do not determine an output's error."""


@dataclass(frozen=True)
class OutputError:
    value: Array  # at the nominal resolution
    correction: Array  # the extrapolated value minus `value`
    uncertainty: Array  # a bound on the error of the extrapolated value


class ResolutionSolver:
    """Solves a problem at its nominal resolution and at others, and extrapolates the outputs."""

    def __init__(self, problem: ParametricProblem) -> None:
        self.problem, self.solve_count = problem, 0
        self._problems = {NOMINAL: problem}

    def get_problem(self, resolution: Resolution) -> ParametricProblem:
        if resolution not in self._problems:
            problem = self.problem
            spec, mesher = refine_spec(problem.spec, problem.builder.mesher, resolution.level)
            mesher.degree = 1 if resolution.is_linear else spec.degree
            spec = spec.model_copy(update={"degree": mesher.degree})
            self._problems[resolution] = ParametricProblem(
                spec, problem.overridden_names, problem.columns, mesher
            )
        return self._problems[resolution]

    def is_available(self, resolution: Resolution) -> bool:
        """Return whether `resolution` exists and, if coarser, has the same regions and sides."""
        spec = self.problem.spec
        if resolution.level >= 0 and not resolution.is_linear:
            return True
        if spec.adapt or (resolution.is_linear and (spec.degree == 1 or spec.is_elastic)):
            return False
        try:
            return not self.get_problem(resolution).has_cut_subdomains
        except NumethError:
            return False

    def estimate_errors(
        self,
        overrides: Mapping[str, float],
        columns: Mapping[str, Array],
        resolutions: Sequence[Resolution],
    ) -> dict[str, OutputError]:
        """Return each output's error from `resolutions`, which run from coarse to fine.

        Raises UnresolvedError if an extrapolation is too uncertain for the output's scale.
        """
        spec, extremes = self.problem.spec, []

        def record_extremes(state: FieldState) -> None:
            extremes.extend([state.u.min(), state.u.max()])

        simulation, nominal = self.problem.simulate(overrides, columns, observe=record_extremes)
        record_extremes(nominal.state)
        self.solve_count += 1
        for name, point in simulation.find_singular_outputs(nominal.state).items():
            raise UnresolvedError(describe_singular_output(name, point))
        magnitudes = {
            k: f.compute_magnitude(nominal.state) for k, f in simulation.functionals.items()
        }
        solutions, finest = [], simulation
        for resolution in resolutions:
            finest, solution = simulation, nominal
            if resolution != NOMINAL:
                finest, solution = self._solve(resolution, simulation, nominal, overrides, columns)
            solutions.append(solution)
        reassigned = self._solve_reassigned(finest, nominal, overrides, columns) or solutions[-1]
        halved = None
        if spec.time:
            halved = self.problem.simulate(overrides, columns, split_steps(nominal.phases, 2))[1]
            self.solve_count += 1
        u_range = max(np.ptp(extremes), _MIN_RELATIVE_RANGE * np.abs(extremes).max())
        errors = {}
        for name, value in nominal.outputs.items():
            magnitude, order = magnitudes[name], simulation.functionals[name].max_order
            series = np.array([solution.outputs[name] for solution in solutions])
            limit, uncertainty = _extrapolate_series(series, order, _ROUND_OFF * magnitude)
            uncertainty = uncertainty * series.any(axis=0)  # a rigid-body frequency is exactly 0
            # A cut cell is assigned by its midpoint, so at most half of it is on the wrong side.
            uncertainty = uncertainty + np.abs(reassigned.outputs[name] - series[-1]) / 2
            step_error = np.zeros_like(limit)
            if halved and spec.time:
                step_error = (halved.outputs[name] - value) / (1 - 0.5 ** ORDERS[spec.time.scheme])
            # Mesh and time-step errors can cancel in the correction; their uncertainties do not.
            mesh_error = limit - value
            cancelled = np.abs(mesh_error) + np.abs(step_error) - np.abs(mesh_error + step_error)
            tolerances = np.where(_is_divergent(series), _DIVERGENT_TOLERANCE, _TOLERANCE)
            checks = [("mesh", uncertainty / tolerances, series)]
            if halved:
                pair = np.array([value, halved.outputs[name]])
                checks.append(("time.step", np.abs(step_error) / _TOLERANCE, pair))
            for key, sizes, values in checks:
                size = sizes.max() - _ROUND_OFF * magnitude / _DIVERGENT_TOLERANCE
                is_small = (
                    size <= magnitude
                    if spec.is_elastic
                    else _is_within_scale(size, name, simulation, nominal, u_range)
                )
                if not is_small:
                    raise UnresolvedError(_describe_divergence(name, key, values, sizes.argmax()))
            errors[name] = OutputError(value, mesh_error + step_error, uncertainty + cancelled / 2)
        return errors

    def _solve(
        self,
        resolution: Resolution,
        simulation: Simulation,
        nominal: Solution,
        overrides: Mapping[str, float],
        columns: Mapping[str, Array],
    ) -> tuple[Simulation, Solution]:
        """Solve with the time steps of `nominal`, so that only the mesh differs."""
        self.solve_count += 1
        if not self.problem.spec.adapt:
            return self.get_problem(resolution).simulate(overrides, columns, nominal.phases)
        mesh, values = simulation.case.problem.mesh, simulation.case.problem.parameters
        for _ in range(mesh.dim * resolution.level):  # `dim` bisections halve the cell size
            mesh = refine_marked(mesh, np.arange(mesh.n_cells))
        rows = self.problem.evaluate_row_parameters(values, columns)
        problem = self.get_problem(resolution) if self.problem.builder.heat else self.problem
        refined = problem.build_case(mesh, values).create_simulation()
        return refined, refined.run(rows)

    def _solve_reassigned(
        self,
        finest: Simulation,
        nominal: Solution,
        overrides: Mapping[str, float],
        columns: Mapping[str, Array],
    ) -> Solution | None:
        """Solve with cut cells and facets reassigned, or return None if there are none.

        Refinement alone can miss their error: an edge near a node snaps to it on every mesh.
        """
        spec, values = self.problem.spec, evaluate_parameters(self.problem.spec, overrides)
        subdomains = NamedSubdomains.from_spec(spec, finest.system.space.mesh, values)
        reassigned = subdomains.reassign_cut_simplices(spec, values)
        if reassigned.is_equivalent(subdomains):
            return None
        self.solve_count += 1
        case = bind_case(
            spec, reassigned, values, lambda _: None, getattr(finest.case, "heat", None)
        )
        rows = self.problem.evaluate_row_parameters(values, columns)
        return case.create_simulation().run(rows, phases=nominal.phases)


def _extrapolate_series(series: Array, order: int, round_off: float) -> tuple[Array, Array]:
    """Return the limit of each component of `series` along its first axis, and the error."""
    results = [
        extrapolate_richardson(values, order, round_off)
        if values.size > 2
        else extrapolate_pair(values[0], values[1], order)
        for values in series.reshape(len(series), -1).T
    ]
    limits, errors = np.array([(result.value, result.error) for result in results]).T
    return limits.reshape(series.shape[1:]), errors.reshape(series.shape[1:])


def _is_divergent(series: Array) -> Array:
    """Return whether each component's differences may persist: a singularity or a thin layer."""
    if len(series) < 3:
        return np.asarray(True)
    first, second = np.diff(series, axis=0)
    low, high = _DIVERGENT_RATIOS
    return np.asarray((low * first**2 < first * second) & (first * second < high * first**2))


def _is_within_scale(
    size: float, name: str, simulation: Simulation, solution: Solution, u_range: float
) -> bool:
    """Return whether `size` is at most the variation of output `name` that `u_range` implies."""
    functional, state = simulation.functionals[name], solution.state
    if functional.output.kind != "inflow":
        uniform = FieldState(np.full_like(state.u, u_range))
        return size <= functional.compute_magnitude(uniform)
    history = solution.histories.get(name, solution.outputs[name])
    peak = np.nanmax(np.abs(history))
    if size <= max(np.abs(solution.outputs[name]).max(), _MIN_RELATIVE_INFLOW * peak):
        return True
    # A net inflow may be zero. The heat that crosses the body is about ∫ k |∇u|² / range of u.
    energy = estimate_error(simulation.system, state).solution_energy_norm
    return size * u_range <= energy**2


def _describe_divergence(name: str, key: str, series: Array, index: np.intp) -> str:
    label = f"{name}[{index}]" if series.ndim > 1 else name
    values = ", ".join(f"{value:.4g}" for value in series.reshape(len(series), -1)[:, index])
    if key != "mesh":
        return f"halving time.step changes {label} too much ({values}). Shorten time.step"
    return (
        f"the mesh is too coarse for {label}, which is {values} on successively finer meshes. "
        "Refine the mesh where u changes fastest (more cells, grading, a smaller size or "
        "mesh.refine), with breakpoints at the edges of regions. If the output is read at a "
        "singularity, such as a jump in Dirichlet values, it has no limit: remove it"
    )
