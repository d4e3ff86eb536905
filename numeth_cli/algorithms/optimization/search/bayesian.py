"""Bayesian optimisation by expected improvement: EGO (Jones, Schonlau and Welch, 1998).

The improvement is weighted by the probabilities of feasibility and of a successful evaluation.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr

from numeth_cli.algorithms.designs.latin_hypercube import build_latin_design
from numeth_cli.algorithms.optimization.problem import (
    ExplicitConstraints,
    OptimizationProblem,
    OptimizeResult,
    TerminationReason,
)
from numeth_cli.algorithms.optimization.search.objective_surrogates import (
    ExhaustedBasin,
    FeatureEncoder,
    fit_search_process,
)
from numeth_cli.algorithms.surrogates.acquisition import (
    compute_log_expected_improvement,
    maximize_acquisition,
)
from numeth_cli.algorithms.surrogates.active_learning import (
    CrashModel,
    TrainingData,
    run_active_learning,
)
from numeth_cli.algorithms.surrogates.gp.fitting import FittedGaussianProcess
from numeth_cli.algorithms.surrogates.gp.orbits import (
    compute_nearest_distances,
    find_unique_rows,
    to_canonical,
)
from numeth_cli.algorithms.surrogates.gp.process import GaussianProcess
from numeth_cli.arrays import Array, Indices, Matrix, Vector

_CANDIDATE_COUNT = 512
_MIN_FIT_POINTS = 3  # with fewer successful evaluations, points are space-filling
# A basin is exhausted when, in consecutive steps, its expected improvement is below this fraction
# of the objective's range up to the upper quartile. The search then looks for other basins.
_MIN_RELATIVE_IMPROVEMENT, _MAX_STALL_COUNT = 1e-3, 2
_EXPLOITATION_PERIOD = 4  # thereafter, one evaluation in this many returns to the best basin
# The last evaluations cannot follow up a discovery, so they exploit, with a reduced σ.
_FINAL_PHASE_FRACTION, _FINAL_STD_FACTOR = 0.1, 0.1
# Half of the candidates perturb about this many of the incumbent's variables, or this fraction.
_PERTURBED_COUNT, _MAX_PERTURBED_FRACTION = 2, 0.7
_BARRIER_SLOPE = 1e5  # of the probit barrier at an explicit constraint, by relative violation
_FEASIBLE_OVERSAMPLING = 100  # random points per initial point, to satisfy explicit constraints
_DUPLICATE_DISTANCE, _DUPLICATE_PENALTY = 1e-6, 1e6


@dataclass(frozen=True)
class _AcquisitionTarget:
    """An objective's process and incumbent. `best_value` is None until a point is feasible."""

    process: GaussianProcess
    incumbent: Vector
    best_value: float | None  # in latent units
    objective_values: Vector


@dataclass
class BayesianOptimizer:
    """The active-learning strategy for a minimum, on the unit cube of `problem.domain`."""

    problem: OptimizationProblem
    rng: np.random.Generator
    symmetry_group: Indices | None = None
    explicit_constraints: ExplicitConstraints | None = None

    def __post_init__(self) -> None:
        self.features = FeatureEncoder(self.problem.domain, self.symmetry_group)
        is_implicit = np.ones_like(self.problem.equalities)
        if self.explicit_constraints is not None:
            is_implicit = ~self.explicit_constraints.rows
        self._constraint_columns = (1 + np.flatnonzero(is_implicit)).tolist()
        self._constraint_processes: dict[int, FittedGaussianProcess] = {}  # by column of y
        self._objective_processes: dict[bool, FittedGaussianProcess] = {}  # by `is_exploring`
        self._exhausted_basins: list[ExhaustedBasin] = []
        self._stall_count = 0

    def run(self, initial: int, batch: int) -> OptimizeResult:
        """Evaluate `initial` design points, then batches of `batch` until the budget is spent."""
        problem = self.problem
        design = self._build_initial_design(int(min(initial, problem.budget)))
        run_active_learning(
            self,
            self._evaluate_batch,
            TrainingData.from_arrays(design[:0], np.empty((0, 1 + problem.equalities.size))),
            design,
            batch_size=batch,
            get_remaining_evaluations=lambda: problem.remaining_budget,
        )
        return problem.get_best_result(TerminationReason.SEARCHED)

    def _evaluate_batch(self, u: Matrix) -> tuple[Matrix, Matrix]:
        requested = self.problem.domain.from_unit(u)
        x, values = self.problem.evaluate_adjustable(requested)
        return np.where(x == requested, u, self.problem.domain.to_unit(x)), values

    def fit(self, data: TrainingData, *, is_final: bool) -> None:
        """Fit the constraints. The objective depends on the phase, and is fitted on demand."""
        self.problem.update_constraint_scales(data.y)
        self.problem.record_best()
        x, y = self.features(data.x[data.is_successful]), data.y[data.is_successful]
        if is_final or len(x) < _MIN_FIT_POINTS:
            return
        processes, symmetry = self._constraint_processes, self.features.symmetry
        for k in self._constraint_columns:
            processes[k] = fit_search_process(
                x, y[:, k], symmetry, processes.get(k), is_objective=False
            )

    def has_converged(self) -> bool:
        return False

    def select_batch(self, data: TrainingData, size: int) -> Matrix:
        """Select points one by one, conditioning each process on its mean at those before."""
        if data.is_successful.sum() < _MIN_FIT_POINTS:
            return self._select_maximin_points(data.x, size)
        batch, budget = data.x[:0], self.problem.budget
        constraints: list[GaussianProcess] = list(self._constraint_processes.values())
        targets: dict[bool, _AcquisitionTarget | None] = {}
        for _ in range(size):
            known = np.vstack([data.x, batch])
            is_final_phase = budget - len(known) <= _FINAL_PHASE_FRACTION * budget
            is_exploiting = is_final_phase or len(known) % _EXPLOITATION_PERIOD == 0
            is_exploring = bool(self._exhausted_basins) and not is_exploiting
            if is_exploring not in targets:
                target = self._build_target(data, is_exploring=is_exploring)
                targets[is_exploring] = _condition_on_pending_points(target, self.features(batch))
            point = None
            if target := targets[is_exploring]:
                std_factor = _FINAL_STD_FACTOR if is_final_phase else 1.0
                point, score = self._maximize_acquisition(
                    data, target, constraints, known, std_factor
                )
                if not len(batch) and (is_exploring or not self._exhausted_basins):
                    self._update_exhausted_basins(target, score)
            if point is None:
                batch = np.vstack([batch, self._select_maximin_points(known, 1)])
            else:
                batch = np.vstack([batch, self._sample_symmetric_copy(point)])
            if 0 < len(batch) < size:
                pending = self.features(batch[-1:])
                targets = {k: _condition_on_pending_points(t, pending) for k, t in targets.items()}
                constraints = [process.condition_on_pending(pending) for process in constraints]
        return batch

    def _build_initial_design(self, count: int) -> Matrix:
        domain = self.problem.domain
        u = build_latin_design(count, domain.dimension, self.rng, allow_lattice=True)
        if self.explicit_constraints is not None:
            extra_points = self.rng.random((_FEASIBLE_OVERSAMPLING * count, domain.dimension))
            u = np.vstack([u, extra_points])
            u = u[np.argsort(self._compute_explicit_violation(u) > 0, kind="stable")[:count]]
        if self.problem.evaluations or not np.isnan(domain.start).all():
            u[-1] = domain.to_unit(domain.initial_point)
        return u[find_unique_rows(to_canonical(self.features(u), self.features.symmetry))]

    def _sample_symmetric_copy(self, u: Vector) -> Vector:
        """Return a random permuted copy: points all in one order could not refute a symmetry."""
        if self.symmetry_group is None:
            return u
        copy = u[self.symmetry_group[self.rng.integers(len(self.symmetry_group))]]
        return copy if self._compute_explicit_violation(copy[None])[0] <= 0 else u

    def _build_target(self, data: TrainingData, *, is_exploring: bool) -> _AcquisitionTarget | None:
        """Fit the objective with exhausted basins raised to the median of the other values.

        The best point's basin is kept unless `is_exploring`. Return None if no point is left.
        """
        u, values = data.x[data.is_successful], data.y[data.is_successful]
        order, f = self.problem.rank_points(values), values[:, 0]
        basins = [basin.contains_points(u, f, self.features) for basin in self._exhausted_basins]
        is_masked = np.any([np.zeros(len(u), dtype=bool), *basins], axis=0)
        if not is_exploring and is_masked[order[0]]:
            is_masked &= ~next(basin for basin in basins if basin[order[0]])
        if is_masked.all():
            return None
        best = order[~is_masked[order]][0]
        median: float = np.median(f[~is_masked])
        raised: Vector = np.maximum(f, median)
        f = np.where(is_masked, raised, f)
        previous = self._objective_processes.get(is_exploring)
        process = self._objective_processes[is_exploring] = fit_search_process(
            self.features(u), f, self.features.symmetry, previous, is_objective=True
        )
        is_feasible = self.problem.compute_infeasibility(values[best]) == 0
        best_value = float(process.transform(f)[best]) if is_feasible else None
        return _AcquisitionTarget(process, u[best], best_value, f)

    def _update_exhausted_basins(self, target: _AcquisitionTarget, log_acquisition: float) -> None:
        z = target.process.transform(target.objective_values)
        threshold = np.log(_MIN_RELATIVE_IMPROVEMENT * (np.quantile(z, 0.75) - z.min()) + 1e-300)
        is_stalled = target.best_value is not None and log_acquisition < threshold
        self._stall_count = self._stall_count + 1 if is_stalled else 0
        if self._stall_count == _MAX_STALL_COUNT:
            basin = ExhaustedBasin(target.process, target.incumbent, target.objective_values)
            self._exhausted_basins.append(basin)
            self._objective_processes.pop(True, None)
            self._stall_count = 0

    def _maximize_acquisition(
        self,
        data: TrainingData,
        target: _AcquisitionTarget,
        constraints: list[GaussianProcess],
        known: Matrix,
        std_factor: float,
    ) -> tuple[Vector | None, float]:
        """Maximise log EI + log P(feasible) + log P(success) over points not in `known`."""
        dimension, symmetry = known.shape[1], self.features.symmetry
        known_features = self.features(known)
        crashes = CrashModel(self.features(data.x), data.is_successful, symmetry)
        can_repeat = self.problem.domain.is_integer.any() or not data.is_successful.all()

        def is_duplicate(x: Matrix) -> Array:
            return compute_nearest_distances(x, known_features, symmetry) < _DUPLICATE_DISTANCE

        def evaluate_acquisition(u: Matrix) -> Vector:
            x, total = self.features(u), np.zeros(len(u))
            if target.best_value is not None:
                mean, std = target.process.predict(x)
                total += compute_log_expected_improvement(mean, std * std_factor, target.best_value)
            for process in constraints:
                mean, std = process.predict(x)
                total += log_ndtr(-mean / std)
            if self.explicit_constraints is not None:
                total += log_ndtr(-_BARRIER_SLOPE * self._compute_explicit_violation(u) - 1)
            total += crashes.predict_log_success(x)
            return total - _DUPLICATE_PENALTY * is_duplicate(x) if can_repeat else total

        candidates = self.rng.random((_CANDIDATE_COUNT, dimension))
        perturbed_fraction = min(_MAX_PERTURBED_FRACTION, _PERTURBED_COUNT / dimension)
        is_unchanged = self.rng.random(candidates.shape) > perturbed_fraction
        is_unchanged[: _CANDIDATE_COUNT // 2] = False
        candidates = np.where(is_unchanged, target.incumbent, candidates)
        points, scores = maximize_acquisition(
            evaluate_acquisition, candidates, target.incumbent, max_iterations=3 + dimension
        )
        new_rows = np.flatnonzero(~is_duplicate(self.features(points)))
        return (
            (points[new_rows[0]], float(scores[new_rows[0]])) if len(new_rows) else (None, -np.inf)
        )

    def _select_maximin_points(self, known: Matrix, count: int) -> Matrix:
        """Return up to `count` new points, each the candidate farthest from all earlier ones."""
        candidates, points = self.rng.random((_CANDIDATE_COUNT, known.shape[1])), known
        if (is_feasible := self._compute_explicit_violation(candidates) <= 0).any():
            candidates = candidates[is_feasible]
        for _ in range(count):
            distances = compute_nearest_distances(
                self.features(candidates), self.features(points), self.features.symmetry
            )
            if distances.max() > _DUPLICATE_DISTANCE:
                points = np.vstack([points, candidates[distances.argmax()]])
        return points[len(known) :]

    def _compute_explicit_violation(self, u: Matrix) -> Vector:
        """Return the largest explicit constraint value at each point, relative to its scale."""
        if self.explicit_constraints is None:
            return np.zeros(len(u))
        values = self.explicit_constraints.function(self.problem.domain.from_unit(u))
        scales = self.problem.constraint_scales[self.explicit_constraints.rows]
        return np.nan_to_num(values / scales, nan=1.0).max(axis=1)


def _condition_on_pending_points(
    target: _AcquisitionTarget | None, pending: Matrix
) -> _AcquisitionTarget | None:
    if target is None or not len(pending):
        return target
    predicted = float(target.process.mean(pending).min())
    best = None if target.best_value is None else min(target.best_value, predicted)
    return replace(target, process=target.process.condition_on_pending(pending), best_value=best)
