"""A stored surrogate of any kind, ready to predict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import hypot
from pathlib import Path
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.estimate import compute_z_critical
from numeth_cli.algorithms.regression.polynomial import Polynomial, Prediction
from numeth_cli.algorithms.surrogates.accuracy import Emulator, compute_rms
from numeth_cli.algorithms.surrogates.between_level_variance import (
    BetweenLevelEmulator,
    BetweenLevelError,
)
from numeth_cli.algorithms.surrogates.curve_surrogate import CurveSurrogate
from numeth_cli.algorithms.surrogates.gp.validation import compute_leave_one_out
from numeth_cli.algorithms.surrogates.kriging import Kriging
from numeth_cli.algorithms.surrogates.lack_of_fit import LinearModel
from numeth_cli.algorithms.surrogates.pce.fitting import PolynomialChaosExpansion
from numeth_cli.algorithms.surrogates.realizations import draw_response_sampler
from numeth_cli.algorithms.surrogates.training_region import TrainingRegion
from numeth_cli.arrays import Array, Matrix, Vector
from numeth_cli.errors import Key, SpecError
from numeth_cli.models.kinds.surrogate.storage import StoredSurrogate, Validation


@dataclass(frozen=True)
class LoadedSurrogate:
    """Points are rows in natural units, with a column for each of `stored.factors`."""

    stored: StoredSurrogate
    responses: Mapping[str, Emulator | Polynomial | CurveSurrogate]
    region: TrainingRegion | None  # None for polynomials, which store their own

    @property
    def curves(self) -> dict[str, CurveSurrogate]:
        """These responses have an axis before that of the points."""
        return {k: fit for k, fit in self.responses.items() if isinstance(fit, CurveSurrogate)}

    def predict_mean(self, name: str, x: Matrix) -> Vector:
        fit = self.responses[name]
        if isinstance(fit, Polynomial):
            return fit.predict(self._select_factor_columns(fit, x))
        return fit.mean(x)

    def predict_interval(self, name: str, x: Matrix, confidence: float) -> Prediction:
        """Return prediction intervals for a new run, including the noise."""
        fit = self.responses[name]
        if isinstance(fit, Polynomial):
            return fit.predict_interval(self._select_factor_columns(fit, x), confidence)
        mean, std = fit.predict(x, noisy=True)
        half_width = compute_z_critical(confidence) * std
        return Prediction(mean, std, mean - half_width, mean + half_width)

    def draw_sampler(
        self, anchors: Matrix, count: int, rng: np.random.Generator
    ) -> Callable[[Matrix], dict[str, Matrix]]:
        """Return a function from n points to each response's realizations, shape (count, n)."""
        factors = self.stored.factors if self.region is None else self.region.factors
        samplers = {}
        for name, fit in self.responses.items():
            if isinstance(fit, CurveSurrogate):
                modes = [draw_response_sampler(m, factors, anchors, count, rng) for m in fit.modes]
                samplers[name] = fit.combine_samplers(modes, count, rng)
                continue
            level_errors = _read_level_errors(self.stored.responses[name])
            samplers[name] = draw_response_sampler(
                fit, factors, anchors, count, rng, level_errors=level_errors
            )
        return lambda x: {name: sample(x) for name, sample in samplers.items()}

    def summarize_accuracy(self) -> dict[str, Any]:
        """Return the number of runs, and each cross-validated RMSE over the response's std."""
        run_count, errors = 0, {}
        for name, data in self.stored.responses.items():
            stored = data.get("validation")
            validation = Validation(**stored) if stored else self._estimate_validation(name)
            level_stds = [error.midpoint_std for error in _read_level_errors(data)]
            errors[name] = validation.std and hypot(validation.rmse, *level_stds) / validation.std
            run_count = max(run_count, validation.runs)
        return {"training_runs": run_count, "relative_errors": errors}

    def _estimate_validation(self, name: str) -> Validation:
        """Derive it from the fit, for a file that does not store it."""
        fit = self.responses[name]
        fit = fit.emulator if isinstance(fit, BetweenLevelEmulator) else fit
        if isinstance(fit, Kriging):
            process = fit.process
            errors = process.scale * compute_leave_one_out(process.fit).errors
            rmse = compute_rms(errors * fit.compute_slope(process.y))
            return Validation(len(errors), rmse, fit.response_std)
        if isinstance(fit, Polynomial):
            model = LinearModel.from_polynomial(fit, self.stored.factors)
            rmse = model.residual_std
        else:
            assert isinstance(fit, PolynomialChaosExpansion)
            model, rmse = LinearModel.from_expansion(fit), fit.noise_std
        return Validation(model.run_count, rmse, hypot(model.fitted_std, rmse))

    def is_extrapolating(self, x: Matrix) -> Array:
        if self.region is not None:
            return self.region.is_outside(x)
        fits = [fit for fit in self.responses.values() if isinstance(fit, Polynomial)]
        return np.any(
            [fit.is_extrapolation(self._select_factor_columns(fit, x)) for fit in fits], axis=0
        )

    def _select_factor_columns(self, polynomial: Polynomial, x: Matrix) -> Matrix:
        names = [factor.name for factor in self.stored.factors]
        return x[:, [names.index(factor.name) for factor in polynomial.basis.factors]]


def load_surrogate(path: Path, key: Key) -> LoadedSurrogate:
    readers = {
        "polynomial": Polynomial,
        "gaussian_process": Kriging,
        "pce": PolynomialChaosExpansion,
    }
    try:
        stored = StoredSurrogate.read(path)
        read = readers[stored.kind].from_data  # type: ignore[attr-defined]

        def read_scalar(data: dict[str, Any]) -> Any:
            return _restore_between_level_errors(read(data), data)

        responses = {
            name: CurveSurrogate.from_data(data, read_scalar)
            if "modes" in data
            else read_scalar(data)
            for name, data in stored.responses.items()
        }
        region = None if stored.region is None else TrainingRegion.from_data(stored.region)
        surrogate = LoadedSurrogate(stored, responses, region)
        corner = np.array([[factor.low for factor in stored.factors]])
        for name in responses:  # Inconsistent array shapes raise here, before the study starts.
            surrogate.predict_mean(name, corner)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        message = f"{path.name} is not a surrogate that numeth can read ({error}): fit it again"
        raise SpecError(message, key) from None
    return surrogate


def _restore_between_level_errors(fit: Any, data: Mapping[str, Any]) -> Any:
    level_errors = _read_level_errors(data)
    is_wrapped = level_errors and not isinstance(fit, Polynomial)
    return BetweenLevelEmulator(fit, level_errors) if is_wrapped else fit


def _read_level_errors(data: Mapping[str, Any]) -> list[BetweenLevelError]:
    return [BetweenLevelError(**entry) for entry in data.get("gaps", ())]


def format_extrapolation_warning(outside_count: int, total_count: int) -> str:
    return (
        f"{outside_count:,} of {total_count:,} points lie outside the surrogate's training "
        "region, where it extrapolates and may be far off."
    )
