"""Active kriging, after AK-MCS (Echard, Gayton and Lemaire, 2011), as a goal of the emulator.

A margin with mean μ and standard deviation σ has the wrong sign with probability Φ(-|μ|/σ). Its
integral over the inputs is the misclassified probability mass, and runs go where that falls most.
"""

from dataclasses import replace
from math import hypot, inf, log, sqrt

import numpy as np
from numpy.linalg import norm
from scipy.special import log_ndtr, ndtr, ndtri

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.probability.weights import exponentiate_log_weights, resample_systematic
from numeth_cli.algorithms.reliability.guided_sampling import ClassifiedPopulation
from numeth_cli.algorithms.reliability.model_error import FailureRegion
from numeth_cli.algorithms.reliability.population import Population
from numeth_cli.algorithms.surrogates.gp.orbits import compute_nearest_distances
from numeth_cli.arrays import Array, Batch, Matrix, Vector
from numeth_cli.studies.common.emulation.crash_boundary import compute_misclassification_masses
from numeth_cli.studies.common.emulation.emulator import Emulator, Goal
from numeth_cli.studies.common.emulation.region import Region
from numeth_cli.studies.mc_reliability.failure_model import FailureModel

_DESIGN_RADIUS, _DESIGN_SCALE_BOUNDS = 4.0, (1.3, 2.5)  # Of the design in standard normal space.
_MAX_DESIGN_SCORE, _MAX_RUN_SCORE = 5.5, 9.0  # The largest normal score of an input.
_POPULATION_SIZE, _REALIZATION_COUNT = 3000, 32
_INITIAL_ADAPTATION_ROUNDS = 3
# σ is multiplied by each factor with this probability, since a process underrates unseen features.
_STD_FACTORS = {1.2: 0.97, 2.5: 0.03}
_TARGET_COV_FRACTION = 0.9  # Of `target_cov`, for the surrogate's error.
_IRREDUCIBLE_ERROR_FRACTION = 0.25  # A smaller error adds under 3% to one that runs cannot reduce.
_ON_TARGET_STEP_COUNT = 3  # Not necessarily consecutive, since the error's estimate is noisy.
_MIN_PROBABILITY = 1e-15
_NEAR_FAILURE_FRACTION = 0.01  # Of the margin's mean absolute deviation.
_MAX_RELATIVE_ERROR = 0.7  # In cross-validation, for an emulator to say anything between its runs.
_MIN_DEFENSIVE_SHARE = 0.15  # Of a direct sample; otherwise the emulator's relative error.
_ANCHOR_COUNT, _EXPLORATION_CANDIDATE_COUNT = 300, 500
# The fraction of the runs that explore, before and after the target is met.
_EXPLORATION_FRACTION, _CONVERGED_EXPLORATION_FRACTION = 0.1, 0.5
# Exploration cycles through three kinds of direction and a plain draw, which bounds the missed
# probability.
_PLAIN_DRAW_PERIOD = 4
_EXPLORATION_RADIUS_BOUNDS = (2.0, 7.0)
# Before convergence counts: runs, and runs per input. They double if no failure is predicted.
_MIN_RUN_COUNT, _MIN_RUNS_PER_INPUT = 20, 4
# Convergence also needs d(d - 1) exploring runs in d inputs, up to this many: a mode that
# depends on several inputs occupies few directions.
_MAX_REQUIRED_EXPLORATION_COUNT = 60


def build_tail_region(space: InputSpace, model_dimension: int) -> Region:
    """Return the inputs' distribution, widened to reach the tails in `model_dimension` inputs."""
    scale = np.clip(_DESIGN_RADIUS / sqrt(max(model_dimension, 1)), *_DESIGN_SCALE_BOUNDS)

    def from_unit(unit: Matrix) -> Batch:
        u = np.clip(scale * ndtri(unit), -_MAX_DESIGN_SCORE, _MAX_DESIGN_SCORE)
        return space.to_batch(space.from_normal(u))

    return Region(space.dimension, from_unit)


class FailureGoal(Goal):
    """Learns the failure probability of `model` to the coefficient of variation `target_cov`."""

    growth, required_steps = 0.06, 1

    def __init__(self, model: FailureModel, target_cov: float, rng: np.random.Generator) -> None:
        self.model, self.target_cov, self.rng = model, target_cov, rng
        self.population = Population(np.empty((0, model.space.dimension)), rng, _POPULATION_SIZE)
        self.history: list[tuple[int, float, float]] = []  # Runs, probability and its error.
        self.sampling_errors: list[float] = []  # Of those probabilities, from the population.
        self.plain_draw_count = self._on_target_steps = 0
        self.is_converged = self._is_on_target = False
        # On the surrogate's error, which too few runs cannot cross-validate.
        self.error_factor = 1.0
        self.min_upper_bound = self._relative_error = 0.0
        self._exploration_credit, self._exploration_count = 0.0, 0

    @property
    def surrogate_cov(self) -> float:
        _, probability, error = self.history[-1]
        return error / probability if probability else inf if error else 0.0

    def has_converged(self, emulator: Emulator) -> bool:
        previous, self.model = self.model, replace(self.model, evaluator=emulator.evaluator)
        population = self.population
        if not self.history:
            self.model.scale_comparisons(self.rng, _POPULATION_SIZE)
            self._evaluate_population()
        for _ in range(1 if self.history else _INITIAL_ADAPTATION_ROUNDS):
            population.adapt_to_sample(population.points, self._compute_masses(self._z_scores))
            error = self._evaluate_population()
        is_failure = self._z_scores <= 0
        probability = min(float(population.weights @ is_failure), 1.0)
        change = inf  # Due to the latest runs, which thereby test the previous fit.
        if self.history:
            margins = previous.evaluate_margin(
                previous.margin.root, population.points, tolerate=True
            )
            change = abs(population.weights @ is_failure - population.weights @ (margins <= 0))
        self.history.append((len(emulator.data.x), probability, error))
        self.sampling_errors.append(
            float(np.std(population.weights * is_failure)) * sqrt(population.size)
        )
        region = FailureRegion(
            probability, population.points[is_failure], population.weights[is_failure]
        )
        data_term = self.model.estimate_data_term(region, 0.95, self.rng)
        allowed_error = hypot(
            _TARGET_COV_FRACTION * self.target_cov * max(probability, _MIN_PROBABILITY),
            _IRREDUCIBLE_ERROR_FRACTION * data_term.std_error if data_term else 0.0,
        )
        self._crash_masses = compute_misclassification_masses(
            emulator,
            self._to_batch(population.points),
            population.weights,
            allowed_error / 4,
            self.rng,
        )
        self._relative_error = max(emulator.compute_relative_errors().values())
        is_poor = self._relative_error > _MAX_RELATIVE_ERROR and not emulator.model.is_stochastic
        # A pass-or-fail output does not show how near a run is to failure.
        is_poor |= all(len(np.unique(y)) == 2 for y in emulator.data.y.T)
        self.min_upper_bound = is_poor * 3 / len(emulator.data.x)  # The rule of three.
        self._is_on_target = max(error, change) <= allowed_error and self._crash_masses is None
        self._is_on_target &= probability >= self.min_upper_bound
        d = len(emulator.model.factor_columns)
        min_count = _MIN_RUN_COUNT + _MIN_RUNS_PER_INPUT * d
        has_enough_runs = len(emulator.data.x) >= min_count * (1 if probability else 2)
        self.error_factor = max(min_count / len(emulator.data.x), 1.0)
        self._on_target_steps += self._is_on_target
        has_explored = has_enough_runs and self._on_target_steps >= _ON_TARGET_STEP_COUNT
        has_explored &= self._exploration_count >= min(d * (d - 1), _MAX_REQUIRED_EXPLORATION_COUNT)
        self.is_converged = self._is_on_target and has_explored
        return self.is_converged

    def describe_interim_result(self) -> str:
        _, probability, error = self.history[-1]
        sampling_error = np.linalg.norm(self.population.weights[self._z_scores <= 0])
        if not probability:
            return "The surrogate predicts no failure yet."
        return (
            f"The surrogate's failure probability is {probability:.2g}, with a provisional "
            f"standard error of {hypot(self.error_factor * error, sampling_error):.1g}."
        )

    def list_estimates(self) -> list[tuple[int, float, float]]:
        """Return `history`, with the errors of sampling included."""
        steps = zip(self.history, self.sampling_errors, strict=True)
        return [(count, p, hypot(error, noise)) for (count, p, error), noise in steps]

    def estimate_near_failure_probability(self) -> float:
        """Return the probability of a margin so near zero that a kink there could hide failure."""
        is_finite = np.isfinite(self._margins)
        margins, weights = self._margins[is_finite], self.population.weights[is_finite]
        if not weights.any():
            return 0.0
        deviation = np.average(abs(margins - np.average(margins, 0, weights)), 0, weights)
        return min(float(weights @ (margins <= _NEAR_FAILURE_FRACTION * deviation)), 1.0)

    def reset_convergence(self) -> None:
        """Require at least one more step of runs."""
        self.is_converged, self._on_target_steps = False, _ON_TARGET_STEP_COUNT - 2

    def draw_classified_population(self) -> ClassifiedPopulation:
        """Return new points of the population, with the emulator's probabilities of failure."""
        self.population.redraw_points()
        self._evaluate_population()
        share = min(max(self._relative_error, _MIN_DEFENSIVE_SHARE), 1.0)
        if self.model.evaluator.model.is_stochastic:  # The margins are then single noisy draws.
            share = 1.0
        points, weights = self.population.points, self.population.weights
        return ClassifiedPopulation(points, weights, ndtr(-self._z_scores), share)

    def select_batch(self, emulator: Emulator, size: int) -> Batch:
        if self._crash_masses is not None and len(self.history) % 2:
            rows = np.unique(resample_systematic(self._crash_masses, size, self.rng))
            return self._to_batch(self.population.points[rows])
        fraction = _CONVERGED_EXPLORATION_FRACTION if self._is_on_target else _EXPLORATION_FRACTION
        if self._is_on_target and self._on_target_steps >= _ON_TARGET_STEP_COUNT:
            fraction = 1.0
        self._exploration_credit += fraction * size
        exploration_count = min(int(self._exploration_credit), size)
        self._exploration_credit -= exploration_count
        batches = []
        masses = self._compute_masses(abs(self._z_scores))
        if size > exploration_count and masses.any():
            batches.append(
                self._select_refinement_points(emulator, masses, size - exploration_count)
            )
        if exploration_count or not (batches and next(iter(batches[0].values())).size):
            batches.append(self._select_exploration_points(emulator, exploration_count or size))
        names = emulator.original.input_names
        return {name: np.concatenate([batch[name] for batch in batches], axis=-1) for name in names}

    def _evaluate_population(self) -> float:
        """Update σ and μ/σ at the population, and return the probability's RMS error."""
        weights = self.population.weights
        mean, margins = self.model.evaluate_realizations(
            self.population.points, _REALIZATION_COUNT, self.rng
        )
        self._margins, realizations = mean, margins.get(ErrorSource.SURROGATE, mean[None])
        with np.errstate(all="ignore"):
            # The mean absolute deviation, unlike the variance, tolerates a long-tailed output.
            self._stds = (
                sqrt(np.pi / 2) * np.nan_to_num(abs(realizations - mean)).mean(axis=0) + 1e-300
            )
            self._z_scores = np.where(np.isnan(z := mean / self._stds), inf, z)
        changes = (realizations <= 0) @ weights - (mean <= 0) @ weights
        return float(np.sqrt(np.mean(changes**2)))

    def _compute_masses(self, z_scores: Vector) -> Vector:
        """Return relative masses in proportion to the density times Φ(-z)."""
        if self.history and self.history[-1][1] > 0.5:
            z_scores = abs(z_scores)
        with np.errstate(all="ignore"):
            terms = [log(p) + log_ndtr(-z_scores / factor) for factor, p in _STD_FACTORS.items()]
            log_masses = np.log(self.population.weights) + np.logaddexp(*terms)
        return exponentiate_log_weights(log_masses)

    def _select_refinement_points(self, emulator: Emulator, masses: Vector, count: int) -> Batch:
        """Select the points that most reduce the relative variances of the misclassified mass."""
        masses = masses + 1e-9 * masses.max() * np.isfinite(self._z_scores)
        sample = resample_systematic(masses, _ANCHOR_COUNT + 4 * count, self.rng)
        rows, counts = np.unique(sample, return_counts=True)
        anchors = self._to_batch(self.population.points[rows])

        def compute_terms(batch: Batch, outputs: Batch) -> list[Array]:
            margins = self.model.margin.root({**batch, **outputs}, len(rows))
            return [np.sqrt(counts) * np.clip(margins / self._stds[rows], -1e6, 1e6)]

        return emulator.select_points(
            count, anchors, compute_terms, mean_share=0.5, space_filling_share=0
        )

    def _select_exploration_points(self, emulator: Emulator, count: int) -> Batch:
        """Select maximin points at about the radius β, to find other failure modes."""
        radius = np.clip(0.5 - ndtri(min(self.history[-1][1], 0.5)), *_EXPLORATION_RADIUS_BOUNDS)
        u = self.rng.standard_normal((_EXPLORATION_CANDIDATE_COUNT, self.model.space.dimension))
        u[::3] **= 3  # Near an axis, since many failure modes depend on few inputs.
        u[1::3] = np.sign(u[1::3])  # Factorial points, for a mode that needs several at once.
        lengths = norm(u[:, self.model.model_columns or slice(None)], axis=1, keepdims=True)
        u *= radius * self.rng.uniform(0.4, 1.0, (len(u), 1)) / lengths
        candidates = emulator.model.encode_inputs(self._to_batch(u))
        scales = np.where((stds := candidates.std(axis=0)) > 0, stds, 1)
        chosen = emulator.model.select_factors(emulator.data.x) / scales
        points = []
        for _ in range(count):
            self._exploration_count += 1
            if self._exploration_count % _PLAIN_DRAW_PERIOD == 0:
                self.plain_draw_count += 1
                points.append(self.rng.standard_normal(u.shape[1]))
                continue
            distances = compute_nearest_distances(candidates / scales, chosen, None)
            kind = self._exploration_count % _PLAIN_DRAW_PERIOD - 1
            best = kind + 3 * distances[kind::3].argmax()
            chosen = np.vstack([chosen, candidates[best] / scales])
            points.append(u[best])
        return self._to_batch(np.array(points))

    def _to_batch(self, u: Matrix) -> Batch:
        space = self.model.space
        return space.to_batch(space.from_normal(np.clip(u, -_MAX_RUN_SCORE, _MAX_RUN_SCORE)))
