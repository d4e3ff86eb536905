"""One response's fitted emulator, with its validation as result fields."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import sqrt
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.surrogates.accuracy import Emulator, PredictionAccuracy, compute_rms
from numeth_cli.algorithms.surrogates.between_level_variance import (
    BetweenLevelEmulator,
    BetweenLevelError,
    estimate_between_level_errors,
)
from numeth_cli.algorithms.surrogates.curve_surrogate import CurveSurrogate
from numeth_cli.algorithms.surrogates.gp.fitting import FittedGaussianProcess
from numeth_cli.algorithms.surrogates.gp.selection import MAX_SELECTION_POINTS, select_subset
from numeth_cli.algorithms.surrogates.kriging import Kriging
from numeth_cli.algorithms.surrogates.response_model import ResponseLearner, compute_held_out_errors
from numeth_cli.arrays import Vector
from numeth_cli.studies.common.data_source import Experiment
from numeth_cli.studies.common.symmetry import check_symmetry_violation
from numeth_cli.studies.study import Context

# A run is tested as an outlier if it has this fraction of both the sum of squared standardised
# errors and the response's standard deviation. It is one if a refit misses it by this factor.
_OUTLIER_FRACTION, _OUTLIER_FACTOR = 0.1, 10
_MIN_OUTLIER_TEST_POINTS = 15


@dataclass(frozen=True)
class FittedResponse:
    emulator: Emulator | CurveSurrogate
    cross_validation: PredictionAccuracy
    test: PredictionAccuracy | None
    details: dict[str, Any] = field(default_factory=dict)  # the method's own result fields
    between_level_errors: Sequence[BetweenLevelError] = ()
    expected_rmse: float | None = None  # the RMS predictive σ over the input distribution

    @property
    def accuracy(self) -> PredictionAccuracy:
        """The test accuracy if there is a test set, and otherwise the cross-validated one."""
        return self.test or self.cross_validation

    def build_result_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"cross_validation": self.cross_validation.summarize_metrics()}
        if self.test:
            fields["test"] = self.test.summarize_metrics()
        if self.expected_rmse is not None:
            fields["expected_rmse"] = self.expected_rmse
        return fields | self.details


def measure_test_accuracy(
    emulator: Emulator, test: Experiment | None, name: str
) -> PredictionAccuracy | None:
    return (
        PredictionAccuracy.from_test_set(emulator, test.x, test.responses[name]) if test else None
    )


def validate_gaussian_process(
    learner: ResponseLearner, name: str, runs: Experiment, test: Experiment | None, context: Context
) -> FittedResponse:
    model, y = learner.selected_model, runs.responses[name]
    process = model.process
    details: dict[str, Any] = {
        "kernel": _describe_kernel(model),
        "log_output": bool(model.log_sign),
        "noise_std": model.response_scale * process.raw_noise_std,
        "jitter": process.fit.jitter,
        "jitter_std": model.response_scale * process.amplitude * sqrt(process.fit.jitter),
    }
    if (row_noise := process.fit.row_noise) is not None:
        variance = process.fit.variance * float(row_noise.mean())
        details["row_noise_std"] = model.response_scale * process.scale * sqrt(variance)
    if learner.options.symmetry is not None:
        warning = check_symmetry_violation(
            process, model.encode_features(runs.x), y, name, runs.rows.tolist()
        )
        details["symmetry"] = {"order": len(learner.options.symmetry), "consistent": not warning}
        if warning:
            context.add_warning(warning)
    if learner.low_fidelity is not None:
        single_fidelity = learner.single_fidelity
        single_fidelity_fit = FittedResponse(
            single_fidelity,
            _measure_cross_validation_accuracy(single_fidelity, y),
            measure_test_accuracy(single_fidelity, test, name),
        )
        details["low_fidelity"] = {
            "points": len(learner.low_fidelity.x),
            "used": model.low_fidelity is not None,
        }
        details["single_fidelity"] = single_fidelity_fit.build_result_fields()
        if model.low_fidelity is None:
            context.add_warning(
                f"The low-fidelity model does not clearly improve {name}: it is not used."
            )
    if not learner.options.noisy and process.optimum is not None:
        _warn_unless_interpolating(model, name, runs, context)
    held_out = _measure_cross_validation_accuracy(model, y)
    level_errors = estimate_between_level_errors(
        runs.factors, runs.x, y, lambda x, y: model.with_training_data(x, y).mean, held_out.rmse
    )
    _warn_on_outlier(learner, name, runs, held_out, context)
    return build_fitted_response(model, held_out, level_errors, name, runs, test, details)


def build_fitted_response(
    emulator: Emulator,
    held_out: PredictionAccuracy,
    level_errors: Sequence[BetweenLevelError],
    name: str,
    runs: Experiment,
    test: Experiment | None,
    details: dict[str, Any],
) -> FittedResponse:
    if level_errors:
        emulator = BetweenLevelEmulator(emulator, level_errors)
        rmse_by_factor = {
            runs.factors[level_error.column].name: level_error.rmse for level_error in level_errors
        }
        details = details | {"between_levels": rmse_by_factor}
    return FittedResponse(
        emulator, held_out, measure_test_accuracy(emulator, test, name), details, level_errors
    )


def _measure_cross_validation_accuracy(
    model: Kriging[FittedGaussianProcess], y: Vector
) -> PredictionAccuracy:
    return PredictionAccuracy.from_cross_validation(
        y[model.process.rows], compute_held_out_errors(model, y)
    )


def _warn_on_outlier(
    learner: ResponseLearner,
    name: str,
    runs: Experiment,
    held_out: PredictionAccuracy,
    context: Context,
) -> None:
    """Test the worst run by a refit without it, since it also inflates its neighbours' errors."""
    y, z = runs.responses[name], held_out.standardized_errors
    worst = np.abs(z).argmax()
    is_dominant = z[worst] ** 2 > _OUTLIER_FRACTION * z @ z
    is_large = abs(held_out.errors[worst]) > _OUTLIER_FRACTION * y.std()
    if len(y) < _MIN_OUTLIER_TEST_POINTS or not (is_dominant and is_large):
        return
    row = learner.selected_model.process.rows[worst]
    others = select_subset(np.delete(runs.x, row, axis=0), np.delete(y, row), MAX_SELECTION_POINTS)
    unfitted = ResponseLearner(learner.factors, learner.options, learner.log_output)
    model = unfitted.fit(*others).selected_model
    (mean,), (std,) = model.predict(runs.x[[row]], noisy=True)
    max_error = model.response_scale * np.abs(model.process.held_out.errors).max()
    if abs(y[row] - mean) > _OUTLIER_FACTOR * max(std, max_error):
        context.add_warning(
            f"Row {runs.rows[row]} has {name} = {y[row]:.6g}, where the others predict {mean:.4g}, "
            "and this spoils the fit. If that run is faulty, drop it (`exclude`, for a table); "
            "if not, add runs near it."
        )


def _warn_unless_interpolating(
    model: Kriging[FittedGaussianProcess], name: str, runs: Experiment, context: Context
) -> None:
    y = runs.responses[name]
    if (training_rmse := compute_rms(model.mean(runs.x) - y)) > 1e-3 * y.std():
        context.add_warning(
            f"No smooth function passes through the values of {name}, and the surrogate misses "
            f"them by about {training_rmse:.2g}. Remove `noise: false`."
        )


def _describe_kernel(model: Kriging[FittedGaussianProcess]) -> dict[str, Any]:
    kernel = model.process.kernel
    fields: dict[str, Any] = {"family": kernel.family, "std": model.process.amplitude}
    columns = {
        "length_scales": 1 / kernel.inverse_lengths,
        "warping": kernel.warp_parameters,
        "shares": kernel.anova_weights,
    }
    names = _list_feature_names(model.factors)
    if model.low_fidelity is not None:
        names.append("(low fidelity)")
    for key, values in columns.items():
        fields[key] = None if values is None else dict(zip(names, values.tolist(), strict=True))
    fields["ranges"] = {f.name: [f.low, f.high] for f in model.factors if not f.categorical}
    return fields


def _list_feature_names(factors: Sequence[Factor]) -> list[str]:
    return [
        name
        for f in factors
        for name in ([f"{f.name}={level}" for level in f.levels] if f.categorical else [f.name])
    ]
