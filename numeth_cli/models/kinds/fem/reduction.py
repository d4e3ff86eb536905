"""Selection of a reduced-basis strategy, and of the parameter points for which it is valid."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.elasticity.simulation import ElasticSimulation
from numeth_cli.algorithms.fem.heat.simulation import Simulation
from numeth_cli.algorithms.fem.mesh.simplices import Mask, Mesh
from numeth_cli.algorithms.fem.reduced.affine import AffineForm, NotAffineError, build_affine_form
from numeth_cli.algorithms.fem.reduced.basis import estimate_coercivity_bound
from numeth_cli.algorithms.fem.reduced.certified import ReducedModel
from numeth_cli.algorithms.fem.reduced.elasticity import ElasticReducedModel, build_elastic_form
from numeth_cli.algorithms.fem.reduced.geometric_pullback import GeometricPullback
from numeth_cli.algorithms.fem.reduced.greedy import AcceptCallback, GreedyBasisBuilder
from numeth_cli.algorithms.fem.reduced.interpolation import ParameterRange, interpolate_affine_form
from numeth_cli.arrays import Array, Indices, Vector
from numeth_cli.errors import NumethError
from numeth_cli.models.kinds.fem.parametric import ParametricProblem, expand_dependencies
from numeth_cli.models.kinds.fem.spec.binding import evaluate_parameters
from numeth_cli.models.kinds.fem.spec.meshers import GridMesher
from numeth_cli.models.kinds.fem.spec.problem import collect_variable_names

# Small batches are an optimiser's steps and differences, which full solves keep smooth.
_MIN_BATCH_SIZE = 64
_SHAPE_CHECK_COUNT = 64  # quantiles of a shape parameter at which morphing must succeed
_MAX_DOF_COUNT, _MAX_INTERPOLATED_DOF_COUNT = 400_000, 50_000  # bound the basis's memory
_RELATIVE_PERTURBATION = 1e-3  # of the parameters, to test whether a pullback is ever valid
_COVERAGE_CHUNK_SIZE = 128  # points per vectorised validity check, to bound memory

Columns = Mapping[str, Array]


def _get_model_type(simulation: Simulation) -> type[ReducedModel]:
    return ElasticReducedModel if isinstance(simulation, ElasticSimulation) else ReducedModel


class ReductionStrategy(ABC):
    """Builds a reduced basis on demand. Constructors raise NotAffineError if inapplicable."""

    break_even_count = 150  # the approximate cost of a basis, in full solves

    def __init__(self, problem: ParametricProblem) -> None:
        self.problem, self._uncovered_count = problem, 0
        self.model: ReducedModel | None = None

    @abstractmethod
    def _build_model(
        self, reference_values: Mapping[str, float], rows: VariableValues, overrides: Columns
    ) -> ReducedModel: ...

    def _build_form(
        self, simulation: Simulation, rows: VariableValues, points: Columns | None = None
    ) -> AffineForm:
        if not isinstance(simulation, ElasticSimulation):
            return build_affine_form(simulation, rows)
        tolerance, is_moving = self.problem.spec.reduced_basis.tolerance, self.problem.is_geometric
        return build_elastic_form(simulation, rows, points, tolerance, is_moving=is_moving)

    def _compute_coverage_mask(self, values: VariableValues, columns: Columns, count: int) -> Mask:
        return np.ones(count, dtype=bool)

    def evaluate_certified(
        self,
        overrides: Mapping[str, Vector],
        columns: Columns,
        count: int,
        workers: int,
        on_accept: AcceptCallback,
    ) -> Indices:
        """Pass certified outputs to `on_accept`; return the indices that need a full solve."""
        problem, points = self.problem, np.arange(count)
        if count < _MIN_BATCH_SIZE:
            return points
        values: dict[str, Any] = dict(problem.builder.values)
        for name, formula in problem.spec.parameters.items():
            if name in problem.varying:
                values[name] = overrides[name] if name in overrides else formula(values)
        is_covered = np.zeros(count, dtype=bool)
        if self.model:
            is_covered = self._compute_coverage_mask(values, columns, count)
        self._uncovered_count += count - int(is_covered.sum())
        batch = {name: values[name] for name in problem.varying}
        is_worthwhile = self._uncovered_count >= self.break_even_count
        if is_worthwhile and self._try_build_model(batch, columns):
            is_covered = self._compute_coverage_mask(values, columns, count)
        if self.model is None:
            return points
        rows = problem.evaluate_row_parameters(problem.builder.values, columns)
        with ThreadPoolExecutor(workers) as pool:
            greedy = GreedyBasisBuilder(self.model, batch, rows, pool, on_accept)
            uncertified = greedy.run(points[is_covered])
        return np.union1d(points[~is_covered], uncertified)

    def _try_build_model(self, overrides: Mapping[str, Vector], columns: Columns) -> bool:
        """Build a model at the medians of `overrides`, and return whether that succeeded."""
        self._uncovered_count, self.break_even_count = 0, 2 * self.break_even_count
        try:
            medians = {k: float(np.median(overrides[k])) for k in self.problem.overridden_names}
            reference_values = evaluate_parameters(self.problem.spec, medians)
            rows = self.problem.evaluate_row_parameters(reference_values, columns)
            self.model = self._build_model(reference_values, rows, overrides)
        except NumethError, NotAffineError:
            return False  # the full solves report any real error
        return True


def select_reduction(problem: ParametricProblem, columns: Columns) -> ReductionStrategy | None:
    spec, dofs = problem.spec, problem.dof_count
    if spec.time or spec.adapt or spec.modes or problem.case.problem.is_nonlinear:
        return None
    if not (problem.varying and spec.reduced_basis.enabled) or dofs > _MAX_DOF_COUNT:
        return None
    strategies: list[Callable[[ParametricProblem, Columns], ReductionStrategy]]
    strategies = [_PullbackReduction] if problem.is_geometric else [_FixedMeshReduction]
    if problem.is_geometric and dofs <= _MAX_INTERPOLATED_DOF_COUNT:
        strategies.append(_ChebyshevReduction)
    for strategy in strategies:
        with suppress(NotAffineError):
            return strategy(problem, columns)
    return None


class _FixedMeshReduction(ReductionStrategy):
    """For affine parameter dependence of the coefficients on a fixed mesh."""

    def __init__(self, problem: ParametricProblem, columns: Columns) -> None:
        super().__init__(problem)
        has_varying_outputs = collect_variable_names(problem.spec.outputs) & problem.varying
        if has_varying_outputs or problem.has_varying_subdomains:
            raise NotAffineError
        self._simulation = problem.simulation
        rows = problem.evaluate_row_parameters(problem.builder.values, columns)
        self._build_form(self._simulation, rows)

    def _build_model(
        self, reference_values: Mapping[str, float], rows: VariableValues, overrides: Columns
    ) -> ReducedModel:
        simulation, tolerance = self._simulation, self.problem.spec.reduced_basis.tolerance
        form = self._build_form(simulation, rows, overrides)
        return _get_model_type(simulation)(
            form, simulation, simulation.system.update, reference_values, tolerance, rows
        )


class _PullbackReduction(_FixedMeshReduction):
    """For a grid with varying breakpoints, pulled back to the reference grid."""

    def __init__(self, problem: ParametricProblem, columns: Columns) -> None:
        ReductionStrategy.__init__(self, problem)
        mesher, nominal = problem.builder.mesher, problem.builder.values
        moving = isinstance(mesher, GridMesher) and mesher.find_varying_breakpoints(problem.varying)
        if not moving or problem.spec.is_elastic:
            raise NotAffineError
        self._pullback = GeometricPullback(problem.case, moving, problem.varying)
        shifts = {
            k: nominal[k] * (1 + _RELATIVE_PERTURBATION * (i + 1) ** 0.5)
            for i, k in enumerate(problem.overridden_names)
        }
        perturbed = {k: np.array([v]) for k, v in evaluate_parameters(problem.spec, shifts).items()}
        if not self._compute_coverage_mask(perturbed, columns, 1).all():
            raise NotAffineError
        case = self._pullback.build_reference_case()
        self._simulation = Simulation(case, problem.varying, is_repeated=True)
        build_affine_form(self._simulation, problem.evaluate_row_parameters(nominal, columns))

    def _compute_coverage_mask(self, values: VariableValues, columns: Columns, count: int) -> Mask:
        """Return the points at which regions, boundaries and probes keep their cells."""
        problem, spec, covered = self.problem, self.problem.spec, []
        facets = [b.where for b in spec.boundaries.values() if b.where is not None]
        columns = {name: column[:, None] for name, column in columns.items()}
        nominal: dict[str, Any] = dict(problem.builder.values)
        nominal |= problem.evaluate_row_parameters(nominal, columns)
        for start in range(0, count, _COVERAGE_CHUNK_SIZE):
            indices = slice(start, start + _COVERAGE_CHUNK_SIZE)
            chunk = {k: v[indices] if np.ndim(v) else v for k, v in values.items()}
            chunk |= problem.evaluate_row_parameters(chunk, columns)
            covered.append(
                self._pullback.is_valid_at(spec.regions.values(), facets, chunk, nominal)
            )
        return np.concatenate(covered)


class _ChebyshevReduction(ReductionStrategy):
    """For one shape parameter, in which the operators are interpolated at Chebyshev nodes."""

    break_even_count = 300

    def __init__(self, problem: ParametricProblem, columns: Columns) -> None:
        super().__init__(problem)
        spec, simulation = problem.spec, problem.simulation
        names = collect_variable_names([spec.mesh, problem.selections])
        shape_parameters = expand_dependencies(spec, names, problem.overridden_names)
        if len(moving := shape_parameters.intersection(problem.overridden_names)) != 1:
            raise NotAffineError
        (self._parameter_name,) = moving
        self._range: ParameterRange | None = None
        rows = problem.evaluate_row_parameters(problem.builder.values, columns)
        if (
            problem.morpher.movable is None
            or collect_variable_names(spec.outputs) & problem.varying
        ):
            raise NotAffineError
        self._build_form(problem.case.create_simulation(problem.varying, is_repeated=True), rows)
        for functional in simulation.functionals.values():
            if functional.output.kind == "point":
                functional.update({**problem.builder.values, **rows})
                if getattr(functional, "is_moving", False):
                    raise NotAffineError

    def _compute_coverage_mask(self, values: VariableValues, columns: Columns, count: int) -> Mask:
        assert self._range is not None
        return self._range.contains_values(values[self._parameter_name])

    def _move_mesh(self, values: Mapping[str, float]) -> Mesh:
        mesh = self.problem.morpher.move_mesh(values)
        if mesh is None or not self.problem.has_same_subdomains(mesh, values):
            raise NotAffineError
        return mesh

    def _build_model(
        self, reference_values: Mapping[str, float], rows: VariableValues, overrides: Columns
    ) -> ReducedModel:
        problem, name, simulation = self.problem, self._parameter_name, self.problem.simulation
        bounds = [] if self._range is None else [self._range.low, self._range.high]
        parameter_range = ParameterRange.from_samples(name, np.append(overrides[name], bounds))

        def get_values(value: float) -> dict[str, float]:
            values = {k: reference_values[k] for k in problem.overridden_names} | {name: value}
            return evaluate_parameters(problem.spec, values)

        def build_moved_simulation(value: float) -> Simulation:
            """Use the reference coefficients on the mesh for the shape parameter `value`."""
            mesh = self._move_mesh(get_values(value))
            moved = replace(problem.case.problem, mesh=mesh, parameters=reference_values)
            case = replace(problem.case, problem=moved)
            return case.create_simulation(problem.varying, is_repeated=True)

        def update_system(values: Mapping[str, float]) -> None:
            simulation.system.update(values, self._move_mesh(values))

        # A shape may be invalid only between two interpolation nodes.
        for value in np.quantile(overrides[name], np.linspace(0, 1, _SHAPE_CHECK_COUNT)).tolist():
            self._move_mesh(get_values(value))
        reference = build_moved_simulation(reference_values[name])
        form = interpolate_affine_form(
            lambda value: self._build_form(build_moved_simulation(value), rows),
            parameter_range,
            lambda value: estimate_coercivity_bound(build_moved_simulation(value), reference),
        )
        tolerance = problem.spec.reduced_basis.tolerance
        model = _get_model_type(simulation)(
            form, simulation, update_system, reference_values, tolerance, rows
        )
        self._range = parameter_range
        return model
