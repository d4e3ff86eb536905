"""The keys of `mc run`."""

from math import prod
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from numeth_cli.algorithms.sampling.samplers import MAX_STRATA
from numeth_cli.models.budget import MAX_SMALL_BUDGET
from numeth_cli.spec.base import Block, build_validation_error
from numeth_cli.spec.fields import (
    Condition,
    Confidence,
    Count,
    Fraction,
    Natural,
    Number,
    OneOrMore,
    Positive,
    Text,
    create_union_schema,
)
from numeth_cli.spec.inputs import Copulas, CorrelationSpec, Inputs
from numeth_cli.spec.model import ModelSpec
from numeth_cli.studies.common.emulation.spec import EmulationSpec
from numeth_cli.studies.common.outputs import MAX_DEFAULT_CELL_COUNT

MAX_SAMPLES = 10**12
DEFAULT_ROW_COUNT = 10_000
_EMULATED_SAMPLES, _FEW_SAMPLES = 2**19, 2**15


class ConditionalSpec(Block):
    event: Condition = Field(description="The event whose probability is estimated.")
    given: Condition = Field(description="The conditioning event.")


class ToleranceSpec(Block):
    """The half-width to reach: atol + rtol × |value|."""

    atol: Positive | None = Field(None, description="In the value's own units.")
    rtol: Fraction | None = Field(None, description="As a fraction of the value.")

    @model_validator(mode="after")
    def _require_tolerance(self) -> Self:
        if self.atol is None and self.rtol is None:
            raise ValueError("needs atol or rtol")
        return self


class ControlSpec(Block):
    model: ModelSpec = Field(description="A cheaper model, with outputs of the same names.")
    means: dict[Text, Number] | None = Field(None, description="Its outputs' exact means.")
    samples: Annotated[Count, Field(ge=4, le=MAX_SAMPLES)] | None = Field(
        None, description="Without `means`: further samples of it alone, to estimate them."
    )

    @model_validator(mode="after")
    def _require_means_or_samples(self) -> Self:
        if bool(self.means) == bool(self.samples):
            raise ValueError("needs either the known `means`, or `samples` to estimate them")
        return self


AdaptiveProposal = Literal["modes", "cross_entropy"]


class ImportanceSpec(Block):
    proposal: Annotated[
        Inputs | AdaptiveProposal,
        create_union_schema(lambda raw: Inputs if isinstance(raw, dict) else AdaptiveProposal),
    ] = Field(
        description="Other distributions for some inputs; or a Gaussian mixture, placed on the "
        "integrand's `modes` or adapted to it by `cross_entropy`."
    )
    target: Text | None = Field(
        None, description="The probability or output to fit a mixture to, if there are several."
    )
    adaptation_samples: Annotated[Count, Field(ge=100, le=10**6)] | None = Field(
        None,
        description="Per round of cross-entropy. By default 10,000 for a cheap model, such as a "
        "formula, and else a tenth of `samples`; but at least 100, and 20 per input.",
    )
    defensive: Annotated[Number, Field(ge=0, lt=1)] = Field(
        0.1,
        description="The fraction drawn from the inputs themselves; no weight exceeds its inverse.",
    )
    normalized: bool = Field(
        False, description="Divide by the sum of the weights, not their number."
    )
    resample: Count | None = Field(
        None, description="Write this many equally weighted rows to resampled.csv."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        reasons = {}
        if isinstance(self.proposal, dict):
            reasons["target"] = "needs proposal: modes or cross_entropy"
        if self.proposal != "cross_entropy":
            reasons["adaptation_samples"] = "needs proposal: cross_entropy"
        return reasons


class PredictionErrorSpec(Block):
    error: Literal["additive", "multiplicative"] = Field(
        "additive", description="y = z + e with e normal, or y = z e with e lognormal of mean 1."
    )
    std: Positive | None = Field(None, description="Of e, or of log e if multiplicative.")
    variance: Positive | None = Field(None, description="The square of `std`.")
    fraction_of_variance: Positive | None = Field(
        None, description="The error adds this fraction of the output's own variance."
    )
    fraction_of_second_moment: Positive | None = Field(
        None, description="The error adds this fraction of the output's mean square."
    )

    @model_validator(mode="after")
    def _require_one_magnitude(self) -> Self:
        sizes = [name for name in type(self).model_fields if name != "error"]
        if sum(getattr(self, name) is not None for name in sizes) != 1:
            raise ValueError(f"needs exactly one of {', '.join(sizes)}")
        return self


def _select_probability_type(raw: Any) -> Any:
    return ConditionalSpec if isinstance(raw, dict) else Condition


OutputPairs = list[tuple[Text, Text]]


class RunSpec(EmulationSpec):
    """The distribution of a model's outputs, by sampling its inputs."""

    inputs: Inputs
    correlation: CorrelationSpec | None = Field(None, description="Dependence between inputs.")
    copulas: Copulas = None
    model: ModelSpec = Field(description="What turns inputs into outputs.")
    samples: Annotated[Count, Field(ge=2, le=MAX_SAMPLES)] = Field(
        10_000,
        description="How many points to evaluate; with `precision`, the most. If it is absent or "
        "above a stated `max_evaluations`, they are evaluated on a surrogate.",
    )
    sampler: Literal["random", "lhs", "sobol", "halton", "stratified", "antithetic"] = Field(
        "random", description="The sampling method."
    )
    strata: dict[Text, Count] = Field(
        {}, description="For `stratified`: the number of equiprobable strata of each input."
    )
    confidence: Confidence = 0.95
    quantiles: OneOrMore[Fraction] = Field(
        [0.05, 0.5, 0.95], description="The probabilities at which to estimate each output."
    )
    probabilities: dict[
        Text, Annotated[ConditionalSpec | Condition, create_union_schema(_select_probability_type)]
    ] = Field({}, description="By name: a condition on inputs and outputs, or `{event, given}`.")
    covariances: Annotated[
        bool | OutputPairs,
        create_union_schema(lambda raw: OutputPairs if isinstance(raw, list) else bool),
    ] = Field(False, description="Pairs of outputs, as `[[a, b]]`, or true for all pairs.")
    precision: dict[Text, ToleranceSpec] = Field(
        {}, description="Stop once these estimates, by their paths in the result, are this precise."
    )
    control_variate: ControlSpec | None = Field(None, description="Reduces the means' variance.")
    importance: ImportanceSpec | None = Field(None, description="Importance sampling.")
    prediction_error: dict[Text, PredictionErrorSpec] = Field(
        {}, description="By output: the model's own error, added before anything is estimated."
    )
    bootstrap: Annotated[Count, Field(ge=100, le=10**5)] | None = Field(
        None, description="Also give percentile intervals from this many resamples."
    )
    keep_samples: (
        Annotated[
            Natural | Literal["all"],
            create_union_schema(lambda raw: Literal["all"] if raw == "all" else Natural),
        ]
        | None
    ) = Field(
        None,
        description="Rows of samples.csv: a number or `all`. By default all of a program's, a "
        f"per-point function's or a finite-element model's, else the first {DEFAULT_ROW_COUNT:,}; "
        f"in either case at most {MAX_DEFAULT_CELL_COUNT:,} cells. Curves are written only if it "
        "is stated.",
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        reasons = {} if self.sampler == "stratified" else {"strata": "needs sampler: stratified"}
        return super().get_inapplicable_keys() | reasons

    @model_validator(mode="after")
    def _set_budgeted_defaults(self) -> Self:
        """They are set here so that the stored spec, in which every key is stated, has them."""
        if self.max_evaluations is None:
            return self
        if "samples" not in self.model_fields_set and self.max_evaluations <= MAX_SMALL_BUDGET:
            samples = _FEW_SAMPLES if self.bootstrap or self.model.axes else _EMULATED_SAMPLES
            object.__setattr__(self, "samples", samples)
        if "sampler" not in self.model_fields_set and self.samples > self.max_evaluations:
            object.__setattr__(self, "sampler", "sobol")
        return self

    @model_validator(mode="after")
    def _validate_strata(self) -> Self:
        if self.sampler == "stratified" and not self.strata:
            message = "needs `strata` too, such as strata: {x: 20}"
            raise build_validation_error([("sampler", message)])
        if (count := prod(self.strata.values())) > MAX_STRATA:
            message = f"defines {count:,} strata, more than {MAX_STRATA:,}: use sampler: lhs"
            raise build_validation_error([("strata", message)])
        return self
