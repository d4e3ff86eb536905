"""Certified reduced-basis outputs: values at many points, each with an error bound."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.heat.functionals import (
    ExtremumFunctional,
    InflowFunctional,
    PointFunctional,
)
from numeth_cli.algorithms.fem.heat.implicit_solver import EPSILON
from numeth_cli.algorithms.fem.heat.simulation import Simulation, Solution
from numeth_cli.algorithms.fem.reduced.affine import AffineExpansion, AffineForm, evaluate_weights
from numeth_cli.algorithms.fem.reduced.basis import GalerkinProjection, ReducedBasis
from numeth_cli.arrays import Array, Matrix, Vector

_MAX_EXTREMUM_ADJOINT_COUNT = 3  # nodes of one max or min whose bound is sharpened by an adjoint
_ADJOINT_ERROR_FRACTION = 0.3  # of the largest error, for an output's adjoint to enter the basis
_INFLOW_NOISE = 16 * EPSILON  # relative to the terms of an inflow
_MIN_COERCIVITY = 1e-12
_MAX_REDUCIBLE_NOISE = 0.1  # with a larger error bound, the basis is extended despite round-off


@dataclass(frozen=True)
class CertifiedOutputs:
    outputs: dict[str, Array]  # with points on the last axis
    error_bounds: Matrix  # (output, point), relative; NaN where no basis can certify the point


class ReducedModel:
    basis_type = ReducedBasis

    def __init__(
        self,
        form: AffineForm,
        simulation: Simulation,
        update: Callable[[Mapping[str, float]], None],
        reference: Mapping[str, float],
        tolerance: float,
        rows: VariableValues,
    ) -> None:
        """`update` sets the simulation's parameters."""
        self._form, self._simulation, self._update = form, simulation, update
        self._reference, self.tolerance, self._lift = reference, tolerance, form.lift.matrix
        self._round_off = dict.fromkeys(simulation.functionals, 0.0)
        self._solve_full_order(reference, rows)
        self._theta = evaluate_weights(form.operator.factors, form.extend_values(reference), 1)
        self.basis = self.basis_type(form.operator, simulation)
        self.basis.add_right_hand_side(form.load)
        self._adjoints = {
            k: self.basis.add_right_hand_side(f.weights) for k, f in form.functionals.items()
        }
        self._extremum_adjoints: dict[str, dict[int, int]] = {}  # output → node → rhs index

    def locate_probes(self, rows: VariableValues) -> None:
        for functional in self._simulation.functionals.values():
            functional.update({**self._reference, **rows})

    def extend_basis(
        self, point: Mapping[str, float], errors: Vector, rows: VariableValues
    ) -> tuple[dict[str, Array], bool]:
        """Return the full-order outputs at `point`, and whether the basis grew.

        The snapshots are the solution and the adjoints of the outputs with the largest `errors`.
        """
        simulation, values = self._simulation, {**self._reference, **point}
        solution = self._solve_full_order(values, rows)
        snapshots, extended = [solution.state.u], self._form.extend_values(values)
        min_error = max(_ADJOINT_ERROR_FRACTION * errors.max(), self.tolerance)
        for name, error in zip(simulation.functionals, errors, strict=True):
            rhs_index = self._get_adjoint_index(name, solution.state.u)
            if rhs_index is not None and error >= min_error:
                load = self.basis.right_hand_sides[rhs_index].evaluate(extended, 1)[0]
                snapshots.append(simulation.solver.solve(load))
        is_added = [self.basis.add_snapshot(snapshot) for snapshot in snapshots]
        return {name: np.asarray(y) for name, y in solution.outputs.items()}, any(is_added)

    def _solve_full_order(self, values: Mapping[str, float], rows: VariableValues) -> Solution:
        """Solve at `values`, and update the round-off estimates of the inflows."""
        self._update(values)
        solution = self._simulation.run(rows)
        for name, functional in self._simulation.functionals.items():
            if isinstance(functional, InflowFunctional):
                noise = _INFLOW_NOISE * functional.compute_magnitude(solution.state)
                self._round_off[name] = max(noise, self._round_off[name])
        return solution

    def _get_adjoint_index(self, name: str, u: Vector) -> int | None:
        """Return the index of the output's adjoint right-hand side, or None."""
        functional = self._simulation.functionals[name]
        if not isinstance(functional, ExtremumFunctional):
            return self._adjoints.get(name)
        node_adjoints = self._extremum_adjoints.setdefault(name, {})
        node = functional.find_node(u)
        has_room = len(node_adjoints) < _MAX_EXTREMUM_ADJOINT_COUNT
        if has_room and node not in node_adjoints and self._simulation.solver.is_free[node]:
            unit = AffineExpansion(u.size, [()], [(np.arange(u.size) == node).astype(float)])
            node_adjoints[node] = self.basis.add_right_hand_side(unit)
        return node_adjoints.get(node)

    def evaluate_with_bounds(self, points: Mapping[str, Vector], count: int) -> CertifiedOutputs:
        form, values = self._form, self._form.extend_values({**self._reference, **points})
        theta = evaluate_weights(form.operator.factors, values, count)
        weights = [evaluate_weights(b.factors, values, count) for b in self.basis.right_hand_sides]
        lift = evaluate_weights(form.lift.factors, values, count)
        with np.errstate(all="ignore"):
            alpha = form.bound_coercivity(values, self._reference, count)
            is_valid = np.isfinite(np.hstack([theta, lift, *weights])).all(axis=1)
            is_valid &= alpha > _MIN_COERCIVITY
            theta[~is_valid] = self._theta
            projection = self._solve_projected(theta, weights)
            outputs, errors = {}, np.empty((len(self._round_off), count))
            for error, (name, rounding) in zip(errors, self._round_off.items(), strict=True):
                outputs[name], bound = self._evaluate_output(name, projection, alpha, values, lift)
                size = np.abs(outputs[name])
                error[:] = np.where(bound == 0, 0.0, bound / size).reshape(-1, count).max(axis=0)
                noise = np.maximum(projection.round_off, rounding and rounding / size)
                is_reducible = error > np.minimum(noise, _MAX_REDUCIBLE_NOISE)
                is_valid &= (noise <= self.tolerance) | is_reducible
                np.maximum(error, noise, out=error)
        return CertifiedOutputs(outputs, np.where(is_valid, errors, np.nan))

    def _solve_projected(self, theta: Matrix, weights: list[Matrix]) -> GalerkinProjection:
        return self.basis.solve_projected(theta, weights)

    def _evaluate_output(
        self,
        name: str,
        projection: GalerkinProjection,
        alpha: Vector,
        values: VariableValues,
        lift: Matrix,
    ) -> tuple[Array, Array]:
        """Return an output and its absolute error bound."""
        functional, basis = self._simulation.functionals[name], self.basis
        c, residuals = projection.coefficients, projection.residuals
        error = residuals[:, 0] / alpha  # of the field, in the reference matrix's norm
        if (rhs_index := self._adjoints.get(name)) is not None:
            form = self._form.functionals[name]
            offset, divisor = (
                e.evaluate(values, len(c))[:, 0] for e in (form.offset, form.divisor)
            )
            value = (projection.loads[:, rhs_index] * c).sum(axis=1) + offset
            return value / divisor, error * residuals[:, rhs_index] / np.abs(divisor)
        if isinstance(functional, ExtremumFunctional):
            return self._evaluate_extremum(name, functional, projection, error, lift)
        assert isinstance(functional, PointFunctional)
        dofs, weights = functional.dofs, functional.weights
        nodal = c @ basis.vectors[:, dofs.ravel()] + lift @ self._lift[:, dofs.ravel()]
        value = (nodal.reshape(len(c), *dofs.shape) * weights).sum(axis=1).T
        bound = (basis.nodal_bounds[dofs] * np.abs(weights)).sum(axis=0)[:, None] * error
        return functional.expand_to_points(value), functional.expand_to_points(bound)

    def _evaluate_extremum(
        self,
        name: str,
        functional: ExtremumFunctional,
        projection: GalerkinProjection,
        error: Vector,
        lift: Matrix,
    ) -> tuple[Vector, Vector]:
        """Bound Dirichlet nodes exactly, nodes with an adjoint by it, and the rest by the field."""
        is_free, sign = self._simulation.solver.is_free, functional.sign
        dofs = np.arange(is_free.size)[functional.dofs]
        is_fixed = ~is_free[dofs]
        maxima = [(sign * lift @ self._lift[:, dofs[is_fixed]]).max(axis=1, initial=-np.inf)]
        error_bounds = [np.zeros(error.size)]
        nodal = sign * projection.coefficients @ self.basis.vectors[:, functional.dofs]
        nodal[:, is_fixed] = -np.inf
        for node, rhs_index in self._extremum_adjoints.get(name, {}).items():
            column = nodal[:, np.searchsorted(dofs, node)]
            maxima.append(column.copy())
            error_bounds.append(error * projection.residuals[:, rhs_index])
            column[:] = -np.inf
        maxima.append(nodal.max(axis=1))
        error_bounds.append(error * self.basis.nodal_bounds[dofs].max())
        maximum = np.max(maxima, axis=0)
        return sign * maximum, (np.array(maxima) - maximum + error_bounds).max(axis=0)
