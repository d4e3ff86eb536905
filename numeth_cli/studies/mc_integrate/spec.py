"""The keys of `mc integrate`."""

from typing import Annotated, Literal

from pydantic import Field

from numeth_cli.algorithms.sampling.quadrature.gauss_rules import MAX_POINTS
from numeth_cli.algorithms.sampling.quadrature.grids import MAX_LEVEL
from numeth_cli.spec.fields import Confidence, Count, Natural, Text, create_union_schema
from numeth_cli.spec.inputs import Copulas, CorrelationSpec, Inputs
from numeth_cli.spec.model import ModelSpec, ModelStudySpec

INEXPENSIVE_BUDGET = 100_000
EXPENSIVE_BUDGET = 500
DEFAULT_MAX_EVALUATIONS = 10**7

Points = Annotated[Count, Field(le=MAX_POINTS)]


class IntegrateSpec(ModelStudySpec):
    """The means of a model's outputs, by quadrature or by Laplace's approximation."""

    inputs: Inputs
    correlation: CorrelationSpec | None = Field(None, description="Dependence between inputs.")
    copulas: Copulas = None
    model: ModelSpec = Field(description="What turns inputs into outputs.")
    method: Literal["auto", "sparse_grid", "gauss", "laplace"] = Field(
        "auto",
        description="A Smolyak grid, a tensor Gauss rule, or Laplace's approximation. `auto` tries "
        "a Smolyak grid and Sobol' points, and takes the better.",
    )
    points: Annotated[
        Points | dict[Text, Points],
        create_union_schema(lambda raw: dict[Text, Points] if isinstance(raw, dict) else Points),
    ] = Field(5, description="gauss: the points for every input, or for each by name.")
    level: Annotated[Count, Field(le=MAX_LEVEL)] | None = Field(
        None,
        description="sparse_grid: exact to total degree 2 level + 1. By default the highest that "
        "`max_evaluations` allows.",
    )
    max_evaluations: Natural | None = Field(
        None,
        description="The evaluation budget. If it sets the level, the default is "
        f"{INEXPENSIVE_BUDGET:,} for inexpensive models, such as formulas, and {EXPENSIVE_BUDGET} "
        f"for others; otherwise {DEFAULT_MAX_EVALUATIONS:,}.",
    )
    starts: Annotated[Count, Field(le=256)] | None = Field(
        None, description="laplace: searches for peaks. By default 16 for cheap models, else 4."
    )
    confidence: Confidence = 0.95

    def get_inapplicable_keys(self) -> dict[str, str]:
        methods = {
            "points": ["gauss"],
            "level": ["sparse_grid", "auto"],
            "starts": ["laplace"],
            "confidence": ["auto", "gauss", "sparse_grid"],
        }
        return {
            key: f"needs method: {' or '.join(names)}"
            for key, names in methods.items()
            if self.method not in names
        }
