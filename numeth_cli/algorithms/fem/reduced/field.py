"""A whole heat solution as an affine expansion, whose weights come from a Galerkin projection."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.heat.simulation import Simulation
from numeth_cli.algorithms.fem.reduced.affine import (
    AffineExpansion,
    build_affine_form,
    evaluate_weights,
)
from numeth_cli.algorithms.fem.reduced.basis import ReducedBasis
from numeth_cli.arrays import Array, Matrix, Vector

_WEIGHTS_KEY = "weights of the field"  # in VariableValues; not a valid parameter name
_TRAINING_SET_SIZE, _MAX_BASIS_SIZE = 256, 80
_TRAINING_MARGIN = 0.03  # on the tolerance, so that it also holds away from the training set


def _get_weight(index: int, values: VariableValues) -> Array:
    return values[_WEIGHTS_KEY][:, index]


class ReducedField:
    """`tolerance` bounds the nodal error, relative to the largest value at the reference point."""

    def __init__(
        self, simulation: Simulation, points: Mapping[str, Vector], tolerance: float
    ) -> None:
        """Train the basis greedily on `points`, which hold the varying parameters."""
        system, self._form = simulation.system, build_affine_form(simulation, {})
        training = {name: points[name][:_TRAINING_SET_SIZE] for name in system.varying}
        medians = {name: float(np.median(points[name])) for name in system.varying}
        self._reference = {**system.parameters, **medians}
        system.update(self._reference)
        u = simulation.run().state.u
        self._basis = ReducedBasis(self._form.operator, simulation)
        self._basis.add_right_hand_side(self._form.load)
        self._max_error = tolerance * np.abs(u).max()
        self._basis.add_snapshot(u)
        while len(self._basis) < _MAX_BASIS_SIZE:
            errors = np.nan_to_num(self._solve_projected(training)[1], nan=0.0, posinf=0.0)
            if errors.max() <= _TRAINING_MARGIN * self._max_error:
                break
            system.update(self._reference | {k: x[errors.argmax()] for k, x in training.items()})
            if not self._basis.add_snapshot(simulation.run().state.u):
                break

    def _solve_projected(self, points: VariableValues) -> tuple[Matrix, Vector]:
        """Return the weights of the lift's parts and the basis vectors, and the error bounds."""
        values = self._reference | {k: x for k, x in points.items() if k in self._reference}
        form, count = self._form, max(map(np.size, points.values()))
        theta, load, lift = (
            evaluate_weights(each.factors, values, count)
            for each in (form.operator, form.load, form.lift)
        )
        with np.errstate(all="ignore"):
            alpha = form.bound_coercivity(values, self._reference, count)
            theta[~(alpha > 0)] = evaluate_weights(form.operator.factors, self._reference, 1)
            projection = self._basis.solve_projected(theta, [load])
            errors = self._basis.nodal_bounds.max() * projection.residuals[:, 0] / alpha
        return np.hstack([lift, projection.coefficients]), np.where(alpha > 0, errors, np.nan)

    def extend_values(self, values: VariableValues) -> VariableValues:
        """Add the expansion's weights, which are NaN where the tolerance is not met."""
        weights, errors = self._solve_projected(values)
        weights[~(errors <= self._max_error)] = np.nan
        return {**values, _WEIGHTS_KEY: weights}

    @property
    def expansion(self) -> AffineExpansion:
        parts = [*self._form.lift.parts, *self._basis.vectors]
        factors = [(partial(_get_weight, index),) for index in range(len(parts))]
        return AffineExpansion(self._form.lift.size, [*factors], parts)
