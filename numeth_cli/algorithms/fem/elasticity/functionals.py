"""Outputs of elasticity: displacements, stresses, support forces, mass and frequencies."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numeth_cli.algorithms.fem.core import forms
from numeth_cli.algorithms.fem.core.assembly import BoundTerm, TermSum
from numeth_cli.algorithms.fem.core.blocks import UnstructuredCellBlock, compute_outward_normals
from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.elasticity.forms import TENSOR_INDICES
from numeth_cli.algorithms.fem.elasticity.problem import Modulus
from numeth_cli.algorithms.fem.elasticity.singularities import is_singular_vertex
from numeth_cli.algorithms.fem.elasticity.state import (
    QUANTITIES,
    STRESS_NOISE,
    ElasticState,
    Field,
    Quantity,
)
from numeth_cli.algorithms.fem.elasticity.stress import StressRecovery
from numeth_cli.algorithms.fem.elasticity.system import ElasticSystem
from numeth_cli.algorithms.fem.heat.functionals import OutputDefinition, OutputFunctional
from numeth_cli.algorithms.fem.heat.system import FieldState
from numeth_cli.algorithms.fem.mesh.point_location import locate_points
from numeth_cli.algorithms.fem.mesh.simplices import describe_point
from numeth_cli.algorithms.fem.mesh.topology import find_columns
from numeth_cli.arrays import Array, Indices, Matrix, Vector
from numeth_cli.errors import SpecError

_BARYCENTRIC_TOLERANCE = 1e-4  # a smaller coordinate puts a point on the cell's boundary
_MAX_INTERFACE_JUMP = 0.05  # of the local stress; a larger jump makes a point output ambiguous
_MIN_SINGULAR_JUMP = 2e-3  # of the local stress; with smaller jumps, no singular term is present
_DEVIATORIC_QUANTITIES = ("von_mises", "tresca", "stress_xy", "stress_yz", "stress_xz")
_AVERAGED_KINDS = ("mean", "integral")


@dataclass(frozen=True, eq=False, kw_only=True)
class ElasticOutput(OutputDefinition):
    quantity: str = ""


class ElasticFunctional(OutputFunctional):
    system: ElasticSystem
    output: ElasticOutput

    def __init__(
        self,
        output: ElasticOutput,
        system: ElasticSystem,
        get_recovery: Callable[[], StressRecovery],
    ) -> None:
        super().__init__(output, system)
        self.get_recovery = get_recovery

    def update(self, values: VariableValues) -> None:
        pass

    def compute_magnitude(self, state: FieldState) -> float:
        return float(np.abs(self.evaluate(state)).max())


class FrequencyFunctional(ElasticFunctional):
    def evaluate(self, state: FieldState) -> Array:
        assert isinstance(state, ElasticState)
        return state.frequencies


class MassFunctional(ElasticFunctional):
    @cached_property
    def weights(self) -> TermSum:
        system = self.system
        terms = [BoundTerm.from_term(term, system.space) for term in self.output.density]
        size, values = system.space.dof_count, system.parameters
        return TermSum(terms, size, system.space, values, system.varying, system.movable)

    def update(self, values: VariableValues) -> None:
        self.weights.update(self.system.space, self.system.parameters)

    def evaluate(self, state: FieldState) -> Array:
        system = self.system
        nodal = self.weights.assemble_at(system.space, system.parameters, system.temperature)
        return np.asarray(nodal.sum())


class SampledFunctional(ElasticFunctional):
    """A Lipschitz function of linear samples of a field, which a reduced basis can bound."""

    @property
    @abstractmethod
    def field(self) -> Field: ...

    @property
    @abstractmethod
    def lipschitz_constant(self) -> float:
        """A bound on the output's change, per unit of the largest change of a sample."""

    @abstractmethod
    def sample_field(self, values: Matrix) -> Matrix:
        """Return (component, sample)."""

    @abstractmethod
    def reduce_samples(self, samples: Array) -> Array:
        """Map (component, sample, *batch) to the output, with the batch on the last axes."""

    def evaluate(self, state: FieldState) -> Array:
        assert isinstance(state, ElasticState)
        return np.asarray(self.reduce_samples(self.sample_field(state.get_field(self.field))))


class QuantityFunctional(SampledFunctional):
    """A quantity at points, or over a region or a boundary."""

    sites: Indices = np.empty(0, dtype=np.intp)  # where it reads the field

    @cached_property
    def quantity(self) -> Quantity:
        return QUANTITIES[self.output.quantity]

    @property
    def field(self) -> Field:
        return self.quantity.field

    @property
    def lipschitz_constant(self) -> float:
        return self.quantity.lipschitz_constant

    @property
    def max_order(self) -> int:
        return self.system.space.degree if self.field is Field.STRESS else super().max_order

    def compute_magnitude(self, state: FieldState) -> float:
        assert isinstance(state, ElasticState)
        magnitude = float(np.abs(state.get_field(self.field)).max())
        if self.field is Field.STRESS:
            magnitude = max(magnitude, state.stress_noise / STRESS_NOISE**0.5)
        return magnitude * self.lipschitz_constant / self.quantity.lipschitz_constant

    def find_singular_point(self, state: ElasticState) -> Vector | None:
        """Return the vertex at which this output is an unbounded stress, if there is one."""
        return None

    def compute_error_amplification(self) -> float:
        """Return the error of this output's stress relative to that in the energy norm.

        A cell's error in one normal strain is multiplied by λ + 2μ, against 2μ for a deviator.
        """
        is_deviatoric = self.output.quantity in _DEVIATORIC_QUANTITIES
        if self.field is not Field.STRESS or is_deviatoric or self.output.kind in _AVERAGED_KINDS:
            return 1.0
        ratios = (m[Modulus.BULK] / m[Modulus.SHEAR] for _, m in self.system.iter_moduli())
        largest = max(float(ratio.max()) for ratio in ratios)
        return 1 + largest / 2 - 1 / self.system.problem.normal_count

    def _get_cell_sites(self, cells: Indices) -> Indices:
        if self.field is Field.DISPLACEMENT:
            return self.system.space.get_dofs(self.system.space.mesh.get_cell_vertices(cells))
        return self.get_recovery().cell_sites[:, cells]

    def _get_domain_sites(self) -> tuple[Indices, Indices]:
        """Return the vertices and sites of the output's cells or facets, by (node, simplex)."""
        mesh, output = self.system.space.mesh, self.output
        if output.facets is None:
            cells = np.arange(mesh.n_cells)[slice(None) if output.cells is None else output.cells]
            return mesh.get_cell_vertices(cells), self._get_cell_sites(cells)
        if self.field is Field.DISPLACEMENT:
            return output.facets, self.system.space.get_dofs(output.facets)
        return find_facet_sites(self.get_recovery(), output.facets, output.cells)

    def _find_singular_vertex(self, state: ElasticState, vertices: Indices) -> Vector | None:
        recovery, mesh = self.get_recovery(), self.system.space.mesh
        sites = recovery.cell_sites[: mesh.dim + 1][np.isin(mesh.cells, vertices)]
        jumps = recovery.restrict_to_sites(sites).compute_cell_jumps(state.u, state.stress)
        for vertex in vertices.tolist():
            cells = np.flatnonzero((mesh.cells == vertex).any(axis=0))
            local = np.abs(state.stress[:, recovery.cell_sites[:, cells]]).max()
            is_rough = jumps[cells].max() > _MIN_SINGULAR_JUMP * local + state.stress_noise
            if is_rough and is_singular_vertex(recovery, vertex):
                return mesh.get_coordinates(np.array([vertex]))[:, 0]
        return None


def find_facet_sites(
    recovery: StressRecovery, facets: Indices, region: Array | None = None
) -> tuple[Indices, Indices]:
    """Return `facets`, once for each adjacent cell in `region`, and their sites on that side."""
    space, dim = recovery.system.space, len(facets)
    is_on_facet = np.zeros(space.mesh.n_points, dtype=bool)
    is_on_facet[facets] = True
    is_candidate = is_on_facet[space.mesh.cells].sum(axis=0) >= dim
    cells = np.flatnonzero(is_candidate if region is None else is_candidate & region)
    sides, sites = [], []
    for opposite in range(dim + 1):
        vertices = np.delete(space.mesh.cells[:, cells], opposite, axis=0)
        is_selected = find_columns(facets, vertices) >= 0
        nodes = (space.element.nodes != opposite).all(axis=0)
        sides.append(vertices[:, is_selected])
        sites.append(recovery.cell_sites[:, cells[is_selected]][nodes])
    return np.hstack(sides), np.hstack(sites)


class ElasticPointFunctional(QuantityFunctional):
    """On an interface, the samples are those of each adjacent material."""

    _points = np.empty(0)
    _recovery: StressRecovery | None = None
    is_moving = False

    def update(self, values: VariableValues) -> None:
        space, movable = self.system.space, self.system.movable
        points = np.array(np.broadcast_arrays(*(f(values) for f in self.output.point)), dtype=float)
        recovery = None if self.field is Field.DISPLACEMENT else self.get_recovery()
        if (
            not self.is_moving
            and np.array_equal(points, self._points)
            and recovery is self._recovery
        ):
            return
        self._points = np.empty(0)  # invalidate the cache in case locate_points raises
        flat = points.reshape(len(points), -1)
        cells, barycentric = locate_points(space.mesh, flat, (*self.output.key, "point"))
        vertices = space.mesh.get_cell_vertices(cells)
        is_inside = barycentric > _BARYCENTRIC_TOLERANCE
        self._supports = [v[inside] for v, inside in zip(vertices.T, is_inside, strict=True)]
        self._owners = np.arange(cells.size)  # the point of each sample
        if recovery is not None and (recovery.cell_groups.any() or self.output.cells is not None):
            cells, barycentric = self._split_by_material(recovery, barycentric, flat)
        self.sites = self._get_cell_sites(cells)
        self._weights = space.element.evaluate_basis(barycentric).T
        self._starts = np.searchsorted(self._owners, np.arange(flat.shape[1]))
        self._points, self._recovery = points, recovery
        self.is_moving = movable is not None and bool(movable[vertices].any())

    def _split_by_material(
        self, recovery: StressRecovery, barycentric: Matrix, points: Matrix
    ) -> tuple[Indices, Matrix]:
        mesh, owners, cells, coordinates = self.system.space.mesh, [], [], []
        for index, (support, weights) in enumerate(zip(self._supports, barycentric, strict=True)):
            is_adjacent = np.isin(mesh.cells, support).sum(axis=0) == support.size
            is_adjacent &= True if self.output.cells is None else self.output.cells
            if not (adjacent := np.flatnonzero(is_adjacent)).size:
                message = f"the point {describe_point(points[:, index])} is outside this region"
                raise SpecError(message, (*self.output.key, "region"))
            inner = weights[weights > _BARYCENTRIC_TOLERANCE]
            for cell in adjacent[np.unique(recovery.cell_groups[adjacent], return_index=True)[1]]:
                owners.append(index)
                cells.append(cell)
                coordinates.append((mesh.cells[:, cell, None] == support) @ inner / inner.sum())
        self._owners = np.array(owners)
        return np.array(cells), np.array(coordinates)

    @property
    def is_on_interface(self) -> bool:
        return self._owners.size > self._starts.size

    def sample_field(self, values: Matrix) -> Matrix:
        return (values[:, self.sites] * self._weights).sum(axis=1)

    def reduce_samples(self, samples: Array) -> Array:
        values = self.quantity.compute(samples)
        if self.is_on_interface:
            low, high = (f.reduceat(values, self._starts) for f in (np.minimum, np.maximum))
            local = np.maximum.reduceat(np.abs(samples).max(axis=0), self._starts)
            is_ambiguous = high - low > _MAX_INTERFACE_JUMP * local
            values = np.where(is_ambiguous, np.nan, (low + high) / 2)
        return values.reshape(self._points.shape[1:] + values.shape[1:])

    def evaluate(self, state: FieldState) -> Array:
        assert isinstance(state, ElasticState)
        result = super().evaluate(state)
        if self.is_on_interface and np.isnan(result).any():
            values = self.quantity.compute(self.sample_field(state.get_field(self.field)))
            sides = values[self._owners == np.isnan(result).argmax()]
            if np.abs(values).max() <= state.stress_noise:
                return np.nan_to_num(result)
            raise SpecError(
                f"the point is on an interface, where {self.output.quantity} jumps from "
                f"{sides.min():.4g} to {sides.max():.4g}; choose a side with `region`",
                (*self.output.key, "point"),
            )
        return result

    def find_singular_point(self, state: ElasticState) -> Vector | None:
        if self.field is not Field.STRESS:
            return None
        for support in (s for s in self._supports if s.size < self.system.component_count):
            points = [self._find_singular_vertex(state, vertex) for vertex in support[:, None]]
            if all(point is not None for point in points):
                return points[0]
        return None


class _DomainFunctional(QuantityFunctional):
    _recovery: StressRecovery | None = None

    def update(self, values: VariableValues) -> None:
        recovery = None if self.field is Field.DISPLACEMENT else self.get_recovery()
        if not self.sites.size or recovery is not self._recovery or self.system.movable is not None:
            vertices, sites = self._get_domain_sites()
            if not sites.size:
                raise SpecError("no part of the output lies in it", (*self.output.key, "region"))
            self.sites, self._recovery = np.flatnonzero(np.bincount(sites.ravel())), recovery
            self._bind_domain(vertices, sites)

    def _bind_domain(self, vertices: Indices, sites: Indices) -> None:
        pass

    def sample_field(self, values: Matrix) -> Matrix:
        return values[:, self.sites]


class ElasticExtremumFunctional(_DomainFunctional):
    def reduce_samples(self, samples: Array) -> Array:
        values = self.quantity.compute(samples)
        return values.max(axis=0) if self.output.kind == "max" else values.min(axis=0)

    def _find_site(self, state: ElasticState) -> int:
        values = self.quantity.compute(self.sample_field(state.get_field(self.field)))
        return int(self.sites[values.argmax() if self.output.kind == "max" else values.argmin()])

    def find_location(self, state: FieldState) -> Vector:
        assert isinstance(state, ElasticState)
        sites = np.array([self._find_site(state)])
        nodes = sites if self._recovery is None else self._recovery.site_nodes[sites]
        return self.system.space.get_coordinates(nodes)[:, 0]

    def find_singular_point(self, state: ElasticState) -> Vector | None:
        """Search the cells at the peak, since the discrete peak may lie beside the corner."""
        if self.field is not Field.STRESS:
            return None
        if self.output.kind == "min" and self.output.quantity in ("von_mises", "tresca"):
            return None
        site, mesh = self._find_site(state), self.system.space.mesh
        sites = self.get_recovery().cell_sites
        cells = np.flatnonzero((sites == site).any(axis=0))
        corner_sites = sites[: mesh.dim + 1, cells]
        vertices = mesh.cells[:, cells][np.isin(corner_sites, self.sites)]
        peak = mesh.cells[:, cells][corner_sites == site]
        return self._find_singular_vertex(state, np.append(peak[:1], np.setdiff1d(vertices, peak)))


class ElasticIntegralFunctional(_DomainFunctional):
    """A mean or an integral of the quantity's nodal interpolant."""

    def _bind_domain(self, vertices: Indices, sites: Indices) -> None:
        space = self.system.space
        element = space.element if self.output.facets is None else space.facet_element
        block = UnstructuredCellBlock(element, space.mesh, vertices, sites)
        local = forms.assemble_load_vector(block, np.ones((1, 1)))
        if self.output.facets is not None:  # an interior facet appears once for each side
            first = find_columns(vertices, vertices)
            local = local / np.bincount(first)[first]
        self._weights = np.bincount(sites.ravel(), local.ravel())[self.sites]
        self._weights /= self._weights.sum() if self.output.kind == "mean" else 1.0

    @property
    def lipschitz_constant(self) -> float:
        return self.quantity.lipschitz_constant * float(np.abs(self._weights).sum())

    def reduce_samples(self, samples: Array) -> Array:
        return np.einsum("i,i...->...", self._weights, self.quantity.compute(samples))


class ForceFunctional(SampledFunctional):
    """The sum of the nodal reactions, which balances the loads on any mesh.

    Where two supports fix one component of a node, each gets the recovered traction on its facets
    and an area-weighted part of the remainder.
    """

    field = Field.REACTION
    lipschitz_constant = 1.0

    @cached_property
    def _supports(self) -> list[tuple[Indices, Indices, Indices]]:
        """For each axis: the output's nodes, its junctions, and the supported facets at those."""
        system, supports = self.system, []
        assert self.output.facets is not None
        for axis in range(system.component_count):
            conditions = [c for c in system.problem.dirichlet_conditions if c.component == axis]
            facets = np.hstack([self.output.facets[:, :0], *(c.facets for c in conditions)])
            nodes = system.space.get_dofs(facets)
            is_selected = find_columns(self.output.facets, facets) >= 0
            own = np.unique(nodes[:, is_selected])
            junctions = np.intersect1d(own, nodes[:, ~is_selected])
            supports.append((own, junctions, facets[:, np.isin(nodes, junctions).any(axis=0)]))
        return supports

    @property
    def has_junctions(self) -> bool:
        return any(junctions.size for _, junctions, _ in self._supports)

    def sample_field(self, values: Matrix) -> Matrix:
        pairs = zip(values, self._supports, strict=True)
        return np.array([[component[nodes].sum()] for component, (nodes, _, _) in pairs])

    def reduce_samples(self, samples: Array) -> Array:
        return samples[:, 0]

    def evaluate(self, state: FieldState) -> Array:
        assert isinstance(state, ElasticState)
        force = super().evaluate(state)
        for axis, (_, junctions, facets) in enumerate(self._supports):
            if junctions.size:
                force[axis] -= self._compute_adjacent_force(state, axis, junctions, facets)
        return force

    def _compute_adjacent_force(
        self, state: ElasticState, axis: int, junctions: Indices, facets: Indices
    ) -> float:
        space, (sides, sites) = self.system.space, find_facet_sites(self.get_recovery(), facets)
        assert self.output.facets is not None
        block = UnstructuredCellBlock(space.facet_element, space.mesh, sides, space.get_dofs(sides))
        rows = [TENSOR_INDICES.index((min(axis, j), max(axis, j))) for j in range(space.mesh.dim)]
        stress = block.element.values @ state.stress[rows][:, sites]
        traction = (stress * compute_outward_normals(block)).sum(axis=0)
        loads = forms.assemble_load_vector(block, traction)
        areas = np.broadcast_to(forms.integrate_cellwise(block, np.ones((1, 1))), loads.shape)
        is_other = find_columns(self.output.facets, sides) < 0

        def sum_at_junctions(local: Matrix) -> Vector:
            return np.bincount(block.dofs.ravel(), local.ravel())[junctions]

        total_areas = np.maximum(sum_at_junctions(areas), np.finfo(float).tiny)  # zero on the axis
        remainder = state.reactions[axis, junctions] - sum_at_junctions(loads)
        shares = sum_at_junctions(areas * is_other) / total_areas
        return float((sum_at_junctions(loads * is_other) + shares * remainder).sum())

    def compute_magnitude(self, state: FieldState) -> float:
        assert isinstance(state, ElasticState)
        loads = self.system.assemble_load(0.0, None)
        return float(np.abs(state.reactions).sum() + STRESS_NOISE**0.5 * np.abs(loads).sum())


FUNCTIONAL_TYPES: dict[str, type[ElasticFunctional]] = {
    "point": ElasticPointFunctional,
    "min": ElasticExtremumFunctional,
    "max": ElasticExtremumFunctional,
    "mean": ElasticIntegralFunctional,
    "integral": ElasticIntegralFunctional,
    "force": ForceFunctional,
    "mass": MassFunctional,
    "frequencies": FrequencyFunctional,
}
