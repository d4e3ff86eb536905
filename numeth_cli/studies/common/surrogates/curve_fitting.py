"""The curves among the responses of a surrogate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.surrogates.accuracy import Emulator, PredictionAccuracy, compute_rms
from numeth_cli.algorithms.surrogates.between_level_variance import (
    BetweenLevelEmulator,
    estimate_between_level_errors,
)
from numeth_cli.algorithms.surrogates.curve_surrogate import (
    CurveAccuracy,
    ModeFitter,
    fit_curve_surrogate,
)
from numeth_cli.algorithms.surrogates.response_model import ResponseLearner, compute_held_out_errors
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.errors import SpecError
from numeth_cli.models.curves import Axis
from numeth_cli.names import strip_index
from numeth_cli.studies.common.curves import select_curves
from numeth_cli.studies.common.data_source import Experiment, ExperimentPlan
from numeth_cli.studies.common.surrogates.fitted import FittedResponse
from numeth_cli.studies.common.surrogates.spec import SurrogateSpec

_MIN_SEARCHED_ERROR = 1e-3  # of the first mode's std; below it, a warm start is accurate enough


def select_fitted_curves(spec: SurrogateSpec, plan: ExperimentPlan) -> dict[str, Axis]:
    curves = select_curves(plan.evaluator.curves, spec.response) if plan.evaluator else {}
    for key, is_set in (
        ("log_output", spec.log_output is True),
        ("low_fidelity", spec.low_fidelity),
    ):
        if curves and is_set:
            name = next(iter(curves))
            raise SpecError(
                f"does not apply to the curve {name}; remove it, or set `response`", key
            )
    return curves


def drop_curve_columns(
    runs: Experiment, plan: ExperimentPlan, curves: dict[str, Axis]
) -> Experiment:
    """Return `runs` without the responses that are points of `curves`, or of an axis."""
    names = {*curves, *(plan.evaluator.curves.axes if plan.evaluator else ())}
    responses = {k: y for k, y in runs.responses.items() if strip_index(k) not in names}
    return replace(runs, responses=responses)


def fit_curve_modes(
    name: str,
    axis: Axis,
    fit_mode: ModeFitter,
    responses: Mapping[str, Vector],
    test: Experiment | None,
) -> FittedResponse:
    def stack_points(columns: Mapping[str, Vector]) -> Matrix:
        return np.array([columns[f"{name}[{i}]"] for i in range(len(axis.values))])

    surrogate, held_out = fit_curve_surrogate(
        axis.name, axis.values, stack_points(responses), fit_mode
    )
    accuracy = None
    if test is not None:
        y, (mean, std) = stack_points(test.responses), surrogate.predict(test.x, noisy=True)
        accuracy = CurveAccuracy.from_curves(y, y - mean, std)
    details = {
        "axis_name": axis.name,
        "axis": axis.values,
        "modes": len(surrogate.modes),
        "truncation_rmse": compute_rms(np.linalg.norm(surrogate.truncation, axis=0)),
    }
    return FittedResponse(surrogate, held_out, accuracy, details)


@dataclass
class ProcessFitter:
    """Fits each mode from its predecessor's kernel, and searches again if that fits poorly."""

    learner: ResponseLearner
    x: Matrix
    factors: Sequence[Factor]
    searches_first: bool = False  # for the first mode, even if `learner` has a kernel to start from
    first_std: float = 0.0
    history: list[tuple[float, ResponseLearner]] = field(default_factory=list)  # with each RMSE

    def __call__(self, y: Vector) -> tuple[Emulator, PredictionAccuracy]:
        x, is_first = self.x, not self.history
        self.first_std = self.first_std or float(y.std())
        learner = self.learner.fit(x, y, force_search=is_first and self.searches_first)
        rmse = compute_rms(learner.selected_model.process.held_out.errors)
        max_rmse = max((error for error, _ in self.history), default=0.0)
        if not is_first and rmse > max(max_rmse, _MIN_SEARCHED_ERROR * self.first_std):
            learner = learner.fit(x, y, force_search=True)
        self.learner, model = learner, learner.selected_model
        held_out, rows = compute_held_out_errors(model, y), model.process.rows
        errors, stds = np.empty((2, len(y)))
        if len(rows) < len(y):  # repeated and clustered points keep their plain residuals
            mean, stds = model.predict(x, noisy=True)
            errors = y - mean
        errors[rows], stds[rows] = held_out.errors, held_out.stds
        accuracy = PredictionAccuracy(y, errors, stds)
        self.history.append((accuracy.rmse, learner))
        level_errors = estimate_between_level_errors(
            self.factors, x, y, lambda x, y: model.with_training_data(x, y).mean, accuracy.rmse
        )
        return BetweenLevelEmulator(model, level_errors) if level_errors else model, accuracy
