"""The spec of `perm compose`."""

from pydantic import Field

from numeth_cli.spec.fields import Integer
from numeth_cli.studies.common.permutations.spec import PermutationSpec, RawPermutation


class ComposeSpec(PermutationSpec):
    permutations: list[RawPermutation] = Field(
        min_length=1,
        max_length=1000,
        description="The factors, of which the last acts first. `[...]^k` raises one to a power.",
    )
    power: Integer = Field(1, description="Raises the product to this power; -1 inverts it.")
    matrices: bool = Field(False, description="Show that D(s)D(t) = D(st) for these factors.")
