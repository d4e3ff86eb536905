"""A calibration spec bound to its data and model: the likelihood of a parameter setting."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from math import inf

import numpy as np

from numeth_cli.algorithms.inference.autocorrelation import Autocorrelation
from numeth_cli.algorithms.probability.bounded import LogUniform, Uniform
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.arrays import Batch, Matrix, Vector
from numeth_cli.errors import SpecError, require_memory
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.studies.common.bayes.spec import CalibrateSpec, ErrorSpec, PosteriorPredictionSpec
from numeth_cli.studies.common.emulation.emulator import Emulator
from numeth_cli.studies.common.emulation.region import Region
from numeth_cli.studies.common.observations.dataset import Dataset, read_dataset
from numeth_cli.studies.common.observations.likelihood import (
    OutputLikelihood,
    build_output_likelihood,
    list_referenced_names,
)
from numeth_cli.studies.common.observations.predictor import Predictor, build_predictor
from numeth_cli.studies.study import Context

MAX_PARAMETERS = 100
_MIN_DIRECT_SETTING_COUNT = 50_000  # With a smaller budget, an emulator replaces the model.
_FORMULA_CHUNK_VALUES = 2**15
_MODEL_CHUNK_VALUES = 2**22
_FILTER_CHUNK_VALUES = 2**19  # The filter of censored, correlated rows has a cost for each call.
_MAX_INEXPENSIVE_OBSERVATIONS = 2000


@dataclass
class CalibrationProblem:
    spec: CalibrateSpec
    space: InputSpace
    dataset: Dataset
    predictor: Predictor
    likelihoods: dict[str, OutputLikelihood]
    emulator: Emulator | None = None  # Once it is trained, `predictor` evaluates it.
    separate_points: Matrix | None = None  # See `DataMatchingGoal.separate_points`.
    failed_evaluation_count: int = field(default=0, init=False)  # Points with a NaN output.

    @property
    def error_columns(self) -> dict[str, Vector]:
        """The columns that the errors' formulas name."""
        return {k: x for each in self.likelihoods.values() for k, x in each.columns.items()}

    @property
    def autocorrelations(self) -> dict[str, Autocorrelation]:
        return {n: x.autocorrelation for n, x in self.likelihoods.items() if x.autocorrelation}

    @property
    def is_inexpensive(self) -> bool:
        return (
            self.predictor.is_inexpensive
            and self.dataset.observation_count <= _MAX_INEXPENSIVE_OBSERVATIONS
        )

    def compute_log_likelihood(self, u: Matrix) -> Vector:
        """Return log likelihoods (n,) at points `u` (n, d) of standard normal space."""
        x = self.space.from_normal(u)
        is_formula = self.predictor.is_expression_model
        value_count = _FORMULA_CHUNK_VALUES if is_formula else _MODEL_CHUNK_VALUES
        size = 8 + value_count // self.dataset.observation_count
        if any(each.sides is not None for each in self.likelihoods.values()):
            size = max(size, _FILTER_CHUNK_VALUES // self.dataset.observation_count)
        chunks = (x[i : i + size] for i in range(0, len(x), size))
        return np.concatenate([self._compute_chunk_log_likelihood(chunk) for chunk in chunks])

    def evaluate(self, u: Matrix) -> tuple[Batch, Batch]:
        """Return the inputs and the unaligned outputs at points `u` of standard normal space."""
        batch = self.space.to_batch(self.space.from_normal(u))
        return batch, self.predictor.evaluate(batch)

    def create_standardizer(self, batch: Batch) -> Callable[[Batch], tuple[Matrix, Vector]]:
        """Return a map from outputs to N(0, 1) residuals (points, rows) and their log Jacobian."""
        pairs = [(each, each.build_error_model(batch)) for each in self.likelihoods.values()]

        def standardize_residuals(outputs: Batch) -> tuple[Matrix, Vector]:
            z = self.predictor.align_outputs(outputs)
            parts = [
                model.standardize_residuals(each.observed, each.select_rows(z[each.name]))
                for each, model in pairs
            ]
            return np.vstack([r for r, _ in parts]).T, np.sum([s for _, s in parts], axis=0)

        return standardize_residuals

    def _compute_chunk_log_likelihood(self, x: Matrix) -> Vector:
        batch = self.space.to_batch(x)
        outputs, total = self.predictor(batch), np.zeros(len(x))
        z = {name: each.select_rows(outputs[name]) for name, each in self.likelihoods.items()}
        for name, each in self.likelihoods.items():
            total += each.build_error_model(batch).compute_log_likelihood(each.observed, z[name])
        if (is_zero := np.isinf(total)).any():
            nan_masks = [np.isnan(each[:, is_zero]).any(axis=0) for each in z.values()]
            self.failed_evaluation_count += int(np.any(nan_masks, axis=0).sum())
        return total


def build_calibration_problem(
    spec: CalibrateSpec, context: Context, predict: PosteriorPredictionSpec
) -> CalibrationProblem:
    """`predict` is the study's block, which in a comparison is not the candidate's."""
    space = build_input_space(spec.inputs, spec.correlation, spec.copulas)
    if not 0 < space.dimension <= MAX_PARAMETERS:
        message = f"has {space.dimension} uncertain values; give 1 to {MAX_PARAMETERS} a prior"
        raise SpecError(message, "inputs")
    if spec.method == "laplace" and not space.continuous:
        raise SpecError("needs continuous priors; use `method: smc`", "method")
    for key, count in (("samples", spec.samples), ("particles", spec.particles)):
        require_memory(2000 * (count or 0) * (1 + space.dimension // 10), f"`{key}` = {count}", key)
    dataset = read_dataset(spec, spec.observations, context)
    likelihoods = {}
    for name, observation in spec.observations.items():
        _require_std(name, observation)
        likelihoods[name] = build_output_likelihood(name, observation, dataset, space)
    referenced_names = list_referenced_names(spec.observations.values())
    referenced_names |= {name for f in spec.predict.probabilities.values() for name in f.names}
    predictor = build_predictor(spec.model, dataset, space.shapes, referenced_names, context)
    space = add_error_parameters(space, likelihoods.values())
    emulator, limit = None, inf if spec.max_evaluations is None else spec.max_evaluations
    if min(limit, predictor.max_setting_count) < _MIN_DIRECT_SETTING_COUNT:
        names = {name for event in predict.probabilities.values() for name in event.names}
        outputs = None if predict.at and not predictor.conditions else {*dataset.observed, *names}
        emulator = Emulator(spec, context, predictor.evaluator, Region.from_space(space), outputs)
    return CalibrationProblem(spec, space, dataset, predictor, likelihoods, emulator)


def add_error_parameters(space: InputSpace, likelihoods: Iterable[OutputLikelihood]) -> InputSpace:
    """Append the likelihoods' own parameters to `space`, with their default priors."""
    parameters = [p for each in likelihoods for p in each.parameters.values()]
    added = InputSpace.from_marginals(
        {
            p.name: (LogUniform if p.is_log else Uniform)(p.low, p.high)
            for p in parameters
            if p.name not in space.shapes
        }
    )
    if not added.dimension:
        return space
    coordinates, shapes = space.coordinates + added.coordinates, {**space.shapes, **added.shapes}
    return replace(space, coordinates=coordinates, shapes=shapes)


def _require_std(name: str, spec: ErrorSpec) -> None:
    has_noise = spec.noise is not None and spec.error == "additive"
    if spec.std is None and not (has_noise or spec.error == "poisson"):
        raise SpecError(
            "needs the error's `std`: a number, or the name of an input with a prior, such as "
            "sigma: {low: 0.001, high: 10, scale: log}",
            ("observations", name),
        )
