"""A fit within a budget, on an emulator of the model's outputs."""

from dataclasses import replace
from functools import partial
from math import inf

import numpy as np

from numeth_cli.algorithms.optimization.least_squares.covariance import predict_cost_reduction
from numeth_cli.algorithms.optimization.least_squares.estimation import (
    LeastSquaresFit,
    locate_minimum,
)
from numeth_cli.algorithms.optimization.least_squares.maximum_likelihood import maximize_likelihood
from numeth_cli.algorithms.optimization.least_squares.residuals import ResidualModel
from numeth_cli.algorithms.optimization.least_squares.search import MultistartOptions
from numeth_cli.algorithms.probability.bounded import Uniform
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.arrays import Batch, Matrix, Vector
from numeth_cli.studies.common.emulation.emulator import Emulator
from numeth_cli.studies.common.emulation.region import Region
from numeth_cli.studies.common.observations.goal import (
    PARTICLE_COUNT,
    DataMatchingGoal,
    Solution,
    describe_distant_solutions,
)
from numeth_cli.studies.common.observations.predictor import Predictor
from numeth_cli.studies.opt_fit.spec import FitSpec
from numeth_cli.studies.study import Context

_DESCENT_SHARE = 0.6  # Of the budget, at most.
_INITIAL_RADIUS = 0.3  # Relative, for a parameter that lacks a bound.
_MIN_SCALE_FRACTION = 0.1  # Of the scale: replaces |x| near zero.
_MARGIN_FRACTION = 0.3  # Of a range.
_MAX_ERROR = 0.05  # The norm of the emulator's error at the fit, in the data's stds.
_MIN_RELATIVE_STD = 1e-4  # Of the data's range, so that exact data do not consume the budget.
_ANCHOR_STD_MULTIPLE = 1.5
_SEARCH = MultistartOptions(4, required_hits=2, max_scan_points=0, max_steps=100)


def create_emulator(
    spec: FitSpec, model: ResidualModel, predictor: Predictor, context: Context
) -> Emulator:
    region = Region.from_space(_build_design_space(model, model.start))
    return Emulator(spec, context, predictor.evaluator, region, model.series)


def fit_emulator(
    emulator: Emulator, model: ResidualModel, predictor: Predictor, rng: np.random.Generator
) -> FitGoal:
    """Return the trained goal. Without bounds, a descent on the model first finds the region."""
    center = model.start
    if not np.isfinite(model.high - model.low).all():
        center = _select_reused_start(model, predictor)
        nearby = replace(
            model,
            space=_replace_ranges(model.space, model.low, model.high, center),
            predict=lambda batch, _: predictor(batch, tolerate_failures=True),
        )
        center = locate_minimum(nearby, _DESCENT_SHARE * predictor.max_setting_count)
    goal = FitGoal(_build_design_space(model, center), model, predictor, rng)
    emulator.region = Region.from_space(goal.space)
    goal.train_emulator(emulator, inf, tolerate=True)
    return goal


def _select_reused_start(model: ResidualModel, predictor: Predictor) -> Vector:
    """Return the median of the reused runs, or the start if there are none."""
    inputs, _ = predictor.evaluator.read_training_data()
    x = model.start.copy()
    for name, values in inputs.items():
        if columns := model.space.get_columns(name):
            x[columns] = np.median(values, axis=-1)
    return x.clip(model.low, model.high)


def _build_design_space(model: ResidualModel, center: Vector) -> InputSpace:
    """Return finite ranges, which lie around `center` for a parameter that lacks a bound."""
    radius = _INITIAL_RADIUS * np.maximum(np.abs(center), _MIN_SCALE_FRACTION * model.scale)
    radius = np.where(np.isfinite(model.high - model.low), inf, radius)
    low, high = np.maximum(model.low, center - radius), np.minimum(model.high, center + radius)
    space = _replace_ranges(model.space, low, high, center)
    coordinates = (
        replace(c, marginal=c.marginal or Uniform(c.low, c.high)) for c in space.coordinates
    )
    return replace(space, coordinates=tuple(coordinates))


def _replace_ranges(space: InputSpace, low: Vector, high: Vector, start: Vector) -> InputSpace:
    ranges = zip(space.coordinates, low, high, start, strict=True)
    coordinates = tuple(replace(c, low=a, high=b, start=x) for c, a, b, x in ranges)
    return replace(space, coordinates=coordinates)


class FitGoal(DataMatchingGoal):
    """Where a bound is missing, the search region follows the fit, like a trust region."""

    growth = 0.15
    fit: LeastSquaresFit  # These two are replaced at each step.
    model: ResidualModel

    def __init__(
        self,
        space: InputSpace,
        model: ResidualModel,
        predictor: Predictor,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(space, predictor, rng)
        self.start = np.array([c.start for c in space.coordinates])
        self.original = model
        self.low, self.high = np.array([(c.low, c.high) for c in self.space.coordinates]).T

    def find_solution(self, emulator: Emulator) -> Solution:
        original, predictor = self.original, self.predictor
        self.model = replace(
            original,
            predict=lambda batch, _: predictor(batch),
            is_analytic=False,
        )
        if self.solution:
            self._expand_ranges(self.solution.best)
        searches = [(self.start, _SEARCH)]
        if self.solution:
            candidates = np.vstack([self.solution.best, self.nroy_points])
            residuals = self.solution.standardize(
                predictor.evaluate(self.space.to_batch(candidates))
            )
            costs = np.nan_to_num(np.vecdot(residuals, residuals), nan=np.inf)
            searches.append((candidates[costs.argmin()], replace(_SEARCH, max_starts=1)))
        fit = min((self._fit_from_start(*each) for each in searches), key=_compute_deviance)

        parts = original.split_rows(np.where(original.is_log_residual, 1, abs(original.observed)))
        scales = np.concatenate([np.full(part.size, part.max()) for part in parts])
        weights = np.minimum(fit.stds / (_MIN_RELATIVE_STD * scales), 1)
        standardize = partial(self._standardize_residuals, fit, weights)
        weighted_jacobian = np.nan_to_num(fit.weighted_jacobian * weights[:, None])
        _, errors = self.predict_residuals(emulator, fit.x[None], standardize)
        error = float(np.sqrt(np.nansum(errors**2)))
        # The ranges limit the spread in directions that the data do not identify.
        width = (self.high - self.low) / 4
        jacobian = weighted_jacobian * width
        jacobian /= _ANCHOR_STD_MULTIPLE * np.hypot(1, error)
        _, singular_values, axes = np.linalg.svd(np.vstack([jacobian, np.eye(width.size)]), False)
        steps = self.rng.standard_normal((PARTICLE_COUNT, width.size)) / singular_values @ axes
        anchors = np.clip(fit.x + np.vstack([0 * width, steps]) * width, self.low, self.high)
        # The emulator's rounding error can stall a search on exact data.
        residuals = np.nan_to_num(fit.standardized * weights)
        reduction = predict_cost_reduction(weighted_jacobian[:, ~fit.at_bound], residuals, 1e-8)
        is_upper = fit.x > (self.low + self.high) / 2
        is_artificial = np.where(is_upper, self.high < original.high, self.low > original.low)
        is_minimum = (fit.converged or reduction < _MAX_ERROR**2) and not is_artificial[
            fit.at_bound
        ].any()
        is_resolved = error < 1 or fit.identified.all()
        self.fit = replace(fit, converged=bool(is_minimum and is_resolved))
        return Solution(fit.x, anchors, standardize, error < _MAX_ERROR and self.fit.converged)

    def _expand_ranges(self, x: Vector) -> None:
        """Leave a margin around `x`, as far as the bounds allow."""
        margin = _MARGIN_FRACTION * (self.high - self.low)
        self.low = np.minimum(self.low, x - margin).clip(min=self.original.low)
        self.high = np.maximum(self.high, x + margin).clip(max=self.original.high)

    def _fit_from_start(self, start: Vector, options: MultistartOptions) -> LeastSquaresFit:
        space = _replace_ranges(self.space, self.low, self.high, start.clip(self.low, self.high))
        return maximize_likelihood(replace(self.model, space=space), options, self.rng)

    def describe_failure(self, std_errors: Vector) -> str | None:
        """`std_errors` include the emulator's error."""
        if not self.fit.converged:
            return "the fit did not converge within max_evaluations; raise it, or improve `start`"
        assert self.solution is not None
        stds = np.fmax(std_errors, self.solution.anchors.std(axis=0))
        return describe_distant_solutions(self.separate_points, self.fit.x, stds)

    def _standardize_residuals(
        self, fit: LeastSquaresFit, weights: Vector, outputs: Batch
    ) -> Matrix:
        z = self.model.stack_predictions(self.predictor.align_outputs(outputs))
        return fit.standardize(z) * weights


def _compute_deviance(fit: LeastSquaresFit) -> float:
    """Return -2 log likelihood, rounded so that of two equivalent fits the first is kept."""
    return round(float(np.nan_to_num(fit.deviance, nan=np.inf)), 1)
