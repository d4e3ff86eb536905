"""The `data` and `observations` blocks."""

from typing import Annotated, Literal

from pydantic import Field

from numeth_cli.formula import Formula
from numeth_cli.spec.base import Block
from numeth_cli.spec.fields import (
    Confidence,
    FormulaField,
    OneOrMore,
    Positive,
    Text,
    create_union_schema,
)
from numeth_cli.spec.files import InputFile
from numeth_cli.spec.inputs import Inputs
from numeth_cli.spec.model import ModelSpec
from numeth_cli.studies.common.emulation.spec import EmulationSpec
from numeth_cli.studies.common.rows import RowSelector


class DiscrepancySpec(Block):
    """A further normal error, correlated as exp(-d/length) between rows a distance d apart."""

    std: FormulaField | None = Field(
        None, description="Its size, written like the other `std`. Estimated if left out."
    )
    length: FormulaField | None = Field(
        None, description="A number, or a formula of inputs. Estimated if left out."
    )
    along: Text = Field(description="The column in which d is measured.")
    within: OneOrMore[Text] = Field(
        [], description="Rows that differ in one of these columns are independent."
    )


class ObservationSpec(Block):
    """How one output of the model was observed."""

    column: Text | None = Field(
        None, description="The data's column. The output's name by default."
    )
    error: Literal["additive", "multiplicative", "student_t", "poisson"] = Field(
        "additive",
        description="y = z + e; y = z e with e lognormal and E[e] = 1; y = z + e with e `std` "
        "times Student's t; or a count with the mean z.",
    )
    std: FormulaField | None = Field(
        None,
        description="Of e, or of log e: a number, or a formula of columns and inputs. A "
        "calibration estimates an input named here; a fit estimates the std if it is left out.",
    )
    dof: Positive = Field(4, le=1000, description="The degrees of freedom of `student_t`.")
    discrepancy: (
        Annotated[
            DiscrepancySpec | Literal[False],
            create_union_schema(lambda raw: Literal[False] if raw is False else DiscrepancySpec),
        ]
        | None
    ) = Field(
        None,
        description="A correlated error. Without it, autocorrelated residuals widen the "
        "intervals; `false` keeps the errors independent.",
    )

    @property
    def formulas(self) -> dict[str, Formula]:
        """By key, the formulas that are given."""
        formulas = {"std": self.std, "noise": getattr(self, "noise", None)}
        if each := self.discrepancy:
            formulas |= {"discrepancy.std": each.std, "discrepancy.length": each.length}
        return {key: formula for key, formula in formulas.items() if formula is not None}

    def get_inapplicable_keys(self) -> dict[str, str]:
        keys = {} if self.error == "student_t" else {"dof": "needs error: student_t"}
        if self.error in ("student_t", "poisson"):
            names = ["noise", "discrepancy"] if self.discrepancy else ["noise"]
            keys |= dict.fromkeys(names, "needs an additive or a multiplicative error")
        if self.error == "poisson":
            keys["std"] = "conflicts with error: poisson, whose variance is its mean"
        return keys


class ObservedSpec(EmulationSpec):
    data: InputFile = Field(description="The table. Its other columns reach the model by name.")
    exclude: OneOrMore[RowSelector] = Field(
        [], description="Rows to leave out, by number in the file or by values such as `{run: 7}`."
    )
    inputs: Inputs
    model: ModelSpec = Field(description="Predicts the observations.")
    confidence: Confidence = 0.95
