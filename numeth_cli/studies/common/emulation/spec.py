"""The keys of every study that can answer through an emulator."""

from typing import Self

from pydantic import Field, model_validator

from numeth_cli.spec.base import Block
from numeth_cli.spec.fields import Count, Identifier, Text
from numeth_cli.spec.files import InputFile
from numeth_cli.spec.inputs import Constant
from numeth_cli.spec.model import ModelSpec, ModelStudySpec


class LowFidelitySpec(Block):
    model: ModelSpec | None = Field(None, description="A faster model of the same inputs.")
    inputs: dict[Identifier, Constant] = Field(
        {},
        description="Other values of constant inputs, such as a coarser mesh. Without `model`, "
        "they apply to the study's own.",
    )
    samples: Count = Field(200, le=10_000, description="The Sobol' points at which to run it.")
    data: InputFile | None = Field(None, description="A table of its runs, in place of `model`.")
    response: Text | None = Field(
        None, description="Its output or column. By default, the one of the same name, or its only."
    )

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        if (self.model is None and not self.inputs) == (self.data is None):
            raise ValueError("give either `model` or `data`, or other constants under `inputs`")
        return self

    def get_inapplicable_keys(self) -> dict[str, str]:
        return {} if self.data is None else {"samples": "needs a `model`"}


class EmulationSpec(ModelStudySpec):
    batch: Count = Field(
        1, le=256, description="Runs that a surrogate method requests at once, for as many workers."
    )
    low_fidelity: LowFidelitySpec | None = Field(
        None,
        description="A faster approximation of `model`, which improves the surrogate. Its runs "
        "do not count towards `max_evaluations`.",
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        keys = {"low_fidelity": "needs `max_evaluations`"} if self.max_evaluations is None else {}
        return super().get_inapplicable_keys() | keys
