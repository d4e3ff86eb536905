"""Plausible alternatives to a model's outputs, through which its error reaches any statistic."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.probability.error_sources import ErrorSource, ErrorTerm
from numeth_cli.arrays import Array, Batch
from numeth_cli.models.model import OutputSampler

REALIZATION_COUNT = 200  # gives a standard error to about 5%


@dataclass(frozen=True)
class Realizations:
    """A fixed set of alternative models for one source of error. Using them costs no model run.

    Realization m is the same function in every call, so its errors are correlated between points.
    """

    sample_outputs: OutputSampler
    add_derived_outputs: Callable[[Batch, Batch], dict[str, Array]]

    def iter_outputs(self, batch: Batch, outputs: Batch) -> Iterator[dict[str, Array]]:
        """Yield each realization's outputs at `batch`, given the evaluator's `outputs` there."""
        sampled = self.sample_outputs(batch, outputs)
        for values in zip(*sampled.values(), strict=True):
            yield self.add_derived_outputs(
                batch, {**outputs, **dict(zip(sampled, values, strict=True))}
            )


def estimate_error_terms[Name: Hashable](
    realizations: Mapping[ErrorSource, Realizations],
    batch: Batch,
    outputs: Batch,
    compute_statistics: Callable[[Batch], Mapping[Name, float]],
    confidence: float,
) -> dict[Name, dict[ErrorSource, ErrorTerm]]:
    """Return each statistic's error terms, from its changes between realizations at `batch`.

    The points are common to all realizations, so their sampling error largely cancels.
    """
    nominal = compute_statistics(outputs)
    terms: dict[Name, dict[ErrorSource, ErrorTerm]] = {name: {} for name in nominal}
    for source, alternatives in realizations.items():
        samples = [compute_statistics(each) for each in alternatives.iter_outputs(batch, outputs)]
        for name, value in nominal.items():
            deviations = np.array([sample[name] for sample in samples]) - value
            terms[name][source] = ErrorTerm.from_deviations(deviations, confidence)
    return terms
