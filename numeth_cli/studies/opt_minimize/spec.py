"""The spec of `opt minimize`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from numeth_cli.algorithms.optimization.methods import Method
from numeth_cli.formula import Formula
from numeth_cli.spec.base import build_validation_error
from numeth_cli.spec.fields import (
    NUMBER_OR_FORMULA,
    Confidence,
    Count,
    Fraction,
    Identifier,
    Natural,
    OneOrMore,
    Text,
    create_converter_schema,
    create_union_schema,
    ensure_list,
    formula_to_plain,
    to_formula,
)
from numeth_cli.spec.inputs import Copulas, CorrelationSpec, Inputs, is_uncertain
from numeth_cli.spec.model import ModelSpec
from numeth_cli.studies.common.emulation.spec import EmulationSpec
from numeth_cli.studies.common.symmetry import Symmetry

STATISTICS = {"mean": 1, "std": 1, "quantile": 2, "prob": 1}

Goal = Annotated[
    Formula,
    create_converter_schema(lambda raw: to_formula(raw, STATISTICS), formula_to_plain),
    NUMBER_OR_FORMULA,
]
Goals = Annotated[
    OneOrMore[Goal] | dict[Text, Goal],
    create_union_schema(lambda raw: dict[Text, Goal] if isinstance(raw, dict) else OneOrMore[Goal]),
]


def _parse_flag_or_names(raw: Any) -> Any:
    return raw if isinstance(raw, bool) else [str(name) for name in ensure_list(raw)]


Maximize = Annotated[
    bool | list[str],
    BeforeValidator(_parse_flag_or_names),
    WithJsonSchema({"type": ["boolean", "string", "array"]}),
]


class MinimizeSpec(EmulationSpec):
    inputs: Inputs
    model: ModelSpec | None = Field(None, description="Gives outputs for the formulas to use.")
    objective: Goal | None = Field(None, description="A formula of inputs and outputs.")
    objectives: Goals = Field(
        [], description="Several formulas, listed or by name, for a Pareto front."
    )
    maximize: Maximize = Field(
        False, description="`true`, or the names of the `objectives` that are to be maximised."
    )
    constraints: Goals = Field(
        [], description="Comparisons with `<=`, `>=` or `==`, listed or by name."
    )
    method: Method = Field(
        "auto", description="`auto` searches locally from a `start`, and globally without one."
    )
    max_evaluations: Natural | None = Field(
        None,
        description="A hard cap on model runs; `auto` uses a surrogate if it is small. Without it "
        "the designs number at most 20 + 15 per variable for `bayesian`, else 5e6 for formulas "
        "and 2000 × (variables + 1) for other models.",
    )
    max_iterations: Count = Field(10_000, description="The maximum steps or generations.")
    tolerance: Fraction = Field(
        1e-6, description="The relative tolerance on the variables, limited by model noise."
    )
    gradient: Literal["auto", "exact", "forward", "central", "complex"] = Field(
        "auto",
        description="`auto` is exact for formulas, central for a model with few digits or noise, "
        "and otherwise forward. `complex` needs formulas or a vectorised Python function.",
    )
    step: Fraction | None = Field(
        None, description="The relative finite-difference step; by default set from the noise."
    )
    starts: Count | None = Field(
        None, le=10_000, description="multistart: the number of local searches."
    )
    population: Count | None = Field(
        None, ge=4, le=2000, description="The size of a generation, and of a Pareto front."
    )
    initial: Count | None = Field(
        None, description="bayesian: runs in the first design; 2 + 2 per variable by default."
    )
    symmetry: Symmetry = Field([])
    variables: OneOrMore[Identifier] | None = Field(
        None, description="The design variables. Any other input that varies is uncertain."
    )
    correlation: CorrelationSpec | None = Field(None, description="Between uncertain inputs.")
    copulas: Copulas = None
    samples: Count | None = Field(
        None,
        ge=32,
        le=2**24,
        description="Draws of the uncertain inputs, the same for every design. By default enough "
        "for the rarest event.",
    )
    sampler: Literal["sobol", "halton", "lhs", "random"] = Field(
        "sobol", description="How the uncertain inputs are drawn."
    )
    estimator: Literal["auto", "sample", "polynomial"] = Field(
        "auto",
        description="`sample` runs the model on every draw, and `polynomial` a fit to a few "
        "runs at each design. `auto` takes the fit where it saves most runs of an expensive model.",
    )
    confidence: Confidence = 0.95

    @property
    def varying_names(self) -> list[str]:
        return [name for name, spec in self.inputs.items() if hasattr(spec, "get_specified_values")]

    @property
    def uncertain_names(self) -> list[str]:
        """The varying inputs that are not design variables."""
        if self.variables is None:
            return [name for name, spec in self.inputs.items() if is_uncertain(spec)]
        return [name for name in self.varying_names if name not in self.variables]

    def get_inapplicable_keys(self) -> dict[str, str]:
        reasons = dict(super().get_inapplicable_keys())
        method = self.method
        is_expensive = self.max_evaluations is not None or (self.model and self.model.external)

        def require_condition(applies: object, reason: str, *keys: str) -> None:
            reasons.update({} if applies else dict.fromkeys(keys, reason))

        require_condition(method == "bayesian", "needs method: bayesian", "symmetry")
        require_condition(
            method == "bayesian" or (method == "auto" and is_expensive),
            "needs method: bayesian, or auto with max_evaluations",
            *("initial", "batch"),
        )
        require_condition(method == "multistart", "needs method: multistart", "starts")
        require_condition(
            method in ("genetic", "differential_evolution") or self.objectives,
            "needs method: genetic or differential_evolution, or several objectives",
            "population",
        )
        require_condition(
            method != "bayesian",
            "is not used by bayesian, which runs until max_evaluations",
            *("gradient", "step", "tolerance", "max_iterations"),
        )
        require_condition(
            self.gradient not in ("exact", "complex"), "needs finite differences", "step"
        )
        require_condition(
            self.uncertain_names,
            "needs an uncertain input",
            *("correlation", "copulas", "samples", "sampler", "estimator"),
        )
        require_condition(self.uncertain_names or self.model, "needs a model", "confidence")
        require_condition(self.objective is None, "would contradict `objective`", "objectives")
        return reasons

    @model_validator(mode="after")
    def _require_objective(self) -> Self:
        if self.objective is None and len(self.objectives) == 1:
            message = "needs two or more formulas: write a single one as `objective`"
            raise build_validation_error([("objectives", message)])
        if self.objective is None and not self.objectives:
            raise build_validation_error([("", "lacks `objective`: give the formula to minimise")])
        return self
