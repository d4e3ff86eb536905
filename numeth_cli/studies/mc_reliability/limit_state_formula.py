"""A failure condition as a continuous margin, which is zero or less exactly where it holds.

A comparison becomes the difference of its sides, `or` a minimum and `and` a maximum. The methods
descend the margin, so several comparisons are first put on one scale: otherwise a deflection in
metres would mask a stress in pascals.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from numeth_cli.algorithms.reliability.systems import MarginFunction
from numeth_cli.arrays import Vector
from numeth_cli.errors import RunError
from numeth_cli.formula import Call, Formula, Node, Text
from numeth_cli.formula.tree import COMPARISONS, iter_nodes

_NEGATED_OPERATORS = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_MIN_MARGIN, _MAX_MARGIN = 1e-150, 1e150
_BOOLEAN_MARGIN = 100.0  # In standard deviations of the other comparisons.
_MAX_MODES = 15
MAX_CUT_SET_COUNT = 256


@dataclass
class _ComparisonMargin:
    left: Formula
    operator: str
    right: Formula
    scale: float | None = None

    def __call__(self, values: Mapping[str, Any], n: int) -> Vector:
        with np.errstate(invalid="ignore", over="ignore"):
            difference = np.subtract(self.left(values), self.right(values), dtype=float)
        if self.operator in ("==", "!="):
            difference = abs(difference)
        difference = np.clip(np.broadcast_to(difference, n), -_MAX_MARGIN, _MAX_MARGIN)
        margin = difference if self.operator in ("<", "<=", "==") else -difference
        if self.scale is None:
            self.scale = _estimate_robust_scale(margin)
        if self.operator in ("<", ">", "!="):
            margin = np.where(margin == 0, _MIN_MARGIN * self.scale, margin)
        return margin / self.scale


@dataclass(frozen=True)
class _BooleanMargin:
    """A condition with no continuous margin, such as a test of a categorical input."""

    formula: Formula
    negated: bool

    def __call__(self, values: Mapping[str, Any], n: int) -> Vector:
        holds = np.broadcast_to(self.formula(values), n).astype(bool) != self.negated
        return np.where(holds, -_BOOLEAN_MARGIN, _BOOLEAN_MARGIN)


@dataclass(frozen=True)
class _SystemMargin:
    parts: tuple[ValueMargin, ...]
    series: bool

    def __call__(self, values: Mapping[str, Any], n: int) -> Vector:
        margins = np.array([part(values, n) for part in self.parts])
        return margins.min(axis=0) if self.series else margins.max(axis=0)


ValueMargin = _ComparisonMargin | _BooleanMargin | _SystemMargin


class FailureMargin:
    """If `is_compound`, the first values that it is given fix the scale of each comparison."""

    def __init__(self, condition: Formula, categorical_names: frozenset[str]) -> None:
        self._categorical_names = categorical_names
        self._comparisons: dict[tuple[str, str, str], _ComparisonMargin] = {}
        comparisons = [node for node in iter_nodes(condition.tree) if _is_comparison(node)]
        self.is_compound = len(comparisons) > 1
        self.root = self._build_margin(condition.tree, negated=False)
        modes = _split_failure_modes(self.root)
        self.modes = modes if 1 < len(modes) <= _MAX_MODES else ()

    def get_cut_sets(self, *, complement: bool) -> list[list[MarginFunction]]:
        """Return the minimal cut sets of the condition, or of its complement."""

        def invert_margin(margin: MarginFunction) -> MarginFunction:
            return lambda values, n: -margin(values, n)

        return [
            [invert_margin(margin) if complement else margin for margin in cut_set.values()]
            for cut_set in _expand_cut_sets(self.root, complement=complement)
        ]

    def _build_margin(self, node: Node, *, negated: bool) -> ValueMargin:
        if isinstance(node, Call) and node.function == "not":
            return self._build_margin(node.arguments[0], negated=not negated)
        if isinstance(node, Call) and node.function in ("and", "or"):
            parts = tuple(self._build_margin(part, negated=negated) for part in node.arguments)
            return _SystemMargin(parts, series=(node.function == "or") != negated)
        if isinstance(node, Call) and _is_comparison(node) and not self._has_labels(node):
            left, right = map(Formula.from_tree, node.arguments)
            operator = _NEGATED_OPERATORS[node.function] if negated else node.function
            comparison = _ComparisonMargin(left, operator, right, None if self.is_compound else 1.0)
            return self._comparisons.setdefault((left.text, operator, right.text), comparison)
        return _BooleanMargin(Formula.from_tree(node), negated)

    def _has_labels(self, comparison: Call) -> bool:
        return any(
            isinstance(side, Text) or getattr(side, "name", None) in self._categorical_names
            for side in comparison.arguments
        )


def _split_failure_modes(margin: ValueMargin) -> tuple[ValueMargin, ...]:
    """Return the components of a series system, or the margin itself."""
    if isinstance(margin, _SystemMargin) and margin.series:
        return tuple(mode for part in margin.parts for mode in _split_failure_modes(part))
    return (margin,)


def _expand_cut_sets(margin: ValueMargin, *, complement: bool) -> list[dict[int, ValueMargin]]:
    """Return the disjunctive normal form, each conjunction as its components by `id`."""
    if not isinstance(margin, _SystemMargin):
        return [{id(margin): margin}]
    parts = [_expand_cut_sets(part, complement=complement) for part in margin.parts]
    is_union = margin.series != complement
    if (sum if is_union else prod)(map(len, parts)) > MAX_CUT_SET_COUNT:
        raise RunError(f"`failure` has more than {MAX_CUT_SET_COUNT} cut sets; use method: auto")
    if is_union:
        cut_sets = [cut_set for part in parts for cut_set in part]
    else:
        cut_sets = [
            {key: component for cut_set in choice for key, component in cut_set.items()}
            for choice in product(*parts)
        ]
    minimal: list[dict[int, ValueMargin]] = []
    for cut_set in sorted(cut_sets, key=len):
        if not any(other.keys() <= cut_set.keys() for other in minimal):
            minimal.append(cut_set)
    return minimal


def _is_comparison(node: Node) -> bool:
    return isinstance(node, Call) and node.function in COMPARISONS


def _estimate_robust_scale(margin: Vector) -> float:
    """Return a quantile estimate of the standard deviation, or else any positive scale."""
    defined = margin[~np.isnan(margin)]
    if not defined.size:
        return 1.0
    low, high = np.quantile(defined, [0.16, 0.84])
    return float((high - low) / 2 or np.ptp(defined) or abs(defined[0]) or 1.0)
