"""Repeated solves of one spec, which recompute only what the varying parameters affect."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from numeth_cli.algorithms.fem.heat.adaptivity import solve_adaptively
from numeth_cli.algorithms.fem.heat.simulation import Observer, Simulation, SimulationCase, Solution
from numeth_cli.algorithms.fem.mesh.simplices import Mesh
from numeth_cli.algorithms.fem.solvers.selection import estimate_dof_count
from numeth_cli.arrays import Array, Vector
from numeth_cli.errors import RunError
from numeth_cli.models.kinds.fem.spec.binding import (
    CaseBuilder,
    bind_case,
    evaluate_parameters,
    warn_of_cut_cells,
)
from numeth_cli.models.kinds.fem.spec.meshers import Mesher
from numeth_cli.models.kinds.fem.spec.problem import collect_variable_names
from numeth_cli.models.kinds.fem.spec.solve import AdaptSpec, SolveSpec
from numeth_cli.models.kinds.fem.spec.subdomains import NamedSubdomains


def expand_dependencies(
    spec: SolveSpec, names: Collection[str], overridden_names: Collection[str]
) -> frozenset[str]:
    """Return `names` and the parameters from which they are computed, transitively."""
    dependencies = set(names)
    for name, formula in reversed(spec.parameters.items()):
        if name in dependencies and name not in overridden_names:
            dependencies |= formula.names
    return frozenset(dependencies)


def expand_dependents(
    spec: SolveSpec, names: Collection[str], overridden_names: Collection[str] = ()
) -> frozenset[str]:
    """Return `names` and the parameters that are computed from them, transitively."""
    dependents = set(names)
    for name, formula in spec.parameters.items():
        if formula.names & dependents and name not in overridden_names:
            dependents.add(name)
    return frozenset(dependents)


class ParametricProblem:
    """Each solve sets the parameters `overridden_names`; only probes use the data `columns`."""

    def __init__(
        self,
        spec: SolveSpec,
        overridden_names: Collection[str],
        columns: Collection[str],
        mesher: Mesher | None = None,
    ) -> None:
        self.nominal_warnings: list[str] = []
        warn = self.nominal_warnings.append
        self.spec, self.overridden_names, self.columns = spec, overridden_names, columns
        self.varying = expand_dependents(spec, overridden_names)
        self.builder = CaseBuilder(spec, warn, columns, mesher, self.varying)
        values = self.builder.values
        self.morpher = self.builder.mesher.create_morpher(values, self.varying)
        mesh = self.morpher.mesh
        self._subdomains = NamedSubdomains.from_spec(spec, mesh, values)
        warn_of_cut_cells(spec, self._subdomains, values, warn)
        self.case = bind_case(spec, self._subdomains, values, warn, self.builder.heat)
        self.dof_count = estimate_dof_count(mesh.n_cells, mesh.dim, spec.degree)
        self.dof_count *= mesh.dim if spec.is_elastic else 1
        self.is_geometric = not collect_variable_names(spec.mesh).isdisjoint(self.varying)
        self.selections = [spec.regions, [b.where for b in spec.boundaries.values()]]
        selector_names = collect_variable_names(self.selections)
        self.has_varying_subdomains = bool(
            selector_names & self.varying
            or (self.is_geometric and (selector_names or spec.axisymmetric))
        )

    @cached_property
    def simulation(self) -> Simulation:
        return self.case.create_simulation(self.varying, self.morpher.movable, is_repeated=True)

    def evaluate_row_parameters(
        self, values: Mapping[str, float], columns: Mapping[str, Array]
    ) -> dict[str, Array]:
        rows = dict(columns)
        for name, formula in self.spec.parameters.items():
            is_given = name in rows or name in self.overridden_names
            if not (is_given or formula.names.isdisjoint(rows)):
                rows[name] = formula({**values, **rows})
        return rows

    def has_same_subdomains(self, mesh: Mesh, values: Mapping[str, float]) -> bool:
        """Return whether regions and boundaries select their nominal cells and facets."""
        if not self.has_varying_subdomains:
            return True
        return NamedSubdomains.from_spec(self.spec, mesh, values).is_equivalent(self._subdomains)

    @cached_property
    def has_cut_subdomains(self) -> bool:
        """Whether a region or boundary cuts through cells or facets, at the nominal parameters."""
        reassigned = self._subdomains.reassign_cut_simplices(self.spec, self.builder.values)
        return not reassigned.is_equivalent(self._subdomains)

    def solve(
        self, overrides: Mapping[str, float], columns: Mapping[str, Array]
    ) -> dict[str, Array]:
        outputs = self.simulate(overrides, columns)[1].outputs
        return {name: np.asarray(value) for name, value in outputs.items()}

    def simulate(
        self,
        overrides: Mapping[str, float],
        columns: Mapping[str, Array],
        phases: Sequence[Vector] | None = None,
        observe: Observer | None = None,
    ) -> tuple[Simulation, Solution]:
        """Return the solution, with a simulation that is valid until the next call."""
        values = evaluate_parameters(self.spec, overrides)
        rows = self.evaluate_row_parameters(values, columns)
        if self.spec.adapt:
            return self._solve_adaptively(self.spec.adapt, values, rows)
        mesh = self.morpher.move_mesh(values)
        if mesh is not None and self.has_same_subdomains(mesh, values):
            simulation = self.simulation
            simulation.system.update(values, mesh if self.is_geometric else None)
        else:
            mesh = mesh or self.builder.mesher.build_mesh(values)
            simulation = self.build_case(mesh, values).create_simulation()
        return simulation, simulation.run(rows, observe, phases)

    def build_case(self, mesh: Mesh, values: Mapping[str, float]) -> SimulationCase:
        subdomains = NamedSubdomains.from_spec(self.spec, mesh, values)
        # diagnostics.py reports the warnings.
        return bind_case(self.spec, subdomains, values, lambda _: None, self.builder.heat)

    def _solve_adaptively(
        self, adapt: AdaptSpec, values: Mapping[str, float], rows: Mapping[str, Array]
    ) -> tuple[Simulation, Solution]:
        build_case = partial(self.build_case, values=values)
        case = build_case(self.builder.mesher.build_adaptable_mesh(values))
        for step in solve_adaptively(
            case, build_case, adapt.max_dofs, adapt.tolerance or 0.0, rows
        ):
            error = step.estimate.relative
        if error > (adapt.tolerance or np.inf):
            raise RunError(
                f"the error estimate is {error:.3g}, above adapt.tolerance = {adapt.tolerance:g}"
            )
        return step.simulation, step.solution
