"""Analysis of event formulas such as `stress > 400 or gap < 0`."""

from numeth_cli.formula import Call, Formula, Node, Number


def build_margin_formula(condition: Formula) -> Formula:
    """Return a signed margin that is positive where `condition` holds."""
    return Formula.from_tree(_build_margin_node(condition.tree))


def _build_margin_node(node: Node) -> Node:
    match node:
        case Call(">" | ">=", (left, right)) | Call("<" | "<=", (right, left)):
            return Call("-", (left, right))
        case Call("and" | "or" as operator, parts):
            function = "min" if operator == "and" else "max"
            return Call(function, tuple(map(_build_margin_node, parts)))
        case Call("not", (part,)):
            return Call("neg", (_build_margin_node(part),))
    return Call("where", (node, Number(1.0), Number(-1.0)))


def get_computed_operands(condition: Formula) -> list[Formula]:
    """Return the operands of a single comparison that could be NaN and so make it false.

    Compound conditions are skipped, because one clause may guard another.
    """
    operands = condition.split_comparison()
    sides = (operands[0], operands[2]) if operands else ()
    return [side for side in sides if isinstance(side.tree, Call)]
