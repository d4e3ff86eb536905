"""One scalar of an emulator, with its scales and its structure selected as the data grow."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.surrogates.accuracy import compute_rms
from numeth_cli.algorithms.surrogates.active_subspace import SubspaceFit, fit_subspace
from numeth_cli.algorithms.surrogates.chaos_trend import (
    ChaosKriging,
    apply_chaos_trend,
    fit_chaos_trend,
)
from numeth_cli.algorithms.surrogates.gp.fitting import FittedGaussianProcess, GpOptions
from numeth_cli.algorithms.surrogates.gp.transforms import IDENTITY, LogTransform, OutputTransform
from numeth_cli.algorithms.surrogates.kriging import Kriging
from numeth_cli.algorithms.surrogates.response_model import ResponseLearner, compute_held_out_errors
from numeth_cli.algorithms.surrogates.scale_selection import select_scales
from numeth_cli.arrays import Matrix, Vector

type LowFidelityRuns = tuple[Matrix, Vector]

_RESELECTION_GROWTH = 1.6  # of the data, between selections


@dataclass(frozen=True)
class Component:
    factors: tuple[Factor, ...]
    selects_scales: bool = True
    selects_structure: bool = True  # a chaos trend or an active subspace
    learner: ResponseLearner | None = None
    low_learner: ResponseLearner | None = None
    chaos: ChaosKriging | None = None
    subspace: SubspaceFit | None = None
    last_selection_size: int = 0
    values: Vector = field(default_factory=lambda: np.zeros(0))  # at the training points
    held_out_errors: Vector = field(default_factory=lambda: np.zeros(0))

    @cached_property
    def model(self) -> Kriging[FittedGaussianProcess]:
        assert self.learner is not None
        model = self.learner.selected_model
        processes: list[FittedGaussianProcess] = [self.chaos] if self.chaos else []
        processes += [self.subspace.process] if self.subspace else []
        models = [Kriging(model.factors, process) for process in processes]
        return min([model, *models], key=lambda each: compute_rms(each.process.held_out.errors))

    def fit(
        self, x: Matrix, y: Vector, low_runs: LowFidelityRuns | None, *, is_final: bool = False
    ) -> Component:
        """Return the component fitted to `y` (n,) at `x`, starting from this one."""
        learner = self.learner or _create_learner(self.factors, IDENTITY)
        transform = learner.transform
        is_due = len(y) >= _RESELECTION_GROWTH * self.last_selection_size
        is_due |= is_final and len(y) > self.last_selection_size
        is_due |= isinstance(transform, LogTransform) and bool((transform.sign * y <= 0).any())
        low_learner = None if low_runs is None else self._fit_low_fidelity(*low_runs)
        subspace = self.subspace if self.selects_structure else None
        if is_due and self.selects_scales:
            # The low-fidelity process shares the features, so its runs select the inputs' scales.
            factors = low_learner.factors if low_learner else self.factors
            scales = select_scales(factors, x, y, allows_log_inputs=low_learner is None)
            if scales != (learner.factors, learner.transform):
                learner, subspace = _create_learner(*scales), None
        if low_learner:
            learner = replace(learner, low_fidelity=low_learner.selected_model.process)
        learner = learner.fit(x, y, force_search=is_final)
        model, chaos = learner.single_fidelity, None
        if self.selects_structure:
            features = model.encode_features(x)
            subspace = fit_subspace(model.process, features, y, subspace, search=is_due)
            chaos = self._fit_chaos(model.process, is_due=is_due)
        fitted = replace(
            self,
            learner=learner,
            low_learner=low_learner,
            chaos=chaos,
            subspace=subspace,
            last_selection_size=len(y) if is_due else self.last_selection_size,
        )
        # Repeated and clustered points are not cross-validated, and keep their plain residuals.
        model = fitted.model
        errors = y - model.mean(x)
        errors[model.process.rows] = compute_held_out_errors(model, y).errors
        return replace(fitted, values=y, held_out_errors=errors)

    def _fit_low_fidelity(self, x: Matrix, y: Vector) -> ResponseLearner:
        if not self.selects_scales:  # a principal component, whose direction changes with each fit
            return (self.low_learner or _create_learner(self.factors, IDENTITY)).fit(x, y)
        return self.low_learner or _create_learner(*select_scales(self.factors, x, y)).fit(x, y)

    def _fit_chaos(self, process: FittedGaussianProcess, *, is_due: bool) -> ChaosKriging | None:
        kept = apply_chaos_trend(process, self.chaos.trend) if self.chaos and not is_due else None
        if kept or not (is_due or self.chaos):
            return kept
        trend = fit_chaos_trend(process)
        return None if trend is None else apply_chaos_trend(process, trend)


def _create_learner(factors: tuple[Factor, ...], transform: OutputTransform) -> ResponseLearner:
    return ResponseLearner(factors, GpOptions(), transform=transform, is_transform_fixed=True)
