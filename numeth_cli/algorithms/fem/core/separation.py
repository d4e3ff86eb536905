"""Affine decomposition of a coefficient as Σ θ_q(μ, t) g_q(x)."""

from dataclasses import dataclass

from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.formula import Call, Formula, Node, Number

_MAX_PRODUCT_COUNT = 24
_ZERO, _ONE = Number(0.0), Number(1.0)
_Pairs = list[tuple[Node, Node]]


@dataclass(frozen=True)
class SeparableProduct:
    scalar: Formula
    spatial: Formula


def decompose_separable(formula: Formula, varying: frozenset[str]) -> list[SeparableProduct] | None:
    """Return the products θ_q(varying) g_q(x), or None if `formula` is not separable."""
    pairs = _split_node(formula.tree, varying)
    if pairs is None:
        return None
    scalars: dict[Node, Node] = {}
    for scalar, spatial in pairs:
        scalars[spatial] = Call("+", (scalars[spatial], scalar)) if spatial in scalars else scalar
    return [
        SeparableProduct(Formula.from_tree(scalar), Formula.from_tree(spatial))
        for spatial, scalar in scalars.items()
    ]


def _split_node(node: Node, varying: frozenset[str]) -> _Pairs | None:
    names = Formula("", node).names
    if names.isdisjoint(AXES):
        return [(node, _ONE)]
    if names.isdisjoint(varying):
        return [(_ONE, node)]
    assert isinstance(node, Call)
    if node.function == "where":
        condition, true_branch, false_branch = node.arguments
        if not Formula("", condition).names.isdisjoint(varying):
            return None
        if_true = _build_product(true_branch, Call("where", (condition, _ONE, _ZERO)))
        if_false = _build_product(false_branch, Call("where", (condition, _ZERO, _ONE)))
        return _split_node(Call("+", (if_true, if_false)), varying)
    parts = [pairs for argument in node.arguments if (pairs := _split_node(argument, varying))]
    if len(parts) < len(node.arguments):
        return None
    match node.function, parts:
        case "neg", [operand]:
            result = _invert_signs(operand)
        case "+", [left, right]:
            result = left + right
        case "-", [left, right]:
            result = left + _invert_signs(right)
        case "*", [left, right]:
            result = [
                (_build_product(a, b), _build_product(f, g)) for a, f in left for b, g in right
            ]
        case "/", [left, [(b, g)]]:
            result = [(_build_quotient(a, b), _build_quotient(f, g)) for a, f in left]
        case _:
            return None
    return result if len(result) <= _MAX_PRODUCT_COUNT else None


def _invert_signs(pairs: _Pairs) -> _Pairs:
    return [(Call("neg", (scalar,)), spatial) for scalar, spatial in pairs]


def _build_product(a: Node, b: Node) -> Node:
    return b if a == _ONE else a if b == _ONE else Call("*", (a, b))


def _build_quotient(a: Node, b: Node) -> Node:
    return a if b == _ONE else Call("/", (a, b))
