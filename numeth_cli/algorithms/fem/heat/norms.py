"""Error norms relative to an exact solution."""

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import bind_quadrature_values, evaluate_at_points
from numeth_cli.algorithms.fem.core.elements import get_lagrange_element
from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.algorithms.fem.heat.system import DiscreteSystem, FieldState
from numeth_cli.formula import Formula


def compute_error_norms(
    system: DiscreteSystem, state: FieldState, exact: Formula
) -> dict[str, float]:
    """‖e‖ and ‖∇e‖ in L², by a finer rule than the assembly's, and the largest nodal error."""
    space, values = system.space, system.get_variables(state.t)
    dim = space.mesh.dim
    element = get_lagrange_element(
        dim, space.degree, space.degree + 2, axisymmetric=space.element.axisymmetric
    )
    axes = [name for name in AXES[:dim] if name in exact.names]
    squared_norms = np.zeros(2)
    for block in space.build_cell_blocks(element=element):
        local = bind_quadrature_values(frozenset(axes), block, values, None)
        value, exact_gradient = exact.evaluate_partials(local, axes)
        error = (block.interpolate_field(state.u) - value) ** 2
        gradient_error = sum(
            (component - exact_gradient.get(name, 0.0)) ** 2
            for name, component in zip(AXES, block.evaluate_gradient(state.u), strict=False)
        )
        for i, integrand in enumerate((error, gradient_error)):
            weighted = np.broadcast_to(integrand * block.measure, error.shape)
            squared_norms[i] += element.rule.weights @ weighted.reshape(len(error), -1).sum(axis=1)
    nodal_errors = state.u - evaluate_at_points(exact, space.nodes, values, ("exact",))
    l2, h1 = np.sqrt(squared_norms).tolist()
    return {"l2": l2, "h1": h1, "max": float(np.abs(nodal_errors).max())}
