"""The validation sample: the model on every draw, or on a subsample that corrects an expansion."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from math import sqrt

import numpy as np
import scipy

from numeth_cli.algorithms.optimization.stochastic.estimators import (
    DifferenceEstimator,
    StatisticEstimator,
)
from numeth_cli.algorithms.optimization.stochastic.sample_sizes import SampleSizes
from numeth_cli.algorithms.optimization.stochastic.statistics import ALL_GROUPS, GROUP_COUNT
from numeth_cli.algorithms.optimization.stochastic.subsampling import select_subsample
from numeth_cli.arrays import Array, Batch, Indices, Matrix, Vector
from numeth_cli.studies.opt_minimize.uncertain.measures import Statistic
from numeth_cli.studies.opt_minimize.uncertain.sampling import SampledResponses

# Limits on an expansion's RMSE relative to its standard deviation.
_MAX_OBJECTIVE_ERROR, _MAX_CONSTRAINT_ERROR = 0.05, 0.25
_SMALL_SAMPLE_SIZE = 4096


class ValidationSample:
    """The goals of design x on the draws u (n, d), which form independent blocks."""

    def __init__(
        self,
        responses: SampledResponses,
        x: Vector,
        u: Matrix,
        sizes: SampleSizes,
        rng: np.random.Generator,
        weights: Vector | None = None,
    ) -> None:
        self.goal_statistics = responses.goal_statistics
        self.size, self._direct_size = len(u), sizes.direct
        self.weights, self._draws = weights, u
        self.scenario = scenario = responses.build_scenario(x, u)
        self._predicted_scope: dict[str, Array] | None = None
        if responses.expansion is not None:
            self._predicted_scope = scenario.batch | responses.predict_outputs(x, scenario)
            self._rows, self._weights = self._select_rows(sizes.validation_runs, rng)
            scenario = replace(scenario, x=scenario.x[self._rows])
        self.run_count = len(scenario.x)
        self._batch, self._outputs = scenario.batch, responses.run_batches([scenario.batch])[0]
        self._model_scope = self._batch | self._outputs
        self.deterministic_values = responses.extract_deterministic_values(
            self._model_scope, weights
        )
        self.estimators = {
            name: self._build_estimator(m) for name, m in self.goal_statistics.by_name.items()
        }

    @property
    def scope(self) -> dict[str, Array]:
        """The inputs and outputs on every draw, as predicted by the expansion if there is one."""
        return self._predicted_scope or self._model_scope

    def select_runs(self, count: int, rng: np.random.Generator) -> tuple[Batch, Batch, Vector]:
        """Return the inputs, outputs and weights of about `count` runs, or of all if fewer."""
        if self._predicted_scope is not None:
            return self._batch, self._outputs, self._weights
        if self.weights is not None:
            block_size = self.size // GROUP_COUNT  # Only whole blocks follow the proposal.
            rows: Indices = np.arange(min(self.size, max(count // block_size, 1) * block_size))
            weights = self.weights[rows]
        elif self.size > count:
            rows, weights = self._select_rows(count, rng)
        else:
            return self._batch, self._outputs, np.ones(self.size)
        batch, outputs = (
            {name: x[..., rows] for name, x in part.items()}
            for part in (self._batch, self._outputs)
        )
        return batch, outputs, weights

    @property
    def failure_count(self) -> int:
        failed = [np.isnan(estimator.model_values) for estimator in self.estimators.values()]
        return int(np.any(failed, axis=0).sum())

    def estimate_statistics(self, group_mask: Array = ALL_GROUPS) -> dict[str, float]:
        return {name: e.estimate_value(group_mask) for name, e in self.estimators.items()}

    def evaluate_search_goals(self) -> Vector:
        """Return the goals (m,), with chance constraints as quantiles of their margins."""
        scope = self.deterministic_values | self.estimate_statistics()
        values = np.array(
            [np.ravel(row(scope))[0] for row in self.goal_statistics.rows], dtype=float
        )
        for row, limit in self.goal_statistics.chance_constraints.items():
            quantile = Statistic("quantile", 1 - limit.max_probability, limit.margin)
            values[row] = self._build_estimator(quantile).estimate_value()
        return values

    def is_precise(self, fraction: float = 1.0) -> bool:
        """Test whether every correction's error is within `fraction` of a plain sample's."""
        return all(
            r.correction[1] <= fraction * self._estimate_direct_std_error(r)
            for r in self._difference_estimators.values()
        )

    def is_expansion_valid(self, binding: Sequence[bool], *, is_vertex: bool) -> bool:
        """Test whether the expansion is as accurate as a plain sample at each design would be.

        An objective's error may move the optimum. An offset corrects a small error in a `binding`
        constraint, and any error at a vertex, where no gradient determines the design.
        """
        count, rows = len(self.goal_statistics.goals.objectives), self.goal_statistics.rows
        is_exempt = is_vertex and self._direct_size > _SMALL_SAMPLE_SIZE
        for name, estimator in self._difference_estimators.items():
            relative_rmse = self._compute_relative_rmse(self.goal_statistics.by_name[name])
            if any(name in row.names for row in rows[:count]):
                direct_error = self._estimate_direct_std_error(estimator)
                is_biased = not abs(estimator.correction[0]) <= direct_error
                if is_biased or not relative_rmse <= _MAX_OBJECTIVE_ERROR:
                    return False
            is_binding = any(name in row.names for row in compress(rows[count:], binding))
            if is_binding and not (is_exempt or relative_rmse <= _MAX_CONSTRAINT_ERROR):
                return False
        return self.is_precise()

    @property
    def _difference_estimators(self) -> dict[str, DifferenceEstimator]:
        return {
            name: r for name, r in self.estimators.items() if isinstance(r, DifferenceEstimator)
        }

    def _compute_relative_rmse(self, statistic: Statistic) -> float:
        """Return the prediction's RMSE relative to its standard deviation."""
        assert self._predicted_scope is not None
        predicted = statistic.evaluate_draws(self._predicted_scope, self.size, smooth=True)
        actual = statistic.evaluate_draws(self._model_scope, self.run_count, smooth=True)
        errors = actual - predicted[self._rows]
        variance = self._weights @ np.nan_to_num(errors) ** 2 / self.size
        rounding = 1e-18 * np.nanmax(np.abs(predicted)) ** 2 + 1e-300
        return sqrt(variance / (np.nanvar(predicted) + rounding))

    def _estimate_direct_std_error(self, estimator: DifferenceEstimator) -> float:
        min_probability = self.goal_statistics.min_probability
        return estimator.estimate_direct_std_error(self._direct_size, min_probability)

    def _build_estimator(self, statistic: Statistic) -> StatisticEstimator:
        model_values = statistic.evaluate_draws(self._model_scope, self.run_count, smooth=False)
        if self._predicted_scope is None:
            return StatisticEstimator(statistic, model_values, importance_weights=self.weights)
        predicted = statistic.evaluate_draws(self._predicted_scope, self.size, smooth=False)
        return DifferenceEstimator(statistic, model_values, predicted, self._rows, self._weights)

    def _select_rows(self, count: int, rng: np.random.Generator) -> tuple[Indices, Vector]:
        thresholds = []
        for statistic in self.goal_statistics.by_name.values():
            if statistic.kind in ("prob", "quantile"):
                y = statistic.evaluate_draws(self.scope, self.size, smooth=True)
                fraction = np.mean(y > 0) if statistic.kind == "prob" else 1 - statistic.level
                thresholds.append((y, float(fraction)))
        squared_radii = (scipy.special.ndtri(self._draws) ** 2).sum(axis=1)
        min_probability = self.goal_statistics.min_probability
        return select_subsample(squared_radii, thresholds, min_probability, count, rng)


def evaluate_validation_sample(
    responses: SampledResponses,
    x: Vector,
    u: Matrix,
    sizes: SampleSizes,
    rng: np.random.Generator,
    weights: Vector | None,
) -> ValidationSample:
    """Validate x, adding model runs until the expansion's correction is precise enough."""
    validation = ValidationSample(responses, x, u, sizes, rng, weights)
    while sizes.validation_runs < sizes.direct:
        if validation.is_precise(0.5 if sizes.validation_runs < _SMALL_SAMPLE_SIZE else 1.0):
            break
        sizes = replace(sizes, validation_runs=4 * sizes.validation_runs)
        validation = ValidationSample(responses, x, u, sizes, rng)
    return validation
