"""The keys of a study that analyses a table of factors and responses."""

from pydantic import Field

from numeth_cli.spec.fields import OneOrMore, Text
from numeth_cli.spec.files import InputFile
from numeth_cli.spec.inputs import Copulas, CorrelationSpec, Inputs
from numeth_cli.spec.model import ModelSpec, ModelStudySpec
from numeth_cli.studies.common.designs.spec import DesignSpec
from numeth_cli.studies.common.regions import MixtureField
from numeth_cli.studies.common.rows import RowSelector


class ExperimentSpec(ModelStudySpec):
    data: InputFile | None = Field(None, description="A table of runs, in place of a model.")
    factors: OneOrMore[Text] | None = Field(
        None, description="The columns that were varied. By default, the `inputs` that vary."
    )
    categorical: OneOrMore[Text] = Field([], description="Numeric columns to treat as categorical.")
    response: OneOrMore[Text] | None = Field(
        None, description="The column or output to explain, or several. By default, every output."
    )
    exclude: OneOrMore[RowSelector] = Field(
        [],
        description="Rows to leave out: a row's number in the file, as an editor or a spreadsheet "
        "shows it, or values that pick rows out, such as `{run: 7}`.",
    )
    inputs: Inputs | None = Field(
        None,
        description="The model's inputs. Beside `data`, the factors' ranges, scales and levels.",
    )
    correlation: CorrelationSpec | None = Field(None, description="Dependence between inputs.")
    copulas: Copulas = None
    model: ModelSpec | None = Field(None, description="What to evaluate at the design's runs.")
    design: DesignSpec | None = Field(None, description="Where to evaluate the model.")

    def get_inapplicable_keys(self) -> dict[str, str]:
        if self.data is None:
            reasons = dict.fromkeys(("factors", "categorical", "exclude"), "needs `data`")
        else:
            reasons = {"design": "plans new runs, and `data` holds them (`design: null` drops it)"}
            reasons |= {} if self.model else {"execution": "needs a `model`"}
        return super().get_inapplicable_keys() | reasons


class BlockedExperimentSpec(ExperimentSpec):
    blocks: Text | None = Field(
        None,
        description="The column that names each run's block (day, batch). A design's own blocks, "
        "and those of a run sheet, are used without it.",
    )
    whole_plots: OneOrMore[Text] | None = Field(
        None,
        description="The column, or columns, that name each run's whole plot in a split plot. A "
        "run sheet's are used without it; `[]` prevents that.",
    )
    mixture: MixtureField = None

    def get_inapplicable_keys(self) -> dict[str, str]:
        keys = () if self.data else ("blocks", "whole_plots")
        return super().get_inapplicable_keys() | dict.fromkeys(keys, "needs `data`")
