"""Validation of an `external` model's spec."""

from dataclasses import dataclass
from math import isfinite
from pathlib import PurePath

import numpy as np

from numeth_cli.algorithms.probability.space import Coordinate
from numeth_cli.errors import SpecError, suggest_choices
from numeth_cli.models.kinds.command.program import parse_output_sizes
from numeth_cli.models.kinds.external.request_log import ID_COLUMN, InputRange, ModelDescription
from numeth_cli.models.model import ModelBinding, Point, PointModel, Task
from numeth_cli.spec.base import Block
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.spec.nominal import get_nominal_point

# In these studies a repeated point is a replicate, which measures the noise of an experiment.
_DESIGN_STUDIES = ("doe design", "doe analyze", "rsm fit", "surrogate fit")
_DIFFERENCING_STUDIES = ("opt", "bayes", "mc reliability")


@dataclass
class ExternalModel(PointModel):
    description: ModelDescription
    index: int  # of its evaluator in the run

    def evaluate(self, task: Task) -> Point:
        raise NotImplementedError("`ExternalEngine` takes the outputs from the request log")


def load(binding: ModelBinding) -> ExternalModel:
    spec, key, context = binding.spec, binding.key, binding.context
    if not isinstance(spec.outputs, list):
        raise SpecError("must list the outputs' names, such as [y, z]", (*key, "outputs"))
    sizes = parse_output_sizes(spec.outputs, (*key, "outputs"))
    # A prediction binds the same block again, under fewer conditions.
    earlier = [each for each in context.evaluators if each.binding.spec is spec]
    available_names = [*binding.inputs, *(earlier[0].binding if earlier else binding).conditions]
    for name in (name for name in spec.unused if name not in available_names):
        message = f"{name!r} is not an input; {suggest_choices(name, available_names)}"
        raise SpecError(message, (*key, "unused"))
    # A vector output has a value for each row of data; otherwise each row is an evaluation.
    columns = [] if any(sizes.values()) else [k for k in binding.conditions if k not in spec.unused]
    for name in columns:
        try:
            binding.conditions[name]
        except SpecError as error:
            message = f"{error.message}. If the model does not take this column, list it here"
            raise SpecError(message, (*key, "unused")) from None
    names = [*(name for name in binding.inputs if name not in spec.unused), *columns]
    if ID_COLUMN in (*names, *sizes):
        raise SpecError(f"pending.csv needs the name {ID_COLUMN!r} for its rows; rename it", key)
    for name in sizes.keys() & names:
        raise SpecError(f"{name!r} is also an input; rename one of them", (*key, "outputs"))

    label = ".".join(key)
    if earlier and isinstance(first_model := earlier[0].model, ExternalModel):
        label = first_model.description.label
    elif context.study == "bayes compare":
        label = PurePath(context.documents[-1].label).name
    nominal = {name: value[..., 0] for name, value in get_nominal_point(context.inputs).items()}
    ranges: dict[str, InputRange] = {}
    for name in (name for name in names if isinstance(context.inputs.get(name), Block)):
        others = {other: value for other, value in nominal.items() if other != name}
        space = build_input_space(context.inputs, values=others, unbounded=True)
        ranges |= {each.input: _describe_range(each) for each in space.coordinates[:1]}
    takes_differences = context.study.startswith(_DIFFERENCING_STUDIES)
    description = ModelDescription(label, sizes, ranges, takes_differences)

    model = ExternalModel(description, len(context.evaluators))
    model.outputs = {name: (size,) if size else () for name, size in sizes.items()}
    model.parameter_names, model.per_row_columns = names, columns
    model.has_replicates = context.study in _DESIGN_STUDIES or (
        context.study == "mc run" and not context.forecast.has_budget
    )
    if label != "model":  # nothing else tells two external models apart
        model.fingerprint_parts = {"the role of the external model": label}
    return model


def _describe_range(coordinate: Coordinate) -> InputRange:
    marginal, scale = coordinate.marginal, abs(coordinate.start or 1.0)
    if marginal is not None:
        scale = 2 * float(np.ptp(marginal.ppf(np.array([0.25, 0.75])))) or scale
    low, high = (float(x) if isfinite(x) else None for x in (coordinate.low, coordinate.high))
    levels = list(coordinate.levels) if coordinate.levels else None
    return InputRange(scale, low, high, coordinate.log, coordinate.integer, levels)
