"""The spec of `surrogate predict`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from numeth_cli.models.kinds.surrogate.storage import FILE_NAME
from numeth_cli.spec.base import StudySpec
from numeth_cli.spec.fields import Confidence
from numeth_cli.spec.files import InputFile, create_run_file_schema


class PredictSpec(StudySpec):
    surrogate: Annotated[Path, create_run_file_schema(FILE_NAME)] = Field(
        description="A run of `surrogate fit`, `surrogate active` or `rsm fit`."
    )
    points: InputFile = Field(description="A table with a column for each factor.")
    confidence: Confidence = 0.95
