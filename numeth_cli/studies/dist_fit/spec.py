"""The spec of `dist fit`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from numeth_cli.algorithms.fitting.family import NAMED_PARAMETERS, list_parameters
from numeth_cli.algorithms.probability import scipy_family
from numeth_cli.errors import suggest_choices
from numeth_cli.spec.base import Block, StudySpec
from numeth_cli.spec.fields import Confidence, Fraction, Number, OneOrMore, Text
from numeth_cli.spec.files import InputFile
from numeth_cli.studies.common.rows import RowSelector

# Bounded families are not among them: AIC favours their bounds, which deny any further tail.
DEFAULT_FAMILIES = ("normal", "lognormal", "weibull", "gamma", "gumbel", "exponential")


class FamilySpec(Block):
    """A family, with values for the parameters that are known. `low` and `high` truncate it."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Number] = Field(init=False)

    dist: str = Field(description=f"One of {', '.join(NAMED_PARAMETERS)}, or a SciPy family.")

    @model_validator(mode="after")
    def _validate_parameters(self) -> FamilySpec:
        if self.dist not in NAMED_PARAMETERS and self.dist not in (
            names := scipy_family.list_family_names()
        ):
            hint = suggest_choices(self.dist, [*NAMED_PARAMETERS, *names])
            if "did you mean" not in hint:
                hint = f"give one of {', '.join(NAMED_PARAMETERS)}, or a family of scipy.stats"
            raise ValueError(f"unknown distribution {self.dist!r}; {hint}")
        parameters = list_parameters(self.dist)
        if unknown := sorted(self.__pydantic_extra__.keys() - {*parameters, "low", "high"}):
            raise ValueError(f"{self.dist} has no {unknown[0]}; it takes {', '.join(parameters)}")
        if self.__pydantic_extra__.keys() >= set(parameters):
            raise ValueError(f"every parameter of {self.dist} is fixed: leave one to estimate")
        return self


def _to_family(raw: Any) -> Any:
    return {"dist": raw} if isinstance(raw, str) else raw


FamilyField = Annotated[
    FamilySpec, BeforeValidator(_to_family), WithJsonSchema({"type": ["string", "object"]})
]


class DistFitSpec(StudySpec):
    data: InputFile = Field(
        description="A table of measurements. A cell may be empty, or censored as `<0.5` or `>100`."
    )
    columns: OneOrMore[Text] = Field(min_length=1, description="The columns to fit.")
    families: OneOrMore[FamilyField] | None = Field(
        None,
        min_length=1,
        description="Names, or with known parameters as `{dist: weibull_min, loc: 0}`. "
        f"The default is {', '.join(DEFAULT_FAMILIES)}.",
    )
    copula: bool = Field(True, description="Whether the cells of a row were measured together.")
    tolerance: OneOrMore[Fraction] = Field(
        [0.9, 0.99], description="The proportions of the population that tolerance bounds enclose."
    )
    exclude: list[RowSelector] = Field(
        [], description="Rows to leave out, by number or by values such as `{batch: 7}`."
    )
    confidence: Confidence = 0.95
