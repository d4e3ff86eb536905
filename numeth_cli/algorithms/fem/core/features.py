"""Spatially varying factors of a coefficient, and their discontinuities."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.arrays import Array, Vector
from numeth_cli.formula import Call, Formula, Node, Number
from numeth_cli.formula.intervals import Interval, compute_enclosure
from numeth_cli.formula.tree import COMPARISONS, iter_nodes

_STEP_FUNCTIONS = (*COMPARISONS, "sign", "floor", "ceil", "round")
_SINGULAR_FUNCTIONS = (
    "/", "log", "log2", "log10", "log1p", "tan", "atanh", "atan2", "gamma", "lgamma",
)  # fmt: skip
_MAX_POLYNOMIAL_EXPONENT = 4
_SEARCH_FRACTIONS = np.linspace(0, 1, 513)
_SEARCH_LEVELS = 5  # locates a jump to 512⁻⁵ ≈ 3e-14 of the range
_MAX_JUMP_COUNT = 2000
_ZERO, _ONE = Number(0.0), Number(1.0)


@dataclass(frozen=True)
class Feature:
    """A function of position, independent of u, that quadrature has to resolve."""

    formula: Formula
    steps: tuple[Formula, ...]  # piecewise constant; the feature jumps only where one of them does

    @classmethod
    def from_tree(cls, tree: Node) -> Feature:
        steps: dict[Node, None] = {}
        for node in iter_nodes(tree):
            if isinstance(node, Call) and _is_spatial(node):
                if node.function in _STEP_FUNCTIONS:
                    steps[node] = None
                elif node.function == "mod":
                    steps[Call("floor", (Call("/", node.arguments),))] = None
        return cls(Formula.from_tree(tree), tuple(map(Formula.from_tree, steps)))

    @cached_property
    def may_have_pole(self) -> bool:
        """If false, an infinite enclosure is an overflow that subdivision will remove."""
        return any(
            isinstance(node, Call)
            and _is_spatial(node.arguments[-1] if node.function == "/" else node)
            and (node.function in _SINGULAR_FUNCTIONS or _is_general_power(node))
            for node in iter_nodes(self.formula.tree)
        )

    def detect_jumps(self, values: VariableValues, ranges: Mapping[str, Interval]) -> Array:
        """Return whether the feature may be discontinuous in each box."""
        has_jump = np.zeros((), dtype=bool)
        for step in self.steps:
            has_jump = has_jump | np.not_equal(*compute_enclosure(step, values, ranges))
        return has_jump

    def locate_jumps(self, axis: str, low: float, high: float, values: VariableValues) -> Vector:
        """Return the sorted positions in [low, high] of the steps that depend on `axis` alone."""
        positions = [np.empty(0)]
        for step in (step for step in self.steps if step.names.intersection(AXES) == {axis}):
            starts, ends = np.array([low]), np.array([high])
            for _ in range(_SEARCH_LEVELS):
                if not 0 < starts.size <= _MAX_JUMP_COUNT:
                    break
                nodes = starts[:, None] + (ends - starts)[:, None] * _SEARCH_FRACTIONS
                nodes[:, -1] = ends
                starts, ends = nodes[:, :-1], nodes[:, 1:]
                has_jump = np.not_equal(*compute_enclosure(step, values, {axis: (starts, ends)}))
                starts, ends = starts[has_jump], ends[has_jump]
            else:
                positions.append((starts + ends) / 2)
        return np.unique(np.concatenate(positions))


def extract_features(formulas: Iterable[Formula]) -> list[Feature]:
    """Return the distinct features. Low-order polynomials need no subdivision, and have none."""
    return list(dict.fromkeys(f for formula in formulas for f in _extract_cached(formula)))


@lru_cache(maxsize=256)
def _extract_cached(formula: Formula) -> list[Feature]:
    trees = _extract_spatial_parts(formula.tree)
    return [Feature.from_tree(tree) for tree in trees if not _is_polynomial(tree)]


def _is_spatial(node: Node) -> bool:
    return not Formula("", node).names.isdisjoint(AXES)


def has_random_field(tree: Node) -> bool:
    return any(map(_is_random_field, iter_nodes(tree)))


def _is_random_field(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "field_at"


def _extract_spatial_parts(node: Node) -> list[Node]:
    """Omit u, random fields and uniform factors, so that solves share one subdivision."""
    if not _is_spatial(node) or _is_random_field(node):
        return []
    if not isinstance(node, Call):
        return [node]
    parts = [_extract_spatial_parts(argument) for argument in node.arguments]
    if node.function == "*":
        left, right = parts
        return [Call("*", (a, b)) for a in left for b in right] or left or right
    if "u" not in Formula("", node).names and not has_random_field(node):
        return [node]
    condition = node.arguments[0]
    if node.function == "where" and parts[0] == [condition]:
        return [
            *(Call("where", (condition, part, _ZERO)) for part in parts[1] or [_ONE]),
            *(Call("where", (condition, _ZERO, part)) for part in parts[2] or [_ONE]),
        ]
    return [part for argument_parts in parts for part in argument_parts]


def _is_general_power(node: Call) -> bool:
    exponent = node.arguments[-1]
    return node.function == "^" and not (isinstance(exponent, Number) and exponent.value >= 0)


def _is_polynomial(node: Node) -> bool:
    if not isinstance(node, Call) or not _is_spatial(node):
        return True
    match node.function, node.arguments:
        case "+" | "-" | "*" | "neg", arguments:
            return all(map(_is_polynomial, arguments))
        case "/", (numerator, denominator):
            return _is_polynomial(numerator) and not _is_spatial(denominator)
        case "^", (base, Number(exponent)):
            return exponent in range(_MAX_POLYNOMIAL_EXPONENT + 1) and _is_polynomial(base)
    return False
