"""Where an emulator needs runs in order to explain data: at the solution, and at other candidates.

As in history matching, a point is not ruled out yet (NROY) while its misfit, with the emulator's
variance added to the data's, is no worse than the solution's.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from numeth_cli.algorithms.inference.model_error import find_nearest_draws
from numeth_cli.algorithms.inference.posterior import PosteriorSupportError
from numeth_cli.algorithms.inference.smc import run_tempered_smc
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.probability.weights import resample_systematic
from numeth_cli.arrays import Array, Batch, Matrix, Vector, get_batch_size
from numeth_cli.studies.common.emulation.emulator import Emulator, Goal
from numeth_cli.studies.common.observations.predictor import Predictor
from numeth_cli.text_format import join_words

PARTICLE_COUNT, _PARTICLES_PER_PARAMETER = 200, 30
_MAX_RUN_COUNT = 2000
_INITIAL_RUNS_PER_PARAMETER, _MAX_INITIAL_SHARE = 8, 1 / 3
_STD_MULTIPLE = 2.0  # Of the emulator, by which a prediction may be wrong.
_MAX_RESOLVED_ERROR = 1.0  # The squared norm of the emulator's error, in the data's stds.
_MAX_UNRESOLVED_FRACTION = 0.05
_MAX_PARTICLE_DISTANCE, _MAX_DISTANT_FRACTION = 10, 0.25  # The distance is in the reported stds.
_UNRESOLVED_SHARE, _SEPARATE_SHARE = 0.1, 0.5  # Of the runs, for such NROY points.
_PATH_FRACTIONS, _MIN_BARRIER = (0, 0.2, 0.4, 0.6, 0.8, 1), 4.0  # The latter in χ².
_MAX_REFOCUS_COUNT = 3
_SPACE_FILLING_SHARE = 0.05
# The fraction of the anchors that may crash, for convergence; and the runs that then test them.
_MAX_MISCLASSIFICATION, _CRASH_SHARE, _CRASH_REGION_COUNT = 0.005, 0.7, 64
_MAX_ANCHOR_VALUE_COUNT = 20_000  # Anchors times rows, for a model that runs once for each row.

# From unaligned outputs to residuals (points, rows), in units of the solution's stds.
type Standardizer = Callable[[Batch], Matrix]


@dataclass(frozen=True)
class Solution:
    """The emulator's current explanation of the data."""

    best: Vector  # In natural units.
    anchors: Matrix  # Plausible solutions, given the errors of the data and the emulator.
    standardize: Standardizer
    is_precise: bool


def describe_distant_solutions(particles: Matrix, center: Vector, stds: Vector) -> str | None:
    """Return a failure if the emulator cannot rule out solutions far from the reported one."""
    is_distant = (np.abs(particles - center) > _MAX_PARTICLE_DISTANCE * stds).any(axis=1)
    if is_distant.mean() <= _MAX_DISTANT_FRACTION:
        return None
    return (
        "the surrogate is too inaccurate to rule out other solutions, far from the reported one; "
        "raise max_evaluations and `reuse` this run, or narrow the ranges of the inputs"
    )


class DataMatchingGoal(Goal, ABC):
    growth = 0.25

    def __init__(self, space: InputSpace, predictor: Predictor, rng: np.random.Generator) -> None:
        self.space, self.predictor, self.rng = space, predictor, rng
        self.solution: Solution | None = None
        self.nroy_points = np.empty((0, space.dimension))  # In natural units.
        self.is_unresolved = np.zeros(0, dtype=bool)  # For each NROY point.
        self.is_separate = self.is_unresolved  # Unresolved, and not in the solution's basin.

    @property
    def separate_points(self) -> Matrix:
        """The NROY points, with NaN for those that are resolved or in the solution's basin."""
        return np.where(self.is_separate[:, None], self.nroy_points, np.nan)

    @abstractmethod
    def find_solution(self, emulator: Emulator) -> Solution:
        """Solve the study's problem with `self.predictor`, which evaluates the emulator."""

    def train_emulator(self, emulator: Emulator, max_evaluations: float, *, tolerate: bool) -> None:
        limit = min(max_evaluations, emulator.original.budget.remaining, _MAX_RUN_COUNT)
        dimension = self.space.dimension + len(emulator.original.model.per_row_columns)
        count = min(_INITIAL_RUNS_PER_PARAMETER * dimension, _MAX_INITIAL_SHARE * limit)
        batch_count = -(-max(int(count), dimension + 2) // emulator.batch_size)
        design = batch_count * emulator.batch_size
        emulator.train_surrogate(
            self, max_evaluations=limit, initial_design=design, tolerate=tolerate
        )
        # Reused runs may need no further step, in which the focus would have narrowed.
        for _ in range(_MAX_REFOCUS_COUNT if emulator.reused_count else 0):
            if not self._focus_emulator(emulator):
                break
            reason = emulator.stop_reason
            emulator.train_surrogate(self, max_evaluations=0)
            emulator.stop_reason = reason
        # Only now does the evaluator include the original model's own errors.
        self.predictor = replace(self.predictor, evaluator=emulator.evaluator)

    def _focus_emulator(self, emulator: Emulator) -> bool:
        """Return whether the next fit has a new focus. An accurate emulator needs none."""
        if self.solution is None or self.solution.is_precise:
            return False
        return emulator.set_focus(self.space.to_batch(self.solution.anchors))

    def has_converged(self, emulator: Emulator) -> bool:
        emulator.model.masks_crashes = True
        self.predictor = replace(self.predictor, evaluator=emulator.evaluator)
        self.solution = solution = self.find_solution(emulator)
        self.nroy_points = self._sample_nroy_points(emulator, solution)
        _, stds = self.predict_residuals(emulator, self.nroy_points, solution.standardize)
        self.is_unresolved = np.vecdot(stds, stds) > _MAX_RESOLVED_ERROR
        self.is_separate = self.is_unresolved & self._find_barriers(solution)
        batch = self.space.to_batch(solution.anchors)
        successes = emulator.model.sample_success(batch, _CRASH_REGION_COUNT, self.rng).mean(axis=0)
        self._misclassification = np.minimum(successes, 1 - successes)
        is_resolved = self.is_separate.mean() <= _MAX_UNRESOLVED_FRACTION
        return (
            solution.is_precise
            and is_resolved
            and self._misclassification.mean() <= _MAX_MISCLASSIFICATION
        )

    def describe_interim_result(self) -> str:
        assert self.solution is not None
        columns = self.space.names, self.solution.best, self.solution.anchors.std(axis=0)
        parts = [f"{name} = {x:.4g} ± {std:.1g}" for name, x, std in zip(*columns, strict=True)]
        return f"The surrogate fits the data best at {join_words(parts, limit=10)}."

    def select_batch(self, emulator: Emulator, size: int) -> Batch:
        assert self.solution is not None
        solution = self.solution
        anchor_count = _MAX_ANCHOR_VALUE_COUNT // max(emulator.model.row_count, 1)

        def select_points(count: int, x: Matrix, filling_share: float) -> Batch:
            return emulator.select_points(
                count,
                self.space.to_batch(self.rng.permutation(x)[: max(anchor_count, count)]),
                lambda _, outputs: [solution.standardize(outputs).T],
                space_filling_share=filling_share,
            )

        is_selected = self.is_separate if self.is_separate.any() else self.is_unresolved
        share: float = _UNRESOLVED_SHARE * self.is_unresolved.mean()
        share += _SEPARATE_SHARE * np.sqrt(self.is_separate.mean())
        if solution.is_precise and self.is_unresolved.any():
            share = 1.0
        batches: list[Batch] = []
        misclassification = self._misclassification
        if misclassification.mean() > _MAX_MISCLASSIFICATION:
            crash_share = _CRASH_SHARE if solution.is_precise else _CRASH_SHARE / 2
            count = int(crash_share * size + self.rng.random())
            rows = np.unique(resample_systematic(misclassification**2, count, self.rng))[:size]
            batch = self.space.to_batch(solution.anchors[rows])
            points = emulator.runs.encode_points(batch)[: len(rows)]  # one data row of each
            batches.append(emulator.runs.input_codec.decode(points.T))
            size -= len(rows)
        if nroy_count := min(int(share * size + self.rng.random()), size):
            batches.append(select_points(nroy_count, self.nroy_points[is_selected], 0.0))
        if count := size - (get_batch_size(batches[-1]) if nroy_count else 0):
            batches.append(select_points(count, solution.anchors, _SPACE_FILLING_SHARE))
        self._focus_emulator(emulator)
        return {name: np.concatenate([b[name] for b in batches], axis=-1) for name in batches[0]}

    def _find_barriers(self, solution: Solution) -> Array:
        """Return whether the misfit rises between each NROY point and the nearest anchor."""
        nearest = solution.anchors[find_nearest_draws(solution.anchors, self.nroy_points, 1)[:, 0]]
        is_continuous = [not (c.levels or c.integer) for c in self.space.coordinates]
        misfits = []
        for fraction in _PATH_FRACTIONS:
            x = self.nroy_points + fraction * (nearest - self.nroy_points) * is_continuous
            residuals = solution.standardize(self.predictor.evaluate(self.space.to_batch(x)))
            misfits.append(np.vecdot(residuals, residuals))
        return np.fmax.reduce(misfits[1:-1]) > np.fmax(misfits[0], misfits[-1]) + _MIN_BARRIER

    def predict_residuals(
        self, emulator: Emulator, x: Matrix, standardize: Standardizer
    ) -> tuple[Matrix, Matrix]:
        """Return the standardised residuals (points, rows) at `x`, and the emulator's stds."""
        batch = self.space.to_batch(x)
        means, stds = emulator.predict(batch)
        add_derived_outputs = emulator.evaluator.add_derived_outputs
        with np.errstate(all="ignore"):
            residuals = standardize(add_derived_outputs(batch, means))
            variances = np.zeros_like(residuals)
            for name, std in stds.items():
                shifted = add_derived_outputs(batch, {**means, name: means[name] + std})
                variances += (standardize(shifted) - residuals) ** 2
        return residuals, np.sqrt(variances)

    def _sample_nroy_points(self, emulator: Emulator, solution: Solution) -> Matrix:
        best, _ = self.predict_residuals(emulator, solution.best[None], solution.standardize)

        def compute_log_plausibility(u: Matrix) -> Vector:
            x = self.space.from_normal(u)
            residuals, stds = self.predict_residuals(emulator, x, solution.standardize)
            misfits = np.sum(residuals**2 / (1 + (_STD_MULTIPLE * stds) ** 2), axis=1)
            crashes = emulator.model.predict_crashes(
                emulator.model.encode_inputs(self.space.to_batch(x))
            )
            is_valid = np.isfinite(misfits) & ~crashes.reshape(-1, len(x)).any(axis=0)
            return np.where(is_valid, np.minimum(np.sum(best**2) - misfits, 0) / 2, -np.inf)

        dimension = self.space.dimension
        count = max(PARTICLE_COUNT, _PARTICLES_PER_PARAMETER * dimension)
        try:
            particles, _ = run_tempered_smc(compute_log_plausibility, dimension, count, self.rng)
        except PosteriorSupportError:
            return solution.anchors
        return self.space.from_normal(particles.points)
