"""Random fields with any marginal, as transforms of a Gaussian field with unit variance."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.distribution import Distribution, require_condition
from numeth_cli.algorithms.probability.field_kernels import MaternKernel
from numeth_cli.algorithms.probability.karhunen_loeve import (
    MAX_DISCRETE_POINT_COUNT,
    BoxExpansion,
    Spectrum,
    decompose_on_points,
    expand_on_box,
)
from numeth_cli.algorithms.probability.score_transform import build_score_transform
from numeth_cli.arrays import Array, Matrix, Vector
from numeth_cli.errors import SpecError, require_memory

_MAX_BASIS_ENTRY_COUNT = 2**22  # Beyond it, a tensor grid is faster than a product with the basis.
_MAX_CACHED_ENTRY_COUNT = 2**25
_MIN_SILENT_FRACTION = 0.98  # Of the variance, for a stated number of modes.
_COEFFICIENT_STEP = 2.0**-20
_CHUNK_SIZE = 1024  # Points, whose temporaries stay in the cache.
_BASIS_LOCK = threading.Lock()
_DOMAIN_TOLERANCE = 0.05  # Of the extent; curved cells bulge beyond their vertices.
_MAX_SPACING = 1.001  # Of many points, in correlation lengths, with room for round-off.
_MAX_SCORE = 40  # It replaces the infinite score of a value at a bound.


@dataclass(frozen=True, eq=False)
class RandomField:
    """F⁻¹(Φ(g(x))), for the Gaussian field g and the marginal F."""

    name: str
    marginal: Distribution
    kernel: MaternKernel
    lengths: Vector
    bounds: Matrix  # (axis, 2)
    mode_count: int | None  # As stated.
    points: Matrix | None  # (axis, point); None if a model chooses the positions.
    _bases: dict[bytes, Matrix] = field(default_factory=dict)  # By positions.

    @property
    def spectrum(self) -> Spectrum:
        return self._discrete_expansion[0] if self._discrete_expansion else self.expansion.spectrum

    @property
    def coefficient_count(self) -> int:
        discrete = self._discrete_expansion
        return discrete[1].shape[1] if discrete else self.expansion.coefficient_count

    @property
    def is_invertible(self) -> bool:
        """Whether `to_coefficients` applies."""
        return self.points is not None and not self.marginal.discrete

    @cached_property
    def axes(self) -> list[int]:
        """Those along which the domain extends."""
        return np.flatnonzero(self.bounds[:, 1] > self.bounds[:, 0]).tolist()

    @cached_property
    def expansion(self) -> BoxExpansion:
        bounds = tuple((low, high) for low, high in self.bounds[self.axes].tolist())
        return expand_on_box(self.kernel, tuple(self.lengths[self.axes]), bounds, self.mode_count)

    @cached_property
    def transform_scores(self) -> Callable[[Array], Array]:
        """F⁻¹(Φ(z))."""
        return build_score_transform(self.marginal)

    def __getstate__(self) -> dict[str, Any]:
        """Workers receive the expansion itself, and build their own bases."""
        return vars(self) | {"_bases": {}}

    def summarize_spectrum(self) -> dict[str, Any]:
        return {
            "coefficients": self.coefficient_count,
            "variance_fraction": min(self.spectrum.variance_fraction, 1.0),
            "eigenvalues": self.spectrum.eigenvalues.tolist(),
        }

    def compute_digest(self) -> str:
        """Identify the map from coefficients to values, for a journal that stores coefficients."""
        numbers = [
            *self.marginal.from_normal(np.linspace(-6, 6, 1201)),
            *self.lengths,
            *self.bounds.flat,
            self.kernel.smoothness,
            self.mode_count or 0,
        ]
        return hashlib.sha256(" ".join(f"{x:.9g}" for x in numbers).encode()).hexdigest()[:16]

    def describe_truncation(self) -> str | None:
        """Return a warning if the stated number of modes distorts the correlation."""
        if (
            not self.mode_count
            or (fraction := self.spectrum.variance_fraction) > _MIN_SILENT_FRACTION
        ):
            return None
        return (
            f"`modes: {self.mode_count}` holds {fraction:.1%} of the variance of {self.name}, so "
            f"the variances of its averages are about {1 / fraction - 1:.0%} too large. Remove it."
        )

    def check_point_spacing(self) -> None:
        """Refuse a lattice that is coarser than the field, on which a few waves would alias."""
        if self.points is None or self._discrete_expansion:
            return
        from scipy.spatial import KDTree

        scaled = self.points.T / self.lengths
        queries = scaled[:: len(scaled) // MAX_DISCRETE_POINT_COUNT]
        spacing = float(np.median(KDTree(scaled).query(queries, k=2)[0][:, 1]))
        require_condition(
            spacing <= _MAX_SPACING,
            f"more than {MAX_DISCRETE_POINT_COUNT:,} `points` must be at most one `length` apart, "
            f"not {spacing:.3g}; for independent values, use `size`",
        )

    def to_values(self, coefficients: Matrix) -> Matrix:
        """Map `coefficients` (coefficient, n) to the values at `points`, shape (point, n)."""
        with _BASIS_LOCK:  # Otherwise each sampling thread would build it.
            basis = self._point_basis
        count = coefficients.shape[1]
        label = f"a batch of {count:,} fields on {len(basis):,} points"
        require_memory(16 * len(basis) * count, label, ("inputs", self.name, "field", "points"))
        values, xi = np.empty((len(basis), count)), coefficients.astype(basis.dtype)
        for start in range(0, len(basis), _CHUNK_SIZE):
            rows = slice(start, start + _CHUNK_SIZE)
            values[rows] = self.transform_scores((basis[rows] @ xi).astype(float, copy=False))
        return values

    def to_coefficients(self, values: Matrix) -> Matrix:
        """The least-squares inverse of `to_values`, rounded so that round trips are exact."""
        coefficients = self._projection @ np.clip(
            self.marginal.to_normal(values), -_MAX_SCORE, _MAX_SCORE
        )
        return np.rint(coefficients / _COEFFICIENT_STEP) * _COEFFICIENT_STEP + 0.0  # Never -0.0.

    def check_positions(self, positions: Matrix) -> None:
        """Raise SpecError unless `positions` (axis, n) lie in the domain."""
        points = positions[self.axes]
        low, high = self.bounds[self.axes].T
        excess = np.maximum(low - points.min(axis=1), points.max(axis=1) - high)
        if (excess > _DOMAIN_TOLERANCE * (high - low)).any():
            span = np.round([positions.min(axis=1), positions.max(axis=1)], 6).T.tolist()
            raise SpecError(
                f"the mesh reaches {span}, outside {self.bounds.tolist()}; state a `domain` that "
                "holds every mesh",
                ("inputs", self.name, "field"),
            )

    def get_cached_basis(self, points: Matrix) -> Matrix:
        if (basis := self._bases.get(key := points.tobytes())) is None:
            if sum(each.size for each in [*self._bases.values()]) > _MAX_CACHED_ENTRY_COUNT:
                self._bases.clear()
            basis = self._bases[key] = self.expansion.build_basis(points)
        return basis

    @cached_property
    def _discrete_expansion(self) -> tuple[Spectrum, Matrix] | None:
        if self.points is None or self.points.shape[1] > MAX_DISCRETE_POINT_COUNT:
            return None
        return decompose_on_points(self.kernel, self.lengths, self.points, self.mode_count)

    @cached_property
    def _point_basis(self) -> Matrix:
        assert self.points is not None
        discrete = self._discrete_expansion
        return discrete[1] if discrete else self.expansion.build_basis(self.points[self.axes])

    @cached_property
    def _projection(self) -> Matrix:
        return np.linalg.pinv(self._point_basis)


@dataclass(frozen=True, eq=False)
class FieldRealization:
    """One realization, as a function of x, y and z that broadcasts."""

    field: RandomField
    coefficients: Vector

    def __call__(self, *coordinates: Array) -> Array:
        axes = np.broadcast_arrays(*coordinates[: len(self.field.bounds)])
        if not axes[0].size:
            return np.empty(axes[0].shape)
        positions = np.reshape(axes, (len(axes), -1))
        self.field.check_positions(positions)
        points = positions[self.field.axes]
        if len(points) > 1 and points.shape[1] * len(self.coefficients) > _MAX_BASIS_ENTRY_COUNT:
            scores = self.field.expansion.interpolate_realization(self._grids, points)
        else:
            scores = self.field.get_cached_basis(points) @ self.coefficients
        return self.field.transform_scores(scores).reshape(axes[0].shape)

    @cached_property
    def _grids(self) -> tuple[Array, Array]:
        return self.field.expansion.synthesize_realization(self.coefficients)

    def __format__(self, format_spec: str) -> str:
        return f"the field with coefficients [{self.coefficients[0]:{format_spec}}, ...]"
