"""Designs for fitting a curved surface: composite, Box-Behnken and definitive screening."""

from collections.abc import Sequence

import numpy as np

from numeth_cli.algorithms.designs import classical, fractional
from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.arrays import Matrix
from numeth_cli.errors import SpecError
from numeth_cli.studies.common.designs import spec as specs
from numeth_cli.studies.common.designs.points import (
    DesignMatrix,
    decode_coded_units,
    require_design_memory,
)

Factors = Sequence[Factor]


def _require_numeric_factors(factors: Factors, min_count: int, method: str) -> list[Factor]:
    numeric = [factor for factor in factors if not factor.categorical]
    if len(numeric) < min_count:
        message = f"{method} needs {min_count} numeric inputs or more, not {len(numeric)}"
        raise SpecError(f"{message}: use full_factorial with `levels: 3`", key="design.method")
    return numeric


def _expand_over_categories(factors: Factors, coded: Matrix) -> Matrix:
    """The coded design of the numeric factors, once for each combination of the others' labels."""
    is_categorical = np.array([factor.categorical for factor in factors])
    level_counts = [len(f.levels) for f in factors if f.categorical]
    labels = classical.build_full_factorial([1, *level_counts])[:, 1:]
    require_design_memory(len(labels) * len(coded), len(factors))
    x = np.empty((len(labels) * len(coded), len(factors)))
    x[:, is_categorical] = np.repeat(labels, len(coded), axis=0)
    numeric = [factor for factor in factors if not factor.categorical]
    # A centre row counts among the levels that the design uses, and is added later.
    natural = decode_coded_units(numeric, np.vstack([coded, 0 * coded[0]]))[:-1]
    x[:, ~is_categorical] = np.tile(natural, (len(labels), 1))
    return x


def build_central_composite(spec: specs.CentralComposite, factors: Factors) -> DesignMatrix:
    k = len(_require_numeric_factors(factors, 2, spec.method))
    fraction = fractional.find_smallest_fraction(k, 5 if spec.cube == "fraction" else k + 1)
    if fraction is None:
        raise SpecError(f"the cube for {k} factors is too large: screen them first", key="design")
    cube = fractional.build_two_level_runs(*fraction)
    category_count = int(np.prod([len(factor.levels) for factor in factors if factor.categorical]))
    alpha = _compute_axial_distance(
        spec, category_count * len(cube), category_count * 2 * k, category_count
    )
    coded = np.vstack([cube, classical.build_axial_points(k, alpha)])
    if spec.type == "inscribed":
        coded /= max(alpha, 1)
    axial = np.tile(np.arange(len(coded)) >= len(cube), category_count)
    return DesignMatrix(_expand_over_categories(factors, coded), axial=axial)


def has_separate_axial_block(spec: specs.CentralComposite) -> bool:
    return spec.replicates % spec.blocks != 0


def _compute_axial_distance(
    spec: specs.CentralComposite, cube: int, axial: int, category_count: int
) -> float:
    choice = spec.alpha or ("orthogonal_blocks" if has_separate_axial_block(spec) else "rotatable")
    if spec.type == "face_centered":
        if spec.alpha not in (None, 1):
            raise SpecError("a face-centred design has alpha 1: remove `alpha`", key="design.alpha")
        return 1.0
    if choice == "rotatable":
        return classical.compute_rotatable_alpha(cube // category_count)
    if choice == "orthogonal":
        alpha = classical.compute_orthogonal_alpha(cube, cube + axial + spec.center_points)
    elif choice == "orthogonal_blocks":
        if not has_separate_axial_block(spec):
            message = "applies where cube and axial points are in separate blocks: set `blocks: 2`"
            raise SpecError(message, key="design.alpha")
        # Centre points are assigned to the blocks cyclically, and the axial block is the last.
        centers = spec.center_points * spec.replicates
        axial_centers = centers // spec.blocks / spec.replicates
        cube_centers = spec.center_points - axial_centers
        alpha = classical.compute_orthogonal_blocks_alpha(
            cube, cube + cube_centers, axial + axial_centers
        )
    else:
        return float(choice)
    return alpha / category_count**0.5


def build_box_behnken(spec: specs.BoxBehnken, factors: Factors) -> DesignMatrix:
    k = len(_require_numeric_factors(factors, 3, spec.method))
    require_design_memory(2 * k * k, k)
    return DesignMatrix(_expand_over_categories(factors, classical.build_box_behnken(k)))


def build_definitive_screening(spec: specs.DefinitiveScreening, factors: Factors) -> DesignMatrix:
    two_level = np.array([len(f.list_settings(3)) == 2 or f.categorical for f in factors])
    if len(factors) < 3 or two_level.all():
        message = "definitive_screening needs 3 inputs or more, and a range among them"
        raise SpecError(f"{message}: use full_factorial or plackett_burman", key="design.method")
    counts = int((~two_level).sum()), int(two_level.sum())
    design = classical.build_definitive_screening(*counts, spec.extra_runs // 2)
    order = np.argsort(np.argsort(two_level, kind="stable"))
    return DesignMatrix(decode_coded_units(factors, design[:, order]))
