"""Active learning of curves, whose least accurate principal components guide the runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numeth_cli.algorithms.surrogates.active_learning import TrainingData
from numeth_cli.algorithms.surrogates.kriging import Kriging
from numeth_cli.algorithms.surrogates.response_model import ResponseLearner
from numeth_cli.algorithms.surrogates.response_strategy import ResponseStrategy
from numeth_cli.models.curves import Axis
from numeth_cli.studies.common.data_source import Experiment
from numeth_cli.studies.common.surrogates.curve_fitting import ProcessFitter, fit_curve_modes
from numeth_cli.studies.common.surrogates.fitted import FittedResponse

_GUIDING_MODE_COUNT = 3  # of each curve


@dataclass
class CurveStrategy(ResponseStrategy):
    """The columns of y are the scalar responses of `learners`, and then the curves' points."""

    axes: Mapping[str, Axis]
    column_names: Sequence[str]
    test_runs: Experiment | None
    first_mode_learners: Mapping[str, ResponseLearner]  # which start each curve's next fit
    fitted_curves: dict[str, FittedResponse] = field(init=False, default_factory=dict)
    _mode_models: list[Kriging[Any]] = field(init=False, default_factory=list)

    def fit(self, data: TrainingData, *, is_final: bool) -> None:
        super().fit(data, is_final=is_final)
        x, y = data.x[data.is_successful], data.y[data.is_successful]
        responses, step = dict(zip(self.column_names, y.T, strict=True)), self.history[-1]
        self._mode_models, learners = [], {}
        for name, axis in self.axes.items():
            fitter = ProcessFitter(
                self.first_mode_learners[name], x, self.domain.factors, searches_first=is_final
            )
            fitted = fit_curve_modes(name, axis, fitter, responses, self.test_runs)
            self.fitted_curves[name], learners[name] = fitted, fitter.history[0][1]
            step.cross_validation[name] = fitted.cross_validation.rmse
            if fitted.test:
                step.test[name] = fitted.test.rmse
            ranked = sorted(fitter.history, key=lambda entry: -entry[0])[:_GUIDING_MODE_COUNT]
            self._mode_models += [learner.selected_model for _, learner in ranked]
        self.first_mode_learners = learners

    def list_guiding_models(self) -> list[Kriging[Any]]:
        return [*super().list_guiding_models(), *self._mode_models]

    def get_response_stds(self) -> dict[str, float]:
        stds = {k: each.cross_validation.actual.std() for k, each in self.fitted_curves.items()}
        return super().get_response_stds() | {k: float(std) or 1.0 for k, std in stds.items()}
