"""The spec of `surrogate active`."""

from typing import Annotated, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from numeth_cli.algorithms.surrogates.batch_acquisition import Acquisition
from numeth_cli.spec.fields import Count, Natural, Positive, Text, create_union_schema
from numeth_cli.studies.common.surrogates.spec import SurrogateSpec

TargetErrors = Annotated[
    Positive | dict[Text, Positive],
    create_union_schema(lambda raw: dict[Text, Positive] if isinstance(raw, dict) else Positive),
]


class ActiveSpec(SurrogateSpec):
    design: SkipJsonSchema[None] = Field(None, description="Unused: `initial` sets the first runs.")
    initial: Natural | None = Field(
        None,
        description="The Sobol' points to start from. By default none beside `data`, and else "
        "twice the number of factors plus two, but at least 10, less any reused runs.",
    )
    iterations: Natural | None = Field(
        None,
        description="The maximum number of steps after the initial fit. By default 40, or as many "
        "as `max_evaluations` allows, up to 1000 runs.",
    )
    batch: Count = Field(1, description="The runs of each step, which workers can share.")
    candidates: Count = Field(
        1000, description="The fresh Sobol' points to pick from at each step."
    )
    acquisition: Acquisition = Field(
        "variance",
        description="Pick the largest variance, the largest fall in the mean variance, the largest "
        "expected improvement, or the next Sobol' point.",
    )
    goal: Literal["minimize", "maximize"] = Field(
        "minimize", description="What counts as an improvement."
    )
    target_error: TargetErrors | None = Field(
        None,
        description="Stop at this RMSE, or at one for each named response: on the test points, or "
        "else cross-validated in three consecutive steps.",
    )
    compare: bool = Field(
        False, description="Run the `sobol` baseline too, which doubles the model's runs."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        inapplicable_keys = super().get_inapplicable_keys() | {
            "design": "is replaced by `initial`, which sets the initial design"
        }
        if self.acquisition != "expected_improvement":
            inapplicable_keys |= dict.fromkeys(
                ("goal", "confidence"), "needs acquisition: expected_improvement"
            )
        if self.acquisition == "sobol" and self.low_fidelity is None:
            inapplicable_keys["compare"] = "would compare the `sobol` baseline with itself"
        return inapplicable_keys

    def get_objective_sign(self) -> int:
        if self.acquisition != "expected_improvement":
            return 0
        return 1 if self.goal == "minimize" else -1
