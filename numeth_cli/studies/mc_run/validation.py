"""Validation of the names in an `mc run` spec against the model's outputs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import combinations

import numpy as np

from numeth_cli.arrays import Array, Batch, Shapes
from numeth_cli.errors import Key, SpecError, raise_spec_errors, suggest_choices
from numeth_cli.formula import Formula
from numeth_cli.formula.shapes import Shape
from numeth_cli.studies.common.outputs import iter_scalar_names
from numeth_cli.studies.common.sampling.batch_evaluation import Model
from numeth_cli.studies.common.sampling.fields import get_pair_paths, iter_output_paths
from numeth_cli.studies.mc_run.spec import ConditionalSpec, RunSpec

MAX_PAIRS = 5_000


class OutputCheckingModel:
    """Wraps a model whose output shapes are unknown until it is evaluated.

    `check` runs after the first batch or, if `eagerly`, after its first point.
    """

    def __init__(self, model: Model, check: Callable[[Shapes], None], *, eagerly: bool) -> None:
        self._model, self._check, self._eagerly, self._checked = model, check, eagerly, False

    def __call__(self, batch: Batch) -> Mapping[str, Array]:
        if self._checked:
            return self._model(batch)
        count = next(iter(batch.values())).shape[-1]
        split_index = 1 if self._eagerly else count
        first = self._model({name: values[..., :split_index] for name, values in batch.items()})
        self._check({name: values.shape[:-1] for name, values in first.items()})
        self._checked = True
        if split_index == count:
            return first
        rest = self._model({name: values[..., split_index:] for name, values in batch.items()})
        return {name: np.concatenate([first[name], rest[name]], axis=-1) for name in rest}


def check_names(spec: RunSpec, inputs: Shapes, outputs: Shapes) -> None:
    errors = list(iter_event_errors(spec, {**inputs, **outputs}))
    curve_names = {name for item in spec.model.axes.items() for name in (item[0], item[1].name)}
    outputs = {name: shape for name, shape in outputs.items() if name not in curve_names}
    scalars = list(iter_scalar_names(outputs))

    def require_choice(name: str, choices: Collection[str], description: str, key: Key) -> None:
        if name not in choices:
            hint = suggest_choices(name, choices)
            errors.append(SpecError(f"{name!r} is not {description}; {hint}", key))

    for name in spec.prediction_error:
        require_choice(
            name, [*outputs, *scalars], "an output without axes", ("prediction_error", name)
        )
    for name in (spec.control_variate and spec.control_variate.means) or ():
        require_choice(name, scalars, "a scalar output", ("control_variate", "means", name))
    pairs = spec.covariances if isinstance(spec.covariances, list) else []
    for index, pair in enumerate(pairs):
        for name in pair:
            require_choice(name, scalars, "a scalar output", ("covariances", index))
    if spec.covariances is True:
        if 0 < len(scalars) * (len(scalars) - 1) // 2 <= MAX_PAIRS:
            pairs = list(combinations(scalars, 2))
        else:
            message = "needs two outputs" if len(scalars) < 2 else "has too many pairs: list some"
            errors.append(SpecError(message, "covariances"))
    if spec.precision:
        paths = [f"probabilities.{name}" for name in spec.probabilities]
        paths += [path for name in scalars for path in iter_output_paths(name, len(spec.quantiles))]
        paths += [path for pair in pairs for path in get_pair_paths(*pair)]
        for path in spec.precision:
            require_choice(path, paths, "the path of an estimate", ("precision", path))
    if spec.importance and isinstance(spec.importance.proposal, str):
        choices, key = [*spec.probabilities, *scalars], "importance.target"
        if spec.importance.target is not None:
            require_choice(spec.importance.target, choices, "a probability or an output", key)
        elif len(spec.probabilities or scalars) > 1:
            hint = suggest_choices("", choices)
            errors.append(SpecError(f"is required if there are several targets; {hint}", key))
    raise_spec_errors(errors)


def check_control_names(spec: RunSpec, outputs: Shapes | None, control: Shapes) -> None:
    assert spec.control_variate
    names = list(iter_scalar_names(control))
    errors = []
    for name in spec.control_variate.means or ():
        if name not in names:
            message = f"{name!r} is not an output of the control; {suggest_choices(name, names)}"
            errors.append(SpecError(message, ("control_variate", "means", name)))
    raise_spec_errors(errors)
    if outputs is not None and set(names).isdisjoint(iter_scalar_names(outputs)):
        raise SpecError(
            f"has no output named like one of the model's ({', '.join(outputs)}): rename one",
            "control_variate.model",
        )


def iter_event_errors(spec: RunSpec, shapes: Mapping[str, Shape]) -> Iterator[SpecError]:
    formulas: dict[tuple[str, ...], Formula] = {}
    for name, event in spec.probabilities.items():
        if isinstance(event, ConditionalSpec):
            formulas |= {(name, "event"): event.event, (name, "given"): event.given}
        else:
            formulas[name,] = event
    for steps, formula in formulas.items():
        key = ("probabilities", *steps)
        try:
            if formula.check_shape(shapes, key):
                yield SpecError("compares a vector: use one element, or its min or max", key)
        except SpecError as error:
            yield error
