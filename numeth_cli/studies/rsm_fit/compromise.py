"""The settings that meet the `goals` best, with their predictions and the overlay plot."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import inf
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.region import Region
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.regression.desirability import (
    Goal,
    compute_overall_desirability,
    compute_search_score,
)
from numeth_cli.algorithms.regression.diagnostics import is_exact_fit
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.errors import SpecError, suggest_choices
from numeth_cli.results import Answer, Figure, Result, Table, format_interval, format_value
from numeth_cli.studies.common.data_source import Experiment
from numeth_cli.studies.rsm_fit.analysis import ResponseAnalysis, decode_settings
from numeth_cli.studies.rsm_fit.figures import rank_factors_by_influence
from numeth_cli.studies.rsm_fit.slices import Slice, select_slice, to_masked_grid
from numeth_cli.studies.rsm_fit.spec import FitSpec, GoalSpec
from numeth_cli.studies.study import Context
from numeth_cli.text_format import join_words


def require_goal_names(spec: FitSpec, runs: Experiment, responses: Sequence[str]) -> None:
    names = [*responses, *(factor.name for factor in runs.factors if not factor.categorical)]
    for name in spec.goals:
        if name not in names:
            message = f"{name!r} is no response or numeric factor; {suggest_choices(name, names)}"
            raise SpecError(message, ("goals", name))


def _build_goal(spec: GoalSpec | str, observed: Vector) -> Goal:
    if isinstance(spec, str):
        low, high = float(np.nanmin(observed)), float(np.nanmax(observed))
        return Goal(low, high, inf, inf) if spec == "maximize" else Goal(-inf, -inf, low, high)
    limits = spec.maximize or spec.minimize or spec.target or spec.within or []
    low, high, weights = limits[0], limits[-1], (spec.exponent, spec.importance)
    if spec.maximize:
        return Goal(low, high, inf, inf, *weights)
    if spec.minimize:
        return Goal(-inf, -inf, low, high, *weights)
    return (
        Goal(low, limits[1], limits[1], high, *weights)
        if spec.target
        else Goal(low, low, high, high, *weights)
    )


class Compromise:
    """The maximum of the overall desirability over `region`."""

    def __init__(
        self, spec: FitSpec, runs: Experiment, region: Region, analyses: Sequence[ResponseAnalysis]
    ) -> None:
        self._runs, self._region, self._analyses, self._confidence = (
            runs,
            region,
            analyses,
            spec.confidence,
        )
        self._polynomials = {a.response: a.fit.polynomial for a in analyses}
        self._columns = {factor.name: j for j, factor in enumerate(runs.factors)}
        observed = {name: runs.x[:, j] for name, j in self._columns.items()} | dict(runs.responses)
        self._goals = {name: _build_goal(goal, observed[name]) for name, goal in spec.goals.items()}
        goals = list(self._goals.values())
        self.x = region.find_maximum(
            lambda x: compute_search_score(goals, self._predict_values(x)), runs.x
        )

    def _predict_values(self, x: Matrix) -> Matrix:
        """Return the value of each goal's response or factor, shaped (goals, n)."""
        columns, polynomials = self._columns, self._polynomials
        return np.array(
            [x[:, columns[n]] if n in columns else polynomials[n].predict(x) for n in self._goals]
        )

    def build_result(self, context: Context) -> Result:
        x, settings = self.x[None], decode_settings(self._runs, self.x)
        pairs = zip(self._goals.values(), self._predict_values(x), strict=True)
        values = np.array([goal.snap_to_limits(y) for goal, y in pairs])
        overall = float(compute_overall_desirability(list(self._goals.values()), values)[0])
        individual = {
            name: float(goal.compute_desirability(y)[0])
            for (name, goal), y in zip(self._goals.items(), values, strict=True)
        }
        predictions = {}
        for a in self._analyses:
            e = a.fit.polynomial.predict_interval(x, self._confidence).get_estimate(0)
            predictions[a.response] = Estimate.from_exact(e.value) if is_exact_fit(a.fit) else e
        is_inside = not any(p.is_extrapolation(x)[0] for p in self._polynomials.values())
        fields = {
            "inputs": settings,
            "desirability": overall,
            "desirabilities": individual,
            "responses": predictions,
            "inside_data": is_inside,
        }
        if not is_inside:
            context.add_warning("The best compromise lies outside the data: confirm it with runs.")
        rows: list[Sequence[object]] = [
            *([name, value, "", individual.get(name, "")] for name, value in settings.items()),
            *(
                [name, e, format_interval(e), individual.get(name, "")]
                for name, e in predictions.items()
            ),
        ]
        columns = "", "value", f"{100 * self._confidence:g}% prediction interval", "desirability"
        return Result(
            {"compromise": fields},
            [self._format_headline(fields, predictions)],
            [Table("Best compromise", columns, rows, "An interval is for one new run.")],
            self._build_figures(),
            answers=[Answer("compromise.desirability", atol=1e-6)],
        )

    def _format_headline(
        self, fields: Mapping[str, Any], predictions: Mapping[str, Estimate]
    ) -> str:
        location = ", ".join(f"{name} = {format_value(v)}" for name, v in fields["inputs"].items())
        if not fields["desirability"]:
            missed = join_words(name for name, d in fields["desirabilities"].items() if not d)
            return f"No setting meets every goal. The nearest, {location}, fails on {missed}."
        text = f"The best compromise is {location}, with desirability {fields['desirability']:.3g}."
        at_risk = [
            name
            for name, goal in self._goals.items()
            if (e := predictions.get(name)) and (e.low < goal.low or e.high > goal.high)
        ]
        return text + f" A run there may still miss the limits of {join_words(at_risk)}." * bool(
            at_risk
        )

    def _build_figures(self) -> list[Figure]:
        rankings = [
            rank_factors_by_influence(a) for a in self._analyses if a.response in self._goals
        ]
        scores = {
            j: sum(1 / (1 + r.index(j)) for r in rankings if j in r) for r in rankings for j in r
        }
        section = select_slice(self._region, sorted(scores, key=lambda j: -scores[j]), self.x)
        if section is None:
            return []
        caption = (
            "Every goal's limits are met in the green area, and the star is the best compromise."
        )
        caption += " The other factors are at the compromise." * (
            len(self.x) > len(section.columns)
        )
        return [
            Figure(
                "overlay",
                "Overlay of the goals",
                partial(self._plot_overlay, section),
                caption,
                (7.5, 4.8),
            )
        ]

    def _plot_overlay(self, section: Slice, figure: Any) -> None:
        axes, (x, is_allowed) = figure.subplots(), section.build_grid()
        values, coordinates = self._predict_values(x), section.locate_points(x)
        goals, best = list(self._goals.values()), section.locate_points(self.x[None])
        margins = np.array([g.compute_margin(y) for g, y in zip(goals, values, strict=True)]).min(
            axis=0
        )
        if len(section.columns) == 1:
            for (name, goal), y in zip(self._goals.items(), values, strict=True):
                axes.plot(coordinates[0], goal.compute_desirability(y), lw=1, label=name)
            overall = np.where(is_allowed, compute_overall_desirability(goals, values), np.nan)
            axes.plot(coordinates[0], overall, color="black", label="overall")
            axes.fill_between(
                coordinates[0],
                1,
                where=is_allowed & (margins >= 0),
                color="green",
                alpha=0.15,
                lw=0,
            )
            axes.set_ylabel("desirability")
            best = np.vstack(
                [best, compute_overall_desirability(goals, self._predict_values(self.x[None]))]
            )
        else:
            z = to_masked_grid(margins, is_allowed)
            grid = coordinates.reshape(2, *z.shape)
            axes.contourf(*grid, z, levels=[-1e13, 0, 1e13], colors=["0.93", "#bfe3bf"])
            for i, ((name, goal), y) in enumerate(zip(self._goals.items(), values, strict=True)):
                surface = to_masked_grid(y, is_allowed)
                for limit, relation, style in ((goal.low, "≥", "-"), (goal.high, "≤", "--")):
                    if surface.min() < limit < surface.max():
                        axes.contour(
                            *grid, surface, levels=[limit], colors=f"C{i}", linestyles=style
                        )
                        axes.plot(
                            [], [], style, color=f"C{i}", label=f"{name} {relation} {limit:g}"
                        )
        axes.plot(
            *best, "*", ms=13, color="crimson", mec="white", clip_on=False, label="compromise"
        )
        section.draw_frame(axes)
        figure.legend(loc="outside right upper")
