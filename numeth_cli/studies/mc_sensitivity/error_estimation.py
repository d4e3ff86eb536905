"""The errors of the sensitivity methods that are due to the model and the input data."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal, cast

import numpy as np

from numeth_cli.algorithms.probability.data_error import SampledRows
from numeth_cli.algorithms.sensitivity.indices import (
    PseudoValueFunction,
    SensitivityIndices,
)
from numeth_cli.algorithms.sensitivity.local import (
    iter_local_pseudo_values,
)
from numeth_cli.algorithms.sensitivity.propagation import (
    ErrorTerms,
    add_index_errors,
    estimate_data_terms,
    estimate_model_terms,
    estimate_selection_terms,
)
from numeth_cli.arrays import (
    Array,
    Batch,
    Indices,
    Matrix,
    concatenate_batches,
    select_points,
)
from numeth_cli.studies.common import index_errors

if TYPE_CHECKING:
    from numeth_cli.studies.common.emulation.emulator import Emulator
    from numeth_cli.studies.mc_sensitivity.methods import SensitivityAnalyser

_POINT_COUNT = 2**14  # for the errors that need no evaluation of the model
_CRASH_REGION_COUNT = 100


def add_term_errors(
    analyser: SensitivityAnalyser,
    indices: Sequence[SensitivityIndices],
    y: Matrix,
    record: Sequence[Batch],
    point_indices: Indices,
    draws: Sequence[Matrix],
    get_points: Callable[[Indices], Matrix],
    get_statistics: Callable[[Indices], PseudoValueFunction],
    order: Literal["C", "F"] = "C",
) -> dict[str, SensitivityIndices]:
    """Widen each output's `indices`, given its row of `y` and all the outputs in `record`.

    A term of the estimator takes the points in a row of `point_indices`, and the inputs in a
    row of each of `draws`. `get_points` and `get_statistics` describe a subset of the terms,
    whose points are listed by term (`order` C) or by position in the term (F).
    """
    confidence, space = analyser.spec.confidence, analyser.plan.space
    terms_by_output: list[list[ErrorTerms]] = [[] for _ in indices]
    has_tables = analyser.evaluator is not None and space is not None and space.datasets
    if has_tables or analyser.has_model_errors:
        terms = np.flatnonzero(np.isfinite(y).all(axis=0)[point_indices].all(axis=1))
    if has_tables and terms.size > 1:
        rows = SampledRows.from_points(analyser.space, *(x[terms] for x in draws))
        assert rows
        statistics, points = get_statistics(terms), point_indices[terms].ravel(order)
        for values, errors in zip(y, terms_by_output, strict=True):
            errors.append(estimate_data_terms(statistics, values[points], rows, confidence))
    if analyser.has_model_errors and terms.size > 1:
        terms = terms[: index_errors.count_realization_terms(point_indices.shape[1], len(y))]
        statistics, points = get_statistics(terms), point_indices[terms].ravel(order)
        outputs = concatenate_batches(record)
        alternatives = index_errors.sample_alternatives(
            analyser.evaluator,
            analyser.space.to_batch(get_points(terms)),
            select_points(outputs, points),
            analyser.outputs,
            analyser.context,
            analyser.to_columns,
        )
        for name, values, errors in zip(analyser.outputs, y, terms_by_output, strict=True):
            errors.append(
                estimate_model_terms(statistics, values[points], alternatives[name], confidence)
            )
    if analyser.plan.emulator and not analyser.plan.emulator.data.is_successful.all():
        terms = np.arange(len(point_indices))[: _POINT_COUNT // point_indices.shape[1]]
        y, masks = _sample_crash_regions(analyser, analyser.plan.emulator, get_points(terms))
        positions = np.arange(masks.shape[1]).reshape(len(terms), -1, order=order)
        statistics, masks = get_statistics(terms), masks[:, positions].all(axis=2)
        for values, errors in zip(y, terms_by_output, strict=True):
            errors.append(estimate_selection_terms(statistics, values, masks, confidence))
    widened = (add_index_errors(i, *e) for i, e in zip(indices, terms_by_output, strict=True))
    return dict(zip(analyser.outputs, widened, strict=True))


def _sample_crash_regions(
    analyser: SensitivityAnalyser, emulator: Emulator, x: Matrix
) -> tuple[Matrix, Array]:
    """Return the unmasked outputs, and the nominal and plausible masks of successful points."""
    batch, model = analyser.space.to_batch(x), emulator.model
    outputs = emulator.evaluator.add_derived_outputs(batch, emulator.predict(batch)[0])
    nominal = ~model.predict_crashes(model.encode_inputs(batch))
    masks = model.sample_success(batch, _CRASH_REGION_COUNT, analyser.context.create_rng("crashes"))
    return analyser.stack_outputs(outputs), np.vstack([nominal, masks])


def add_local_errors(
    analyser: SensitivityAnalyser, outputs: dict[str, SensitivityIndices], stencil: Matrix
) -> dict[str, SensitivityIndices]:
    if not (analyser.has_model_errors or analyser.space.datasets):
        return {name: add_index_errors(indices) for name, indices in outputs.items()}
    confidence, record = analyser.spec.confidence, list[Batch]()
    y, alternatives = np.zeros((len(outputs), len(stencil))), {}
    if analyser.has_model_errors:
        y, batch = analyser.evaluate_model(stencil, record), analyser.space.to_batch(stencil)
        alternatives = index_errors.sample_alternatives(
            analyser.evaluator,
            batch,
            record[0],
            analyser.outputs,
            analyser.context,
            analyser.to_columns,
        )
    sample = analyser.space.sample(analyser.context.create_rng("samples"), _POINT_COUNT)
    rows, widened = SampledRows.from_points(analyser.space, sample), {}
    for (name, indices), values in zip(outputs.items(), y, strict=True):
        gradient = np.array([estimate.value for estimate in indices.measures["gradient"]])
        value = cast("float", indices.summary["value"])
        linearize = partial(iter_local_pseudo_values, value, gradient, stencil)
        # The shares' changes under realizations need only a rough correlation.
        statistics = partial(linearize, sample[:512])
        terms = [estimate_model_terms(statistics, values, alternatives.get(name, {}), confidence)]
        if rows:
            terms.append(estimate_data_terms(partial(linearize, sample), values, rows, confidence))
        widened[name] = add_index_errors(indices, *terms)
    return widened
