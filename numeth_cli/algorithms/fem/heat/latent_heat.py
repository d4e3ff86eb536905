"""Step rejection for a skipped peak of the capacity, such as a latent heat.

The local error estimate samples the capacity only at the stages. Interval arithmetic bounds it
between them, for any peak width.
"""

import numpy as np

from numeth_cli.algorithms.fem.core import forms
from numeth_cli.algorithms.fem.core.assembly import BoundTerm
from numeth_cli.algorithms.fem.core.coefficients import bind_quadrature_values, broadcast_to_block
from numeth_cli.algorithms.fem.heat.system import DiscreteSystem, FieldState
from numeth_cli.formula.intervals import compute_enclosure

_PATH_FRACTIONS = np.linspace(0, 1, 9)
_MAX_ENTHALPY_ERROR = 0.005  # relative to the enthalpy change of the step


def has_skipped_capacity_peak(
    system: DiscreteSystem, before: FieldState, after: FieldState
) -> bool:
    """Compare ∫ capacity du over the step with its trapezoidal rule, at one point per cell."""
    enthalpy_change = enthalpy_error = 0.0
    values = system.get_variables(after.t)
    for bound_term in system.mass_sum.state_dependent_terms:
        if not isinstance(bound_term, BoundTerm) or "u" not in bound_term.term.names:
            continue
        for block in bound_term.blocks:
            local = bind_quadrature_values(bound_term.term.names, block, values, before.u)
            local = {name: value[:1] if np.ndim(value) else value for name, value in local.items()}
            final = bind_quadrature_values(frozenset("u"), block, values, after.u)
            increment = final["u"][:1] - local["u"]
            path = local["u"] + np.multiply.outer(_PATH_FRACTIONS, increment[0])
            formula, ends = bound_term.term.entries[None], np.sort([path[:-1], path[1:]], axis=0)
            with np.errstate(all="ignore"):
                capacity = broadcast_to_block(formula(local | {"u": path[[0, -1]]}), block)
                bounds = compute_enclosure(formula, local, {"u": (ends[0], ends[1])})
                mean = broadcast_to_block(np.add(*bounds) / 2, block).mean(axis=0)
            mean = np.where(np.isfinite(mean), mean, capacity.mean(axis=0))
            volumes = forms.integrate_cellwise(block, np.ones((1,) * increment.ndim))
            weights = np.abs(increment * volumes)
            enthalpy_change += (weights * mean).sum()
            trapezoidal = (capacity[0] + capacity[-1]) / 2
            enthalpy_error += (weights * np.abs(mean - trapezoidal)).sum()
    return enthalpy_error > _MAX_ENTHALPY_ERROR * enthalpy_change
