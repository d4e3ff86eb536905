"""The selection of figures for `fem solve`."""

import numpy as np

from numeth_cli.models.kinds.fem.solve import SolveResult
from numeth_cli.results import Figure
from numeth_cli.studies.common.fem import figures as plots
from numeth_cli.studies.common.fem.report import build_solution_figures, get_material_masks


def build_figures(result: SolveResult) -> list[Figure]:
    space, solution = result.simulation.system.space, result.solution
    title = f"u at t = {solution.state.t:g}" if solution.times.size else "The solution u"
    figures = build_solution_figures(result.simulation, solution.state, title)
    if solution.histories:
        figures.append(plots.build_history_figure(solution.times, solution.histories))
    if plots.should_plot_mesh(space.mesh):
        figures.append(plots.build_mesh_figure(space.mesh, get_material_masks(result.simulation)))
    if len(result.passes) > 1:
        dofs, errors = np.array([[p["dofs"], p["error_estimate"]] for p in result.passes]).T
        curves = {"relative estimate": errors}
        figures.append(
            plots.build_convergence_figure("Adaptive refinement", "unknowns", dofs, curves)
        )
    return figures
