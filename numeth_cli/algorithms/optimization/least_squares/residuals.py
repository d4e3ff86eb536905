"""The residuals of a model against observations, and their Jacobian in the parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numeth_cli.algorithms.inference.error_parameters import ErrorParameter
from numeth_cli.algorithms.inference.likelihood import ObservationErrorModel
from numeth_cli.algorithms.numerics.derivatives import EPSILON, DifferenceScheme, FiniteDifferences
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.arrays import Array, Batch, Indices, Matrix, Vector

_MAX_REFINEMENTS = 6
_SECANT_STEP = 1e-3
_MAX_SENSITIVITY, _TARGET_SENSITIVITY = 100, 10  # Relative change of the predictions per scale.
_LINEARITY_TOLERANCE = 5e-3
_MIN_SCALE_FRACTION = 0.03  # Of `scale`: replaces |x| near zero.
_NOISE_UPDATE_CHANGE = 0.3  # The relative change in the predictions that invalidates the noise.


@dataclass(frozen=True)
class ObservedSeries:
    """One observed output."""

    observed: Vector
    rows: Indices  # Of the predictions, to which `observed` belongs.
    multiplicative: bool
    std: Vector | None  # For each row; None if it is to be estimated.


@dataclass(frozen=True)
class FitErrors:
    parameters: Sequence[ErrorParameter]  # Estimated beside the model's.
    # From their values (points, parameters) to each output's error.
    build_models: Callable[[Matrix], Sequence[ObservationErrorModel]]
    is_least_squares: bool  # Then `parameters` are the stds that `ObservedSeries` leave unknown.


@dataclass(frozen=True)
class ResidualModel:
    """The residuals of all outputs, concatenated; logarithmic for a multiplicative error.

    `predict(batch, tolerate_failures)` returns each output with shape (rows, points).
    """

    space: InputSpace
    predict: Callable[[Batch, bool], Mapping[str, Array]]
    series: Mapping[str, ObservedSeries]
    errors: FitErrors
    is_analytic: bool  # The model accepts complex parameters.
    input_precision: float  # The relative rounding of the parameters that the model receives.

    @cached_property
    def low(self) -> Vector:
        return np.array([c.low for c in self.space.coordinates])

    @cached_property
    def high(self) -> Vector:
        return np.array([c.high for c in self.space.coordinates])

    @cached_property
    def start(self) -> Vector:
        coordinates, half = self.space.coordinates, np.array([0.5])
        return np.array(
            [
                c.marginal.ppf(half)[0] if c.start is None and c.marginal else c.start
                for c in coordinates
            ]
        )

    @cached_property
    def scale(self) -> Vector:
        """Each parameter's magnitude, from its start or its range."""
        width = np.where(np.isfinite(self.high - self.low), self.high - self.low, 1.0)
        return np.where(self.start != 0, np.abs(self.start), width)

    @cached_property
    def is_log_residual(self) -> Array:
        return np.concatenate(
            [np.full(s.observed.size, s.multiplicative) for s in self.series.values()]
        )

    @cached_property
    def observed(self) -> Vector:
        return np.concatenate([s.observed for s in self.series.values()])

    @cached_property
    def _differences(self) -> FiniteDifferences:
        scheme: DifferenceScheme = "complex" if self.is_analytic else "auto"
        return FiniteDifferences(
            self._predict,
            self.scale,
            self.low,
            self.high,
            scheme,
            min_precision=self.input_precision,
        )

    @cached_property
    def _step_fractions(self) -> tuple[Vector, Vector]:
        """The factors on |x| and on `scale` that set the finite-difference steps.

        They are 1 unless the predictions vary on a far shorter scale, as with a narrow peak.
        """
        fractions, z = np.ones(self.start.size), self.compute_predictions(self.start)
        if self.is_analytic:
            return fractions, fractions

        def estimate_secant_jacobian() -> Matrix:
            differences = FiniteDifferences(
                self._predict, fractions * self.scale, self.low, self.high, step=_SECANT_STEP
            )
            return differences.estimate_jacobian(self.start, z).jacobian * self.scale

        initial_jacobian = jacobian = estimate_secant_jacobian()
        reference_norm = np.linalg.norm(np.append(z, self.observed)) or np.inf
        for _ in range(_MAX_REFINEMENTS):
            change = fractions * np.linalg.norm(jacobian, axis=0) / reference_norm
            if not (is_coarse := change > _MAX_SENSITIVITY).any():
                break
            fractions[is_coarse] *= _TARGET_SENSITIVITY / change[is_coarse]
            jacobian = estimate_secant_jacobian()
        # Where the model is linear, longer steps reduce rounding error.
        nonlinearity = np.linalg.norm(jacobian - initial_jacobian, axis=0)
        is_linear = nonlinearity < _LINEARITY_TOLERANCE * np.linalg.norm(jacobian, axis=0)
        return np.where(is_linear | (self.start == 0), 1.0, fractions), fractions

    @property
    def precision(self) -> float:
        """The model's relative noise, estimated by the first `compute_jacobian`."""
        return self._differences.precision or EPSILON

    @property
    def jacobian_accuracy(self) -> float:
        """An upper bound on the relative error of `compute_jacobian(x, use_central=True)`."""
        return 1e-11 if self.is_analytic else max(1e-8, 5 * self.precision ** (2 / 3))

    def compute_predictions(self, x: Vector) -> Vector:
        # An optimiser requests the Jacobian at the point that it has just evaluated.
        if (key := x.tobytes()) not in self._prediction_cache:
            z = self._predict(x[None])[0]
            self._prediction_cache.clear()
            self._prediction_cache[key] = z
        return self._prediction_cache[key]

    def compute_residuals(self, x: Vector) -> Vector:
        """Return observed - predicted, or log(observed/predicted), shape (rows,)."""
        return self.subtract_predictions(self.compute_predictions(x))

    def compute_residual_batch(self, points: Matrix) -> Matrix:
        """The residuals at `points`, shape (points, rows), from one batch of model calls."""
        return self.subtract_predictions(self._predict(points))

    def subtract_predictions(self, z: Array) -> Array:
        with np.errstate(all="ignore"):
            residuals = self.observed - z
            is_log = self.is_log_residual
            residuals[..., is_log] = np.log(self.observed[is_log] / z[..., is_log])
        return residuals

    def compute_jacobian(self, x: Vector, *, use_central: bool = False) -> Matrix:
        """Return the Jacobian (rows, p), by complex step if `is_analytic`, else by differences."""
        z = self.compute_predictions(x)
        value_fraction, scale_fraction = self._step_fractions
        self._differences.scale = np.maximum(
            value_fraction * np.abs(x), _MIN_SCALE_FRACTION * scale_fraction * self.scale
        )
        if not self.is_analytic:
            self._differences.scheme = "central" if use_central else "auto"
            # Rounding does not show on a plateau, and is finer on small values.
            change = np.linalg.norm(z - self._noise_reference)
            if not change <= _NOISE_UPDATE_CHANGE * np.linalg.norm(z):
                self._differences.precision, self._noise_reference[:] = None, z
        jacobian = self._differences.estimate_jacobian(x, z).jacobian
        with np.errstate(all="ignore"):
            return -jacobian / np.where(self.is_log_residual, z, 1.0)[:, None]

    @cached_property
    def _noise_reference(self) -> Vector:
        """The predictions where the model's noise was last measured."""
        return np.full(self.observed.size, np.nan)

    @cached_property
    def _prediction_cache(self) -> dict[bytes, Vector]:
        return {}

    def _predict(self, points: Matrix) -> Matrix:
        # Only the first evaluation must succeed: the search backtracks from later failures.
        outputs = self.predict(self.space.to_batch(points), bool(self._prediction_cache))
        return self.stack_predictions(outputs)

    def stack_predictions(self, outputs: Mapping[str, Array]) -> Matrix:
        """Concatenate the observed outputs, to the shape (points, rows)."""
        parts = ((outputs[name], series.rows) for name, series in self.series.items())
        return np.vstack([z if len(z) == rows.size else z[rows] for z, rows in parts]).T

    def split_rows(self, values: Array) -> list[Array]:
        """Split the last axis of `values` by output."""
        sizes = [series.observed.size for series in self.series.values()]
        return np.split(values, np.cumsum(sizes[:-1], dtype=int), axis=-1)
