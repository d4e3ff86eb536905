"""Each response's terms and transform, their estimability, and its fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numeth_cli.algorithms.regression import model_selection
from numeth_cli.algorithms.regression.diagnostics import is_exact_fit
from numeth_cli.algorithms.regression.least_squares import (
    AliasedColumnsError,
    build_block_contrasts,
    build_indicators,
    compute_row_space,
    make_column_function,
    solve_least_squares,
    subtract_mean,
)
from numeth_cli.algorithms.regression.mixed_model import MixedModel
from numeth_cli.algorithms.regression.polynomial_basis import PolynomialBasis
from numeth_cli.algorithms.regression.polynomial_fit import (
    PolynomialFit,
    fit_polynomials,
    refit_with_random_effects,
)
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.errors import SpecError, require_memory
from numeth_cli.studies.common.data_source import Experiment
from numeth_cli.studies.common.terms import list_terms_up_to_degree, parse_terms
from numeth_cli.studies.common.transforms import (
    TransformedResponse,
    get_response_option,
    transform_response,
)
from numeth_cli.studies.rsm_fit.spec import DEFAULT_DEGREE, FitSpec
from numeth_cli.studies.study import Context
from numeth_cli.text_format import join_words

type _ChosenModel = tuple[Experiment, TransformedResponse, model_selection.ModelSelection | None]


@dataclass(frozen=True)
class ResponseFit:
    runs: Experiment
    """The rows that have this response."""
    response: TransformedResponse
    fit: PolynomialFit
    selection: model_selection.ModelSelection | None


def _get_degree(spec: FitSpec, name: str | None) -> int | str | None:
    """Return the response's degree, or None if its terms are listed."""
    has_terms = get_response_option(spec.terms, name, None) is not None
    return None if has_terms else get_response_option(spec.degree, name, DEFAULT_DEGREE)


def plan_basis(spec: FitSpec, name: str | None, runs: Experiment) -> PolynomialBasis:
    """Return the basis of the response `name`, which is linear under `degree: auto`.

    Raises SpecError if `runs` cannot estimate it. None stands for a response without own options.
    """
    for factor, column in zip(runs.factors, runs.x.T, strict=True):
        if not np.ptp(column):
            message = f"{factor.name} is the same in every row, so it is aliased with the constant"
            raise SpecError(f"{message}: remove it", "factors" if spec.data else "design")
    basis = PolynomialBasis.from_points(runs.factors, (), runs.x, runs.mixture)

    def build_basis(degree: int | str) -> PolynomialBasis:
        terms = list_terms_up_to_degree(runs.factors, degree, "degree", runs.mixture)
        # A simplex design crosses its blends with two levels of each process factor.
        return basis.with_terms(
            model_selection.drop_excess_powers(basis, terms, runs.x) if runs.mixture else terms
        )

    if (degree := _get_degree(spec, name)) is None:
        key = f"terms.{name}" if isinstance(spec.terms, dict) else "terms"
        texts = get_response_option(spec.terms, name, None)
        basis = basis.with_terms(parse_terms(texts, runs.factors, key, runs.mixture))
    else:
        key, basis = "degree", build_basis(1 if degree == "auto" else degree)
    if spec.select:
        if len(runs.x) < 4:
            raise SpecError("needs four rows or more to cross-validate: remove it", "select")
        term_count = model_selection.MAX_AUTO_TERMS if degree == "auto" else len(basis.terms)
        require_memory(8 * 3 * len(runs.x) * term_count, "selecting terms", "select")
        return basis
    if runs.mixture and degree == 3 and _find_aliases(basis, runs):
        basis = build_basis("special_cubic")
    if aliases := _find_aliases(basis, runs):
        subject = f"for {name}, " * (name is not None and len(spec.response or ()) > 1)
        raise SpecError(subject + _format_aliasing_message(aliases, basis, runs), key)
    _require_error_strata(basis, runs, key)
    return basis


def build_fixed_columns(basis: PolynomialBasis, runs: Experiment) -> Matrix:
    return np.vstack(
        [build_block_contrasts(runs.blocks, len(runs.x)), basis.evaluate_columns(runs.x)]
    )


def build_all_columns(basis: PolynomialBasis, runs: Experiment) -> Matrix:
    """Return the fixed columns and an indicator for each whole plot."""
    return np.vstack(
        [build_fixed_columns(basis, runs), *map(build_indicators, runs.groupings.values())]
    )


def _require_error_strata(basis: PolynomialBasis, runs: Experiment, key: str) -> None:
    if not runs.groupings:
        return
    model = MixedModel(build_fixed_columns(basis, runs), list(runs.groupings.values()))
    if len(model.null_space):
        stratum, remedy = ("between", "whole plots") if model.residual_dof else ("within", "runs")
        raise SpecError(
            f"the terms leave no degree of freedom for the error {stratum} whole plots: fit fewer "
            f"`terms`, or add {remedy}",
            key,
        )


def _find_aliases(basis: PolynomialBasis, runs: Experiment) -> dict[int, list[int]]:
    contrasts = build_block_contrasts(runs.blocks, len(runs.x))
    # Full rank on the first rows implies full rank on all.
    for row_count in sorted({min(3 * len(basis.terms), len(runs.x)), len(runs.x)}):
        columns = make_column_function(basis, runs.x[:row_count], contrasts[:, :row_count])
        try:
            solve_least_squares(columns, np.zeros((row_count, 1)))
            return {}
        except AliasedColumnsError as error:
            aliases = error.aliases
    return aliases


def _format_aliasing_message(
    aliases: dict[int, list[int]], basis: PolynomialBasis, runs: Experiment
) -> str:
    names = ["blocks"] * len(build_block_contrasts(runs.blocks, len(runs.x)))
    names += ["the constant", *basis.names[1:]]
    clauses = []
    for term, indices in aliases.items():
        others = dict.fromkeys(names[j] for j in indices)
        text = join_words(others) if 0 < len(others) <= 3 else "the other terms"
        clauses.append(f"{names[term]} is aliased with {text}")
    return (
        f"with {len(runs.x)} rows for {len(names)} terms, {join_words(clauses, limit=10)}: add "
        "runs at other settings, lower `degree`, list the `terms` to keep, or set `select: true`"
    )


def plan_bases(spec: FitSpec, runs: Experiment, names: Sequence[str]) -> Iterator[PolynomialBasis]:
    """Yield each response's basis. Those with the default options and all rows share one object."""
    shared: PolynomialBasis | None = None
    for name in names:
        own_runs = runs.select_response(name) if name in runs.responses else runs
        has_options = any(isinstance(o, dict) and name in o for o in (spec.terms, spec.degree))
        if has_options or len(own_runs.x) < len(runs.x):
            yield plan_basis(spec, name, own_runs)
        else:
            yield (shared := shared or plan_basis(spec, None, runs))


def fit_responses(spec: FitSpec, runs: Experiment, context: Context) -> list[ResponseFit]:
    """Responses with one basis share a factorisation."""
    batches: dict[int, tuple[PolynomialBasis, list[_ChosenModel]]] = {}
    for name, planned in zip(
        runs.responses, plan_bases(spec, runs, list(runs.responses)), strict=True
    ):
        own_runs = runs.select_response(name)
        response, selection = _choose_model(spec, name, planned, own_runs, context)
        basis = planned.with_terms(selection.terms) if selection else planned
        batches.setdefault(id(basis), (basis, []))[1].append((own_runs, response, selection))
    results = {}
    for basis, members in batches.values():
        x, blocks = members[0][0].x, members[0][0].blocks
        y = np.column_stack([response.values for _, response, _ in members])
        for (own_runs, response, selection), fit in zip(
            members, fit_polynomials(basis, x, y, blocks), strict=True
        ):
            if own_runs.groupings and not is_exact_fit(fit):
                _require_error_strata(basis, own_runs, "select" if spec.select else "degree")
                groupings = list(own_runs.groupings.values())
                fit = refit_with_random_effects(fit, x, response.values, blocks, groupings)
            fit = replace(fit, polynomial=replace(fit.polynomial, transform=response.transform))
            results[response.name] = ResponseFit(own_runs, response, fit, selection)
    return [results[name] for name in runs.responses]


def _estimate_whitening(
    basis: PolynomialBasis, runs: Experiment, y: Vector
) -> model_selection.Whitening | None:
    """Return a split plot's whitening, without which whole-plot errors would hide subplot terms.

    The variances are those of the largest model that leaves an error in every stratum.
    """
    if not runs.groupings:
        return None
    models = [model_selection.list_estimable_terms(basis, degree, runs.x) for degree in (2, 1)]
    for terms in [*sorted([basis.terms, *models], key=len, reverse=True), basis.terms[:1]]:
        columns = compute_row_space(build_fixed_columns(basis.with_terms(terms), runs))
        model = MixedModel(columns, list(runs.groupings.values()))
        if not len(model.null_space):
            centered = subtract_mean(y)
            residuals = centered - columns @ centered @ columns
            if np.abs(residuals).max() <= model_selection.ROUND_OFF_TOLERANCE * np.abs(y).max():
                return None
            return model.create_whitening(model.fit(centered).components.values)
    return None


def _choose_model(
    spec: FitSpec, name: str, basis: PolynomialBasis, runs: Experiment, context: Context
) -> tuple[TransformedResponse, model_selection.ModelSelection | None]:
    choice, is_auto = (
        get_response_option(spec.transform, name, "none"),
        _get_degree(spec, name) == "auto",
    )

    def apply_transform(choice: str | float, model: PolynomialBasis) -> TransformedResponse:
        y = runs.responses[name]
        return transform_response(
            choice, name, y, runs.rows, lambda: build_all_columns(model, runs), spec.confidence
        )

    def select_terms(response: TransformedResponse) -> model_selection.ModelSelection:
        candidates, contrasts = basis, build_block_contrasts(runs.blocks, len(runs.x))
        y, whiten = response.values, _estimate_whitening(basis, runs, response.values)
        if is_auto:
            selection = model_selection.select_degree(basis, runs.x, y, contrasts, whiten)
            if not spec.select:
                return selection
            candidates = basis.with_terms(
                model_selection.list_candidate_terms(basis, selection, runs.x)
            )
        rng = context.create_rng("folds")
        return model_selection.select_terms_forward(candidates, runs.x, y, contrasts, whiten, rng)

    if not (is_auto or spec.select):
        return apply_transform(choice, basis), None
    # The power and the terms depend on each other, so the search starts on the log scale.
    response = apply_transform("log" if choice == "box_cox" else choice, basis)
    if choice == "box_cox":
        response = apply_transform(choice, basis.with_terms(select_terms(response).terms))
    return response, select_terms(response)
