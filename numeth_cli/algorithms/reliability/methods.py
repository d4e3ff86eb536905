"""The sampling methods by name, and the confidence intervals of their estimates."""

from dataclasses import replace
from math import exp

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.probability.estimators import estimate_probability
from numeth_cli.algorithms.reliability.auto import AutoMethod, SamplingResult
from numeth_cli.algorithms.reliability.design_points import find_design_points
from numeth_cli.algorithms.reliability.failure_estimate import FailureProbabilityEstimate
from numeth_cli.algorithms.reliability.importance_sampling import ImportanceSampling
from numeth_cli.algorithms.reliability.limit_state import LimitState
from numeth_cli.algorithms.reliability.monte_carlo import CrudeMonteCarlo
from numeth_cli.algorithms.reliability.subset_simulation import SubsetSimulation
from numeth_cli.arrays import Matrix, Vector

# For the probability of model errors, of which only an upper bound is needed.
_ERROR_CONFIDENCE = 0.99
_ERROR_MONTE_CARLO_COV, _ERROR_IMPORTANCE_COV = 0.2, 0.3
_MIN_ERROR_COUNT = 3  # In the pilot, for crude Monte Carlo to suffice.
_MAX_EXPONENT = 700


def run_sampling(
    method: str,
    g: LimitState,
    target_cov: float,
    rng: np.random.Generator,
    *,
    skips_errors: bool = False,
) -> SamplingResult:
    """Estimate P(g <= 0) by `method` to the coefficient of variation `target_cov`.

    `skips_errors` reserves calls to bound the probability of model errors.
    """
    if method == "monte_carlo":
        return SamplingResult(CrudeMonteCarlo(g, rng).run_to_target(target_cov))
    reserve = min(g.preset.error_budget, g.budget // 4) if skips_errors else 0
    g.budget -= reserve
    if method == "auto":
        result = AutoMethod(g, target_cov, rng).run()
    elif method == "subset":
        result = SamplingResult(SubsetSimulation(g, rng).run_to_target(target_cov))
    else:
        result = AutoMethod(g, target_cov, rng).run_importance_only()
    g.budget += reserve
    if not g.error_count or result.estimate.counts is not None:
        return result
    estimate = replace(result.estimate, undefined_probability=_bound_error_probability(g, rng))
    return replace(result, estimate=estimate)


def compute_confidence_interval(p: FailureProbabilityEstimate, confidence: float) -> Estimate:
    """Return a binomial interval for counts, or else Student's for log p, which is less skewed.

    The upper limit also covers `min_upper_bound` and the probability of model errors.
    """
    if p.counts is not None:
        failure_count, n = p.counts
        return estimate_probability(failure_count, n, confidence, p.undefined_probability * n)
    if p.value == 0:
        return Estimate(0.0, 0.0, 0.0, min((p.min_upper_bound or 1) + p.undefined_probability, 1.0))
    spread = exp(min(Estimate.from_student_t(0.0, p.cov, p.dof, confidence).high, _MAX_EXPONENT))
    high = min(max(p.value * spread, p.min_upper_bound) + p.undefined_probability, 1.0)
    return Estimate(p.value, p.std_error, p.value / spread, high)


def _bound_error_probability(g: LimitState, rng: np.random.Generator) -> float:
    """Return an upper bound on the probability of a model error, as a rare event of its own."""

    def evaluate_error_margin(u: Matrix, _: bool) -> Vector:
        return np.where(np.isnan(g.try_evaluate(u)), -1.0, 1.0)

    binomial_bound = estimate_probability(g.error_count, g.call_count, _ERROR_CONFIDENCE).high
    budget = min(g.remaining_calls, g.preset.error_budget)
    h = LimitState(evaluate_error_margin, g.dimension, budget, g.is_inexpensive)
    monte_carlo = CrudeMonteCarlo(h, rng)
    monte_carlo.draw_samples(budget // g.preset.error_pilot_divisor)
    if monte_carlo.failure_count >= _MIN_ERROR_COUNT:
        p = monte_carlo.run_to_target(_ERROR_MONTE_CARLO_COV)
    else:
        search = find_design_points(
            h, rng, 0, h.remaining_calls / 2, coarse=True, failures=g.error_points
        )
        p = ImportanceSampling(h, search, rng).run_to_target(_ERROR_IMPORTANCE_COV)
    return compute_confidence_interval(p, _ERROR_CONFIDENCE).high if p.value else binomial_bound
