"""Output functionals: point values, integrals, extrema and boundary inflows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from numeth_cli.algorithms.fem.core import forms
from numeth_cli.algorithms.fem.core.assembly import BoundTerm, TermSum
from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.core.terms import SpecKey, WeakFormTerm
from numeth_cli.algorithms.fem.heat.flux import compute_facet_flux, compute_heat_gain
from numeth_cli.algorithms.fem.heat.system import DiscreteSystem, FieldState
from numeth_cli.algorithms.fem.mesh.point_location import locate_points
from numeth_cli.algorithms.fem.mesh.simplices import Mask
from numeth_cli.algorithms.fem.mesh.topology import find_columns
from numeth_cli.arrays import Array, Indices, Matrix, Vector
from numeth_cli.errors import SpecError
from numeth_cli.formula import Formula, parse_formula

OutputKind = Literal[
    "point", "min", "max", "mean", "integral", "inflow", "force", "mass", "frequencies"
]


@dataclass(frozen=True, eq=False)
class OutputDefinition:
    kind: OutputKind
    key: SpecKey
    cells: Mask | None = None  # None for all cells, or if `facets` or `point` is given
    facets: Indices | None = None
    point: Sequence[Formula] = ()
    time: Sequence[Formula] = ()  # one for a number, several for a vector; by default, the end
    over_time: Literal["min", "max"] | None = None
    density: Sequence[WeakFormTerm] = ()  # weight of a mean or an integral; by default, one

    def build_unit_load(self) -> WeakFormTerm:
        return WeakFormTerm("load", {None: parse_formula("1")}, self.key, self.cells, self.facets)


class OutputFunctional(ABC):
    """An output bound to a discrete system."""

    def __init__(self, output: OutputDefinition, system: DiscreteSystem) -> None:
        self.output, self.system = output, system

    @property
    def max_order(self) -> int:
        """The order of convergence in the cell size, for a smooth solution."""
        return 2 * self.system.space.degree

    @abstractmethod
    def update(self, values: VariableValues) -> None:
        """Recompute for new parameter values and a possibly moved mesh."""

    @abstractmethod
    def evaluate(self, state: FieldState) -> Array:
        """Return a scalar, or a vector for a point output with several positions."""

    def compute_magnitude(self, state: FieldState) -> float:
        """Return the magnitude of the summed terms, which scales the output's round-off."""
        return float(np.abs(state.u).max())


class PointFunctional(OutputFunctional):
    _points = np.empty(0)
    is_moving = False

    def update(self, values: VariableValues) -> None:
        space, movable = self.system.space, self.system.movable
        points = np.array(np.broadcast_arrays(*(f(values) for f in self.output.point)), dtype=float)
        if not self.is_moving and np.array_equal(points, self._points):
            return
        flat, self._shape = points.reshape(len(points), -1), points.shape[1:]
        distinct, self._inverse_indices = np.unique(flat, axis=1, return_inverse=True)
        self._points = np.empty(0)  # invalidate the cache in case locate_points raises
        cells, barycentric = locate_points(space.mesh, distinct, (*self.output.key, "point"))
        vertices = space.mesh.get_cell_vertices(cells)
        self.dofs = space.get_dofs(vertices)
        self.weights = space.element.evaluate_basis(barycentric).T
        self._points, self.is_moving = points, movable is not None and bool(movable[vertices].any())

    def evaluate(self, state: FieldState) -> Array:
        return self.expand_to_points((state.u[self.dofs] * self.weights).sum(axis=0))

    def expand_to_points(self, point_values: Array) -> Array:
        """Map values at the distinct points to the requested points."""
        shape = self._shape + point_values.shape[1:]
        return point_values[self._inverse_indices.ravel()].reshape(shape)


class IntegralFunctional(OutputFunctional):
    """A mean or an integral."""

    def __init__(self, output: OutputDefinition, system: DiscreteSystem) -> None:
        super().__init__(output, system)
        space, density = system.space, output.density or [output.build_unit_load()]
        terms = [BoundTerm.from_term(term, space) for term in density]
        self.weights = TermSum(
            terms, space.dof_count, space, system.parameters, system.varying, system.movable
        )

    def update(self, values: VariableValues) -> None:
        space = self.system.space
        self.weights.update(space, values)
        self._weights = self.weights.assemble_at(space, values, None)
        self._measure = self._weights.sum() if self.output.kind == "mean" else 1.0

    def evaluate(self, state: FieldState) -> Array:
        return np.asarray(np.einsum("i,i->", self._weights, state.u) / self._measure)

    def compute_magnitude(self, state: FieldState) -> float:
        return super().compute_magnitude(state) * float(self._weights.sum() / self._measure)


class ExtremumFunctional(OutputFunctional):
    """The minimum or maximum nodal value."""

    def __init__(self, output: OutputDefinition, system: DiscreteSystem) -> None:
        super().__init__(output, system)
        self.dofs: Indices | slice = slice(None)
        if output.cells is not None or output.facets is not None:
            counts = np.zeros(system.space.dof_count)
            for block in system.space.build_blocks(output.cells, output.facets):
                ones = np.ones((block.element.nodes.shape[1], *block.shape))
                mask = 1 if block.cell_mask is None else block.cell_mask
                block.scatter_add(ones * mask, counts)
            self.dofs = np.flatnonzero(counts)
        self.sign = 1 if output.kind == "max" else -1

    def update(self, values: VariableValues) -> None:
        pass

    def evaluate(self, state: FieldState) -> Array:
        u = state.u[self.dofs]
        return np.asarray(u.max() if self.sign > 0 else u.min())

    def find_node(self, u: Vector) -> int:
        index = int((self.sign * u[self.dofs]).argmax())
        return index if isinstance(self.dofs, slice) else int(self.dofs[index])

    def find_location(self, state: FieldState) -> Vector:
        return self.system.space.get_coordinates(np.array([self.find_node(state.u)]))[:, 0]


class InflowFunctional(OutputFunctional):
    """The consistent boundary inflow, which satisfies the discrete heat balance exactly.

    On a Dirichlet boundary it is the sum of the nodal reactions. At a junction of two such
    boundaries, each gets the flux through its facets and an area-weighted part of the remainder.
    """

    def __init__(self, output: OutputDefinition, system: DiscreteSystem) -> None:
        super().__init__(output, system)
        facets, space, problem = output.facets, system.space, system.problem
        assert facets is not None
        self.natural_terms, self._facets = [], facets
        self._cached_inflows: tuple[FieldState | None, list[float]] = None, []
        has_condition = find_columns(problem.dirichlet_facets, facets) >= 0
        for term in (term for term in problem.terms if term.facets is not None):
            is_shared = find_columns(term.facets, facets) >= 0  # type: ignore[arg-type]
            has_condition |= is_shared
            if is_shared.any():
                shared_term = replace(term, facets=facets[:, is_shared])
                self.natural_terms.append(BoundTerm.from_term(shared_term, space))
        others = facets[:, ~has_condition]
        if others.size and (find_columns(space.mesh.exterior_facets, others) < 0).any():
            raise SpecError(
                "this boundary has interior facets without a boundary condition, where the inflow "
                "is undefined. Choose an exterior boundary.",
                key=(*output.key, "inflow"),
            )
        is_selected = find_columns(facets, problem.dirichlet_facets) >= 0
        dofs = space.get_dofs(problem.dirichlet_facets)
        self.dofs = np.unique(dofs[:, is_selected])
        self.junction_dofs = np.intersect1d(self.dofs, dofs[:, ~is_selected])
        is_at_junction = np.isin(dofs, self.junction_dofs).any(axis=0)
        self._junction_facets = problem.dirichlet_facets[:, is_at_junction]
        self._is_selected = is_selected[is_at_junction]
        if self.junction_dofs.size:
            self._owner_cells = space.mesh.find_adjacent_cells(self._junction_facets)

    def update(self, values: VariableValues) -> None:
        if self.system.movable is not None:
            self.natural_terms = [t.with_mesh(self.system.space.mesh) for t in self.natural_terms]

    def compute_magnitude(self, state: FieldState) -> float:
        magnitude = sum(map(abs, self._compute_natural_inflows(state)))
        if self.dofs.size:
            diagonal = self.system.assemble_operator(state.t, state.u)[self.dofs]
            magnitude += np.abs(diagonal * state.u[self.dofs]).sum()
        return float(magnitude)

    def _compute_natural_inflows(self, state: FieldState) -> list[float]:
        """Return the inflow of each natural boundary term, cached for the last state."""
        if self._cached_inflows[0] is not state:
            gains, values = [], self.system.get_variables(state.t)
            for bound_term in self.natural_terms:
                for block in bound_term.resolve_blocks(self.system.space, values):
                    gain = compute_heat_gain(bound_term.term, block, values, state)
                    gains.append(forms.assemble_load_vector(block, gain).sum())
            self._cached_inflows = state, gains
        return self._cached_inflows[1]

    def evaluate(self, state: FieldState) -> Array:
        system, fluxes, total = self.system, state.boundary_fluxes, np.zeros(())
        if fluxes is None:
            total += sum(self._compute_natural_inflows(state))
        else:
            total += fluxes.facet_inflows[find_columns(self._facets, fluxes.facets) >= 0].sum()
        if self.dofs.size == 0:
            return total
        if system.problem.is_transient and state.rate is None:
            return total + np.nan  # reactions need ∂u/∂t, which is not known at the start
        reactions = system.compute_residual(state) if fluxes is None else fluxes.reactions
        total += reactions[self.dofs].sum()
        if self.junction_dofs.size:
            total -= self._compute_adjacent_reaction(state, reactions)
        return total

    def _compute_adjacent_reaction(self, state: FieldState, reactions: Vector) -> float:
        space = self.system.space
        (block,) = space.build_facet_blocks(self._junction_facets)
        flux = compute_facet_flux(self.system, state, self._junction_facets, self._owner_cells)
        loads = forms.assemble_load_vector(block, block.element.rule.points @ flux)
        areas = np.broadcast_to(forms.integrate_cellwise(block, np.ones((1, 1))), loads.shape)

        def scatter_to_junction(local: Matrix) -> Vector:
            nodal = np.zeros(space.dof_count)
            block.scatter_add(local, nodal)
            return nodal[self.junction_dofs]

        area_fraction = scatter_to_junction(areas * ~self._is_selected) / scatter_to_junction(areas)
        remainder = area_fraction * (reactions[self.junction_dofs] - scatter_to_junction(loads))
        return float((scatter_to_junction(loads * ~self._is_selected) + remainder).sum())


_FUNCTIONAL_TYPES: dict[str, type[OutputFunctional]] = {
    "point": PointFunctional,
    "min": ExtremumFunctional,
    "max": ExtremumFunctional,
    "mean": IntegralFunctional,
    "integral": IntegralFunctional,
    "inflow": InflowFunctional,
}


def create_functional(output: OutputDefinition, system: DiscreteSystem) -> OutputFunctional:
    return _FUNCTIONAL_TYPES[output.kind](output, system)
