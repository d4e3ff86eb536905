"""The spec of `perm represent`."""

from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from numeth_cli.algorithms.permutations.representation import RepresentationKind
from numeth_cli.studies.common.permutations.spec import GroupSpec

MatrixEntry = Annotated[Any, WithJsonSchema({"type": ["number", "string"]})]


class RepresentSpec(GroupSpec):
    representation: RepresentationKind = Field(
        "natural", description="One of the standard representations."
    )
    matrices: list[list[list[MatrixEntry]]] | None = Field(
        None, description="Your own matrix for each generator, by rows. Entries may use `i`."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        reasons = {} if self.matrices is None else {"representation": "is replaced by `matrices`"}
        return super().get_inapplicable_keys() | reasons
