"""Objectives and constraints under uncertainty, with common random numbers across designs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from numeth_cli.algorithms.numerics.noise import estimate_relative_noise
from numeth_cli.algorithms.optimization.stochastic.expansion import PolynomialExpansion
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.arrays import Array, Batch, Matrix, Vector
from numeth_cli.errors import SpecError
from numeth_cli.studies.opt_minimize.responses import Model, get_batch_shapes, infer_goal_widths
from numeth_cli.studies.opt_minimize.uncertain.measures import GoalStatistics
from numeth_cli.studies.opt_minimize.variables import DesignVariables

_CHUNK_SIZE = 2**16


@dataclass(frozen=True)
class Scenario:
    """One design with its draws of the uncertain inputs."""

    design: Mapping[str, Array]  # A batch of one.
    space: InputSpace
    x: Matrix

    @cached_property
    def batch(self) -> dict[str, Array]:
        size = len(self.x)
        repeated = {n: np.broadcast_to(v, (*v.shape[:-1], size)) for n, v in self.design.items()}
        return self.space.to_batch(self.x) | repeated


@dataclass
class SampledResponses:
    """`draws` are in the unit cube. With an `expansion`, the model runs only on its points."""

    variables: DesignVariables
    goal_statistics: GoalStatistics
    model: Model
    get_space: Callable[[Mapping[str, Any]], InputSpace]  # The uncertain inputs, given a design.
    draws: Matrix
    expansion: PolynomialExpansion | None
    is_inexpensive: bool
    weights: Vector | None = None  # Of importance-sampled draws, which only an emulator uses.

    # The bias correction of each goal, from validation.
    offsets: Vector | float = field(default=0.0, init=False)
    _draw_cache: dict[int, tuple[InputSpace, Matrix, Matrix]] = field(
        default_factory=dict, init=False
    )
    _output_cache: dict[bytes, Mapping[str, Array]] = field(default_factory=dict, init=False)
    _has_margin_scales: bool = field(default=False, init=False)
    _is_checked: bool = field(default=False, init=False)

    def __call__(self, points: Matrix) -> Matrix:
        values = np.full((len(points), len(self.goal_statistics.rows)), np.nan)
        designs_per_batch = max(1, _CHUNK_SIZE // len(self.run_points))
        if self.weights is not None:
            designs_per_batch = 1  # Each design then gets the same draws of an emulator's noise.
        for offset in range(0, len(points), designs_per_batch):
            scopes = self._iter_scopes(points[offset : offset + designs_per_batch])
            for i, scope in enumerate(scopes, offset):
                if scope is None:
                    continue
                if not self._has_margin_scales:
                    self.goal_statistics.calibrate_margin_scales(scope)
                    self._has_margin_scales = True
                fixed = self.extract_deterministic_values(scope, self.weights)
                rows = self.goal_statistics.evaluate_search_goals(
                    scope, fixed, len(self.draws), self.weights
                )
                values[i] = [row.item() for row in rows]
        return values + self.offsets

    def estimate_model_noise(self) -> float:
        """The relative noise in the model's outputs, from a few runs of one draw near the start."""
        domain = self.variables.domain
        start, free = domain.initial_point, domain.is_free

        def evaluate_outputs(free_values: Matrix) -> Matrix:
            designs = np.tile(start, (len(free_values), 1))
            designs[:, free] = free_values
            batches = [self.build_scenario(x, self.run_points[:1]).batch for x in designs]
            runs = self.run_batches(batches)
            names = [name for name in runs[0] if name in self.goal_statistics.goals.names]
            return np.array([np.concatenate([[], *(r[n].ravel() for n in names)]) for r in runs])

        x, bounds = start[free], (domain.low[free], domain.high[free])
        if not free.any():
            return 0.0
        try:
            value, scale = evaluate_outputs(x[None])[0], domain.typical_scale[free]
            return estimate_relative_noise(evaluate_outputs, x, value, scale, *bounds)
        except SpecError:
            return 0.0  # A probe made a distribution parameter invalid.

    def evaluate_scope(self, x: Vector) -> dict[str, Array] | None:
        """Every input and output on the search's draws, or None if the model failed there."""
        return next(self._iter_scopes(x[None]))

    def build_scenario(self, x: Vector, u: Matrix) -> Scenario:
        space = self.get_space(self.variables.describe_design(x))
        cached = self._draw_cache.get(id(u))
        if cached is None or cached[0] is not space:
            cached = space, space.from_unit(u), u
            if u is self.draws or u is self.run_points:
                self._draw_cache[id(u)] = cached
        return Scenario(self.variables.to_batch(x[None]), *cached[:2])

    def run_batches(self, batches: Sequence[Batch]) -> list[dict[str, Array]]:
        """Run equal-sized batches as one, to use all workers."""
        if len(batches) == 1:
            return [dict(self.model(batches[0]))]
        joined = {name: np.concatenate([b[name] for b in batches], axis=-1) for name in batches[0]}
        parts = {n: np.split(y, len(batches), axis=-1) for n, y in self.model(joined).items()}
        return [{name: part[i] for name, part in parts.items()} for i in range(len(batches))]

    def predict_outputs(self, x: Vector, scenario: Scenario) -> dict[str, Array]:
        """The outputs that the expansion at design x gives on a scenario's draws."""
        assert self.expansion is not None
        fitted = self.build_scenario(x, self.expansion.points)
        if x.tobytes() not in self._output_cache:
            self._output_cache[x.tobytes()] = self.run_batches([fitted.batch])[0]
        cached, names = self._output_cache[x.tobytes()], self.goal_statistics.goals.names
        outputs = {name: y for name, y in cached.items() if name in names}
        return self.expansion.predict(fitted.x, outputs, scenario.x)

    def extract_deterministic_values(
        self, scope: Mapping[str, Array], weights: Vector | None = None
    ) -> dict[str, Array]:
        """Return the values used outside any statistic; raise SpecError if one varies."""
        deterministic_values = {}
        for goal, row in zip(self.goal_statistics.goals, self.goal_statistics.rows, strict=True):
            for name in sorted(row.names & scope.keys()):
                values = scope[name]
                if values.dtype.kind == "f":
                    failed = np.isnan(values).reshape(-1, values.shape[-1]).any(axis=0)
                    values = values[..., ~failed]
                if (values != values[..., :1]).any():
                    if weights is None:
                        raise build_missing_statistic_error(name, goal.key)
                    # An emulator's error makes even a deterministic output vary.
                    values = np.average(values, -1, weights[~failed], keepdims=True)
                deterministic_values[name] = (values if values.size else scope[name])[..., :1]
        return deterministic_values

    @property
    def run_points(self) -> Matrix:
        return self.draws if self.expansion is None else self.expansion.points

    def _iter_scopes(self, points: Matrix) -> Iterator[dict[str, Array] | None]:
        scenarios: dict[bytes, Scenario] = {}
        for x in points:
            try:
                scenarios[x.tobytes()] = self.build_scenario(x, self.run_points)
            except SpecError:
                continue  # A design that makes a parameter invalid, such as a negative std.
        if self.is_inexpensive:
            self._output_cache.clear()
        if uncached_keys := [key for key in scenarios if key not in self._output_cache]:
            runs = self.run_batches([scenarios[key].batch for key in uncached_keys])
            self._output_cache.update(zip(uncached_keys, runs, strict=True))
        for x in points:
            if (outputs := self._output_cache.get(x.tobytes())) is None:
                yield None
                continue
            scope = {**scenarios[x.tobytes()].batch, **outputs}
            if not self._is_checked:  # A Python function's output shapes are unknown until it runs.
                validate_statistics(self.goal_statistics, get_batch_shapes(scope))
                self._is_checked = True
            if self.expansion is None:
                yield scope
            else:
                scenario = self.build_scenario(x, self.draws)
                yield scenario.batch | self.predict_outputs(x, scenario)


def validate_statistics(goal_statistics: GoalStatistics, shapes: Mapping[str, Any]) -> None:
    """Reject unknown names, and vector arguments of statistics."""
    for name, statistic in goal_statistics.by_name.items():
        if statistic.argument.check_shape(shapes, goal_statistics.keys[name]):
            hint = "pick an element, or reduce it with sum, min or max"
            raise SpecError(f"{name} has a vector argument: {hint}", goal_statistics.keys[name])
    extended_shapes = {**shapes, **dict.fromkeys(goal_statistics.by_name, ())}
    widths = infer_goal_widths(goal_statistics.goals, goal_statistics.rows, extended_shapes)
    for goal, width in zip(goal_statistics.goals, widths, strict=True):
        if width not in (None, 1):
            raise SpecError("is a vector: under uncertainty, reduce it with min or max", goal.key)


def build_missing_statistic_error(name: str, key: Sequence[str | int]) -> SpecError:
    hint = f"mean({name}), std({name}), quantile({name}, 0.95) or prob({name} > 0)"
    return SpecError(f"{name} is uncertain, so it needs a statistic around it: {hint}", key)
