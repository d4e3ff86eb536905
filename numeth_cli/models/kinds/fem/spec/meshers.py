"""Meshers, which build a mesh from a `mesh` block and morph it when parameters change."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import factorial, prod
from pathlib import Path

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.core.terms import AXES, SpecKey
from numeth_cli.algorithms.fem.mesh.grid import Grid, build_graded_axis, refine_axis
from numeth_cli.algorithms.fem.mesh.refinement import refine_uniformly
from numeth_cli.algorithms.fem.mesh.simplices import (
    Mask,
    Mesh,
    UnstructuredMesh,
    describe_point,
    find_tangled_cells,
    reorder_for_locality,
    scale_mesh,
    straighten_tangled_cells,
)
from numeth_cli.algorithms.fem.solvers.selection import check_mesh_memory
from numeth_cli.arrays import Vector
from numeth_cli.errors import SpecError
from numeth_cli.formula import Formula
from numeth_cli.models.kinds.fem.spec.mesh import IntervalSpec, MeshSpec
from numeth_cli.models.kinds.fem.spec.problem import collect_variable_names
from numeth_cli.models.kinds.fem.spec.solve import SolveSpec
from numeth_cli.spec.files import get_active_registry
from numeth_cli.tables.encoding import UNDECODABLE_MESSAGE, decode_text

WarningCallback = Callable[[str], None]

_INTEGER_TOLERANCE = 1e-9  # relative round-off in a cell count given by a formula
_MIN_RELATIVE_WIDTH = 1e-13  # of the largest coordinate: thinner cells are lost to round-off


def evaluate_scalar(
    formula: Formula, values: VariableValues, key: SpecKey, *, positive: bool = False
) -> float:
    value = float(formula(values))
    if not np.isfinite(value) or (positive and value <= 0):
        raise SpecError(f"must be {'positive' if positive else 'finite'}, but is {value:g}", key)
    return value


class Mesher(ABC):
    dim: int
    has_curved_source = False  # whether refinement follows the curved cells of a file

    def __init__(self, spec: MeshSpec, degree: int) -> None:
        self.spec, self.degree = spec, degree

    @abstractmethod
    def build_mesh(self, values: VariableValues, extra_refinements: int = 0) -> Mesh: ...

    def check_problem(self, spec: SolveSpec) -> None:  # noqa: B027
        """Raise SpecError if `spec` conflicts with the mesh's source."""

    def build_adaptable_mesh(self, values: VariableValues) -> Mesh:
        """Return a mesh that follows its curved boundaries under local refinement."""
        return self.build_mesh(values)

    def create_morpher(self, values: VariableValues, varying: frozenset[str]) -> MeshMorpher:
        """Return the mesh at `values`, with its motion under the `varying` parameters."""
        mesh = self.build_mesh(values)
        if collect_variable_names(self.spec).isdisjoint(varying):
            return MeshMorpher(mesh, None, lambda _: mesh)
        return self._create_morpher(mesh, values, varying)

    @abstractmethod
    def _create_morpher(
        self, mesh: Mesh, values: VariableValues, varying: frozenset[str]
    ) -> MeshMorpher: ...


@dataclass(frozen=True)
class MeshMorpher:
    mesh: Mesh
    movable: Mask | None  # the vertices that may move
    move_mesh: Callable[[VariableValues], Mesh | None]  # None means that remeshing is needed


class GridMesher(Mesher):
    def __init__(self, spec: MeshSpec, degree: int, default_cells: int | None = None) -> None:
        super().__init__(spec, degree)
        kind = next(key for key in ("interval", "rectangle", "box") if getattr(spec, key))
        self._grid: IntervalSpec = getattr(spec, kind)
        self.dim, self._key, self._default_cells = self._grid.dim, ("mesh", kind), default_cells
        if self._grid.cells is None and default_cells is None:
            raise SpecError("is missing; add it", (*self._key, "cells"))

    def build_mesh(self, values: VariableValues, extra_refinements: int = 0) -> Grid:
        counts = self._evaluate_cell_counts(values)
        parts = 2.0 ** (max(self.spec.refine, 0) + extra_refinements)
        n_cells = factorial(self.dim) * prod(sum(axis) * parts for axis in counts)
        key = ".".join((*self._key, "cells"))
        check_mesh_memory(n_cells, self.dim, self.degree, is_grid=True, key=key)
        axes = [self._build_axis(i, values, n, extra_refinements) for i, n in enumerate(counts)]
        return Grid(axes)

    def find_varying_breakpoints(self, varying: frozenset[str]) -> dict[int, list[Formula]] | None:
        """Return the breakpoints of each varying axis, or None if `cells` or `grading` varies."""
        if collect_variable_names([self._grid.cells, self._grid.grading]) & varying:
            return None
        axes = {i: getattr(self._grid, name) for i, name in enumerate(AXES[: self.dim])}
        return {i: points for i, points in axes.items() if collect_variable_names(points) & varying}

    def _evaluate_cell_counts(self, values: VariableValues) -> list[list[int]]:
        return [
            [self._evaluate_count(f, values) for f in self._grid.get_segment_values("cells", i)]
            for i in range(self.dim)
        ]

    def _evaluate_count(self, formula: Formula, values: VariableValues) -> int:
        key = (*self._key, "cells")
        count = evaluate_scalar(formula, values, key, positive=True) * (self._default_cells or 1)
        if abs(count - round(count)) > _INTEGER_TOLERANCE * count:
            raise SpecError(f"expected a whole number, not {count:g}", key)
        coarsening = 2 ** max(-self.spec.refine, 0)  # only error estimates set a negative `refine`
        if round(count) < coarsening:
            raise SpecError(f"{count:g} cells cannot be coarsened {coarsening} times", key)
        return round(count) // coarsening

    def _build_axis(
        self, i: int, values: VariableValues, counts: list[int], extra_refinements: int
    ) -> Vector:
        key, grading_key = (*self._key, AXES[i]), (*self._key, "grading")
        formulas = getattr(self._grid, AXES[i])
        breakpoints = np.array([evaluate_scalar(f, values, key) for f in formulas])
        if not (np.diff(breakpoints) > 0).all():
            values_text = ", ".join(f"{x:g}" for x in breakpoints)
            raise SpecError(f"the values must increase, but are {values_text}", key)
        gradings = [
            evaluate_scalar(formula, values, grading_key, positive=True)
            for formula in self._grid.get_segment_values("grading", i)
        ]
        parts = 2 ** (max(self.spec.refine, 0) + extra_refinements)
        nodes = refine_axis(build_graded_axis(breakpoints, counts, gradings), parts)
        if not (width := np.diff(nodes).min()) > _MIN_RELATIVE_WIDTH * np.abs(breakpoints).max():
            raise SpecError(f"a cell is degenerate: its width, {width:.3g}, is at round-off", key)
        return nodes

    def _create_morpher(
        self, mesh: Mesh, values: VariableValues, varying: frozenset[str]
    ) -> MeshMorpher:
        assert isinstance(mesh, Grid)
        counts, moving = self._evaluate_cell_counts(values), self.find_varying_breakpoints(varying)

        def move_mesh(values: VariableValues) -> Mesh | None:
            if moving is None and self._evaluate_cell_counts(values) != counts:
                return None
            axes = list(mesh.axes)
            for i in range(self.dim) if moving is None else moving:
                axes[i] = self._build_axis(i, values, counts[i], 0)
            return mesh.with_axes(axes)

        return MeshMorpher(mesh, np.ones(mesh.n_points, dtype=bool), move_mesh)


def _find_include(name: str, chain: tuple[Path, ...]) -> Path:
    """Resolve `name` relative to the main deck, as the solvers do, then to the including file."""
    files = get_active_registry()
    main, including = (files.get_original_path(path).parent for path in (chain[0], chain[-1]))
    return files.require_file(name, main if files.resolve_path(name, main).is_file() else including)


def _read_deck_text(path: Path) -> str:
    if (text := decode_text(path.read_bytes())) is None:
        raise SpecError(f"{path.name} {UNDECODABLE_MESSAGE}", "mesh.file")
    return text


class FileMesher(Mesher):
    def __init__(self, spec: MeshSpec, degree: int, warn: WarningCallback) -> None:
        from numeth_cli.algorithms.fem.mesh.readers.cell_blocks import MeshFileError
        from numeth_cli.algorithms.fem.mesh.readers.files import read_mesh

        super().__init__(spec, degree)
        assert spec.file is not None
        try:
            self._imported = read_mesh(spec.file, _find_include, _read_deck_text)
        except MeshFileError as error:
            raise SpecError(f"{spec.file.name}: {error}", "mesh.file") from None
        mesh = self._imported.mesh
        self.dim, self.has_curved_source = mesh.dim, mesh.curvature is not None
        if degree == 1 and self.has_curved_source:
            warn("the mesh has curved cells, which `degree: 1` takes as straight; use `degree: 2`")
        elif (tangled := find_tangled_cells(mesh)).size:
            corners = ", ".join(map(describe_point, mesh.points[:, mesh.cells[:, tangled[0]]].T))
            raise SpecError(
                f"{spec.file.name}: the cell with corners {corners} is tangled: its mid-side nodes "
                f"make its Jacobian zero or negative ({tangled.size:,} of {mesh.n_cells:,} cells "
                "are). Refine the mesh there, or optimize it (in Gmsh: Mesh.HighOrderOptimize)",
                "mesh.file",
            )
        for warning in self._imported.warnings:
            warn(warning)

    def check_problem(self, spec: SolveSpec) -> None:
        imported = self._imported
        if imported.is_axisymmetric and not spec.axisymmetric:
            message = "the mesh file has axisymmetric elements; add `axisymmetric: true`"
            raise SpecError(message, "mesh.file")
        used: dict[SpecKey, str | None] = {
            ("boundaries", name): name for name, each in spec.boundaries.items() if not each.where
        }
        for name, output in spec.outputs.items():
            target = output.min or output.max or output.mean or output.integral or ""
            is_region = target in imported.mesh.regions or target in spec.regions
            boundary_name = None if is_region else target.removeprefix("boundary ")
            used["outputs", name] = output.inflow or output.force or boundary_name
        for key, boundary in used.items():
            is_redefined = boundary in spec.boundaries and spec.boundaries[boundary].where
            if boundary in imported.boundary_errors and not is_redefined:
                reason = imported.boundary_errors[boundary]
                raise SpecError(f"the set {boundary!r} is not a boundary: {reason}", key)

    def build_mesh(self, values: VariableValues, extra_refinements: int = 0) -> UnstructuredMesh:
        mesh, refinement_count = self._imported.mesh, self.spec.refine + extra_refinements
        cell_count = mesh.n_cells * 2.0 ** (mesh.dim * refinement_count)
        check_mesh_memory(cell_count, mesh.dim, self.degree, is_grid=False, key="mesh")
        mesh = straighten_tangled_cells(mesh) if self.degree == 1 else mesh
        for _ in range(refinement_count):
            mesh = reorder_for_locality(refine_uniformly(mesh)[0])
        scale = self._evaluate_scale(values)
        mesh = mesh.with_points(mesh.points) if self.degree == 1 else mesh
        return mesh if scale == 1 else scale_mesh(mesh, scale)

    def _evaluate_scale(self, values: VariableValues) -> float:
        return evaluate_scalar(self.spec.scale, values, ("mesh", "scale"), positive=True)

    def _create_morpher(
        self, mesh: Mesh, values: VariableValues, varying: frozenset[str]
    ) -> MeshMorpher:
        assert isinstance(mesh, UnstructuredMesh)
        unit = scale_mesh(mesh, 1 / self._evaluate_scale(values))
        movable = np.ones(mesh.n_points, dtype=bool)
        return MeshMorpher(mesh, movable, lambda v: scale_mesh(unit, self._evaluate_scale(v)))


def create_mesher(spec: MeshSpec, degree: int, warn: WarningCallback) -> Mesher:
    if spec.polygon is not None:
        from numeth_cli.models.kinds.fem.spec.polygon_mesher import PolygonMesher

        return PolygonMesher(spec, degree)
    return FileMesher(spec, degree, warn) if spec.file else GridMesher(spec, degree)
