"""The `fem:` model kind: inputs override the parameters of a `fem solve` spec."""

import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.arrays import Array, Batch, Indices, Vector
from numeth_cli.errors import NumethError
from numeth_cli.models.kinds.fem.curves import bind_probe_vectors, find_probe_axes
from numeth_cli.models.kinds.fem.diagnostics import ExtremePoints, collect_warnings
from numeth_cli.models.kinds.fem.discretization import (
    DiscretizationError,
    check_refinement_memory,
    estimate_discretization_error,
)
from numeth_cli.models.kinds.fem.heat_coupling import inherit_heat_parameters, load_heat_spec
from numeth_cli.models.kinds.fem.layout import InputLayout, build_input_layout
from numeth_cli.models.kinds.fem.parametric import (
    ParametricProblem,
)
from numeth_cli.models.kinds.fem.random_fields import bind_random_fields
from numeth_cli.models.kinds.fem.reduction import ReductionStrategy, select_reduction
from numeth_cli.models.kinds.fem.revisions import collect_method_revisions
from numeth_cli.models.kinds.fem.solve import validate_adapt_spec
from numeth_cli.models.kinds.fem.spec.meshers import create_mesher
from numeth_cli.models.kinds.fem.spec.solve import SolveSpec
from numeth_cli.models.model import (
    BatchModel,
    EvaluationError,
    Model,
    ModelBinding,
    OutputSampler,
    Point,
    PointModel,
    Task,
)

# Threads pay only above these: each builds its own problem, and small solves hold the GIL.
_MIN_THREADED_POINT_COUNT, _MIN_THREADED_DOF_COUNT = 32, 1500
_GROUPS_WITH_INTERVALS = ("mc", "opt", "bayes")
_REDUCED_STUDY_COST = 100  # in full solves, however many points the basis serves


def load(binding: ModelBinding) -> Model:
    assert binding.spec.fem is not None
    spec = binding.context.load_spec(binding.spec.fem, SolveSpec)
    spec, binding, vectors = bind_probe_vectors(spec, binding)
    spec = inherit_heat_parameters(load_heat_spec(spec, binding.context))
    spec, fields = bind_random_fields(spec, binding)
    mesh_warnings: list[str] = []
    mesher = create_mesher(spec.mesh, spec.degree, mesh_warnings.append)
    layout = build_input_layout(spec, binding, mesher.dim, fields)
    problem = ParametricProblem(spec, layout.overridden_names, layout.probe_columns, mesher)
    problem.nominal_warnings[:0] = mesh_warnings
    for text in problem.nominal_warnings:
        binding.context.add_warning(text)
    if spec.is_elastic:
        _ = problem.simulation  # which refuses rigid motion and invalid properties
    if spec.adapt is not None:
        validate_adapt_spec(spec.adapt, problem.case)
    reduction = None if fields else select_reduction(problem, layout.probe_columns)
    workers = binding.context.workers
    model = (
        AffineModel(reduction, layout, workers) if reduction else FullOrderModel(problem, layout)
    )
    model.parameter_names = [
        k for k in spec.parameters if k in (*layout.inputs, *fields) or k not in binding.inputs
    ]
    model.fingerprint_parts = (
        collect_method_revisions(problem)
        | {f"the random field {name}": field.compute_digest() for name, field in fields.items()}
        | {f"the vector {name}": values.tolist() for name, values in vectors.items()}
    )
    model.axes = find_probe_axes(spec, binding, vectors)
    if spec.estimate_error is not False:
        model.error_sources = (ErrorSource.DISCRETIZATION,)
        if binding.context.study.startswith(_GROUPS_WITH_INTERVALS):
            check_refinement_memory(problem)
    return model


class FullOrderModel(PointModel):
    """One full solve per point, independent of the other points."""

    def __init__(
        self, problem: ParametricProblem, layout: InputLayout, max_cost: float = np.inf
    ) -> None:
        self._max_cost = max_cost  # of the study, in full solves
        self._error: DiscretizationError | None = None
        self.outputs, self._spec, self._layout = layout.shapes, problem.spec, layout
        self._mesher = problem.builder.mesher  # pickled, so workers do not read the mesh file
        self._observed = ExtremePoints()
        self._local = threading.local()
        self._local.problem = problem

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_local"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _local=threading.local())

    def record_batch(self, batch: Batch, outputs: Batch) -> None:
        values: Array = np.vstack([*outputs.values()])
        is_finite: Array = np.isfinite(values)
        is_solved: Array = is_finite.all(axis=0)
        points = {k: x[is_solved] for k, x in self._layout.extract_parameters(batch).items()}
        count = int(is_solved.sum())
        for _, settings, _ in self._layout.iter_row_groups():
            columns = {name: np.full(count, value) for name, value in settings.items()}
            self._observed.add_points(points | columns, count)

    def create_output_sampler(
        self,
        source: ErrorSource,
        anchors: Batch,
        outputs: Batch,
        count: int,
        rng: np.random.Generator,
    ) -> OutputSampler:
        if self._error is None:
            cost = int(min(self._observed.count, self._max_cost))
            self._error = estimate_discretization_error(
                self.problem, self._layout, anchors, outputs, cost
            )
            self.discretization_solve_count = self._error.solve_count
        return self._error.create_sampler(count, rng)

    def get_warnings(self) -> list[str]:
        has_error_estimate = self._error is not None
        return list(
            collect_warnings(self.problem, self._observed, has_error_estimate=has_error_estimate)
        )

    @property
    def problem(self) -> ParametricProblem:
        """The calling thread's problem."""
        if not hasattr(self._local, "problem"):
            names, columns = self._layout.overridden_names, self._layout.probe_columns
            self._local.problem = ParametricProblem(self._spec, names, columns, self._mesher)
        return self._local.problem

    def evaluate(self, task: Task) -> Point:
        layout = self._layout
        outputs = {name: np.empty(shape) for name, shape in layout.shapes.items()}
        try:
            overrides = layout.build_overrides(task.point)
            for rows, settings, probes in layout.iter_row_groups():
                for name, value in self.problem.solve(overrides | settings, probes).items():
                    outputs[name][rows] = value
        except NumethError as error:
            raise EvaluationError(str(error)) from None
        return {name: value[()] for name, value in outputs.items()}


class AffineModel(BatchModel):
    """A certified reduced basis for large batches, with full solves for uncertified points."""

    is_inexpensive = False

    def __init__(self, reduction: ReductionStrategy, layout: InputLayout, workers: int) -> None:
        self.outputs, self.reduction, self._layout = layout.shapes, reduction, layout
        self._full_model, self._workers = (
            FullOrderModel(reduction.problem, layout, _REDUCED_STUDY_COST),
            workers,
        )
        self.failure_reasons: dict[int, str] = {}

    def record_batch(self, batch: Batch, outputs: Batch) -> None:
        self._full_model.record_batch(batch, outputs)

    def create_output_sampler(
        self,
        source: ErrorSource,
        anchors: Batch,
        outputs: Batch,
        count: int,
        rng: np.random.Generator,
    ) -> OutputSampler:
        sampler = self._full_model.create_output_sampler(source, anchors, outputs, count, rng)
        self.discretization_solve_count = self._full_model.discretization_solve_count
        return sampler

    def get_warnings(self) -> list[str]:
        return self._full_model.get_warnings()

    def evaluate(self, batch: Batch, seed: int) -> Batch:
        from threadpoolctl import threadpool_limits

        layout, count = self._layout, next(iter(batch.values())).shape[-1] if batch else 1
        outputs = {name: np.full((*shape, count), np.nan) for name, shape in layout.shapes.items()}
        self.failure_reasons = {}
        with threadpool_limits(1):
            for rows, settings, probes in layout.iter_row_groups():
                overrides = layout.extract_parameters(batch)
                overrides |= {name: np.full(count, value) for name, value in settings.items()}
                group_outputs = {name: values[rows] for name, values in outputs.items()}
                self._evaluate_group(overrides, probes, group_outputs, count)
                for name, values in group_outputs.items():
                    outputs[name][rows] = values
        return outputs

    def _evaluate_group(
        self,
        overrides: Mapping[str, Vector],
        probes: Mapping[str, Array],
        outputs: dict[str, Array],
        count: int,
    ) -> None:
        def store_outputs(points: Indices, point_outputs: Mapping[str, Array]) -> None:
            for name, values in point_outputs.items():
                outputs[name][..., points] = values

        def solve_full_order(index: int) -> None:
            point = {name: float(values[index]) for name, values in overrides.items()}
            try:
                solved = self._full_model.problem.solve(point, probes)
            except NumethError as error:
                self.failure_reasons[index] = str(error)
            else:
                store_outputs(np.array([index]), {k: v[..., None] for k, v in solved.items()})

        pending = self.reduction.evaluate_certified(
            overrides, probes, count, self._workers, store_outputs
        ).tolist()
        is_large = self.reduction.problem.dof_count >= _MIN_THREADED_DOF_COUNT
        if self._workers > 1 and len(pending) >= _MIN_THREADED_POINT_COUNT and is_large:
            with ThreadPoolExecutor(self._workers) as pool:
                list(pool.map(solve_full_order, pending))
        else:
            for index in pending:
                solve_full_order(index)
