"""The region of the inputs in which an emulator must be accurate, and their encoding as numbers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.probability.random_field import RandomField
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.surrogates.scale_selection import build_numeric_factor
from numeth_cli.arrays import Array, Batch, Indices, Matrix, get_batch_size
from numeth_cli.studies.common.outputs import iter_scalar_names


@dataclass(frozen=True)
class Region:
    """A distribution of all the evaluator's inputs, as a map from the unit cube."""

    dimension: int
    from_unit: Callable[[Matrix], Batch]

    @classmethod
    def from_space(cls, space: InputSpace) -> Region:
        return cls(space.dimension, lambda unit: space.to_batch(space.from_unit(unit)))


def select_columns(x: Matrix, columns: Indices) -> Matrix:
    """Return `columns` of `x`, or one of zeros if there are none: a kernel needs a feature."""
    return x[:, columns] if len(columns) else np.zeros((len(x), 1))


@dataclass(frozen=True)
class BatchCodec:
    """Converts between named arrays and a matrix (points, columns), with labels as indices."""

    shapes: Mapping[str, tuple[int, ...]]
    labels: Mapping[str, Array]  # sorted
    fields: Mapping[str, RandomField] = field(default_factory=dict)  # encoded by coefficients
    constants: Batch = field(default_factory=dict)  # vectors (size, 1) that take no column

    @classmethod
    def from_batches(cls, names: Sequence[str], batches: Sequence[Batch]) -> BatchCodec:
        labels = {
            name: np.unique(np.concatenate([np.unique(batch[name]) for batch in batches]))
            for name in names
            if batches[0][name].dtype.kind in "USO"
        }
        return cls({name: batches[0][name].shape[:-1] for name in names}, labels)

    def with_fields(self, fields: Mapping[str, RandomField]) -> BatchCodec:
        """Encode the values of `fields` by their coefficients, which are fewer and independent."""
        fields = {k: each for k, each in fields.items() if k in self.shapes and each.is_invertible}
        shapes = {name: (each.coefficient_count,) for name, each in fields.items()}
        return replace(self, shapes={**self.shapes, **shapes}, fields=fields)

    def omit_constant_vectors(self, batches: Sequence[Batch]) -> BatchCodec:
        """Give no column to a vector that is equal in all `batches`, such as a curve's axis."""
        firsts = {name: batches[0][name][:, :1] for name, shape in self.shapes.items() if shape}
        constants = {
            name: x.copy()
            for name, x in firsts.items()
            if all((b[name] == x).all() for b in batches)
        }
        shapes = {name: shape for name, shape in self.shapes.items() if name not in constants}
        labels = {name: each for name, each in self.labels.items() if name in shapes}
        return replace(self, shapes=shapes, labels=labels, constants=constants)

    @property
    def sizes(self) -> list[int]:
        return [shape[0] if shape else 1 for shape in self.shapes.values()]

    def encode(self, batch: Batch) -> Matrix:
        """An unknown label becomes NaN."""
        size = get_batch_size(batch)
        columns: list[Array] = [np.empty((0, size))]
        for name in self.shapes:
            values = batch[name]
            if (labels := self.labels.get(name)) is not None:
                indices = np.minimum(np.searchsorted(labels, values), len(labels) - 1)
                values = np.where(labels[indices] == values, indices, np.nan)
            elif name in self.fields:
                values = self.fields[name].to_coefficients(values)
            columns.append(np.atleast_2d(values))
        return np.concatenate(columns, dtype=float).T

    def decode(self, columns: Array) -> dict[str, Array]:
        """Split `columns`, of shape (..., columns, points), by name."""
        parts = np.split(columns, np.cumsum(self.sizes)[:-1], axis=-2)
        batch = {
            name: part if shape else part[..., 0, :]
            for (name, shape), part in zip(self.shapes.items(), parts, strict=False)
        }
        batch |= {name: each.to_values(batch[name]) for name, each in self.fields.items()}
        for name, x in self.constants.items():
            batch[name] = np.broadcast_to(x, (len(x), columns.shape[-1]))
        return batch | {k: labels[batch[k].astype(int)] for k, labels in self.labels.items()}

    def build_factors(self, x: Matrix) -> list[Factor]:
        """Return a factor for each column, which spans its values in `x`."""
        owners = np.repeat(list(self.shapes), self.sizes)
        return [
            Factor.from_levels(name, tuple(map(str, self.labels[owner])))
            if owner in self.labels
            else build_numeric_factor(name, x[:, j])
            for j, (name, owner) in enumerate(
                zip(iter_scalar_names(self.shapes), owners, strict=True)
            )
        ]
