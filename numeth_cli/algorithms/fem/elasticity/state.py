"""An elastic solution, its derived fields, and the quantities that outputs read from them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from operator import itemgetter

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import evaluate_at_points
from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.algorithms.fem.elasticity.forms import TENSOR_INDICES
from numeth_cli.algorithms.fem.elasticity.problem import Modulus
from numeth_cli.algorithms.fem.elasticity.stress import (
    StressRecovery,
    compute_principal_stresses,
    compute_von_mises,
)
from numeth_cli.algorithms.fem.elasticity.system import ElasticSystem
from numeth_cli.algorithms.fem.heat.system import FieldState
from numeth_cli.arrays import Array, Matrix, Vector

STRESS_NOISE = 1e-7  # relative to the stress of the total strain
_MOTION_WEIGHT = 1e-2  # of a displacement over the body's size, as a strain that scales the noise


class Field(Enum):
    DISPLACEMENT = auto()
    STRESS = auto()
    TEMPERATURE = auto()
    REACTION = auto()


@dataclass(frozen=True)
class Quantity:
    field: Field
    compute: Callable[[Array], Array]  # reduces the first axis, that of the components
    lipschitz_constant: float = 1.0  # in the Euclidean norm of the components


def _compute_principal(weights: tuple[int, int, int]) -> Callable[[Array], Array]:
    return lambda stress: np.tensordot(weights, compute_principal_stresses(stress), axes=1)


QUANTITIES = {
    **{
        f"displacement_{x}": Quantity(Field.DISPLACEMENT, itemgetter(i)) for i, x in enumerate(AXES)
    },
    "displacement": Quantity(Field.DISPLACEMENT, lambda u: np.sqrt((u**2).sum(axis=0))),
    **{
        f"stress_{AXES[i]}{AXES[j]}": Quantity(Field.STRESS, itemgetter(index))
        for index, (i, j) in enumerate(TENSOR_INDICES)
    },
    "stress_hoop": Quantity(Field.STRESS, itemgetter(2)),
    "von_mises": Quantity(Field.STRESS, compute_von_mises, 3**0.5),
    "principal_1": Quantity(Field.STRESS, _compute_principal((1, 0, 0)), 2**0.5),
    "principal_2": Quantity(Field.STRESS, _compute_principal((0, 1, 0)), 2**0.5),
    "principal_3": Quantity(Field.STRESS, _compute_principal((0, 0, 1)), 2**0.5),
    "tresca": Quantity(Field.STRESS, _compute_principal((1, 0, -1)), 2.0),
    "temperature": Quantity(Field.TEMPERATURE, itemgetter(0)),
}


@dataclass(frozen=True, kw_only=True)
class ElasticState(FieldState):
    """A solution. Its derived fields must be read before the system is updated again."""

    system: ElasticSystem
    get_recovery: Callable[[], StressRecovery]
    compute_reactions: Callable[[], Vector]
    is_static: bool  # False if only the modes were computed
    frequencies: Vector = field(default_factory=lambda: np.empty(0))
    modes: Matrix = field(default_factory=lambda: np.empty((0, 0)))

    @cached_property
    def stress(self) -> Matrix:
        return self.get_recovery().recover_stress(self.u)

    @cached_property
    def stress_noise(self) -> float:
        """Round-off in the stress, which remains under free expansion and rigid motion."""
        terms = {
            m: [t for t in ts if t.is_thermal]
            for m, ts in self.system.stress_terms.items()
            if m.thermal_strain
        }
        thermal = self.get_recovery().recover_terms(self.u, terms, self.system.temperature)
        shear = max(moduli[Modulus.SHEAR].max() for _, moduli in self.system.iter_moduli())
        strain = np.abs(self.u).max() / np.ptp(self.system.space.mesh.points, axis=1).max()
        scales = np.abs(thermal).max(), np.abs(self.stress).max(), _MOTION_WEIGHT * shear * strain
        return STRESS_NOISE * float(max(scales))

    @cached_property
    def reactions(self) -> Matrix:
        return self.system.get_displacement(self.compute_reactions())

    @cached_property
    def temperature(self) -> Matrix:
        system, recovery = self.system, self.get_recovery()
        result = np.full((1, recovery.site_nodes.size), np.nan)
        for material in (m for m in system.problem.materials if m.temperature):
            cells = slice(None) if material.cells is None else material.cells
            sites = np.unique(recovery.cell_sites[:, cells])
            nodes, values = recovery.site_nodes[sites], dict[str, object](system.parameters)
            values |= {} if system.temperature is None else {"u": system.temperature[nodes]}
            points = system.space.get_coordinates(nodes)
            assert material.temperature is not None
            result[0, sites] = evaluate_at_points(
                material.temperature, points, values, ("temperature",)
            )
        return result

    def get_field(self, kind: Field) -> Matrix:
        """Return (component, node), or (component, site) for stress and temperature."""
        if kind is Field.DISPLACEMENT:
            return self.system.get_displacement(self.u)
        if kind is Field.REACTION:
            return self.reactions
        return self.stress if kind is Field.STRESS else self.temperature
