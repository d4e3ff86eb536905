"""The spec of `doe design`."""

from typing import Annotated

from pydantic import Field

from numeth_cli.spec.base import Block
from numeth_cli.spec.fields import Fraction, Number, OneOrMore, Positive, Text
from numeth_cli.spec.inputs import Copulas, CorrelationSpec, Inputs
from numeth_cli.spec.model import ModelSpec, ModelStudySpec
from numeth_cli.studies.common.designs.spec import DesignSpec
from numeth_cli.studies.common.effects.spec import AnalysisOptions
from numeth_cli.studies.common.regions import MixtureField


class PowerSpec(Block):
    """The effect to detect at `confidence`, and the noise."""

    effect: Positive = Field(
        description="The change in the response from low to high that matters."
    )
    noise_std: Positive = Field(description="The standard deviation between repeated runs.")
    whole_plot_std: Annotated[Number, Field(ge=0)] | None = Field(
        None, description="The further error of a whole plot; by default `noise_std`."
    )
    target: Fraction = Field(0.8, description="The power for which the runs needed are reported.")


class DesignStudySpec(AnalysisOptions, ModelStudySpec):
    inputs: Inputs = Field(description="The factors, and any constants.")
    correlation: CorrelationSpec | None = Field(None, description="Dependence between inputs.")
    copulas: Copulas = None
    design: DesignSpec = Field(description="The method and its size.")
    model: ModelSpec | None = Field(None, description="If given, evaluated at every run.")
    response: OneOrMore[Text] | None = Field(
        None, description="The run sheet's empty columns, and the model's outputs to analyse."
    )
    mixture: MixtureField = None
    power: PowerSpec | None = Field(
        None, description="Report each term's power, and the runs needed."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        keys = set() if self.model else {"execution", *AnalysisOptions.model_fields}
        keys -= {"interactions", "confidence"} if self.power else set()
        return super().get_inapplicable_keys() | dict.fromkeys(sorted(keys), "needs a `model`")
