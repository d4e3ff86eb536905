"""The headline, tables and warnings of a design."""

from collections.abc import Iterator
from typing import Any

from numeth_cli.names import strip_index
from numeth_cli.results import Table
from numeth_cli.studies.common.designs import spec as specs
from numeth_cli.studies.common.designs.design import Design
from numeth_cli.text_format import join_words, pluralize

# Warning thresholds by the number of `*` in a term: single factors, two-factor interactions.
_MAX_CONFOUNDED_FRACTIONS = {0: 0.2, 1: 0.5}
MAX_DISPLAYED_RUNS = 40
PROPERTY_LABELS = {
    "resolution": "resolution",
    "strength": "strength",
    "alpha": "axial distance",
    "rotatable": "rotatable",
    "main_effects_clear": "main effects clear of second-order terms",
    "terms": "terms of the model",
    "d_efficiency": "D-efficiency",
    "criterion": "optimised for",
    "min_distance": "minimum distance between runs",
    "discrepancy": "discrepancy",
    "max_correlation": "largest correlation of two inputs",
    "max_squared_term_correlation": "largest correlation of two squared terms",
}


def format_headline(values: dict[str, Any]) -> str:
    runs, factors = pluralize(values["runs"], "run"), pluralize(len(values["factors"]), "factor")
    text = f"design.csv holds {runs} of {factors} by {values['method']}"
    if "earlier_runs" in values:
        text += f", the first {values['earlier_runs']} of them made already"
    if values.get("resolution"):
        text += f", at resolution {values['resolution']}"
    if "blocks" in values:
        text += f", in {len(values['blocks']['sizes'])} blocks"
    if "whole_plots" in values:
        text += f", in {len(values['whole_plots']['sizes'])} whole plots"
    return f"{text}."


def iter_tables(values: dict[str, Any], columns: dict[str, Any]) -> Iterator[Table]:
    is_space_filling = values["method"] in ("lhs", "sobol", "halton", "random")
    hidden_keys = () if is_space_filling else ("min_distance", "discrepancy")
    rows = [
        (label, values[key])
        for key, label in PROPERTY_LABELS.items()
        if values.get(key) is not None and key not in hidden_keys
    ]
    if generators := values.get("generators"):
        rows.append(("generators", ", ".join(f"{a} = {b}" for a, b in generators.items())))
    if "blocks" in values:
        confounded = sorted(values["blocks"]["confounded"].items(), key=lambda item: -item[1])
        text = join_words((f"{name} ({fraction:.1%})" for name, fraction in confounded), limit=8)
        rows.append(("confounded with blocks", text or "nothing up to second order"))
    yield Table("Design", (), rows)
    order = 2 if (values.get("resolution") or 0) < 5 else values["alias_order"]
    chains = [
        (name, alias_text)
        for name, aliases in values.get("aliases", {}).items()
        if (alias_text := " = ".join(alias for alias in aliases if alias.count("*") < order))
    ]
    if chains:
        caption = f"Interactions of more than {order} factors are not listed."
        yield Table("Aliases", ("effect", "aliased with"), chains, caption)
    if values["runs"] <= MAX_DISPLAYED_RUNS and len(columns) <= 12:
        lines = list(zip(range(1, values["runs"] + 1), *columns.values(), strict=True))
        is_small = len(columns) <= 6 and len(lines) <= 20
        yield Table("Runs, in order", ("run", *columns), lines, terminal=is_small)


def iter_design_warnings(
    spec: specs.DesignSpec, design: Design, values: dict[str, Any]
) -> Iterator[str]:
    if values.get("d_efficiency") == 0:
        yield "Some of the model's terms are aliased in this design: add centre points or levels."
    is_scaled = isinstance(spec, specs.CentralComposite) and spec.type != "face_centered"
    integer_factors = [f.name for f in design.factors if f.integer]
    if integer_factors and is_scaled:
        yield f"Rounding {join_words(integer_factors)} to integers perturbs the design."
    plots = values.get("whole_plots")
    if plots and not plots["repeated"] and not isinstance(spec, specs.DOptimal):
        yield (
            f"No setting of {join_words(plots['hard_to_change'])} has two whole plots, so "
            "its test may lack an error term. Raise `replicates` or `whole_plots`."
        )
    if plots and isinstance(spec, specs.Randomized) and (requested := spec.hard_to_change):
        names = [n for n in plots["hard_to_change"] if not {n, strip_index(n)} & set(requested)]
        if names:
            yield f"Also constant in each whole plot, so less precise: {join_words(names)}."
    confounded = values.get("blocks", {}).get("confounded", {})
    names = [n for n, f in confounded.items() if f > _MAX_CONFOUNDED_FRACTIONS.get(n.count("*"), 1)]
    if names and design.points.existing_runs is None:
        yield f"Largely confounded with blocks: {join_words(names, limit=8)}. Use fewer `blocks`."
