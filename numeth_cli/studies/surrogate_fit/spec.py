"""The spec of `surrogate fit`."""

from typing import Annotated, Literal

from pydantic import Field

from numeth_cli.spec.fields import Text, create_union_schema
from numeth_cli.studies.common.surrogates.spec import GAUSSIAN_PROCESS_KEYS, SurrogateSpec

_ByResponse = dict[Text, Text]
NoiseColumns = Annotated[
    Text | _ByResponse,
    create_union_schema(lambda raw: _ByResponse if isinstance(raw, dict) else Text),
]


class FitSpec(SurrogateSpec):
    method: Literal["gaussian_process", "pce"] = Field(
        "gaussian_process",
        description="`pce` is sparse polynomial chaos, which gives moments and Sobol' indices too.",
    )
    noise_std: NoiseColumns | None = Field(
        None, description="The column of each row's noise std, or such a column by response."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        inapplicable_keys = super().get_inapplicable_keys()
        if self.low_fidelity is not None and self.low_fidelity.data is None:
            inapplicable_keys.pop("execution", None)
        if self.data is None or self.method == "pce" or self.low_fidelity or not self.noise:
            inapplicable_keys["noise_std"] = (
                "needs `data` and a Gaussian process, without `low_fidelity` or `noise: false`"
            )
        if self.method == "pce":
            return inapplicable_keys | dict.fromkeys(
                GAUSSIAN_PROCESS_KEYS, "needs method: gaussian_process"
            )
        return inapplicable_keys | {"confidence": "needs method: pce"}
