"""The sampling and estimation of each sensitivity method."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from numeth_cli.algorithms.probability.estimate import UNDEFINED
from numeth_cli.algorithms.probability.sequences import Sobol, sample_sobol
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.sampling.parallel import open_ordered_map
from numeth_cli.algorithms.sensitivity.given_data import (
    estimate_given_data_indices,
    iter_given_data_pseudo_values,
)
from numeth_cli.algorithms.sensitivity.indices import (
    SensitivityIndices,
    is_constant,
)
from numeth_cli.algorithms.sensitivity.local import (
    estimate_local_sensitivities,
)
from numeth_cli.algorithms.sensitivity.morris import MorrisTrajectories, estimate_morris_measures
from numeth_cli.algorithms.sensitivity.sobol import (
    MAX_SCRAMBLES,
    PickFreezeDesign,
    compute_scramble_shape,
)
from numeth_cli.arrays import (
    Array,
    Batch,
    Matrix,
    Vector,
    concatenate_batches,
)
from numeth_cli.errors import RunError
from numeth_cli.names import strip_index
from numeth_cli.studies.common import index_errors
from numeth_cli.studies.common.curves import count_curve_points, drop_curves, select_curves
from numeth_cli.studies.common.data_source import Experiment, drop_failed_runs, run_experiment
from numeth_cli.studies.common.factors import build_factors
from numeth_cli.studies.common.outputs import flatten_outputs
from numeth_cli.studies.common.reused_runs import read_reused_points
from numeth_cli.studies.mc_sensitivity.curves import CurveIndices, CurveScalars
from numeth_cli.studies.mc_sensitivity.error_estimation import add_local_errors, add_term_errors
from numeth_cli.studies.mc_sensitivity.plan import (
    MIN_PCE_POINTS,
    SensitivityPlan,
    count_points,
    select_outputs,
)
from numeth_cli.studies.mc_sensitivity.shapley import estimate_shapley_indices
from numeth_cli.studies.mc_sensitivity.spec import SensitivitySpec
from numeth_cli.studies.study import Context

_CHUNK_SIZE = 2**14
_MAX_CHUNK_ELEMENTS = 2**19  # of a matrix of points, so that it stays in the cache
_MAX_UNEXPLAINED_VARIANCE = 0.05  # of a polynomial chaos expansion, before a warning
_STENCIL_STEP = 0.05  # in standard deviations, for the gradient of a model's error
_MAX_NOISE_SEARCH_COUNT = 40  # further evaluations, by `local` on an inexpensive model
_MAX_OUTPUT_MAGNITUDE = 1e70  # of an output, whose fourth power enters the errors
# The points of an axis at which indices are given, and the same where each costs a fit.
_NODE_COUNT, _COSTLY_NODE_COUNT = 201, 41
_MAX_CURVE_VALUES, _ASSUMED_CURVE_SIZE = 2**23, 1000  # in a chunk; for an axis not yet known


class SensitivityAnalyser:
    """Runs the plan's method at the first use of `indices`, and keeps its sample size and table."""

    def __init__(
        self,
        spec: SensitivitySpec,
        plan: SensitivityPlan,
        context: Context,
        max_scrambles: int = MAX_SCRAMBLES,
    ) -> None:
        self.spec, self.plan, self.context, self.max_scrambles = spec, plan, context, max_scrambles
        self.evaluator = plan.table.evaluator if plan.table else plan.evaluator
        self.warnings: list[str] = []
        self.groups = list(plan.groups.values())
        self.samples = plan.samples
        self.outputs: Sequence[str] = ()
        self.table: Experiment | None = None
        self.curves: dict[str, CurveIndices] = {}
        self._curve_scalars: list[CurveScalars] = []

    @cached_property
    def indices(self) -> dict[str, SensitivityIndices]:
        methods: dict[str, Callable[[], dict[str, SensitivityIndices]]] = {
            "sobol": self._estimate_sobol_indices,
            "shapley": partial(estimate_shapley_indices, self),
            "morris": self._run_morris_screening,
            "local": self._estimate_local_indices,
            "given_data": self._estimate_given_data_indices,
            "pce": self._estimate_pce_indices,
        }
        indices = methods[self.plan.method]()
        for each in self._curve_scalars:
            self.curves[each.name] = each.combine_indices(indices, self.spec.confidence)
        hidden = {name for each in self._curve_scalars for name in each.column_names}
        overall = {name: curve.overall for name, curve in self.curves.items()}
        return overall | {name: each for name, each in indices.items() if name not in hidden}

    @property
    def space(self) -> InputSpace:
        assert self.plan.space
        return self.plan.space

    @property
    def is_inexpensive(self) -> bool:
        return self.plan.evaluator is not None and self.plan.evaluator.is_inexpensive

    @property
    def has_model_errors(self) -> bool:
        return bool(self.evaluator and self.evaluator.model.error_sources)

    def evaluate_model(self, x: Matrix, record: list[Batch] | None = None) -> Matrix:
        """Return the selected outputs, and append all to `record` if realizations need them."""
        assert self.plan.evaluator
        outputs = self.plan.evaluator(self.space.to_batch(x))
        if record is not None and self.has_model_errors:
            record.append({name: y.copy() for name, y in outputs.items()})
        return self.stack_outputs(outputs)

    def stack_outputs(self, outputs: Batch) -> Matrix:
        if not self.outputs:
            self._select_columns(outputs)
        columns = self.to_columns(outputs)
        return np.array([columns[name] for name in self.outputs], dtype=float)

    def to_columns(self, outputs: Batch) -> dict[str, Vector]:
        """Return the scalar outputs and elements, and the scalars that stand for each curve."""
        assert self.evaluator
        indexed = {strip_index(k) for k in self.spec.response or () if strip_index(k) != k}
        scalars = drop_curves(outputs, self.evaluator.curves)
        columns = flatten_outputs(scalars | {k: y for k, y in outputs.items() if k in indexed})
        for each in self._curve_scalars:
            columns |= each.compute_columns(outputs[each.name])
        return columns

    def _select_columns(self, outputs: Batch) -> None:
        assert self.evaluator
        response, method = self.spec.response, self.plan.method
        curves, columns = select_curves(self.evaluator.curves, response), self.to_columns(outputs)
        scalar_names = [name for name in response or () if name not in curves]
        self.outputs = (
            select_outputs(scalar_names, [*columns]) if scalar_names or not response else []
        )
        for name in [*self.outputs, *curves]:
            size = np.nanmax(abs((outputs if name in curves else columns)[name] * 1.0), initial=0)
            if size and not 1 / _MAX_OUTPUT_MAGNITUDE < size < _MAX_OUTPUT_MAGNITUDE:
                raise RunError(f"{name} reaches {size:.3g}, too extreme to square: rescale it")
        has_shares = method not in ("morris", "local")
        is_costly = has_shares and (
            method != "sobol" or self.has_model_errors or self.space.datasets
        )
        node_count = _COSTLY_NODE_COUNT if is_costly else _NODE_COUNT
        for name, axis in curves.items():
            pilot, rng = outputs[name] if has_shares else None, self.context.create_rng("probes")
            self._curve_scalars.append(CurveScalars.from_pilot(name, axis, node_count, pilot, rng))
            self.outputs = [*self.outputs, *self._curve_scalars[-1].column_names]

    def _estimate_sobol_indices(self) -> dict[str, SensitivityIndices]:
        assert self.plan.evaluator
        d, design = self.space.dimension, PickFreezeDesign(self.groups, self.spec.second_order)
        scrambles, size = compute_scramble_shape(self.samples, self.max_scrambles)
        self.samples, per_point = scrambles * size, design.evaluations_per_point
        sequences = [Sobol(2 * d, self.context.create_rng("scramble", s)) for s in range(scrambles)]
        single_call = not self.is_inexpensive
        width = d + self.space.field_value_count
        max_points = (
            8 * _MAX_CHUNK_ELEMENTS // (width * per_point)
            if single_call
            else _MAX_CHUNK_ELEMENTS // width
        )
        if curve_size := count_curve_points(self.plan.evaluator.curves, _ASSUMED_CURVE_SIZE):
            max_points = min(max_points, _MAX_CURVE_VALUES // (curve_size * per_point))
        chunk = min(_CHUNK_SIZE, 1 << (max(max_points, 1).bit_length() - 1))
        # A chunk is a part of one scramble or, so that no call is tiny, several whole ones.
        block_size = min(chunk, size)

        def generate_matrices(start: int) -> tuple[Matrix, Matrix]:
            starts = range(start, self.samples, block_size)[: chunk // block_size]
            parts = [sequences[i // size].generate_points(i % size, block_size).T for i in starts]
            cube = np.hstack(parts).T
            a, b = map(self.space.from_unit, np.hsplit(cube, 2))
            return a, b

        def evaluate_chunk(a: Matrix, b: Matrix, record: list[Batch] | None = None) -> Array:
            model = partial(self.evaluate_model, record=record)
            y = design.evaluate(model, a, b, single_call=single_call)
            progress.add_completed(len(a) * per_point)
            return y

        def compute_chunk_sums(y: Array) -> Array:
            blocks = np.split(y, y.shape[2] // block_size, axis=2)
            return np.array([design.compute_saltelli_sums(part, centre) for part in blocks])

        threads = self.context.workers if self.plan.evaluator.thread_safe and not single_call else 1
        with self.context.track_progress("Sampling", self.samples * per_point) as progress:
            record: list[Batch] = []
            a, b = generate_matrices(0)
            first = evaluate_chunk(a, b, record)
            centre = _compute_output_medians(first)
            parts = compute_chunk_sums(first)
            sums = np.zeros((scrambles, *parts.shape[1:]))
            sums[: len(parts)] = parts
            starts = range(chunk, self.samples, chunk)
            with open_ordered_map(threads) as apply:
                results = apply(
                    lambda i: compute_chunk_sums(evaluate_chunk(*generate_matrices(i))), starts
                )
                for start, parts in zip(starts, results, strict=True):
                    sums[start // size :][: len(parts)] += parts
        self.warn_of_failures(self.samples - int(sums[:, 0, 0].sum()), self.samples, "base points")
        indices = [
            design.estimate_sobol_indices(sums[:, m], float(shift), self.spec.confidence)
            for m, shift in enumerate(centre)
        ]
        return add_term_errors(
            self,
            indices,
            first.swapaxes(0, 1).reshape(len(centre), -1),
            record,
            np.arange(per_point * len(a)).reshape(per_point, -1).T,
            (a, b),
            lambda terms: design.stack_points(a[terms], b[terms]),
            lambda _terms: design.iter_pseudo_values,
            order="F",
        )

    def _run_morris_screening(self) -> dict[str, SensitivityIndices]:
        rng = self.context.create_rng("trajectories")
        d = self.space.dimension
        trajectories = MorrisTrajectories.draw_trajectories(self.samples, d, self.groups, rng)
        record: list[Batch] = []
        x = self.space.from_unit(trajectories.points)
        outputs = self.evaluate_model(x, record)
        effects = [trajectories.compute_elementary_effects(y) for y in outputs]
        self.warn_of_failures(int(np.isnan(effects[0]).sum()), effects[0].size, "effects")
        point_indices = np.arange(len(x)).reshape(self.samples, -1)
        return add_term_errors(
            self,
            [estimate_morris_measures(e, self.groups, self.spec.confidence) for e in effects],
            outputs,
            record,
            point_indices,
            (x[point_indices[:, 0]], x[point_indices[:, -1]]),
            lambda terms: x[point_indices[terms].ravel()],
            lambda terms: trajectories.select_trajectories(terms).iter_pseudo_values,
        )

    def _estimate_local_indices(self) -> dict[str, SensitivityIndices]:
        space = self.space
        point, stds = np.array([(m.mean, m.std) for m in space.marginals]).T
        for name, value in self.spec.at.items():
            point[space.get_columns(name)] = value
        correlation: Array = np.eye(space.dimension)
        if not space.independent:
            cube = sample_sobol(2**14, space.dimension, np.random.default_rng(0))
            correlation = np.atleast_2d(np.corrcoef(space.from_unit(cube).T))
        low, high = np.array([(c.low, c.high) for c in space.coordinates]).T
        covariance = correlation * np.outer(stds, stds)
        assert self.evaluator
        spare_count = self.evaluator.budget.remaining - count_points(self.spec, self.plan)
        spare_count -= 2 * space.dimension
        gradients = estimate_local_sensitivities(
            self.evaluate_model,
            point,
            covariance,
            low,
            high,
            is_inexpensive=self.is_inexpensive and spare_count >= _MAX_NOISE_SEARCH_COUNT,
            can_retry=spare_count >= 0,
        )
        steps = _STENCIL_STEP * np.vstack([np.zeros_like(stds), -np.diag(stds), np.diag(stds)])
        stencil = np.clip(point + steps, low, high)
        return add_local_errors(self, dict(zip(self.outputs, gradients, strict=True)), stencil)

    def _estimate_given_data_indices(self) -> dict[str, SensitivityIndices]:
        table = self._build_sample_table()
        x, pairs, self.outputs = table.x, self.spec.second_order, list(table.responses)
        options = [f.categorical for f in table.factors], self.groups
        return add_term_errors(
            self,
            [
                estimate_given_data_indices(
                    x, y, *options, self.spec.confidence, second_order=pairs
                )
                for y in table.responses.values()
            ],
            np.array(list(table.responses.values())),
            [table.outputs],
            np.arange(len(x))[:, None],
            [x],
            lambda terms: x[terms],
            lambda terms: partial(
                iter_given_data_pseudo_values, x[terms], *options, second_order=pairs
            ),
        )

    def _estimate_pce_indices(self) -> dict[str, SensitivityIndices]:
        table = self._build_sample_table()
        by_name = {c.name.casefold(): j for j, c in enumerate(self.space.coordinates)}
        columns = [by_name[factor.name.casefold()] for factor in table.factors]
        x = table.x.copy()
        for i, (factor, j) in enumerate(zip(table.factors, columns, strict=True)):
            if (coordinate := self.space.coordinates[j]).labelled:
                x[:, i] = coordinate.encode(factor.decode(x[:, i]))
        deviations = index_errors.sample_run_deviations(
            self.evaluator, self.space, table, self.context, self.to_columns
        )
        return {
            name: self._fit_pce_indices(name, x, y, columns, deviations[name])
            for name, y in table.responses.items()
        }

    def _fit_pce_indices(
        self,
        name: str,
        x: Matrix,
        y: Vector,
        columns: Sequence[int],
        deviations: index_errors.Alternatives,
    ) -> SensitivityIndices:
        from numeth_cli.algorithms.surrogates.pce.fitting import fit_pce
        from numeth_cli.algorithms.surrogates.pce.indices import compute_pce_statistics

        pce = fit_pce(x, y, [self.space.marginals[j] for j in columns])
        statistics = compute_pce_statistics(
            pce, self.spec.confidence, self.groups, second_order=self.spec.second_order
        )
        indices = index_errors.add_expansion_errors(
            statistics.to_indices(),
            pce.expansion,
            PickFreezeDesign(self.groups, self.spec.second_order),
            x,
            deviations,
            self.space,
            columns,
            self.spec.confidence,
            self.context,
        )
        if is_constant(float(np.var(y - y[0])), float(y.mean())):
            undefined = {kind: [UNDEFINED] * len(self.groups) for kind in indices.measures}
            second = dict.fromkeys(statistics.second, UNDEFINED)
            return replace(indices, measures=undefined, second_order=second, is_constant=True)
        is_curve_part = any(name in each.column_names for each in self._curve_scalars)
        if statistics.unexplained > _MAX_UNEXPLAINED_VARIANCE and not is_curve_part:
            self.warnings.append(
                f"The polynomial leaves {statistics.unexplained:.0%} of the variance of {name} "
                "unexplained, and the intervals are that much wider. Use more samples, or sobol."
            )
        return indices

    def _build_sample_table(self) -> Experiment:
        """Return the given rows or a new sample, without failed evaluations."""
        if self.plan.table is not None:
            self.table = run_experiment(self.plan.table, self.context)
            if self.evaluator and self.evaluator.curves.by_name:
                columns = self.stack_outputs(self.table.outputs)
                self.table = replace(
                    self.table, responses=dict(zip(self.outputs, columns, strict=True))
                )
        else:
            x, outputs = self._sample_model()
            y = self.stack_outputs(outputs)
            responses, rows = dict(zip(self.outputs, y, strict=True)), np.arange(1, len(x) + 1)
            runs = Experiment(build_factors(self.space), x, responses, rows, outputs=outputs)
            self.table = drop_failed_runs(runs, self.context)
        self.samples = len(self.table.x)
        return self.table

    def _sample_model(self) -> tuple[Matrix, Batch]:
        """Return points and their outputs. An expansion within a budget adds the reused ones."""
        assert self.evaluator
        space, rng = self.space, self.context.create_rng("samples")
        if self.plan.method != "pce":
            x = space.from_unit(np.maximum(rng.random((self.samples, space.dimension)), 1e-17))
            return x, self.evaluator(space.to_batch(x))
        known: Batch = {}
        known_x: Matrix = np.empty((0, space.dimension))
        if self.spec.max_evaluations is not None:
            known_x, known = read_reused_points(self.evaluator, space, self.context)
        if (count := self.samples + len(known_x)) < MIN_PCE_POINTS:
            raise RunError(
                f"pce needs {MIN_PCE_POINTS} points, and has {count}: raise max_evaluations"
            )
        x = space.from_unit(np.maximum(sample_sobol(count, space.dimension, rng), 1e-17))
        if not known:
            return x, self.evaluator(space.to_batch(x))
        known_rows = {row.tobytes() for row in known_x}
        x = x[[row.tobytes() not in known_rows for row in x]][: self.samples]
        if not len(x):
            return known_x, known
        new = self.evaluator(space.to_batch(x))
        return np.vstack([known_x, x]), concatenate_batches([known, new])

    def warn_of_failures(self, failed_count: int, count: int, unit_name: str) -> None:
        if failed_count:
            self.warnings.append(
                f"{failed_count:,} of {count:,} {unit_name} include a failed evaluation and are "
                "left out, so the results describe only the region where the model works."
            )


def _compute_output_medians(y: Array) -> Vector:
    """Return each output's median over the first points, as a shift against cancellation."""
    known = (row[~np.isnan(row)] for row in y[:2, :, :100].swapaxes(0, 1))
    return np.array([np.median(values) if values.size else 0.0 for values in known])
