"""The spec of `doe analyze`."""

from pydantic import Field

from numeth_cli.spec.fields import OneOrMore, Text
from numeth_cli.studies.common.effects.spec import AnalysisOptions
from numeth_cli.studies.common.experiment_spec import BlockedExperimentSpec


class AnalyzeSpec(AnalysisOptions, BlockedExperimentSpec):
    nested: dict[Text, OneOrMore[Text]] = Field(
        {},
        description="Each random factor with the factor or factors that it is nested in, such as "
        "`{batch: supplier}`.",
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        return super().get_inapplicable_keys() | ({} if self.data else {"nested": "needs `data`"})
