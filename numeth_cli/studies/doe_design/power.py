"""The power of a design for each term, and the runs needed for a stated power."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from numeth_cli.algorithms.regression import power
from numeth_cli.algorithms.regression.contrasts import LayoutError, select_layout
from numeth_cli.algorithms.regression.polynomial_basis import PolynomialBasis
from numeth_cli.errors import SpecError, require_memory
from numeth_cli.results import Answer, Result, Table
from numeth_cli.studies.common.data_source import Experiment
from numeth_cli.studies.common.designs import spec as specs
from numeth_cli.studies.common.designs.design import Design
from numeth_cli.studies.common.groups import WHOLE_PLOTS, require_group_limit
from numeth_cli.studies.common.terms import list_terms_up_to_degree
from numeth_cli.studies.doe_design.spec import DesignStudySpec
from numeth_cli.text_format import join_words, pluralize

MAX_UNITS = 5000
"""The most replicates, or D-optimal runs, that are tried."""
_QUADRATIC_DESIGNS = (specs.CentralComposite, specs.BoxBehnken)


def _list_terms(spec: DesignStudySpec, design: Design, runs: Experiment) -> list[power.PowerTerm]:
    """Return the polynomial that the design is for, or else the terms of `doe analyze`."""
    terms = design.points.terms
    if not terms and (design.mixture or isinstance(spec.design, _QUADRATIC_DESIGNS)):
        terms = list_terms_up_to_degree(runs.factors, 2, "power", design.mixture)
    if terms and (design.mixture or spec.interactions is None):
        basis = PolynomialBasis.from_points(runs.factors, terms, runs.x, design.mixture)
        return power.list_polynomial_terms(basis, runs.x)
    try:
        return power.list_layout_terms(
            select_layout(runs.factors, runs.x, runs.blocks, spec.interactions)
        )
    except LayoutError as error:
        raise SpecError(f"cannot be computed, because {error}", "power") from None


def compute_power(spec: DesignStudySpec, design: Design, runs: Experiment) -> Result:
    assert spec.power is not None
    options, terms, plots = (
        spec.power,
        _list_terms(spec, design, runs),
        runs.groupings.get(WHOLE_PLOTS),
    )
    if plots is None and options.whole_plot_std is not None:
        raise SpecError("needs a design with `hard_to_change` factors", "power.whole_plot_std")
    require_group_limit(dict(runs.groupings), "power")
    require_memory(100 * sum(term.columns.size for term in terms), "computing the power", "power")
    plot_std = options.noise_std if options.whole_plot_std is None else options.whole_plot_std
    precisions = power.compute_precisions(
        terms, runs.blocks, plots, (plot_std / options.noise_std) ** 2
    )
    if precisions is None:
        message = "cannot be computed, because the design's terms are aliased"
        raise SpecError(f"{message}: add runs, or state `interactions`", "power")
    # The design grows by replicates, except that a D-optimal one takes any number of runs.
    is_extended = design.points.existing_runs is not None
    is_scalable = isinstance(spec.design, specs.DOptimal) and plots is None and not is_extended
    unit_count = len(runs.x) if is_scalable else 1 if is_extended else spec.design.replicates
    units = np.arange(1, max(MAX_UNITS, unit_count) + 1)
    powers, needed = {}, dict[str, int | None]()
    for name, precision in precisions.items():
        curve = precision.compute_power(
            options.effect / options.noise_std, 1 - spec.confidence, units / unit_count
        )
        sufficient = units[curve >= options.target]
        powers[name] = float(curve[unit_count - 1])
        needed[name] = int(sufficient[0]) * len(runs.x) // unit_count if sufficient.size else None
    run_count = None if None in needed.values() else max(filter(None, needed.values()))
    replicates = None if is_scalable or not run_count else run_count * unit_count // len(runs.x)
    requirement = {
        "power": options.target,
        "runs": run_count,
        "replicates": replicates,
        "by_term": needed,
    }
    rows = [
        (name, f"{p:.1%}".replace("nan%", "no test"), needed[name]) for name, p in powers.items()
    ]
    note = (
        f"For an effect of {options.effect:g} from low to high, and noise of {options.noise_std:g}"
    )
    note += f" within and {plot_std:g} between whole plots." if plots is not None else "."
    return Result(
        {"power": powers, "runs_needed": requirement},
        [_format_headline(powers, requirement)],
        [Table("Power", ("term", "power", f"runs for {options.target:.0%}"), rows, note)],
        answers=[Answer("power")],
    )


def _format_headline(powers: Mapping[str, float], requirement: Mapping[str, Any]) -> str:
    if untested := [name for name, p in powers.items() if np.isnan(p)]:
        text = f"No error term is left to test {join_words(untested, limit=4)}."
    else:
        weakest = min(powers, key=lambda name: round(powers[name], 9))
        text = f"The least power is {powers[weakest]:.0%}, for {weakest}."
    goal, run_count = f"{requirement['power']:.0%} power for every term", requirement["runs"]
    if run_count is None:
        return f"{text} No practical number of runs gives {goal}."
    if replicates := requirement["replicates"]:
        return f"{text} {goal} takes {run_count:,} runs, in {pluralize(replicates, 'replicate')}."
    return f"{text} {goal} takes about {run_count:,} runs."
