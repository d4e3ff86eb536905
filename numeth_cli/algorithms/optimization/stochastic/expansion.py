"""A cubic regression surrogate in the uncertain inputs, fitted separately at each design."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import comb

import numpy as np
import scipy

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.probability.sequences import sample_sobol
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.regression.polynomial_basis import PolynomialBasis, enumerate_terms
from numeth_cli.arrays import Array, Matrix

# The training points are overdispersed, so that tails are interpolated.
_STD_INFLATION, _MAX_Z_SCORE = 1.5, 4
_MIN_RUN_COUNT = 12
_MIN_RUNS_PER_TERM = 1.2  # Of successful runs.
_LOG_ERROR_RATIO = 0.5  # A logarithmic fit must reduce the error by this factor.
_MAX_FULL_CUBIC_DIMENSION = 3
_CHUNK_SIZE = 2**13


def count_required_runs(dimension: int) -> int:
    """Return twice the term count: a full cubic, or in more dimensions a quadratic plus cubes."""
    is_full = dimension <= _MAX_FULL_CUBIC_DIMENSION
    term_count = comb(dimension + 3, 3) if is_full else comb(dimension + 2, 2) + dimension
    return max(_MIN_RUN_COUNT, 2 * term_count)


@dataclass
class PolynomialExpansion:
    points: Matrix  # The training points in the unit cube, common to all designs.
    is_log_input: Array
    _is_log_output: Array | None = field(default=None, init=False)

    @classmethod
    def from_space(cls, space: InputSpace, rng: np.random.Generator) -> PolynomialExpansion:
        u = sample_sobol(count_required_runs(space.dimension), space.dimension, rng)
        z = np.clip(_STD_INFLATION * scipy.special.ndtri(u), -_MAX_Z_SCORE, _MAX_Z_SCORE)
        # Power laws of positive inputs are smooth in the logarithm.
        is_scale = [m.support == (0, np.inf) and m.std < m.mean / 2 for m in space.marginals]
        return cls(scipy.special.ndtr(z), np.array(is_scale))

    def predict(
        self, x: Matrix, outputs: Mapping[str, Array], query_points: Matrix
    ) -> dict[str, Array]:
        """Fit `outputs` (..., n) at `x` (n, d), and predict them at `query_points` (k, d)."""
        if not outputs:
            return {}
        factors = [Factor(f"x{j}", 0.0, 1.0) for j in range(x.shape[1])]
        terms = enumerate_terms(factors, 3)
        if len(factors) > _MAX_FULL_CUBIC_DIMENSION:
            terms = [term for term in terms if sum(term) < 3 or max(term) == 3]
        x, query_points = self._transform_inputs(x), self._transform_inputs(query_points)
        basis = PolynomialBasis.from_points(factors, terms, x)
        y = np.vstack(list(outputs.values()))
        is_successful = np.isfinite(y).all(axis=0)
        predicted = np.full((len(y), len(query_points)), np.nan)
        if is_successful.sum() > _MIN_RUNS_PER_TERM * len(terms):
            columns, y = basis.evaluate_columns(x[is_successful]), y[:, is_successful]
            is_log = self._select_log_outputs(columns, y)
            y[is_log] = np.log(y[is_log])
            coefficients = _fit_coefficients(columns, y)
            for start in range(0, len(query_points), _CHUNK_SIZE):
                rows = slice(start, start + _CHUNK_SIZE)
                query_columns = basis.evaluate_columns(query_points[rows])
                predicted[:, rows] = y[:, :1] + coefficients @ query_columns
            predicted[is_log] = np.exp(predicted[is_log])
        split_indices = np.cumsum([len(np.atleast_2d(values)) for values in outputs.values()])
        parts = zip(outputs.items(), np.split(predicted, split_indices[:-1]), strict=True)
        return {name: part.reshape(*values.shape[:-1], -1) for (name, values), part in parts}

    def _select_log_outputs(self, columns: Matrix, y: Matrix) -> Array:
        """Mask the outputs whose logarithm fits better; the first design decides for all."""
        is_positive = (y > 0).all(axis=1)
        if self._is_log_output is None:
            logs = np.log(np.where(y > 0, y, 1.0))
            linear_error = y[:, :1] + _fit_coefficients(columns, y) @ columns - y
            log_error = np.exp(logs[:, :1] + _fit_coefficients(columns, logs) @ columns) - y
            self._is_log_output = log_error.std(axis=1) < _LOG_ERROR_RATIO * linear_error.std(
                axis=1
            )
        return is_positive & self._is_log_output

    def _transform_inputs(self, x: Matrix) -> Matrix:
        x = x.copy(order="F")
        x[:, self.is_log_input] = np.log(x[:, self.is_log_input])
        return x


def _fit_coefficients(columns: Matrix, y: Matrix) -> Matrix:
    """Fit differences from the first run, so that a constant output is reproduced exactly."""
    return np.linalg.lstsq(columns.T, (y - y[:, :1]).T, rcond=1e-10)[0].T
