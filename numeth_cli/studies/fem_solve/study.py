"""`fem solve`: one solution, with its outputs and an estimate of its error."""

import numpy as np

from numeth_cli.algorithms.fem.heat.system import FieldState
from numeth_cli.algorithms.fem.solvers.selection import estimate_dof_count
from numeth_cli.errors import require_memory
from numeth_cli.models.kinds.fem.heat_coupling import load_heat_spec
from numeth_cli.models.kinds.fem.solve import (
    SolvePlan,
    SolveResult,
    solve_plan,
    validate_adapt_spec,
)
from numeth_cli.models.kinds.fem.spec.solve import SolveSpec
from numeth_cli.names import strip_index
from numeth_cli.results import Answer, Result
from numeth_cli.studies.fem_solve.figures import build_figures
from numeth_cli.studies.fem_solve.probe_lines import (
    collect_line_files,
    expand_probe_lines,
    gather_probe_lines,
    merge_probe_errors,
)
from numeth_cli.studies.fem_solve.report import (
    build_tables,
    collect_files,
    collect_values,
    format_headline,
)
from numeth_cli.studies.study import Context, Study


def prepare(spec: SolveSpec, context: Context) -> SolvePlan:
    with merge_probe_errors():
        expanded = load_heat_spec(expand_probe_lines(spec), context)
        plan = SolvePlan.from_spec(expanded, context.add_warning)
    mesh = plan.case.problem.mesh
    if spec.adapt is not None:
        validate_adapt_spec(spec.adapt, plan.case)
    if spec.time and spec.save_field:
        size = 8 * spec.snapshots * estimate_dof_count(mesh.n_cells, mesh.dim, spec.degree)
        require_memory(size, "the series of fields", "snapshots")
    return plan


def run(spec: SolveSpec, plan: SolvePlan, context: Context) -> Result:
    result, snapshots = _solve_with_snapshots(spec, plan, context)
    result = gather_probe_lines(result)
    values, failure = collect_values(spec, result), None
    if (
        spec.adapt
        and result.estimate
        and result.estimate.relative > (spec.adapt.tolerance or np.inf)
    ):
        failure = (
            f"the error estimate is {result.estimate.relative:.3g} at {values['dofs']} unknowns, "
            "above adapt.tolerance; raise adapt.max_dofs, or use degree: 2"
        )
    state, functionals = result.solution.state, result.simulation.functionals
    answers = [Answer("outputs", atol=1e-8 * float(np.abs(state.u).max()))]
    if spec.is_elastic:  # its outputs differ in their units
        scales = {
            strip_index(name): each.compute_magnitude(state) for name, each in functionals.items()
        }
        answers = [Answer(f"outputs.{name}", atol=1e-7 * scale) for name, scale in scales.items()]
    return Result(
        values,
        format_headline(spec, result),
        build_tables(spec, values),
        build_figures(result),
        collect_files(spec, result, snapshots) | collect_line_files(spec, result),
        [*answers, Answer("dofs")],
        failure,
    )


def _solve_with_snapshots(
    spec: SolveSpec, plan: SolvePlan, context: Context
) -> tuple[SolveResult, list[FieldState]]:
    """Solve, keeping a transient's initial state and the first state after each snapshot time."""
    if plan.case.schedule is None:
        return solve_plan(plan, context.add_warning), []
    end, percent = plan.case.schedule.evaluate_time_span(plan.case.problem.parameters)[0], 0
    snapshots: list[FieldState] = []

    def find_snapshot_index(state: FieldState) -> int:
        return int(spec.snapshots * state.t / end + 1e-9)

    def record_state(state: FieldState) -> None:
        nonlocal percent
        progress_bar.add_completed(increase := max(0, int(100 * state.t / end) - percent))
        percent += increase
        if state.t == 0:  # error control may restart the integration
            snapshots[:] = [state] if spec.save_field else []
        elif snapshots and find_snapshot_index(state) > find_snapshot_index(snapshots[-1]):
            snapshots.append(FieldState(state.u, state.t))

    with context.track_progress("percent of time.end", 100) as progress_bar:
        return solve_plan(plan, context.add_warning, record_state), snapshots


STUDY = Study(SolveSpec, prepare, run)
