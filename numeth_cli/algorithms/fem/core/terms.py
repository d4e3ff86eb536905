"""The terms of a weak form, each an integral over a region or a boundary:

Σ mass ∫ c u̇ v + Σ stiffness ∫ K∇u·∇v + Σ reaction ∫ c u v = Σ load ∫ f v.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from numeth_cli.algorithms.fem.core.blocks import CellBlock
from numeth_cli.algorithms.fem.core.forms import TensorComponent
from numeth_cli.algorithms.fem.mesh.simplices import Mask
from numeth_cli.arrays import Array, Indices, Vector
from numeth_cli.formula import Formula

SpecKey = tuple[str, ...]
TermRole = Literal["mass", "stiffness", "reaction", "load", "prestress"]
# Adds a block's contribution to a global vector, given the coefficient at its quadrature points.
Form = Callable[[CellBlock, Mapping[TensorComponent, Array], Vector], None]
AXES = ("x", "y", "z")


@dataclass(frozen=True)
class CoefficientBound:
    """The admissible range of a coefficient."""

    formula: Formula
    key: SpecKey
    requirement: str
    low: float = 0.0
    high: float = np.inf


@dataclass(frozen=True, eq=False)
class WeakFormTerm:
    role: TermRole
    entries: Mapping[TensorComponent, Formula]  # a scalar has the single component None
    key: SpecKey
    cells: Mask | None = None  # None for all cells, or for a boundary term
    facets: Indices | None = None
    bounds: Sequence[CoefficientBound] = ()
    form: Form | None = None  # replaces the scalar form of `role`

    @cached_property
    def names(self) -> frozenset[str]:
        formulas = [*self.entries.values(), *(bound.formula for bound in self.bounds)]
        return frozenset().union(*(formula.names for formula in formulas))

    @property
    def domain_id(self) -> int:
        """A key shared by the terms on the same cells or facets."""
        return id(self.cells if self.facets is None else self.facets)


@dataclass(frozen=True, eq=False)
class DirichletCondition:
    facets: Indices
    value: Formula
    key: SpecKey
    component: int = 0
