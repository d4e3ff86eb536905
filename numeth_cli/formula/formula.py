"""Parsed formulas, and ordered chains of named formulas."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isfinite, isnan
from typing import Any

from numeth_cli.errors import Key, SpecError, raise_spec_errors, split_key
from numeth_cli.formula.parser import parse_tree
from numeth_cli.formula.shapes import Shape, infer_shape
from numeth_cli.formula.tape import CONSTANTS, Tape
from numeth_cli.formula.tree import (
    COMPARISONS,
    Call,
    FormulaError,
    Index,
    Name,
    Node,
    iter_nodes,
    to_text,
)


@dataclass(frozen=True)
class Formula:
    """Values broadcast as in NumPy. A vector's elements lie along its first axis."""

    text: str
    tree: Node

    @classmethod
    def from_tree(cls, tree: Node) -> Formula:
        return cls(to_text(tree), tree)

    @cached_property
    def names(self) -> frozenset[str]:
        """The free variables, excluding built-in constants such as `pi`."""
        names = {node.name for node in iter_nodes(self.tree) if isinstance(node, Name | Index)}
        return frozenset(names - CONSTANTS.keys())

    @property
    def label(self) -> str:
        """The text, or the name without backticks if the formula is only a name."""
        return self.tree.name if isinstance(self.tree, Name) else self.text

    @property
    def is_condition(self) -> bool:
        logical = (*COMPARISONS, "and", "or", "not")
        return isinstance(self.tree, Call) and self.tree.function in logical

    @cached_property
    def _tape(self) -> Tape:
        return Tape({"": self.tree})

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """Evaluate with broadcasting. The result may alias an input; NaN and inf do not raise."""
        return self._tape.run(values)[""]

    def evaluate_partials(
        self, values: Mapping[str, Any], names: Collection[str]
    ) -> tuple[Any, dict[str, Any]]:
        """Return the value and its exact partial derivative by each of `names`, at every point."""
        return self._tape.evaluate_partials("", values, names)

    def split_conjunction(self) -> list[Formula]:
        """The terms that `and` joins, or the formula itself."""
        if isinstance(self.tree, Call) and self.tree.function == "and":
            parts = map(Formula.from_tree, self.tree.arguments)
            return [term for part in parts for term in part.split_conjunction()]
        return [self]

    def split_comparison(self) -> tuple[Formula, str, Formula] | None:
        """The two sides and the operator, if the formula is a single comparison."""
        if isinstance(self.tree, Call) and self.tree.function in COMPARISONS:
            left, right = self.tree.arguments
            return Formula.from_tree(left), self.tree.function, Formula.from_tree(right)
        return None

    def check_shape(self, shapes: Mapping[str, Shape], key: Key) -> Shape:
        """Return the result's shape. Raises SpecError for unknown names or mismatched sizes."""
        try:
            return infer_shape(self.tree, shapes)
        except FormulaError as error:
            raise SpecError(str(error), key) from None

    def evaluate_constant(self) -> float:
        """The value of a formula without names."""
        if self.names:
            raise FormulaError(f"{self.text!r} is not a number or a formula of constants")
        if infer_shape(self.tree, {}):
            raise FormulaError(f"expected one number, but {self.text} is a vector")
        value = float(self({}).item())
        if not isfinite(value):
            reason = "is undefined" if isnan(value) else "overflows, or divides by zero"
            raise FormulaError(f"{self.text} {reason}")
        return value

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.text, self.tree)  # worker processes compile their own tape


def parse_formula(text: str, functions: Mapping[str, int] | None = None) -> Formula:
    """Parse `text`. `functions` maps extra function names to arities; the caller resolves them."""
    return Formula(text.strip(), parse_tree(text, functions or {}))


class FormulaChain(Mapping[str, Formula]):
    """Named formulas in order; each may use those before it."""

    def __init__(self, formulas: Mapping[str, Formula]) -> None:
        self._formulas = dict(formulas)

    @cached_property
    def _tape(self) -> Tape:
        return Tape({name: formula.tree for name, formula in self.items()})

    @cached_property
    def names(self) -> frozenset[str]:
        """The free variables that no earlier formula defines."""
        free_names: frozenset[str] = frozenset()
        for name, formula in reversed(self._formulas.items()):
            free_names = (free_names - {name}) | formula.names
        return free_names

    def __call__(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return self._tape.run(values)

    def evaluate_partials(
        self, result: str, values: Mapping[str, Any], names: Collection[str]
    ) -> tuple[Any, dict[str, Any]]:
        """One scalar result, and its exact derivative by each name, shaped like that name."""
        return self._tape.evaluate_partials(result, values, names)

    def check_shapes(self, shapes: Mapping[str, Shape], key: Key) -> dict[str, Shape]:
        """Return each result's shape. Raises one SpecError for all invalid formulas."""
        known_shapes, errors = dict(shapes), []
        for name, formula in self.items():
            try:
                known_shapes[name] = formula.check_shape(known_shapes, (*split_key(key), name))
            except SpecError as error:
                known_shapes[name] = None
                errors.append(error)
        raise_spec_errors(errors)
        return {name: known_shapes[name] for name in self}

    def __getitem__(self, name: str) -> Formula:
        return self._formulas[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._formulas)

    def __len__(self) -> int:
        return len(self._formulas)

    def __reduce__(self) -> tuple[Any, ...]:
        return FormulaChain, (self._formulas,)
