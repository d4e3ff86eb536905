"""Global assembly of stiffness matrices, mass matrices and load vectors, with cached parts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import frexp, ldexp

import numpy as np

from numeth_cli.algorithms.fem.core import forms
from numeth_cli.algorithms.fem.core.blocks import CellBlock, UnstructuredCellBlock
from numeth_cli.algorithms.fem.core.coefficients import (
    CoefficientRangeError,
    VariableValues,
    bind_quadrature_values,
    broadcast_to_block,
    evaluate_coefficient,
)
from numeth_cli.algorithms.fem.core.features import Feature, extract_features
from numeth_cli.algorithms.fem.core.separation import SeparableProduct, decompose_separable
from numeth_cli.algorithms.fem.core.spaces import FunctionSpace
from numeth_cli.algorithms.fem.core.subcells import SubcellBlock
from numeth_cli.algorithms.fem.core.subdivision import build_resolved_blocks, is_resolved_during
from numeth_cli.algorithms.fem.core.terms import WeakFormTerm
from numeth_cli.algorithms.fem.mesh.simplices import Mask, Mesh
from numeth_cli.arrays import Matrix, Vector

_MAX_CACHED_ENTRY_COUNT = 60_000_000  # in the assembled spatial factors of one sum
_MAX_CACHED_SUBDIVISION_COUNT = 3  # the start and the two stages of a time step
_WINDOW_LEVELS = (3, 5, 7)  # time windows span about t/8, t/32 or t/128
_MAX_CACHED_WINDOW_COUNT = 10_000


@dataclass(frozen=True)
class BoundTerm:
    """A weak-form term with the blocks of its domain of integration."""

    term: WeakFormTerm
    blocks: Sequence[CellBlock]
    _resolved: dict[tuple[float, ...], Sequence[CellBlock]] = field(default_factory=dict)
    _windows: dict[tuple[float, ...], bool] = field(default_factory=dict)

    @classmethod
    def from_term(cls, term: WeakFormTerm, space: FunctionSpace) -> BoundTerm:
        return cls(term, space.build_blocks(term.cells, term.facets))

    def with_mesh(self, mesh: Mesh) -> BoundTerm:
        return BoundTerm(self.term, [block.with_mesh(mesh) for block in self.blocks])

    @cached_property
    def _features(self) -> list[Feature]:
        has_gradients = self.term.role in ("stiffness", "prestress")  # which subcells do not have
        return [] if has_gradients else extract_features(self.term.entries.values())

    def resolve_blocks(self, space: FunctionSpace, values: VariableValues) -> Sequence[CellBlock]:
        """Return the blocks, subdivided where the coefficient varies within a simplex."""
        if not self._features:
            return self.blocks
        names = [name for f in self._features for name in f.formula.names if name in values]
        if "t" in names and self._is_in_resolved_window(space, values, names):
            return self.blocks
        key = tuple(float(values[name]) for name in names)
        if key not in self._resolved:
            if len(self._resolved) == _MAX_CACHED_SUBDIVISION_COUNT:
                del self._resolved[next(iter(self._resolved))]
            blocks = build_resolved_blocks(self.term, self._features, space, values)
            self._resolved[key] = blocks or self.blocks
        return self._resolved[key]

    def _is_in_resolved_window(
        self, space: FunctionSpace, values: VariableValues, names: Sequence[str]
    ) -> bool:
        """Share one check among many steps. Dyadic windows make it independent of their order."""
        if len(self._windows) > _MAX_CACHED_WINDOW_COUNT:
            self._windows.clear()
        t, parameters = values["t"], [float(values[name]) for name in names if name != "t"]
        for level in _WINDOW_LEVELS:
            length = ldexp(1, frexp(t)[1] - level)
            window = t - t % length, t - t % length + length
            if (key := (*window, *parameters)) not in self._windows:
                self._windows[key] = is_resolved_during(
                    self.term, self._features, space, values, window
                )
            if self._windows[key]:
                return True
        return False

    def assemble_into(
        self, total: Vector, space: FunctionSpace, values: VariableValues, u: Vector | None = None
    ) -> None:
        """Add the load vector, or the entries of the stiffness or mass matrix, to `total`."""
        for block in self.resolve_blocks(space, values):
            coefficient = evaluate_coefficient(self.term, block, values, u)
            if self.term.form is not None:
                self.term.form(block, coefficient, total)
                continue
            if self.term.role == "load":
                block.scatter_add(forms.assemble_load_vector(block, coefficient[None]), total)
                continue
            if self.term.role == "stiffness":
                local = forms.assemble_stiffness_matrix(block, coefficient)
            else:
                local = forms.assemble_mass_matrix(block, coefficient[None])
            space.pattern.add_local_matrices(block, local, total)


def _has_movable_vertex(blocks: Sequence[CellBlock], movable: Mask | None) -> bool:
    return movable is not None and any(
        not isinstance(block, UnstructuredCellBlock) or movable[block.vertices].any()
        for block in blocks
    )


@dataclass(frozen=True)
class AffineTerm:
    """A term with the coefficient Σ θ_q(parameters, t) g_q(x), with each g_q assembled once."""

    bound_term: BoundTerm
    products: Sequence[SeparableProduct]
    parts: Matrix  # (product, entry)
    samples: Matrix  # (product, point): values of g_q that span the coefficient's range

    def evaluate_weights(self, values: VariableValues) -> Vector:
        return np.array([product.scalar(values) for product in self.products], dtype=float)

    def is_within_bounds(self, weights: Vector) -> bool:
        bounds = self.bound_term.term.bounds
        return bool(np.isfinite(weights).all()) and all(
            (weights @ self.samples).min() >= bound.low for bound in bounds
        )

    def assemble_into(
        self, total: Vector, space: FunctionSpace, values: VariableValues, u: Vector | None = None
    ) -> None:
        weights = self.evaluate_weights(values)
        if not self.is_within_bounds(weights):  # direct assembly reports the value and location
            return self.bound_term.assemble_into(total, space, values)
        for weight, part in zip(weights, self.parts, strict=True):
            total += weight * part


class TermSum:
    """The entries of a matrix, or a load vector, as a function of the parameters, t and u."""

    def __init__(
        self,
        terms: Sequence[BoundTerm],
        size: int,
        space: FunctionSpace,
        values: VariableValues,
        varying: frozenset[str],
        movable: Mask | None,
    ) -> None:
        self.constant = np.zeros(size)
        self.parametric_terms: list[BoundTerm | AffineTerm] = []  # constant during a solve
        self.state_dependent_terms: list[BoundTerm | AffineTerm] = []  # depend on t or u
        self._movable, max_count = movable, _MAX_CACHED_ENTRY_COUNT // size
        for item in terms:
            names, is_moving = item.term.names, _has_movable_vertex(item.blocks, movable)
            group = self.state_dependent_terms if names & {"t", "u"} else self.parametric_terms
            if is_moving:
                group.append(item)
            elif names & (varying | {"t", "u"}):
                affine = _build_affine_term(item, size, space, values, varying, max_count)
                max_count -= len(affine.products) if affine else 0
                group.append(affine or item)
            else:
                item.assemble_into(self.constant, space, values)
        self._base: Vector = self.constant

    def update(self, space: FunctionSpace, values: VariableValues) -> None:
        """Reassemble for new parameter values and a possibly moved mesh."""
        for group in (self.parametric_terms, self.state_dependent_terms):
            for i, item in enumerate(group):
                if isinstance(item, BoundTerm) and _has_movable_vertex(item.blocks, self._movable):
                    group[i] = item.with_mesh(space.mesh)
        self._base = _accumulate_terms(self.constant, self.parametric_terms, space, values, None)

    def assemble_at(self, space: FunctionSpace, values: VariableValues, u: Vector | None) -> Vector:
        """Return the sum. A constant sum is always the same object, which callers use to cache."""
        return _accumulate_terms(self._base, self.state_dependent_terms, space, values, u)


def _accumulate_terms(
    base: Vector,
    assembled_terms: Sequence[BoundTerm | AffineTerm],
    space: FunctionSpace,
    values: VariableValues,
    u: Vector | None,
) -> Vector:
    total = base.copy() if assembled_terms else base
    for item in assembled_terms:
        item.assemble_into(total, space, values, u)
    return total


def _build_affine_term(
    bound_term: BoundTerm,
    size: int,
    space: FunctionSpace,
    values: VariableValues,
    varying: frozenset[str],
    max_product_count: int,
) -> AffineTerm | None:
    term = bound_term.term
    (component, formula), *other_entries = term.entries.items()
    if other_entries or "u" in term.names or any(b.formula is not formula for b in term.bounds):
        return None
    products = decompose_separable(formula, varying | {"t"})
    if products is None or len(products) > max_product_count:
        return None
    parts, blocks = np.zeros((len(products), size)), list(bound_term.blocks)
    try:
        for product, part in zip(products, parts, strict=True):
            spatial = replace(term, entries={component: product.spatial}, bounds=())
            factor = BoundTerm(spatial, bound_term.blocks)
            factor.assemble_into(part, space, values)
            resolved = factor.resolve_blocks(space, values)
            blocks += [block for block in resolved if isinstance(block, SubcellBlock)]
    except CoefficientRangeError:
        return None
    samples = np.ones((len(products), 1))
    if term.role not in ("load", "prestress"):
        samples = np.hstack([_sample_spatial_factors(products, term, b, values) for b in blocks])
        if len(products) == 1:
            samples = np.array([[samples.min(), samples.max()]])
    return AffineTerm(bound_term, products, parts, samples)


def _sample_spatial_factors(
    products: Sequence[SeparableProduct],
    term: WeakFormTerm,
    block: CellBlock,
    values: VariableValues,
) -> Matrix:
    local = bind_quadrature_values(term.names, block, values, None)
    with np.errstate(all="ignore"):
        factors = [broadcast_to_block(product.spatial(local), block) for product in products]
    samples = np.array(np.broadcast_arrays(*factors))
    if block.cell_mask is not None:
        samples = samples[:, :, np.broadcast_to(block.cell_mask, samples.shape[2:])]
    return samples.reshape(len(products), -1)
