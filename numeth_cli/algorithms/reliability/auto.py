"""The `auto` and `importance` methods: importance sampling, cross-checked by other samples.

Importance sampling and subset simulation can each omit part of the failure region, but seldom the
same part. Subset simulation therefore checks any design point search that may be incomplete.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from math import hypot, sqrt

import numpy as np

from numeth_cli.algorithms.probability.estimators import estimate_probability
from numeth_cli.algorithms.reliability.design_points import (
    DesignPointSearchResult,
    find_design_points,
)
from numeth_cli.algorithms.reliability.failure_estimate import (
    EstimateWarning,
    FailureProbabilityEstimate,
)
from numeth_cli.algorithms.reliability.importance_sampling import ImportanceSampling
from numeth_cli.algorithms.reliability.limit_state import LimitState
from numeth_cli.algorithms.reliability.monte_carlo import CrudeMonteCarlo
from numeth_cli.algorithms.reliability.subset_simulation import (
    SubsetSimulation,
    estimate_subset_calls,
)
from numeth_cli.arrays import Matrix

_MIN_PILOT_CALLS = 20
_RESERVED_CALLS = 3000  # Withheld from screening, for the search and the importance sample.
_MIN_MONTE_CARLO_FAILURES = 5  # To predict the cost of crude Monte Carlo.
_EXTRA_ACCURACY = 3  # Divides `target_cov` for the preset's `extra_monte_carlo_calls`.
_MAX_SECOND_SEARCH_CALLS = 2000
_MIN_SHARED_BUDGET = 5000  # Half of a larger budget is withheld for the fallback.
_RETRY_COST_DIVISOR = 5  # Unstable weights get this fraction of the fallback's cost to stabilise.
_HOPELESS_COST_RATIO = 3  # If the target costs this many budgets, a fallback cannot help either.
# Crude Monte Carlo omits no region, so it is the fallback at up to twice the cost of subset
# simulation, if the budget covers it with this margin.
_MONTE_CARLO_COST_RATIO, _BUDGET_MARGIN = 2, 1.5
_SIGNIFICANT_Z_SCORE = 3
_SCREENING_CONFIDENCE, _FALLBACK_CONFIDENCE = 0.99, 0.95
_MAX_MISSED_FRACTION = 0.25  # Of the target standard error.


class AutoStep(Enum):
    """A decision of the `auto` method."""

    SURROGATE_REJECTED = auto()
    MONTE_CARLO_SUFFICIENT = auto()
    ORIGIN_FAILS = auto()
    NO_DESIGN_POINT = auto()
    IMPORTANCE_FOUND_NO_FAILURE = auto()
    IMPORTANCE_REJECTED = auto()
    IMPORTANCE_ACCEPTED = auto()
    IMPORTANCE_CONFIRMED = auto()
    MONTE_CARLO_FALLBACK = auto()
    SUBSET_FALLBACK = auto()
    IMPORTANCE_RETAINED = auto()
    MONTE_CARLO_OVERRIDE = auto()


@dataclass(frozen=True)
class SamplingResult:
    estimate: FailureProbabilityEstimate
    search: DesignPointSearchResult | None = None
    steps: tuple[AutoStep, ...] = ()
    rejected: FailureProbabilityEstimate | None = None  # The subject of IMPORTANCE_REJECTED.


def find_proposal_centres(
    g: LimitState, rng: np.random.Generator, target_cov: float, failures: Matrix | None = None
) -> DesignPointSearchResult:
    """Search for the design points of a proposal, with at most half of the budget."""
    preset = g.preset
    count = int(preset.probe_count * max(1.0, sqrt(preset.probe_reference_cov / target_cov)))
    max_calls = min(count + preset.max_search_calls, g.remaining_calls / 2)
    count = min(count, g.remaining_calls // preset.probe_budget_divisor)
    return find_design_points(
        g, rng, count, max_calls, coarse=preset.is_search_coarse, failures=failures
    )


class AutoMethod:
    """Estimates P(g <= 0) to the coefficient of variation `target_cov`, within g's budget."""

    def __init__(self, g: LimitState, target_cov: float, rng: np.random.Generator) -> None:
        self.g, self.target_cov, self.rng = g, target_cov, rng
        self.monte_carlo, self.subset = CrudeMonteCarlo(g, rng), SubsetSimulation(g, rng)
        self.search: DesignPointSearchResult | None = None
        self.steps: list[AutoStep] = []
        self.rejected: FailureProbabilityEstimate | None = None

    def run(self) -> SamplingResult:
        """Use crude Monte Carlo if it is affordable, else importance sampling with a fallback."""
        g, monte_carlo, cov = self.g, self.monte_carlo, self.target_cov
        with g.with_budget(max(g.remaining_calls / 4, _MIN_PILOT_CALLS)):
            monte_carlo.run_pilot()
        if not self._is_monte_carlo_sufficient():
            monte_carlo.run_screening(cov, _RESERVED_CALLS)
        if self._is_monte_carlo_sufficient():
            self.steps.append(AutoStep.MONTE_CARLO_SUFFICIENT)
            count = monte_carlo.accumulator.estimate_remaining_samples(cov / _EXTRA_ACCURACY)
            monte_carlo.draw_samples(min(count, g.preset.extra_monte_carlo_calls))
            estimate = monte_carlo.run_to_target(cov)
        else:
            candidate = self._try_importance_sampling()
            if candidate is None or candidate.warnings:
                candidate = self._run_fallback()
            estimate = self._check_against_screening(candidate)
        return SamplingResult(estimate, self.search, tuple(self.steps), self.rejected)

    def run_importance_only(self) -> SamplingResult:
        """Use importance sampling with no fallback: a failed check widens the interval."""
        monte_carlo, cov = self.monte_carlo, self.target_cov
        monte_carlo.run_screening(cov, _RESERVED_CALLS)
        search = find_proposal_centres(self.g, self.rng, cov, monte_carlo.accumulator.failures)
        sampler = self._build_sampler(search)
        estimate = sampler.run_to_target(cov)
        if estimate.value > 0 and search.may_be_incomplete:
            self.subset.run_pilot(self.g.preset.subset_check_size)
        monte_carlo.run_screening(cov)
        if reference := self._find_conflicting_estimate(estimate, sampler):
            warnings = (*estimate.warnings, EstimateWarning.MISSED_FAILURES)
            bound = _compute_upper_bound(estimate, reference)
            estimate = replace(estimate, warnings=warnings, min_upper_bound=bound)
        estimate = replace(estimate, screening_count=monte_carlo.accumulator.count)
        return SamplingResult(estimate, search)

    def _is_monte_carlo_sufficient(self) -> bool:
        preset, cov = self.g.preset, self.target_cov
        max_calls = preset.max_monte_carlo_calls + preset.monte_carlo_calls_scale / cov**2
        calls = self.monte_carlo.accumulator.estimate_remaining_samples(cov)
        is_affordable = calls <= min(max_calls, self.g.remaining_calls)
        return is_affordable and self.monte_carlo.failure_count >= _MIN_MONTE_CARLO_FAILURES

    def _run_subset_check(self) -> Matrix:
        """Run subset simulation unless it has already run, and return its failures."""
        if not self.subset.accumulator.count:
            with self.g.with_budget(self.g.remaining_calls / 3):
                self.subset.run_pilot(self.g.preset.subset_check_size)
        return self.subset.accumulator.failures

    def _find_centres(self) -> DesignPointSearchResult:
        g, failures = self.g, self.monte_carlo.accumulator.failures
        if g.preset.runs_subset_first:
            failures = np.vstack([failures, self._run_subset_check()])
            return find_proposal_centres(g, self.rng, self.target_cov, failures)
        search = find_proposal_centres(g, self.rng, self.target_cov, failures)
        if search.is_empty and len(failures := self._run_subset_check()):
            max_calls = min(_MAX_SECOND_SEARCH_CALLS, g.remaining_calls / 4)
            return find_design_points(g, self.rng, 0, max_calls, coarse=True, failures=failures)
        return search

    def _build_sampler(self, search: DesignPointSearchResult) -> ImportanceSampling:
        sampler, sample = ImportanceSampling(self.g, search, self.rng), self.monte_carlo.accumulator
        if 0 < self.monte_carlo.failure_count == len(sample.failures):  # All were stored.
            sampler.add_plain_failures(sample.failures, sample.count)
        return sampler

    def _try_importance_sampling(self) -> FailureProbabilityEstimate | None:
        """Return the estimate, with a warning if it is rejected; None if there is none."""
        g, cov = self.g, self.target_cov
        if g.remaining_calls and g.try_evaluate(np.zeros((1, g.dimension)))[0] <= 0:
            self.steps.append(AutoStep.ORIGIN_FAILS)
            return None
        self.search = search = self._find_centres()
        if search.is_empty:
            self.steps.append(AutoStep.NO_DESIGN_POINT)
            return None
        sampler = self._build_sampler(search)
        max_calls = max(g.preset.importance_calls_scale / cov**2, g.preset.min_importance_calls)
        with g.with_budget(
            g.remaining_calls / (2 if g.remaining_calls > _MIN_SHARED_BUDGET else 1)
        ):
            estimate = sampler.run_to_target(cov, max_calls)
        if estimate.value == 0:
            self.steps.append(AutoStep.IMPORTANCE_FOUND_NO_FAILURE)
            return None
        if estimate.warnings:
            max_calls = self._estimate_fallback_calls(estimate.value) / _RETRY_COST_DIVISOR
            with g.with_budget(g.remaining_calls / 3):
                estimate = sampler.run_to_target(cov, max_calls)
        if not estimate.warnings:
            estimate = self._check_and_complete(estimate, sampler, search)
        if estimate.warnings:
            self.steps.append(AutoStep.IMPORTANCE_REJECTED)
            self.rejected = estimate
        elif self.subset.accumulator.mean:
            self.steps.append(AutoStep.IMPORTANCE_CONFIRMED)
        else:
            self.steps.append(AutoStep.IMPORTANCE_ACCEPTED)
        return estimate

    def _check_and_complete(
        self,
        estimate: FailureProbabilityEstimate,
        sampler: ImportanceSampling,
        search: DesignPointSearchResult,
    ) -> FailureProbabilityEstimate:
        """Cross-check `estimate`, then sample to the target unless a fallback is cheaper."""
        cov = self.target_cov
        if search.may_be_incomplete:
            self._run_subset_check()
        if estimate.cov <= cov:
            self.monte_carlo.run_screening(cov)
        if self._find_conflicting_estimate(estimate, sampler):
            return replace(estimate, warnings=(EstimateWarning.MISSED_FAILURES,))
        if estimate.cov <= cov:
            return estimate
        calls = sampler.accumulator.estimate_remaining_samples(cov)
        max_calls = _HOPELESS_COST_RATIO * self.g.remaining_calls
        if self._estimate_fallback_calls(estimate.value) <= calls <= max_calls:
            return replace(estimate, warnings=(EstimateWarning.SLOW_CONVERGENCE,))
        return sampler.run_to_target(cov)

    def _find_conflicting_estimate(
        self, estimate: FailureProbabilityEstimate, sampler: ImportanceSampling
    ) -> FailureProbabilityEstimate | None:
        """Return another method's estimate if it is higher, or has failures the proposal omits."""
        target_error = self.target_cov * estimate.value
        for reference in (self.monte_carlo.build_estimate(), self.subset.build_estimate()):
            if reference.value > 0:
                # One draw of such a weight would change the estimate by the whole target error.
                weights = sampler.proposal.compute_weights(reference.failures)
                missed = reference.value * np.mean(
                    weights > target_error * sampler.accumulator.count
                )
                if missed > _MAX_MISSED_FRACTION * target_error or _is_greater(reference, estimate):
                    return reference
        return None

    def _estimate_fallback_calls(self, p: float) -> float:
        return min(estimate_subset_calls(p, self.target_cov), self._estimate_monte_carlo_calls(p))

    def _estimate_monte_carlo_calls(self, p: float) -> float:
        return 1 / (max(p, 1e-300) * self.target_cov**2)

    def _run_fallback(self) -> FailureProbabilityEstimate:
        monte_carlo, rejected, cov = self.monte_carlo, self.rejected, self.target_cov
        if not self.subset.accumulator.count:
            self.subset.run_pilot()
        counts = monte_carlo.failure_count, monte_carlo.accumulator.count
        low = estimate_probability(*counts, _FALLBACK_CONFIDENCE).low
        p = max(self.subset.accumulator.mean, low, rejected.value if rejected else 0.0)
        max_calls = _MONTE_CARLO_COST_RATIO * estimate_subset_calls(p, cov)
        max_calls = min(max_calls, self.g.remaining_calls / _BUDGET_MARGIN)
        if self._estimate_monte_carlo_calls(p) < max_calls:
            self.steps.append(AutoStep.MONTE_CARLO_FALLBACK)
            return monte_carlo.run_to_target(cov)
        self.steps.append(AutoStep.SUBSET_FALLBACK)
        estimate = self.subset.run_to_target(cov)
        if rejected is None or (estimate.value > 0 and not _is_greater(rejected, estimate)):
            return estimate
        self.steps.append(AutoStep.IMPORTANCE_RETAINED)
        bounds = [
            _compute_upper_bound(rejected, e) for e in (estimate, monte_carlo.build_estimate())
        ]
        return replace(rejected, min_upper_bound=max(bounds))

    def _check_against_screening(
        self, estimate: FailureProbabilityEstimate
    ) -> FailureProbabilityEstimate:
        """Replace `estimate` if the crude Monte Carlo sample refutes it or bounds it better."""
        monte_carlo = self.monte_carlo
        monte_carlo.run_screening(self.target_cov)
        failure_count, n = monte_carlo.failure_count, monte_carlo.accumulator.count
        if estimate.value == 0 and (failure_count or not 0 < estimate.min_upper_bound < 3 / n):
            return monte_carlo.build_estimate()  # 3/n is its bound, by the rule of three.
        interval = estimate_probability(failure_count, n, _SCREENING_CONFIDENCE)
        high = estimate.value + _SIGNIFICANT_Z_SCORE * estimate.std_error
        if estimate.method != "monte_carlo" and high < interval.low:
            self.steps.append(AutoStep.MONTE_CARLO_OVERRIDE)
            return monte_carlo.run_to_target(self.target_cov)
        bound, n = min(estimate.min_upper_bound, interval.high), max(estimate.screening_count, n)
        return replace(estimate, min_upper_bound=bound, screening_count=n)


def _compute_upper_bound(a: FailureProbabilityEstimate, b: FailureProbabilityEstimate) -> float:
    """Bound the probability for `a`, given that it and `b` may have sampled disjoint regions."""
    total = a.value + b.value + 2 * hypot(a.std_error, b.std_error)
    return max(total, 2 * a.value, a.min_upper_bound)


def _is_greater(a: FailureProbabilityEstimate, b: FailureProbabilityEstimate) -> bool:
    return a.value - b.value > _SIGNIFICANT_Z_SCORE * hypot(a.std_error, b.std_error)
