"""The result that a study returns, and number formatting."""

from numeth_cli.results.digits import format_interval, format_value
from numeth_cli.results.result import Answer, Columns, DeferredPlot, Figure, Files, Result, Table

__all__ = [
    "Answer",
    "Columns",
    "DeferredPlot",
    "Figure",
    "Files",
    "Result",
    "Table",
    "format_interval",
    "format_value",
]
