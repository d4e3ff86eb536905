"""The keys that `surrogate fit` and `surrogate active` share."""

from typing import Literal, Self

from pydantic import Field, model_validator

from numeth_cli.algorithms.surrogates.gp.fitting import GpOptions
from numeth_cli.arrays import Indices
from numeth_cli.spec.base import Block
from numeth_cli.spec.fields import Confidence, Count
from numeth_cli.spec.files import InputFile
from numeth_cli.studies.common.emulation.spec import LowFidelitySpec
from numeth_cli.studies.common.experiment_spec import ExperimentSpec
from numeth_cli.studies.common.symmetry import Symmetry

GAUSSIAN_PROCESS_KEYS = (
    "kernel",
    "warping",
    "anova",
    "log_output",
    "noise",
    "symmetry",
    "low_fidelity",
)


class TestSpec(Block):
    samples: Count | None = Field(None, description="Run the model at this many random points.")
    data: InputFile | None = Field(None, description="A table with the factors and responses.")

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        if (self.samples is None) == (self.data is None):
            raise ValueError("give either `samples` or `data`")
        return self


class SurrogateSpec(ExperimentSpec):
    kernel: Literal["auto", "squared_exponential", "matern52", "matern32"] = Field(
        "auto", description="The family of correlation; `auto` chooses by the evidence."
    )
    warping: bool | Literal["auto"] = Field(
        "auto", description="Whether each input is stretched towards one of its ends."
    )
    anova: bool | Literal["auto"] = Field(
        "auto", description="Whether the kernel has a factor per input, and can be nearly additive."
    )
    log_output: bool | Literal["auto"] = Field(
        "auto", description="Whether the logarithm of a response of one sign is what is fitted."
    )
    noise: bool = Field(
        True, description="Learn the scatter in the outputs. False makes the surrogate interpolate."
    )
    symmetry: Symmetry = []  # noqa: RUF012
    low_fidelity: LowFidelitySpec | None = Field(
        None, description="A faster approximation of the model."
    )
    test: TestSpec | None = Field(None, description="Other points, on which to measure the error.")
    confidence: Confidence = 0.95

    @property
    def test_count(self) -> int:
        """The runs of the model that `test` needs."""
        return (self.test.samples or 0) if self.test else 0

    def get_log_output_flag(self) -> bool | None:
        return None if self.log_output == "auto" else self.log_output

    def get_objective_sign(self) -> int:
        """1 for the minimum, -1 for the maximum, and 0 for a small error everywhere."""
        return 0

    def build_gp_options(self, symmetry: Indices | None) -> GpOptions:
        return GpOptions(
            family=None if self.kernel == "auto" else self.kernel,
            warping=None if self.warping == "auto" else self.warping,
            anova=None if self.anova == "auto" else self.anova,
            noisy=self.noise,
            symmetry=symmetry,
        )
