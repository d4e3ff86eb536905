"""Widen a posterior and its evidence by the surrogate's and the discretization error."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import log, sqrt

import numpy as np
from scipy.special import logsumexp

from numeth_cli.algorithms.inference.model_error import (
    PosteriorShifts,
    compute_posterior_shifts,
    find_nearest_draws,
    marginalize_errors,
)
from numeth_cli.algorithms.inference.posterior import LogLikelihood, Posterior
from numeth_cli.algorithms.probability.error_sources import ErrorSource, ErrorTerm
from numeth_cli.algorithms.probability.weights import LOG_2PI
from numeth_cli.arrays import Array, Batch, Indices, Matrix, Vector
from numeth_cli.models.realizations import REALIZATION_COUNT, Realizations
from numeth_cli.studies.common.bayes.problem import CalibrationProblem

_MARGINAL_REALIZATION_COUNT = 32
_INEXPENSIVE_ANCHOR_COUNT, _EXPENSIVE_ANCHOR_COUNT = 200, 16
_MIN_ANCHORS_PER_COEFFICIENT = 4
_CHUNK_VALUE_COUNT = 2**22
_MAX_LINEAR_ERROR = 1.0  # The mean of |W|², up to which a first-order shift suffices.
_PRIOR_PROBE_COUNT, _CRASH_POINT_COUNT = 1000, 2000
_MAX_UNRESOLVED_MASS = 0.01  # Of the evidence, where the surrogate cannot exclude another mode.


@dataclass(frozen=True)
class ModelErrorEffects:
    """The contribution of each source of the model's error."""

    nominal: Posterior  # As if the model were exact.
    parameter_errors: dict[ErrorSource, Vector]  # In natural units.
    evidence_terms: dict[ErrorSource, ErrorTerm]


@dataclass(frozen=True)
class _ResidualSample:
    """Standardised residuals at some points; see `algorithms.inference.model_error`."""

    residuals: Matrix
    log_normalizers: Vector  # log likelihood + |r|²/2; -inf where the likelihood is zero.
    errors: Array

    @property
    def squared_errors(self) -> Vector:
        return np.mean(np.vecdot(self.errors, self.errors), axis=1)

    def compute_marginal_log_likelihood(self) -> Vector:
        """Return the log likelihood with W integrated out."""
        misfits, log_determinants = marginalize_errors(self.residuals, self.errors)
        return self.log_normalizers - (misfits + log_determinants) / 2


def _sample_residuals(
    problem: CalibrationProblem,
    batch: Batch,
    outputs: Batch,
    realizations: Collection[Realizations],
) -> _ResidualSample:
    """`outputs` are the evaluator's at `batch`. The errors of several sources are added."""
    standardize_residuals = problem.create_standardizer(batch)
    residuals, log_scales = standardize_residuals(outputs)
    errors = sum(
        np.stack(
            [standardize_residuals(each)[0] for each in source.iter_outputs(batch, outputs)], 1
        )
        - residuals[:, None]
        for source in realizations
    )
    is_valid = np.isfinite(log_scales + residuals.sum(axis=1))
    return _ResidualSample(
        np.where(is_valid[:, None], residuals, 0.0),
        np.where(is_valid, -log_scales - residuals.shape[1] * LOG_2PI / 2, -np.inf),
        np.nan_to_num(errors, posinf=0, neginf=0).clip(-1e6, 1e6),
    )


def _iter_residual_samples(
    problem: CalibrationProblem, u: Matrix, realizations: Collection[Realizations]
) -> Iterator[_ResidualSample]:
    """Evaluate the points `u` in chunks that fit in memory."""
    value_count = _MARGINAL_REALIZATION_COUNT * problem.dataset.observation_count
    size = 1 + _CHUNK_VALUE_COUNT // value_count
    for start in range(0, len(u), size):
        yield _sample_residuals(problem, *problem.evaluate(u[start : start + size]), realizations)


def include_model_error(
    problem: CalibrationProblem,
    nominal: Posterior,
    sample_posterior: Callable[[LogLikelihood], Posterior],
    rng: np.random.Generator,
) -> tuple[Posterior, ModelErrorEffects]:
    """Return the mixture of the posteriors under the model's realizations, to first order.

    That cannot move mass between modes or levels. Where a large error may do so, half of the
    weight goes to `sample_posterior` of the likelihood with the error integrated out.
    """
    space, evaluator = problem.space, problem.predictor.evaluator
    count = _INEXPENSIVE_ANCHOR_COUNT if problem.is_inexpensive else _EXPENSIVE_ANCHOR_COUNT
    count = max(count, _MIN_ANCHORS_PER_COEFFICIENT * (space.dimension + 1))
    anchors = nominal.resample_points(count, rng)
    batch, outputs = problem.evaluate(anchors)
    samples = {
        source: _sample_residuals(problem, batch, outputs, [realizations])
        for source, realizations in evaluator.draw_realizations(batch, outputs, rng).items()
    }
    effects = ModelErrorEffects(nominal, {}, {})
    nearest = find_nearest_draws(anchors, nominal.points, 1)[:, 0]
    x, shifts, evidence_changes = space.from_normal(anchors), {}, {}
    for source, sample in samples.items():
        change = compute_posterior_shifts(anchors, sample.residuals, sample.errors)
        if source is ErrorSource.SURROGATE:
            change = _add_crash_shifts(change, problem, nominal, rng)
        shifts[source], evidence_changes[source] = change.shifts, change.log_evidence_changes
        shifted = space.from_normal((anchors[:, None] + change.shifts).reshape(-1, x.shape[1]))
        deviations = shifted.reshape(change.shifts.shape) - x[:, None]
        effects.parameter_errors[source] = np.sqrt(np.mean(deviations**2, axis=(0, 1)))

    def shift_points(points: Matrix, nearest: Indices, sources: Collection[ErrorSource]) -> Matrix:
        indices = rng.integers(REALIZATION_COUNT, size=len(points))
        shifted = points + sum(shifts[source][nearest, indices] for source in sources)
        if problem.emulator is None or problem.emulator.data.is_successful.all():
            return shifted
        is_valid = np.isfinite(problem.compute_log_likelihood(shifted))  # No crash is predicted.
        return np.where(is_valid[:, None], shifted, points)

    posterior = replace(nominal, points=shift_points(nominal.points, nearest, list(samples)))
    if sources := [s for s in samples if s is ErrorSource.SURROGATE or not space.continuous]:
        drawn = evaluator.draw_realizations(batch, outputs, rng, _MARGINAL_REALIZATION_COUNT)
        realizations = [drawn[source] for source in sources]
        squared_errors = [samples[source].squared_errors.mean() for source in sources]
        if sum(squared_errors) > _MAX_LINEAR_ERROR or (
            problem.is_inexpensive and _has_unresolved_mass(problem, nominal, realizations, rng)
        ):
            marginal = sample_posterior(
                partial(_compute_marginal_log_likelihood, problem, realizations)
            )
            source = sources[int(np.argmax(squared_errors))]
            excess = _compute_excess_std(problem, nominal, marginal)
            effects.parameter_errors[source] = np.hypot(
                effects.parameter_errors[source], excess
            ) / sqrt(2)
            differences = np.full(REALIZATION_COUNT, marginal.log_evidence - nominal.log_evidence)
            evidence_changes[source] = np.append(evidence_changes[source], differences)
            nearest = find_nearest_draws(anchors, marginal.points, 1)[:, 0]
            points = shift_points(
                marginal.points, nearest, [s for s in samples if s not in sources]
            )
            posterior = replace(
                posterior,
                points=np.vstack([posterior.points, points]),
                weights=np.append(posterior.weights, marginal.weights) / 2,
            )
    for source, changes in evidence_changes.items():
        effects.evidence_terms[source] = ErrorTerm.from_deviations(changes, problem.spec.confidence)
    return posterior, effects


def _add_crash_shifts(
    change: PosteriorShifts,
    problem: CalibrationProblem,
    nominal: Posterior,
    rng: np.random.Generator,
) -> PosteriorShifts:
    """Add the effect of each plausible region in which the model crashes.

    The draws show only the effect of a larger region, so the opposite sign stands for a smaller.
    """
    if problem.emulator is None or problem.emulator.data.is_successful.all():
        return change
    u = nominal.resample_points(_CRASH_POINT_COUNT, rng)
    batch = problem.space.to_batch(problem.space.from_normal(u))
    masks = problem.emulator.model.sample_success(batch, REALIZATION_COUNT, rng)
    counts, signs = masks.sum(axis=1).clip(min=1), rng.choice([-1.0, 1.0], REALIZATION_COUNT)
    mean_shifts = masks @ (u - u.mean(axis=0)) / counts[:, None]
    return PosteriorShifts(
        change.shifts + signs[:, None] * mean_shifts,
        change.log_evidence_changes + signs * np.log(counts / len(u)),
    )


def _compute_marginal_log_likelihood(
    problem: CalibrationProblem, realizations: Collection[Realizations], u: Matrix
) -> Vector:
    samples = _iter_residual_samples(problem, u, realizations)
    return np.concatenate([sample.compute_marginal_log_likelihood() for sample in samples])


def _has_unresolved_mass(
    problem: CalibrationProblem,
    nominal: Posterior,
    realizations: Collection[Realizations],
    rng: np.random.Generator,
) -> bool:
    """Test whether the data could come from a part of the prior where the error is large."""
    u = rng.standard_normal((_PRIOR_PROBE_COUNT, problem.space.dimension))
    terms = [
        sample.compute_marginal_log_likelihood()[sample.squared_errors > _MAX_LINEAR_ERROR]
        for sample in _iter_residual_samples(problem, u, realizations)
    ]
    log_mass = logsumexp(np.concatenate([[-np.inf], *terms])) - log(len(u))
    return bool(log_mass > nominal.log_evidence + log(_MAX_UNRESOLVED_MASS))


def _compute_excess_std(
    problem: CalibrationProblem, nominal: Posterior, other: Posterior
) -> Vector:
    """Return the root of the extra mean square of `other` about the mean of `nominal`."""
    x, y = (problem.space.from_normal(each.points) for each in (nominal, other))
    mean = nominal.weights @ x
    return np.sqrt(
        np.maximum(other.weights @ (y - mean) ** 2 - nominal.weights @ (x - mean) ** 2, 0)
    )
