"""The two presets of the reliability methods, for inexpensive and for expensive models."""

from dataclasses import dataclass
from math import inf

# Up to this dimension a failing point indicates the direction of its failure mode.
LOW_DIMENSION = 12


@dataclass(frozen=True)
class ReliabilityPreset:
    """Fields named `*_scale` are divided by the squared target coefficient of variation."""

    # Design point search.
    form_probe_count: int
    probe_count: int  # For the centres of a proposal.
    probe_reference_cov: float  # A tighter target raises `probe_count` by √(reference/target).
    probe_budget_divisor: int
    max_search_calls: float  # In addition to the probes.
    is_search_coarse: bool
    max_design_points: int
    max_unconverged_points: int
    max_failed_searches: int  # Per round of probes.
    low_margin_searches: int
    # Crude Monte Carlo.
    pilot_size: int
    has_screening: bool
    max_monte_carlo_calls: float  # With the next, the cost above which `auto` tries other methods.
    monte_carlo_calls_scale: float
    extra_monte_carlo_calls: int  # Spent on accuracy beyond the target.
    # Importance sampling.
    min_sample_count: int
    importance_calls_scale: float  # The cost at which `auto` reconsiders, but at least the next.
    min_importance_calls: float
    adaptation_size_scale: float  # The ESS at which adaptation ends, but at most the next.
    max_adaptation_size: float
    min_round_size: int
    round_growth: float
    refits_each_batch: bool
    # Subset simulation.
    runs_subset_first: bool  # Its failures then seed the design point search.
    subset_pilot_size: int
    subset_check_size: int
    min_probability: float
    max_subset_samples: int  # This and the next apply while no failure has been found.
    max_subset_calls: float
    # The probability of model errors.
    error_budget: int
    error_pilot_divisor: int


def build_inexpensive_preset(d: int) -> ReliabilityPreset:
    """Return the preset for `d` inputs that spends calls on robustness."""
    return ReliabilityPreset(
        form_probe_count=4000,
        probe_count=4000,
        probe_reference_cov=0,
        probe_budget_divisor=8,
        max_search_calls=inf,
        is_search_coarse=False,
        max_design_points=max(32, 2 * d + 1),
        max_unconverged_points=max(32, 2 * d + 1),
        max_failed_searches=6,
        low_margin_searches=3,
        pilot_size=2**16,
        has_screening=True,
        max_monte_carlo_calls=10**7 / d,
        monte_carlo_calls_scale=0,
        extra_monte_carlo_calls=4 * 10**6 // d,
        min_sample_count=20_000,
        importance_calls_scale=200,
        min_importance_calls=10**5,
        adaptation_size_scale=inf,
        max_adaptation_size=600,
        min_round_size=2000,
        round_growth=1,
        refits_each_batch=False,
        runs_subset_first=True,
        subset_pilot_size=4000,
        subset_check_size=4000,
        min_probability=1e-30,
        max_subset_samples=10**6 // d,
        max_subset_calls=inf,
        error_budget=10**5,
        error_pilot_divisor=2,
    )


def build_expensive_preset(d: int) -> ReliabilityPreset:
    """Return the preset for `d` inputs that minimises model calls."""
    return ReliabilityPreset(
        form_probe_count=60 + 15 * min(d, 8),
        probe_count=220 + 20 * min(d, 8),
        probe_reference_cov=0.1,
        probe_budget_divisor=5,
        max_search_calls=max(800, 200 * d),
        is_search_coarse=True,
        max_design_points=max(16, 2 * d + 1),
        max_unconverged_points=4,
        max_failed_searches=2 if d <= LOW_DIMENSION else 1,
        low_margin_searches=3 if d <= LOW_DIMENSION else 1,
        pilot_size=100,
        has_screening=d <= LOW_DIMENSION,
        max_monte_carlo_calls=600 + 5 * d,
        monte_carlo_calls_scale=3,
        extra_monte_carlo_calls=0,
        min_sample_count=300,
        importance_calls_scale=50,
        min_importance_calls=0,
        adaptation_size_scale=0.4,
        max_adaptation_size=300,
        min_round_size=100,
        round_growth=1.3,
        refits_each_batch=True,
        runs_subset_first=False,
        subset_pilot_size=1000,
        subset_check_size=500,
        min_probability=1e-15,
        max_subset_samples=4000,
        max_subset_calls=20_000,
        error_budget=1500 + 10 * d,
        error_pilot_divisor=10,
    )
