"""The keys of a calibration."""

from typing import Annotated, Literal

from pydantic import Field

from numeth_cli.spec.base import Block
from numeth_cli.spec.fields import (
    Condition,
    Count,
    FormulaField,
    Identifier,
    Number,
    OneOrMore,
    Text,
)
from numeth_cli.spec.inputs import Copulas, CorrelationSpec
from numeth_cli.studies.common.observations.spec import ObservationSpec, ObservedSpec

INEXPENSIVE_SAMPLE_COUNT, EXPENSIVE_SAMPLE_COUNT = 50_000, 1000
INEXPENSIVE_PARTICLE_COUNT, EXPENSIVE_PARTICLE_COUNT = 1000, 500

ConditionValue = Annotated[Number | Text, Field(union_mode="left_to_right")]


class ErrorSpec(ObservationSpec):
    """How one output was observed, and how it scatters about the model's prediction."""

    noise: FormulaField | None = Field(
        None, description="The std of a further, additive error of measurement, written like `std`."
    )


class PosteriorPredictionSpec(Block):
    at: OneOrMore[dict[Identifier, ConditionValue]] = Field(
        [], max_length=1000, description="Values of the data's columns at which to predict."
    )
    probabilities: dict[Text, Condition] = Field(
        {}, description="Events, as conditions on outputs, inputs and the values under `at`."
    )


class CalibrateSpec(ObservedSpec):
    observations: dict[Identifier, ErrorSpec] = Field(
        min_length=1, description="For each output that was measured, its column and error."
    )
    correlation: CorrelationSpec | None = Field(None, description="Dependence among the priors.")
    copulas: Copulas = None
    method: Literal["smc", "laplace"] = Field(
        "smc", description="Sequential Monte Carlo, or a Laplace approximation at each mode."
    )
    samples: Count | None = Field(
        None,
        ge=200,
        description="The target effective sample size. The default is "
        f"{INEXPENSIVE_SAMPLE_COUNT:,} for formulas and vectorized functions on small "
        f"tables, else {EXPENSIVE_SAMPLE_COUNT:,}.",
    )
    particles: Count | None = Field(
        None,
        ge=100,
        description="The number of SMC particles; more find narrower modes. The default is at "
        f"least {INEXPENSIVE_PARTICLE_COUNT:,} or {EXPENSIVE_PARTICLE_COUNT}, and grows with the "
        "number of parameters.",
    )
    predict: PosteriorPredictionSpec = Field(
        default_factory=PosteriorPredictionSpec, description="Posterior predictions."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        smc_keys = ("samples", "particles") if self.method == "laplace" else ()
        return super().get_inapplicable_keys() | dict.fromkeys(smc_keys, "needs method: smc")
