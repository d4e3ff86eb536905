"""The solution in the spec's names, units and signs."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from numeth_cli.algorithms.optimization.minimize import OptimizationSolution
from numeth_cli.algorithms.optimization.problem import OptimizationProblem, TerminationReason
from numeth_cli.algorithms.optimization.stochastic.statistics import MarginTail
from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.arrays import Array, Matrix, Vector
from numeth_cli.studies.opt_minimize.plan import MinimizePlan
from numeth_cli.studies.opt_minimize.responses import DeterministicResponses, stack_columns
from numeth_cli.studies.opt_minimize.uncertain.sampling import SampledResponses
from numeth_cli.studies.opt_minimize.verification import Verification

if TYPE_CHECKING:
    from numeth_cli.studies.common.emulation.emulator import Emulator

# Without derivatives, a constraint is active within this fraction of its scale.
_ACTIVE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class ConstraintState:
    """`multiplier` is the improvement of the objective per unit relaxation of the limit."""

    name: str
    value: float
    relation: str
    limit: float
    violation: float
    active: bool
    multiplier: float | None


@dataclass(frozen=True)
class MinimizeResult:
    plan: MinimizePlan
    problem: OptimizationProblem
    solution: OptimizationSolution
    responses: DeterministicResponses | SampledResponses
    widths: list[int]
    formula_evaluations: int
    verification: Verification | None = None
    is_expansion_valid: bool = True
    emulator: Emulator | None = None
    front_checks: list[Verification] | None = None  # Of each design, if the model has errors.

    @property
    def x(self) -> Vector:
        return self.solution.optimum.x

    @property
    def termination(self) -> TerminationReason:
        return self.solution.optimum.termination

    @property
    def is_defined(self) -> bool:
        return not np.isnan(self.solution.optimum.values).any()

    @cached_property
    def row_names(self) -> list[str]:
        return [
            goal.name if width == 1 else f"{goal.name} [{i}]"
            for goal, width in zip(self.plan.goals, self.widths, strict=True)
            for i in range(width)
        ]

    def extract_objectives(self, values: Array) -> Array:
        signs = [objective.sign for objective in self.plan.goals.objectives]
        return values[..., : len(signs)] * signs + 0.0

    def compute_max_violation(self, values: Array) -> Array:
        """The largest violation of any constraint, each in its own units."""
        return self._compute_violations(values).max(axis=-1, initial=0)

    @cached_property
    def objectives(self) -> list[float]:
        """At the optimum; under uncertainty from the validation sample, without selection bias."""
        if self.verification is not None:
            return [estimate.value for estimate in self.verification.objectives]
        return self.extract_objectives(self.solution.optimum.values).tolist()

    @cached_property
    def objective_std_error(self) -> float:
        """The objective's standard error combined with each constraint's times its multiplier."""
        if self.verification is None:
            return 0.0
        # The design depends on the search's sample, which may be smaller than the validation's.
        responses, ratio = self.responses, 1.0
        if isinstance(responses, SampledResponses):
            ratio = 2 if responses.expansion else self.verification.samples / len(responses.draws)
        variance = self.verification.objectives[0].std_error ** 2
        for state, checked in zip(self.constraints, self.verification.constraints, strict=True):
            for side in (checked.left, checked.right) if state.multiplier else ():
                sampling_error = (side.error_sources or {}).get(ErrorSource.SAMPLING, 0.0)
                side_variance = side.std_error**2 + (ratio - 1) * sampling_error**2
                variance += (state.multiplier or 0.0) ** 2 * side_variance
        error = float(np.sqrt(variance))
        lacks_multiplier = any(c.active and c.multiplier is None for c in self.constraints)
        return np.nan if lacks_multiplier and not error else error

    @cached_property
    def evaluated_points(self) -> tuple[Matrix, Matrix]:
        """All designs (n, d) and values (n, m) in evaluation order, if all points are cached."""
        cache = self.problem.cache
        return np.array([np.frombuffer(key) for key in cache]), np.array(list(cache.values()))

    @cached_property
    def outputs(self) -> dict[str, Array]:
        if isinstance(self.responses, SampledResponses) or not self.is_defined:
            return {}
        return self.responses.evaluate_outputs(self.x)

    @cached_property
    def constraints(self) -> list[ConstraintState]:
        goals, problem, kkt = self.plan.goals, self.problem, self.solution.kkt
        if not goals.constraints or not self.is_defined:
            return []
        values, objective_count = self.solution.optimum.values, problem.objective_count
        active = problem.equalities | (
            values[objective_count:] >= -_ACTIVE_TOLERANCE * problem.constraint_scales
        )
        multipliers: list[float | None] = [None] * active.size
        if kkt is not None:
            active, multipliers = kkt.active, kkt.multipliers.tolist()
            for k, tail in self.tails.items():
                multipliers[k] = float(kkt.multipliers[k] * tail.sparsity)
        left, right = self._evaluate_constraint_sides()
        relations = np.repeat(
            [c.relation for c in goals.constraints], self.widths[objective_count:]
        )
        columns = zip(
            self.row_names[objective_count:],
            left.tolist(),
            relations.tolist(),
            right.tolist(),
            self._compute_violations(values).tolist(),
            active.tolist(),
            multipliers,
            strict=True,
        )
        return [ConstraintState(*column) for column in columns]

    @cached_property
    def active_bounds(self) -> dict[str, dict[str, Any]]:
        """The numeric variables that have ended on a bound."""
        variables, domain, kkt = self.plan.variables, self.problem.domain, self.solution.kkt
        multipliers = np.full(self.x.size, np.nan)
        if kkt is not None:
            multipliers[domain.is_free] = np.abs(kkt.bound_multipliers)
            multipliers /= variables.differentiate_transform(self.x[None])[0]
        at_low, at_high = self.x <= domain.low, self.x >= domain.high
        return {
            variables.space.names[j]: {
                "side": "low" if at_low[j] else "high",
                "multiplier": multipliers[j],
            }
            for j in np.flatnonzero((at_low | at_high) & ~domain.is_categorical)
        }

    @property
    def is_vertex(self) -> bool:
        """Whether as many limits are active as there are variables."""
        active_count = sum(state.active for state in self.constraints) + len(self.active_bounds)
        return active_count >= self.x.size

    def _evaluate_constraint_sides(self) -> tuple[Vector, Vector]:
        if self.verification is not None:
            sides = np.array([(c.left.value, c.right.value) for c in self.verification.constraints])
            return sides[:, 0], sides[:, 1]
        scope = self.plan.variables.to_batch(self.x[None]) | self.outputs
        pairs = [
            np.broadcast_arrays(c.left(scope), c.right(scope)) for c in self.plan.goals.constraints
        ]
        left, right = (stack_columns(side, 1)[0] for side in zip(*pairs, strict=True))
        return left, right

    @cached_property
    def tails(self) -> dict[int, MarginTail]:
        """The margin of each chance constraint at the final design, by constraint index."""
        responses, problem = self.responses, self.problem
        if not isinstance(responses, SampledResponses) or not self.is_defined:
            return {}
        limits = responses.goal_statistics.chance_constraints
        if not limits or (scope := responses.evaluate_scope(self.x)) is None:
            return {}
        return {
            row - problem.objective_count: limit.sample_tail(
                scope, len(responses.draws), responses.weights
            )
            for row, limit in limits.items()
        }

    def _compute_violations(self, values: Array) -> Array:
        """Each violation in its own units: a chance constraint's is a probability."""
        violations = self.problem.compute_violations(values)
        for k, tail in self.tails.items():
            violations[..., k] = tail.compute_excess_probability(violations[..., k])
        return violations
