"""The formula language of specs: parsed once, then evaluated on arrays."""

from numeth_cli.formula.formula import Formula, FormulaChain, parse_formula
from numeth_cli.formula.tree import Call, FormulaError, Index, Name, Node, Number, Text

__all__ = [
    "Call",
    "Formula",
    "FormulaChain",
    "FormulaError",
    "Index",
    "Name",
    "Node",
    "Number",
    "Text",
    "parse_formula",
]
