"""Output formatting and field files, shared by the finite-element studies."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from numeth_cli.algorithms.fem.elasticity.simulation import ElasticSimulation
from numeth_cli.algorithms.fem.elasticity.state import ElasticState
from numeth_cli.algorithms.fem.heat.error_estimator import ErrorEstimate
from numeth_cli.algorithms.fem.heat.simulation import Simulation
from numeth_cli.algorithms.fem.heat.system import FieldState
from numeth_cli.algorithms.fem.mesh.simplices import Mask
from numeth_cli.arrays import Array
from numeth_cli.models.kinds.fem.spec.problem import OutputSpec, ProblemSpec
from numeth_cli.results import Figure, format_value
from numeth_cli.studies.common.fem import solids
from numeth_cli.studies.common.fem.export import write_fields
from numeth_cli.studies.common.fem.figures import build_field_figure

ERROR_LABELS = {"l2": "L² error", "h1": "H¹ seminorm error", "max": "largest nodal error"}
_MAX_LISTED_VALUES = 12  # of a vector, in a summary


def serialize_outputs(outputs: Mapping[str, Array]) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in outputs.items()}


def format_output(value: Any) -> str:
    if isinstance(value, list) and len(value) > _MAX_LISTED_VALUES:
        low, high = map(format_value, (min(value), max(value)))
        return f"{len(value):,} values between {low} and {high}"
    return ", ".join(map(format_value, value)) if isinstance(value, list) else format_value(value)


def get_dof_label(spec: ProblemSpec) -> str:
    return "unknowns" if spec.is_elastic else "nodes"


def get_scalar_field(simulation: Simulation, state: FieldState) -> Array:
    """Return u, or the magnitude of a displacement."""
    count = simulation.system.component_count
    return state.u if count == 1 else np.linalg.norm(state.u.reshape(count, -1), axis=0)


def describe_output(output: OutputSpec | None) -> str:
    if output is None:
        return "natural frequencies, in cycles per unit time"
    kinds = {
        "min": "least in",
        "max": "greatest in",
        "mean": "mean over",
        "integral": "integral over",
        "inflow": "inflow through",
        "force": "support force on",
        "mass": "mass of",
    }
    texts = (f"{text} {getattr(output, k)}" for k, text in kinds.items() if getattr(output, k))
    description = next(texts, f"at ({', '.join(map(str, output.point or ()))})")
    if output.of or output.point:
        description = f"{output.of or 'u'}{' ' if output.point else ', '}{description}"
    if output.region:
        description += f" in {output.region}"
    if output.time:
        return f"{description} at t = {', '.join(map(str, output.time))}"
    return f"{description}, {output.over_time} over time" if output.over_time else description


def format_outputs_headline(outputs: Mapping[str, Any], u: Array, subject: str = "u") -> str:
    if not outputs:
        return f"{subject} ranges from {format_value(u.min())} to {format_value(u.max())}."
    texts = [f"{name} = {format_output(value)}" for name, value in outputs.items()]
    return "; ".join(texts[:4]) + "."


def get_material_masks(simulation: Simulation) -> dict[str, Mask]:
    """Return the cell mask of each region that has its own conductivity or elastic modulus."""
    if isinstance(simulation, ElasticSimulation):
        return solids.get_material_masks(simulation)
    terms = simulation.system.problem.terms
    return {t.key[1]: t.cells for t in terms if t.role == "stiffness" and t.cells is not None}


def create_field_writer(
    simulation: Simulation, state: FieldState, estimate: ErrorEstimate | None
) -> Callable[[Path], None]:
    cell_data = {} if estimate is None else {"error_estimate": np.sqrt(estimate.squared_indicators)}
    if regions := get_material_masks(simulation):
        cell_data["material"] = np.argmax(list(regions.values()), axis=0).astype(np.int32)
    if isinstance(state, ElasticState):
        return lambda path: solids.write_solid_field(path, state, cell_data)
    return lambda path: write_fields([path], simulation.system.space, [state], cell_data)


def build_solution_figures(simulation: Simulation, state: FieldState, title: str) -> list[Figure]:
    if isinstance(state, ElasticState):
        return solids.build_solid_figures(state)
    return [build_field_figure(simulation.system.space, state.u, title)]
