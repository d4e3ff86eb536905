"""Unknown parameters of the errors, such as a correlation length, on a linearised model.

The model's parameters are integrated out as in restricted maximum likelihood (REML), so that no
further model run is needed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from numeth_cli.algorithms.inference.likelihood import ObservationErrorModel
from numeth_cli.algorithms.probability.sequences import Sobol
from numeth_cli.arrays import Array, Matrix, Vector

_CHUNK_VALUE_COUNT = 2**18
_PARTICLE_VALUE_COUNT, _PARTICLE_COUNT_RANGE = 12_000, (80, 400)
_SCAN_POINTS_PER_PARAMETER, _GRADIENT_STEP = 24, 1e-4
_BISECTION_COUNT = 60
_RIDGE = 1e-14  # Relative to the information's diagonal.
_MAX_COST = 1e100
_COST_TOLERANCE, _MAX_EVALUATIONS = 1e-13, 200  # Of L-BFGS-B.


@dataclass(frozen=True)
class ErrorParameter:
    """A positive parameter. Its prior is uniform, in the logarithm if `is_log`."""

    name: str
    low: float
    high: float
    is_log: bool = True


@dataclass(frozen=True)
class ParameterMixture:
    """The model's parameters less their estimate: a normal for each draw of the errors' own."""

    error_values: Matrix  # (draws, error parameters)
    shifts: Matrix  # (draws, p)
    covariances: Array  # (draws, p, p)

    @property
    def covariance(self) -> Matrix:
        """Scaled to the central 68%, since with few rows the second moment may not exist."""
        moment = self.covariances.mean(axis=0) + self.shifts.T @ self.shifts / len(self.shifts)
        stds = np.sqrt(np.diag(moment))
        factors = self.compute_half_widths(2 * ndtr(1) - 1) / np.where(stds > 0, stds, 1)
        return moment * np.outer(factors, factors)

    def compute_half_widths(self, confidence: float) -> Vector:
        """Return the half widths (p,) of intervals about the estimate."""
        stds = np.sqrt(np.einsum("kjj->kj", self.covariances)).clip(min=1e-300)
        low, high = np.zeros(stds.shape[1]), (np.abs(self.shifts) + 10 * stds).max(axis=0)
        for _ in range(_BISECTION_COUNT):
            middle = (low + high) / 2
            masses = ndtr((middle - self.shifts) / stds) - ndtr((-middle - self.shifts) / stds)
            is_wide = masses.mean(axis=0) > confidence
            low, high = np.where(is_wide, low, middle), np.where(is_wide, middle, high)
        return high


@dataclass(frozen=True)
class LinearizedLikelihood:
    """Each output's y with the predictions z + δ'·slopes, for a change δ (p,) of the parameters."""

    parameters: Sequence[ErrorParameter]
    # From the values (points, parameters) to each output's error.
    build_error_models: Callable[[Matrix], Sequence[ObservationErrorModel]]
    observed: Sequence[Vector]
    predictions: Sequence[Vector]
    slopes: Sequence[Matrix]  # Each (p, rows), of full rank together.

    def find_maximum(self, start: Vector | None = None, *, is_restricted: bool = False) -> Vector:
        """Return the parameters' most likely values, from `start` or else from a scan."""
        from scipy.optimize import minimize

        def compute_costs(log_values: Matrix) -> Vector:
            profile, log_determinants, _, _ = self._solve(np.exp(log_values))
            costs = log_determinants / 2 * is_restricted - profile
            return np.nan_to_num(costs, nan=_MAX_COST, posinf=_MAX_COST)

        def compute_cost_and_gradient(x: Vector) -> tuple[float, Vector]:
            steps = _GRADIENT_STEP * np.eye(x.size)
            costs = compute_costs(np.vstack([x, x + steps, x - steps]))
            return costs[0], np.subtract(*np.split(costs[1:], 2)) / (2 * _GRADIENT_STEP)

        if not (dimension := len(self.parameters)):
            return np.empty(0)
        unit = Sobol(dimension, None).generate_points(0, _SCAN_POINTS_PER_PARAMETER * dimension)
        candidates = np.log(self._to_values(unit) if start is None else start[None])
        bounds = np.log([(each.low, each.high) for each in self.parameters])
        best = candidates[compute_costs(candidates).argmin()]
        options = {"ftol": _COST_TOLERANCE, "maxfun": _MAX_EVALUATIONS}
        result = minimize(compute_cost_and_gradient, best, jac=True, bounds=bounds, options=options)
        return np.exp(result.x)

    def sample_mixture(self, rng: np.random.Generator) -> ParameterMixture:
        """Draw the parameters from their posterior, under a flat prior on δ."""
        from numeth_cli.algorithms.inference.smc import run_tempered_smc

        def compute_log_likelihood(u: Matrix) -> Vector:
            profile, log_determinants, _, _ = self._solve(self._to_values(ndtr(u)))
            return np.nan_to_num(profile - log_determinants / 2, nan=-np.inf, neginf=-np.inf)

        count = np.clip(_PARTICLE_VALUE_COUNT // self.row_count, *_PARTICLE_COUNT_RANGE)
        dimension = len(self.parameters)
        particles, _ = run_tempered_smc(compute_log_likelihood, dimension, int(count), rng)
        return self.build_mixture(self._to_values(ndtr(particles.points)))

    def build_mixture(self, values: Matrix) -> ParameterMixture:
        return ParameterMixture(values, *self._solve(values)[2:])

    def compute_log_likelihood(self, values: Vector) -> float:
        outputs = self._iter_outputs(values[None])
        return float(sum(model.compute_log_likelihood(y, z)[0] for model, y, z, _ in outputs))

    def compute_residuals(self, values: Vector) -> tuple[Vector, Matrix]:
        """Return all outputs' `linearize_residuals`, of shapes (rows,) and (p, rows)."""
        outputs = self._iter_outputs(values[None])
        parts = [model.linearize_residuals(y, z, slopes) for model, y, z, slopes in outputs]
        return np.vstack([e for e, _ in parts])[:, 0], np.hstack([j[..., 0] for _, j in parts])

    def compute_quantile_residuals(self, values: Vector, rng: np.random.Generator) -> list[Vector]:
        outputs = self._iter_outputs(values[None])
        return [model.compute_quantile_residuals(y, z, rng)[:, 0] for model, y, z, _ in outputs]

    def _iter_outputs(
        self, values: Matrix
    ) -> Iterator[tuple[ObservationErrorModel, Vector, Matrix, Matrix]]:
        outputs = self.build_error_models(values), self.observed, self.predictions, self.slopes
        for model, y, z, slopes in zip(*outputs, strict=True):
            yield model, y, np.broadcast_to(z[:, None], (len(y), len(values))), slopes

    @property
    def row_count(self) -> int:
        return sum(map(len, self.observed))

    def _to_values(self, unit: Matrix) -> Matrix:
        low, high, is_log = np.array([(p.low, p.high, p.is_log) for p in self.parameters]).T
        return np.where(is_log, low * (high / low) ** unit, low + unit * (high - low))

    def _solve(self, values: Matrix) -> list[Array]:
        """Return the maximum over δ of the log likelihood, log |information|, δ and its cov."""
        size = 1 + _CHUNK_VALUE_COUNT // (self.row_count * (len(self.slopes[0]) + 1))
        chunks = [self._solve_chunk(values[i : i + size]) for i in range(0, len(values), size)]
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]

    @np.errstate(all="ignore")
    def _solve_chunk(self, values: Matrix) -> tuple[Vector, Vector, Matrix, Array]:
        count, p = len(values), len(self.slopes[0])
        totals, scores, information = np.zeros(count), np.zeros((count, p)), np.zeros((count, p, p))
        for model, y, z, slopes in self._iter_outputs(values):
            totals += model.compute_log_likelihood(y, z)
            residuals, jacobian = model.linearize_residuals(y, z, slopes)
            stacked = jacobian.reshape(p, len(y), count).transpose(2, 0, 1)
            scores += np.matvec(stacked, residuals.T)
            information += stacked @ stacked.mT
        is_valid = np.isfinite(totals + scores.sum(axis=1) + information.sum(axis=(1, 2)))
        totals[~is_valid], scores[~is_valid], information[~is_valid] = -np.inf, 0, np.eye(p)
        diagonal = np.einsum("kjj->kj", information)
        diagonal += _RIDGE * diagonal + 1e-300
        covariances = np.linalg.inv(information)
        shifts = np.matvec(covariances, scores)
        profile = totals + np.vecdot(scores, shifts) / 2
        return profile, np.linalg.slogdet(information)[1], shifts, covariances
