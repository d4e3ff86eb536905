"""Extraction of `mean`, `std`, `quantile` and `prob` from the objectives and constraints."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from numeth_cli.algorithms.optimization.stochastic.estimators import (
    MAX_FAILED_FRACTION,
    SampleStatistic,
)
from numeth_cli.algorithms.optimization.stochastic.statistics import MarginTail
from numeth_cli.arrays import Array, Vector
from numeth_cli.errors import SpecError
from numeth_cli.formula import Formula
from numeth_cli.formula.tree import Call, Name, Node, Number, iter_nodes, transform_tree
from numeth_cli.studies.opt_minimize.objectives_constraints import (
    Constraint,
    ObjectivesAndConstraints,
    SpecLocation,
)
from numeth_cli.studies.opt_minimize.spec import STATISTICS

_DEFAULT_EVENT_PROBABILITY = 0.02


@dataclass(frozen=True)
class Statistic(SampleStatistic):
    argument: Formula
    margin_scales: tuple[float, ...] = ()  # Of the comparisons in an event, once they are known.

    @cached_property
    def margin(self) -> Formula:
        """For `prob`: a formula that is positive where the event occurs."""
        scales = iter(self.margin_scales)

        def scale_margin(difference: Node) -> Node:
            return (
                Call("/", (difference, Number(next(scales)))) if self.margin_scales else difference
            )

        return Formula.from_tree(_build_margin(self.argument.tree, scale_margin))

    def with_margin_scales(self, scope: Mapping[str, Any]) -> Statistic:
        """Normalise the margins in `a or b`; unequal scales put a kink at zero."""
        scales = []

        def record_scale(difference: Node) -> Node:
            values = np.ravel(Formula.from_tree(difference)(scope))
            values = values[np.isfinite(values)]
            scales.append(float(values.std() or abs(values[0]) or 1.0) if values.size else 1.0)
            return difference

        if self.kind == "prob":
            _build_margin(self.argument.tree, record_scale)
        return replace(self, margin_scales=tuple(scales)) if len(scales) > 1 else self

    def evaluate_draws(self, scope: Mapping[str, Any], size: int, *, smooth: bool) -> Vector:
        """Return the argument (size,), NaN for failed runs; if `smooth`, an event's margin."""
        if self.kind != "prob":
            return np.broadcast_to(self.argument(scope), size).astype(float)
        margin = np.broadcast_to(self.margin(scope), size).astype(float)
        return margin if smooth else np.where(np.isnan(margin), np.nan, self.argument(scope))


@dataclass(frozen=True)
class ChanceConstraint:
    """`prob(event) <= p`, reformulated as: the (1 - p) quantile of the event's margin is ≤ 0.

    Unlike the empirical probability, the quantile has a nonzero gradient far from the limit.
    """

    margin: Formula
    max_probability: float

    def sample_tail(
        self, scope: Mapping[str, Any], size: int, weights: Vector | None = None
    ) -> MarginTail:
        margin = np.broadcast_to(self.margin(scope), size).astype(float)
        failed = np.isnan(margin)
        # A failed run counts as the largest margin.
        margin[failed] = np.nanmax(margin) if failed.mean() <= MAX_FAILED_FRACTION else np.nan
        return MarginTail(margin, self.max_probability, weights)


@dataclass
class GoalStatistics:
    """The goals with each statistic replaced by a name, which is its text."""

    goals: ObjectivesAndConstraints
    constants: Mapping[str, Any]
    by_name: dict[str, Statistic] = field(default_factory=dict)
    keys: dict[str, SpecLocation] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rows = [self.extract_statistics(goal.standard_form, goal.key) for goal in self.goals]
        self.chance_constraints = self._find_chance_constraints()
        self.min_observed_probability = _DEFAULT_EVENT_PROBABILITY  # Of `unconstrained_events`.

    def calibrate_margin_scales(self, scope: Mapping[str, Any]) -> None:
        """Scale each compound event by its values on the draws of one design."""
        self.by_name = {
            name: statistic.with_margin_scales(scope) for name, statistic in self.by_name.items()
        }
        self.chance_constraints = self._find_chance_constraints()

    def extract_statistics(self, formula: Formula, key: SpecLocation) -> Formula:
        def replace_statistic(node: Node) -> Node | None:
            if not _is_statistic(node):
                return None
            name = Formula.from_tree(node).text
            if name not in self.by_name:
                self.by_name[name], self.keys[name] = self._parse_statistic(node, key), key
            return Name(name)

        return Formula.from_tree(transform_tree(formula.tree, replace_statistic))

    @property
    def min_probability(self) -> float:
        """The smallest probability that a sample must resolve."""
        levels = [m.level for m in self.by_name.values() if m.kind == "quantile"]
        levels += [limit.max_probability for limit in self.chance_constraints.values()]
        levels += [self.min_observed_probability] * bool(self.unconstrained_events)
        return min((min(p, 1 - p) for p in levels), default=0.5)

    @property
    def unconstrained_events(self) -> list[str]:
        """The `prob` terms outside chance constraints, as in an expected cost."""
        rows = [row for i, row in enumerate(self.rows) if i not in self.chance_constraints]
        events = [name for name, statistic in self.by_name.items() if statistic.kind == "prob"]
        return [name for name in events if any(name in row.names for row in rows)]

    def evaluate_search_goals(
        self,
        scope: Mapping[str, Any],
        deterministic_values: Mapping[str, Any],
        size: int,
        weights: Vector | None = None,
    ) -> list[Array]:
        """Return the smoothed goals, from `scope` (all draws) and `deterministic_values`."""
        values, rows = dict(deterministic_values), []
        for i, row in enumerate(self.rows):
            if i in self.chance_constraints:
                tail = self.chance_constraints[i].sample_tail(scope, size, weights)
                rows.append(np.asarray(tail.quantile))
                continue
            for name in row.names & self.by_name.keys() - values.keys():
                statistic = self.by_name[name]
                draws = statistic.evaluate_draws(scope, size, smooth=True)
                values[name] = statistic.estimate_smoothed(draws, weights)
            rows.append(np.asarray(row(values)))
        return rows

    def _parse_statistic(self, node: Node, key: SpecLocation) -> Statistic:
        assert isinstance(node, Call)
        argument = Formula.from_tree(node.arguments[0])
        if any(_is_statistic(inner) for part in node.arguments for inner in iter_nodes(part)):
            raise SpecError(f"{Formula.from_tree(node)} is invalid: statistics cannot nest", key)
        if node.function == "prob" and not argument.is_condition:
            raise SpecError(f"prob needs a condition, as in prob({argument} > 0)", key)
        if node.function != "quantile":
            return Statistic(node.function, np.nan, argument)
        level = self._evaluate_constant(Formula.from_tree(node.arguments[1]))
        if level is None or not 0 < level < 1:
            hint = f"as in quantile({argument}, 0.95)"
            raise SpecError(f"a quantile's level is a constant between 0 and 1, {hint}", key)
        return Statistic("quantile", level, argument)

    def _find_chance_constraints(self) -> dict[int, ChanceConstraint]:
        limits = map(self._parse_chance_constraint, self.goals.constraints)
        rows = enumerate(limits, len(self.goals.objectives))
        return {row: limit for row, limit in rows if limit is not None}

    def _parse_chance_constraint(self, constraint: Constraint) -> ChanceConstraint | None:
        lesser, greater = (
            self.extract_statistics(side, constraint.key) for side in constraint.sides
        )
        for side, other, is_upper_bound in ((lesser, greater, True), (greater, lesser, False)):
            statistic, limit = self.by_name.get(side.text), self._evaluate_constant(other)
            if statistic is None or statistic.kind != "prob" or limit is None:
                continue
            if not 0 < limit < 1:
                raise SpecError(
                    f"no sample can show a probability to be {limit:g}: "
                    "give a limit between 0 and 1, such as 1e-3",
                    constraint.key,
                )
            if is_upper_bound:
                return ChanceConstraint(statistic.margin, limit)
            complement = Formula.from_tree(Call("neg", (statistic.margin.tree,)))
            return ChanceConstraint(complement, 1 - limit)
        return None

    def _evaluate_constant(self, formula: Formula) -> float | None:
        if not formula.names <= self.constants.keys():
            return None
        value = np.asarray(formula(self.constants))
        return float(value) if value.ndim == 0 and value.dtype.kind == "f" else None


def _is_statistic(node: Node) -> bool:
    return isinstance(node, Call) and node.function in STATISTICS


def _build_margin(event: Node, scale_margin: Callable[[Node], Node]) -> Node:
    match event:
        case Call(">" | ">=", (a, b)) | Call("<" | "<=", (b, a)):
            return scale_margin(Call("-", (a, b)))
        case Call("and" | "or" as operator, parts):
            margins = tuple(_build_margin(part, scale_margin) for part in parts)
            return Call("min" if operator == "and" else "max", margins)
        case Call("not", (inner,)):
            return Call("neg", (_build_margin(inner, scale_margin),))
    return scale_margin(Call("-", (event, Number(0.5))))
