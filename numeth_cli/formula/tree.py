"""The nodes of a parsed formula."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

IDENTIFIER = r"[^\W\d]\w*"


class FormulaError(ValueError):
    """A syntax, name or shape error in a formula."""


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Text:
    """A quoted label, to compare an input with."""

    value: str


@dataclass(frozen=True)
class Name:
    name: str
    quoted: bool = field(default=False, compare=False)  # Whether it was typed in backticks.


@dataclass(frozen=True)
class Index:
    """`x[3]`, or `x[1:]` with the slice's start, stop and step in `selector`."""

    name: str
    selector: int | tuple[int | None, int | None, int | None]

    @property
    def subscript(self) -> int | slice:
        return self.selector if isinstance(self.selector, int) else slice(*self.selector)


@dataclass(frozen=True)
class Call:
    """A function by its name, or an operator: + - * / ^ neg < <= > >= == != and or not."""

    function: str
    arguments: tuple[Node, ...]


type Node = Number | Text | Name | Index | Call
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
PRECEDENCE = {"or": 1, "and": 2, "not": 3, "+": 5, "-": 5, "*": 6, "/": 6, "neg": 7, "^": 8}
PRECEDENCE |= dict.fromkeys(COMPARISONS, 4)


def iter_nodes(node: Node) -> Iterator[Node]:
    """Every node, parents first, from left to right."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        if isinstance(node, Call):
            stack.extend(reversed(node.arguments))


def transform_tree(node: Node, replacement: Callable[[Node], Node | None]) -> Node:
    """The tree with each outermost node replaced for which `replacement` returns one."""
    if (replaced := replacement(node)) is not None:
        return replaced
    if isinstance(node, Call):
        return Call(node.function, tuple([transform_tree(a, replacement) for a in node.arguments]))
    return node


def quote_name(name: str) -> str:
    """Return `name` as a formula spells it: in backticks unless it is an identifier."""
    is_plain = re.fullmatch(IDENTIFIER, name) and name not in ("and", "or", "not")
    return name if is_plain else f"`{name}`"


def to_text(node: Node, parent_precedence: float = 0) -> str:
    """Text that parses back to the same formula."""
    match node:
        case Number(value):
            text = repr(float(value)).removesuffix(".0")
            return f"({text})" if value < 0 and parent_precedence else text
        case Text(label):
            return f'"{label}"' if "'" in label else f"'{label}'"
        case Name(name, quoted):
            return quote_name(name) if quoted else name
        case Index(name, int(index)):
            return f"{quote_name(name)}[{index}]"
        case Index(name, tuple(parts)):
            subscript = ":".join("" if part is None else str(part) for part in parts)
            return f"{quote_name(name)}[{subscript.removesuffix(':')}]"
    assert isinstance(node, Call)
    function, arguments = node.function, node.arguments
    if function not in PRECEDENCE:
        return f"{function}({', '.join([to_text(argument) for argument in arguments])})"
    precedence = PRECEDENCE[function]
    if len(arguments) == 1:
        text = ("-" if function == "neg" else "not ") + to_text(arguments[0], precedence)
    else:
        left = to_text(
            arguments[0], precedence + 0.5 * (function == "^" or function in COMPARISONS)
        )
        right = to_text(arguments[1], precedence + 0.5 * (function != "^"))
        text = f"{left}{function}{right}" if precedence > 5 else f"{left} {function} {right}"
    return f"({text})" if precedence < parent_precedence else text
