"""The nonlinear program: minimise f(x) subject to c(x) ≤ 0 or c(x) = 0, within a domain."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from numeth_cli.algorithms.numerics.derivatives import (
    EPSILON,
    FORWARD_PRECISION,
    BatchFunction,
    DifferenceScheme,
    FiniteDifferences,
)
from numeth_cli.algorithms.optimization.domain import Domain
from numeth_cli.algorithms.optimization.presets import EXPENSIVE, SearchPreset
from numeth_cli.arrays import Array, Matrix, Vector

_MAX_RECENT_POINTS = 1000  # Cache size, unless the preset caches all points.
_MIN_TOLERANCE = 1e-8  # About √ε: the lower limit of the gradient and feasibility tolerances.


class TerminationReason(StrEnum):
    """The values are stored in result.json."""

    CONVERGED = "converged"
    NOT_SMOOTH = "not_smooth"
    FLAT = "flat"
    SEARCHED = "searched"
    ENUMERATED = "enumerated"
    PLATEAU = "plateau"
    STALLED = "stalled"
    NOT_MINIMUM = "not_a_minimum"
    ITERATIONS = "max_iterations"
    EVALUATIONS = "max_evaluations"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    UNDEFINED = "undefined"

    @property
    def is_success(self) -> bool:
        return self in (
            TerminationReason.CONVERGED,
            TerminationReason.NOT_SMOOTH,
            TerminationReason.FLAT,
            TerminationReason.SEARCHED,
            TerminationReason.ENUMERATED,
        )


@dataclass(frozen=True)
class OptimizeResult:
    x: Vector
    values: Vector
    termination: TerminationReason
    min_scale: Vector | None = None  # Of the variables; set by a local search.


@dataclass(frozen=True)
class Iterate:
    x: Vector
    values: Vector
    evaluations: int


@dataclass(frozen=True)
class ExplicitConstraints:
    """The constraint `rows` that `function` evaluates without calling the model."""

    rows: Array
    function: BatchFunction


class BudgetExhaustedError(Exception):
    """The next batch would exceed the evaluation budget."""


class UnboundedError(Exception):
    """A feasible point has an objective of minus infinity."""


@dataclass
class OptimizationProblem:
    """Objectives and constraints, with the evaluation cache, budget and history of a search.

    `function` maps points (n, d) to the objectives followed by the constraints (n, m), with NaN
    where it is undefined. `exact_jacobian` maps points to (n, m, d).
    """

    domain: Domain
    function: BatchFunction
    equalities: Array  # Mask over the constraints.
    objective_count: int = 1
    exact_jacobian: Callable[[Matrix], Array] | None = None
    model_outputs: BatchFunction | None = None  # Cached outputs at evaluated points.
    # From requested points to those that are run; None if a model runs exactly what is requested.
    resolve_points: Callable[[Matrix], Matrix] | None = None
    preset: SearchPreset = EXPENSIVE
    scheme: DifferenceScheme = "auto"
    step: float | None = None
    precision: float | None = None
    min_precision: float = 0.0  # Rounding of the inputs, which noise estimation can miss.
    tolerance: float = 1e-6
    budget: float = np.inf
    max_iterations: int = 10_000

    evaluations: int = field(default=0, init=False)
    gradient_evaluations: int = field(default=0, init=False)
    history: list[Iterate] = field(default_factory=list, init=False)
    best: Iterate | None = field(default=None, init=False)
    cache: dict[bytes, Vector] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        # The typical variation of each constraint, updated by the searches.
        self.constraint_scales: Vector = np.ones(self.equalities.size)
        self.estimates_precision = self.precision is None
        self._last_jacobian: tuple[bytes, Matrix] | None = None

    @property
    def noise(self) -> float:
        return self.precision or EPSILON

    @property
    def gradient_noise(self) -> float:
        return max(_MIN_TOLERANCE, self.noise ** (2 / 3 if self.scheme == "central" else 1 / 2))

    @property
    def feasibility_tolerance(self) -> float:
        """The violation, relative to a constraint's size, that still counts as feasible."""
        return max(_MIN_TOLERANCE, 5 * self.noise)

    @property
    def remaining_budget(self) -> float:
        return self.budget - self.evaluations

    @property
    def exceeds_max_iterations(self) -> bool:
        return len(self.history) > self.max_iterations

    def evaluate(self, points: Matrix) -> Matrix:
        if np.iscomplexobj(points) or (not self.preset.caches_all_points and len(points) > 1):
            return self._evaluate_uncached(points)
        if not self.preset.caches_all_points and len(self.cache) > _MAX_RECENT_POINTS:
            self.cache.clear()
        keys = [point.tobytes() for point in points + 0.0]
        uncached_rows = {key: row for row, key in enumerate(keys) if key not in self.cache}
        if uncached_rows:
            values = self._evaluate_uncached(points[list(uncached_rows.values())])
            self.cache.update(zip(uncached_rows, values, strict=True))
        return np.array([self.cache[key] for key in keys])

    def evaluate_adjustable(self, points: Matrix) -> tuple[Matrix, Matrix]:
        """Return the points that were run in place of `points`, and their values."""
        if self.resolve_points is None:
            return points, self.evaluate(points)
        points, previous_best = self.resolve_points(points), self.best
        values = self._evaluate_uncached(points)
        # A run beyond a bound informs the search, but is no answer.
        is_inside = ((self.domain.low <= points) & (points <= self.domain.high)).all(axis=1)
        self.best = previous_best
        if is_inside.any():
            self._update_best(points[is_inside], values[is_inside])
        self.cache.update(zip((point.tobytes() for point in points + 0.0), values, strict=True))
        return points, values

    def evaluate_point(self, x: Vector) -> Vector:
        if not np.isfinite(x).all():
            return np.full(self.objective_count + self.equalities.size, np.nan)
        return self.evaluate(x[None])[0]

    def compute_jacobian(self, x: Vector, scale: Vector) -> Matrix:
        """Return the Jacobian (m, free variables) at x, with NaN where it is undefined."""
        key = x.tobytes() + (b"" if self.exact_jacobian else scale.tobytes())
        if self._last_jacobian is None or self._last_jacobian[0] != key:
            self._last_jacobian = key, self._evaluate_jacobian(x, scale)
        return self._last_jacobian[1]

    def switch_to_central_differences(self) -> None:
        if self.scheme == "auto" and self.exact_jacobian is None:
            self.scheme, self._last_jacobian = "central", None

    def set_precision(self, precision: float, *, is_final: bool = False) -> None:
        """Set the relative noise, which determines difference steps and tolerances."""
        precision = max(precision, self.min_precision)
        self.precision, self._last_jacobian = max(precision, EPSILON), None
        self.estimates_precision = not is_final
        if precision > FORWARD_PRECISION:
            self.switch_to_central_differences()

    def shift_values(self, offsets: Vector) -> None:
        """Add `offsets` (m,) to the cached values, after they were added to `function`."""
        self.cache = {key: values + offsets for key, values in self.cache.items()}
        if self.best is not None:
            self.best = replace(self.best, values=self.best.values + offsets)

    def _evaluate_jacobian(self, x: Vector, scale: Vector) -> Matrix:
        free = self.domain.is_free
        if self.exact_jacobian is not None:
            self.gradient_evaluations += 1
            exact = self.exact_jacobian(x[None])[0][:, free]
            # An infinite derivative, as of √x at 0, falls back to finite differences.
            if np.isfinite(exact).all():
                return exact
        differences = FiniteDifferences(
            lambda free_values: self.evaluate(self.embed_free_variables(x, free_values)),
            scale,
            self.domain.low[free],
            self.domain.high[free],
            self.scheme,
            self.noise,
            self.step,
        )
        return differences.estimate_jacobian(x[free], self.evaluate_point(x)).jacobian

    def embed_free_variables(self, x: Vector, free_values: Matrix) -> Matrix:
        """Return copies of x with the free variables set to each row of `free_values`."""
        points = np.empty((len(free_values), x.size), dtype=free_values.dtype)
        points[:] = x
        points[:, self.domain.is_free] = free_values
        return points

    def compute_violations(self, values: Array) -> Array:
        """Return each constraint's violation, in its own units."""
        constraints = values[..., self.objective_count :]
        return np.where(self.equalities, np.abs(constraints), np.maximum(constraints, 0))

    def compute_infeasibility(self, values: Array) -> Array:
        """Total relative violation: zero if feasible, infinite if undefined."""
        excess = (
            self.compute_violations(values) / self.constraint_scales - self.feasibility_tolerance
        )
        total_violation = np.maximum(excess, 0).sum(axis=-1)
        return np.where(np.isnan(values).any(axis=-1), np.inf, total_violation)

    def is_infeasible(self, values: Vector) -> bool:
        return bool(self.compute_infeasibility(values) > 0)

    def rank_points(self, values: Matrix, epsilon_level: float = 0.0) -> Array:
        """Return indices, best first: by infeasibility above `epsilon_level`, then objective."""
        infeasibility = np.maximum(self.compute_infeasibility(values), epsilon_level)
        return np.lexsort((values[:, 0], infeasibility))

    def is_better(self, values: Vector, other: Vector) -> bool:
        return bool(self.rank_points(np.array([other, values]))[0])

    def update_constraint_scales(self, values: Matrix) -> None:
        """Set each constraint's scale to its interquartile range in `values` (n, m)."""
        defined_values = values[~np.isnan(values).any(axis=1), self.objective_count :]
        if len(defined_values) > 1:
            interquartile_range = np.subtract(*np.quantile(defined_values, [0.75, 0.25], axis=0))
            self.constraint_scales = np.where(interquartile_range > 0, interquartile_range, 1.0)

    def record_iterate(self, x: Vector, values: Vector | None = None) -> None:
        """Append x to the history, unless it repeats the last iterate."""
        if values is not None or not self.history or (self.history[-1].x != x).any():
            values = self.evaluate_point(x) if values is None else values
            self.history.append(Iterate(x.copy(), values, self.evaluations))

    def record_best(self) -> None:
        if self.best is not None:
            self.record_iterate(self.best.x, self.best.values)

    def get_result(self, x: Vector, termination: TerminationReason) -> OptimizeResult:
        return OptimizeResult(x, self.evaluate_point(x), termination)

    def get_best_result(self, termination: TerminationReason) -> OptimizeResult:
        """Return the best point evaluated so far."""
        if self.best is None or np.isnan(self.best.values).any():
            x = self.domain.initial_point
            values = np.full(self.objective_count + self.equalities.size, np.nan)
            return OptimizeResult(x, values, TerminationReason.UNDEFINED)
        if termination.is_success and self.compute_infeasibility(self.best.values) > 0:
            termination = TerminationReason.INFEASIBLE
        return OptimizeResult(self.best.x, self.best.values, termination)

    @contextmanager
    def with_temporary_history(self) -> Iterator[None]:
        """Exclude the iterates of an auxiliary search from the history."""
        history, self.history = self.history, []
        try:
            yield
        finally:
            self.history = history

    @contextmanager
    def restrict_budget(self, evaluations: float) -> Iterator[None]:
        """Exit the block when it would exceed `evaluations` further evaluations."""
        budget, self.budget = self.budget, min(self.budget, self.evaluations + evaluations)
        try:
            with suppress(BudgetExhaustedError):
                yield
        finally:
            self.budget = budget

    def _evaluate_uncached(self, points: Matrix) -> Matrix:
        if len(points) > self.remaining_budget:
            raise BudgetExhaustedError
        self.evaluations += len(points)
        values = self.function(points)
        if np.iscomplexobj(points):
            return values
        if not np.isfinite(values).all():
            is_feasible = (self.compute_violations(values) == 0).all(axis=1)
            if (np.isneginf(values[:, 0]) & is_feasible).any():
                raise UnboundedError
            values = np.where(np.isfinite(values).all(axis=1, keepdims=True), values, np.nan)
        self._update_best(points, values)
        return values

    def _update_best(self, points: Matrix, values: Matrix) -> None:
        candidates = values if self.best is None else np.vstack([self.best.values, values])
        best_index = int(self.rank_points(candidates)[0]) - (self.best is not None)
        if best_index >= 0:
            self.best = Iterate(points[best_index].copy(), values[best_index], self.evaluations)
