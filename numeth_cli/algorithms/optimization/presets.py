"""The tuning values that depend on the cost of an evaluation. `d` is the number of variables."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class SearchPreset:
    default_budget: Callable[[int], int]  # Of d, as are the other callables.
    caches_all_points: bool  # Otherwise only recent single points are cached.

    max_hessian_dimension: int  # A finite-difference Hessian costs d² + d evaluations.
    max_newton_iterations: int
    max_projection_iterations: int
    projection_tolerance: float
    min_escape_step: float  # Scaled length at which backtracking from a saddle point ends.
    max_restoration_evaluations: int
    skips_steps_below_noise: bool  # SLSQP's line search spends ten evaluations on such steps.

    max_enumerated_count: int
    max_paired_moves: int
    start_sample_size: Callable[[int], int]
    skips_known_basins: bool
    always_runs_shade: bool  # Otherwise only if multistart suggests multimodality.
    max_shade_runs: int
    shade_confirmations: int  # Runs that must agree on the optimum of a multimodal problem.
    shade_population: Callable[[int], int]
    genetic_population: Callable[[int], int]
    max_stall_generations: Callable[[int], int]
    min_population_spread: float  # In the unit cube.
    nsga2_population: int
    nsga2_generations: Callable[[int], int]


INEXPENSIVE = SearchPreset(
    default_budget=lambda _: 5_000_000,
    caches_all_points=False,
    max_hessian_dimension=300,
    max_newton_iterations=100,
    max_projection_iterations=20,
    projection_tolerance=1e-15,
    min_escape_step=1e-4,
    max_restoration_evaluations=200,
    skips_steps_below_noise=False,
    max_enumerated_count=2_000_000,
    max_paired_moves=20_000,
    start_sample_size=lambda d: min(256 * d, 4096),
    skips_known_basins=False,
    always_runs_shade=True,
    max_shade_runs=8,
    shade_confirmations=3,
    shade_population=lambda d: min(50 + 10 * d, 200),
    genetic_population=lambda d: min(80 + 10 * d, 300),
    max_stall_generations=lambda d: 40 + 4 * d,
    min_population_spread=1e-4,
    nsga2_population=60,
    nsga2_generations=lambda d: 100 + 10 * d,
)
EXPENSIVE = SearchPreset(
    default_budget=lambda d: 2000 * (d + 1),
    caches_all_points=True,
    max_hessian_dimension=20,
    max_newton_iterations=30,
    max_projection_iterations=6,
    projection_tolerance=1e-12,
    min_escape_step=0.01,
    max_restoration_evaluations=40,
    skips_steps_below_noise=True,
    max_enumerated_count=200,
    max_paired_moves=24,
    start_sample_size=lambda d: 12 * d,
    skips_known_basins=True,
    always_runs_shade=False,
    max_shade_runs=1,
    shade_confirmations=1,
    shade_population=lambda d: min(10 + 5 * d, 80),
    genetic_population=lambda d: min(20 + 5 * d, 80),
    max_stall_generations=lambda d: 12 + 4 * d,
    min_population_spread=1e-2,
    nsga2_population=24,
    nsga2_generations=lambda d: 20 + 2 * d,
)
