"""Static name and shape checks of a formula, before any evaluation."""

from collections.abc import Mapping

from numeth_cli.errors import suggest_choices
from numeth_cli.formula.operations import CURVE_FUNCTIONS, REDUCTIONS
from numeth_cli.formula.tape import CONSTANTS
from numeth_cli.formula.tree import (
    Call,
    FormulaError,
    Index,
    Name,
    Node,
    Number,
    Text,
    iter_nodes,
    to_text,
)

# () for a scalar, (size,) for a vector, and None for an output whose size is unknown until it runs.
Shape = tuple[int, ...] | None
UNKNOWN_NAME_HINTS = {"e": "write exp(1) for Euler's number", "np": "write sin(x), not np.sin(x)"}


def infer_shape(tree: Node, shapes: Mapping[str, Shape]) -> Shape:
    names = dict.fromkeys(node.name for node in iter_nodes(tree) if isinstance(node, Name | Index))
    messages = [
        f"unknown name {name!r}; {UNKNOWN_NAME_HINTS.get(name) or suggest_choices(name, shapes)}"
        for name in names
        if name not in shapes and name not in CONSTANTS
    ]
    if messages:
        raise FormulaError(" Also: ".join(messages[:5]))
    return _infer_node_shape(tree, shapes)


def _infer_node_shape(node: Node, shapes: Mapping[str, Shape]) -> Shape:
    if isinstance(node, Text):
        raise FormulaError(f"the label {node.value!r} can only be compared, with == or !=")
    if isinstance(node, Name):
        return shapes.get(node.name, ())
    if isinstance(node, Index):
        return _infer_index_shape(node, shapes.get(node.name, ()))
    if not isinstance(node, Call):
        return ()
    is_equality = node.function in ("==", "!=")
    argument_shapes = [
        _infer_node_shape(a, shapes)
        for a in node.arguments
        if not (is_equality and isinstance(a, Text))
    ]
    if len(node.arguments) == 1 and node.function in REDUCTIONS:
        if argument_shapes[0] == ():
            raise FormulaError(f"{to_text(node)} needs a vector, such as an input with a size")
        return ()
    if node.function == "linspace" and isinstance(count := node.arguments[2], Number):
        if any(argument_shapes):
            raise FormulaError(f"the ends of {to_text(node)} must be scalars, not vectors")
        return (int(count.value),)
    vector_shapes = sorted({shape for shape in argument_shapes if shape})
    if len(vector_shapes) > 1:
        sizes = " and ".join(str(size) for (size,) in vector_shapes)
        raise FormulaError(f"{to_text(node)} combines vectors of different sizes, {sizes}")
    if node.function in CURVE_FUNCTIONS:
        if () in argument_shapes[:2] or any(argument_shapes[2:]):
            expected = "a curve, its axis and one number" if node.arguments[2:] else "two vectors"
            raise FormulaError(f"{to_text(node)} needs {expected}")
        return ()
    return vector_shapes[0] if vector_shapes else None if None in argument_shapes else ()


def _infer_index_shape(node: Index, shape: Shape) -> Shape:
    if shape == ():
        raise FormulaError(f"{node.name} is a scalar and cannot be indexed in {to_text(node)}")
    if shape is None:
        return () if isinstance(node.selector, int) else None
    subscript, size = node.subscript, shape[0]
    if isinstance(subscript, int) and -size <= subscript < size:
        return ()
    if isinstance(subscript, slice) and (length := len(range(size)[subscript])):
        return (length,)
    raise FormulaError(f"{to_text(node)} is outside {node.name}[0] to {node.name}[{size - 1}]")
