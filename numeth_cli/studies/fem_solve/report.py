"""The values, headline, tables and files of `fem solve`."""

from typing import Any

import numpy as np

from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.algorithms.fem.elasticity.state import ElasticState
from numeth_cli.algorithms.fem.heat.norms import compute_error_norms
from numeth_cli.algorithms.fem.heat.system import FieldState
from numeth_cli.algorithms.fem.mesh.simplices import describe_point
from numeth_cli.models.kinds.fem.solve import SolveResult
from numeth_cli.models.kinds.fem.spec.solve import SolveSpec
from numeth_cli.results import Table
from numeth_cli.studies.common.fem.export import write_series, write_system
from numeth_cli.studies.common.fem.report import (
    ERROR_LABELS,
    create_field_writer,
    describe_output,
    format_output,
    format_outputs_headline,
    get_dof_label,
    get_scalar_field,
    serialize_outputs,
)


def format_headline(spec: SolveSpec, result: SolveResult) -> list[str]:
    solution, estimate = result.solution, result.estimate
    subject, measure = ("The displacement", "stress") if spec.is_elastic else ("u", "flux")
    outputs, u = (
        serialize_outputs(solution.outputs),
        get_scalar_field(result.simulation, solution.state),
    )
    regular = {name: value for name, value in outputs.items() if name not in result.singular_points}
    lines = [format_outputs_headline(regular, u, subject)]
    lines += [
        f"{name} has no finite value: the stress is singular at {describe_point(point)}."
        for name, point in result.singular_points.items()
    ]
    is_modal = isinstance(solution.state, ElasticState) and not solution.state.is_static
    if estimate is not None:
        error = estimate.relative
        if is_modal:  # an eigenvalue errs by the square of its mode's error in the energy norm
            measure, error = "least accurate frequency", error**2 / 2
        lines.append(f"The mesh's error in the {measure} is estimated at {100 * error:.2g}%.")
    if result.heat_estimate is not None:
        error = result.heat_estimate.relative
        lines.append(f"That leaves out the heat mesh's, which is {100 * error:.2g}% in the flux.")
    if spec.modes and not (is_modal and estimate):
        lines.append("The frequencies' error was not estimated; fem converge measures it.")
    if result.step_errors:
        texts = [f"{error.max():.2g} in {name}" for name, error in result.step_errors.items()]
        lines.append(f"The time step's error is estimated at {', '.join(texts[:4])}.")
    elif spec.time and spec.outputs:
        lines.append("The time step's error was not estimated; fem converge measures it.")
    return lines


def collect_values(spec: SolveSpec, result: SolveResult) -> dict[str, Any]:
    simulation, state = result.simulation, result.solution.state
    space, u = simulation.system.space, get_scalar_field(simulation, state)
    values: dict[str, Any] = {
        "outputs": serialize_outputs(result.solution.outputs),
        "locations": {
            name: functional.find_location(state).tolist()  # type: ignore[attr-defined]
            for name, functional in simulation.functionals.items()
            if functional.output.kind in ("min", "max")
            and not (functional.output.time or functional.output.over_time)
        },
        "min": float(u.min()),
        "max": float(u.max()),
        "dofs": simulation.system.dof_count,
        "cells": space.mesh.n_cells,
        "solver": simulation.solver.name,
        "linear_iterations": simulation.solver.iterations,
        **simulation.get_solver_statistics(),
    }
    if result.singular_points:
        values["singular"] = serialize_outputs(result.singular_points)
        values["mesh_values"] = {name: values["outputs"][name] for name in values["singular"]}
        values["outputs"] |= dict.fromkeys(values["singular"])
    if spec.time:
        values["steps"] = result.solution.times.size - 1
    if result.estimate is not None:
        values["error_estimate"] = {
            "energy": result.estimate.energy,
            "relative": result.estimate.relative,
        }
    if spec.exact is not None:
        values["errors"] = compute_error_norms(simulation.system, state, spec.exact)
    if result.passes:
        values["passes"] = [
            each | {"outputs": serialize_outputs(each["outputs"])} for each in result.passes
        ]
    if result.step_errors:
        values["step_errors"] = serialize_outputs(result.step_errors)
    return values


def build_tables(spec: SolveSpec, values: dict[str, Any]) -> list[Table]:
    rows = []
    for name, value in values["outputs"].items():
        description = describe_output(spec.outputs.get(name))
        if name in values["locations"]:
            description += f", at {describe_point(values['locations'][name])}"
        if name in values.get("singular", ()):
            description += f"; {format_output(values['mesh_values'][name])} on this mesh only"
        rows.append([name, "singular" if value is None else format_output(value), description])
    tables = [Table("Outputs", ["output", "value", "what"], rows)] if rows else []

    elements = f"{values['cells']:,} {('linear', 'quadratic')[spec.degree - 1]}"
    summary_rows: list[list[object]] = [
        ["elements", elements],
        [get_dof_label(spec), values["dofs"]],
        ["solver", values["solver"]],
    ]
    counts = {
        "linear_iterations": "linear iterations",
        "newton_iterations": "Newton iterations",
        "steps": "time steps",
    }
    summary_rows += [[label, values[key]] for key, label in counts.items() if values.get(key)]
    if "residual" in values:
        summary_rows.append(["backward error", f"{values['residual']:.1e}"])
    summary_rows += [
        [ERROR_LABELS[norm], f"{error:.3g}"] for norm, error in values.get("errors", {}).items()
    ]
    tables.append(Table("Solution", rows=summary_rows))
    if passes := values.get("passes"):
        rows = [
            [
                p["dofs"],
                f"{p['error_estimate']:.2g}",
                *map(_format_precisely, p["outputs"].values()),
            ]
            for p in passes[-5:]
        ]
        headers = [get_dof_label(spec), "error estimate", *values["outputs"]]
        tables.append(Table("Last passes of refinement", headers, rows))
    return tables


def _format_precisely(value: Any) -> str:
    return ", ".join(f"{x:.9g}" for x in np.atleast_1d(value))


def collect_files(
    spec: SolveSpec, result: SolveResult, snapshots: list[FieldState]
) -> dict[str, Any]:
    system, solution = result.simulation.system, result.solution
    files: dict[str, Any] = {}
    if spec.save_field:
        files["field.vtu"] = create_field_writer(result.simulation, solution.state, result.estimate)
    if snapshots:
        files["series.pvd"] = lambda path: write_series(path, system.space, snapshots)
    if solution.histories:
        time_column = "t" if "t" not in solution.histories else "_t"
        files["history.csv"] = {time_column: solution.times, **solution.histories}
    if spec.save_matrix:
        files["matrix.mtx"] = lambda path: write_system(path, system, solution.state)
        is_fixed = np.isin(np.arange(system.dof_count), system.dirichlet_dofs).astype(int)
        components, nodes = np.divmod(np.arange(system.dof_count), system.space.dof_count)
        coordinates = dict(zip(AXES, system.space.get_coordinates(nodes), strict=False))
        coordinates |= {"component": components} if spec.is_elastic else {}
        files["nodes.csv"] = {**coordinates, "fixed": is_fixed, "u": solution.state.u}
    return files
