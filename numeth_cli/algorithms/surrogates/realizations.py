"""Realizations of the true function behind a surrogate of any kind, in natural units."""

from collections.abc import Callable, Sequence
from math import sqrt
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.regression.polynomial import Polynomial
from numeth_cli.algorithms.surrogates.accuracy import Emulator
from numeth_cli.algorithms.surrogates.between_level_variance import (
    BetweenLevelEmulator,
    BetweenLevelError,
)
from numeth_cli.algorithms.surrogates.gp.sample_paths import ErrorPaths
from numeth_cli.algorithms.surrogates.kriging import Kriging, encode_features
from numeth_cli.algorithms.surrogates.lack_of_fit import LinearModel, draw_uniform_field
from numeth_cli.algorithms.surrogates.pce.fitting import PolynomialChaosExpansion
from numeth_cli.algorithms.surrogates.residual_field import draw_antithetic_normals
from numeth_cli.arrays import Matrix

type ResponseSampler = Callable[[Matrix], Matrix]  # from (n, factors) to (count, n)

_CHUNK_ROWS = 1024
_BETWEEN_LEVEL_CENTRE_COUNT = 4  # an interpolation error has one sign over much of the domain


def draw_response_sampler(
    surrogate: Emulator | Polynomial,
    factors: Sequence[Factor],
    anchors: Matrix,
    count: int,
    rng: np.random.Generator,
    *,
    is_noisy: bool = False,
    level_errors: Sequence[BetweenLevelError] = (),
) -> ResponseSampler:
    """Draw `count` fixed functions that the surrogate's data and cross-validation allow.

    `factors` bound the training data, and `anchors` (m, factors) are typical of the points to
    come. With `is_noisy`, the target is the mean response, and a process's nugget is no error.
    """
    if isinstance(surrogate, BetweenLevelEmulator):
        level_errors = surrogate.level_errors
        surrogate = surrogate.emulator
    match surrogate:
        case Kriging():
            sample = _draw_kriging_sampler(surrogate, anchors, count, rng, is_noisy=is_noisy)
        case PolynomialChaosExpansion():
            sample = LinearModel.from_expansion(surrogate).draw_sampler(factors, count, rng)
        case Polynomial():
            model = LinearModel.from_polynomial(surrogate, factors)
            sample = model.draw_sampler(factors, count, rng)
        case _:
            raise TypeError(f"no realizations are defined for {type(surrogate).__name__}")
    if level_errors:
        sample = _add_between_level_errors(sample, level_errors, factors, count, rng)

    def sample_in_chunks(x: Matrix) -> Matrix:
        values = np.empty((count, len(x)))
        for start in range(0, len(x), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            values[:, rows] = sample(x[rows])
        return surrogate.to_original_units(values) if isinstance(surrogate, Polynomial) else values

    return sample_in_chunks


def _draw_kriging_sampler(
    model: Kriging[Any], anchors: Matrix, count: int, rng: np.random.Generator, *, is_noisy: bool
) -> ResponseSampler:
    features = model.encode_features(anchors)
    paths = ErrorPaths.draw_paths(model.process, features, count, rng, is_noisy=is_noisy)

    def sample(x: Matrix) -> Matrix:
        features = model.encode_features(x)
        moments = model.predict_latent(features, noisy=False)
        return model.to_response_mean(moments[0] + paths.evaluate(features, moments))

    return sample


def _add_between_level_errors(
    sample_at_levels: ResponseSampler,
    level_errors: Sequence[BetweenLevelError],
    factors: Sequence[Factor],
    count: int,
    rng: np.random.Generator,
) -> ResponseSampler:
    field = draw_uniform_field(factors, _BETWEEN_LEVEL_CENTRE_COUNT, np.ones(count), rng)
    offsets = draw_antithetic_normals(count, 1, rng)

    def sample(x: Matrix) -> Matrix:
        std = np.hypot.reduce([error.std(x) for error in level_errors])
        errors = (offsets + field.evaluate(encode_features(factors, x))[0]) / sqrt(2)
        return sample_at_levels(x) + std * errors

    return sample
