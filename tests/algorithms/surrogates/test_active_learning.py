from dataclasses import dataclass, field

import numpy as np
import pytest

from numeth_cli.algorithms.surrogates.active_learning import (
    CrashModel,
    StopReason,
    TrainingData,
    run_active_learning,
)


@dataclass
class CountingStrategy:
    """Selects consecutive integers below `candidate_count`."""

    converged_size: int = 100
    candidate_count: int = 100
    fits: list = field(default_factory=list)

    def fit(self, data, *, is_final):
        self.fits.append((len(data.x), is_final))

    def has_converged(self):
        return self.fits[-1][0] >= self.converged_size

    def select_batch(self, data, size):
        return np.arange(self.candidate_count)[len(data.x) :, None][:size]


def run_counting_loop(strategy, budget, max_steps=None):
    """Start from two earlier evaluations and a design of two, in batches of three."""
    evaluated = []

    def evaluate(x):
        evaluated.extend(x)
        return x, np.hstack([x, x**2])

    return run_active_learning(
        strategy,
        evaluate,
        TrainingData.from_arrays(np.array([[0], [1]]), np.array([[0, 0], [1, 1]])),
        np.array([[2], [3]]),
        batch_size=3,
        get_remaining_evaluations=lambda: budget - len(evaluated),
        max_steps=max_steps,
    )


@pytest.mark.parametrize(
    ("budget", "steps"), [(0, [0, 0]), (1, [0, 0, 0]), (6, [0, 0, 0, 0, 1, 1, 1, 2])]
)
def test_budget_truncates_the_design_and_the_last_batch(budget, steps):
    strategy = CountingStrategy()
    data, reason = run_counting_loop(strategy, budget)
    assert reason is StopReason.MAX_EVALUATIONS
    assert data.steps.tolist() == steps
    assert data.y[:, 1].tolist() == [i**2 for i in range(2 + budget)]
    assert strategy.fits[-1] == (2 + budget, True)


@pytest.mark.parametrize(
    ("options", "max_steps", "expected_reason", "row_count"),
    [
        ({"converged_size": 7}, 1, StopReason.CONVERGED, 7),
        ({}, 2, StopReason.MAX_STEPS, 10),
        ({"candidate_count": 5}, None, StopReason.NO_CANDIDATES, 5),
    ],
)
def test_stop_reasons(options, max_steps, expected_reason, row_count):
    data, reason = run_counting_loop(CountingStrategy(**options), 50, max_steps)
    assert (reason, len(data.x)) == (expected_reason, row_count)


def test_crash_boundary_lies_midway_and_respects_symmetry():
    points, is_successful = np.array([[0.0, 0.0], [1.0, 0.0]]), np.array([True, False])
    crashes = CrashModel(points, is_successful, np.array([[0, 1], [1, 0]]))
    queries = np.array([[0.4, 0.0], [0.6, 0.0], [0.0, 0.6]])
    assert crashes.predict_crashes(queries).tolist() == [False, True, True]
    assert crashes.predict_log_success(np.array([[0.5, 0.0]])) == pytest.approx(np.log(0.5))
