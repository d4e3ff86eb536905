"""Stepwise uncertainty reduction for statistics that are averages over anchor points.

A statistic S = mean_i T(x_i, y(x_i)) is linearised in the latent processes z_k, with slopes g_ki.
A run at c lowers the variance of S by Σ_k (g_k' C_k[:, c])² / (C_k[c, c] + noise), where C_k is
the posterior covariance, and the mean variance of T by Σ_k g_k²' C_k[:, c]² over the same divisor.
"""

from collections.abc import Callable, Sequence

import numpy as np

from numeth_cli.algorithms.surrogates.multi_output import MultiOutputKriging
from numeth_cli.arrays import Array, Indices, Matrix, Vector

MAX_ANCHOR_COUNT = 1024  # more are thinned in proportion to their share of the variance
# Slopes are secants over the larger of these multiples of the posterior and the output's standard
# deviations, so that an indicator has one.
_SECANT_STEP, _MIN_SECANT_STEP = 1.5, 0.02
_MAX_COMPONENT_COUNT, _MIN_COMPONENT_SHARE = 6, 0.02  # of those whose covariance is computed
_NEGLIGIBLE_VARIANCE = 1e-12  # relative to a term's variance; such a term attracts no run
_UNIFORM_SHARE = 0.02  # of the weight, so that runs are spread even if no term has a slope


def select_variance_reducing_points(
    model: MultiOutputKriging,
    x: Matrix,
    compute_terms: Callable[[Matrix], Sequence[Array]],
    size: int,
    rng: np.random.Generator,
    *,
    candidates: Matrix,
    pending: Matrix,
    is_allowed: Callable[[Matrix], Array],
    row_count: int = 1,
    mean_share: float = 0.0,
) -> Indices:
    """Return up to `size` indices into `x` stacked on `candidates`, chosen greedily.

    `x` has `row_count` consecutive blocks of n anchors. `compute_terms` maps the outputs there,
    shape (m, len(x)), to terms of shape (..., n), which all get equal priority. `mean_share` of
    the score is the variance of the terms' means, and the rest their pointwise variance. Each
    choice is conditioned on `pending` and the earlier choices, which spreads a batch.
    """
    weights, influences, stds = _linearize_terms(model, x, compute_terms, row_count)
    shares = weights * stds**2
    anchor_indices, multiplicity = _thin_anchors(shares.sum(axis=0), rng)
    points = np.vstack([x[anchor_indices], candidates, pending])
    anchors, totals = slice(len(anchor_indices)), shares.sum(axis=1)
    ranked = np.argsort(-totals, kind="stable")[:_MAX_COMPONENT_COUNT]
    ranked = ranked[totals[ranked] >= _MIN_COMPONENT_SHARE * totals.max()]
    weights = weights[ranked][:, anchor_indices] * multiplicity
    influences = influences[ranked][:, :, anchor_indices] * multiplicity
    covariances, noises = [], []
    for k in ranked:
        kriging = model.components[k].model
        features = kriging.encode_features(points)
        covariances.append(kriging.process.predict_covariance(features, features))
        noises.append(kriging.process.noise_std**2)
    mean_variances = sum(
        np.einsum("si,si->s", g @ c[anchors, anchors], g)
        for g, c in zip(influences, covariances, strict=True)
    )
    mean_weights = 1 / np.maximum(mean_variances, 1e-150) / influences.shape[1]

    def condition_on_point(index: int) -> None:
        for covariance, noise in zip(covariances, noises, strict=True):
            column = covariance[index].copy()
            covariance -= np.outer(column, column / (max(column[index], 0) + noise))
        is_free[(points == points[index]).all(axis=1)] = False

    is_free = is_allowed(points)
    for index in range(len(points) - len(pending), len(points)):
        condition_on_point(index)
    chosen: list[int] = []
    while len(chosen) < size and is_free.any():
        score = np.zeros(len(points))
        for w, g, c, noise in zip(weights, influences, covariances, noises, strict=True):
            gain = (1 - mean_share) * np.einsum("i,ij,ij->j", w, c[anchors], c[anchors])
            if mean_share:
                gain += mean_share * mean_weights @ (g @ c[anchors]) ** 2
            score += gain / (np.maximum(c.diagonal(), 0) + noise)
        score = np.nan_to_num(score)
        score[~is_free] = -np.inf
        chosen.append(int(score.argmax()))
        if len(chosen) < size:
            condition_on_point(chosen[-1])
    return np.append(anchor_indices, len(x) + np.arange(len(candidates)))[chosen]


def _linearize_terms(
    model: MultiOutputKriging,
    x: Matrix,
    compute_terms: Callable[[Matrix], Sequence[Array]],
    row_count: int,
) -> tuple[Matrix, Array, Matrix]:
    """Return the pointwise weights (K, N), the slopes (K, terms, N) and the latent σ (K, N)."""
    krigings = [component.model for component in model.components]
    predictions = [each.process.predict(each.encode_features(x)) for each in krigings]
    means, stds = np.array(predictions).swapaxes(0, 1)
    values = np.array([each.to_response_mean(z) for each, z in zip(krigings, means, strict=True)])
    outputs, n = model.to_outputs(values), len(x) // row_count

    def evaluate_terms(outputs: Matrix) -> list[Matrix]:
        return [np.asarray(term, dtype=float).reshape(-1, n) for term in compute_terms(outputs)]

    terms = [np.nan_to_num(term) for term in evaluate_terms(outputs)]
    spreads = np.array([term.var(axis=1).sum() for term in terms])
    slopes, squares = np.zeros((2, len(krigings), len(spreads), len(x)))
    for k, direction in enumerate(model.basis):
        step = np.maximum(_SECANT_STEP * stds[k], _MIN_SECANT_STEP * krigings[k].process.y.std())
        changes = [krigings[k].to_response_mean(means[k] + s) - values[k] for s in (step, -step)]
        for row in range(row_count):
            block, is_in_block = slice(row * n, (row + 1) * n), np.arange(len(x)) // n == row
            ends = (evaluate_terms(outputs + np.outer(direction, c * is_in_block)) for c in changes)
            for s, (upper, lower) in enumerate(zip(*ends, strict=True)):
                secant = (upper - lower) / (2 * step[block])
                slope = np.nan_to_num(secant, posinf=0, neginf=0)
                slopes[k, s, block], squares[k, s, block] = slope.sum(0), (slope**2).sum(0)
    variances = np.einsum("ksi,ki->s", squares, stds**2)
    priorities = 1 / (variances + _NEGLIGIBLE_VARIANCE * n * spreads + 1e-150) / len(spreads)
    weights = np.einsum("ksi,s->ki", squares, priorities)
    scales = np.array([each.process.scale for each in krigings])[:, None]
    uniform = scales**-2 / np.sum((stds / scales) ** 2)
    return weights + _UNIFORM_SHARE * uniform, slopes, stds


def _thin_anchors(shares: Vector, rng: np.random.Generator) -> tuple[Indices, Vector]:
    """Return a systematic sample in proportion to `shares`, and its importance weights."""
    if len(shares) <= MAX_ANCHOR_COUNT:
        return np.arange(len(shares)), np.ones(len(shares))
    expected_counts = MAX_ANCHOR_COUNT * shares / shares.sum()
    cumulative = np.floor(expected_counts.cumsum() + rng.random())
    counts = np.diff(cumulative, prepend=0)
    indices = np.flatnonzero(counts)
    return indices, counts[indices] / expected_counts[indices]
