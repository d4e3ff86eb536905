"""D-optimal split-plot designs, for equal variances between and within whole plots."""

import numpy as np

from numeth_cli.algorithms.designs.optimal import RIDGE
from numeth_cli.arrays import Array, Indices, Matrix

_MAX_SWEEPS = 20
_WORK_BUDGET, _MIN_START_COUNT, _MAX_START_COUNT = 3e8, 3, 40
_MIN_LOG_GAIN = 1e-6
_OVERHEAD_PER_RUN = 2e5  # In the multiplications that _WORK_BUDGET counts.


def compute_plot_information(rows: Array) -> Array:
    """Return XᵀV⁻¹X for the model rows (..., n, p) of one whole plot, where V = I + 11ᵀ."""
    sums = rows.sum(axis=-2, keepdims=True)
    return np.asarray(rows.mT @ rows - sums.mT @ sums / (1 + rows.shape[-2]))


def build_d_optimal_split_plot(
    rows: Array,
    is_feasible: Array,
    plot_sizes: Indices,
    earlier_information: Matrix | float,
    rng: np.random.Generator,
) -> tuple[Indices, Indices]:
    """Return each run's hard and easy setting, by multistart exchange, plot after plot.

    `rows` (hard settings, easy settings, p) is the model at each pair that `is_feasible`.
    """
    ridge = RIDGE * np.eye(rows.shape[2]) + earlier_information
    work = plot_sizes.sum() * (rows[0].size * rows.shape[2] + _OVERHEAD_PER_RUN)
    start_count = int(np.clip(_WORK_BUDGET / work, _MIN_START_COUNT, _MAX_START_COUNT))
    results = []
    for _ in range(start_count):
        hard = rng.integers(len(rows), size=len(plot_sizes))
        easy = [
            rng.choice(np.flatnonzero(is_feasible[h]), n)
            for h, n in zip(hard, plot_sizes, strict=True)
        ]
        results.append((_exchange_settings(rows, is_feasible, hard, easy, ridge), hard, easy))
    _, hard, easy = max(results, key=lambda result: result[0])
    return np.repeat(hard, plot_sizes), np.concatenate(easy)


def _exchange_settings(
    rows: Array, is_feasible: Array, hard: Indices, easy: list[Indices], ridge: Matrix
) -> float:
    """Improve `hard` and `easy` in place, and return log|XᵀV⁻¹X|."""
    parts = np.array(
        [compute_plot_information(rows[h, e]) for h, e in zip(hard, easy, strict=True)]
    )
    log_determinant = -np.inf
    for _ in range(_MAX_SWEEPS):
        for g, settings in enumerate(easy):
            others = ridge + parts.sum(axis=0) - parts[g]
            scores = np.linalg.slogdet(others + compute_plot_information(rows[:, settings]))[1]
            hard[g] = np.where(is_feasible[:, settings].all(axis=1), scores, -np.inf).argmax()
            candidates = rows[hard[g]]
            for i in range(len(settings)):
                # A run x adds a multiple of uuᵀ, with u = x − (sum of the plot's other runs)/n.
                rest = candidates[np.delete(settings, i)]
                u = candidates - rest.sum(axis=0) / len(settings)
                information = others + compute_plot_information(rest)
                gains = (u @ np.linalg.inv(information) * u).sum(axis=1)
                settings[i] = np.where(is_feasible[hard[g]], gains, -np.inf).argmax()
            parts[g] = compute_plot_information(candidates[settings])
        previous, log_determinant = log_determinant, np.linalg.slogdet(ridge + parts.sum(axis=0))[1]
        if log_determinant < previous + _MIN_LOG_GAIN:
            break
    return float(log_determinant)
