"""The forms of loads, each of which adds ∫ f·v over a block to a component-major vector."""

from collections.abc import Mapping
from dataclasses import dataclass

from numeth_cli.algorithms.fem.core import forms
from numeth_cli.algorithms.fem.core.blocks import (
    CellBlock,
    UnstructuredCellBlock,
    compute_outward_normals,
)
from numeth_cli.algorithms.fem.core.forms import TensorComponent
from numeth_cli.algorithms.fem.elasticity.forms import add_stress_load, compute_thermal_pressure
from numeth_cli.algorithms.fem.elasticity.problem import Modulus
from numeth_cli.arrays import Array, Vector

Coefficient = Mapping[TensorComponent, Array]


@dataclass(frozen=True)
class ComponentLoad:
    """A body force or a traction along one axis."""

    axis: int

    def __call__(self, block: CellBlock, c: Coefficient, total: Vector) -> None:
        component = total.reshape(block.space_dim, -1)[self.axis]
        block.scatter_add(forms.assemble_load_vector(block, c[None]), component)


def add_pressure_load(block: CellBlock, c: Coefficient, total: Vector) -> None:
    assert isinstance(block, UnstructuredCellBlock)
    for axis, normal in enumerate(compute_outward_normals(block)):
        ComponentLoad(axis)(block, {None: -c[None] * normal}, total)


@dataclass(frozen=True)
class ThermalLoad:
    """∫ c div v"""

    modulus: Modulus

    def __call__(self, block: CellBlock, c: Coefficient, total: Vector) -> None:
        pressure = compute_thermal_pressure(block, self.modulus, c[None])
        stress = {(i, i): pressure for i in range(3)}
        add_stress_load(block, stress, total.reshape(block.space_dim, -1))
