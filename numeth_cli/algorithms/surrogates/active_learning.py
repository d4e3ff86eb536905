"""The active-learning loop, and its model of where the simulation crashes."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count
from math import inf
from typing import Protocol

import numpy as np
from threadpoolctl import ThreadpoolController

from numeth_cli.algorithms.surrogates.gp.orbits import compute_nearest_distances
from numeth_cli.arrays import Array, Indices, Matrix, Vector

# Below this, NumPy's and SciPy's separate BLAS thread pools only contend with each other.
MIN_MULTITHREAD_POINTS = 1500
_CRASH_BOUNDARY_EXPONENT = 8  # the odds of a crash are this power of the ratio of distances


class StopReason(Enum):
    CONVERGED = auto()
    MAX_EVALUATIONS = auto()
    MAX_STEPS = auto()
    NO_CANDIDATES = auto()


@dataclass(frozen=True)
class TrainingData:
    """Evaluations in the order in which they were made."""

    x: Matrix  # (n, d)
    y: Matrix  # (n, outputs), not finite where the model crashed
    steps: Indices  # (n,), 0 for the initial design and for earlier data

    @classmethod
    def from_arrays(cls, x: Matrix, y: Matrix) -> TrainingData:
        return cls(x, y, np.zeros(len(x), dtype=int))

    @property
    def is_successful(self) -> Array:
        return np.isfinite(self.y).all(axis=1)

    def append_batch(self, x: Matrix, y: Matrix, step: int) -> TrainingData:
        steps = np.append(self.steps, np.full(len(x), step))
        return TrainingData(np.vstack([self.x, x]), np.vstack([self.y, y]), steps)


class Strategy(Protocol):
    """What is learnt, and to what end. The loop calls these in order, once per step."""

    def fit(self, data: TrainingData, *, is_final: bool) -> None:
        """Update the surrogates. `is_final` is true if a limit rules out a further batch."""

    def has_converged(self) -> bool: ...

    def select_batch(self, data: TrainingData, size: int) -> Matrix:
        """Return at most `size` new points, shape (k, d); none if no candidate is left."""


def run_active_learning(
    strategy: Strategy,
    evaluate: Callable[[Matrix], tuple[Matrix, Matrix]],
    data: TrainingData,
    initial_design: Matrix | None = None,
    *,
    batch_size: int = 1,
    get_remaining_evaluations: Callable[[], float] = lambda: inf,
    max_steps: int | None = None,
) -> tuple[TrainingData, StopReason]:
    """Evaluate `initial_design`, then alternate fits and batches; return all the data.

    `evaluate` maps points (k, d) to the points that were run, which an experiment may have set
    otherwise, and their outputs (k, m). `data` holds earlier evaluations, and may be empty. No
    batch exceeds `get_remaining_evaluations()`, which the caller supplies because only it knows
    which evaluations a cache made free. The strategy ends fitted to the returned data.
    """
    threads = ThreadpoolController()
    batch = data.x[:0] if initial_design is None else initial_design
    for step in count():
        batch = batch[: int(np.clip(get_remaining_evaluations(), 0, len(batch)))]
        if len(batch):
            data = data.append_batch(*evaluate(batch), step)
        size = int(np.clip(get_remaining_evaluations(), 0, batch_size))
        with threads.limit(limits=1 if len(data.x) < MIN_MULTITHREAD_POINTS else None):
            strategy.fit(data, is_final=size == 0 or step == max_steps)
            if strategy.has_converged():
                return data, StopReason.CONVERGED
            if size == 0:
                return data, StopReason.MAX_EVALUATIONS
            if step == max_steps:
                return data, StopReason.MAX_STEPS
            batch = strategy.select_batch(data, size)
        if not len(batch):
            break
    return data, StopReason.NO_CANDIDATES


@dataclass(frozen=True)
class CrashModel:
    """A nearest-neighbour classifier of the points at which the model returns no value."""

    features: Matrix  # (n, d), of the evaluated points
    is_successful: Array  # (n,)
    symmetry: Indices | None = None

    def predict_crashes(self, features: Matrix) -> Array:
        """Return whether the nearest evaluation to each point crashed."""
        return self._compute_distance_ratio(features) > 1

    def predict_log_success(self, features: Matrix) -> Vector:
        """Return log P(success), with P = ½ midway, so that a search bisects the boundary."""
        return -np.log1p(self._compute_distance_ratio(features) ** _CRASH_BOUNDARY_EXPONENT)

    def _compute_distance_ratio(self, features: Matrix) -> Vector:
        if self.is_successful.all():
            return np.zeros(len(features))
        to_success, to_crash = (
            compute_nearest_distances(features, self.features[mask], self.symmetry)
            for mask in (self.is_successful, ~self.is_successful)
        )
        return to_success / (to_crash + 1e-12)
