"""The limit state g(u) in standard normal space, with a budget that is never exceeded."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numeth_cli.algorithms.reliability.tuning import (
    ReliabilityPreset,
    build_expensive_preset,
    build_inexpensive_preset,
)
from numeth_cli.arrays import Matrix, Vector

_MIN_BATCH_SIZE, _MAX_BATCH_ELEMENTS = 1000, 2**21
_MAX_ERROR_POINTS = 200

LimitStateFunction = Callable[[Matrix, bool], Vector]
"""g at points (n, d). Where the flag is set, a failed evaluation gives NaN and never an error."""


class BudgetExhaustedError(Exception):
    """The next batch of points would exceed the evaluations allowed."""


@dataclass
class LimitState:
    """A limit state with a call budget. Failure is g(u) <= 0."""

    margin: LimitStateFunction
    dimension: int
    budget: int
    is_inexpensive: bool
    # Where failure is known to be the union of several modes, the margin of each.
    modes: Sequence[LimitStateFunction] = ()
    call_count: int = 0
    error_count: int = 0

    def __post_init__(self) -> None:
        # The points of highest density at which the model failed.
        self.error_points: Matrix = np.empty((0, self.dimension))

    def __call__(self, u: Matrix) -> Vector:
        """Evaluate g at points of significant probability, where a model error is fatal."""
        return self._evaluate(self.margin, u, tolerate=False)

    def try_evaluate(self, u: Matrix, mode: LimitStateFunction | None = None) -> Vector:
        """Evaluate g, or one `mode`, at exploratory points, with NaN for a model error."""
        return self._evaluate(mode or self.margin, u, tolerate=True)

    @cached_property
    def preset(self) -> ReliabilityPreset:
        build_preset = build_inexpensive_preset if self.is_inexpensive else build_expensive_preset
        return build_preset(self.dimension)

    @property
    def remaining_calls(self) -> int:
        return self.budget - self.call_count

    @property
    def max_batch_size(self) -> int:
        """How many points to hold in memory at once."""
        return max(_MIN_BATCH_SIZE, _MAX_BATCH_ELEMENTS // self.dimension)

    @contextmanager
    def with_budget(self, max_calls: float) -> Iterator[None]:
        """Limit the block to `max_calls`, and leave it without an error if it needs more."""
        budget, self.budget = self.budget, min(self.budget, self.call_count + int(max_calls))
        try:
            yield
        except BudgetExhaustedError:
            pass
        finally:
            self.budget = budget

    def _evaluate(self, margin: LimitStateFunction, u: Matrix, *, tolerate: bool) -> Vector:
        if len(u) > self.remaining_calls:
            raise BudgetExhaustedError
        self.call_count += len(u)
        values = margin(u, tolerate)
        error_points = u[np.isnan(values)]
        if len(error_points):
            self.error_count += len(error_points)
            points = np.vstack([self.error_points, error_points])
            self.error_points = points[np.argsort((points**2).sum(axis=1))[:_MAX_ERROR_POINTS]]
        return values
