"""The spec of `perm group`."""

from pydantic import Field

from numeth_cli.studies.common.permutations.spec import GroupSpec, RawPermutation


class GroupStudySpec(GroupSpec):
    contains: list[RawPermutation] = Field([], description="Permutations to test for membership.")
