"""The active-learning strategy that refines emulators of a model's responses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numeth_cli.algorithms.surrogates.accuracy import compute_rms
from numeth_cli.algorithms.surrogates.active_learning import TrainingData
from numeth_cli.algorithms.surrogates.batch_acquisition import (
    Acquisition,
    CandidateDomain,
    select_next_batch,
)
from numeth_cli.algorithms.surrogates.error_tracker import ErrorTracker
from numeth_cli.algorithms.surrogates.kriging import Kriging
from numeth_cli.algorithms.surrogates.response_model import ResponseLearner, compute_held_out_errors
from numeth_cli.arrays import Matrix, Vector

_STEPS_BELOW_TARGET = 3  # a cross-validation error from few points can be low by chance
_NEGLIGIBLE_NOISE = 1e-3  # relative to the response's standard deviation


@dataclass(frozen=True)
class LearningStep:
    """The state after one fit. The errors are RMSEs by response."""

    point_count: int
    cross_validation: dict[str, float]
    test: dict[str, float]
    single_fidelity: dict[str, float]  # without the low-fidelity model
    acquisition_score: float | None  # at the first point of the preceding batch
    best_value: float | None

    @property
    def errors(self) -> dict[str, float]:
        return self.test or self.cross_validation


@dataclass
class ResponseStrategy:
    """Points are in natural units, and the leading columns of y follow the order of `learners`."""

    learners: dict[str, ResponseLearner]
    acquisition: Acquisition
    domain: CandidateDomain
    generate_candidates: Callable[[int], Matrix]  # points of the unit cube, by step
    generate_sobol_points: Callable[[int], Matrix]  # by offset from the initial design's end
    test: TrainingData | None
    target_errors: Mapping[str, float]
    objective_sign: int  # 1 to minimise, -1 to maximise, 0 for global accuracy
    history: list[LearningStep] = field(init=False, default_factory=list)
    _trackers: dict[tuple[int, str], ErrorTracker] = field(init=False, default_factory=dict)
    _score: float | None = field(init=False, default=None)
    _sobol_offset: int = field(init=False, default=0)

    def fit(self, data: TrainingData, *, is_final: bool) -> None:
        x, outputs = data.x[data.is_successful], data.y[data.is_successful].T.copy()
        errors: dict[str, dict[str, float]] = {"held_out": {}, "test": {}, "single": {}}
        learners, best = {}, None
        for k, (name, y) in enumerate(zip(self.learners, outputs, strict=False)):
            learner = learners[name] = self.learners[name].fit(x, y, force_search=is_final)
            models = {"held_out": learner.selected_model}
            if self.test:
                models["test"] = learner.selected_model
            if learner.low_fidelity is not None:
                models["single"] = learner.single_fidelity
            for source, model in models.items():
                if self.test and source != "held_out":
                    tracker = ErrorTracker(self.test.x, self.test.y[:, k])
                    rmse = self._trackers.setdefault((k, source), tracker).compute_rmse(model)
                else:
                    rmse = compute_rms(compute_held_out_errors(model, y).errors)
                errors[source][name] = rmse
            if self.objective_sign:
                best = float(y[find_best_row(learner, x, y)])
        self.learners = learners
        self.history.append(
            LearningStep(
                len(x), errors["held_out"], errors["test"], errors["single"], self._score, best
            )
        )

    def has_converged(self) -> bool:
        required_steps = 1 if self.test else _STEPS_BELOW_TARGET
        is_below_target = [
            all(step.errors[name] <= target for name, target in self.target_errors.items())
            for step in self.history[-required_steps:]
        ]
        return bool(self.target_errors) and sum(is_below_target) == required_steps

    def select_batch(self, data: TrainingData, size: int) -> Matrix:
        if self.acquisition == "sobol":
            return self._select_sobol_batch(data.x, size)
        models = self.list_guiding_models()
        candidates = self.generate_candidates(len(self.history) - 1)
        batch, self._score = select_next_batch(
            self.acquisition, models, self.domain, candidates, data, size, self.objective_sign
        )
        return batch

    def list_guiding_models(self) -> list[Kriging[Any]]:
        return [learner.selected_model for learner in self.learners.values()]

    def get_response_stds(self) -> dict[str, float]:
        return {name: each.selected_model.response_std for name, each in self.learners.items()}

    def _select_sobol_batch(self, evaluated_x: Matrix, size: int) -> Matrix:
        known_x = evaluated_x
        for _ in range(size):
            points = self.generate_sobol_points(self._sobol_offset)
            if (index := self.domain.find_first_new(points, known_x)) is None:
                break
            known_x = np.vstack([known_x, self.domain.from_unit(points[[index]])])
            self._sobol_offset += index + 1
        return known_x[len(evaluated_x) :]


def find_best_row(learner: ResponseLearner, x: Matrix, y: Vector) -> int:
    """Return the row with the best `y` among those predicted within 2σ of the best prediction.

    This rejects a favourable noise draw, and keeps a sharp optimum that was fitted as noise.
    """
    model, sign = learner.selected_model, learner.objective_sign
    if model.process.noise_std < _NEGLIGIBLE_NOISE * model.process.scale:
        return int(np.argmin(sign * y))
    mean, std = model.predict(x)
    best_index = np.argmin(sign * mean)
    is_near_best = sign * (mean - mean[best_index]) <= 2 * std[best_index]
    return int(np.argmin(np.where(is_near_best, sign * y, np.inf)))
