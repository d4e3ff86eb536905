"""Linear isotropic elasticity:  −div σ = f,  σ = 2μ dev ε + κ (tr ε − m α ΔT) I.

The deviator and the trace are over m = 3 normal components, or m = 2 in plane stress. The shear
modulus μ and the bulk modulus κ are both positive, as the bounds of the reduced basis require.

Against volumetric locking, the part of κ above its value at `MAX_POINTWISE_POISSON_RATIO` acts on
each cell's mean dilatation only (the B-bar method).
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from numeth_cli.algorithms.fem.core.terms import CoefficientBound, SpecKey
from numeth_cli.algorithms.fem.heat.problem import HeatProblem
from numeth_cli.algorithms.fem.mesh.simplices import Mask
from numeth_cli.formula import Formula, Name, Node, parse_formula
from numeth_cli.formula.tree import transform_tree

MAX_POINTWISE_POISSON_RATIO = 0.45
_MAX_POISSON_RATIO = 0.5 - 1e-7  # nearer to one half, round-off in κ swamps μ
_TINY = float(np.finfo(float).tiny)


class Modulus(Enum):
    SHEAR = auto()
    BULK = auto()
    MEAN_BULK = auto()


@dataclass(frozen=True)
class Property:
    formula: Formula
    key: SpecKey


@dataclass(frozen=True, eq=False)
class Material:
    """The cells in which each property has one formula. In formulas, u is the temperature."""

    cells: Mask | None
    youngs_modulus: Property
    poisson_ratio: Property
    thermal_strain: Property | None
    temperature: Formula | None
    has_temperature_dependence: bool  # whether a modulus or the expansion coefficient reads u


@dataclass(frozen=True)
class StressTerm:
    """A summand of σ: `coefficient` times the modulus's part of ε, or times −I if thermal."""

    modulus: Modulus
    coefficient: Formula
    key: SpecKey
    is_thermal: bool = False


def substitute_formulas(formula: Formula | str, **arguments: Formula) -> Formula:
    template = parse_formula(formula) if isinstance(formula, str) else formula
    trees: Mapping[Node, Node] = {Name(name): each.tree for name, each in arguments.items()}
    return Formula.from_tree(transform_tree(template.tree, trees.get))


@dataclass(frozen=True, eq=False, kw_only=True)
class ElasticProblem(HeatProblem):
    """`terms` holds the loads and the densities, and `materials` the stiffness."""

    materials: Sequence[Material]
    is_plane_stress: bool = False

    @cached_property
    def is_nonlinear(self) -> bool:
        return False

    @cached_property
    def is_transient(self) -> bool:
        return False

    @property
    def component_count(self) -> int:
        return self.mesh.dim

    @property
    def normal_count(self) -> int:
        return 2 if self.is_plane_stress else 3

    def list_bounds(self, material: Material) -> list[CoefficientBound]:
        modulus, ratio = material.youngs_modulus, material.poisson_ratio
        requirement, high = "above -1 and below 0.5 (for rubber, use 0.4999)", _MAX_POISSON_RATIO
        if self.is_plane_stress:
            requirement, high = "above -1 and at most 0.5", 0.5
        elif self.degree == 1:
            high = MAX_POINTWISE_POISSON_RATIO
            requirement = f"above -1 and, as linear elements lock, at most {high} without degree: 2"
        return [
            CoefficientBound(modulus.formula, modulus.key, "positive", _TINY),
            CoefficientBound(ratio.formula, ratio.key, requirement, -1 + 1e-7, high),
        ]

    def iter_stress_terms(self, material: Material) -> Iterator[StressTerm]:
        ratio, cap = material.poisson_ratio.formula, MAX_POINTWISE_POISSON_RATIO
        templates = {Modulus.SHEAR: "E/(2*(1 + nu))", Modulus.BULK: "E/(3*(1 - 2*nu))"}
        if self.is_plane_stress:
            templates[Modulus.BULK] = "E/(2*(1 - nu))"
        elif self.degree > 1 and (ratio.names or ratio.evaluate_constant() > cap):
            capped = f"(3*(1 - 2*min(nu, {cap})))"
            templates[Modulus.BULK] = f"E/{capped}"
            templates[Modulus.MEAN_BULK] = f"E*(1/(3*(1 - 2*nu)) - 1/{capped})"
        for modulus, template in templates.items():
            value = substitute_formulas(template, E=material.youngs_modulus.formula, nu=ratio)
            yield StressTerm(modulus, value, material.youngs_modulus.key)
            if modulus is not Modulus.SHEAR and (strain := material.thermal_strain):
                stress = substitute_formulas(f"{self.normal_count}*k*e", k=value, e=strain.formula)
                yield StressTerm(modulus, stress, strain.key, is_thermal=True)
