"""The `failure` condition on an evaluator, as a function of standard normal points."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from math import isinf

import numpy as np

from numeth_cli.algorithms.probability.data_error import SampledRows
from numeth_cli.algorithms.probability.error_sources import ErrorSource, ErrorTerm
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.reliability.limit_state import LimitState, LimitStateFunction
from numeth_cli.algorithms.reliability.model_error import (
    RESERVED_CALLS,
    FailureRegion,
    estimate_model_error,
)
from numeth_cli.algorithms.reliability.systems import MarginFunction
from numeth_cli.arrays import Array, Batch, Matrix, Vector
from numeth_cli.errors import RunError, SpecError
from numeth_cli.formula import Formula
from numeth_cli.formula.shapes import Shape
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.models.failures import describe_point
from numeth_cli.studies.mc_reliability.limit_state_formula import FailureMargin

_MAX_ANCHOR_COUNT = 500
_SCALING_POINT_COUNT = 16
_INEXPENSIVE_BUDGET, _EXPENSIVE_BUDGET = 2 * 10**7, 10**5
_EXPENSIVE_ERROR_CALLS = 1000
_MAX_FIELD_VALUE_COUNT = 2**23  # in one batch
_ERROR_BUDGET_DIVISOR = 5  # At most this fraction of `max_evaluations` estimates the other errors.


@dataclass(frozen=True)
class FailureModel:
    space: InputSpace
    evaluator: Evaluator
    condition: Formula
    margin: FailureMargin

    @classmethod
    def from_condition(
        cls, space: InputSpace, evaluator: Evaluator, condition: Formula
    ) -> FailureModel:
        if evaluator.output_shapes is not None:
            _check_condition(condition, {**space.shapes, **evaluator.output_shapes})
        labelled_names = {c.input for c in space.coordinates if c.labelled}
        labelled_names |= {name for name, x in space.constants.items() if isinstance(x, str)}
        return cls(space, evaluator, condition, FailureMargin(condition, frozenset(labelled_names)))

    @property
    def max_error_calls(self) -> int:
        """The most evaluations that `estimate_error_terms` makes for one source."""
        if not (self.evaluator.model.error_sources or self.space.datasets):
            return 0
        return RESERVED_CALLS if self.evaluator.is_inexpensive else _EXPENSIVE_ERROR_CALLS

    @property
    def model_columns(self) -> list[int]:
        """The coordinates that reach the model, and not only `derived` or `failure`."""
        names = set(self.evaluator.input_names)
        return [j for j, c in enumerate(self.space.coordinates) if c.input in names]

    def get_method_budget(self) -> int:
        """Return the method's calls, which exclude those reserved for `estimate_error_terms`."""
        if isinf(remaining := self.evaluator.budget.remaining):
            return _INEXPENSIVE_BUDGET if self.evaluator.is_inexpensive else _EXPENSIVE_BUDGET
        return int(remaining - min(self.max_error_calls, remaining // _ERROR_BUDGET_DIVISOR))

    def build_limit_state(
        self, budget: int, on_evaluated: Callable[[int], None] = lambda count: None
    ) -> LimitState:
        parts = (self.margin.root, *self.margin.modes)
        root, *modes = (self.bind_margin(part, on_evaluated) for part in parts)
        return LimitState(root, self.space.dimension, budget, self.evaluator.is_inexpensive, modes)

    def bind_margin(
        self, part: MarginFunction, on_evaluated: Callable[[int], None]
    ) -> LimitStateFunction:
        def evaluate_part(u: Matrix, tolerate: bool) -> Vector:
            chunks = np.array_split(
                u, 1 + len(u) * self.space.field_value_count // _MAX_FIELD_VALUE_COUNT
            )
            values = np.concatenate(
                [self.evaluate_margin(part, c, tolerate=tolerate) for c in chunks]
            )
            on_evaluated(len(u))
            return values

        return evaluate_part

    def scale_comparisons(self, rng: np.random.Generator, max_calls: int) -> int:
        """Put several comparisons on one scale, from a plain sample. Return the sample's size."""
        if not self.margin.is_compound:
            return 0
        u = rng.standard_normal((min(_SCALING_POINT_COUNT, max_calls), self.space.dimension))
        return len(self.evaluate_margin(self.margin.root, u, tolerate=False))

    def estimate_error_terms(
        self, region: FailureRegion, confidence: float, rng: np.random.Generator
    ) -> dict[ErrorSource, ErrorTerm]:
        """Return the errors of `region.probability`, other than that of sampling."""
        terms = {}
        if sources := self.evaluator.model.error_sources:
            # A surrogate can be wrong anywhere, whereas discretization shifts the outputs smoothly.
            terms = estimate_model_error(
                partial(self.evaluate_realizations, rng=rng),
                region,
                self._get_remaining_error_calls(),
                confidence,
                rng,
                is_global=ErrorSource.SURROGATE in sources,
            )
        if term := self.estimate_data_term(region, confidence, rng):
            terms[ErrorSource.DATA] = term
        return terms

    def estimate_data_term(
        self, region: FailureRegion, confidence: float, rng: np.random.Generator
    ) -> ErrorTerm | None:
        if not self.space.datasets:
            return None
        u, weights = region.sample_points(rng)
        is_failure = np.full(len(u), not region.is_complement)
        if region.probability > 0.5 and not region.is_linearized:  # Safety is the rarer event.
            u = rng.standard_normal((self._get_remaining_error_calls(), self.space.dimension))
            weights = np.ones(len(u))
            margins = (
                self.evaluate_margin(self.margin.root, u, tolerate=True) if len(u) else weights
            )
            is_failure = margins <= 0
        derived = self.evaluator.binding.spec.derived.values()
        names = self.condition.names.union(self.evaluator.input_names, *(f.names for f in derived))
        rows = SampledRows.from_points(self.space, self.space.from_normal(u), input_names=names)
        if rows is None:
            return None
        return rows.estimate_probability_term(region.probability, is_failure, confidence, weights)

    def _get_remaining_error_calls(self) -> int:
        return int(min(self.max_error_calls, self.evaluator.budget.remaining))

    def evaluate_margin(self, part: MarginFunction, u: Matrix, *, tolerate: bool) -> Vector:
        """Return `part` of the margin at `u` (n, d), with NaN where a failed run is permitted."""
        batch, outputs = self._evaluate_outputs(u, tolerate=tolerate)
        values = {**batch, **outputs}
        margins = part(values, len(u))
        if tolerate or self.evaluator.skips_failures:
            return np.where(self.find_failed_runs(outputs, len(u)), np.nan, margins)
        if np.isnan(margins).any():
            row = int(np.isnan(margins).argmax())
            location = describe_point({name: array[..., row] for name, array in values.items()})
            raise RunError(f"the condition {self.condition.text} is undefined at {location}")
        return margins

    def evaluate_realizations(
        self, u: Matrix, count: int, rng: np.random.Generator
    ) -> tuple[Vector, dict[ErrorSource, Matrix]]:
        """Return the margin (n,), and `count` new realizations of it for each source of error."""
        batch, outputs = self._evaluate_outputs(u, tolerate=True)
        is_failed = self.find_failed_runs(outputs, len(u))

        def compute_margin(values: Batch) -> Vector:
            return np.where(is_failed, np.nan, self.margin.root({**batch, **values}, len(u)))

        rows = np.flatnonzero(~is_failed)[:_MAX_ANCHOR_COUNT]
        if not rows.size:
            return compute_margin(outputs), {}
        anchors, anchor_outputs = (
            {k: v[..., rows] for k, v in b.items()} for b in (batch, outputs)
        )
        realizations = self.evaluator.draw_realizations(anchors, anchor_outputs, rng, count)
        return compute_margin(outputs), {
            source: np.array([*map(compute_margin, alternatives.iter_outputs(batch, outputs))])
            for source, alternatives in realizations.items()
        }

    def _evaluate_outputs(self, u: Matrix, *, tolerate: bool) -> tuple[Batch, Batch]:
        batch = self.space.to_batch(self.space.from_normal(u))
        is_first_call = not self.evaluator.evaluations
        outputs = self.evaluator(batch, tolerate=tolerate)
        if is_first_call:
            shapes = {name: array.shape[:-1] for name, array in (batch | outputs).items()}
            _check_condition(self.condition, shapes)
        return batch, outputs

    def find_failed_runs(self, outputs: Batch, count: int) -> Array:
        is_failed = np.zeros(count, dtype=bool)
        for name in self.condition.names & outputs.keys():
            is_failed |= np.isnan(outputs[name]).reshape(-1, count).any(axis=0)
        return is_failed


def _check_condition(condition: Formula, shapes: Mapping[str, Shape]) -> None:
    if condition.check_shape(shapes, "failure"):
        raise SpecError("compares a vector: use one element, or its min or max", "failure")
    if not condition.names:
        raise SpecError("names no output or input", "failure")
