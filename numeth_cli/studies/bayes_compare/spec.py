"""The spec of `bayes compare`."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from numeth_cli.errors import suggest_choices
from numeth_cli.spec.base import build_validation_error
from numeth_cli.spec.fields import Confidence, Count, Positive, Text, create_converter_schema
from numeth_cli.spec.files import get_active_registry, get_copy_name, to_path_string
from numeth_cli.spec.model import ModelStudySpec
from numeth_cli.spec.run_names import RESULT_FILE, find_run, get_run_file
from numeth_cli.studies.common.bayes.spec import PosteriorPredictionSpec


def _resolve_candidate(raw: Any) -> Path:
    """Return a spec file, or the result file of a run."""
    files, text = get_active_registry(), to_path_string(raw)
    path = files.resolve_path(text)
    if path.is_file() or path.suffix in (".yaml", ".yml"):
        return files.require_file(text)
    run = path if path.is_dir() else find_run(text, files.runs_directory, "posterior.csv")
    return files.register_file(get_run_file(run, RESULT_FILE))


Candidate = Annotated[Path, create_converter_schema(_resolve_candidate, get_copy_name)]


class CompareSpec(ModelStudySpec):
    candidates: dict[Text, Candidate] = Field(
        min_length=2, description="By name, each candidate's `bayes calibrate` spec or run."
    )
    priors: dict[Text, Positive] | None = Field(
        None, description="Each candidate's prior probability, up to a factor. Equal by default."
    )
    predict: PosteriorPredictionSpec = Field(
        default_factory=PosteriorPredictionSpec, description="Model-averaged predictions."
    )
    batch: Count | None = Field(None, le=256, description="Replaces each candidate's `batch`.")
    confidence: Confidence = 0.95

    @model_validator(mode="after")
    def _validate_priors(self) -> Self:
        priors = self.candidates if self.priors is None else self.priors
        errors = [
            (("priors", name), f"is not a candidate; {suggest_choices(name, self.candidates)}")
            for name in priors
            if name not in self.candidates
        ] or [(("priors", ""), f"lacks {name}") for name in self.candidates if name not in priors]
        if errors:
            raise build_validation_error(errors)
        return self
