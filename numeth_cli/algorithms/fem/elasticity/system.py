"""The discrete system  K u = f  of elasticity, with the unknowns ordered by component."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from numeth_cli.algorithms.fem.core import forms
from numeth_cli.algorithms.fem.core.assembly import BoundTerm, TermSum
from numeth_cli.algorithms.fem.core.blocks import CellBlock
from numeth_cli.algorithms.fem.core.coefficients import VariableValues, evaluate_coefficient
from numeth_cli.algorithms.fem.core.sparsity import CsrSparsityPattern
from numeth_cli.algorithms.fem.core.terms import WeakFormTerm
from numeth_cli.algorithms.fem.elasticity.forms import (
    add_stress,
    add_stress_load,
    assemble_stiffness_matrices,
    compute_strain,
    get_tensor_indices,
)
from numeth_cli.algorithms.fem.elasticity.loads import Coefficient, ThermalLoad
from numeth_cli.algorithms.fem.elasticity.problem import (
    ElasticProblem,
    Material,
    Modulus,
    StressTerm,
)
from numeth_cli.algorithms.fem.heat.system import DiscreteSystem
from numeth_cli.algorithms.fem.heat.thin_features import check_conductivity_resolved
from numeth_cli.algorithms.fem.mesh.simplices import Mesh
from numeth_cli.arrays import Array, Indices, Vector
from numeth_cli.formula import Formula


@dataclass(frozen=True)
class _VectorElement:
    """The layout of a local matrix with several components at each node."""

    size: int

    @cached_property
    def pairs(self) -> Indices:
        return np.hstack([np.diag_indices(self.size), np.triu_indices(self.size, 1)])


def evaluate_stress_term(
    term: StressTerm, block: CellBlock, values: VariableValues, temperature: Vector | None
) -> Array:
    weak_term = WeakFormTerm("stiffness", {None: term.coefficient}, term.key)
    return evaluate_coefficient(weak_term, block, values, temperature)[None]


class ElasticSystem(DiscreteSystem):
    """`space` is that of one component. Matrices are assembled only on demand."""

    problem: ElasticProblem
    temperature: Vector | None = None  # nodal values of u in the formulas
    pinned_dofs: Indices = np.empty(0, dtype=np.intp)  # fixed only to remove rigid motion

    @cached_property
    def _element(self) -> _VectorElement:
        return _VectorElement(self.component_count * self.space.element.nodes.shape[1])

    @cached_property
    def pattern(self) -> CsrSparsityPattern:
        dofs = self._expand_components(self.space.cell_dofs)
        return CsrSparsityPattern(self.dof_count, self._element, dofs)

    def pin_dofs(self, dofs: Indices) -> None:
        """Also fix `dofs` at zero."""
        previous, counts = self.dirichlet_dofs, self._dirichlet_counts
        self.pinned_dofs, self.dirichlet_dofs = dofs, np.union1d(previous, dofs)
        positions = np.searchsorted(self.dirichlet_dofs, previous)
        self._dirichlet_indices = [positions[indices] for indices in self._dirichlet_indices]
        self._dirichlet_counts = np.ones(self.dirichlet_dofs.size, dtype=counts.dtype)
        self._dirichlet_counts[positions] = counts
        self.update(self.parameters)

    def _expand_components(self, nodes: Indices) -> Indices:
        return np.vstack([nodes + i * self.space.dof_count for i in range(self.component_count)])

    def _build_term_sums(self) -> None:
        problem, self._sums, self._row_sums = self.problem, [], None
        self._entry_indices: dict[int, tuple[object, Indices]] = {}
        self.stress_terms = {m: list(problem.iter_stress_terms(m)) for m in problem.materials}
        self._blocks = {m: self.space.build_cell_blocks(m.cells) for m in problem.materials}
        self.check_materials()  # before an invalid value reaches a thermal load
        loads = [BoundTerm.from_term(t, self.space) for t in problem.terms if t.role == "load"]
        self.load_sum = self._create_sum([*loads, *self.bind_stress_terms(thermal=True)])

    def _create_sum(self, terms: list[BoundTerm], size: int | None = None) -> TermSum:
        space, values = self.space, self.parameters
        total = TermSum(terms, size or self.dof_count, space, values, self.varying, self.movable)
        self._sums.append(total)
        if size is not None:
            total.update(space, values)
        return total

    def bind_stress_terms(self, *, thermal: bool) -> Iterator[BoundTerm]:
        for material, terms in self.stress_terms.items():
            for term in (term for term in terms if term.is_thermal == thermal):
                yield self.bind_stress_term(material, term)

    def bind_stress_term(self, material: Material, term: StressTerm) -> BoundTerm:
        entries: dict[forms.TensorComponent, Formula] = {None: term.coefficient}
        if term.is_thermal:
            weak_term = WeakFormTerm("prestress", entries, term.key, form=ThermalLoad(term.modulus))
        else:
            form = partial(self._add_stiffness, term.modulus)
            weak_term = WeakFormTerm("stiffness", entries, term.key, form=form)
        return BoundTerm(replace(weak_term, cells=material.cells), self._blocks[material])

    @cached_property
    def operator_sum(self) -> TermSum:  # type: ignore[override]
        return self._create_sum(list(self.bind_stress_terms(thermal=False)), self.pattern.size)

    @cached_property
    def mass_sum(self) -> TermSum:  # type: ignore[override]
        terms = [replace(t, form=self._add_mass) for t in self.problem.terms if t.role == "mass"]
        bound_terms = [BoundTerm.from_term(term, self.space) for term in terms]
        return self._create_sum(bound_terms, self.pattern.size)

    def _add_stiffness(
        self, modulus: Modulus, block: CellBlock, c: Coefficient, total: Vector
    ) -> None:
        if c[None].any():
            local = assemble_stiffness_matrices(block, modulus, c[None], self.problem.normal_count)
            rows, columns = self._element.pairs
            np.add.at(total, self._find_entry_indices(block), local[:, rows, columns].ravel())

    def _find_entry_indices(self, block: CellBlock) -> Indices:
        """Return the storage index of each (cell, pair), cached for blocks that only move."""
        key = getattr(block, "dofs", block)
        if id(key) not in self._entry_indices:
            rows, columns = self._expand_components(self._get_nodes(block))[self._element.pairs]
            indices = self.pattern.find_entry_indices(rows.T, columns.T).ravel()
            if key is block:
                return indices
            self._entry_indices[id(key)] = key, indices  # the reference keeps the id unique
        return self._entry_indices[id(key)][1]

    def _get_nodes(self, block: CellBlock) -> Indices:
        nodes = getattr(block, "dofs", None)
        nodes = block.gather_values(np.arange(self.space.dof_count)) if nodes is None else nodes
        return np.reshape(nodes, (len(nodes), -1))

    def _add_mass(self, block: CellBlock, c: Coefficient, total: Vector) -> None:
        local = forms.assemble_mass_matrix(block, c[None])
        local = np.broadcast_to(local, (len(local), *block.shape))
        if restrict := getattr(block, "restrict_matrices", None):
            local = restrict(local)
        nodes = self._get_nodes(block)[block.element.pairs]
        for axis in range(self.component_count):
            indices = self.pattern.find_entry_indices(*nodes + axis * self.space.dof_count)
            np.add.at(total, indices.ravel(), local.ravel())

    def update(self, parameters: Mapping[str, float], mesh: Mesh | None = None) -> None:
        if mesh is not None:
            self._blocks = {m: [b.with_mesh(mesh) for b in bs] for m, bs in self._blocks.items()}
        super().update(parameters, mesh)

    def _iter_bounds(self) -> Iterator[tuple[Material, WeakFormTerm]]:
        for material in self.problem.materials:
            for bound in self.problem.list_bounds(material):
                entries: dict[forms.TensorComponent, Formula] = {None: bound.formula}
                term = WeakFormTerm("stiffness", entries, bound.key, material.cells, bounds=[bound])
                yield material, term

    def check_materials(self, u: Vector | None = None) -> None:
        """Check the properties that depend on the temperature if `u` is given, else the others."""
        for material, term in self._iter_bounds():
            if ("u" in term.names) == (u is not None):
                for block in self._blocks[material]:
                    evaluate_coefficient(term, block, self.parameters, u)
                if u is None and term.key == material.youngs_modulus.key:
                    check_conductivity_resolved(term, self.space, self.parameters)

    def iter_moduli(self) -> Iterator[tuple[CellBlock, dict[Modulus, Array]]]:
        """Yield each block with its moduli at the quadrature points."""
        values, temperature = self.parameters, self.temperature
        for material, blocks in self._blocks.items():
            terms = [term for term in self.stress_terms[material] if not term.is_thermal]
            for b in blocks:
                yield b, {t.modulus: evaluate_stress_term(t, b, values, temperature) for t in terms}

    def compute_internal_forces(self, u: Vector) -> Vector:
        """Return K u by way of the strains, so that rigid motion causes no spurious resultant."""
        total, indices = np.zeros(self.dof_count), get_tensor_indices(self.component_count)
        for block, moduli in self.iter_moduli():
            strain = compute_strain(block, self.get_displacement(u))
            stress = np.zeros_like(strain)
            for modulus, c in moduli.items():
                add_stress(stress, block, modulus, c, strain, self.problem.normal_count)
            entries = dict(zip(indices, stress, strict=True))
            add_stress_load(block, entries, self.get_displacement(total))
        return total

    def assemble_operator(self, t: float, u: Vector | None) -> Vector:
        return super().assemble_operator(t, self.temperature)

    def assemble_mass(self, t: float, u: Vector | None) -> Vector:
        return super().assemble_mass(t, self.temperature)

    def assemble_load(self, t: float, u: Vector | None) -> Vector:
        return super().assemble_load(t, self.temperature)

    def get_displacement(self, u: Vector) -> Array:
        return u.reshape(self.component_count, -1)
