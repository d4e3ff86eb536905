"""The errors of sensitivity measures and moments that are due to the model and the input data."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from numeth_cli.algorithms.probability.data_error import SampledRows
from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.sensitivity.indices import SensitivityIndices
from numeth_cli.algorithms.sensitivity.propagation import (
    add_index_errors,
    estimate_data_terms,
    estimate_model_terms,
)
from numeth_cli.algorithms.sensitivity.sobol import PickFreezeDesign
from numeth_cli.algorithms.surrogates.pce.basis import build_design_matrix
from numeth_cli.arrays import Array, Batch, Matrix, Vector, get_batch_size, select_points
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.models.realizations import REALIZATION_COUNT, Realizations
from numeth_cli.studies.common.curves import count_curve_points
from numeth_cli.studies.common.data_source import Experiment
from numeth_cli.studies.common.outputs import flatten_outputs
from numeth_cli.studies.study import Context

if TYPE_CHECKING:
    from numeth_cli.algorithms.surrogates.pce.fitting import PolynomialChaosExpansion

type Alternatives = dict[ErrorSource, Matrix]  # one output's realizations, (count, points)
type ColumnFunction = Callable[[Batch], Mapping[str, Vector]]  # from outputs to scalar columns

_MAX_POINT_COUNT = 2**14  # at which realizations are evaluated
_MAX_VALUE_COUNT = 2**17  # of one realization, over all outputs
_MIN_TERM_COUNT = 16
_MAX_ANCHOR_COUNT = 2048
_MAX_DATA_POINT_COUNT = 2**17  # at which an expansion is evaluated for the data error


def count_realization_terms(points_per_term: int, output_count: int) -> int:
    """Return how many of a design's terms to evaluate under realizations: a power of two."""
    count = min(_MAX_POINT_COUNT, _MAX_VALUE_COUNT // output_count) // points_per_term
    return 1 << (max(count, _MIN_TERM_COUNT).bit_length() - 1)


def sample_alternatives(
    evaluator: Evaluator | None,
    batch: Batch,
    outputs: Batch,
    names: Sequence[str],
    context: Context,
    to_columns: ColumnFunction = flatten_outputs,
) -> dict[str, Alternatives]:
    """Return realizations of the scalar outputs `names`, given the evaluator's finite `outputs`."""
    alternatives: dict[str, Alternatives] = {name: {} for name in names}
    if evaluator is None or not evaluator.model.error_sources:
        return alternatives
    nominal, anchors = to_columns(outputs), slice(_MAX_ANCHOR_COUNT)
    realizations = evaluator.draw_realizations(
        select_points(batch, anchors),
        select_points(outputs, anchors),
        context.create_rng("realizations"),
        REALIZATION_COUNT,
    )
    size, curve_size = get_batch_size(outputs), count_curve_points(evaluator.curves)
    step = max(_MAX_VALUE_COUNT // curve_size // 4, 1) if curve_size else size

    def sample_columns(each: Realizations, points: slice) -> Array:
        realized = each.iter_outputs(select_points(batch, points), select_points(outputs, points))
        return np.array([[y[k] for k in names] for y in map(to_columns, realized)], dtype=float)

    for source, each in realizations.items():
        with np.errstate(all="ignore"):
            parts = [sample_columns(each, slice(i, i + step)) for i in range(0, size, step)]
        for name, values in zip(names, np.concatenate(parts, axis=-1).swapaxes(0, 1), strict=True):
            # A derived output may be undefined at a few points of a realization.
            alternatives[name][source] = np.where(np.isfinite(values), values, nominal[name])
    return alternatives


def sample_run_deviations(
    evaluator: Evaluator | None,
    space: InputSpace | None,
    runs: Experiment,
    context: Context,
    to_columns: ColumnFunction = flatten_outputs,
) -> dict[str, Alternatives]:
    """Return the realizations less the responses of `runs`, which any `evaluator` made."""
    batch = space.to_batch(runs.x) if space and evaluator else {}
    alternatives = sample_alternatives(
        evaluator, batch, runs.outputs, list(runs.responses), context, to_columns
    )
    return {
        name: {source: values - y for source, values in alternatives[name].items()}
        for name, y in runs.responses.items()
    }


def add_expansion_errors(
    indices: SensitivityIndices,
    expansion: PolynomialChaosExpansion,
    design: PickFreezeDesign,
    x: Matrix,
    deviations: Mapping[ErrorSource, Matrix],
    space: InputSpace,
    columns: Sequence[int],
    confidence: float,
    context: Context,
) -> SensitivityIndices:
    """Widen an expansion's `indices`, by pick-freeze sampling on the expansion itself.

    `deviations` (count, n) are the realizations less the responses at the training points `x`.
    `columns` are those of `space` that the expansion takes.
    """
    rng, terms = context.create_rng("expansion errors"), []

    def sample_design(count: int) -> tuple[Matrix, Matrix, Matrix]:
        a, b = space.sample(rng, count), space.sample(rng, count)
        return a, b, design.stack_points(a[:, columns], b[:, columns])

    if deviations:
        points = sample_design(count_realization_terms(design.evaluations_per_point, 1))[2]
        fit_basis, basis = (
            build_design_matrix(expansion.families, expansion.powers, each) for each in (x, points)
        )
        y, alternatives, unresolved = expansion.coefficients @ basis, {}, {}
        for source, errors in deviations.items():
            coefficients = np.linalg.lstsq(fit_basis.T, errors.T)[0].T
            alternatives[source] = y + coefficients @ basis
            unresolved[source] = float(np.mean((errors - coefficients @ fit_basis) ** 2))
        terms.append(
            estimate_model_terms(design.iter_pseudo_values, y, alternatives, confidence, unresolved)
        )
    if space.datasets:
        a, b, points = sample_design(_MAX_DATA_POINT_COUNT // design.evaluations_per_point)
        if rows := SampledRows.from_points(space, a, b):
            y = expansion.mean(points)
            terms.append(estimate_data_terms(design.iter_pseudo_values, y, rows, confidence))
    return add_index_errors(indices, *terms)
