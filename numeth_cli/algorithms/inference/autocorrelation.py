"""Detect autocorrelation in standardised residuals, and find its effect on the parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.inference.discrepancy import Discrepancy, RowSequence
from numeth_cli.algorithms.inference.error_parameters import (
    ErrorParameter,
    LinearizedLikelihood,
    ParameterMixture,
)
from numeth_cli.algorithms.inference.likelihood import ObservationErrorModel
from numeth_cli.arrays import Array, Matrix, Vector

_MIN_Z_SCORE, _BLOCK_GROWTH = 2.5, 3
MIN_PAIR_COUNT, _LARGE_PAIR_COUNT = 8, 15  # Of adjacent rows or blocks.
_Z_PENALTY = 0.4  # For the further tests on blocks, and where few pairs make z far from normal.
_MIN_MEAN_SQUARE = 0.05  # Residuals far below the stated std are no evidence about the errors.
_MAX_SAMPLED_ROW_COUNT = 3000  # With more rows, the most likely correlation stands for all.
_WHITE_FRACTION_RANGE, _MAX_STD_FACTOR = (1e-3, 0.999), 10


@dataclass(frozen=True)
class Autocorrelation:
    """The model c²[w² I + (1 - w²) exp(-d/length)] for one output's standardised residuals."""

    along: str
    sequence: RowSequence
    z_score: float
    rms: float  # Of the residuals.

    def list_parameters(self, output: str, *, is_std_known: bool) -> list[ErrorParameter]:
        """Return w, the length and c. A stated std is never reduced."""
        factors = 1 if is_std_known else self.rms / 3, _MAX_STD_FACTOR * max(self.rms, 1)
        return [
            ErrorParameter(f"{output}_white_fraction", *_WHITE_FRACTION_RANGE, is_log=False),
            ErrorParameter(f"{output}_correlation_length", *self.sequence.length_range),
            ErrorParameter(f"{output}_std_factor", *factors),
        ]

    def split_error(self, std: Array, w: Array, length: Array) -> tuple[Array, Discrepancy]:
        """Return the independent and the correlated part of an error of the total `std`."""
        return w * std, Discrepancy(np.sqrt(1 - w**2) * std, length, self.sequence)


def find_autocorrelation(
    residuals: Vector, sequences: Mapping[str, RowSequence]
) -> Autocorrelation | None:
    """Return the clearest positive autocorrelation among `sequences`, if any is significant."""
    mean_square = float(np.mean(residuals**2))
    if not mean_square > _MIN_MEAN_SQUARE:
        return None
    scores = {name: _compute_z_score(residuals, each) for name, each in sequences.items()}
    along = max(scores, key=scores.__getitem__)
    if scores[along] <= _MIN_Z_SCORE:
        return None
    return Autocorrelation(along, sequences[along], scores[along], mean_square**0.5)


def _compute_z_score(residuals: Vector, sequence: RowSequence) -> float:
    """The largest lag-1 z-score of block sums, which also reveal a weak, slow correlation."""
    values, is_first = residuals[sequence.order], np.isinf(sequence.gaps)
    indices = np.arange(len(values))
    ranks = indices - np.maximum.accumulate(np.where(is_first, indices, 0))
    best, size = -np.inf, 1
    while True:
        starts = np.flatnonzero(ranks % size == 0)
        sums, is_paired = np.add.reduceat(values, starts), ~is_first[starts[1:]]
        if (pair_count := int(is_paired.sum())) < MIN_PAIR_COUNT:
            return float(best)
        products = (sums[1:] * sums[:-1])[is_paired]
        # The larger variance holds also for unequal stds. Fitting biases the correlation by -1/n.
        variance = max(products @ products / 2, pair_count * np.mean(sums**2) ** 2)
        z_score = products.sum() / np.sqrt(variance) + 1 / np.sqrt(pair_count)
        z_score -= _Z_PENALTY * (size > 1 or pair_count < _LARGE_PAIR_COUNT)
        best, size = max(best, z_score), size * _BLOCK_GROWTH


def remove_fitted_part(residuals: Sequence[Vector], slopes: Sequence[Matrix]) -> list[Vector]:
    """Return each output's `residuals` (rows,) less the joint regression on `slopes` (p, rows)."""
    jacobian = np.hstack(slopes)
    shift = np.linalg.lstsq(jacobian.T, np.concatenate(residuals))[0]
    return [values - shift @ each for values, each in zip(residuals, slopes, strict=True)]


def sample_correlated_mixture(
    residuals: Sequence[Vector],
    slopes: Sequence[Matrix],
    correlations: Sequence[Autocorrelation | None],
    is_std_known: Sequence[bool],
    rng: np.random.Generator,
) -> ParameterMixture:
    """Return the generalised least-squares solution for each plausible correlation.

    Each output has standardised `residuals` (rows,) and `slopes` (p, rows).
    """

    def build_error_models(values: Matrix) -> list[ObservationErrorModel]:
        models, columns = [], iter(values.T)
        for each in correlations:
            std, discrepancy = np.ones(()), None
            if each:
                w, length, factor = next(columns), next(columns), next(columns)
                std, discrepancy = each.split_error(factor, w, length)
            models.append(ObservationErrorModel(False, std, discrepancy=discrepancy))
        return models

    parameters = [
        parameter
        for each, is_known in zip(correlations, is_std_known, strict=True)
        for parameter in (each.list_parameters("", is_std_known=is_known) if each else ())
    ]
    zeros = [np.zeros_like(each) for each in residuals]
    likelihood = LinearizedLikelihood(parameters, build_error_models, residuals, zeros, slopes)
    if likelihood.row_count > _MAX_SAMPLED_ROW_COUNT:
        return likelihood.build_mixture(likelihood.find_maximum(is_restricted=True)[None])
    return likelihood.sample_mixture(rng)
