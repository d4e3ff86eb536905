"""The result type from which the terminal output, result.json and the report are generated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from numeth_cli.arrays import Array

# A CSV file's columns. NaN and None become empty cells; a (size, n) array, a column per element.
type Columns = Mapping[str, Array | Sequence[Any]]
# By file name: a table, or a writer that gets the path and may add files beside it.
type Files = Mapping[str, Columns | Callable[[Path], object]]


@dataclass(frozen=True)
class Table:
    """Cells are text, numbers or estimates. Long tables are truncated for display.

    A table without `columns` is a list of label-value rows; one without `rows` shows only `note`.
    `runs/reports/units.py` lists the titles and headers that are shown with a unit.
    """

    title: str
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    note: str = ""
    terminal: bool = True  # False keeps detail for the summary and the report


@dataclass(frozen=True)
class Figure:
    """`draw` fills an empty Matplotlib figure, and is called only if a report is written.

    The style and constrained layout are preset. Text is never parsed as mathtext.
    """

    name: str  # of the file in figures/
    title: str
    draw: Callable[[Any], object]
    caption: str = ""
    size: tuple[float, float] = (7.0, 4.0)  # inches
    units: Mapping[str, str] = field(default_factory=dict)  # for axis labels; set by the launch


@dataclass(frozen=True)
class DeferredPlot[Data]:
    """A `draw` that computes its data only if it is called or pickled, and pickles only that."""

    plot: Callable[[Data, Any], object]
    compute_data: Callable[[], Data]

    def __call__(self, figure: Any) -> object:
        return self.plot(self.compute_data(), figure)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.plot, self.compute_data())


@dataclass(frozen=True)
class Answer:
    """A headline value, and the tolerance with which `runs verify` compares it across environments.

    `path` leads to a number, an estimate or a collection of them. If the model is unchanged, an
    estimate may also differ by its standard errors, and any value by `sampling_atol`.
    """

    path: str
    rtol: float = 1e-6
    atol: float = 0.0
    sampling_atol: float = 0.0


@dataclass(frozen=True)
class Result:
    values: dict[str, Any]  # the study's fields of result.json: estimates, dataclasses, arrays, ...
    headline: str | Sequence[str]  # the answer in plain words, a sentence or a few
    tables: Sequence[Table] = ()
    figures: Sequence[Figure] = ()
    files: Files = field(default_factory=dict)
    answers: Sequence[Answer] = ()
    failure: str | None = None  # why the run did not succeed: all is kept, and the exit status is 3
    exports: Mapping[Path, Columns] = field(default_factory=dict)  # outside the run directory
