"""Where to run the model, for one or several objectives without uncertain inputs."""

import numpy as np

from numeth_cli.algorithms.optimization.search.nsga2 import (
    compute_dominance_matrix,
)
from numeth_cli.algorithms.surrogates.acquisition import maximize_acquisition
from numeth_cli.algorithms.surrogates.kriging import encode_features
from numeth_cli.arrays import Array, Batch, Indices, Matrix, Vector, get_batch_size
from numeth_cli.studies.common.emulation.emulator import Emulator
from numeth_cli.studies.opt_minimize.emulated.goal import DesignGoal
from numeth_cli.studies.opt_minimize.emulated.prediction import OutputPredictor
from numeth_cli.studies.opt_minimize.responses import (
    DeterministicResponses,
    get_batch_shapes,
    infer_goal_widths,
    stack_columns,
)

_SAMPLE_COUNT, _CANDIDATE_COUNT = 32, 512
_LOWER_RANK, _LOWER_Z = 3, 1.25  # the fourth of 32 normal samples, in standard deviations
# The emulator's optimum minimises upper bounds, this many standard errors above the predictions.
_OBJECTIVE_MARGIN, _CONSTRAINT_MARGIN = 1.0, 2.0
_EXPLOITATION_PERIOD, _FINAL_EXPLOITATION_COUNT = 3, 2  # runs at that optimum
_MIN_IMPROVEMENT = 1e-6  # of the objective's spread; a smaller expected one is convergence
_MIN_RUNS_PER_VARIABLE = 15  # before convergence
# A run at that optimum refutes it by exceeding a bound by this fraction of the goal's spread.
_REFUTATION_TOLERANCE, _RECENT_TRIAL_COUNT = 0.02, 3
_POOR_ERROR = 0.25  # the relative cross-validation error, from which runs alone are trusted
_MIN_DIRECT_RUNS_PER_VARIABLE = 8  # before a direct search
_CRASH_REGION_COUNT, _MIN_SUCCESS_PROBABILITY = 100, 0.975  # for a design without a run
_DUPLICATE_DIGITS = 7  # of the inputs, relative to their ranges


class DeterministicGoal(DesignGoal):
    growth, required_steps = 0.04, 4

    predictor: OutputPredictor
    _pending_start: Matrix | None = None
    _trial: tuple[Matrix, Matrix] | None = None  # a run at the optimum, and its predicted bounds
    _refutations: tuple[bool, ...] = ()  # of those runs

    @property
    def is_poor(self) -> bool:
        """Whether cross-validation or a recent run discredits a noise-free emulator's optimum."""
        emulator = self.predictor.emulator
        if self.objective_count > 1 or emulator.original.model.is_stochastic:
            return False
        error = max(emulator.compute_relative_errors().values())
        return error > _POOR_ERROR or any(self._refutations[-_RECENT_TRIAL_COUNT:])

    def create_responses(self) -> DeterministicResponses:
        """Return the goals of a noise-free run where there is one, and otherwise predictions."""
        emulator = self.predictor.emulator

        def evaluate_outputs(batch: Batch) -> Batch:
            rows, predicted = self.find_runs(batch), emulator.evaluator(batch, tolerate=True)
            is_exact = (rows >= 0) & (not emulator.original.model.is_stochastic)
            outputs = {
                name: np.where(is_exact, y[..., rows], predicted[name])
                for name, y in emulator.get_runs()[1].items()
            }
            return emulator.evaluator.add_derived_outputs(batch, outputs)

        variables, goals = self.plan.variables, self.plan.goals
        return DeterministicResponses(variables, goals, evaluate_outputs, None, [*self.widths])

    def is_credible(self, designs: Matrix) -> Array:
        """Mask the designs whose predictions may stand in for runs."""
        model, batch = self.predictor.emulator.model, self.plan.variables.to_batch(designs)
        if not len(designs) or self.is_poor:
            return np.zeros(len(designs), dtype=bool)
        successes = model.sample_success(batch, _CRASH_REGION_COUNT, self.rng)
        return successes.mean(axis=0) >= _MIN_SUCCESS_PROBABILITY

    def sample_goals(self, designs: Matrix) -> Array:
        """Return the predicted goals and then samples of them, shape (1 + samples, n, m)."""
        scope = self.predictor.sample_scope(self.plan.variables.to_batch(designs), _SAMPLE_COUNT)
        with np.errstate(all="ignore"):
            rows = [goal.standard_form(scope) for goal in self.plan.goals]
        values = stack_columns(rows, (1 + _SAMPLE_COUNT) * len(designs))
        return values.reshape(1 + _SAMPLE_COUNT, len(designs), -1)

    def predict_goals(self, designs: Matrix) -> tuple[Matrix, Matrix]:
        """Match the median and the lower tail, since a formula's distribution may be skewed."""
        samples = np.sort(self.sample_goals(designs)[1:], axis=0)
        median = samples[_SAMPLE_COUNT // 2 - 1 : _SAMPLE_COUNT // 2 + 1].mean(axis=0)
        return median, (median - samples[_LOWER_RANK]) / _LOWER_Z

    def predict_upper_bounds(self, designs: Matrix) -> Matrix:
        """Return pessimistic goals, which are NaN where a crash is predicted."""
        samples, model = self.sample_goals(designs), self.predictor.emulator.model
        errors = np.sqrt(np.mean(np.nan_to_num(samples[1:] - samples[0]) ** 2, axis=0))
        margins = [_OBJECTIVE_MARGIN] * self.objective_count
        values = samples[0] + np.append(margins, _CONSTRAINT_MARGIN * ~self.equalities) * errors
        values[model.predict_crashes(self._encode_inputs(designs))] = np.nan
        return values

    def has_converged(self, emulator: Emulator) -> bool:
        self.predictor = OutputPredictor.from_emulator(emulator)
        if not len(self.designs):
            self._initialize_designs(emulator)
        elif emulator.original.engine.has_changed_settings:
            self._recover_designs(emulator)
        self._run_indices = {
            key: row for row, key in enumerate(self._compute_keys(emulator.get_runs()[0]))
        }
        if self._trial is not None:
            (design, bounds), self._trial = self._trial, None
            with np.errstate(all="ignore"):
                excess = (self.create_responses()(design) - bounds) / self.spreads
            self._refutations += (not (excess <= _REFUTATION_TOLERANCE).all(),)
        parents = self.incumbent[None]
        starts = self.domain.from_unit(self.generate_candidates(_CANDIDATE_COUNT, parents))
        starts = np.vstack([starts, self.designs])
        values = self.predict_upper_bounds(starts)
        self.update_spreads(values[: _CANDIDATE_COUNT // 2])
        if self.objective_count == 1:
            self._attained = self.update_incumbent(self.predict_upper_bounds, starts, values)
            self.parents = self.incumbent[None]
        else:
            designs = np.vstack([self.designs, self.incumbent])
            mean, std = self.predict_goals(designs)
            rows = np.flatnonzero(
                self.select_feasible_rows(mean, std) & self._find_successes(designs)
            )
            self._attained = mean[rows, : self.objective_count]
            rows = rows[~compute_dominance_matrix(self._attained).any(axis=0)]
            self.parents = designs[rows] if len(rows) else designs
        self._proposal, score = self._maximize_acquisition(self.designs[:0])
        return bool(
            self.objective_count == len(self._attained) == 1
            and len(emulator.data.x) >= _MIN_RUNS_PER_VARIABLE * self.domain.dimension
            and score < np.log(_MIN_IMPROVEMENT * self.spreads[0])
        )

    def select_batch(self, emulator: Emulator, size: int) -> Batch:
        """Select designs one by one, each conditioned on the predictions at those before."""
        batch, run_count = self.designs[:0], len(emulator.data.x)
        if self._pending_start is not None:
            batch = self._pending_start[self._find_new_designs(self._pending_start, batch)]
            self._pending_start = None
        elif self.objective_count == 1:
            is_final = emulator.original.budget.remaining < size + _FINAL_EXPLOITATION_COUNT
            is_due = run_count % _EXPLOITATION_PERIOD < size
            is_direct = len(self.designs) >= _MIN_DIRECT_RUNS_PER_VARIABLE * self.domain.dimension
            if (is_final or is_due) and self._find_new_designs(self.incumbent[None], batch)[0]:
                batch = self.incumbent[None]
                self._trial = batch, self.predict_upper_bounds(batch)
            elif is_direct and (run_count + 1) % _EXPLOITATION_PERIOD < size and self.is_poor:
                batch = self._select_direct_step()
        while len(batch) < size:
            proposal = self._proposal
            if len(batch):
                pending = self.plan.variables.to_batch(batch[-1:])
                self.predictor = self.predictor.condition_on_pending(pending)
                mean, std = self.predict_goals(batch[-1:])
                believed = mean[self.select_feasible_rows(mean, std), : self.objective_count]
                self._attained = np.vstack([self._attained, believed])
                proposal, _ = self._maximize_acquisition(batch)
            if not len(proposal):
                break
            batch = np.vstack([batch, proposal])
        self.designs = np.vstack([self.designs, batch])
        return self.plan.variables.to_batch(batch) if len(batch) else {}

    def find_runs(self, batch: Batch) -> Indices:
        """Return the row of each point's run in the emulator's data, or -1."""
        keys = self._compute_keys(batch)
        return np.array([self._run_indices.get(key, -1) for key in keys], dtype=int)

    def _select_direct_step(self) -> Matrix:
        """Return a step of a direct search, which relies on the runs alone, or no design.

        It is the midpoint of the best run and of one of its d + 1 nearest runs, or the reflection
        of that run, as in the method of Nelder and Mead.
        """
        responses = self.create_responses()
        problem = self.create_problem(responses)
        problem.constraint_scales = self.spreads[self.objective_count :]
        with np.errstate(all="ignore"):
            ranked = problem.rank_points(responses(self.designs))
        u = self.domain.to_unit(self.designs[ranked])
        offsets = u[1:] - u[0]
        nearest = np.argsort(np.linalg.norm(offsets, axis=1))[: self.domain.dimension + 1]
        steps = np.vstack([offsets[nearest] / 2, -offsets[nearest]])
        points, is_feasible = self.project_points(np.clip(u[0] + self.rng.permutation(steps), 0, 1))
        designs = self.domain.from_unit(points[is_feasible])
        return designs[self._find_new_designs(designs, designs[:0])][:1]

    def _find_successes(self, designs: Matrix) -> Array:
        rows = self.find_runs(self.plan.variables.to_batch(designs))
        return (rows >= 0) & self.predictor.emulator.data.is_successful[rows]

    def _recover_designs(self, emulator: Emulator) -> None:
        """Set `designs` to those of the runs that lie in the domain."""
        variables, inputs = self.plan.variables, emulator.get_runs()[0]
        initial_points = np.tile(self.incumbent, (len(emulator.data.x), 1))
        designs = variables.from_batch({**variables.to_batch(initial_points), **inputs})
        self.designs = designs[np.isfinite(designs).all(axis=1)]

    def _initialize_designs(self, emulator: Emulator) -> None:
        """Recover the designs of the initial and the reused runs, and the goals' widths."""
        variables = self.plan.variables
        self._recover_designs(emulator)
        if not np.isnan(self.domain.start).all():
            u, is_feasible = self.project_points(
                self.domain.to_unit(self.domain.initial_point[None])
            )
            self._pending_start = self.domain.from_unit(u[is_feasible])
        scope = self.predictor.sample_scope(variables.to_batch(self.incumbent[None]), _SAMPLE_COUNT)
        rows = [goal.standard_form for goal in self.plan.goals]
        widths = infer_goal_widths(self.plan.goals, rows, get_batch_shapes(scope))
        self.widths = [width or 1 for width in widths]

    def _maximize_acquisition(self, pending: Matrix) -> tuple[Matrix, float]:
        """Return the best new design, shape (1, d) or (0, d), and its log acquisition."""
        acquisition, model = self.create_acquisition(self._attained), self.predictor.emulator.model

        def score_points(u: Matrix) -> Vector:
            u, is_feasible = self.project_points(u)
            designs = self.domain.from_unit(u)
            features = encode_features(model.kriging.factors, self._encode_inputs(designs))
            score = acquisition(*self.predict_goals(designs))
            score += model.crashes.predict_log_success(features)
            if self.domain.is_integer.any() or not model.crashes.is_successful.all():
                is_feasible &= self._find_new_designs(designs, pending)
            return np.where(is_feasible, score, -np.inf)

        candidates = self.generate_candidates(_CANDIDATE_COUNT, self.parents)
        with np.errstate(all="ignore"):
            u, scores = maximize_acquisition(
                score_points, candidates, max_iterations=3 + self.domain.dimension
            )
        u, is_feasible = self.project_points(np.vstack([u, candidates]))
        designs = self.domain.from_unit(u[is_feasible])
        return designs[self._find_new_designs(designs, pending)][:1], float(scores[0])

    def _find_new_designs(self, designs: Matrix, pending: Matrix) -> Array:
        known = {*self._run_indices, *self._compute_keys(self.plan.variables.to_batch(pending))}
        is_noisy = self.predictor.emulator.original.model.is_stochastic
        keys = self._compute_keys(self.plan.variables.to_batch(designs))
        return np.array([is_noisy or key not in known for key in keys], dtype=bool)

    def _encode_inputs(self, designs: Matrix) -> Matrix:
        return self.predictor.emulator.model.encode_inputs(self.plan.variables.to_batch(designs))

    def _compute_keys(self, batch: Batch) -> list[bytes]:
        model = self.predictor.emulator.model
        if not get_batch_size(batch):
            return []
        features = encode_features(model.kriging.factors, model.encode_inputs(batch))
        return [row.tobytes() for row in features.round(_DUPLICATE_DIGITS) + 0.0]
