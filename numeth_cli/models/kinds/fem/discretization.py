"""Realizations of a finite-element model's outputs without their mesh and time-step errors."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from numeth_cli.algorithms.fem.solvers.selection import check_mesh_memory
from numeth_cli.algorithms.numerics.error_interpolation import (
    ErrorInterpolant,
    compute_shepard_weights,
    select_points,
)
from numeth_cli.arrays import Batch, Matrix, get_batch_size
from numeth_cli.errors import NumethError, RunError, SpecError
from numeth_cli.models.kinds.fem.layout import InputLayout
from numeth_cli.models.kinds.fem.parametric import ParametricProblem
from numeth_cli.models.kinds.fem.resolutions import (
    NOMINAL,
    Resolution,
    ResolutionSolver,
    UnresolvedError,
)
from numeth_cli.models.model import OutputSampler

type Resolutions = tuple[Resolution, ...]

# Mesh levels, from the most reliable sequence to the least expensive.
_LEVELS = ((0, 1, 2), (-1, 0, 1), (0, 1), (-2, -1, 0), (-1, 0))
_SEQUENCES = [tuple(map(Resolution, levels)) for levels in _LEVELS]
_DEGREE_SEQUENCE = (Resolution(0, is_linear=True), NOMINAL)  # overstates the error: a last resort
_PLANNED_POINT_COUNT, _MAX_POINT_COUNT = 3, 7
_COST_FRACTION = 0.1  # of the study's solves
# Work is counted in unknowns of a steady solve.
_NEGLIGIBLE_WORK, _MAX_EXCESS_WORK = 1e5, 1e6
_SOLVE_OVERHEAD, _TRANSIENT_COST = 2000, 5
_LEADING_COEFFICIENT_COUNT = 3
_Z_95 = 1.96


@dataclass(frozen=True)
class DiscretizationError:
    """Each output's extrapolated correction and its uncertainty, as functions of the inputs."""

    layout: InputLayout
    mean: Matrix
    std: Matrix
    nodes: Matrix  # the standardized inputs of the solves
    corrections: dict[str, ErrorInterpolant]
    uncertainties: dict[str, ErrorInterpolant]
    solve_count: int

    def create_sampler(self, count: int, rng: np.random.Generator) -> OutputSampler:
        """Return realizations of which 95% lie between no correction and twice the correction.

        Each output also varies independently, by the uncertainty of its extrapolation.
        """
        factors = 1 + _draw_stratified_normals(count, rng) / _Z_95
        normals = {name: _draw_stratified_normals(count, rng) for name in self.corrections}

        def sample_outputs(batch: Batch, outputs: Batch) -> Batch:
            x = _stack_inputs(self.layout, batch, get_batch_size(outputs))
            weights = compute_shepard_weights(self.nodes, (x - self.mean) / self.std)
            samples = {}
            for name, correction in self.corrections.items():
                y = outputs[name].reshape(-1, x.shape[1])
                bound = self.uncertainties[name].evaluate(y, weights)
                std = np.hypot(bound / _Z_95, correction.residual_std)
                values = y + factors * correction.evaluate(y, weights) + normals[name] * std
                samples[name] = values.reshape(count, *outputs[name].shape)
            return samples

        return sample_outputs


def _draw_stratified_normals(count: int, rng: np.random.Generator) -> Matrix:
    """Return the midpoints of `count` equally probable strata, shuffled; shape (count, 1, 1)."""
    quantiles = [NormalDist().inv_cdf((i + 0.5) / count) for i in range(count)]
    return rng.permutation(quantiles).reshape(-1, 1, 1)


def _stack_inputs(layout: InputLayout, batch: Batch, size: int) -> Matrix:
    """Return the scalar parameters and each field's leading coefficients, shape (input, size)."""
    rows = [row for name in layout.fields for row in batch[name][:_LEADING_COEFFICIENT_COUNT]]
    return np.array([*layout.extract_parameters(batch).values(), *rows]).reshape(-1, size)


def check_refinement_memory(problem: ParametricProblem) -> None:
    """Raise SpecError if the estimate can only come from a refinement that exceeds the memory."""
    spec, mesh = problem.spec, problem.morpher.mesh
    if (spec.mesh.file or spec.mesh.polygon) and spec.degree == 1 and not spec.mesh.refine:
        try:
            check_mesh_memory(mesh.n_cells * 2**mesh.dim, mesh.dim, 1, is_grid=False, key="mesh")
        except SpecError as error:
            raise SpecError(
                f"the discretization error needs one refinement, but {error.message}. Give a "
                "coarser mesh with `refine: 1` or `degree: 2`, or set `estimate_error: false`",
                "mesh",
            ) from None


def estimate_discretization_error(
    problem: ParametricProblem,
    layout: InputLayout,
    anchors: Batch,
    outputs: Batch,
    evaluation_count: int,
) -> DiscretizationError:
    """Solve at other resolutions at a few `anchors`, at a cost below `evaluation_count`."""
    size = get_batch_size(outputs)
    y = np.vstack([outputs[name].reshape(-1, size) for name in layout.shapes])
    if not (is_solved := np.isfinite(y).all(axis=0)).any():
        raise RunError("the discretization error cannot be estimated: every evaluation failed")
    x, y = _stack_inputs(layout, anchors, size)[:, is_solved], y[:, is_solved]
    mean = x.mean(axis=1, keepdims=True)
    std = np.where(np.ptp(x, axis=1) > 0, x.std(axis=1), np.inf)[:, None]
    standardized = (x - mean) / std
    leading_output = y[(np.ptp(y, axis=1) > 0).argmax()]

    solver = ResolutionSolver(problem)
    solved_indices = np.flatnonzero(is_solved)
    points = {
        index: layout.build_overrides(
            {k: v[..., solved_indices[index]] for k, v in anchors.items()}
        )
        for index in select_points(standardized, leading_output, _MAX_POINT_COUNT)
    }
    central_point = next(iter(points.values()))
    sequences, point_count = _plan_solves(solver, layout, central_point, evaluation_count)
    indices, point_errors, failure = [], [], ""
    for index, point in points.items():
        try:
            point_errors.append(_estimate_at_point(solver, layout, point, sequences))
        except NumethError as error:
            point_text = ", ".join(f"{name} = {value:.6g}" for name, value in point.items())
            point_text = point_text or "the nominal point"
            failure = f"the discretization error cannot be estimated at {point_text}: {error}"
            if isinstance(error, UnresolvedError):
                raise RunError(failure) from None
            continue
        indices.append(index)
        if len(indices) == point_count:
            break
    if not indices:
        raise RunError(f"{failure}\n`estimate_error: false` in the fem spec omits this error.")
    corrections, uncertainties = {}, {}
    for name in layout.shapes:
        values, correction, uncertainty = np.stack([e[name] for e in point_errors], axis=-1)
        corrections[name] = ErrorInterpolant.from_nodes(values, correction)
        uncertainties[name] = ErrorInterpolant.from_nodes(values, uncertainty)
    nodes = standardized[:, indices]
    return DiscretizationError(
        layout, mean, std, nodes, corrections, uncertainties, solver.solve_count
    )


def _plan_solves(
    solver: ResolutionSolver, layout: InputLayout, point: dict[str, float], evaluation_count: int
) -> tuple[list[Resolutions], int]:
    """Return the resolutions to use, any to retry with if they are inconclusive, and the points."""
    problem, spec = solver.problem, solver.problem.spec
    dof_count = spec.adapt.max_dofs if spec.adapt else problem.dof_count
    if spec.adapt and spec.adapt.tolerance:  # which may stop far below max_dofs
        _, settings, probes = next(layout.iter_row_groups())
        with suppress(NumethError):
            dof_count = problem.simulate(point | settings, probes)[0].system.dof_count
            solver.solve_count += 1
    factor = sum(1 for _ in layout.iter_row_groups()) * (_TRANSIENT_COST if spec.time else 1)

    def estimate_work(sequence: Sequence[Resolution], overhead: float = _SOLVE_OVERHEAD) -> float:
        sizes = [2.0 ** (problem.builder.mesher.dim * (r.level - r.is_linear)) for r in sequence]
        return factor * sum(dof_count * size + overhead for size in sizes)

    budget = max(_NEGLIGIBLE_WORK, _COST_FRACTION * evaluation_count * estimate_work([NOMINAL]))
    for sequence in _SEQUENCES:
        if all(map(solver.is_available, sequence)):
            selected = sequence
            if _PLANNED_POINT_COUNT * estimate_work(sequence, overhead=0) <= budget:
                break
    finer = _SEQUENCES[: _SEQUENCES.index(selected)]
    retries = [s for s in finer if s[0] == NOMINAL and estimate_work(s) <= _MAX_EXCESS_WORK]
    is_excessive = estimate_work(selected) > max(budget, _MAX_EXCESS_WORK)
    if is_excessive and selected[0] == NOMINAL and solver.is_available(_DEGREE_SEQUENCE[0]):
        selected = _DEGREE_SEQUENCE
    min_count = np.clip(budget / estimate_work(selected, overhead=0), 1, _PLANNED_POINT_COUNT)
    point_count = int(np.clip(budget / estimate_work(selected), min_count, _MAX_POINT_COUNT))
    return [selected, *retries[:1]], point_count


def _estimate_at_point(
    solver: ResolutionSolver,
    layout: InputLayout,
    point: dict[str, float],
    sequences: Sequence[Resolutions],
) -> dict[str, Matrix]:
    """Return each output's value, correction and uncertainty, shape (3, component)."""
    results = {name: np.empty((3, *shape)) for name, shape in layout.shapes.items()}
    for rows, settings, probes in layout.iter_row_groups():
        try:
            errors = solver.estimate_errors(point | settings, probes, sequences[0])
        except NumethError:
            if len(sequences) == 1:
                raise
            errors = solver.estimate_errors(point | settings, probes, sequences[1])
        for name, error in errors.items():
            for i, part in enumerate((error.value, error.correction, error.uncertainty)):
                results[name][i, rows] = part
    return {name: result.reshape(3, -1) for name, result in results.items()}
