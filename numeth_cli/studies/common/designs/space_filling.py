"""Random, Sobol', Halton and Latin hypercube designs, new or added to earlier runs."""

from collections.abc import Sequence

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.designs.latin_hypercube import MAX_OPTIMISED_RUNS, build_latin_design
from numeth_cli.algorithms.probability.sequences import sample_halton, sample_sobol
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.arrays import Matrix
from numeth_cli.errors import SpecError
from numeth_cli.studies.common.designs.points import DesignMatrix, require_design_memory
from numeth_cli.studies.common.designs.spec import LatinHypercube, PointSequence
from numeth_cli.studies.common.factors import read_settings
from numeth_cli.tables.reader import read_table


def build_space_filling(
    spec: PointSequence | LatinHypercube,
    space: InputSpace,
    factors: Sequence[Factor],
    rng: np.random.Generator,
) -> DesignMatrix:
    require_design_memory(spec.runs, len(factors), "design.runs")
    table = None
    existing_runs: Matrix = np.empty((0, len(factors)))
    if spec.extend is not None:
        if spec.replicates > 1 or spec.blocks > 1 or spec.randomize:
            message = "cannot go with replicates, blocks or randomize: the earlier runs stay as run"
            raise SpecError(message, key="design.extend")
        table = read_table(spec.extend, "design.extend")
        existing_runs = read_settings(table, factors)
    if isinstance(spec, PointSequence):
        return DesignMatrix(_extend_sequence(spec, space, existing_runs, rng), existing_runs=table)
    criterion = spec.criterion or ("discrepancy" if len(factors) == 2 else "maximin")
    warnings = []
    if criterion != "none" and spec.runs + len(existing_runs) > MAX_OPTIMISED_RUNS:
        criterion = "none"
        warnings.append(
            f"A Latin hypercube of more than {MAX_OPTIMISED_RUNS:,} runs is not optimised. "
            "At this size `method: sobol` fills the space more evenly."
        )
    existing_unit = np.clip(space.to_unit(existing_runs), 0, 1) if table else None
    unit = build_latin_design(spec.runs, len(factors), rng, criterion, existing_unit, spec.effort)
    new = space.from_unit(unit)
    if criterion != "none":
        for factor, column in zip(factors, new.T, strict=True):
            if factor.continuous:
                column[:] = factor.round_settings(column)
    x = np.vstack([existing_runs, new])
    return DesignMatrix(x, {"criterion": criterion}, tuple(warnings), existing_runs=table)


def _extend_sequence(
    spec: PointSequence, space: InputSpace, existing_runs: Matrix, rng: np.random.Generator
) -> Matrix:
    """Point i does not depend on how many follow it, so a longer design reuses a shorter one."""
    total = len(existing_runs) + spec.runs
    if spec.method == "random":
        x = space.from_unit(rng.random((total, space.dimension)))
    else:
        sample = sample_sobol if spec.method == "sobol" else sample_halton
        x = space.from_unit(sample(total, space.dimension, rng))
        is_close = np.abs(x[: len(existing_runs)] - existing_runs) <= 1e-3 * np.ptp(x, axis=0)
        if not is_close.all():
            raise SpecError(
                f"these runs are not the start of this {spec.method} sequence: give the `seed` of "
                "the run that made them, or use `method: lhs`, which fills the gaps in any table",
                key="design.extend",
            )
    x[: len(existing_runs)] = existing_runs
    return x
