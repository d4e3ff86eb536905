"""The heat equation  capacity ∂u/∂t − div(conductivity ∇u) + reaction u = source.

Capacity is a mass term and conductivity a stiffness term. A Robin or radiation condition is a
reaction term and a load term on the same facets.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numeth_cli.algorithms.fem.core.terms import DirichletCondition, WeakFormTerm
from numeth_cli.algorithms.fem.mesh.simplices import Mesh
from numeth_cli.arrays import Indices


@dataclass(frozen=True, eq=False)
class HeatProblem:
    mesh: Mesh
    degree: int
    terms: Sequence[WeakFormTerm]
    dirichlet_conditions: Sequence[DirichletCondition]
    parameters: Mapping[str, float]
    gauss_points: int | None = None
    axisymmetric: bool = False

    @property
    def component_count(self) -> int:
        return 1

    @cached_property
    def is_nonlinear(self) -> bool:
        return any("u" in term.names for term in self.terms)

    @cached_property
    def is_transient(self) -> bool:
        return any(term.role == "mass" for term in self.terms)

    @cached_property
    def dirichlet_facets(self) -> Indices:
        no_facets = np.empty((self.mesh.dim, 0), dtype=np.intp)
        return np.hstack([no_facets, *(c.facets for c in self.dirichlet_conditions)])
