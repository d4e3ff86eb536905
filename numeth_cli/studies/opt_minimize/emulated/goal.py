"""What deterministic and uncertain designs share: candidates, the incumbent and the acquisition."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy

from numeth_cli.algorithms.numerics.derivatives import BatchFunction
from numeth_cli.algorithms.optimization.local.descent import minimize_local
from numeth_cli.algorithms.optimization.presets import INEXPENSIVE
from numeth_cli.algorithms.optimization.problem import OptimizationProblem
from numeth_cli.algorithms.optimization.search.hypervolume import NondominatedRegion
from numeth_cli.algorithms.optimization.search.repair import repair_points
from numeth_cli.arrays import Array, Matrix, Vector
from numeth_cli.errors import RunError
from numeth_cli.studies.common.emulation.emulator import Goal
from numeth_cli.studies.opt_minimize.plan import MinimizePlan
from numeth_cli.studies.opt_minimize.search import build_problem
from numeth_cli.studies.opt_minimize.spec import MinimizeSpec

_EMULATOR_PRECISION = 1e-7  # the relative round-off in a Gaussian process's prediction
_LOCAL_SEARCH_STEPS = 30  # the designs for each variable, in the search of one step
_PERTURBATION_RANGE = (-2.5, -0.5)  # log10 of a local candidate's distance, in the unit cube
_MIN_START_DISTANCE = 0.05  # from the incumbent, in the unit cube
_SPREAD_POINT_COUNT = 64
_MIN_RELATIVE_STD = 1e-7  # of an exact goal, relative to its spread between designs


class DesignGoal(Goal, ABC):
    """Expected improvement of formulas of the outputs, times the probability of feasibility."""

    def __init__(self, spec: MinimizeSpec, plan: MinimizePlan, rng: np.random.Generator) -> None:
        self.spec, self.plan, self.rng = spec, plan, rng
        self.domain, self.objective_count = plan.variables.domain, len(plan.goals.objectives)
        self.widths = [width or 1 for width in plan.widths]
        self.designs = np.empty((0, self.domain.dimension))  # at which the model has run
        self.incumbent = self.domain.initial_point
        self._explicit = plan.build_explicit_constraints(self.widths)
        self._explicit_equalities = self.equalities[self._explicit.rows if self._explicit else []]

    @abstractmethod
    def predict_goals(self, designs: Matrix) -> tuple[Matrix, Matrix]:
        """Return the mean and standard deviation (n, m) of a normal approximation to the goals."""

    @property
    def equalities(self) -> Array:
        is_equality = np.array([c.is_equality for c in self.plan.goals.constraints], dtype=bool)
        return is_equality.repeat(self.widths[self.objective_count :])

    @property
    def is_modelled(self) -> Array:
        """Mask of the constraint rows that depend on the model's outputs."""
        explicit = self.plan.build_explicit_constraints(self.widths)
        return ~explicit.rows if explicit else np.ones_like(self.equalities)

    def create_problem(self, function: BatchFunction) -> OptimizationProblem:
        problem = build_problem(self.spec, self.plan, function, self.widths, INEXPENSIVE)
        problem = replace(problem, budget=np.inf, scheme="central", step=None, min_precision=0.0)
        problem.set_precision(_EMULATOR_PRECISION, is_final=True)
        return problem

    def project_points(self, u: Matrix) -> tuple[Matrix, Array]:
        """Project points of the unit cube onto the explicit constraints; mask the successes."""
        if (explicit := self._explicit) is None:
            return u, np.ones(len(u), dtype=bool)
        with np.errstate(all="ignore"):
            return repair_points(
                u,
                lambda points: explicit.function(self.domain.from_unit(points)),
                self._explicit_equalities,
                self.domain.is_free,
            )

    def map_to_feasible_designs(self, u: Matrix) -> Matrix:
        """Map each point to a design that satisfies the explicit constraints."""
        u, is_feasible = self.project_points(u)
        if not is_feasible.any():
            raise RunError(
                f"no feasible point was found: none of {len(u):,} designs satisfies the "
                "constraints on the inputs alone. Check that they are consistent"
            )
        u[~is_feasible] = np.resize(u[is_feasible], u[~is_feasible].shape)
        return self.domain.from_unit(u)

    def generate_candidates(self, count: int, parents: Matrix) -> Matrix:
        """Return points of the unit cube: half uniform, and half near the designs `parents`."""
        shape = count // 2, self.domain.dimension
        uniform = self.rng.random((2, *shape))
        nearby = self.domain.to_unit(parents[self.rng.integers(len(parents), size=shape[0])])
        distances = 10 ** self.rng.uniform(*_PERTURBATION_RANGE, (shape[0], 1))
        nearby += distances * self.rng.standard_normal(shape)
        is_redrawn = self.rng.random(shape) < 0.5 / shape[1]
        nearby = np.where(is_redrawn, uniform[1], np.clip(nearby, 0, 1))
        u, is_feasible = self.project_points(np.vstack([uniform[0], nearby]))
        return np.vstack([u[is_feasible], self.domain.to_unit(parents[:1])])

    def update_incumbent(self, function: BatchFunction, starts: Matrix, values: Matrix) -> Matrix:
        """Search locally from the incumbent, and from two of `starts` that are distant from it.

        Return the best objective, shape (1, 1), or (0, 1) if no design is feasible.
        """
        problem = self.create_problem(function)
        problem.constraint_scales = self.spreads[self.objective_count :]
        offsets = self.domain.to_unit(starts) - self.domain.to_unit(self.incumbent)
        ranked = problem.rank_points(values)
        is_distinct = np.abs(offsets) > np.where(self.domain.is_integer, 0, _MIN_START_DISTANCE)
        distant = ranked[is_distinct.any(axis=1)[ranked]]
        # An infeasible design with a better objective may lie next to a better local optimum.
        best_value: float = values[ranked[0], 0]
        is_better: Array = values[distant, 0] < best_value
        candidates: Array = distant[is_better]
        better = self.rng.permutation(candidates)
        for start in (self.incumbent, *starts[distant[:1]], *starts[better[:1]]):
            with (
                problem.restrict_budget(_LOCAL_SEARCH_STEPS * (start.size + 1)),
                np.errstate(all="ignore"),
            ):
                minimize_local(problem, start, is_thorough=False)
        problem.evaluate_point(starts[ranked[0]])
        assert problem.best is not None
        self.incumbent, best = problem.best.x, problem.best.values
        return best[None, :1][: int(not problem.is_infeasible(best))]

    def select_feasible_rows(self, mean: Matrix, std: Matrix) -> Array:
        """Mask the rows whose constraints hold to within their error."""
        constraints, errors = mean[:, self.objective_count :], std[:, self.objective_count :]
        excess = np.where(self.equalities, np.abs(constraints), constraints) - errors
        return (excess <= _EMULATOR_PRECISION * self.spreads[self.objective_count :]).all(
            axis=1
        ) & (np.isfinite(mean).all(axis=1))

    def update_spreads(self, values: Matrix) -> None:
        """Record each goal's interquartile range between the designs of `values`."""
        defined = values[np.isfinite(values).all(axis=1)]
        quartiles = np.quantile(defined, [0.25, 0.75], axis=0) if len(defined) else np.zeros((2, 1))
        spreads = np.broadcast_to(quartiles[1] - quartiles[0], values.shape[1])
        self.spreads = np.where(spreads > 0, spreads, 1.0)
        if self._explicit is not None:  # Repaired designs show no variation in these constraints.
            u = self.rng.random((_SPREAD_POINT_COUNT, self.domain.dimension))
            with np.errstate(all="ignore"):
                stds = np.nan_to_num(self._explicit.function(self.domain.from_unit(u))).std(axis=0)
            self.spreads[self.objective_count :][~self.is_modelled] = np.where(stds > 0, stds, 1.0)

    def create_acquisition(self, attained: Matrix) -> Callable[[Matrix, Matrix], Vector]:
        """Return the log acquisition of predicted goals, given feasible objectives `attained`."""
        count, equalities = self.objective_count, self.equalities
        region = NondominatedRegion.from_points(attained) if len(attained) else None
        is_modelled = self.is_modelled

        def evaluate_acquisition(mean: Matrix, std: Matrix) -> Vector:
            std = np.maximum(std, _MIN_RELATIVE_STD * self.spreads)
            with np.errstate(all="ignore"):
                z = mean[:, count:] / std[:, count:]
                log_feasibility = scipy.special.log_ndtr(np.where(equalities, -np.abs(z), -z))
                score = log_feasibility[:, is_modelled].sum(axis=1)
                if region is not None:
                    score += region.compute_log_improvement(mean[:, :count], std[:, :count])
            return np.nan_to_num(score, nan=-1e300, neginf=-1e300)

        return evaluate_acquisition
