"""`fem converge`: a mesh or time-step refinement study with Richardson extrapolation."""

from dataclasses import replace
from typing import Any

import numpy as np

from numeth_cli.algorithms.fem.heat.norms import compute_error_norms
from numeth_cli.algorithms.fem.heat.schedule import split_steps
from numeth_cli.algorithms.fem.mesh.grid import Grid
from numeth_cli.algorithms.fem.solvers.selection import check_mesh_memory
from numeth_cli.algorithms.numerics.richardson import (
    Extrapolation,
    compute_observed_order,
    extrapolate_richardson,
)
from numeth_cli.arrays import Vector
from numeth_cli.errors import SpecError
from numeth_cli.models.kinds.fem.heat_coupling import load_heat_spec, refine_heat_spec
from numeth_cli.models.kinds.fem.solve import (
    SolvePlan,
    describe_singular_output,
    estimate_mesh_error,
)
from numeth_cli.models.kinds.fem.spec.binding import CaseBuilder
from numeth_cli.names import strip_index
from numeth_cli.results import Answer, Result
from numeth_cli.studies.common.fem import figures as plots
from numeth_cli.studies.common.fem.report import (
    build_solution_figures,
    create_field_writer,
    get_dof_label,
    serialize_outputs,
)
from numeth_cli.studies.fem_converge.report import (
    NORM_LABELS,
    build_tables,
    format_headline,
    summarize_outputs,
)
from numeth_cli.studies.fem_converge.spec import ConvergeSpec
from numeth_cli.studies.study import Context, Study

# Relative to the solution's or the output's magnitude: smaller differences are round-off.
_ERROR_FLOOR, _OUTPUT_FLOOR = 1e-13, 1e-14
_ELASTIC_OUTPUT_FLOOR = 1e-8  # bending makes its matrices far worse conditioned


def prepare(spec: ConvergeSpec, context: Context) -> SolvePlan:
    if spec.levels < 3 and spec.exact is None:
        raise SpecError(f"without `exact`, a rate needs 3 levels, not {spec.levels}", "levels")
    plan = SolvePlan.from_spec(load_heat_spec(spec, context), context.add_warning)
    mesh, schedule = plan.case.problem.mesh, plan.case.schedule
    if spec.halve != "step":
        cell_count = mesh.n_cells * 2.0 ** (mesh.dim * (spec.levels - 1))
        check_mesh_memory(
            cell_count, mesh.dim, spec.degree, is_grid=isinstance(mesh, Grid), key="levels"
        )
    if schedule and spec.halve != "mesh":
        schedule.evaluate_time_span(plan.builder.values, halvings=spec.levels - 1)
    return plan


def run(spec: ConvergeSpec, plan: SolvePlan, context: Context) -> Result:
    builder, mesh = plan.builder, plan.case.problem.mesh
    levels: list[dict[str, Any]] = []
    phases: list[Vector] = []
    with context.track_progress("levels", spec.levels) as progress_bar:
        for level in range(spec.levels):
            if level and spec.halve != "step":
                mesh = builder.mesher.build_mesh(builder.values, level)
            if level and builder.heat:  # its mesh and time step are halved too
                builder = CaseBuilder(
                    refine_heat_spec(spec, level), lambda _: None, mesher=builder.mesher
                )
            simulation = builder.build_case(mesh).create_simulation()
            solution = simulation.run(phases=phases)  # error control sets only the first level's
            phases = split_steps(solution.phases, 1 if spec.halve == "mesh" else 2)
            state, system = solution.state, simulation.system
            estimate = (
                None if spec.halve == "step" else estimate_mesh_error(spec, simulation, state)
            )
            errors = compute_error_norms(system, state, spec.exact) if spec.exact else {}
            if estimate and estimate.relative:
                errors["estimate"] = estimate.energy
            counts = {"cells": mesh.n_cells, "dofs": system.dof_count}
            counts |= {"steps": solution.times.size - 1} if spec.time else {}
            levels.append(
                {**counts, "outputs": serialize_outputs(solution.outputs), "errors": errors}
            )
            progress_bar.add_completed(1)

    scale = float(np.abs(state.u).max())
    curves, series = _collect_error_curves(levels), _collect_output_series(levels)
    rates = {
        norm: compute_observed_order(curve, _ERROR_FLOOR * scale if norm == "max" else 0.0)
        for norm, curve in curves.items()
    }
    if rates.get("max", 0) is None and curves["l2"][-1] > curves["l2"][0] / 2:
        rates = dict.fromkeys(rates)  # the solution is exact, so every norm is round-off
    floor = _ELASTIC_OUTPUT_FLOOR if spec.is_elastic else _OUTPUT_FLOOR
    floors = {k: floor * g.compute_magnitude(state) for k, g in simulation.functionals.items()}
    orders = {
        k: _get_theoretical_order(spec, g.max_order) for k, g in simulation.functionals.items()
    }
    extrapolations = {
        name: extrapolate_richardson(v, orders[strip_index(name)], floors[strip_index(name)])
        for name, v in series.items()
        if v.size > 2
    }
    singular_points = simulation.find_singular_outputs(state)
    for name, point in singular_points.items():
        extrapolations[name] = Extrapolation(float(series[name][-1]), np.nan, None, False)
        context.add_warning(describe_singular_output(name, point))
    example = (
        "a sharp corner or the edge of a load" if spec.is_elastic else "a jump in Dirichlet values"
    )
    for name, extrapolation in extrapolations.items():
        if not (extrapolation.is_asymptotic or name in singular_points):
            if spec.is_elastic and np.diff(series[name][-3:]).prod() > 0:  # it may be unbounded
                extrapolations[name] = replace(extrapolation, error=np.nan)
            context.add_warning(
                f"{name} does not converge steadily, so it is not extrapolated; add levels, and "
                f"check that it is not read at a singularity, such as {example}"
            )
    values = {
        "outputs": summarize_outputs(levels[-1]["outputs"], extrapolations),
        "rates": rates,
        "levels": levels,
    }
    if singular_points:
        values["singular"] = serialize_outputs(singular_points)
    curves = {NORM_LABELS[norm]: errors for norm, errors in curves.items()}
    curves |= {
        f"{name}, from its limit": np.abs(series[name] - extrapolation.value)
        for name, extrapolation in extrapolations.items()
        if extrapolation.rate
    }
    files: dict[str, Any] = {"levels.csv": {"dofs": [level["dofs"] for level in levels], **series}}
    files["levels.csv"] |= {
        f"error_{norm}": [level["errors"].get(norm) for level in levels] for norm in rates
    }
    if spec.save_field:
        files["field.vtu"] = create_field_writer(simulation, state, estimate)
    figures = build_solution_figures(simulation, state, "u at the finest level")
    if curves:
        label = f"{'time step' if spec.halve == 'step' else 'cell size'}, relative to level 1"
        sizes = 0.5 ** np.arange(spec.levels)
        figures.insert(0, plots.build_convergence_figure("Convergence", label, sizes, curves))
    headline = format_headline(extrapolations, rates)
    tables = build_tables(levels, series, extrapolations, rates, get_dof_label(spec))
    tolerance = max(floors.values(), default=0.0) if spec.is_elastic else 1e-8 * scale
    answers = [Answer("levels", rtol=1e-5, atol=tolerance)]
    return Result(values, headline, tables, figures, files, answers)


def _get_theoretical_order(spec: ConvergeSpec, spatial_order: int) -> int:
    temporal_order = 1 if spec.time and spec.time.scheme == "backward_euler" else 2
    return temporal_order if spec.time and spec.halve == "step" else spatial_order


def _collect_error_curves(levels: list[dict[str, Any]]) -> dict[str, Vector]:
    """Return each norm over the levels that have it. The estimate is skipped on large meshes."""
    curves = {
        norm: np.array([level["errors"][norm] for level in levels if norm in level["errors"]])
        for norm in levels[0]["errors"]
    }
    return {norm: errors for norm, errors in curves.items() if errors.size > 1}


def _collect_output_series(levels: list[dict[str, Any]]) -> dict[str, Vector]:
    series: dict[str, Vector] = {}
    for name in levels[0]["outputs"]:
        values = np.array([level["outputs"][name] for level in levels])
        if values.ndim == 1:
            series[name] = values
        else:
            series |= {f"{name}[{i}]": v for i, v in enumerate(values.T)}
    return series


STUDY = Study(ConvergeSpec, prepare, run)
