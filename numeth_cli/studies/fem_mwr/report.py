"""The tables of `fem mwr`."""

from typing import Any

from numeth_cli.results import Table
from numeth_cli.studies.common.fem.report import describe_output
from numeth_cli.studies.fem_mwr.spec import WeightedResidualSpec


def build_tables(spec: WeightedResidualSpec, values: dict[str, Any]) -> list[Table]:
    reference = values["finite_elements"]["outputs"]
    rows = [
        [name, value, reference[name], describe_output(spec.outputs[name])]
        for name, value in values["outputs"].items()
    ]
    summary_rows = [
        ["method", f"{spec.weighting.replace('_', ' ')}, {spec.terms} {spec.basis} terms"],
        ["L² norm of the residual", f"{values['residual_norm']:.3g}"],
        ["condition number", f"{values['condition_number']:.3g}"],
    ]
    tables = [Table("Outputs", ["output", "value", "finite elements", "what"], rows)]
    return [*(tables if rows else ()), Table("Approximation", rows=summary_rows)]
