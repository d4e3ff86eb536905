"""The evaluations under `reuse`, as points of a study's input space."""

import numpy as np

from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.arrays import Batch, Matrix, get_batch_size
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.studies.common.factors import build_factors
from numeth_cli.studies.study import Context

_FIELD_TOLERANCE = 1e-3  # of the range; a run that the expansion reproduces less well is left out


def read_reused_points(
    evaluator: Evaluator, space: InputSpace, context: Context
) -> tuple[Matrix, Batch]:
    """Return the points (n, d) with this study's constants and levels, and all their outputs.

    Inputs that do not reach the model were not recorded, and are sampled.
    """
    inputs, outputs = evaluator.read_training_data()
    count = get_batch_size(outputs) if outputs else 0
    x, is_usable = space.sample(context.create_rng("reused points"), count), np.ones(count, bool)
    if not count:
        return x, {}
    factors = build_factors(space)
    for name, values in inputs.items():
        if name in space.constants:
            is_equal = np.asarray(space.constants[name]) == values.T
            is_usable &= is_equal.reshape(count, -1).all(axis=1)
            continue
        if (field := space.fields.get(name)) and field.points is not None:
            x[:, space.get_columns(name)] = (coefficients := field.to_coefficients(values)).T
            errors = np.abs(field.to_values(coefficients) - values).max(axis=0)
            is_usable &= errors <= _FIELD_TOLERANCE * np.ptp(values)
            continue
        for j, column in zip(space.get_columns(name), np.atleast_2d(values), strict=True):
            x[:, j] = factors[j].encode(column)
            if factors[j].levels:
                is_usable &= np.isin(x[:, j], factors[j].list_settings(1))
            elif factors[j].log:
                is_usable &= x[:, j] > 0
    x, outputs = x[is_usable], {name: y[..., is_usable] for name, y in outputs.items()}
    evaluator.reused_evaluations = len(x)
    if len(x) < count:
        context.add_warning(
            f"{count - len(x):,} of {count:,} reused evaluations have other constants or levels "
            "than `inputs`, and are left out."
        )
    return x, evaluator.add_derived_outputs(space.to_batch(x), outputs) if len(x) else {}
