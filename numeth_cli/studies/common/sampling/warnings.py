"""Diagnostic warnings for a finished simulation."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.probability.weights import compute_effective_sample_size
from numeth_cli.algorithms.sampling.accumulators import OutputSummary
from numeth_cli.algorithms.sampling.chunk import SampleChunk
from numeth_cli.algorithms.sampling.diagnostics import has_heavy_tail
from numeth_cli.algorithms.sampling.simulation import SimulationResult
from numeth_cli.arrays import Array
from numeth_cli.results import format_value
from numeth_cli.studies.common.sampling.fields import MonteCarloEstimates
from numeth_cli.text_format import join_words

_MIN_EFFECTIVE_SIZE = 30  # Effective terms, below which a weighted sum is far from normal.
_MAX_HALF_WIDTHS = 3  # Between the mean weight and its expectation, 1.
_MIN_STD_RELATIVE_ERROR = 0.05  # A std that is estimated better than this needs no tail test.


def iter_warnings(
    simulation: SimulationResult, estimates: MonteCarloEstimates, space: InputSpace
) -> Iterator[str]:
    pilot, accumulator = simulation.pilot, simulation.accumulator
    if pilot.weights is None:
        if names := find_heavy_tailed_outputs(pilot, estimates.outputs, space):
            yield f"{format_heavy_tail_warning(names)} Those of quantiles and probabilities hold."
    else:
        yield from _iter_weight_warnings(simulation)
    for name in pilot.controls:
        if accumulator.is_control_inconsistent(name):
            observed = format_value(accumulator.estimate_control_mean(name))
            expected = format_value(accumulator.request.control_means[name])
            yield (
                f"The control variate for {name} was not used: its sample mean is {observed}, not "
                f"{expected}. Check control_variate.means."
            )
    for name in pilot.conditions:
        if not accumulator.get_total_weight(name, event=True):
            yield f"The condition of {name} never held, so its probability is unknown."


def find_heavy_tailed_outputs(
    pilot: SampleChunk, outputs: Mapping[str, OutputSummary], space: InputSpace
) -> list[str]:
    values = {name: y[~np.isnan(y)] for name, y in pilot.outputs.items()}
    return [
        name
        for name, y in values.items()
        if outputs[name].std.std_error > _MIN_STD_RELATIVE_ERROR * outputs[name].std.value
        and (not space.finite_variance or has_heavy_tail(np.abs(y - np.median(y))))
    ]


def format_heavy_tail_warning(names: Sequence[str]) -> str:
    return (
        f"A few samples dominate the variance of {join_words(names, limit=3)}, which "
        "may be infinite. The moments' intervals may be too narrow."
    )


def _iter_weight_warnings(simulation: SimulationResult) -> Iterator[str]:
    pilot, accumulator = simulation.pilot, simulation.accumulator
    assert pilot.weights is not None and accumulator.request.weighting
    w, growth = pilot.weights, accumulator.n / pilot.weights.size
    mean, effective, _ = accumulator.summarize_weights()
    bounded = accumulator.request.weighting.defensive > 0
    is_biased = abs(mean.value - 1) > _MAX_HALF_WIDTHS * mean.half_width + 1e-9
    if effective < _MIN_EFFECTIVE_SIZE or is_biased:
        yield (
            f"The importance weights cannot be trusted: their mean is {format_value(mean)} "
            f"(expected 1) and the effective sample size is {effective:.0f}. Widen the proposal "
            "or raise importance.defensive."
        )
    elif not bounded and has_heavy_tail(w.ravel()):
        yield (
            "The importance weights cannot be trusted: their tail is too heavy for a finite "
            "variance. Widen the proposal, or set importance.defensive above 0."
        )
    terms: dict[str, Array] = {f"P({name})": w * hit for name, hit in pilot.hits.items()}
    terms |= {f"the mean of {k}": w * abs(np.nan_to_num(y)) for k, y in pilot.outputs.items()}
    if names := [
        name
        for name, term in terms.items()
        if 0 < growth * compute_effective_sample_size(term.ravel()) < _MIN_EFFECTIVE_SIZE
    ]:
        yield (
            f"A few heavily weighted samples dominate {join_words(names, limit=3)}, so the "
            "interval cannot be trusted: the proposal undersamples the important region."
        )
