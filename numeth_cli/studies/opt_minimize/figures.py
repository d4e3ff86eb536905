"""The history, the path and the Pareto front of a search."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from numeth_cli.arrays import Matrix
from numeth_cli.results.result import Figure
from numeth_cli.studies.opt_minimize.responses import DeterministicResponses
from numeth_cli.studies.opt_minimize.solution import MinimizeResult
from numeth_cli.studies.opt_minimize.uncertain.sampling import SampledResponses

_GRID_SIZE = 120
_MAX_LINES = 10
_MAX_TAILS = 3
_MAX_LABEL_LENGTH = 24
_MAX_OBJECTIVES = 4
_OPTIMUM_STYLE = {
    "marker": "*",
    "ms": 14,
    "color": "crimson",
    "mec": "white",
    "ls": "",
    "zorder": 5,
}


def build_figures(result: MinimizeResult) -> Iterator[Figure]:
    problem = result.problem
    if result.solution.front is not None:
        size = {2: (7.0, 4.5), 3: (9.0, 3.2)}.get(problem.objective_count, (9.0, 6.0))
        caption = "The star is the compromise: the design nearest the ideal point."
        yield Figure("pareto", "Pareto front", partial(_plot_pareto_front, result), caption, size)
        return
    if result.tails:
        caption = "A limit is met if its curve passes on or below the cross."
        yield Figure(
            "tails", "Tails at this design", partial(_plot_tails, result), caption, (7, 3.6)
        )
    if len(problem.history) < 2:
        return
    yield Figure("history", "Progress of the search", partial(_plot_history, result), size=(7, 3.6))
    objective = result.plan.goals.objectives[0].formula.text
    if problem.domain.dimension == 2 and not problem.domain.is_categorical.any():
        caption = "Shading marks where a constraint fails." * (
            bool(problem.equalities.size) and _can_plot_contours(result)
        )
        yield Figure("path", "Path of the search", partial(_plot_path, result), caption, (7, 5))
    elif not result.solution.is_global and result.plan.variables.space.names != [objective]:
        yield Figure(
            "path", "Path of the variables", partial(_plot_variable_history, result), size=(7, 3.6)
        )


def _plot_tails(result: MinimizeResult, figure: Any) -> None:
    responses, objective_count = result.responses, result.problem.objective_count
    assert isinstance(responses, SampledResponses)
    offsets = np.broadcast_to(responses.offsets, len(result.widths))
    indices = sorted(result.tails, key=lambda k: not result.constraints[k].active)[:_MAX_TAILS]
    panels = figure.subplots(1, len(indices), squeeze=False)[0]
    for axes, k in zip(panels, indices, strict=True):
        tail = result.tails[k]
        smallest = 3 / tail.margin.size if tail.weights is None else tail.max_probability / 30
        probabilities = np.geomspace(min(smallest, tail.max_probability), 0.99, 200)
        margins = np.quantile(
            tail.margin, 1 - probabilities, method="inverted_cdf", weights=tail.weights
        )
        axes.semilogy(margins + offsets[objective_count + k], probabilities)
        axes.plot(0, tail.max_probability, "+", color="crimson", ms=16, mew=1.5)
        margin = responses.goal_statistics.chance_constraints[objective_count + k].margin.text
        axes.set_title(result.constraints[k].name[: 75 // len(indices)], fontsize=9)
        axes.set(xlabel=margin if len(margin) < 28 else "margin", ylabel="exceedance probability")
        axes.locator_params(axis="x", nbins=7 - len(indices))


def _plot_history(result: MinimizeResult, figure: Any) -> None:
    problem, is_global = result.problem, result.solution.is_global
    values = np.array([iterate.values for iterate in problem.history])
    steps = [i.evaluations for i in problem.history] if is_global else range(len(values))
    violations = result.compute_max_violation(values)
    if is_global:
        is_satisfied = problem.compute_violations(values) <= 1e-5 * problem.constraint_scales
        violations[is_satisfied.all(axis=1)] = 0
    panels = figure.subplots(1, 1 + bool((violations > 0).any()), squeeze=False)[0]
    objective = result.extract_objectives(values)[:, 0]
    style = {"marker": "o" if len(values) < 60 else "", "ms": 3}
    panels[0].plot(steps, objective, drawstyle="steps-post" if is_global else "default", **style)
    label = _get_objective_label(result)
    panels[0].set_ylabel(f"best {label} so far" if is_global else label)
    min_positive = objective[objective > 0].min(initial=np.inf)
    if objective.min() >= 0 and objective.max() > 100 * min_positive:
        panels[0].set_yscale("log", nonpositive="mask")
    if len(panels) > 1:
        panels[1].semilogy(steps, np.where(violations > 0, violations, np.nan), "o-", ms=3)
        panels[1].set_ylabel("largest violation")
        panels[1].sharex(panels[0])
    for axes in panels:
        axes.set_xlabel("evaluations" if is_global else "iteration")
        axes.locator_params(axis="x", integer=True, nbins=6)


def _get_objective_label(result: MinimizeResult) -> str:
    name = next((each.name for each in result.plan.goals.objectives), "")
    return name if 0 < len(name) <= _MAX_LABEL_LENGTH else "objective"


def _plot_path(result: MinimizeResult, figure: Any) -> None:
    problem, variables = result.problem, result.plan.variables
    axes = figure.subplots()
    path = np.array([iterate.x for iterate in problem.history])
    if _can_plot_contours(result):
        _plot_contours(result, path, axes)
    if problem.preset.caches_all_points:
        points, values = result.evaluated_points
        x, failed = variables.to_natural(points), np.isnan(values[:, 0])
        if _can_plot_contours(result):
            axes.plot(*x[~failed].T, ".", color="black", label="evaluated")
        else:
            objective = result.extract_objectives(values[~failed])[:, 0]
            scatter = axes.scatter(*x[~failed].T, c=objective, s=18)
            figure.colorbar(scatter, ax=axes, label=_get_objective_label(result))
        if failed.any():
            axes.plot(*x[failed].T, "x", color="crimson", label="failed")
    line, label = ("o", "best so far") if result.solution.is_global else ("o-", "iterates")
    axes.plot(*variables.to_natural(path).T, line, color="darkorange", ms=4, lw=1.2, label=label)
    axes.plot(
        *variables.to_natural(result.x[None]).T, **_OPTIMUM_STYLE, label="result", clip_on=False
    )
    for axis_name, coordinate in zip("xy", variables.space.coordinates, strict=True):
        axes.set(**{f"{axis_name}label": coordinate.name})
        axes.set(**{f"{axis_name}scale": "log"} if coordinate.log else {})
    axes.legend()


def _can_plot_contours(result: MinimizeResult) -> bool:
    is_continuous = not result.problem.domain.is_integer.any()
    return result.plan.formulas is not None and not result.plan.uncertainty and is_continuous


def _plot_contours(result: MinimizeResult, path: Matrix, axes: Any) -> None:
    assert isinstance(result.responses, DeterministicResponses)
    problem, domain = result.problem, result.problem.domain
    margin = 0.25 * np.where(np.ptp(path, axis=0) > 0, np.ptp(path, axis=0), domain.typical_scale)
    low = np.maximum(path.min(axis=0) - margin, domain.low)
    high = np.minimum(path.max(axis=0) + margin, domain.high)
    if result.solution.is_global:
        low = np.minimum(low, domain.sampling_bounds[0])
        high = np.maximum(high, domain.sampling_bounds[1])
    grid = np.stack(np.meshgrid(*np.linspace(low, high, _GRID_SIZE).T), axis=-1).reshape(-1, 2)
    values = np.ma.masked_invalid(result.responses.evaluate_formulas(grid))
    a, b = result.plan.variables.to_natural(grid).T.reshape(2, _GRID_SIZE, _GRID_SIZE)
    surfaces = values.T.reshape(-1, _GRID_SIZE, _GRID_SIZE)
    # Quantile levels, densest near the optimum, are independent of the function's steepness.
    ranks = np.linspace(0, 1, 12)[1:-1] ** 2
    defined = surfaces[0].compressed()
    levels = np.unique(np.quantile(defined, ranks)) if defined.size else defined
    sign = result.plan.goals.objectives[0].sign
    if len(levels) > 1:
        lines = axes.contour(
            a, b, sign * surfaces[0], np.sort(sign * levels), colors="steelblue", linewidths=0.7
        )
        axes.clabel(lines, fmt="%.3g", fontsize=7)
    for surface, is_equality in zip(surfaces[1:], problem.equalities, strict=True):
        if surface.min() < 0 < surface.max():
            axes.contour(a, b, surface, [0], colors="black", linewidths=1)
            if not is_equality:
                axes.contourf(a, b, surface, [0, np.inf], colors="black", alpha=0.12)
    axes.grid(False)


def _plot_variable_history(result: MinimizeResult, figure: Any) -> None:
    problem, variables = result.problem, result.plan.variables
    axes = figure.subplots()
    path = np.array([iterate.x for iterate in problem.history])
    names = variables.space.names
    style = {"marker": "o" if len(path) < 60 else "", "ms": 3}
    if len(names) == 1:
        axes.plot(variables.to_table(path)[names[0]], **style)
        axes.set_ylabel(names[0])
    else:
        ranges = np.ptp(path, axis=0)
        order = np.argsort(-ranges / problem.domain.typical_scale, kind="stable")
        for j in np.sort(order[:_MAX_LINES]):
            axes.plot((path[:, j] - path[-1, j]) / (ranges[j] or 1), label=names[j], **style)
        axes.set_ylabel("distance from the final value,\nrelative to its range")
        figure.legend(loc="outside right upper")
    axes.set_xlabel("iteration")
    axes.locator_params(axis="x", integer=True)


def _plot_pareto_front(result: MinimizeResult, figure: Any) -> None:
    front = result.solution.front
    assert front is not None
    objectives = result.extract_objectives(front.values)
    objective_specs = result.plan.goals.objectives
    pairs = list(combinations(range(min(len(objective_specs), _MAX_OBJECTIVES)), 2))
    panels = figure.subplots(1 + (len(pairs) > 3), min(len(pairs), 3), squeeze=False).ravel()
    labels = [
        f"{g.name[:40]}, {'lower' if g.sign > 0 else 'higher'} is better" for g in objective_specs
    ]
    for axes, (i, j) in zip(panels, pairs, strict=True):
        axes.plot(objectives[:, i], objectives[:, j], "o", ms=4)
        axes.plot(*objectives[front.compromise_index, [i, j]], **_OPTIMUM_STYLE)
        axes.set(xlabel=labels[i], ylabel=labels[j])
