"""The sampling of `method: shapley`, and the sum of its errors."""

from functools import partial
from math import hypot, inf, sqrt
from typing import TYPE_CHECKING

import numpy as np

from numeth_cli.algorithms.probability.error_sources import ErrorSource, ErrorTerm
from numeth_cli.algorithms.probability.sequences import NestedSobol
from numeth_cli.algorithms.sensitivity.indices import SensitivityIndices
from numeth_cli.algorithms.sensitivity.propagation import ErrorTerms, add_index_errors
from numeth_cli.algorithms.sensitivity.shapley import (
    ShapleyDesign,
    estimate_matching_bias,
    estimate_shapley_effects,
    sample_ranks,
)
from numeth_cli.algorithms.sensitivity.sobol import compute_scramble_shape
from numeth_cli.arrays import Array, Batch, Indices, Vector
from numeth_cli.studies.common.curves import count_curve_points
from numeth_cli.studies.mc_sensitivity.error_estimation import add_term_errors
from numeth_cli.studies.mc_sensitivity.plan import count_points, is_stochastic

if TYPE_CHECKING:
    from numeth_cli.studies.mc_sensitivity.methods import SensitivityAnalyser

_MAX_CHUNK_TERM_COUNT, _MAX_CHUNK_VALUE_COUNT = 2**14, 2**22
_ASSUMED_CURVE_SIZE = 1000  # for an axis not yet known
_MAX_MATCHING_BIAS = 0.02  # of the variance, before a warning


def estimate_shapley_indices(analyser: SensitivityAnalyser) -> dict[str, SensitivityIndices]:
    space, context, evaluator = analyser.space, analyser.context, analyser.plan.evaluator
    assert evaluator
    k, confidence = len(analyser.groups), analyser.spec.confidence
    design = ShapleyDesign.from_space(
        space,
        analyser.groups,
        context.create_rng("reference rows"),
        is_stochastic=is_stochastic(analyser.plan),
    )
    scrambles, size = compute_scramble_shape(analyser.samples, analyser.max_scrambles)
    analyser.samples = count = scrambles * size
    per_term = count_points(analyser.spec, analyser.plan) // count
    rngs = [context.create_rng("scramble", s) for s in range(scrambles)]
    sequences = [NestedSobol(2 * space.dimension, rng) for rng in rngs]
    all_ranks = np.vstack([sample_ranks(k, size, rng) for rng in rngs])
    width = space.dimension + space.field_value_count
    width += count_curve_points(evaluator.curves, _ASSUMED_CURVE_SIZE)
    max_terms = min(_MAX_CHUNK_VALUE_COUNT // (width * per_term), _MAX_CHUNK_TERM_COUNT)
    chunk = 1 << (max(max_terms, 1).bit_length() - 1)
    block_size, mismatches = min(chunk, size), np.zeros(2)

    def evaluate_chunk(start: int, record: list[Batch] | None = None) -> tuple[Array, Array]:
        starts = range(start, count, block_size)[: chunk // block_size]
        parts = [sequences[i // size].generate_points(i % size, block_size) for i in starts]
        points, squares = design.build_points(np.vstack(parts), all_ranks[start : start + chunk])
        mismatches[:] += squares
        y = analyser.evaluate_model(points.reshape(-1, space.dimension), record)
        progress.add_completed(y.shape[1])
        return points, y

    with context.track_progress("Sampling", count * per_term) as progress:
        record: list[Batch] = []
        points, first = evaluate_chunk(0, record)
        sums = np.zeros((scrambles, 4 + k, len(first)))
        for start in range(0, count, chunk):
            y = evaluate_chunk(start)[1] if start else first
            by_position = y.reshape(len(y), per_term, -1).swapaxes(0, 1)
            terms = design.compute_terms(by_position, all_ranks[start : start + chunk])
            blocks = terms.reshape(*terms.shape[:2], -1, block_size).sum(axis=3)
            sums[start // size :][: blocks.shape[2]] += np.moveaxis(blocks, 2, 0)
    analyser.warn_of_failures(count - int(sums[:, 0, 0].sum()), count, "base points")

    def select_points(selection: Indices) -> Array:
        return points[:, selection].reshape(-1, space.dimension)

    indices = [estimate_shapley_effects(each, confidence) for each in np.moveaxis(sums, 2, 0)]
    biases = np.array(
        [estimate_matching_bias(each, mismatches) for each in np.moveaxis(sums, 2, 0)]
    )
    return add_term_errors(
        analyser,
        _add_matching_errors(analyser, design, indices, biases),
        first,
        record,
        np.arange(first.shape[1]).reshape(per_term, -1).T,
        (points[0], points[1]),
        select_points,
        lambda selection: partial(design.iter_pseudo_values, all_ranks[selection]),
        order="F",
    )


def _add_matching_errors(
    analyser: SensitivityAnalyser,
    design: ShapleyDesign,
    indices: list[SensitivityIndices],
    biases: Vector,
) -> list[SensitivityIndices]:
    """The bias may move to any input, except one that never changed the output.

    All scrambles share a sample of reference rows, so the jackknife misses that sample's error.
    """
    if not design.matched_blocks:
        return indices
    counts = [len(block.rows) for block in design.matched_blocks if not block.is_table]
    reference_ratio = sqrt(analyser.samples / min(counts, default=inf))
    has_table = any(block.is_table for block in design.matched_blocks)
    source, widened = ErrorSource.DATA if has_table else ErrorSource.SAMPLING, []
    for each, bias in zip(indices, biases, strict=True):
        terms: ErrorTerms = {}
        for i, effect in enumerate(each.measures["shapley"]):
            if effect.std_error > 0:
                error = hypot(bias, reference_ratio * effect.std_error)
                terms["shapley", i] = {source: ErrorTerm.from_std(error, analyser.spec.confidence)}
        widened.append(add_index_errors(each, terms))
    variances = [getattr(each.summary["variance"], "value", 0.0) for each in indices]
    if analyser.evaluator and analyser.evaluator.curves.by_name and sum(variances) > 0:
        biases = np.array([np.average(biases, weights=variances)])  # minor modes are rough
    if biases.max() > _MAX_MATCHING_BIAS:
        analyser.warnings.append(
            f"Dependent inputs are conditioned by nearest neighbours, whose mismatch may move "
            f"{biases.max():.0%} of the variance between inputs; the intervals include that. "
            "It vanishes if inputs that depend on each other share one of `groups`."
        )
    return widened
