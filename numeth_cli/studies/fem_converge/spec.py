"""The spec of `fem converge`."""

from typing import Literal

from pydantic import Field

from numeth_cli.models.kinds.fem.spec.solve import SolveSpec
from numeth_cli.spec.fields import Integer


class ConvergeSpec(SolveSpec):
    levels: Integer = Field(
        4, ge=2, le=20, description="Meshes, each twice as fine as the last. Extrapolation needs 3."
    )
    halve: Literal["both", "mesh", "step"] = Field(
        "both", description="What each level of a transient refines."
    )
    save_field: bool = Field(False, description="Write the finest level's field.vtu.")

    def get_inapplicable_keys(self) -> dict[str, str]:
        reasons = super().get_inapplicable_keys()
        reasons |= dict.fromkeys(("adapt", "snapshots", "save_matrix"), "belongs to fem solve")
        return reasons if self.time else reasons | {"halve": "needs a time block"}
