"""The `inputs`, `correlation` and `copulas` blocks."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from numeth_cli.algorithms.probability import scipy_family
from numeth_cli.algorithms.probability.named import FAMILIES
from numeth_cli.errors import SpecError, suggest_choices
from numeth_cli.formula import Formula, FormulaError
from numeth_cli.formula.shapes import infer_shape
from numeth_cli.spec.base import Block, Unit, build_validation_error
from numeth_cli.spec.fields import (
    NUMBER_OR_FORMULA,
    Count,
    FormulaField,
    Identifier,
    Number,
    Text,
    create_converter_schema,
    create_union_schema,
    describe_value,
    ensure_list,
    to_formula,
    to_number,
)
from numeth_cli.spec.files import InputFile, create_run_file_schema
from numeth_cli.spec.random_fields import FieldSpec
from numeth_cli.spec.run_names import FIT_FILE

BOUND_KEYS = ("low", "high")
# For each form of input: the sets of keys that fix it, and the keys that it may also have.
InputForms = dict[str, tuple[list[tuple[str, ...]], tuple[str, ...]]]
DISTRIBUTION_FORMS: InputForms = {
    **{name: (list(key_sets), BOUND_KEYS) for name, key_sets in FAMILIES.items()},
    "discrete": ([("values",)], ("probabilities",)),
    "empirical": ([("data",)], ("column",)),
    "custom": ([("pdf",)], (*BOUND_KEYS, "sampling")),
    "max_entropy": ([()], ("mean", "std", *BOUND_KEYS)),
}
NON_DISTRIBUTION_FORMS: InputForms = {
    "from": ([("from",)], ("column",)),
    "levels": ([("levels",)], ("start",)),
    "range": ([BOUND_KEYS, ("start",)], (*BOUND_KEYS, "start", "scale", "integer", "step")),
}
_DISTRIBUTION_ALIASES = {"gaussian": "normal", "gauss": "normal", "categorical": "discrete"}


def _to_parameter(raw: Any) -> float | Formula:
    formula = to_formula(raw) if isinstance(raw, str | Formula) else None
    if formula is None:
        return to_number(raw)
    return (
        formula if formula.names or infer_shape(formula.tree, {}) else formula.evaluate_constant()
    )


def _to_scale(raw: Any) -> Any:
    return raw if raw in ("log", "linear") else _to_parameter(raw)


def _restore_integer_type(raw: Any, converted: Any) -> Any:
    """Keep an int as an int, since a program may need it written without a decimal point."""
    return raw if type(raw) is int else converted


def _to_vector(raw: Any) -> Any:
    if raw == []:
        raise ValueError("needs at least one number")
    if isinstance(raw, list):
        return [_restore_integer_type(item, _to_parameter(item)) for item in raw]
    return _restore_integer_type(raw, _to_parameter(raw))


def _to_start(raw: Any) -> Any:
    with suppress(FormulaError):
        return _to_vector(raw)
    return raw  # Possibly a label, which is validated against `levels` later.


def _to_plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_to_plain(item) for item in value]
    return value.text if isinstance(value, Formula) else value


def _to_levels(raw: Any) -> Any:
    """All numbers, or else all labels. Text such as 1-2 or "07" is a label, and pi/4 a number."""
    if not isinstance(raw, list):
        raise ValueError(
            f"expected a list, such as [1, 2, 5] or [up, down], not {describe_value(raw)}"
        )
    if not raw or not all(isinstance(item, str | int | float) for item in raw):
        raise ValueError("expected a list of numbers or of labels")
    texts = [item for item in raw if isinstance(item, str | bool)]
    if all(isinstance(text, str) and not re.fullmatch(r"[\d.\s-]+", text) for text in texts):
        with suppress(FormulaError):
            return [_restore_integer_type(item, to_number(item)) for item in raw]
    labels = [str(item).lower() if isinstance(item, bool) else str(item) for item in raw]
    return [unicodedata.normalize("NFC", label) for label in labels]


# A number or a formula of other inputs. One that varies makes the distribution conditional.
Parameter = Annotated[
    float | Formula, create_converter_schema(_to_parameter, _to_plain), NUMBER_OR_FORMULA
]
_SCALAR_OR_ARRAY_SCHEMA = WithJsonSchema({"type": ["number", "string", "array"]})
Constant = Annotated[Any, create_converter_schema(_to_vector, _to_plain), _SCALAR_OR_ARRAY_SCHEMA]
Start = Annotated[Any, create_converter_schema(_to_start, _to_plain), _SCALAR_OR_ARRAY_SCHEMA]
Scale = Annotated[Any, create_converter_schema(_to_scale, _to_plain), NUMBER_OR_FORMULA]
Levels = Annotated[list[int | float | str], BeforeValidator(_to_levels)]
Posterior = Annotated[Path, create_run_file_schema("posterior.csv", FIT_FILE)]
Size = Annotated[Count | None, Field(description="Makes a vector of that many independent copies.")]
UnitKey = Annotated[
    Unit | None, Field(description="A label for tables and axes. Nothing is converted.")
]
RandomFieldKey = Annotated[
    FieldSpec | None,
    Field(description="Makes a random field with this distribution at each point."),
]


class InputSpec(Block):
    """A range, levels, a variable to optimise, or a distribution."""

    dist: str | None = Field(
        None, description=f"One of {', '.join(DISTRIBUTION_FORMS)}, or a SciPy family."
    )
    mean: Parameter | None = Field(None, description="Of the variable itself, before truncation.")
    std: Parameter | None = Field(None, description="Of the variable itself, before truncation.")
    low: Parameter | None = Field(
        None, description="The lower bound. It truncates an unbounded distribution."
    )
    high: Parameter | None = Field(
        None, description="The upper bound. It truncates an unbounded distribution."
    )
    scale: Scale = Field(
        None, description="`log` or `linear` for a range; a number for gumbel, weibull and gamma."
    )
    integer: bool | None = Field(None, description="Restricts a range to integers.")
    step: Parameter | None = Field(
        None, description="Restricts a range to the settings low, low + step, and so on."
    )
    start: Start = Field(None, description="Where an optimiser starts; a list for a vector.")
    levels: Levels | None = Field(None, description="The possible numbers or labels.")
    size: Size = None
    field: RandomFieldKey = None
    unit: UnitKey = None
    mode: Parameter | None = Field(None, description="triangular: the most likely value.")
    log_mean: Parameter | None = Field(None, description="lognormal: the mean of the logarithm.")
    log_std: Parameter | None = Field(None, description="lognormal: the std of the logarithm.")
    location: Parameter | None = Field(None, description="gumbel: the mode.")
    shape: Parameter | None = Field(None, description="weibull and gamma: the shape.")
    rate: Parameter | None = Field(None, description="exponential: one over the mean.")
    alpha: Parameter | None = Field(None, description="beta: the first shape.")
    beta: Parameter | None = Field(None, description="beta: the second shape.")
    values: Levels | None = Field(None, description="discrete: the possible numbers or labels.")
    probabilities: list[Parameter] | None = Field(
        None, description="discrete: one for each value. Equal by default."
    )
    data: InputFile | None = Field(None, description="empirical: a table to draw rows from.")
    column: Text | None = Field(
        None, description="empirical and `from`: the column. The input's name by default."
    )
    pdf: FormulaField | None = Field(None, description="custom: the density in x, up to a factor.")
    sampling: Literal["inversion", "rejection"] | None = Field(
        None, description="custom: how to draw it. By inversion unless stated."
    )
    posterior: Posterior | None = Field(
        None, alias="from", description="A run of `dist fit`, or of a calibration, to draw from."
    )

    def get_specified_values(self) -> dict[str, Any]:
        """The keys that have values, as the spec spells them."""
        fields = type(self).model_fields.items()
        values = {field.alias or name: getattr(self, name) for name, field in fields}
        return {k: v for k, v in values.items() if v is not None and k not in ("field", "unit")}

    @model_validator(mode="after")
    def _require_single_form(self) -> Self:
        if errors := list(
            self._iter_form_errors(set(self.get_specified_values()) - {"dist", "size"})
        ):
            raise build_validation_error(errors)
        return self

    def _iter_form_errors(self, keys: set[str]) -> Iterator[tuple[str, str]]:
        form = next((key for key in NON_DISTRIBUTION_FORMS if key in keys), "range")
        key_sets, optional = (
            DISTRIBUTION_FORMS[self.dist] if self.dist else NON_DISTRIBUTION_FORMS[form]
        )
        form_label = (
            f"dist: {self.dist}" if self.dist else {"range": "a range"}.get(form, f"`{form}`")
        )
        if self.unit and not keys and not self.dist:
            yield "unit", "needs a range or a distribution; put a constant's under `model.units`"
            return
        if not self.dist and form == "range" and keys - set(optional):
            yield "", f"needs `dist` to go with {', '.join(sorted(keys - set(optional)))}: add it"
            return
        accepted_keys = ", or ".join(" and ".join(names) for names in key_sets if names)
        closest_key_set = max(
            key_sets, key=lambda names: (len(keys & set(names)), set(names) <= keys)
        )
        for key in sorted(keys - {*closest_key_set, *optional}):
            allowed = accepted_keys or ", ".join(optional)
            yield key, f"does not apply here: {form_label} takes {allowed}; remove it"
        if missing := [name for name in closest_key_set if name not in keys]:
            yield "", f"lacks {' and '.join(missing)}: {form_label} takes {accepted_keys}"
        if self.scale is not None and isinstance(self.scale, str) == bool(self.dist):
            message = "is a number here" if self.dist else f"is log or linear, not {self.scale}"
            yield from [("scale", message)] if "scale" in (*closest_key_set, *optional) else []


class ScipyInput(Block):
    """A family of `scipy.stats`, with its parameters under SciPy's names."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Parameter] = Field(init=False)

    dist: str = Field(description="The name in `scipy.stats`, such as `t` or `genextreme`.")
    size: Size = None
    field: RandomFieldKey = None
    unit: UnitKey = None

    def get_specified_values(self) -> dict[str, Any]:
        return {"dist": self.dist, **self.__pydantic_extra__}

    @model_validator(mode="before")
    @classmethod
    def _validate_scipy_family(cls, raw: Any) -> Any:
        if raw["dist"] not in (names := scipy_family.list_family_names()):
            hint = suggest_choices(
                _DISTRIBUTION_ALIASES.get(raw["dist"].lower(), raw["dist"]), DISTRIBUTION_FORMS
            )
            if "did you mean" not in hint:
                scipy_hint = suggest_choices(raw["dist"], names)
                hint = scipy_hint if "did you mean" in scipy_hint else f"{hint}, or scipy.stats"
            raise build_validation_error(
                [("dist", f"unknown distribution {raw['dist']!r}; {hint}")]
            )
        required, optional = scipy_family.get_family_parameters(raw["dist"])
        accepted_keys = f"scipy.stats.{raw['dist']} takes {', '.join(required + optional)}"
        known_keys = {"dist", "size", "field", "unit", *required, *optional, *BOUND_KEYS}
        errors = [((key,), f"unknown key; {accepted_keys}") for key in raw if key not in known_keys]
        errors += [
            (("",), f"lacks {key}: {accepted_keys}") for key in required if raw.get(key) is None
        ]
        if errors:
            raise build_validation_error(errors)
        return {key: value for key, value in raw.items() if value is not None}


def _select_input_type(raw: Any) -> Any:
    if not isinstance(raw, dict):
        return type(raw) if isinstance(raw, Block) else Constant
    return (
        ScipyInput
        if isinstance(raw.get("dist"), str) and raw["dist"] not in DISTRIBUTION_FORMS
        else InputSpec
    )


Input = Annotated[InputSpec | ScipyInput | Constant, create_union_schema(_select_input_type)]
Inputs = Annotated[
    dict[Identifier, Input],
    Field(description="By name: a constant, a range, levels or a distribution."),
]


def is_uncertain(spec: Input) -> bool:
    """Whether an input is given as a distribution, rather than a constant, a range or levels."""
    return isinstance(spec, InputSpec | ScipyInput) and bool(
        {"dist", "from"} & set(spec.get_specified_values())
    )


def is_positional_field(spec: Input) -> bool:
    """Whether an input is a random field without `points`, whose model gets its coefficients."""
    return isinstance(spec, InputSpec | ScipyInput) and bool(
        spec.field and spec.field.points is None
    )


def is_integer_valued(spec: Input) -> bool:
    """Whether an input takes only integers, and was typed or declared as such."""
    if is_positional_field(spec):
        return False
    if isinstance(spec, ScipyInput):
        shift = spec.get_specified_values().get("loc", 0.0)
        return scipy_family.is_discrete(spec.dist) and isinstance(shift, float) and not shift % 1
    if isinstance(spec, InputSpec):
        return bool(spec.integer) or is_integer_valued(spec.levels or spec.values)
    return all(type(item) is int for item in (spec if isinstance(spec, list) else [spec]))


def list_parameter_names(inputs: Mapping[str, Input]) -> set[str]:
    """Return the names that the formulas in `inputs` read."""
    values = [
        v
        for input_spec in inputs.values()
        for v in (
            input_spec.get_specified_values().values()
            if isinstance(input_spec, InputSpec | ScipyInput)
            else [input_spec]
        )
    ]
    blocks = [each for each in inputs.values() if isinstance(each, InputSpec | ScipyInput)]
    values += [each.field.points for each in blocks if each.field]
    formulas = [
        item for value in values for item in ensure_list(value) if isinstance(item, Formula)
    ]
    return {name for formula in formulas for name in formula.names}


def reject_unused_vectors(inputs: Mapping[str, Input], used_names: Set[str]) -> None:
    """Refuse a list that nothing reads: it was meant as a range or as levels."""
    referenced_names = {*used_names, *list_parameter_names(inputs)}
    for name, spec in inputs.items():
        if isinstance(spec, list) and name not in referenced_names:
            raise SpecError(
                "is a constant vector that no model reads: write {low: ..., high: ...} for a "
                "range, or {levels: [...]} for levels",
                ("inputs", name),
            )


def _to_pair(raw: Any) -> Any:
    if not (isinstance(raw, list | tuple) and len(raw) == 3):
        raise ValueError("expected two inputs and their correlation, as in [[a, b, 0.6]]")
    if not -1 < to_number(raw[2]) < 1:
        raise ValueError(f"must lie strictly between -1 and 1, not at {raw[2]}")
    return raw


Pairs = list[Annotated[tuple[Text, Text, Number], BeforeValidator(_to_pair)]]


class CorrelationSpec(Block):
    """Pairs `[a, b, 0.6]`, joined by a Gaussian copula. A vector's name stands for all of it."""

    pearson: Pairs = Field([], description="Correlations of the variables themselves (Nataf).")
    spearman: Pairs = Field([], description="Correlations of their ranks.")
    copula: Pairs = Field([], description="Correlations of their normal scores.")


def _to_tau(raw: Any) -> Any:
    if isinstance(raw, list):
        if not all(isinstance(row, list) and len(row) == len(raw) for row in raw):
            raise ValueError("expected a number, or a square matrix such as [[1, 0.5], [0.5, 1]]")
        tau = [[to_number(entry) for entry in row] for row in raw]
        if any(
            entry != tau[j][i] or (entry != 1 if i == j else abs(entry) >= 1)
            for i, row in enumerate(tau)
            for j, entry in enumerate(row)
        ):
            raise ValueError("must be symmetric, with 1 on the diagonal and the rest in (-1, 1)")
        return tau
    if not -1 < to_number(raw) < 1:
        raise ValueError(f"must lie strictly between -1 and 1, not at {raw}")
    return to_number(raw)


class CopulaSpec(Block):
    """A copula that joins two or more inputs. A vector's name stands for all of it."""

    family: Literal["gumbel", "clayton", "frank", "student_t", "gaussian"] = Field(
        description="Tail dependence is upper for gumbel, lower for clayton, both for student_t."
    )
    inputs: list[Text] = Field(description="The inputs that it joins.")
    tau: Annotated[float | list[list[float]], BeforeValidator(_to_tau)] = Field(
        description="Kendall's tau of every pair; for gaussian and student_t, also a matrix."
    )
    dof: Number | None = Field(
        None, ge=1, le=1e6, description="student_t: the degrees of freedom, 4 by default."
    )
    reflect: list[Text] = Field(
        [], description="Inputs whose ranks are then reversed, which rotates the copula."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        return {} if self.family == "student_t" else {"dof": "needs family: student_t"}


Copulas = Annotated[
    list[CopulaSpec] | None, Field(description="Dependence by copula family and Kendall's tau.")
]
