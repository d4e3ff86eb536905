"""An entry of `observations`, bound to the data: the likelihood of fits and calibrations."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numeth_cli.algorithms.inference.autocorrelation import (
    MIN_PAIR_COUNT,
    Autocorrelation,
    find_autocorrelation,
)
from numeth_cli.algorithms.inference.discrepancy import Discrepancy, RowSequence
from numeth_cli.algorithms.inference.error_parameters import ErrorParameter
from numeth_cli.algorithms.inference.likelihood import ObservationErrorModel
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.arrays import Array, Batch, Indices, Matrix, Vector, group_rows
from numeth_cli.errors import SpecError, suggest_choices
from numeth_cli.formula import Formula
from numeth_cli.studies.common.observations.dataset import Dataset
from numeth_cli.studies.common.observations.layout import ROW_LABEL, RowLayout
from numeth_cli.studies.common.observations.spec import DiscrepancySpec, ObservationSpec

# The ranges of omitted stds, relative to the range of the data.
_STD_RANGE, _CORRELATED_STD_RANGE = (1e-12, 1e3), (1e-5, 2)
_MIN_DISCREPANCY_RATIO = 0.1  # To a stated `std`, below which it has no effect.


@dataclass(frozen=True)
class OutputLikelihood:
    name: str
    spec: ObservationSpec
    rows: Indices  # Of the table; those with an observation.
    observed: Vector  # Like `sides` and `sequence`, for `rows` only.
    sides: Vector | None
    sequence: RowSequence | None  # Of a stated discrepancy.
    columns: dict[str, Vector]  # Those that the formulas name, for all rows.
    parameters: dict[str, ErrorParameter]  # By key, those that are estimated without an input.
    autocorrelation: Autocorrelation | None = None  # Found in residuals; it adds `parameters`.
    dispersion: float = 1.0

    def build_error_model(
        self, batch: Batch, columns: Mapping[str, Array] | None = None
    ) -> ObservationErrorModel:
        """The error of the observations at each setting, or of new ones with `columns`."""
        spec, is_new = self.spec, columns is not None
        if columns is None:
            columns = {name: values[self.rows] for name, values in self.columns.items()}
        scope = {name: values[..., None, :] for name, values in batch.items()}
        scope |= {name: values[:, None] for name, values in columns.items()}
        values = {key: np.asarray(formula(scope)) for key, formula in spec.formulas.items()}
        values |= {key: scope[each.name] for key, each in self.parameters.items()}
        factor, noise = values.get("std_factor", 1.0), values.get("noise")
        std, noise = (
            factor * values.get("std", np.zeros(())),
            None if noise is None else factor * noise,
        )
        discrepancy = None
        if self.sequence:
            size, length = values["discrepancy.std"], values["discrepancy.length"]
            discrepancy = Discrepancy(size, length, self.sequence)
        elif self.autocorrelation and "length" in values and not is_new:
            total, noise = std if noise is None else np.hypot(std, noise), None
            w, length = values["white_fraction"], values["length"]
            std, discrepancy = self.autocorrelation.split_error(total, w, length)
        return ObservationErrorModel(
            spec.error == "multiplicative",
            std,
            noise,
            spec.dof if spec.error == "student_t" else None,
            spec.error == "poisson",
            discrepancy,
            self.sides,
            self.dispersion,
        )

    def select_rows(self, predictions: Matrix) -> Matrix:
        return predictions if len(predictions) == self.rows.size else predictions[self.rows]

    @property
    def tested_indices(self) -> Indices:
        """Those of `rows` that measure a correlation, which censored ones would dilute."""
        is_exact = np.ones(self.rows.size, dtype=bool) if self.sides is None else self.sides == 0
        return np.flatnonzero(is_exact | (is_exact.sum() <= MIN_PAIR_COUNT))

    @property
    def may_autocorrelate(self) -> bool:
        return self.spec.discrepancy is None and self.rows.size > MIN_PAIR_COUNT


def list_referenced_names(observations: Iterable[ObservationSpec]) -> set[str]:
    return {name for each in observations for f in each.formulas.values() for name in f.names}


def build_output_likelihood(
    name: str, spec: ObservationSpec, dataset: Dataset, space: InputSpace
) -> OutputLikelihood:
    """Validate `spec`. A std or a length that it omits becomes one of `parameters`."""
    key, rows = ("observations", name), np.flatnonzero(~np.isnan(dataset.observed[name]))
    y, sides = dataset.observed[name][rows], dataset.sides[name][rows]
    _check_observations(name, spec, dataset)
    columns: dict[str, Vector] = {}
    constants = {}
    for field, formula in spec.formulas.items():
        field_key = (*key, *field.split("."))
        used_columns = dataset.read_std_columns(formula, space.shapes, field_key, rows)
        if field == "discrepancy.length" and used_columns:
            raise SpecError("must be one number, not a column", field_key)
        columns |= used_columns
        if not any(space.get_columns(each) for each in formula.names):
            constants[field] = formula({**space.constants, **used_columns})
            dataset.require_positive(constants[field], field_key, rows)
        _require_positive_prior(formula, space)

    scaled = np.log(np.abs(y)) if spec.error == "multiplicative" and y.all() else y
    spread = float(np.ptp(scaled) or np.abs(scaled).max() or 1)
    low, high = spread * np.array(_CORRELATED_STD_RANGE if spec.discrepancy else _STD_RANGE)
    ranges, sequence = {}, None
    if spec.error != "poisson" and not {"std", "noise"} & spec.formulas.keys():
        ranges["std"] = low, high
    if spec.discrepancy:
        sequence = _build_sequence(spec.discrepancy, dataset, rows, (*key, "discrepancy"))
        if "std" in constants:
            low = _MIN_DISCREPANCY_RATIO * np.nanmin(constants["std"])
        ranges["discrepancy.std"] = low, max(high, low / _MIN_DISCREPANCY_RATIO**2)
        ranges["discrepancy.length"] = sequence.length_range
    parameters = {
        field: ErrorParameter(f"{name}_{field.replace('.', '_')}", *bounds)
        for field, bounds in ranges.items()
        if field not in spec.formulas
    }
    for each in parameters.values():
        if each.name in space.shapes:
            message = f"is the name of an error parameter that `observations.{name}` omits"
            raise SpecError(f"{message}; name it there, or rename it", ("inputs", each.name))
    return OutputLikelihood(
        name, spec, rows, y, sides if sides.any() else None, sequence, columns, parameters
    )


def _check_observations(name: str, spec: ObservationSpec, dataset: Dataset) -> None:
    y, sides, has_noise = dataset.observed[name], dataset.sides[name], "noise" in spec.formulas
    is_convolution = spec.error == "multiplicative" and has_noise
    if is_convolution and spec.discrepancy:
        message = "cannot be combined with both `noise` and a multiplicative error"
        raise SpecError(message, ("observations", name, "discrepancy"))
    if spec.error == "poisson":
        is_invalid = (y < 0) | (y % 1 > 0) | (sides != 0)
        dataset.reject_cells(name, is_invalid, "`error: poisson` needs a count: 0, 1, 2 and so on")
    elif is_convolution:
        message = "a censored value cannot have both `noise` and a multiplicative error"
        dataset.reject_cells(name, sides != 0, message)
    elif spec.error == "multiplicative":
        message = "a multiplicative error cannot give 0; use `error: additive`, or exclude the row"
        dataset.reject_cells(name, y == 0, message)
        message = "a multiplicative error needs a censoring limit above 0"
        dataset.reject_cells(name, (y < 0) & (sides != 0), message)


def _require_positive_prior(formula: Formula, space: InputSpace) -> None:
    for c in space.coordinates:
        if c.name == formula.label and c.marginal and c.marginal.support[0] < 0:
            message = "is a standard deviation or a length, but its prior allows negative values"
            raise SpecError(f"{message}; add `low: 0`", ("inputs", c.input))


def _build_sequence(
    spec: DiscrepancySpec, dataset: Dataset, rows: Indices, key: tuple[str, ...]
) -> RowSequence:
    columns = dataset.create_condition_columns({})
    for field, names in (("along", [spec.along]), ("within", spec.within)):
        for name in (each for each in names if each not in columns):
            message = f"{name!r} is not a column of the data; {suggest_choices(name, columns)}"
            raise SpecError(message, (*key, field))
    table = dataset.table.select_rows(rows)
    groups = group_rows([table.read_column(name) for name in spec.within], rows.size)
    return RowSequence.from_positions(table.read_numbers(spec.along), groups)


def find_autocorrelations(
    likelihoods: Sequence[OutputLikelihood], residuals: Sequence[Vector], layout: RowLayout
) -> list[Autocorrelation | None]:
    """Test the standardised `residuals` of each output that states no `discrepancy`."""
    pairs = zip(likelihoods, residuals, strict=True)
    return [_test_output(*pair, layout) if pair[0].may_autocorrelate else None for pair in pairs]


def _test_output(
    likelihood: OutputLikelihood, residuals: Vector, layout: RowLayout
) -> Autocorrelation | None:
    """The result's sequence is that of `tested_indices`."""
    indices = likelihood.tested_indices
    sequences = layout.build_sequences(likelihood.rows[indices])
    found = find_autocorrelation(residuals[indices], sequences)
    if found or indices.size == residuals.size:
        return found
    found = find_autocorrelation(residuals, layout.build_sequences(likelihood.rows))
    return found and replace(found, sequence=sequences.get(found.along, sequences[layout.label]))


def add_autocorrelation(
    likelihood: OutputLikelihood,
    autocorrelation: Autocorrelation,
    layout: RowLayout,
    *,
    is_std_known: bool,
) -> OutputLikelihood:
    """Return `likelihood` with an estimated part of its error correlated."""
    sequence = layout.build_sequences(likelihood.rows)[autocorrelation.along]
    autocorrelation = replace(autocorrelation, sequence=sequence)
    w, length, factor = autocorrelation.list_parameters(likelihood.name, is_std_known=True)
    added = {"white_fraction": w, "length": length} | (
        {"std_factor": factor} if is_std_known else {}
    )
    parameters = likelihood.parameters | added
    return replace(likelihood, parameters=parameters, autocorrelation=autocorrelation)


def describe_autocorrelation(name: str, autocorrelation: Autocorrelation) -> str:
    along = "the rows of the file" if autocorrelation.along == ROW_LABEL else autocorrelation.along
    return (
        f"The residuals of {name} are autocorrelated along {along} (z = "
        f"{autocorrelation.z_score:.1f}): the model misses a trend or the errors are correlated. "
        "The intervals are widened to match. Improve the model, or state a `discrepancy`; "
        "`discrepancy: false` keeps the errors independent."
    )
