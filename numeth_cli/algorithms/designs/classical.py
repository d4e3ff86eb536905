"""Classical designs, as level indices or in coded units."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from numeth_cli.arrays import Indices, Matrix


def build_full_factorial(level_counts: Sequence[int]) -> Indices:
    """Every combination of level indices, the first factor changing fastest."""
    return np.indices(level_counts[::-1]).reshape(len(level_counts), -1)[::-1].T


def build_parameter_study(settings: Sequence[Sequence[float]], baseline: Sequence[float]) -> Matrix:
    """The baseline, then each factor through its other settings with the rest at the baseline."""
    runs = [list(baseline)]
    for j, values in enumerate(settings):
        runs += [[*baseline[:j], v, *baseline[j + 1 :]] for v in values if v != baseline[j]]
    return np.array(runs, dtype=float)


def build_one_at_a_time(settings: Sequence[Sequence[float]], baseline: Sequence[float]) -> Matrix:
    """Return a path from `baseline` on which consecutive runs differ in one factor."""
    runs = [list(baseline)]
    for j, values in enumerate(settings):
        runs += [[*runs[-1][:j], v, *baseline[j + 1 :]] for v in values if v != baseline[j]]
    return np.array(runs, dtype=float)


def build_plackett_burman(factor_count: int, run_count: int) -> Matrix:
    """Return the ±1 design (run_count, factor_count) of Plackett and Burman (1946)."""
    from pydoe import pbdesign

    return np.asarray(pbdesign(run_count - 1), dtype=float)[:, :factor_count]


def build_box_behnken(factor_count: int) -> Matrix:
    """Return the coded design of Box and Behnken (1960), without centre points."""
    from pydoe import bbdesign

    return np.asarray(bbdesign(factor_count, center=0), dtype=float)


def build_definitive_screening(
    three_level_count: int, two_level_count: int, fake_factor_count: int = 0
) -> Matrix:
    """Return the coded design of Jones and Nachtsheim (2011), with the two-level columns last."""
    from pydoe import definitive_screening_design

    design = definitive_screening_design(
        three_level_count, two_level_count, n_fake_factors=fake_factor_count
    )
    return np.asarray(design, dtype=float)


def build_axial_points(factor_count: int, alpha: float) -> Matrix:
    return np.kron(np.eye(factor_count), [[-alpha], [alpha]]) + 0.0


def compute_rotatable_alpha(cube_runs: float) -> float:
    return float(cube_runs**0.25)


def compute_orthogonal_alpha(cube_runs: int, total_runs: int) -> float:
    """The distance at which the squared terms are uncorrelated: α² = (√(FN) − F)/2."""
    return sqrt((sqrt(cube_runs * total_runs) - cube_runs) / 2)


def compute_orthogonal_blocks_alpha(cube_runs: int, cube_block: float, axial_block: float) -> float:
    """The distance at which x² has the same mean in the cube's block and in the axial one."""
    return sqrt(cube_runs * axial_block / (2 * cube_block))
