"""Calibration within a budget: emulators of the model's outputs, for the data and predictions."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from numeth_cli.algorithms.inference.posterior import Posterior, PosteriorSupportError
from numeth_cli.algorithms.inference.smc import run_tempered_smc
from numeth_cli.algorithms.surrogates.active_learning import StopReason
from numeth_cli.arrays import Matrix
from numeth_cli.errors import RunError
from numeth_cli.studies.common.bayes.prediction import PredictionRequest
from numeth_cli.studies.common.bayes.problem import CalibrationProblem
from numeth_cli.studies.common.emulation.emulator import Emulator, Goal
from numeth_cli.studies.common.emulation.region import Region
from numeth_cli.studies.common.observations.goal import PARTICLE_COUNT, DataMatchingGoal, Solution
from numeth_cli.studies.study import Context

_MAX_ERROR = 0.05  # The norm of the emulator's error on the posterior, in the data's stds.
_MAX_EXPONENT = 0.5  # On the likelihood, so that the anchors also cover the posterior's tails.
_PREDICTION_SHARE, _MAX_PREDICTION_ERROR = 0.2, 0.02  # The latter relative to the predictive std.
_REGION_DRAW_COUNT = 4096


class PosteriorGoal(DataMatchingGoal):
    def __init__(self, problem: CalibrationProblem, rng: np.random.Generator) -> None:
        super().__init__(problem.space, problem.predictor, rng)
        self.problem = problem

    def find_solution(self, emulator: Emulator) -> Solution:
        problem, space = replace(self.problem, predictor=self.predictor), self.space
        # The emulator's error widens the posterior like a power of the likelihood.
        exponent = _MAX_EXPONENT
        if self.solution:
            errors = self._compute_squared_errors(emulator, self.solution)
            exponent /= 1 + float(np.nanquantile(errors, 0.25)) / space.dimension
        count = max(PARTICLE_COUNT, 30 * space.dimension)
        try:
            particles, _ = run_tempered_smc(
                lambda u: exponent * problem.compute_log_likelihood(u),
                space.dimension,
                count,
                self.rng,
            )
        except PosteriorSupportError as error:
            raise RunError(
                f"{error}: check the priors, the error model and the data's units"
            ) from None
        x = space.from_normal(particles.points)
        best = x[particles.log_likelihoods.argmax()]
        standardize = problem.create_standardizer(space.to_batch(best[None]))
        solution = Solution(best, x, lambda outputs: standardize(outputs)[0], is_precise=False)
        rms_error = np.sqrt(self._compute_squared_errors(emulator, solution).mean())
        return replace(solution, is_precise=bool(rms_error < _MAX_ERROR))

    def _compute_squared_errors(self, emulator: Emulator, solution: Solution) -> Matrix:
        _, stds = self.predict_residuals(emulator, solution.anchors, solution.standardize)
        return np.nansum(stds**2, axis=1)


class _PredictionGoal(Goal):
    def has_converged(self, emulator: Emulator) -> bool:
        return max(emulator.compute_relative_errors().values()) < _MAX_PREDICTION_ERROR


def train_emulators(
    problems: Mapping[str, CalibrationProblem], context: Context, *, has_predictions: bool
) -> dict[str, CalibrationProblem]:
    """Return the problems, on their emulators if they have any. They share one budget equally.

    Runs that one problem does not need go to the others. `has_predictions` reserves a share.
    """
    goals = {
        name: (problem.emulator, PosteriorGoal(problem, context.create_rng("emulator goal", i)))
        for i, (name, problem) in enumerate(problems.items())
        if problem.emulator
    }
    if not goals:
        return dict(problems)
    budget = next(iter(goals.values()))[0].original.budget
    needs_runs = has_predictions and any(problems[name].predictor.conditions for name in goals)
    reserve = int(_PREDICTION_SHARE * min(budget.limit, 1e9)) if needs_runs else 0
    for is_first in (True, False):
        pending = [n for n, (e, _) in goals.items() if e.stop_reason is StopReason.MAX_EVALUATIONS]
        for index, name in enumerate(pending):
            emulator, goal = goals[name]
            share = int(min(budget.remaining - reserve, 1e9) // (len(pending) - index))
            if (limit := problems[name].spec.max_evaluations) is not None:
                share = min(share, limit - emulator.original.evaluations)
            if is_first or (share > 0 and len(goals) > 1):
                goal.train_emulator(
                    emulator, max(share, 0), tolerate=emulator.original.is_inexpensive
                )
    return dict(problems) | {
        name: replace(
            problems[name], predictor=goal.predictor, separate_points=goal.separate_points
        )
        for name, (_, goal) in goals.items()
    }


def emulate_predictions(
    request: PredictionRequest,
    problem: CalibrationProblem,
    posterior: Posterior,
    context: Context,
    share: float = 1.0,
) -> PredictionRequest:
    """Bind `request` to an emulator over the posterior, which uses `share` of the runs left."""
    if problem.emulator is None or request.predictor is None:
        return request
    if not request.uses_conditions:
        return replace(request, predictor=problem.predictor)
    space, original = problem.space, request.predictor.evaluator
    u = posterior.resample_points(_REGION_DRAW_COUNT, context.create_rng("prediction region"))
    draws = space.from_normal(u)
    region = Region(1, lambda unit: space.to_batch(draws[(unit[:, 0] * len(draws)).astype(int)]))
    emulator = Emulator(problem.spec, context, original, region)
    limit = int(share * min(original.budget.remaining, _REGION_DRAW_COUNT // 8))
    emulator.train_surrogate(
        _PredictionGoal(), max_evaluations=limit, tolerate=original.is_inexpensive
    )
    emulator.model.masks_crashes = True
    return replace(request, predictor=replace(request.predictor, evaluator=emulator.evaluator))
