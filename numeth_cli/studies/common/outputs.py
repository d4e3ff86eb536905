"""A model's outputs as named scalar columns."""

from collections.abc import Iterator, Mapping

from numeth_cli.arrays import Batch, Shapes, Vector
from numeth_cli.names import strip_index
from numeth_cli.results import Columns

MAX_DEFAULT_CELL_COUNT = 2_000_000  # of a CSV file whose size the spec does not state: about 40 MB


def get_max_row_count(column_count: int) -> int:
    return max(MAX_DEFAULT_CELL_COUNT // column_count, 1)


def truncate_table(columns: Columns) -> Columns:
    """Return the first rows of scalar `columns`, within `MAX_DEFAULT_CELL_COUNT` cells."""
    row_count = get_max_row_count(len(columns))
    return {name: column[:row_count] for name, column in columns.items()}


def flatten_outputs(outputs: Batch) -> dict[str, Vector]:
    """A vector output `y` becomes `y[0]`, `y[1]`, ..."""
    columns: dict[str, Vector] = {}
    for name, values in outputs.items():
        rows = values if values.ndim > 1 else [values]
        columns.update(zip(iter_scalar_names({name: values.shape[:-1]}), rows, strict=True))
    return columns


def iter_scalar_names(shapes: Shapes) -> Iterator[str]:
    for name, shape in shapes.items():
        yield from (f"{name}[{i}]" for i in range(shape[0])) if shape else [name]


def get_output_entry[T](name: str, entries: Mapping[str, T]) -> T | None:
    """The entry for an element such as `y[0]`, or else the one for its whole vector."""
    return entries.get(name, entries.get(strip_index(name)))


def get_known_shapes(shapes: Mapping[str, tuple[int, ...] | None] | None) -> Shapes | None:
    """Return `shapes` if every one is known before the first evaluation, otherwise None."""
    known = {name: shape for name, shape in (shapes or {}).items() if shape is not None}
    return known if known and known == shapes else None
