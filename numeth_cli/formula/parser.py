"""Precedence-climbing parser from formula text to a syntax tree. It never executes code."""

import re
import unicodedata
from collections.abc import Mapping
from math import isinf
from typing import NamedTuple

from numeth_cli.errors import suggest_choices
from numeth_cli.formula.operations import FUNCTIONS, REDUCTIONS
from numeth_cli.formula.tree import (
    COMPARISONS,
    PRECEDENCE,
    Call,
    FormulaError,
    Index,
    Name,
    Node,
    Number,
    Text,
    to_text,
)

MAX_DEPTH = 100
MAX_LENGTH = 200_000
MAX_ELEMENTS = 1_000_000
MIN_BALANCED_CHAIN_LENGTH = 32  # longer sums and products are rebalanced to limit the depth
TOKEN_PATTERN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d]\w*)"""
    r"""|(?P<quoted>`[^`]+`)|(?P<text>'[^']*'|"[^"]*")|(?P<symbol>\*\*|[<>=!]=|&&|\|\||\S))"""
)
OPERATOR_ALIASES = {"**": "^", "−": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">=", "≠": "!="}
TOKEN_HINTS = {
    "=": "write == to compare",
    "&&": "write and",
    "&": "write and",
    "||": "write or",
    "|": "write or, or abs(...)",
    "!": "write not",
    "`": "enclose a name in a pair of backticks, as in `Temp (C)`",
    "%": "write 0.1 for 10%, and mod(a, b) for a remainder",
    ",": "write decimals with a point, and no thousands separator",
    "if": "write where(condition, a, b)",
    ".": "formulas have no attributes or methods",
}
FUNCTION_ALIASES = {"ln": "log", "pow": "^", "maximum": "max", "minimum": "min", "fabs": "abs"}
FUNCTION_ALIASES |= {f"arc{name[1:]}": name for name in FUNCTIONS if name[:2] in ("as", "ac", "at")}


class Token(NamedTuple):
    kind: str
    text: str
    column: int


def parse_tree(text: str, functions: Mapping[str, int]) -> Node:
    """Parse `text`. `functions` maps extra function names to arities; the caller resolves them."""
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"the formula is longer than {MAX_LENGTH:,} characters; split it")
    if not text.strip():
        raise FormulaError("the formula is empty")
    parser = _Parser(text, functions)
    tree = parser.parse_expression(0)
    parser.require_token("")
    if _compute_depth(tree) > 2 * MAX_DEPTH:
        raise _create_depth_error()
    return tree


def _create_depth_error() -> FormulaError:
    return FormulaError(
        f"the formula is nested over {MAX_DEPTH} levels deep; split it into several"
    )


def _compute_depth(tree: Node) -> int:
    level, depth = [tree], 0
    while level:
        level = [child for node in level if isinstance(node, Call) for child in node.arguments]
        depth += 1
    return depth


def _build_balanced_tree(function: str, nodes: list[Node]) -> Node:
    if len(nodes) == 1:
        return nodes[0]
    half = (len(nodes) + 1) // 2
    left, right = (_build_balanced_tree(function, part) for part in (nodes[:half], nodes[half:]))
    return Call(function, (left, right))


def _build_operator_chain(first: Node, operations: list[tuple[str, Node]]) -> Node:
    """Join operands of equal precedence from the left."""
    operator = operations[0][0]
    if operator in COMPARISONS:  # a < b < c means a < b and b < c
        left_operands = [first, *(node for _, node in operations)]
        comparisons: list[Node] = [
            Call(op, (left_operands[i], node)) for i, (op, node) in enumerate(operations)
        ]
        return _build_balanced_tree("and", comparisons)
    if len(operations) < MIN_BALANCED_CHAIN_LENGTH:
        for operator, node in operations:
            first = Call(operator, (first, node))
        return first
    associative_operator = {"-": "+", "/": "*"}.get(operator, operator)
    inverse = {"-": lambda x: Call("neg", (x,)), "/": lambda x: Call("/", (Number(1.0), x))}
    terms = [inverse[op](node) if op in inverse else node for op, node in operations]
    return _build_balanced_tree(associative_operator, [first, *terms])


def _check_linspace_count(count: Node) -> None:
    if not (
        isinstance(count, Number) and count.value.is_integer() and 2 <= count.value <= MAX_ELEMENTS
    ):
        raise FormulaError(
            f"n in linspace(a, b, n) must be an integer literal from 2 to {MAX_ELEMENTS:,}, "
            f"not {to_text(count)}"
        )


class _Parser:
    def __init__(self, text: str, functions: Mapping[str, int]) -> None:
        self.tokens = []
        for match in TOKEN_PATTERN.finditer(unicodedata.normalize("NFC", text.rstrip())):
            kind = str(match.lastgroup)
            lexeme = OPERATOR_ALIASES.get(match[kind], match[kind])
            self.tokens.append(Token(kind, lexeme, match.start(kind) + 1))
        self.tokens.append(Token("end", "", len(text)))
        self.tokens.reverse()
        self.functions = functions
        self.depth = 0

    @property
    def lookahead(self) -> str:
        return self.tokens[-1].text

    def match_token(self, text: str) -> bool:
        is_match = self.lookahead == text
        if is_match:
            self.tokens.pop()
        return is_match

    def require_token(self, text: str) -> None:
        if not self.match_token(text):
            raise self.create_syntax_error(repr(text) if text else "an operator")

    def create_syntax_error(self, expected: str) -> FormulaError:
        token = self.tokens[-1]
        if token.kind == "end":
            return FormulaError(f"the formula ends where {expected} should follow")
        hint = TOKEN_HINTS.get(token.text, f"expected {expected}")
        if token.text not in TOKEN_HINTS and expected == "an operator" and token.text != ")":
            hint += (
                " (write * to multiply, leave out units, and put names with spaces in backticks)"
            )
        return FormulaError(f"unexpected {token.text!r} at character {token.column}; {hint}")

    def parse_expression(self, min_precedence: int) -> Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise _create_depth_error()
        node = self.parse_operand()
        while (precedence := self.get_infix_precedence()) > min_precedence:
            if self.match_token("^"):
                node = Call("^", (node, self.parse_expression(PRECEDENCE["neg"])))
                continue
            operations = []
            while self.get_infix_precedence() == precedence:
                operations.append((self.tokens.pop().text, self.parse_expression(precedence)))
            node = _build_operator_chain(node, operations)
        self.depth -= 1
        return node

    def get_infix_precedence(self) -> int:
        return 0 if self.lookahead in ("not", "neg") else PRECEDENCE.get(self.lookahead, 0)

    def parse_operand(self) -> Node:
        if self.match_token("-"):
            return Call("neg", (self.parse_expression(PRECEDENCE["neg"]),))
        if self.match_token("+"):
            return self.parse_expression(PRECEDENCE["neg"])
        if self.match_token("not"):
            return Call("not", (self.parse_expression(PRECEDENCE["not"]),))
        if self.match_token("("):
            node = self.parse_expression(0)
            self.require_token(")")
            return node
        if self.tokens[-1].kind in ("symbol", "end") or self.lookahead in ("and", "or"):
            raise self.create_syntax_error("a number or a name")
        kind, text, _ = self.tokens.pop()
        if kind == "number":
            if isinf(float(text)):
                raise FormulaError(f"{text[:30]} overflows the largest float, 1.8e308")
            return Number(float(text))
        if kind == "text":
            return Text(text[1:-1])
        if kind == "quoted":
            name = text[1:-1].strip()
            return self.parse_index(name) if self.match_token("[") else Name(name, quoted=True)
        if self.match_token("("):
            return self.parse_call(text)
        return self.parse_index(text) if self.match_token("[") else Name(text)

    def parse_call(self, function: str) -> Node:
        arities = {name: len(operation.derivatives) for name, operation in FUNCTIONS.items()}
        arities |= dict.fromkeys(REDUCTIONS, 1) | dict(self.functions)
        if function not in arities:
            alias = FUNCTION_ALIASES.get(function)
            hint = f"write {alias}" if alias else suggest_choices(function, arities)
            if not alias and "did you mean" not in hint:
                hint = f"put a name such as `{function} (unit)` in backticks, or {hint}"
            raise FormulaError(f"there is no function {function!r}; {hint}")
        arguments = [self.parse_expression(0)]
        while self.match_token(","):
            arguments.append(self.parse_expression(0))
        self.require_token(")")
        if function in ("min", "max") and len(arguments) > 1:
            return _build_balanced_tree(function, arguments)
        if len(arguments) != (arity := arities[function]):
            plural = "s" * (arity > 1)
            raise FormulaError(f"{function} takes {arity} argument{plural}, not {len(arguments)}")
        if function == "linspace":
            _check_linspace_count(arguments[2])
        return Call(function, tuple(arguments))

    def parse_index(self, name: str) -> Node:
        parts = [self.parse_integer()]
        while len(parts) < 3 and self.match_token(":"):
            parts.append(self.parse_integer())
        if parts == [None] or self.lookahead != "]":
            raise self.create_syntax_error("an integer index or a slice such as 1:, and then ']'")
        self.require_token("]")
        if len(parts) == 1 and parts[0] is not None:
            return Index(name, parts[0])
        start, stop, step = [*parts, None][:3]
        if step == 0:
            raise FormulaError(f"the step in {name}[...] is zero")
        return Index(name, (start, stop, step))

    def parse_integer(self) -> int | None:
        negative = self.match_token("-")
        if not re.fullmatch("[0-9]{1,9}", self.lookahead):
            if negative:
                raise self.create_syntax_error("an integer")
            return None
        return int(self.tokens.pop().text) * (-1 if negative else 1)
