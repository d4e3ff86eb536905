"""The spec of `fem mwr`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from numeth_cli.models.kinds.fem.spec.problem import EquationSpec
from numeth_cli.spec.base import build_validation_error
from numeth_cli.spec.fields import Count, Number


class WeightedResidualSpec(EquationSpec):
    basis: Literal["polynomial", "sine"] = Field("polynomial", description="The trial functions.")
    terms: Count = Field(8, le=200, description="How many trial functions.")
    weighting: Literal["galerkin", "collocation", "least_squares"] = Field(
        "galerkin", description="In what sense the residual is made to vanish."
    )
    collocation_points: Annotated[list[Number], Field(min_length=1)] | None = Field(
        None, description="One x for each term. By default Gauss points, or even steps for sines."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        is_used = self.weighting == "collocation"
        return {} if is_used else {"collocation_points": "needs weighting: collocation"}

    @model_validator(mode="after")
    def _validate_interval_problem(self) -> Self:
        if self.mesh.interval is None:
            message = "fem mwr needs `interval`; use fem solve for other meshes"
            raise build_validation_error([("mesh", message)])
        points = self.collocation_points
        if points is not None and len(set(points)) != len(points):
            message = f"the points must be distinct, but are {points}"
            raise build_validation_error([("collocation_points", message)])
        if points is not None and len(points) != self.terms:
            message = f"`terms` = {self.terms} needs as many points, not {len(points)}"
            raise build_validation_error([("collocation_points", message)])
        return self
