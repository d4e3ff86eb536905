"""The spec of `mc sensitivity`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from numeth_cli.spec.fields import Confidence, Count, Fraction, Identifier, Number, OneOrMore, Text
from numeth_cli.spec.files import create_run_file_schema
from numeth_cli.spec.model import ModelStudySpec
from numeth_cli.studies.common.emulation.spec import EmulationSpec
from numeth_cli.studies.common.experiment_spec import ExperimentSpec

SensitivityMethod = Literal["sobol", "shapley", "given_data", "pce", "morris", "local"]


class SensitivitySpec(ExperimentSpec, EmulationSpec):
    method: SensitivityMethod | None = Field(
        None,
        description="The default is `sobol`, or `given_data` for a table, a run, a design or "
        "dependent inputs. `shapley` divides all the variance among dependent inputs.",
    )
    samples: Count | None = Field(
        None,
        description="The base sample for `sobol` and `shapley`, trajectories for `morris`, and "
        "otherwise evaluations. The defaults for a cheap and a costly model are 16,384 and 256 for "
        "`sobol`, up to 65,536 and 256 for `shapley`, 65,536 and 1000 for `given_data`, and 200 "
        "and 20 for `morris`; `pce` takes 30 for each input, from 200 to 1000. Under "
        "`max_evaluations` they may be points of a surrogate.",
    )
    run: Annotated[Path, create_run_file_schema("samples.csv")] | None = Field(
        None, description="A run of `mc run` whose samples to analyse, in place of a model."
    )
    groups: dict[Identifier, OneOrMore[Text]] = Field(
        {}, description="Inputs that share one index, by the group's name. The rest stay single."
    )
    second_order: bool = Field(False, description="Also the interaction of each pair, as `a*b`.")
    at: dict[Text, Number] = Field(
        {}, description="Where `local` takes the gradient. Other inputs are at their means."
    )
    negligible: Fraction = Field(
        0.01, description="Inputs can be fixed if their total indices sum to less than this."
    )
    precision: Fraction | None = Field(
        None,
        description="Under `max_evaluations`, stop once every index of a single input has "
        "an interval within ± this.",
    )
    confidence: Confidence = 0.95

    @property
    def has_table(self) -> bool:
        return self.data is not None or self.run is not None

    def get_inapplicable_keys(self) -> dict[str, str]:
        reasons = super().get_inapplicable_keys()
        if self.run is not None:
            del reasons["factors"], reasons["categorical"]
            reasons |= dict.fromkeys(("design", "execution"), "needs a `model`")
        if self.has_table or self.design is not None:
            reasons["samples"] = "needs a `model` without a `design`"
        emulation_keys = EmulationSpec.model_fields.keys() - ModelStudySpec.model_fields.keys()
        if self.max_evaluations is None or self.has_table or self.design or self.method == "pce":
            reason = "needs `max_evaluations` and a `model`, without a `design` or method: pce"
            reasons |= dict.fromkeys(("precision", *emulation_keys), reason)
        if self.method in ("morris", "local"):
            reasons["precision"] = "needs method: sobol, shapley or given_data"
        if self.method in ("morris", "local", "shapley"):
            reasons["second_order"] = "needs method: sobol, given_data or pce"
        if self.method in ("given_data", "local", "shapley"):
            reasons["negligible"] = "needs method: sobol, pce or morris"
        if self.method == "local":
            reasons |= dict.fromkeys(
                ("samples", "groups", "confidence"), "needs a method that samples"
            )
        else:
            reasons["at"] = "needs method: local"
        return reasons
