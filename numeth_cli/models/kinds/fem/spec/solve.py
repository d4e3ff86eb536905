"""The spec of `fem solve`, which is also the spec of a `fem:` model."""

from pydantic import Field

from numeth_cli.models.kinds.fem.spec.problem import ProblemSpec
from numeth_cli.spec.base import Block
from numeth_cli.spec.fields import Count, Fraction


class AdaptSpec(Block):
    max_dofs: Count = Field(100_000, description="No mesh has more unknowns than this.")
    tolerance: Fraction | None = Field(
        None,
        description="Stop when the relative error estimate is this small, and fail if it never is.",
    )


class ReducedBasisSpec(Block):
    enabled: bool = Field(True, description="False makes every evaluation a full solve.")
    tolerance: Fraction = Field(
        1e-8, description="How far an output may be from the full solve's, relative to its size."
    )


class SolveSpec(ProblemSpec):
    adapt: AdaptSpec | None = Field(
        None, description="Refine where the error estimate is largest. Steady, in 1D and 2D."
    )
    estimate_error: bool | None = Field(
        None,
        description="By default, the mesh's error is estimated on up to 100,000 cells (20,000 in "
        "3D elasticity), and the time step's in small transients. False also omits both from the "
        "intervals of a study that uses this spec as its model.",
    )
    save_field: bool = Field(True, description="Write field.vtu, and a series for a transient.")
    snapshots: Count = Field(20, le=9999, description="Fields in the series, besides the first.")
    save_matrix: bool = Field(False, description="Write matrix.mtx, load.mtx and nodes.csv.")
    reduced_basis: ReducedBasisSpec = Field(
        ReducedBasisSpec.model_construct(), description="Used when this spec is another's model."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        reasons = super().get_inapplicable_keys()
        if not (self.time and self.save_field):
            reasons["snapshots"] = "needs a time block and save_field"
        if self.time:
            reasons["adapt"] = "needs a steady problem"
        if self.modes:
            reasons["adapt"] = "cannot be combined with modes"
        if self.adapt:
            reasons["estimate_error"] = "is always done with adapt"
        return reasons
