"""The result fields and table of a quadrature."""

from typing import Any

from numeth_cli.algorithms.sampling.quadrature.grids import QuadratureGrid
from numeth_cli.algorithms.sampling.quadrature.moments import MomentEstimates
from numeth_cli.arrays import Vector
from numeth_cli.results import Answer, Columns, Result, Table, format_interval, format_value
from numeth_cli.studies.common.error_report import describe_dominant_error
from numeth_cli.studies.mc_integrate.figures import build_figures


def build_result(
    method: str,
    outputs: dict[str, MomentEstimates],
    grid: QuadratureGrid | None,
    columns: dict[str, Vector],
    samples: int,
    nodes: Columns | None,
) -> Result:
    rule, count = "gauss" if method == "gauss" else "sparse_grid", len(grid.nodes) if grid else 0
    fields = {
        name: {
            "mean": y.mean,
            "variance": y.variance,
            "std": y.std,
            "method": "sobol" if y.is_sampled else rule,
        }
        for name, y in outputs.items()
    }
    values: dict[str, Any] = {"method": method, "nodes": count, "samples": samples}
    points, figures = f"{format_value(samples)} scrambled Sobol' points", []
    note = f"No grid fits, so these estimates use {points}."
    if grid:
        note = f"A tensor Gauss rule and a coarser one, on {format_value(count)} points in all."
        if rule == "sparse_grid":
            level = values["level"] = len(grid.weights) - 1
            note = f"A sparse grid of level {level} on {format_value(count)} points"
            note += f", checked by {points}." if samples else "."
            figures = build_figures(grid, columns)
        note += " A grid's error is the change between its rules: an estimate, not a bound."
    rows = [
        [name, y.mean, format_interval(y.mean), y.std, "points" if y.is_sampled else "grid"]
        for name, y in outputs.items()
    ]
    headline = [f"{name} has mean {format_value(y.mean)}." for name, y in list(outputs.items())[:3]]
    for name, y in list(outputs.items())[:1]:
        headline += describe_dominant_error(f"the mean of {name}", y.mean)
    return Result(
        values | {"outputs": fields},
        headline,
        [Table("Outputs", ["Output", "Mean", "Interval", "Std", "From"], rows, note)],
        figures,
        {"nodes.csv": nodes} if nodes else {},
        [Answer(f"outputs.{name}.mean") for name in outputs],
    )
