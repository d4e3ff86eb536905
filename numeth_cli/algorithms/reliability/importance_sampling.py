"""Importance sampling around the design points: p = E_q[1(g <= 0) φ/q].

The proposal q is first adapted to its failures, with the pooled weights of Cornuet et al. (2012).
The estimate comes from new points, each weighted by the q that drew it, so it is unbiased and its
terms are uncorrelated.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import log

import numpy as np
from numpy.linalg import norm

from numeth_cli.algorithms.probability.mixture import Mixture
from numeth_cli.algorithms.probability.weights import (
    compute_effective_sample_size,
    exponentiate_log_weights,
    logsumexp,
)
from numeth_cli.algorithms.reliability.design_points import DesignPointSearchResult
from numeth_cli.algorithms.reliability.failure_estimate import (
    EstimateWarning,
    FailureAccumulator,
    FailureProbabilityEstimate,
)
from numeth_cli.algorithms.reliability.form_sorm import sample_polyhedron_genz
from numeth_cli.algorithms.reliability.limit_state import LimitState
from numeth_cli.algorithms.reliability.proposal import (
    CompositeProposal,
    ProposalComponent,
    ShiftedNormalMixture,
    SubspaceMixture,
    build_design_point_proposal,
    fit_adaptive_proposal,
)
from numeth_cli.algorithms.reliability.surface import DesignPoint, bracket_limit_state
from numeth_cli.algorithms.reliability.tuning import LOW_DIMENSION
from numeth_cli.arrays import Matrix

# The variance of the variance above which the standard error is unreliable, and above which the
# largest weight may belong to an unknown failure mode.
_MAX_VARIANCE_OF_VARIANCE, _RESTART_VARIANCE_OF_VARIANCE = 0.1, 0.3
_MAX_ADAPTATIONS, _MAX_RESTARTS = 6, 3
_MIN_REMAINING_ROUNDS, _MIN_REMAINING_SAMPLES = 3, 4  # Multiples of the cost, to adapt or restart.
_KNOWN_MODE_DISTANCE = 0.5  # From the tangent region of a design point.
_CORNER_SAMPLE_COUNT = 500
_MIN_NONLINEAR_COUNT = 800  # Large weights are rarer where the tangent planes fit badly.
_MAX_EMPTY_BATCHES = 8  # Of the minimum sample size, with no failure.
_MAX_POOLED_FAILURES = 50_000
_MIN_EFFECTIVE_SIZE = 5  # For the standard error to bound the probability.
_EMPTY_SAMPLE_BOUND = 4.5  # Over n: the rule of three, with a margin for the proposal's weights.
_THIN_REGION_DEPTH, _THIN_REGION_WEIGHT, _THIN_REGION_BUDGET_DIVISOR = 0.6, 0.4, 10


class ImportanceSampling:
    """An extensible importance sample, from a proposal centred on the points of `search`."""

    def __init__(
        self, g: LimitState, search: DesignPointSearchResult, rng: np.random.Generator
    ) -> None:
        self.g, self.rng = g, rng
        self.accumulator = FailureAccumulator(g.dimension)
        self._points = () if search.origin_fails else search.points
        self._is_nonlinear = search.is_nonlinear
        self._stages: list[tuple[CompositeProposal, int]] = []
        self._failures: Matrix = np.empty((0, g.dimension))
        self.centres, self.directions = _select_proposal_centres(search, g.dimension)
        proposal = build_design_point_proposal(self.centres, self.directions)
        if any(point.is_corner for point in self._points):
            # Most points around a corner are safe, so start from a fit to its tangent planes.
            samples = [sample_polyhedron_genz(p, _CORNER_SAMPLE_COUNT, rng) for p in self._points]
            u, weights = (np.concatenate(part) for part in zip(*samples, strict=True))
            if weights.any():
                proposal = fit_adaptive_proposal(self.centres, self.directions, u, weights, rng)
        self._fixed_parts = _build_thin_region_parts(g, self._points)
        self.proposal = proposal.add_components(self._fixed_parts, _THIN_REGION_WEIGHT)

    def add_plain_failures(self, failures: Matrix, sample_count: int) -> None:
        """Also adapt to the `failures` among `sample_count` crude Monte Carlo draws."""
        normal = ShiftedNormalMixture(np.zeros((1, self.g.dimension)))
        self._add_stage(
            CompositeProposal(self.g.dimension, [normal], [1.0]), sample_count, failures
        )

    def run_to_target(
        self, target_cov: float, max_evaluations: float = np.inf
    ) -> FailureProbabilityEstimate:
        """Sample to `target_cov`, but stop early if that would need over `max_evaluations`."""
        if not self.accumulator.count:
            self._adapt_proposal(target_cov)
        min_count = min(self.g.preset.min_sample_count, self.g.max_batch_size)
        min_count = max(min_count, _MIN_NONLINEAR_COUNT * self._is_nonlinear)
        restarts = _MAX_RESTARTS
        while self.g.remaining_calls > 0:
            sample, n = self.accumulator, self.accumulator.count
            required_count = max(sample.estimate_remaining_samples(target_cov), min_count - n)
            is_stable = self._is_variance_stable(target_cov)
            is_empty = sample.mean == 0 and n >= _MAX_EMPTY_BATCHES * min_count
            is_too_costly = n >= min_count and n + required_count * is_stable > max_evaluations
            if (is_stable and required_count == 0) or is_empty or is_too_costly:
                break
            has_outlier = sample.variance_of_variance > _RESTART_VARIANCE_OF_VARIANCE
            if has_outlier and restarts and self._try_add_centre():
                restarts, min_count = restarts - 1, max(min_count, min(2 * n, 3 * min_count))
                self._adapt_proposal(target_cov)
                continue
            if n and len(self._failures) and self.g.preset.refits_each_batch:
                self._refit_proposal()
            self._draw_samples(min(max(required_count, n // 4), max(n, min_count)))
        return self._build_estimate(target_cov)

    def _is_variance_stable(self, target_cov: float) -> bool:
        """Return whether the standard error is precise, or within the target even if doubled."""
        is_precise = self.accumulator.variance_of_variance <= _MAX_VARIANCE_OF_VARIANCE
        return is_precise or self.accumulator.cov <= target_cov / 2

    def _adapt_proposal(self, target_cov: float) -> None:
        """Sample and refit until the pooled failures reach the preset's effective sample size."""
        preset, d = self.g.preset, self.g.dimension
        target_size = min(preset.adaptation_size_scale / target_cov**2, preset.max_adaptation_size)
        if self._is_nonlinear and d <= LOW_DIMENSION:  # Enough for a fit of full rank.
            target_size = max(target_size, 2 * (d + 2) ** 2)
        n = int(max(preset.min_round_size, 2 * target_size))
        for _ in range(_MAX_ADAPTATIONS):
            if self.g.remaining_calls < _MIN_REMAINING_ROUNDS * n:
                break
            self._draw_samples(n)
            n = int(preset.round_growth * n)
            if len(self._failures):
                self.accumulator = FailureAccumulator(d)
                if self._refit_proposal() >= target_size:
                    break

    def _refit_proposal(self) -> float:
        """Fit to all failures, weighted against the mixture of all proposals; return their ESS."""
        u = self._failures
        terms = np.array([log(n) + proposal.compute_log_ratio(u) for proposal, n in self._stages])
        weights = exponentiate_log_weights(-logsumexp(terms))
        fit = fit_adaptive_proposal(self.centres, self.directions, u, weights, self.rng)
        self.proposal = fit.add_components(self._fixed_parts, _THIN_REGION_WEIGHT)
        return compute_effective_sample_size(weights)

    def _try_add_centre(self) -> bool:
        """Add the failure of largest weight as a centre if it belongs to no design point.

        Only a new failure mode justifies a restart: discarding any other outlier would cause bias.
        """
        has_budget = self.g.remaining_calls >= _MIN_REMAINING_SAMPLES * self.accumulator.count
        if not (has_budget and self.accumulator.mean and self.g.dimension <= LOW_DIMENSION):
            return False
        u = self._failures[np.argmin(self.proposal.compute_log_ratio(self._failures))]
        if any(point.contains_points(u[None], _KNOWN_MODE_DISTANCE)[0] for point in self._points):
            return False
        self.centres = np.vstack([self.centres, u])
        self.directions = np.vstack([self.directions, u / norm(u)])
        return True

    def _draw_samples(self, n: int) -> None:
        n = min(n, self.g.remaining_calls, self.g.max_batch_size)
        u = self.proposal.sample(n, self.rng)
        failures = u[self.g.try_evaluate(u) <= 0]
        weights = self.proposal.compute_weights(failures)
        self.accumulator.add_contributions(weights, n, self.g.call_count)
        self.accumulator.store_failures(failures, weights)
        self._add_stage(self.proposal, n, failures)

    def _add_stage(self, proposal: CompositeProposal, sample_count: int, failures: Matrix) -> None:
        if len(self._failures) < _MAX_POOLED_FAILURES:
            self._stages.append((proposal, sample_count))
            self._failures = np.vstack([self._failures, failures])

    def _build_estimate(self, target_cov: float) -> FailureProbabilityEstimate:
        sample, bound = self.accumulator, 0.0
        if sample.effective_size < _MIN_EFFECTIVE_SIZE:
            # Only a proposal centred on the origin gives a bound from an absence of failures.
            is_uninformative = self.centres.any() or len(self._failures)
            bound = 1.0 if is_uninformative else _EMPTY_SAMPLE_BOUND / max(sample.count, 1)
        is_unstable = sample.mean > 0 and not self._is_variance_stable(target_cov)
        return replace(
            sample.build_estimate("importance"),
            min_upper_bound=bound,
            warnings=(EstimateWarning.DOMINANT_WEIGHTS,) if is_unstable else (),
            details={"samples": sample.count, "effective_sample_size": sample.effective_size},
        )


def _build_thin_region_parts(
    g: LimitState, points: Sequence[DesignPoint]
) -> list[ProposalComponent]:
    """Return a narrow Gaussian in each region that ends just behind its design point.

    A unit Gaussian seldom hits such a region. Its design point also takes too much weight from the
    others, so those get a component of their own.
    """
    d, other_centres = g.dimension, []
    parts: list[ProposalComponent] = []
    with g.with_budget(g.remaining_calls / _THIN_REGION_BUDGET_DIVISOR):
        for point in points if d <= LOW_DIMENSION else ():
            probe = point.u + _THIN_REGION_DEPTH * point.direction
            if g.try_evaluate(probe[None])[0] > 0:
                end = bracket_limit_state(g.try_evaluate, probe, point.u)[0]
                std = norm(end - point.u) / (2 * np.sqrt(d))
                mixture = Mixture.from_isotropic((point.u + end) / 2, std)
                parts.append(SubspaceMixture(np.eye(d), mixture))
            else:
                other_centres.append(point.u)
    if parts and other_centres:
        parts.append(ShiftedNormalMixture(np.array(other_centres)))
    return parts


def _select_proposal_centres(
    search: DesignPointSearchResult, dimension: int
) -> tuple[Matrix, Matrix]:
    """Return the centres, and the directions in which the proposal may differ from N(0, I)."""
    centres = [point.u for point in search.points] + list(search.unconverged_points)
    directions = [normal for point in search.points for normal in point.normals]
    directions += [u / norm(u) for u in search.unconverged_points]
    if search.origin_fails or not centres:
        centres = [np.zeros(dimension)]
    return np.array(centres), np.array(directions or centres)
