"""The spec of `mc reliability`."""

from typing import Literal

from pydantic import Field

from numeth_cli.spec.fields import Condition, Confidence, Fraction, Natural
from numeth_cli.spec.inputs import Copulas, CorrelationSpec, Inputs
from numeth_cli.spec.model import ModelSpec
from numeth_cli.studies.common.emulation.spec import EmulationSpec

ReliabilityMethod = Literal[
    "auto", "form", "sorm", "monte_carlo", "importance", "subset", "active_kriging"
]


class ReliabilitySpec(EmulationSpec):
    inputs: Inputs
    correlation: CorrelationSpec | None = Field(None, description="Dependence between inputs.")
    copulas: Copulas = None
    model: ModelSpec = Field(description="What computes the outputs from the inputs.")
    failure: Condition = Field(
        description="When the system fails: a condition on the outputs and inputs, such as "
        "`stress > strength or deflection > 0.02`."
    )
    method: ReliabilityMethod = Field(
        "auto", description="`auto` selects a sampling method, cross-checks it, and has a fallback."
    )
    target_cov: Fraction = Field(
        0.05,
        description="The method stops at this standard error, as a fraction of the probability.",
    )
    max_evaluations: Natural | None = Field(
        None,
        description="A hard cap on new runs of the model; under a small one, `auto` uses "
        "`active_kriging`. The default is 20 million for formulas, vectorised functions and "
        "surrogates, 100,000 for other models, and 500 for `active_kriging`.",
    )
    probes: Natural | None = Field(
        None,
        le=10**6,
        description="How many widely spread points `form` and `sorm` try in search of further "
        "design points; 0 searches from the medians alone. The default is 4000 for an "
        "inexpensive model, and otherwise 75 to 180.",
    )
    confidence: Confidence = 0.95

    @property
    def is_approximation(self) -> bool:
        return self.method in ("form", "sorm")

    def get_inapplicable_keys(self) -> dict[str, str]:
        keys = {"probes": "needs method: form or sorm"}
        if self.is_approximation:
            keys = {"target_cov": "needs a sampling method"}
        if self.method not in ("auto", "active_kriging"):
            keys |= dict.fromkeys(("batch", "low_fidelity"), "needs method: auto or active_kriging")
        return super().get_inapplicable_keys() | keys
