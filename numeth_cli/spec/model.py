"""The `model` and `execution` blocks."""

import re
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from numeth_cli.catalogue import BACKENDS, MODEL_KINDS
from numeth_cli.spec.base import Block, StudySpec, Unit, build_validation_error
from numeth_cli.spec.fields import (
    Count,
    FormulaField,
    Identifier,
    Natural,
    Number,
    OneOrMore,
    Positive,
    Text,
    create_union_schema,
)
from numeth_cli.spec.files import InputFile, create_run_file_schema
from numeth_cli.spec.programs import CommandField, FileMap, FunctionField, InputFiles, WorkFile
from numeth_cli.spec.slurm import SbatchOptions
from numeth_cli.text_format import join_words

KINDS_BY_KEY = {
    "vectorized": ("python",),
    "whole_columns": ("python",),
    "within": ("python",),
    "outputs": ("command", "external"),
    "templates": ("command",),
    "files": ("command",),
    "stdin": ("command",),
    "keep": ("command",),
    "protocol": ("command",),
    "dakota": ("command",),
    "timeout": ("command", "python"),
    "depends": ("command", "python"),
    "private": ("command", "python"),
    "unused": ("command", "external", "fem", "python", "surrogate"),
}
MAX_WORKERS = 4096


class OutputSource(Block):
    """Where a program's output is read."""

    file: WorkFile | None = Field(
        None, description="A file that it writes; else its standard output."
    )
    pattern: str | None = Field(
        None,
        description="A regular expression whose group holds the number, or numbers. The last "
        "match counts. Without one, the numbers are the whole text or its last line.",
    )
    size: Count | None = Field(None, description="The output is a vector of this many numbers.")
    all: bool = Field(False, description="The output is a vector, of every match in order.")
    column: (
        Annotated[
            Count | Text, create_union_schema(lambda raw: Count if type(raw) is int else Text)
        ]
        | None
    ) = Field(
        None, description="The output is this column of a table: its header, or its number from 1."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        return {"pattern": "cannot be combined with column"} if self.column else {}

    @model_validator(mode="after")
    def _require_pattern_for_all(self) -> Self:
        if self.all and self.pattern is None:
            raise build_validation_error([("all", "needs a pattern")])
        return self

    @field_validator("pattern")
    @classmethod
    def _validate_pattern(cls, pattern: str | None) -> str | None:
        try:
            with warnings.catch_warnings(action="error", category=FutureWarning):
                group_count = re.compile(pattern or "").groups
        except FutureWarning as error:
            hint = r"write \d, \s or [a-z] for a class such as [:digit:], and \[ for a bracket"
            raise ValueError(f"is ambiguous ({error}); {hint}") from None
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        if group_count > 1:
            raise ValueError(f"has {group_count} groups; keep one, and write the others as (?:...)")
        return pattern


class DakotaOptions(Block):
    """For drivers that expect fixed file names or another format, or read variables by position."""

    parameters_file: WorkFile = Field("params.in", description="The name of the parameters file.")
    results_file: WorkFile = Field("results.out", description="The name of the results file.")
    order: list[Text] | None = Field(
        None, description="The variables' order in the parameters file; else Dakota's, by type."
    )
    format: Literal["standard", "aprepro", "json"] = Field(
        "standard", description="The format of the parameters file."
    )


class AxisSpec(Block):
    """The axis of a curve, such as time."""

    name: Identifier = Field(description="A constant vector among the inputs, or another output.")
    at: (
        Annotated[
            list[Number] | FormulaField,
            create_union_schema(
                lambda raw: list[Number] if isinstance(raw, list) else FormulaField
            ),
        ]
        | None
    ) = Field(
        None, description="The common axis onto which runs are interpolated: a list or a formula."
    )


def _normalize_axis(raw: Any) -> Any:
    return {"name": raw} if isinstance(raw, str) else raw


AxisField = Annotated[
    AxisSpec, BeforeValidator(_normalize_axis, json_schema_input_type=str | AxisSpec)
]


def _normalize_expression(raw: Any) -> Any:
    return {"y": raw} if isinstance(raw, str) else raw


Outputs = Annotated[
    OneOrMore[Text] | dict[Identifier, OutputSource],
    create_union_schema(
        lambda raw: dict[Identifier, OutputSource] if isinstance(raw, dict) else OneOrMore[Text]
    ),
]


class ModelSpec(Block):
    """One of `expression`, `python`, `command`, `external`, `fem` and `surrogate`."""

    expression: (
        Annotated[
            dict[Identifier, FormulaField],
            BeforeValidator(
                _normalize_expression, json_schema_input_type=str | dict[str, str | float]
            ),
        ]
        | None
    ) = Field(None, description="Formulas, in order. Names that start with `_` are not outputs.")
    python: FunctionField | None = Field(
        None,
        description="`file.py:function`, `module:function` or, from Python, any callable. It takes "
        "inputs by keyword.",
    )
    command: OneOrMore[CommandField] | None = Field(
        None, description="A program and its arguments, or a list of such steps. No shell is used."
    )
    external: Literal[True] | None = Field(
        None, description="Run nothing: write the points to `pending.csv`, and wait for results."
    )
    fem: InputFile | None = Field(
        None, description="A `fem solve` spec: inputs set its `parameters`."
    )
    surrogate: Annotated[Path, create_run_file_schema("surrogate.json")] | None = Field(
        None, description="A run of `rsm fit`, `surrogate fit` or `surrogate active`."
    )
    derived: dict[Identifier, FormulaField] = Field(
        {}, description="Further outputs, as formulas of the inputs and outputs."
    )
    axes: dict[Identifier, AxisField] = Field(
        {}, description="The outputs that are curves, each with its axis's name or `{name, at}`."
    )
    units: dict[Text, Unit] = Field(
        {}, description="Units of outputs and constants, as labels. Nothing is converted."
    )
    unused: OneOrMore[Text] = Field([], description="Inputs that are meant to reach nothing.")
    vectorized: bool = Field(False, description="The function takes and returns arrays of points.")
    whole_columns: OneOrMore[Text] = Field(
        [], description="Columns of `data` that the function takes as arrays, once per experiment."
    )
    within: OneOrMore[Text] = Field(
        [], description="Columns that tell experiments apart, beside those that the function takes."
    )
    outputs: Outputs | None = Field(
        None,
        description="The program's numbers by position (`name[n]` takes n), or each one's source.",
    )
    templates: FileMap = Field({}, description="Files to write, each from a template.")
    files: InputFiles = Field(
        {}, description="Files or directories to copy to each work directory."
    )
    stdin: str | None = Field(
        None, description="Standard input: text with placeholders, or the name of a work file."
    )
    timeout: Positive | None = Field(None, description="Seconds that one evaluation may take.")
    keep: Annotated[
        bool | OneOrMore[Text],
        create_union_schema(lambda raw: bool if isinstance(raw, bool) else OneOrMore[Text]),
    ] = Field(False, description="Keep work directories: whole, or the files that match patterns.")
    depends: InputFiles = Field({}, description="Other files whose change makes results stale.")
    private: InputFiles = Field({}, description="Files to hash but never copy into a run.")
    protocol: Literal["dakota"] | None = Field(None, description="Run a Dakota analysis driver.")
    dakota: DakotaOptions = Field(default_factory=DakotaOptions, description="For that protocol.")

    @property
    def kind(self) -> str:
        return self._list_kinds()[0]

    def _list_kinds(self) -> list[str]:
        return [kind for kind in MODEL_KINDS if getattr(self, kind) is not None]

    def get_inapplicable_keys(self) -> dict[str, str]:
        kinds = self._list_kinds()
        inapplicable_keys = {} if self.protocol else {"dakota": "needs protocol: dakota"}
        if not self.whole_columns:
            inapplicable_keys["within"] = "needs whole_columns"
        if self.vectorized:
            inapplicable_keys["whole_columns"] = "needs a function that is not vectorized"
            inapplicable_keys["timeout"] = "needs a function that is not vectorized"
        return inapplicable_keys | {
            key: f"needs a {join_words(supported_kinds, 'or')} model"
            for key, supported_kinds in KINDS_BY_KEY.items()
            if kinds and set(kinds).isdisjoint(supported_kinds)
        }

    @model_validator(mode="after")
    def _require_single_kind(self) -> Self:
        if len(kinds := self._list_kinds()) != 1:
            actual = f", not {join_words(kinds)}" if kinds else ""
            raise ValueError(f"needs exactly one of {', '.join(MODEL_KINDS)}{actual}")
        if not getattr(self, self.kind):
            raise build_validation_error([(self.kind, "is empty")])
        if (self.command or self.external) and not self.outputs:
            message = "is missing; name the model's outputs, such as [y]"
            raise build_validation_error([("outputs", message)])
        return self


class ExecutionSpec(Block):
    """How evaluations are run."""

    workers: Count | None = Field(
        None,
        le=MAX_WORKERS,
        description="Evaluations at a time. The default is one per core, or 100 SLURM jobs.",
    )
    retries: Natural = Field(0, le=100, description="Further attempts at a failed evaluation.")
    on_failure: Literal["stop", "skip"] = Field(
        "stop", description="`skip` continues after failures and counts them."
    )
    scheduler: str | None = Field(None, description="A Dask scheduler's address, or its file.")
    slurm: SbatchOptions | None = Field(
        None, description="Runs each evaluation as a SLURM job, with these `sbatch` options."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        return {"scheduler": "conflicts with `slurm`"} if self.slurm is not None else {}

    @property
    def backend(self) -> str:
        """The key in `catalogue.BACKENDS`: the one that this block sets, or else `local`."""
        return next((k for k in BACKENDS if getattr(self, k, None) not in (None, "")), "local")


class ModelStudySpec(StudySpec):
    max_evaluations: Natural | None = Field(
        None, description="A hard cap on new runs of the model."
    )
    reuse: OneOrMore[Text] = Field(
        [], description="Earlier runs of the same model, or tables of its inputs and outputs."
    )
    execution: ExecutionSpec = Field(
        default_factory=ExecutionSpec, description="How evaluations are run."
    )
