"""Field files and figures of elasticity."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.algorithms.fem.elasticity.functionals import find_facet_sites
from numeth_cli.algorithms.fem.elasticity.simulation import ElasticSimulation
from numeth_cli.algorithms.fem.elasticity.state import ElasticState
from numeth_cli.algorithms.fem.elasticity.stress import (
    compute_principal_stresses,
    compute_von_mises,
)
from numeth_cli.algorithms.fem.mesh.simplices import Mask
from numeth_cli.arrays import Array, Indices, Matrix, Vector
from numeth_cli.results import Figure
from numeth_cli.studies.common.fem.export import write_vtu_files
from numeth_cli.studies.common.fem.figures import configure_axes, select_contour_levels

_DEFORMATION_FRACTION = 0.08  # the largest displacement drawn, relative to the body's size
_MAX_MODE_COUNT, _MODE_COLUMN_COUNT = 6, 3
_MAX_SUBDIVIDED_COUNT = 20_000  # with more triangles, mid-edge nodes are not drawn
_SUBTRIANGLES = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2], [3, 5, 4]]).T
# Rows: rightwards, upwards and towards the viewer, for a view from (1, 0.8, 2) with y up.
_VIEW = np.array([[0.894, 0.0, -0.447], [-0.151, 0.942, -0.301], [0.421, 0.337, 0.842]])
_REAR_VIEW = _VIEW * [[-1], [1], [-1]]


def get_material_masks(simulation: ElasticSimulation) -> dict[str, Mask]:
    masks: dict[str, Mask] = {}
    for material in simulation.case.problem.materials:
        properties = (material.youngs_modulus, material.poisson_ratio, material.thermal_strain)
        regions = dict.fromkeys(each.key[1] for each in properties if each and len(each.key) > 1)
        if regions and material.cells is not None:
            name = ", ".join(regions)
            masks[name] = masks.get(name, False) | material.cells
    return masks


def write_solid_field(path: Path, state: ElasticState, cell_data: Mapping[str, Array]) -> None:
    """Write a VTU file in which each material has its own copy of an interface's nodes."""
    system, recovery = state.system, state.get_recovery()

    def pad_rows(field: Matrix, count: int) -> Matrix:
        return np.pad(field, ((0, count - len(field)), (0, 0))).T

    def get_vectors(u: Vector) -> Matrix:
        return pad_rows(system.get_displacement(u)[:, recovery.site_nodes], 3)

    fields: dict[str, Array] = {f"mode_{i}": get_vectors(u) for i, u in enumerate(state.modes, 1)}
    if state.is_static:
        fields |= {"displacement": get_vectors(state.u), "stress": pad_rows(state.stress, 6)}
        fields["von_mises"] = compute_von_mises(state.stress)
        principal = compute_principal_stresses(state.stress)
        fields |= {f"principal_{i}": values for i, values in enumerate(principal, 1)}
    if system.problem.materials[0].temperature:
        fields["temperature"] = state.temperature[0]
    nodes = system.space.get_coordinates(recovery.site_nodes)
    write_vtu_files([path], system.space, nodes, recovery.cell_sites, [fields], cell_data)


class _Surface:
    """The triangles that show a body: its cells in 2D, or its exterior facets in 3D."""

    def __init__(self, state: ElasticState) -> None:
        self._system, recovery = state.system, state.get_recovery()
        space, self._nodes = state.system.space, recovery.site_nodes
        self._points = space.get_coordinates(self._nodes)
        self._size = float(np.ptp(self._points, axis=1).max())
        sites = recovery.cell_sites
        if space.mesh.dim == 3:
            sites = find_facet_sites(recovery, space.mesh.exterior_facets)[1]
        is_split = len(sites) == 6 and sites.shape[1] <= _MAX_SUBDIVIDED_COUNT
        self._triangles: Indices = sites[_SUBTRIANGLES].reshape(3, -1) if is_split else sites[:3]
        self._outline = space.get_coordinates(space.get_dofs(space.mesh.exterior_facets))

    def get_displacement(self, u: Vector) -> Matrix:
        return self._system.get_displacement(u)[:, self._nodes]

    def draw_deformed(
        self, axes: Any, u: Vector, values: Vector, view: Matrix = _VIEW
    ) -> tuple[Any, float]:
        """Draw `values` on the deformed body; return the artist and the magnification."""
        from matplotlib.collections import LineCollection

        displacement = self.get_displacement(u)
        largest = np.linalg.norm(displacement, axis=0).max()
        scale = float(f"{_DEFORMATION_FRACTION * self._size / largest:.1g}") if largest else 1.0
        points, triangles = self._points + scale * displacement, self._triangles
        levels = select_contour_levels(values)
        style = {"cmap": "viridis", "vmin": levels[0], "vmax": levels[-1], "rasterized": True}
        if len(points) == 3:  # the painter's algorithm
            points = view @ points
            triangles = triangles[:, np.argsort(points[2, triangles].sum(axis=0))]
        artist = axes.tripcolor(*points[:2], triangles.T, values, shading="gouraud", **style)
        if len(points) == 3:
            self._shade_surface(axes, points, triangles, view)
            return artist, scale
        order = [0, 2, 1] if self._outline.shape[1] == 3 else [0, 1]
        axes.add_collection(
            LineCollection(list(self._outline[:, order].T), colors="0.45", linewidths=0.5)
        )
        axes.autoscale_view()
        configure_axes(axes, self._points)
        return artist, scale

    def _shade_surface(self, axes: Any, points: Matrix, triangles: Indices, view: Matrix) -> None:
        """Shade each triangle by its slope, and draw the coordinate directions."""
        from matplotlib.collections import TriMesh
        from matplotlib.tri import Triangulation

        (artist,) = axes.collections
        corners = points[:, triangles]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0], axis=0)
        light = 0.55 + 0.45 * np.abs(normals[2]) / np.linalg.norm(normals, axis=0)
        colors = artist.to_rgba(artist.get_array()[triangles.T])
        colors[..., :3] *= light[:, None, None]
        x, y = corners[:2].swapaxes(1, 2).reshape(2, -1)
        mesh = Triangulation(x, y, np.arange(x.size).reshape(-1, 3))
        axes.add_collection(TriMesh(mesh, facecolors=colors.reshape(-1, 4), rasterized=True))
        artist.set_visible(False)
        origin, length = points[:2].min(axis=1) - 0.1 * self._size, 0.08 * self._size
        for name, direction in zip(AXES, view[:2].T, strict=True):
            axes.plot(*np.column_stack([origin, origin + length * direction]), color="0.4", lw=0.8)
            axes.text(*(origin + 1.4 * length * direction), name, ha="center", va="center", size=7)
        axes.set_aspect("equal")
        axes.set_axis_off()


def build_solid_figures(state: ElasticState) -> list[Figure]:
    def plot_stress(figure: Any) -> None:
        surface, stress = _Surface(state), compute_von_mises(state.stress)
        views = [_VIEW, _REAR_VIEW] if state.system.space.mesh.dim == 3 else [_VIEW]
        panels = figure.subplots(1, len(views), squeeze=False)[0]
        for axes, view in zip(panels, views, strict=True):
            artist, scale = surface.draw_deformed(axes, state.u, stress, view)
            axes.set_title(f"displacements × {scale:g}" if view is _VIEW else "opposite side")
        figure.colorbar(artist, ax=panels, label="von Mises stress")

    elastic_modes = np.flatnonzero(state.frequencies)[:_MAX_MODE_COUNT].tolist()
    column_count = min(len(elastic_modes), _MODE_COLUMN_COUNT) or 1
    row_count = -(-len(elastic_modes) // column_count)

    def plot_modes(figure: Any) -> None:
        surface = _Surface(state)
        for panel, index in enumerate(elastic_modes, 1):
            axes, u = figure.add_subplot(row_count, column_count, panel), state.modes[index]
            surface.draw_deformed(axes, u, np.linalg.norm(surface.get_displacement(u), axis=0))
            axes.set_title(f"mode {index + 1}: {state.frequencies[index]:.5g}")
            axes.set_axis_off()

    figures = []
    if state.is_static:
        figures.append(
            Figure("field", "Stress on the deformed shape", plot_stress, size=(7.0, 4.4))
        )
    if elastic_modes:
        caption = "Each with its frequency, and colored by the magnitude of the displacement."
        figures.append(Figure("modes", "Mode shapes", plot_modes, caption, (7.0, 2.2 * row_count)))
    return figures
