"""The `execution.slurm` block: long options of `sbatch`, by name."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from numeth_cli.spec.base import StudySpec, build_validation_error

# numeth sets these itself, or they would prevent a submission.
RESERVED_OPTIONS = (
    *("array", "chdir", "error", "help", "output", "parsable", "quiet", "test-only", "usage"),
    *("version", "wait", "wrap"),
)


DEFAULT_JOB_COUNT = 100  # at a time, without `execution.workers`


def uses_slurm(spec: StudySpec) -> bool:
    return getattr(getattr(spec, "execution", None), "slurm", None) is not None


def _normalize_options(raw: Any) -> Any:
    if not isinstance(raw, dict):
        raise ValueError("must be a mapping of sbatch options, such as {partition: batch}, or {}")
    options, errors = {}, []
    for key, value in raw.items():
        name = str(key).removeprefix("--").replace("_", "-")
        if not re.fullmatch("[a-z][a-z0-9-]+", name):
            errors.append(([key], "must be the long name of an sbatch option, such as `partition`"))
        elif any(option.startswith(name) for option in RESERVED_OPTIONS):  # sbatch takes prefixes
            errors.append(([key], "is controlled by numeth; remove it"))
        elif name in options:
            errors.append(([key], f"repeats the option {name}"))
        elif isinstance(value, list | dict):
            errors.append(([key], "must be text as sbatch takes it, a number, or true for a flag"))
        elif name == "job-name" and not re.fullmatch(r"\w[\w.+-]{0,99}", str(value)):
            errors.append(([key], "must be at most 100 letters, digits and characters of `_.+-`"))
        elif "\0" in str(value):
            errors.append(([key], "must not contain a null character"))
        elif value is not None:
            options[name] = value
    if errors:
        raise build_validation_error(errors)
    return options


SbatchOptions = Annotated[dict[str, bool | int | float | str], BeforeValidator(_normalize_options)]
