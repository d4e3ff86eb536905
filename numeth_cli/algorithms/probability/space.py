"""The inputs as a random vector, with transforms to the unit cube and standard normal space.

Matrices have shape (points, coordinates). Categorical values are stored as level indices. In
the unit cube and in standard normal space the coordinates are independent: the Rosenblatt
transform conditions each on those before it in its copula, or on the inputs in its parameters.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any

import numpy as np
import scipy

from numeth_cli.algorithms.probability.conditional import ConditionalInput
from numeth_cli.algorithms.probability.copulas import Copula
from numeth_cli.algorithms.probability.dependence import InputTable, JointRows
from numeth_cli.algorithms.probability.distribution import ALMOST_ONE, ALMOST_ZERO, Distribution
from numeth_cli.algorithms.probability.fit_error import InputFit
from numeth_cli.algorithms.probability.random_field import RandomField
from numeth_cli.arrays import Array, Matrix, Vector

_JACOBIAN_STEP = 1e-4


@dataclass(frozen=True)
class Coordinate:
    """One varying scalar: the input `x`, or its element `x[0]`."""

    name: str
    input: str
    marginal: Distribution | None  # None for a variable to optimise that lacks a bound.
    low: float = -inf
    high: float = inf
    log: bool = False
    integer: bool = False
    start: float | None = None
    levels: tuple[float, ...] | tuple[str, ...] | None = None  # In the order given.
    uncertain: bool = False  # Given as a distribution, rather than as a range or levels.
    step: float | None = None  # The spacing of `levels`, if they are the grid of a range.

    @property
    def labelled(self) -> bool:
        return self.levels is not None and isinstance(self.levels[0], str)

    def decode(self, column: Vector) -> Array:
        """Replace level indices by their labels."""
        return np.array(self.levels)[column.astype(np.intp)] if self.labelled else column

    def encode(self, values: Array) -> Vector:
        if self.levels is None or not self.labelled:
            return np.asarray(values, dtype=float)
        index: dict[Any, int] = {label: i for i, label in enumerate(self.levels)}
        return np.array([index[label] for label in values], dtype=float)


@dataclass(frozen=True)
class InputSpace:
    coordinates: tuple[Coordinate, ...]
    constants: Mapping[str, Any] = field(default_factory=dict)  # Numbers, vectors or labels.
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # Of every input.
    copulas: tuple[Copula, ...] = ()
    joint_rows: tuple[JointRows, ...] = ()
    tables: tuple[InputTable, ...] = ()  # The finite samples behind empirical inputs.
    conditionals: tuple[ConditionalInput, ...] = ()  # Each after those that it depends on.
    # By input; its coordinates are the coefficients. The batch has the values at its `points`.
    fields: Mapping[str, RandomField] = field(default_factory=dict)
    fits: tuple[InputFit, ...] = ()

    @classmethod
    def from_marginals(cls, marginals: Mapping[str, Distribution]) -> InputSpace:
        """Independent scalar inputs."""
        coordinates = tuple(
            Coordinate(name, name, marginal, *marginal.support, uncertain=True)
            for name, marginal in marginals.items()
        )
        return cls(coordinates, {}, dict.fromkeys(marginals, ()))

    @property
    def datasets(self) -> tuple[InputTable | InputFit, ...]:
        """The finite samples behind the inputs, each of which is a source of error."""
        return (*self.tables, *self.fits)

    @property
    def dimension(self) -> int:
        return len(self.coordinates)

    @property
    def field_value_count(self) -> int:
        """The numbers that fields add to each point of a batch, which limits the batch's size."""
        return sum(each.points.shape[1] for each in self.fields.values() if each.points is not None)

    @cached_property
    def names(self) -> list[str]:
        return [coordinate.name for coordinate in self.coordinates]

    @cached_property
    def marginals(self) -> list[Distribution]:
        marginals = [c.marginal for c in self.coordinates if c.marginal is not None]
        if len(marginals) < self.dimension:
            raise ValueError("a variable without both bounds has no distribution")
        return marginals

    @property
    def independent(self) -> bool:
        return not (self.copulas or self.conditionals or self.joint_rows)

    @cached_property
    def transformed_columns(self) -> list[int]:
        """The columns of copulas and conditional inputs."""
        copula_columns = [j for copula in self.copulas for j in copula.columns]
        return copula_columns + [j for each in self.conditionals for j in each.columns]

    def list_dependent_pairs(self) -> list[tuple[int, int]]:
        """Return pairs of columns that connect all mutually dependent ones."""
        pairs = [(joint.columns[0], j) for joint in self.joint_rows for j in joint.columns[1:]]
        pairs += [pair for copula in self.copulas for pair in copula.list_dependent_pairs()]
        return pairs + [(i, j) for c in self.conditionals for i in c.parents for j in c.columns]

    @property
    def continuous(self) -> bool:
        return not any(c.marginal is not None and c.marginal.discrete for c in self.coordinates)

    @property
    def finite_variance(self) -> bool:
        marginals = [*self.marginals, *(each.marginal for each in self.fields.values())]
        return all(marginal.std < inf for marginal in marginals)

    def get_columns(self, name: str) -> list[int]:
        """The columns of an input or of one element; none for a constant or an unknown name."""
        return list(self._columns.get(name, ()))

    @cached_property
    def _columns(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for j, coordinate in enumerate(self.coordinates):
            for name in {coordinate.name, coordinate.input}:
                columns.setdefault(name, []).append(j)
        return columns

    def list_groups(self) -> dict[str, list[int]]:
        """Return the columns by name, with the coefficients of a field as one group."""
        names = [c.input if c.input in self.fields else c.name for c in self.coordinates]
        return {name: self.get_columns(name) for name in dict.fromkeys(names)}

    def compute_moments(self) -> dict[str, dict[str, Any]]:
        """Mean, standard deviation and entropy by input; a vector's elements share theirs."""
        moments: dict[str, dict[str, Any]] = {}
        for c in self.coordinates:
            random_field = self.fields.get(c.input)
            marginal = random_field.marginal if random_field else c.marginal
            if marginal is not None and c.input not in moments:
                mean, std = (None, None) if c.labelled else (marginal.mean, marginal.std)
                moments[c.input] = {"mean": mean, "std": std, "entropy": marginal.entropy}
                if random_field:
                    moments[c.input] |= random_field.summarize_spectrum()
                elif rate := getattr(marginal, "acceptance_rate", None):
                    moments[c.input]["acceptance_rate"] = rate
        return moments

    def sample(self, rng: np.random.Generator, n: int) -> Matrix:
        """Independent draws, each marginal by its fastest exact method."""
        x = self._allocate_points(n)
        for marginal, columns in self._marginal_slices:
            marginal.sample_into(rng, x.T[columns].reshape(-1))
        z = rng.standard_normal((len(self.transformed_columns), n)).T
        for joint in self.joint_rows:
            x[:, joint.columns] = joint.select_rows(rng.random(n))
        return self.fill_transformed_columns(x, z)

    def from_unit(self, u: Matrix) -> Matrix:
        x = self._allocate_points(len(u))
        for marginal, columns in self._marginal_slices:
            x.T[columns] = marginal.ppf(u.T[columns])
        for joint in self.joint_rows:
            x[:, joint.columns] = joint.select_rows(u[:, joint.columns[0]])
        if not self.transformed_columns:
            return x
        clipped = np.clip(u[:, self.transformed_columns], ALMOST_ZERO, ALMOST_ONE)
        return self.fill_transformed_columns(x, scipy.special.ndtri(clipped))

    def from_normal(self, z: Matrix) -> Matrix:
        x = self._allocate_points(len(z))
        for marginal, columns in self._marginal_slices:
            x.T[columns] = marginal.from_normal(z.T[columns])
        for joint in self.joint_rows:
            x[:, joint.columns] = joint.select_rows(scipy.special.ndtr(z[:, joint.columns[0]]))
        return self.fill_transformed_columns(x, z[:, self.transformed_columns])

    def fill_transformed_columns(self, x: Matrix, z: Matrix) -> Matrix:
        """Complete `x` in place from `z`, a standard normal for each of `transformed_columns`."""
        sizes = [len(copula.columns) for copula in self.copulas]
        sizes += [len(conditional.columns) for conditional in self.conditionals]
        blocks = iter(np.split(z, np.cumsum(sizes, dtype=int), axis=1))
        for copula in self.copulas:
            for j, score in zip(copula.columns, copula.to_scores(next(blocks)).T, strict=True):
                x[:, j] = self.marginals[j].from_normal(score)
        for each in self.conditionals:
            x.T[each.columns] = each.get_distribution(x).from_normal(next(blocks).T)
        return x

    def to_normal(self, x: Matrix) -> Matrix:
        """The inverse of `from_normal`. Columns drawn from a table are mapped one by one."""
        z = self._allocate_points(len(x))
        for j, marginal in enumerate(self.marginals):
            z[:, j] = marginal.to_normal(x[:, j])
        for copula in self.copulas:
            z[:, copula.columns] = copula.to_independent(self._compute_scores(x, copula))
        for each in self.conditionals:
            z.T[each.columns] = each.get_distribution(x).to_normal(x.T[each.columns])
        return z

    def to_unit(self, x: Matrix) -> Matrix:
        if self.transformed_columns or not self.continuous:
            return scipy.special.ndtr(self.to_normal(x))
        u = self._allocate_points(len(x))
        for j, marginal in enumerate(self.marginals):
            u[:, j] = marginal.cdf(x[:, j])
        return u

    def log_pdf(self, x: Matrix) -> Vector:
        """The joint log density, -inf outside the support. A table's rows are equally likely."""
        total = np.zeros(len(x))
        for j in self._independent_columns + [j for c in self.copulas for j in c.columns]:
            total += self.marginals[j].log_pdf(x[:, j])
        for copula in self.copulas:
            total += copula.log_density(self._compute_scores(x, copula))
        for each in self.conditionals:
            total += each.get_distribution(x).log_pdf(x.T[each.columns]).sum(axis=0)
        return total - sum(np.log(len(joint.rows)) for joint in self.joint_rows)

    def compute_importance_vector(self, z: Vector, direction: Vector) -> Vector:
        """Return Der Kiureghian's γ = D J⁻ᵀ α for the gradient `direction` α at `z`, unnormalised.

        J is the Jacobian of the inputs and D holds its row norms. Unlike α, γ attributes
        importance to the inputs themselves. It is invariant under monotone maps of each input, so
        J uses normal scores where they exist, which do not saturate at a bound.
        """
        gamma = direction.copy()
        if not self.transformed_columns:
            return gamma
        parents = [j for each in self.conditionals for j in each.parents]
        columns = sorted({*self.transformed_columns, *parents})
        steps = np.zeros((len(columns), self.dimension))
        steps[range(len(columns)), columns] = _JACOBIAN_STEP
        points = z + np.vstack([steps, -steps])
        values = self.from_normal(points)
        values[:, self._independent_columns] = points[:, self._independent_columns]
        for copula in self.copulas:
            values[:, copula.columns] = copula.to_scores(points[:, copula.columns])
        transposed = np.subtract(*np.split(values[:, columns], 2))
        norms = np.maximum(np.linalg.norm(transposed, axis=0), 1e-300)
        gamma[columns] = np.linalg.lstsq(transposed / norms, direction[columns])[0]
        return gamma

    def to_batch(self, x: Matrix, names: Collection[str] | None = None) -> dict[str, Array]:
        """Return the model's input batch, including constants, with points on the last axis."""
        batch: dict[str, Array] = {}
        for name in self.shapes if names is None else names:
            shape = self.shapes[name]
            if name in self.constants:
                value = np.asarray(self.constants[name])
                batch[name] = np.broadcast_to(value[..., None], (*shape, len(x)))
            elif name in self.fields and self.fields[name].points is not None:
                columns = self._columns[name]
                batch[name] = self.fields[name].to_values(x.T[columns[0] : columns[-1] + 1])
            else:
                first = self._columns[name][0]
                values = x[:, first : first + shape[0]].T if shape else x[:, first]
                batch[name] = self.coordinates[first].decode(values)
        return batch

    def to_table(self, x: Matrix) -> dict[str, Array]:
        """Return a decoded column for each coordinate."""
        return {c.name: c.decode(x[:, j]) for j, c in enumerate(self.coordinates)}

    @cached_property
    def _independent_columns(self) -> list[int]:
        dependent = {j for joint in self.joint_rows for j in joint.columns}
        dependent.update(self.transformed_columns)
        return [j for j in range(self.dimension) if j not in dependent]

    @cached_property
    def _marginal_slices(self) -> list[tuple[Distribution, slice]]:
        """Runs of adjacent independent columns with equal marginals, transformed in one call."""
        slices: list[tuple[Distribution, slice]] = []
        for j in self._independent_columns:
            start, marginal = j, self.marginals[j]
            if slices and slices[-1][1].stop == j and slices[-1][0] == marginal:
                start = slices.pop()[1].start
            slices.append((marginal, slice(start, j + 1)))
        return slices

    def _allocate_points(self, n: int) -> Matrix:
        return np.empty((self.dimension, n)).T  # Each column is contiguous.

    def _compute_scores(self, x: Matrix, copula: Copula) -> Matrix:
        scores = np.array([self.marginals[j].to_normal(x[:, j]) for j in copula.columns]).T
        return np.nan_to_num(scores, posinf=40.0, neginf=-40.0)  # On or outside the bounds.
