"""Figures of fields, histories and convergence."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from numeth_cli.algorithms.fem.core.spaces import FunctionSpace, StructuredFunctionSpace
from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.algorithms.fem.mesh.grid import Grid
from numeth_cli.algorithms.fem.mesh.refinement import split_simplices
from numeth_cli.algorithms.fem.mesh.simplices import Mesh, compute_signed_volumes
from numeth_cli.arrays import Array, Indices, Matrix, Vector, select_spaced_indices
from numeth_cli.results import Figure

_COLORMAP, _CONTOUR_LEVEL_COUNT = "inferno", 20
_MAX_PLOTTED_CELL_COUNT = 40_000
_MAX_GRID_LINE_COUNT = 300  # per axis, in a contour plot of a grid
_MAX_MARKED_NODE_COUNT = 60  # a 1D profile marks its nodes up to this many
_MAX_SUBDIVIDED_NODE_COUNT = 200_000  # above this, contours ignore mid-edge nodes
_MAX_ASPECT_RATIO = 8  # a more slender body is drawn with unequal scales
_MAX_HISTORY_COUNT = 6


def build_field_figure(space: FunctionSpace, u: Vector, title: str) -> Figure:
    dim = space.mesh.dim
    draw = (_plot_profile, _plot_contours, _plot_slices)[dim - 1]
    caption = "Slices through the middle of the body." if dim == 3 else ""
    size = (7.0, 3.4 if dim == 3 else 4.4)
    return Figure("field", title, lambda figure: draw(figure, space, u), caption, size)


def _plot_profile(figure: Any, space: FunctionSpace, u: Vector) -> None:
    blocks = space.build_cell_blocks()
    barycentric = np.linspace([1.0, 0.0], [0.0, 1.0], 2 if space.degree == 1 else 9)
    x = np.concatenate([block.map_coordinate(0, barycentric).ravel() for block in blocks])
    table = space.element.evaluate_basis(barycentric)
    values = np.concatenate([block.interpolate_field(u, table).ravel() for block in blocks])
    axes = figure.subplots()
    axes.plot(np.sort(x), values[np.argsort(x)])
    if space.dof_count <= _MAX_MARKED_NODE_COUNT:
        axes.plot(space.nodes[0], u, "o", color="C0", markersize=3)
    axes.set(xlabel="x", ylabel="u")


def select_contour_levels(u: Vector) -> Vector:
    from matplotlib.ticker import MaxNLocator

    round_off = 1e-9 * np.abs(u).max()
    margin = max(round_off, 1e-12) if np.ptp(u) <= round_off else 0.0  # for a constant field
    locator = MaxNLocator(_CONTOUR_LEVEL_COUNT)
    return np.asarray(locator.tick_values(u.min() - margin, u.max() + margin))


def configure_axes(axes: Any, points: Matrix, names: tuple[str, ...] = AXES) -> None:
    spans = np.ptp(points, axis=1)
    aspect = "equal" if spans.max() < _MAX_ASPECT_RATIO * spans.min() else "auto"
    axes.set(xlabel=names[0], ylabel=names[1], aspect=aspect)
    axes.grid(visible=False)


def _plot_contours(figure: Any, space: FunctionSpace, u: Vector) -> None:
    axes, style = figure.subplots(), {"levels": select_contour_levels(u), "cmap": _COLORMAP}
    if isinstance(space, StructuredFunctionSpace):
        contours = _plot_grid_contours(axes, space.axes, u.reshape(space.shape), style)
    else:
        nodes, cells = space.nodes, space.cell_dofs
        is_split = len(cells) == 6 and space.dof_count < _MAX_SUBDIVIDED_NODE_COUNT
        triangles = split_simplices(cells, nodes) if is_split else cells[:3]
        triangles = _orient_counterclockwise(nodes, triangles)
        contours = axes.tricontourf(*nodes, triangles.T, u, **style)
    configure_axes(axes, space.mesh.get_coordinates(space.mesh.exterior_facets).reshape(2, -1))
    figure.colorbar(contours, ax=axes, label="u")


def _plot_grid_contours(
    axes: Any, lines: Sequence[Vector], u: Matrix, style: dict[str, Any]
) -> Any:
    i, j = (select_spaced_indices(n, _MAX_GRID_LINE_COUNT) for n in u.shape)
    return axes.contourf(lines[0][i], lines[1][j], u[np.ix_(i, j)].T, **style)


def _orient_counterclockwise(points: Matrix, triangles: Indices) -> Indices:
    return np.where(compute_signed_volumes(points[:, triangles]) > 0, triangles, triangles[::-1])


def _plot_slices(figure: Any, space: FunctionSpace, u: Vector) -> None:
    style, panels = {"levels": select_contour_levels(u), "cmap": _COLORMAP}, figure.subplots(1, 3)
    for axis, axes in zip((2, 1, 0), panels, strict=True):
        names = AXES[:axis] + AXES[axis + 1 :]
        if isinstance(space, StructuredFunctionSpace):
            lines = list(space.axes)
            x = lines.pop(axis)
            plane = int(np.abs(x - (x[0] + x[-1]) / 2).argmin())
            level, values = x[plane], np.moveaxis(u.reshape(space.shape), axis, 0)[plane]
            contours = _plot_grid_contours(axes, lines, values, style)
            configure_axes(axes, np.array([line[[0, -1]] for line in lines]), names)
        else:
            x = space.mesh.points[axis]
            level = x.min() + np.ptp(x) / 2
            # The offset keeps the plane off the nodes.
            points, values = _slice_tetrahedra(space, u, axis, level + 1e-6 * np.ptp(x))
            if values.size:
                triangles = _orient_counterclockwise(points, np.arange(values.size).reshape(3, -1))
                contours = axes.tricontourf(
                    *points, triangles.T, values, antialiased=False, **style
                )
                configure_axes(axes, points, names)
        axes.set_title(f"{AXES[axis]} = {level:.4g}")
    figure.colorbar(contours, ax=panels, label="u", shrink=0.8)


def _slice_tetrahedra(
    space: FunctionSpace, u: Vector, axis: int, level: float
) -> tuple[Matrix, Vector]:
    """Return the corners of the triangles where the plane cuts the cells, and u at them."""
    mesh = space.mesh
    is_above = mesh.points[axis] > level
    above_counts = is_above[mesh.cells].sum(axis=0, dtype=np.int8)
    cut_cells = np.flatnonzero((above_counts > 0) & (above_counts < 4))
    cells = mesh.cells[:, cut_cells]
    order = np.argsort(mesh.points[axis][cells], axis=0)
    rows = np.vstack([np.delete(mesh.points, axis, 0)[:, cells], [u[space.get_dofs(cells)[:4]]]])
    rows = np.take_along_axis(rows, order[None], axis=1)
    height = np.take_along_axis(mesh.points[axis][cells], order, axis=0) - level
    # The edges that the plane crosses, by the number of vertices above it, as triangles.
    crossed_edges = [(3, "01 02 03"), (1, "03 13 23"), (2, "02 03 13"), (2, "02 13 12")]
    triangles = []
    for count, edges in crossed_edges:
        i, j = np.array([[int(v) for v in edge] for edge in edges.split()]).T
        is_selected = above_counts[cut_cells] == count
        v, h = rows[:, :, is_selected], height[:, is_selected]
        triangles.append(v[:, i] + (v[:, j] - v[:, i]) * h[i] / (h[i] - h[j]))
    corners = np.concatenate(triangles, axis=2).reshape(3, -1)
    return corners[:2], corners[2]


def build_mesh_figure(mesh: Mesh, regions: Mapping[str, Array]) -> Figure:
    def plot_mesh(figure: Any) -> None:
        from matplotlib.collections import PolyCollection

        axes, corners = figure.subplots(), mesh.get_coordinates(mesh.cells).T
        for index, (name, cell_mask) in enumerate(regions.items()):
            style: dict[str, Any] = {"color": f"C{index}", "alpha": 0.55, "linewidth": 0}
            axes.add_collection(PolyCollection(list(corners[cell_mask]), label=name, **style))
        axes.triplot(*mesh.points, mesh.cells.T, color="0.2", linewidth=0.25)
        configure_axes(axes, mesh.points)
        if len(regions) > 1:
            figure.legend(loc="outside right upper")

    return Figure("mesh", "The mesh", plot_mesh, size=(7.0, 4.4))


def should_plot_mesh(mesh: Mesh) -> bool:
    return mesh.dim == 2 and not isinstance(mesh, Grid) and mesh.n_cells <= _MAX_PLOTTED_CELL_COUNT


def build_history_figure(times: Vector, histories: Mapping[str, Array]) -> Figure:
    plotted_histories = dict(list(histories.items())[:_MAX_HISTORY_COUNT])

    def plot_histories(figure: Any) -> None:
        panels = figure.subplots(len(plotted_histories), sharex=True, squeeze=False)[:, 0]
        for axes, (name, values) in zip(panels, plotted_histories.items(), strict=True):
            axes.plot(times, values)
            axes.set_ylabel(name)
        panels[-1].set_xlabel("t")

    size = (7.0, 1.6 + 1.4 * len(plotted_histories))
    return Figure("history", "Outputs over time", plot_histories, size=size)


def build_convergence_figure(
    title: str, label: str, x: Vector, curves: Mapping[str, Vector]
) -> Figure:
    def plot_error_curves(figure: Any) -> None:
        axes = figure.subplots()
        for name, errors in curves.items():
            axes.loglog(x[: errors.size], np.where(errors > 0, errors, np.nan), "o-", label=name)
        axes.set(xlabel=label, ylabel="error")
        axes.legend()

    return Figure("convergence", title, plot_error_curves)
