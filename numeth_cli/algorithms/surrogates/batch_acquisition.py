"""Batch selection among candidate points of the unit cube."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.surrogates.acquisition import (
    AcquisitionFunction,
    compute_log_expected_improvement,
    compute_variance_reduction,
    maximize_acquisition,
)
from numeth_cli.algorithms.surrogates.active_learning import CrashModel, TrainingData
from numeth_cli.algorithms.surrogates.gp.fitting import GpOptions, fit_gaussian_process
from numeth_cli.algorithms.surrogates.gp.orbits import compute_nearest_distances, to_canonical
from numeth_cli.algorithms.surrogates.gp.process import GaussianProcess
from numeth_cli.algorithms.surrogates.kriging import Kriging, encode_features
from numeth_cli.arrays import Array, Indices, Matrix, Vector

Acquisition = Literal["variance", "integrated_variance", "expected_improvement", "sobol"]

_REFERENCE_POINT_COUNT = 512  # over which the variance is integrated
_DUPLICATE_TOLERANCE = 1e-5  # a distance in the unit cube
# The global process resolves an improvement above this many noise standard deviations, or above
# this fraction of the response's. Below that, a local process refines the optimum.
_RESOLUTION_NOISE_FACTOR, _MAX_RELATIVE_RESOLUTION = 5, 1e-3
_EXTRA_LOCAL_POINTS = 6  # beyond the coefficient count of a quadratic
# Refinement ends once this many evaluations lie within this distance of the local optimum.
_MAX_REFINEMENT_COUNT, _SAME_MINIMUM_TOLERANCE = 3, 5e-5


@dataclass(frozen=True)
class CandidateDomain:
    """The map from the unit cube to the factors, and the points excluded from selection."""

    factors: tuple[Factor, ...]
    from_unit: Callable[[Matrix], Matrix]
    to_unit: Callable[[Matrix], Matrix]
    symmetry: Indices | None  # on the factors' features
    test_features: Matrix  # the test points' features
    is_unbounded: Array  # for each factor

    def compute_tail_weights(self, unit_points: Matrix) -> Vector | float:
        """Down-weight the tails of unbounded inputs, whose variance would attract every run."""
        tails = unit_points[:, self.is_unbounded]
        return np.prod(4 * tails * (1 - tails), axis=1) ** 0.5 if tails.size else 1.0

    def is_new(self, x: Matrix, evaluated_x: Matrix) -> Array:
        """Return whether each of `x` differs from all test and evaluated points, up to symmetry."""
        known_points = np.vstack([self.test_features, encode_features(self.factors, evaluated_x)])
        return (
            compute_nearest_distances(encode_features(self.factors, x), known_points, self.symmetry)
            > _DUPLICATE_TOLERANCE
        )

    def find_first_new(self, unit_points: Matrix, evaluated_x: Matrix) -> int | None:
        """Return the index of the first new point, testing in chunks."""
        for start, stop in ((0, 1), *((i, i + 256) for i in range(1, len(unit_points), 256))):
            new_indices = np.flatnonzero(
                self.is_new(self.from_unit(unit_points[start:stop]), evaluated_x)
            )
            if len(new_indices):
                return start + int(new_indices[0])
        return None


def select_next_batch(
    acquisition: Acquisition,
    models: Sequence[Kriging[GaussianProcess]],
    domain: CandidateDomain,
    candidates: Matrix,
    data: TrainingData,
    size: int,
    sign: int,
) -> tuple[Matrix, float | None]:
    """Return up to `size` new points in natural units, and the acquisition value of the first.

    `candidates` (m, d) lie in the unit cube; those predicted to crash rank last. The models are
    conditioned on their own mean at each selected point. `sign` is -1 to seek a maximum.
    """
    is_successful = data.is_successful
    crashes = CrashModel(encode_features(domain.factors, data.x), is_successful, domain.symmetry)

    def predict_crashes(unit_points: Matrix) -> Array:
        if is_successful.all():  # skips the encoding
            return np.zeros(len(unit_points), dtype=bool)
        return crashes.predict_crashes(
            encode_features(domain.factors, domain.from_unit(unit_points))
        )

    # Crashed points count as pending, or their variance would attract every batch.
    pending, batch, scores = data.x[~is_successful], data.x[:0], []
    while len(batch) < size:
        if len(pending):
            models = [_condition_on_pending_points(model, pending) for model in models]
        if acquisition == "expected_improvement":
            successful_x = np.vstack([data.x[is_successful], batch])
            ranked, values = _rank_by_expected_improvement(
                models[0], domain, candidates, successful_x, predict_crashes, sign
            )
        else:
            ranked, values = _rank_by_variance(
                acquisition, models, domain, candidates, predict_crashes
            )
        if (index := domain.find_first_new(ranked, np.vstack([data.x, batch]))) is None:
            break
        pending = domain.from_unit(ranked[index : index + 1])
        batch = np.vstack([batch, pending])
        scores.append(float(values[index]))
    return batch, scores[0] if scores else None


def _condition_on_pending_points(
    model: Kriging[GaussianProcess], x: Matrix
) -> Kriging[GaussianProcess]:
    return replace(model, process=model.process.condition_on_pending(model.encode_features(x)))


def _rank_by_variance(
    acquisition: Acquisition,
    models: Sequence[Kriging[GaussianProcess]],
    domain: CandidateDomain,
    candidates: Matrix,
    predict_crashes: Callable[[Matrix], Array],
) -> tuple[Matrix, Vector]:
    """Return the candidates and their scores, best first. Several responses are standardised."""
    x, total = domain.from_unit(candidates), np.zeros(len(candidates))
    for model in models:
        if acquisition == "integrated_variance":
            points = model.encode_features(x)
            weights = model.mean(x[:_REFERENCE_POINT_COUNT]) ** 2 if model.log_sign else 1.0
            gain = compute_variance_reduction(
                model.process, points, points[:_REFERENCE_POINT_COUNT], weights
            )
        else:
            # Excludes the low-fidelity variance, which a high-fidelity run cannot reduce.
            mean, std = model.process.predict(model.encode_features(x))
            gain = (model.compute_slope(mean) * std) ** 2
        total += gain if len(models) == 1 else gain / model.response_std**2
    priority = total
    if acquisition != "integrated_variance":
        priority, total = total * domain.compute_tail_weights(candidates), total**0.5
    order = np.argsort(np.where(predict_crashes(candidates), np.inf, -priority))
    return candidates[order], total[order]


def _build_local_improvement(
    process: GaussianProcess, centre: Matrix, sign: float
) -> AcquisitionFunction:
    """Return the predicted improvement on `centre` by a process of its nearest points only."""
    symmetry, d = process.kernel.symmetry, centre.shape[1]
    centre = to_canonical(centre, symmetry)
    distances = np.abs(process.x - centre).max(axis=1)
    nearest_indices = np.argsort(distances)[: (d + 1) * (d + 2) // 2 + _EXTRA_LOCAL_POINTS]
    width = 2 * distances[nearest_indices].max() or 1.0

    def to_local_coordinates(points: Matrix) -> Matrix:
        return 0.5 + (to_canonical(points, symmetry) - centre) / width

    local_process = fit_gaussian_process(
        to_local_coordinates(process.x[nearest_indices]),
        process.y[nearest_indices],
        GpOptions(quick=True),
    )
    center_mean = local_process.mean(to_local_coordinates(centre))

    def predict_improvement(points: Matrix) -> Vector:
        local_points = to_local_coordinates(points)
        gain = sign * (center_mean - local_process.mean(local_points))
        return np.where(np.abs(local_points - 0.5).max(axis=1) < 0.5, gain, -np.inf)

    return predict_improvement


def _rank_by_expected_improvement(
    model: Kriging[GaussianProcess],
    domain: CandidateDomain,
    candidates: Matrix,
    successful_x: Matrix,
    predict_crashes: Callable[[Matrix], Array],
    sign: float,
) -> tuple[Matrix, Vector]:
    """Rank by the latent improvement on the best posterior mean, which is robust to noise.

    Candidates ranked by variance follow, for when the optima are all duplicates.
    """
    process, features = model.process, model.encode_features(successful_x)
    signed_means = sign * process.mean(features)
    best_rows, best = [signed_means.argmin()], float(signed_means.min())
    incumbent = domain.to_unit(successful_x[best_rows])

    def maximize_score(
        score: AcquisitionFunction, starts: Matrix, centre: Vector | None = None
    ) -> tuple[Matrix, Vector]:
        def evaluate_score(u: Matrix) -> Vector:
            values = score(model.encode_features(domain.from_unit(u)))
            return np.where(predict_crashes(u), -np.inf, values)

        return maximize_acquisition(evaluate_score, starts, centre)

    def evaluate_log_improvement(points: Matrix) -> Vector:
        mean, std = process.predict(points)
        return compute_log_expected_improvement(sign * mean, std, best)

    ranked, values = maximize_score(evaluate_log_improvement, candidates, incumbent[0])
    resolution = min(
        _RESOLUTION_NOISE_FACTOR * process.noise_std, _MAX_RELATIVE_RESOLUTION * process.scale
    )
    if values[0] < np.log(resolution):
        improvement = _build_local_improvement(process, features[best_rows], sign)
        # The scaling lifts the gain above the optimiser's absolute tolerance.
        ranked, _ = maximize_score(
            lambda points: improvement(points) / (1e-6 * resolution), incumbent
        )
        distances = np.linalg.norm(
            features - model.encode_features(domain.from_unit(ranked)), axis=1
        )
        if np.count_nonzero(distances < _SAME_MINIMUM_TOLERANCE) >= _MAX_REFINEMENT_COUNT:
            ranked = ranked[:0]
    by_variance, _ = _rank_by_variance("variance", [model], domain, candidates, predict_crashes)
    ranked = np.vstack([ranked, by_variance])
    improvement_in_response_units = np.exp(values[0] + model.log_sign * sign * best)
    return ranked, np.full(len(ranked), improvement_in_response_units)
