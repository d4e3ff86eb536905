"""The `surrogate:` kind of model: a stored surrogate's means, with extrapolation counted."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor, format_level
from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.regression.polynomial import Polynomial
from numeth_cli.arrays import Array, Batch, Matrix, Vector, expand_over_rows
from numeth_cli.errors import SpecError
from numeth_cli.models.kinds.surrogate.loading import (
    LoadedSurrogate,
    format_extrapolation_warning,
    load_surrogate,
)
from numeth_cli.models.model import BatchModel, ModelBinding, OutputSampler
from numeth_cli.names import split_element_name

# The name of an input or a data column, and the element index if it is a vector.
FactorSource = tuple[str, int | None]


class SurrogateModel(BatchModel):
    thread_safe = True
    error_sources = (ErrorSource.SURROGATE,)

    def __init__(self, surrogate: LoadedSurrogate, binding: ModelBinding) -> None:
        self._surrogate = surrogate
        self._conditions = binding.conditions
        self._key = (*binding.key, "surrogate")
        self._sources = [
            self._resolve_factor_source(factor, binding) for factor in surrogate.stored.factors
        ]
        self._responses_by_output = _group_responses_by_output(surrogate.responses)
        self._fixed_inputs = {
            name: np.asarray(value)
            for name, value in surrogate.stored.constants.items()
            if name in binding.inputs and name not in binding.spec.unused
        }
        self.training_factors = _get_training_factors(surrogate)
        self._counter_lock = threading.Lock()
        self._point_count = self._extrapolated_count = 0
        source_names = [name for name, _ in self._sources]
        binding.reject_unused_inputs(
            [*source_names, *self._fixed_inputs], "factor of the surrogate"
        )
        self.per_row_columns = [name for name in source_names if name not in binding.inputs]
        self.outputs = {
            name: () if element_names == [name] else (len(element_names),)
            for name, element_names in self._responses_by_output.items()
        } | {name: curve.axis.shape for name, curve in surrogate.curves.items()}
        self.axes = {name: (each.axis_name, each.axis) for name, each in surrogate.curves.items()}
        if self.axes and self.per_row_columns:
            message = f"has curves, so {self.per_row_columns[0]} must be an input, not a column"
            raise SpecError(message, self._key)

    def evaluate(self, batch: Batch, seed: int) -> Batch:
        for name, value in self._fixed_inputs.items():
            if not _is_fixed_at(batch[name], value):
                raise SpecError(
                    f"the surrogate was fitted with {name} fixed at {value.tolist()}: restore "
                    "that value, or fit again with it varying",
                    ("inputs", name),
                )
        x = self._encode_points(batch)
        with np.errstate(invalid="ignore", divide="ignore"):  # NaN marks a failed point.
            extrapolated_count = int(self._surrogate.is_extrapolating(x).sum())
            means = {
                name: self._surrogate.predict_mean(name, x) for name in self._surrogate.responses
            }
        with self._counter_lock:
            self._point_count += len(x)
            self._extrapolated_count += extrapolated_count
        return self._stack_elements(means)

    def create_output_sampler(
        self,
        source: ErrorSource,
        anchors: Batch,
        outputs: Batch,
        count: int,
        rng: np.random.Generator,
    ) -> OutputSampler:
        columns = {name: self._conditions[name] for name in self.per_row_columns}
        row_count = max(map(len, columns.values()), default=0)

        def encode_points(batch: Batch) -> Matrix:
            return self._encode_points(expand_over_rows(batch, columns) if columns else batch)

        with np.errstate(invalid="ignore", divide="ignore"):
            sample_responses = self._surrogate.draw_sampler(encode_points(anchors), count, rng)

        def sample_outputs(batch: Batch, _outputs: Batch) -> Batch:
            with np.errstate(invalid="ignore", divide="ignore"):
                sampled = self._stack_elements(sample_responses(encode_points(batch)))
            if row_count:
                return {name: y.reshape(count, row_count, -1) for name, y in sampled.items()}
            return sampled

        return sample_outputs

    def summarize_accuracy(self) -> dict[str, Any]:
        return self._surrogate.summarize_accuracy()

    def get_warnings(self) -> list[str]:
        if not self._extrapolated_count:
            return []
        return [format_extrapolation_warning(self._extrapolated_count, self._point_count)]

    def _encode_points(self, batch: Batch) -> Matrix:
        pairs = zip(self._surrogate.stored.factors, self._sources, strict=True)
        return np.column_stack(
            [self._encode_factor_column(factor, source, batch) for factor, source in pairs]
        )

    def _stack_elements(self, responses: Mapping[str, Array]) -> dict[str, Array]:
        return {
            name: responses[name]
            if element_names == [name]
            else np.stack([responses[element_name] for element_name in element_names], axis=-2)
            for name, element_names in self._responses_by_output.items()
        }

    def _resolve_factor_source(self, factor: Factor, binding: ModelBinding) -> FactorSource:
        """Names match in any letter case, as a table's columns do."""
        base_name, index = split_element_name(factor.name)
        for names in (binding.inputs, binding.conditions):
            matching_names = [name for name in names if name.casefold() == base_name.casefold()]
            if matching_names:
                name = base_name if base_name in names else matching_names[0]
                shape = binding.inputs.get(name, ())
                if (index is None) != (shape == ()) or (index is not None and index >= shape[0]):
                    message = f"has the wrong size for the surrogate's factor {factor.name}"
                    raise SpecError(message, ("inputs", name))
                return name, index
        raise SpecError(f"its factor {factor.name!r} is no input: add it to `inputs`", self._key)

    def _encode_factor_column(self, factor: Factor, source: FactorSource, batch: Batch) -> Vector:
        name, index = source
        values = batch[name] if index is None else batch[name][index]
        if not factor.categorical and values.dtype.kind in "US":
            raise SpecError("has labels, and the surrogate needs numbers", ("inputs", name))
        column = factor.encode(values)
        if factor.categorical and np.isnan(column).any():
            unknown_label = format_level(values[np.isnan(column)][0].item())
            known_labels = ", ".join(map(format_level, factor.levels))
            raise SpecError(
                f"the surrogate has the levels {known_labels}, not {unknown_label}",
                ("inputs", name),
            )
        return column


def load(binding: ModelBinding) -> SurrogateModel:
    assert binding.spec.surrogate is not None
    surrogate = load_surrogate(binding.spec.surrogate, (*binding.key, "surrogate"))
    return SurrogateModel(surrogate, binding)


def _get_training_factors(surrogate: LoadedSurrogate) -> Sequence[Factor]:
    if surrogate.region is not None:
        return surrogate.region.factors
    return [
        replace(factor, low=low, high=high)
        for fit in surrogate.responses.values()
        if isinstance(fit, Polynomial)
        for factor, low, high in zip(fit.basis.factors, fit.basis.low, fit.basis.high, strict=True)
    ]


def _group_responses_by_output(responses: Iterable[str]) -> dict[str, list[str]]:
    """Group y[0], y[1], ... into the vector y, unless only some elements were fitted."""
    groups: dict[str, list[str]] = {}
    for name in responses:
        groups.setdefault(split_element_name(name)[0], []).append(name)
    outputs: dict[str, list[str]] = {}
    for base_name, names in groups.items():
        is_complete = names == [f"{base_name}[{i}]" for i in range(len(names))]
        outputs |= {base_name: names} if is_complete else {name: [name] for name in names}
    return outputs


def _is_fixed_at(values: Array, fixed: Array) -> bool:
    if values.shape[:-1] != fixed.shape:
        return False
    if "U" in (values.dtype.kind, fixed.dtype.kind):
        return bool((fixed == values.T).all())
    return bool(np.allclose(values.T, fixed, rtol=1e-9, atol=0))
