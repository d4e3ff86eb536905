"""Assembly of a design: base runs, centre points, replicates, blocks and run order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs import blocking
from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.designs.mixtures import Mixture, detect_mixture
from numeth_cli.algorithms.designs.region import Region
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.arrays import Indices, Matrix
from numeth_cli.errors import SpecError
from numeth_cli.formula import Formula
from numeth_cli.studies.common.designs import augmentation, factorials, surface_designs
from numeth_cli.studies.common.designs import spec as specs
from numeth_cli.studies.common.designs.augmentation import TabulatedRuns
from numeth_cli.studies.common.designs.mixture_designs import (
    build_simplex_design,
    compute_central_blend,
)
from numeth_cli.studies.common.designs.optimal_designs import build_d_optimal
from numeth_cli.studies.common.designs.points import (
    DesignMatrix,
    require_design_memory,
    select_factor_columns,
)
from numeth_cli.studies.common.designs.space_filling import build_space_filling
from numeth_cli.studies.common.factors import build_factors
from numeth_cli.studies.common.groups import index_rows
from numeth_cli.studies.common.regions import (
    MixtureSpec,
    build_constraint_test,
    read_sheet_constraints,
    require_blends,
    resolve_mixture,
)
from numeth_cli.studies.study import Context

MAX_FACTORS = 500
MAX_BALANCED_RUNS = 2000
_MAIN_EFFECT_WEIGHT = 30  # Relative to second-order terms, when blocks are balanced.


@dataclass(frozen=True)
class Design:
    factors: tuple[Factor, ...]
    x: Matrix
    blocks: Indices | None
    """Each run's block, counted from 0."""
    points: DesignMatrix
    whole_plots: Indices | None = None
    mixture: Mixture | None = None
    constraints: Sequence[Formula] = ()
    earlier_block_names: Sequence[str] = ()

    @property
    def block_names(self) -> list[str]:
        """The names in an earlier table, followed by the next unused numbers."""
        names = list(self.earlier_block_names)
        unused = (str(n) for n in count(len(names) + 1) if str(n) not in names)
        return [
            *names,
            *islice(unused, 0 if self.blocks is None else self.blocks.max() + 1 - len(names)),
        ]


def build_design(
    spec: specs.DesignSpec,
    space: InputSpace,
    context: Context,
    max_runs: float,
    mixture_spec: Any = None,
) -> Design:
    """`max_runs` limits the design's size only where `spec` leaves that open."""
    factors = build_factors(space)
    if not factors:
        raise SpecError("nothing varies: give an input `low` and `high`, or `levels`", key="inputs")
    tabulated = None
    if isinstance(spec, specs.TableDesign):
        tabulated = augmentation.read_runs(spec.data, "design.data", factors)
    elif isinstance(spec, specs.Augmenting) and spec.extend:
        tabulated = augmentation.read_runs(spec.extend, "design.extend", factors)
    constraints = list(spec.constraints) if isinstance(spec, specs.DOptimal) else []
    if tabulated and "constraints" not in spec.model_fields_set:
        inherited = read_sheet_constraints(tabulated.table)
        constraints = [formula for formula in inherited if formula.names <= set(space.shapes)]
    test = build_constraint_test(constraints, factors, space.constants, "design.constraints")
    region = Region(factors, _select_mixture(spec, mixture_spec, factors, tabulated), test)
    hard_columns = _select_hard_columns(spec, factors, tabulated)
    max_points = (
        max_runs / spec.replicates - spec.center_points - (len(tabulated.x) if tabulated else 0)
    )
    rng = context.create_rng("design")
    points = _generate_points(spec, space, region, tabulated, hard_columns, rng, max_points)
    if test and isinstance(spec, specs.Foldover | specs.Axial) and not test(points.x).all():
        raise SpecError(
            "breaks the constraints of the earlier sheet: use d_optimal", "design.method"
        )
    for warning in points.warnings:
        context.add_warning(warning)
    design = _arrange_runs(spec, region, points, hard_columns, context)
    design = replace(design, mixture=region.mixture, constraints=constraints)
    if tabulated and isinstance(spec, specs.Augmenting):
        return _prepend_runs(tabulated, design, is_new_block=spec.new_block)
    if tabulated and design.x is tabulated.x:
        blocks = tabulated.blocks if tabulated.blocks.any() else None
        return replace(
            design,
            blocks=blocks,
            whole_plots=tabulated.whole_plots,
            earlier_block_names=tabulated.block_names,
        )
    return design


def _select_mixture(
    spec: specs.DesignSpec,
    mixture_spec: Any,
    factors: Sequence[Factor],
    tabulated: TabulatedRuns | None,
) -> Mixture | None:
    is_simplex = isinstance(spec, specs.SimplexLattice | specs.SimplexCentroid)
    if is_simplex and not (mixture_spec and mixture_spec.components):
        mixture_spec = MixtureSpec(components=[f.name for f in factors if not f.levels])
    mixture = resolve_mixture(mixture_spec, factors, tabulated.x if tabulated else None)
    if tabulated and mixture_spec is None:
        mixture = detect_mixture(factors, tabulated.x)
    if mixture and tabulated:
        require_blends(mixture, factors, tabulated.x, tabulated.table)
    if mixture and not (is_simplex or isinstance(spec, specs.DOptimal | specs.TableDesign)):
        message = f"{spec.method} cannot keep the sum of a mixture"
        raise SpecError(
            f"{message}: use simplex_lattice, simplex_centroid or d_optimal", "design.method"
        )
    return mixture


def _select_hard_columns(
    spec: specs.DesignSpec, factors: Sequence[Factor], tabulated: TabulatedRuns | None
) -> list[int]:
    """An extended split plot keeps the factors that are constant in its whole plots."""
    if not isinstance(spec, specs.Randomized):
        return []
    columns = select_factor_columns(spec.hard_to_change, factors, "design.hard_to_change")
    if tabulated and (plots := tabulated.whole_plots) is not None and not columns:
        columns = [
            j for j, x in enumerate(tabulated.x.T) if index_rows(plots, x).max() == plots.max()
        ]
    elif len(columns) == len(factors):
        raise SpecError("leaves no factor to vary within a whole plot", "design.hard_to_change")
    if columns and spec.replicates % spec.blocks:
        message = "of a split plot must be whole replicates: set `replicates` to a multiple"
        raise SpecError(message, "design.blocks")
    return columns


def _arrange_runs(
    spec: specs.DesignSpec,
    region: Region,
    points: DesignMatrix,
    hard_columns: Sequence[int],
    context: Context,
) -> Design:
    factors = region.factors
    centers = _build_center_points(spec, region) if points.centers is None else points.centers
    require_design_memory((len(points.x) + len(centers)) * spec.replicates, len(factors))
    if not (len(centers) or spec.randomize or hard_columns) and spec.replicates == spec.blocks == 1:
        return Design(factors, points.x, None, points)
    x = np.vstack([np.tile(part, (spec.replicates, 1)) for part in (points.x, centers)])
    replicates = np.concatenate(
        [np.repeat(np.arange(spec.replicates), len(part)) for part in (points.x, centers)]
    )
    blocks: Indices = replicates % spec.blocks
    if spec.replicates % spec.blocks:
        # Sorted, so that blocks are not confounded with the cycling categorical levels.
        center_blocks = np.sort(np.arange(len(centers) * spec.replicates) % spec.blocks)
        blocks = _assign_blocks(spec, points, factors, context.create_rng("blocks"))
        blocks = np.concatenate([blocks, center_blocks])
    order, rng, whole_plots = np.arange(len(x)), context.create_rng("run order"), None
    if spec.randomize:
        rng.shuffle(order)
    if hard_columns:
        assert isinstance(spec, specs.Randomized)
        labels = _assign_whole_plots(spec, points, centers, factors, hard_columns, rng)
        tiled = [np.tile(part, spec.replicates) for part in np.split(labels, [len(points.x)])]
        plots = index_rows(replicates, np.concatenate(tiled)).astype(int)
        plots = rng.permutation(plots.max() + 1)[plots] if spec.randomize else plots
        order = order[np.argsort(plots[order], kind="stable")]
        whole_plots = np.sort(index_rows(blocks, plots)).astype(int)
    order = order[np.argsort(blocks[order], kind="stable")]
    return Design(
        factors, x[order], blocks[order] if spec.blocks > 1 else None, points, whole_plots
    )


def _assign_whole_plots(
    spec: specs.Randomized,
    points: DesignMatrix,
    centers: Matrix,
    factors: Sequence[Factor],
    hard_columns: Sequence[int],
    rng: np.random.Generator,
) -> Indices:
    """Group one replicate by the hard settings, and split the groups to reach `whole_plots`."""
    x = np.vstack([points.x, centers])
    groups = index_rows(x[:, hard_columns]).astype(int)
    if points.whole_plots is not None:
        return index_rows(np.append(points.whole_plots, [-1] * len(centers)), groups).astype(int)
    sizes = np.bincount(groups)
    plot_counts, max_count = np.ones(len(sizes), dtype=int), np.maximum(sizes // 2, 1).sum()
    if spec.whole_plots and not len(sizes) <= spec.whole_plots <= max_count:
        message = (
            f"must be from {len(sizes)}, the number of hard-to-change settings, to {max_count}"
        )
        raise SpecError(f"{message}; `replicates` adds more", "design.whole_plots")
    for _ in range(len(sizes), spec.whole_plots or 0):
        plot_counts[np.argmax(sizes / (plot_counts + 1))] += 1
    labels = groups * len(x)
    for group in np.flatnonzero(plot_counts > 1):
        rows = x[groups == group]
        varying = np.flatnonzero(np.ptp(rows, axis=0))
        parts = np.arange(len(rows)) % plot_counts[group]
        if varying.size:
            parts = _partition_into_blocks(
                rows[:, varying],
                [factors[j] for j in varying.tolist()],
                int(plot_counts[group]),
                rng,
            )
        labels[groups == group] += parts
    return labels


def _prepend_runs(earlier: TabulatedRuns, added: Design, *, is_new_block: bool) -> Design:
    added_blocks = np.zeros(len(added.x), dtype=int) if added.blocks is None else added.blocks
    blocks = np.append(earlier.blocks, added_blocks + earlier.blocks.max() + is_new_block)
    whole_plots = None
    if earlier.whole_plots is not None or added.whole_plots is not None:
        # A run outside a split plot is a whole plot of its own.
        old, new = (
            np.arange(len(d.x)) if d.whole_plots is None else d.whole_plots
            for d in (earlier, added)
        )
        whole_plots = np.append(old, new + old.max() + 1)
    return replace(
        added,
        x=np.vstack([earlier.x, added.x]),
        blocks=blocks if blocks.any() else None,
        points=replace(added.points, existing_runs=earlier.table),
        whole_plots=whole_plots,
        earlier_block_names=earlier.block_names,
    )


def _generate_points(
    spec: specs.DesignSpec,
    space: InputSpace,
    region: Region,
    tabulated: TabulatedRuns | None,
    hard_columns: Sequence[int],
    rng: np.random.Generator,
    max_points: float,
) -> DesignMatrix:
    factors = region.factors
    tabulated_x = tabulated.x if tabulated else np.empty((0, len(factors)))
    if isinstance(spec, specs.TableDesign):
        return DesignMatrix(tabulated_x)
    if isinstance(spec, specs.SpaceFilling):
        return build_space_filling(spec, space, factors, rng)
    if len(factors) > MAX_FACTORS:
        message = f"{spec.method} takes at most {MAX_FACTORS} inputs: use lhs or sobol"
        raise SpecError(message, key="design.method")
    if not space.independent:
        raise SpecError(
            f"{spec.method} sets each input on its own, but these inputs depend on each other: "
            "use lhs, sobol, halton or random, or give them plain ranges",
            key="design.method",
        )
    match spec:
        case specs.ParameterStudy() | specs.OneAtATime():
            return factorials.build_parameter_sweep(spec, space, factors)
        case specs.FullFactorial():
            return factorials.build_full_factorial(spec, factors)
        case specs.FractionalFactorial():
            return factorials.build_fractional_factorial(spec, factors)
        case specs.PlackettBurman():
            return factorials.build_plackett_burman(spec, factors)
        case specs.OrthogonalArray():
            return factorials.build_orthogonal_array(spec, factors)
        case specs.CentralComposite():
            return surface_designs.build_central_composite(spec, factors)
        case specs.BoxBehnken():
            return surface_designs.build_box_behnken(spec, factors)
        case specs.DefinitiveScreening():
            return surface_designs.build_definitive_screening(spec, factors)
        case specs.DOptimal():
            return build_d_optimal(spec, region, tabulated, hard_columns, rng, max_points)
        case specs.Foldover():
            assert tabulated is not None
            return augmentation.build_foldover(spec, factors, tabulated)
        case specs.Axial():
            return augmentation.build_axial_block(spec, factors, tabulated_x)
        case specs.SimplexLattice() | specs.SimplexCentroid():
            assert region.mixture is not None
            return build_simplex_design(spec, factors, region.mixture)


def _build_center_points(spec: specs.DesignSpec, region: Region) -> Matrix:
    """Return midpoints of the ranges; categorical and two-level factors cycle through levels."""
    factors = region.factors
    require_design_memory(spec.center_points, len(factors), "design.center_points")
    x = np.empty((spec.center_points, len(factors)))
    if not spec.center_points:
        return x
    run_index, level_stride = np.arange(len(x)), 1
    for j, factor in enumerate(factors):
        values = np.sort(factor.list_settings(3))
        if factor.categorical or len(values) == 2:
            stride = level_stride if level_stride < len(x) else 1
            x[:, j] = values[run_index // stride % len(values)]
            level_stride *= len(values)
        else:
            x[:, j] = values[(len(values) - 1) // 2]
    if all(factor.categorical or len(factor.list_settings(3)) == 2 for factor in factors):
        message = "no input has a middle: give ranges with `low` and `high`, or use `replicates`"
        raise SpecError(message, key="design.center_points")
    if region.mixture:
        x[:, region.mixture.columns] = compute_central_blend(factors, region.mixture)
    if not region.contains(x).all():
        raise SpecError(
            "the centre point breaks a constraint: remove `center_points`",
            key="design.center_points",
        )
    return x


def _assign_blocks(
    spec: specs.DesignSpec,
    points: DesignMatrix,
    factors: Sequence[Factor],
    rng: np.random.Generator,
) -> Indices:
    """Blocks for all the replicates, each of which is split alike where the numbers allow."""
    x, block_count, replicates = points.x, spec.blocks, spec.replicates
    if 2 * block_count > len(x) * replicates:
        message = f"{len(x) * replicates} runs cannot fill {block_count} blocks of two or more"
        raise SpecError(f"{message}: use fewer blocks", key="design.blocks")
    if points.axial is not None:
        blocks = np.full(len(x) * replicates, block_count - 1)
        cube = np.tile(~points.axial, replicates)
        blocks[cube] = _partition_into_blocks(
            np.tile(x, (replicates, 1))[cube], factors, block_count - 1, rng
        )
        return blocks
    if block_count % replicates:
        return _partition_into_blocks(np.tile(x, (replicates, 1)), factors, block_count, rng)
    count = block_count // replicates
    blocks = _partition_into_blocks(x, factors, count, rng)
    return (blocks + count * np.arange(replicates)[:, None]).ravel()


def _partition_into_blocks(
    x: Matrix, factors: Sequence[Factor], block_count: int, rng: np.random.Generator
) -> Indices:
    if block_count == 1:
        return np.zeros(len(x), dtype=int)
    if all(len(np.unique(column)) == 2 for column in x.T):
        signs = np.where(x == x.max(axis=0), 1.0, -1.0)
        if (blocks := blocking.assign_confounded_blocks(signs, block_count)) is not None:
            return blocks
    if len(x) > MAX_BALANCED_RUNS:
        message = f"at most {MAX_BALANCED_RUNS} runs can be balanced over blocks: use fewer"
        raise SpecError(message, key="design.blocks")
    effects = blocking.build_effect_columns(factors, x)
    columns = np.hstack(
        [c * (_MAIN_EFFECT_WEIGHT if len(term) == 1 else 1) for term, c in effects.items()]
    )
    initial_blocks = blocking.assign_diagonal_blocks(x, block_count)
    return blocking.assign_balanced_blocks(columns, block_count, initial_blocks, rng)
