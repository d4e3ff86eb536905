"""The spec of `perm decompose`."""

from typing import Self

from pydantic import Field, model_validator

from numeth_cli.spec.base import require_exactly_one
from numeth_cli.spec.files import InputFile
from numeth_cli.studies.common.permutations.spec import PermutationSpec, RawPermutation


class DecomposeSpec(PermutationSpec):
    permutation: RawPermutation = Field(
        None, description="Cycles, a list of images, two rows, or a permutation matrix."
    )
    file: InputFile | None = Field(
        None, description="A file with any of those forms, or a table with a column `image`."
    )

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        require_exactly_one(self, "permutation", "file")
        return self
