"""Polynomial chaos as a surrogate: the distributions it assumes, and the statistics it gives."""

from collections.abc import Callable, Sequence
from functools import partial
from math import hypot
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.probability.bounded import Uniform
from numeth_cli.algorithms.probability.discrete import Discrete
from numeth_cli.algorithms.probability.distribution import Distribution
from numeth_cli.algorithms.probability.estimators import variance_to_std
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.sensitivity.sobol import PickFreezeDesign
from numeth_cli.algorithms.surrogates.accuracy import Emulator, PredictionAccuracy
from numeth_cli.algorithms.surrogates.between_level_variance import (
    BetweenLevelEmulator,
    estimate_between_level_errors,
)
from numeth_cli.algorithms.surrogates.curve_surrogate import ModeFitter
from numeth_cli.algorithms.surrogates.pce.fitting import fit_pce, fit_unvalidated_pce
from numeth_cli.algorithms.surrogates.pce.indices import compute_pce_statistics
from numeth_cli.algorithms.surrogates.training_region import TrainingRegion
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.studies.common.data_source import Experiment, ExperimentPlan
from numeth_cli.studies.common.factors import build_factors
from numeth_cli.studies.common.index_errors import add_expansion_errors, sample_run_deviations
from numeth_cli.studies.common.surrogates.fitted import FittedResponse, build_fitted_response
from numeth_cli.studies.study import Context

MAX_POINT_COUNT = 100_000
_MAX_SECOND_ORDER_FACTORS = 30


def fit_pce_surrogates(
    runs: Experiment,
    test: Experiment | None,
    plan: ExperimentPlan,
    confidence: float,
    context: Context,
) -> dict[str, FittedResponse]:
    space = plan.space
    declared_marginals = _get_declared_marginals(runs.factors, space)
    marginals = _list_marginals(runs.factors, space)
    names = [factor.name for factor in runs.factors]
    is_independent = space is None or space.independent
    if assumed_uniform := [name for name in names if name not in declared_marginals]:
        is_independent &= not TrainingRegion.from_points(runs.factors, runs.x).normals.size
    if not is_independent:
        context.add_warning(
            "The factors depend on each other, so the expansion's coefficients give no moments or "
            "indices. `mc run` on this surrogate gives the moments."
        )
    elif assumed_uniform:
        context.add_warning(
            f"Moments and indices take {', '.join(assumed_uniform)} as independent and uniform "
            "over the data. State other distributions under `inputs`."
        )

    fit_predictor = partial(_refit_expansion, marginals)
    evaluator = plan.evaluator if is_independent else None
    deviations = sample_run_deviations(evaluator, space, runs, context)
    sampled_space, columns = (
        InputSpace.from_marginals(dict(zip(names, marginals, strict=True))),
        list(range(len(names))),
    )
    if space is not None and not assumed_uniform:  # which knows the inputs' tables
        by_name = {name.casefold(): j for j, name in enumerate(space.names)}
        sampled_space, columns = space, [by_name[name.casefold()] for name in names]
    fitted = {}
    for name, y in runs.responses.items():
        pce_fit = fit_pce(runs.x, y, marginals)
        expansion = pce_fit.expansion
        held_out = PredictionAccuracy.from_cross_validation(y, pce_fit.held_out)
        level_errors = estimate_between_level_errors(
            runs.factors, runs.x, y, fit_predictor, held_out.rmse
        )
        details: dict[str, Any] = {
            "terms": len(expansion.powers),
            "degree": int(expansion.powers.sum(axis=1).max()),
        }
        if is_independent:
            with_pairs = len(names) <= _MAX_SECOND_ORDER_FACTORS
            bias = hypot(*(level_error.midpoint_std for level_error in level_errors))
            statistics = compute_pce_statistics(
                pce_fit, confidence, second_order=with_pairs, bias=bias
            )
            design = PickFreezeDesign([[j] for j in range(len(names))], with_pairs)
            indices = add_expansion_errors(
                statistics.to_indices(),
                expansion,
                design,
                runs.x,
                deviations[name],
                sampled_space,
                columns,
                confidence,
                context,
            )
            details |= {key: indices.summary[key] for key in ("mean", "variance")}
            details["std"] = variance_to_std(details["variance"])
            if np.ptp(y):
                for kind, estimates in indices.measures.items():
                    details[kind] = dict(zip(names, estimates, strict=True))
                pairs = indices.second_order.items()
                details["second"] = {f"{names[i]}*{names[j]}": index for (i, j), index in pairs}
        fitted[name] = build_fitted_response(
            expansion, held_out, level_errors, name, runs, test, details
        )
    return fitted


def create_mode_fitter(runs: Experiment, space: InputSpace | None) -> ModeFitter:
    marginals = _list_marginals(runs.factors, space)

    def fit_mode(y: Vector) -> tuple[Emulator, PredictionAccuracy]:
        fit, fit_predictor = fit_pce(runs.x, y, marginals), partial(_refit_expansion, marginals)
        held_out = PredictionAccuracy.from_cross_validation(y, fit.held_out)
        errors = estimate_between_level_errors(
            runs.factors, runs.x, y, fit_predictor, held_out.rmse
        )
        return BetweenLevelEmulator(fit.expansion, errors) if errors else fit.expansion, held_out

    return fit_mode


def _refit_expansion(
    marginals: Sequence[Distribution], x: Matrix, y: Vector
) -> Callable[[Matrix], Vector]:
    return fit_unvalidated_pce(x, y, marginals).mean


def _list_marginals(factors: Sequence[Factor], space: InputSpace | None) -> list[Distribution]:
    declared = _get_declared_marginals(factors, space)
    return [declared.get(factor.name) or _create_uniform_marginal(factor) for factor in factors]


def _get_declared_marginals(
    factors: Sequence[Factor], space: InputSpace | None
) -> dict[str, Distribution]:
    """Return the inputs' distributions, except for factors with levels missing from the data."""
    if space is None:
        return {}
    inputs = {
        (factor.name.casefold(), factor.levels): marginal
        for factor, marginal in zip(build_factors(space), space.marginals, strict=True)
    }
    keys = {factor.name: (factor.name.casefold(), factor.levels) for factor in factors}
    return {name: inputs[key] for name, key in keys.items() if key in inputs}


def _create_uniform_marginal(factor: Factor) -> Distribution:
    if factor.levels or factor.low == factor.high:
        values = factor.list_settings(1)
        return Discrete(values, np.full(len(values), 1 / len(values)))
    return Uniform(factor.low, factor.high)
