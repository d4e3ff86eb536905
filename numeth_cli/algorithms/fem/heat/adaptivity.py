"""Adaptive refinement: solve, estimate, mark and refine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.core.spaces import UnstructuredFunctionSpace
from numeth_cli.algorithms.fem.heat.error_estimator import ErrorEstimate
from numeth_cli.algorithms.fem.heat.simulation import Simulation, SimulationCase, Solution
from numeth_cli.algorithms.fem.mesh.refinement import refine_marked
from numeth_cli.algorithms.fem.mesh.simplices import Mesh

_DORFLER_FRACTION = 0.6  # of the squared error estimate, in the marked cells
_MARKING_BACKOFF = 0.7  # factor on the marked cell count while the mesh exceeds max_dofs
_MIN_TOLERANCE = 1e-11
_MAX_PASS_COUNT = 80


@dataclass(frozen=True)
class AdaptivePass:
    simulation: Simulation
    solution: Solution
    estimate: ErrorEstimate


def solve_adaptively(
    case: SimulationCase,
    build_case: Callable[[Mesh], SimulationCase],
    max_dofs: int,
    tolerance: float,
    rows: VariableValues | None = None,
) -> Iterator[AdaptivePass]:
    """Yield solutions until the relative error estimate meets `tolerance` or `max_dofs` is reached.

    Cells are selected by the bulk criterion of Dörfler (1996).
    """
    is_last = False
    for _ in range(_MAX_PASS_COUNT):
        simulation = case.create_simulation()
        solution = simulation.run(rows)
        estimate = simulation.estimate_error(solution.state)
        assert estimate is not None
        yield AdaptivePass(simulation, solution, estimate)
        if is_last or estimate.relative <= max(tolerance, _MIN_TOLERANCE):
            return
        mesh, is_last = _mark_and_refine(
            case, estimate, max_dofs // simulation.system.component_count
        )
        if mesh is None:
            return
        case = build_case(mesh)


def _mark_and_refine(
    case: SimulationCase, estimate: ErrorEstimate, max_dofs: int
) -> tuple[Mesh | None, bool]:
    """Return the refined mesh, and whether `max_dofs` limited the marking."""
    order = np.argsort(-estimate.squared_indicators, kind="stable")
    cumulative_errors = np.cumsum(estimate.squared_indicators[order])
    target = _DORFLER_FRACTION * cumulative_errors[-1]
    marked_count = target_count = int(np.searchsorted(cumulative_errors, target)) + 1
    while marked_count > 0:
        mesh = refine_marked(case.problem.mesh, order[:marked_count])
        if UnstructuredFunctionSpace(mesh, case.problem.degree).dof_count <= max_dofs:
            return mesh, marked_count < target_count
        marked_count = int(_MARKING_BACKOFF * marked_count)
    return None, True
