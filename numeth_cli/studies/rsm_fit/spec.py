"""The spec of `rsm fit`."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from numeth_cli.spec.base import Block, require_exactly_one
from numeth_cli.spec.fields import (
    Condition,
    Confidence,
    Integer,
    Number,
    OneOrMore,
    Positive,
    Text,
    create_union_schema,
)
from numeth_cli.studies.common.experiment_spec import BlockedExperimentSpec
from numeth_cli.studies.common.terms import MAX_POWER
from numeth_cli.studies.common.transforms import TransformField, create_per_response_schema

DEFAULT_DEGREE = 2

_Degree = Annotated[Integer, Field(ge=0, le=MAX_POWER)]
_Named = Literal["auto", "special_cubic"]
Degree = Annotated[
    _Degree | _Named,
    create_union_schema(lambda raw: _Named if str(raw).replace("_", "").isalpha() else _Degree),
]
_Terms = OneOrMore[Text]
_GOAL_FORMS = {
    "maximize": ("unacceptable", "ideal"),
    "minimize": ("ideal", "unacceptable"),
    "target": ("low", "target", "high"),
    "within": ("low", "high"),
}


class GoalSpec(Block):
    """The desirability of a response, or of a factor's setting. Limits are in rising order."""

    maximize: list[Number] | None = Field(None, description="`[unacceptable, ideal]`.")
    minimize: list[Number] | None = Field(None, description="`[ideal, unacceptable]`.")
    target: list[Number] | None = Field(None, description="`[low, target, high]`.")
    within: list[Number] | None = Field(None, description="`[low, high]`, with no preference.")
    importance: Positive = Field(1, description="The weight in the geometric mean.")
    exponent: Positive = Field(1, description="Above 1, only values near the ideal are desirable.")

    @model_validator(mode="after")
    def _require_rising_limits(self) -> Self:
        require_exactly_one(self, *_GOAL_FORMS)
        for key, form in _GOAL_FORMS.items():
            limits = getattr(self, key)
            if limits is not None and (
                len(limits) != len(form) or any(a >= b for a, b in pairwise(limits))
            ):
                raise ValueError(f"`{key}` takes [{', '.join(form)}] in rising order, not {limits}")
        return self


_Direction = Literal["maximize", "minimize"]


def _select_goal_type(raw: Any) -> Any:
    return _Direction if isinstance(raw, str) else GoalSpec


class FitSpec(BlockedExperimentSpec):
    degree: Annotated[Degree | dict[Text, Degree], create_per_response_schema(Degree)] = Field(
        DEFAULT_DEGREE,
        description="Fit every term up to this degree; `auto` chooses it by cross-validation. "
        "It may be given by response.",
    )
    terms: Annotated[_Terms | dict[Text, _Terms], create_per_response_schema(_Terms)] | None = (
        Field(
            None,
            description="The terms besides the constant, such as `[a, b, a*b, a^2]`; or these "
            "by response.",
        )
    )
    transform: TransformField = "none"
    select: bool = Field(False, description="Keep only the terms that cross-validation supports.")
    compare: bool = Field(
        False,
        description="Tabulate and plot the error against degree and rows, beside a Fourier basis.",
    )
    constraints: OneOrMore[Condition] | None = Field(
        None, description="Inequalities that the best settings must meet. By default the design's."
    )
    goals: dict[Text, Annotated[GoalSpec | _Direction, create_union_schema(_select_goal_type)]] = (
        Field(
            {},
            description="By response or factor, what the best compromise should achieve. A plain "
            "`maximize` or `minimize` takes its limits from the data's range.",
        )
    )
    confidence: Confidence = 0.95

    def get_inapplicable_keys(self) -> dict[str, str]:
        is_settled = isinstance(self.terms, list)
        return super().get_inapplicable_keys() | (
            {"degree": "is settled by `terms`"} if is_settled else {}
        )
