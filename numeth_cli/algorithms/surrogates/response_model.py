"""The fit of one response, with selection of the log transform and of a low-fidelity model."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.surrogates.accuracy import compute_rms
from numeth_cli.algorithms.surrogates.gp.fitting import (
    FittedGaussianProcess,
    GpOptions,
    fit_gaussian_process,
)
from numeth_cli.algorithms.surrogates.gp.known_noise import refit_with_known_noise
from numeth_cli.algorithms.surrogates.gp.newton import HyperparameterOptimum
from numeth_cli.algorithms.surrogates.gp.orbits import (
    find_first_duplicates,
    find_unique_rows,
    to_canonical,
)
from numeth_cli.algorithms.surrogates.gp.process import GaussianProcess
from numeth_cli.algorithms.surrogates.gp.selection import select_subset
from numeth_cli.algorithms.surrogates.gp.transforms import IDENTITY, LogTransform, OutputTransform
from numeth_cli.algorithms.surrogates.gp.validation import HeldOutErrors, compute_leave_one_out
from numeth_cli.algorithms.surrogates.kriging import (
    Kriging,
    append_low_fidelity_feature,
    encode_features,
    expand_symmetry_group,
    propagate_low_fidelity_change,
)
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.errors import RunError

_MIN_LOG_BAYES_FACTOR = 3.0  # in favour of the multi-fidelity process
_PILOT_POINT_COUNT = 120  # for the fits that select the transform, or 10 per feature
_MIN_LOG_RANGE = 0.2  # relative to min |y|; the logarithm is nearly linear on a narrower range
_MAX_LOG_RMSE_RATIO = 1.5  # the evidence rewards small relative errors, which may cost RMSE
# The transform is selected again when the data have grown by this factor.
_RESELECTION_GROWTH, _OPTIMIZATION_RESELECTION_GROWTH = 1.9, 1.3


@dataclass(frozen=True)
class ResponseLearner:
    """Warm-started fits of one response to growing data.

    The multi-fidelity process is selected only while the data clearly favour it.
    """

    factors: tuple[Factor, ...]
    options: GpOptions  # its symmetry permutes the factors
    log_output: bool | None = None  # None selects by the evidence
    objective_sign: int = 0  # 1 to minimise, -1 to maximise, 0 for global accuracy
    low_fidelity: GaussianProcess | None = None
    single_fidelity_process: FittedGaussianProcess | None = None
    multi_fidelity_process: FittedGaussianProcess | None = None
    transform: OutputTransform = IDENTITY
    last_selection_size: int = 0  # the number of points when the transform was last selected
    is_transform_fixed: bool = False

    def fit(self, x: Matrix, y: Vector, *, force_search: bool = False) -> ResponseLearner:
        """Return a learner fitted to `x` (n, factors) and `y` (n,), both in natural units."""
        symmetry = self.options.symmetry
        options = replace(self.options, symmetry=expand_symmetry_group(self.factors, symmetry))
        points = encode_features(self.factors, x)
        transform, pilot = self._resolve_transform(points, y, options)
        single, multi = self.single_fidelity_process, self.multi_fidelity_process
        if transform != self.transform:
            single = multi = None
        fit = partial(fit_gaussian_process, transform=transform, search=force_search or None)
        single = fit(points, y, replace(options, pilot=pilot), single)
        if self.low_fidelity is not None:
            group = expand_symmetry_group(self.factors, symmetry, extra_column_count=1)
            points = append_low_fidelity_feature(points, self.low_fidelity)
            multi = fit(points, y, replace(options, auxiliary=True, symmetry=group), multi)
            multi = _correct_multi_fidelity_errors(multi, self.low_fidelity, points)
        return replace(
            self,
            single_fidelity_process=single,
            multi_fidelity_process=multi,
            transform=transform,
            last_selection_size=self.last_selection_size if pilot is None else len(y),
        )

    def fit_with_noise(self, x: Matrix, y: Vector, noise_stds: Vector) -> ResponseLearner:
        """Like `fit`, for rows of known noise. The log transform applies only if it is required."""
        learner = replace(self, log_output=bool(self.log_output)).fit(x, y)
        points = encode_features(self.factors, x)
        process = refit_with_known_noise(learner.single_fidelity.process, points, y, noise_stds)
        return replace(learner, single_fidelity_process=process)

    @property
    def single_fidelity(self) -> Kriging[FittedGaussianProcess]:
        assert self.single_fidelity_process is not None
        return Kriging(self.factors, self.single_fidelity_process)

    @cached_property
    def selected_model(self) -> Kriging[FittedGaussianProcess]:
        if self.multi_fidelity_process is not None:
            model = Kriging(self.factors, self.multi_fidelity_process, self.low_fidelity)
            if _is_multi_fidelity_better(model, self.single_fidelity.process):
                return model
        return self.single_fidelity

    def _resolve_transform(
        self, points: Matrix, y: Vector, options: GpOptions
    ) -> tuple[OutputTransform, HyperparameterOptimum | None]:
        """Return the transform, and the optimum of the pilot fit if one selected it."""
        if self.is_transform_fixed:
            return self.transform, None
        sign = int(y.min() > 0) - int(y.max() < 0)
        if self.log_output and not sign:
            raise RunError(
                f"a response from {y.min():g} to {y.max():g} has no logarithm: "
                "remove `log_output: true`"
            )
        if self.log_output is not None:
            return LogTransform(sign) if self.log_output else IDENTITY, None
        # The logarithm would flatten an optimum that lies at the end far from zero.
        if not sign or np.ptp(y) < _MIN_LOG_RANGE * np.abs(y).min() or self.objective_sign == -sign:
            return IDENTITY, None
        pilot_size = max(_PILOT_POINT_COUNT, 10 * points.shape[1])
        growth = _OPTIMIZATION_RESELECTION_GROWTH if self.objective_sign else _RESELECTION_GROWTH
        if min(len(y), pilot_size) < growth * self.last_selection_size:
            return self.transform, None
        pilot = self._fit_pilot(*select_subset(points, y, pilot_size), sign, options)
        return pilot.transform, pilot.optimum

    def _fit_pilot(
        self, x: Matrix, y: Vector, sign: int, options: GpOptions
    ) -> FittedGaussianProcess:
        """Return the better of two quick fits, with the identity and with the log transform."""
        options = replace(options, family="squared_exponential", warping=False, anova=False)
        options = replace(options, quick=True)
        rows = find_unique_rows(to_canonical(x, options.symmetry))
        x, y = x[rows], y[rows]
        identity_fit = fit_gaussian_process(x, y, options)
        log_fit = fit_gaussian_process(x, y, options, transform=LogTransform(sign))
        if log_fit.optimum is None or log_fit.output_score >= identity_fit.output_score:
            return identity_fit
        rmse = compute_rms(compute_held_out_errors(Kriging((), log_fit), y).errors)
        max_rmse = _MAX_LOG_RMSE_RATIO * compute_rms(identity_fit.held_out.errors)
        return log_fit if self.objective_sign or rmse < max_rmse else identity_fit


def compute_held_out_errors(model: Kriging[FittedGaussianProcess], y: Vector) -> HeldOutErrors:
    """Return leave-one-out errors in the response's units, at `model.process.rows` of `y`."""
    return model.to_response_units(model.process.held_out, y[model.process.rows])


def _correct_multi_fidelity_errors(
    multi_fidelity: FittedGaussianProcess, low_fidelity: GaussianProcess, points: Matrix
) -> FittedGaussianProcess:
    """Also hold out the low-fidelity run at shared points, since a new point has neither run."""
    points = points[multi_fidelity.rows]
    stacked = np.vstack(
        [low_fidelity.x, to_canonical(points[:, :-1], low_fidelity.kernel.symmetry)]
    )
    match_indices = find_first_duplicates(stacked)[len(low_fidelity.x) :]
    is_shared = match_indices < len(low_fidelity.x)
    if not is_shared.any():
        return multi_fidelity
    loo_errors = low_fidelity.scale * compute_leave_one_out(low_fidelity.fit).errors
    change = np.zeros(len(points))
    change[is_shared] = -loo_errors[match_indices[is_shared]]
    effect = propagate_low_fidelity_change(multi_fidelity, low_fidelity, points, change)
    errors, stds = multi_fidelity.held_out.errors, multi_fidelity.held_out.stds
    held_out = HeldOutErrors(errors - effect, np.hypot(stds, compute_rms(effect)))
    return replace(multi_fidelity, held_out=held_out)


def _is_multi_fidelity_better(
    model: Kriging[FittedGaussianProcess], single: FittedGaussianProcess
) -> bool:
    """Require a better evidence, RMSE, median error and predictive σ; each alone can mislead."""
    multi, low = model.process, model.low_fidelity
    if low is None or not multi.score + _MIN_LOG_BAYES_FACTOR < single.score:
        return False
    _, i, j = np.intersect1d(multi.rows, single.rows, return_indices=True)
    errors, single_errors = np.abs(multi.held_out.errors[i]), np.abs(single.held_out.errors[j])
    probes, _ = select_subset(low.x, low.y, _PILOT_POINT_COUNT)
    _, stds = model.predict_latent(append_low_fidelity_feature(probes, low), noisy=True)
    return bool(
        compute_rms(errors) < compute_rms(single_errors)
        and np.median(errors) < np.median(single_errors)
        and compute_rms(stds) < np.hypot(compute_rms(single.predict(probes)[1]), single.noise_std)
    )
