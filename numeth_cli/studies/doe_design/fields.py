"""The result fields of a design, computed from its final run matrix."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs import blocking, properties
from numeth_cli.algorithms.designs.factors import Factor, to_coded_runs
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.regression.efficiency import compute_d_efficiency
from numeth_cli.algorithms.regression.polynomial_basis import enumerate_terms
from numeth_cli.arrays import Indices, Matrix
from numeth_cli.studies.common.designs import spec as specs
from numeth_cli.studies.common.designs.design import Design
from numeth_cli.studies.common.groups import index_rows

MAX_PAIRWISE_WORK = 1e9
"""Distances and discrepancy cost runs² × factors, and are left out above this."""
MAX_QUADRATIC_FACTORS = 40

_SURFACE_DESIGNS = (specs.CentralComposite, specs.BoxBehnken, specs.Axial)


def compute_design_properties(
    spec: specs.DesignSpec, design: Design, space: InputSpace
) -> dict[str, Any]:
    factors, x = design.factors, design.x
    coded = to_coded_runs(factors, x)
    is_space_filling = isinstance(spec, specs.SpaceFilling)
    unit = space.to_unit(x) if is_space_filling else (coded + 1) / 2
    is_in_unit_cube = bool(((unit > -1e-9) & (unit < 1 + 1e-9)).all())
    allows_pairwise = len(x) * x.size <= MAX_PAIRWISE_WORK
    values = {
        "method": spec.method,
        "runs": len(x),
        **design.points.metadata,
        "min_distance": properties.compute_min_distance(unit) if allows_pairwise else None,
        "discrepancy": properties.compute_centered_discrepancy(unit)
        if allows_pairwise and is_in_unit_cube
        else None,
        "max_correlation": properties.compute_max_correlation(unit),
    }
    if design.points.existing_runs is not None:
        values["earlier_runs"] = design.points.existing_runs.row_count
    if isinstance(spec, specs.FractionalFactorial):
        signs = np.sign(to_coded_runs(factors, design.points.x))
        values |= _describe_alias_structure(factors, signs)
    elif isinstance(spec, specs.Foldover):
        values |= _describe_foldover(factors, x)
    elif design.mixture:
        components = [factors[j].name for j in design.mixture.columns]
        values["mixture"] = {"components": components, "total": design.mixture.total}
        values["terms"] = len(design.points.terms) or None
    elif isinstance(spec, specs.FullFactorial | specs.OrthogonalArray | specs.PlackettBurman):
        values["strength"] = properties.compute_strength(design.points.x)
    elif isinstance(spec, specs.DOptimal):
        values["terms"] = len(design.points.terms)
        values["d_efficiency"] = compute_d_efficiency(factors, coded, design.points.terms)
    elif isinstance(spec, (*_SURFACE_DESIGNS, specs.DefinitiveScreening)):
        values |= _describe_second_order(spec, design, coded)
    if design.blocks is not None:
        values["blocks"] = _describe_blocks(design, design.blocks)
    if design.whole_plots is not None:
        plots = design.whole_plots
        is_hard = [index_rows(plots, column).max() == plots.max() for column in x.T]
        values["whole_plots"] = {
            "sizes": np.bincount(plots).tolist(),
            "hard_to_change": [f.name for f, hard in zip(factors, is_hard, strict=True) if hard],
            "repeated": int(plots.max() - index_rows(np.zeros(len(x)), x[:, is_hard]).max()),
        }
    return values


def _describe_foldover(factors: Sequence[Factor], x: Matrix) -> dict[str, Any]:
    """Return the aliases of the combined corners, or their strength if they are irregular."""
    is_corner = ((x == x.min(axis=0)) | (x == x.max(axis=0))).all(axis=1)
    if not is_corner.any() or not np.ptp(x[is_corner], axis=0).all():
        return {}
    signs = np.where(x[is_corner] == x.max(axis=0), 1.0, -1.0)
    if properties.find_contrast_words(distinct := np.unique(signs, axis=0)):
        return _describe_alias_structure(factors, distinct)
    return {"strength": properties.compute_strength(signs)}


def _format_word(factors: Sequence[Factor], word: Sequence[int], sign: float = 1) -> str:
    if len(word) == 2 and word[0] == word[1]:
        return f"{factors[word[0]].name}^2"
    return "-" * int(sign < 0) + "*".join(factors[j].name for j in sorted(word))


def _describe_alias_structure(factors: Sequence[Factor], signs: Matrix) -> dict[str, Any]:
    k, lengths = len(factors), properties.compute_word_length_pattern(signs)
    order = 3 if k <= 10 else 2
    chains = properties.find_alias_chains(signs, order)[1:]
    return {
        "resolution": min(lengths, default=None),
        "strength": min(lengths, default=k + 1) - 1,
        "word_lengths": {str(j): lengths.get(j, 0) for j in range(3, min(k, 40) + 1)},
        "generators": {
            factors[j].name: _format_word(factors, word, sign)
            for j, (sign, word) in properties.find_generators(signs).items()
        },
        "alias_order": order,
        "aliases": {
            _format_word(factors, first): [
                _format_word(factors, word, sign) for sign, word in aliases
            ]
            for (_, first), *aliases in chains
            if len(first) <= 2
        },
    }


def _describe_second_order(spec: specs.DesignSpec, design: Design, coded: Matrix) -> dict[str, Any]:
    is_varied = np.ptp(design.points.x, axis=0) > 0  # An axial block may leave some factors out.
    numeric = [
        j for j, factor in enumerate(design.factors) if is_varied[j] and not factor.categorical
    ]
    z, values = coded[:, numeric], dict[str, Any]()
    if (axial := design.points.axial) is not None:
        distances = np.abs(to_coded_runs(design.factors, design.points.x)[:, numeric])
        with np.errstate(divide="ignore"):
            ratios = distances[axial].max(axis=0) / distances[~axial].max(axis=0)
        values["alpha"] = float(ratios.mean())
    values["max_squared_term_correlation"] = properties.compute_max_correlation(np.round(z**2, 12))
    if len(numeric) > MAX_QUADRATIC_FACTORS:
        return values
    if isinstance(spec, _SURFACE_DESIGNS):
        values["rotatable"] = properties.is_rotatable(z)
        values["d_efficiency"] = compute_d_efficiency(
            design.factors, coded, design.points.terms or enumerate_terms(design.factors, 2)
        )
    else:
        products = np.column_stack([z**2, *(a * b for a, b in combinations(z.T, 2))])
        cross_products = (z - z.mean(axis=0)).T @ (products - products.mean(axis=0))
        values["main_effects_clear"] = bool(np.abs(cross_products).max() < 1e-9)
    return values


def _describe_blocks(design: Design, blocks: Indices) -> dict[str, Any]:
    """Return the block sizes, and the fraction of each effect confounded with blocks."""
    factors, x = design.factors, design.x
    effects = blocking.build_effect_columns(factors, x)
    is_extended = design.points.existing_runs is not None
    corners = np.unique(x, axis=0) if is_extended else design.points.x
    if all(len(np.unique(column)) == 2 for column in corners.T) and len(corners) <= 1024:
        corner_signs = np.where(corners == corners.max(axis=0), 1.0, -1.0)
        words = properties.find_contrast_words(corner_signs) or {}
        signs = np.round(to_coded_runs(factors, x))
        higher_order_words = (word for word in words.values() if len(word) > 2)
        effects |= {word: signs[:, word].prod(axis=1, keepdims=True) for word in higher_order_words}
    confounded = {
        _format_word(factors, word): blocking.compute_confounded_fraction(c, blocks)
        for word, c in effects.items()
    }
    return {
        "sizes": np.bincount(blocks).tolist(),
        "confounded": {name: fraction for name, fraction in confounded.items() if fraction > 1e-9},
    }
