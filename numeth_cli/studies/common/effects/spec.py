"""The keys of an analysis of effects, which `doe analyze` and `doe design` share."""

from typing import Literal

from pydantic import Field

from numeth_cli.spec.base import Block
from numeth_cli.spec.fields import Confidence, Count
from numeth_cli.studies.common.transforms import TransformField


class AnalysisOptions(Block):
    interactions: Count | None = Field(
        None,
        description="The most factors in one term; 1 gives main effects alone. "
        "By default 2 where the runs support it and otherwise 1, with any term of the next order "
        "that is clearly significant.",
    )
    sum_of_squares: Literal[2, 3] = Field(
        3,
        description="For unbalanced data: type 3 adjusts each term for all the others, "
        "and type 2 for those that do not contain it.",
    )
    transform: TransformField = "none"
    confidence: Confidence = 0.95
