"""`mc integrate` on a grid, checked by scrambled Sobol' points."""

from functools import partial
from itertools import pairwise
from math import isnan

import numpy as np

from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.sampling.accumulators import EstimationRequest
from numeth_cli.algorithms.sampling.quadrature.gauss_rules import (
    build_rule_families,
    transform_nodes,
)
from numeth_cli.algorithms.sampling.quadrature.grids import QuadratureGrid
from numeth_cli.algorithms.sampling.quadrature.moments import (
    MomentEstimates,
    compute_grid_moments,
    select_moment_estimates,
)
from numeth_cli.algorithms.sampling.samplers import make_sampler
from numeth_cli.algorithms.sampling.simulation import SimulationResult, run_simulation
from numeth_cli.algorithms.sampling.sources import SampleSource
from numeth_cli.arrays import (
    Batch,
    Matrix,
    Vector,
    concatenate_batches,
    get_batch_size,
    select_points,
)
from numeth_cli.errors import RunError
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.results import Result
from numeth_cli.studies.common.outputs import flatten_outputs, get_max_row_count
from numeth_cli.studies.common.sampling.batch_evaluation import BatchEvaluator
from numeth_cli.studies.common.sampling.warnings import (
    find_heavy_tailed_outputs,
    format_heavy_tail_warning,
)
from numeth_cli.studies.mc_integrate.error_estimation import add_moment_errors
from numeth_cli.studies.mc_integrate.report import build_result
from numeth_cli.studies.mc_integrate.sizing import ERROR_SAMPLE_COUNT, IntegrationScheme
from numeth_cli.studies.mc_integrate.spec import IntegrateSpec
from numeth_cli.studies.mc_run.spec import DEFAULT_ROW_COUNT
from numeth_cli.studies.study import Context
from numeth_cli.text_format import join_words

_CHUNK_SIZE = 2**15
_MIN_LEVELS = 3
_NEGLIGIBLE_WEIGHT = 1e-4  # Failures at nodes with less total weight only truncate the grid.
_MIN_SCALE_TO_ERROR_RATIO = 20  # Of the output's std and mean magnitude, in a converged grid.


def integrate_by_quadrature(
    spec: IntegrateSpec,
    space: InputSpace,
    evaluator: Evaluator,
    scheme: IntegrationScheme,
    context: Context,
) -> Result:
    grid, columns, nodes = scheme.grid, dict[str, Vector](), None
    outputs: dict[str, MomentEstimates] = {}
    if grid:
        adjustable = spec.method != "gauss" and not spec.level
        grid, x, raw_outputs = _evaluate_grid(
            space, evaluator, grid, context, adjustable=adjustable
        )
        columns, weights = flatten_outputs(raw_outputs), grid.weights[-1]
        exact = all(family.marginal.discrete for family in build_rule_families(space))
        for name, values in columns.items():
            outputs[name] = compute_grid_moments(grid, values, spec.confidence, exact=exact)
        max_row_count = get_max_row_count(space.dimension + len(columns) + 1)
        if evaluator.is_inexpensive:
            max_row_count = min(max_row_count, DEFAULT_ROW_COUNT)
        if len(x) <= max_row_count:
            nodes = {**space.to_table(x), **columns}
            nodes["weight" + "_" * ("weight" in nodes)] = grid.weights[-1]
    if scheme.sample_count:
        simulation, x, raw_outputs = _run_sobol_check(
            space, evaluator, scheme.sample_count, spec.confidence, context
        )
        weights = None
        accumulator, is_auto = simulation.accumulator, spec.method == "auto"
        sample = {name: accumulator.summarize_output(name) for name in accumulator.outputs}
        for name, y in sample.items():
            outputs[name] = (
                select_moment_estimates(
                    grid, columns[name], outputs[name], y, prefer_precise=is_auto
                )
                if grid
                else MomentEstimates(y.mean, y.variance, is_sampled=True)
            )
        names = find_heavy_tailed_outputs(simulation.pilot, sample, space)
        if names := [n for n in names if outputs[n].is_sampled or not space.finite_variance]:
            context.add_warning(format_heavy_tail_warning(names))
    if grid and not exact:
        for warning in _collect_warnings(outputs, columns, grid.weights[-1], spec.method):
            context.add_warning(warning)
    outputs = add_moment_errors(
        outputs, space, evaluator, x, raw_outputs, weights, spec.confidence, context
    )
    return build_result(spec.method, outputs, grid, columns, scheme.sample_count, nodes)


def _evaluate_grid(
    space: InputSpace,
    evaluator: Evaluator,
    grid: QuadratureGrid,
    context: Context,
    *,
    adjustable: bool,
) -> tuple[QuadratureGrid, Matrix, Batch]:
    """Evaluate the nodes. An `adjustable` grid drops levels that fail only in the far tails."""
    x = transform_nodes(space, grid.nodes)
    required_count = len(grid.truncate_levels(_MIN_LEVELS).nodes) if adjustable else len(x)
    starts = sorted({*range(0, len(x), _CHUNK_SIZE), required_count, len(x)})
    parts = [
        evaluator(space.to_batch(x[start:stop]), tolerate=start >= required_count)
        for start, stop in pairwise(starts)
    ]
    outputs = concatenate_batches(parts)
    failed = ~np.logical_and.reduce([np.isfinite(y) for y in flatten_outputs(outputs).values()])
    if not failed.any():
        return grid, x, outputs
    failed_weights = np.abs(grid.weights[:, failed]).sum(axis=1)
    level = int((failed_weights > 0).argmax())
    if not (adjustable and level >= _MIN_LEVELS and failed_weights[level] < _NEGLIGIBLE_WEIGHT):
        if adjustable and not evaluator.skips_failures:
            evaluator(space.to_batch(x[[failed.argmax()]]))  # Raises the model's own error.
        raise RunError("the model failed at some nodes, and a rule needs them all: use mc run")
    context.add_warning(
        f"The grid stops at level {level - 1}: the model fails in the inputs' far tails, at nodes "
        f"of weight {failed_weights[level]:.1g}. Truncate the inputs with low and high."
    )
    grid = grid.truncate_levels(level)
    count = len(grid.nodes)
    return grid, x[:count], select_points(outputs, slice(count))


def _run_sobol_check(
    space: InputSpace, evaluator: Evaluator, samples: int, confidence: float, context: Context
) -> tuple[SimulationResult, Matrix, Batch]:
    """Return the simulation, and its first points with their outputs."""
    first_outputs: list[Batch] = []

    def evaluate_model(batch: Batch) -> Batch:
        outputs = evaluator(batch)
        if evaluator.skips_failures and any(np.isnan(y).any() for y in outputs.values()):
            raise RunError("the model failed at some points, and a mean needs them all: use mc run")
        if sum(map(get_batch_size, first_outputs)) < ERROR_SAMPLE_COUNT:
            first_outputs.append(outputs)
        return outputs

    streams = partial(context.create_rng, "check")
    sampler = make_sampler("sobol", SampleSource(space), samples, streams, {})
    with context.track_progress("Sampling", samples) as advance:
        request = EstimationRequest(sampler.layout, confidence)
        evaluate_chunk = BatchEvaluator(sampler, evaluate_model)
        simulation = run_simulation(
            sampler, evaluate_chunk, request, keep_count=ERROR_SAMPLE_COUNT, advance=advance
        )
    inputs = [chunk.inputs for chunk in simulation.retained_chunks if chunk.inputs is not None]
    x = np.hstack([each.reshape(space.dimension, -1) for each in inputs]).T
    return simulation, x, concatenate_batches(first_outputs)


def _collect_warnings(
    outputs: dict[str, MomentEstimates], columns: dict[str, Vector], weights: Vector, method: str
) -> list[str]:
    if any(isnan(y.mean.std_error) for y in outputs.values()):
        return ["A rule of one point has no error estimate."]
    warnings = []
    if method != "auto" and (names := [n for n, y in outputs.items() if y.is_grid_rejected]):
        warnings.append(
            f"The grid missed part of {join_words(names, limit=3)}, as Sobol' points showed. "
            "Their estimate replaces the grid's."
        )
    by_grid = {name: y for name, y in outputs.items() if not y.is_sampled}
    if names := [name for name, y in by_grid.items() if y.is_variance_unresolved]:
        warnings.append(
            f"The grid missed most of the variance of {join_words(names, limit=3)}, as Sobol' "
            "points showed, so it may have missed part of the mean too: use method: auto."
        )
    if constant := [name for name in by_grid if np.ptp(columns[name]) == 0]:
        warnings.append(
            f"{join_words(constant, limit=3)} had one value at every node. Unless it is constant, "
            "the grid missed its variation and has no error estimate: check with mc run."
        )
    unconverged = []
    for name, y in by_grid.items():
        scale = np.minimum(y.std.value, weights @ np.abs(columns[name]))
        if name not in constant and not _MIN_SCALE_TO_ERROR_RATIO * y.mean.std_error <= scale:
            unconverged.append(name)
    if unconverged:
        warnings.append(
            f"The rules disagree on {join_words(unconverged, limit=3)}, so the error is itself "
            "uncertain. Use more points; for a jump, a kink or a narrow peak, use mc run with "
            "sampler: sobol."
        )
    return warnings
