"""`mc integrate` by the Laplace approximation, summed over the integrand's modes."""

from collections.abc import Callable, Sequence
from math import exp
from typing import Any

import numpy as np

from numeth_cli.algorithms.numerics.modes import Mode
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.sampling.integrand_modes import (
    find_integrand_modes,
    has_overlapping_modes,
)
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.results import Answer, Result, Table, format_value
from numeth_cli.studies.common.outputs import flatten_outputs
from numeth_cli.studies.study import Context
from numeth_cli.text_format import pluralize

_MAX_INPUTS_SHOWN = 4
_NEGLIGIBLE_LOG_MASS = 12  # An irregular mode this far below the largest is a stalled search.


def integrate_laplace(
    space: InputSpace, evaluator: Evaluator, start_count: int, context: Context
) -> Result:
    """E[y] ≈ Σ y(z*) exp(-|z*|²/2) / √det H over the maxima z* of |y| φ."""

    def evaluate_outputs(z: Matrix) -> dict[str, Vector]:
        return flatten_outputs(evaluator(space.to_batch(space.from_normal(z)), tolerate=True))

    context.add_warning(
        "Laplace's approximation has no error estimate. Check it with mc run and "
        "importance: {proposal: modes}."
    )
    outputs: dict[str, dict[str, Any]] = {}
    rows, failure = [], None
    median = space.from_normal(np.zeros((1, space.dimension)))
    for name in flatten_outputs(evaluator(space.to_batch(median))):
        signs: set[float] = set()

        def evaluate_output(z: Matrix, name: str = name, signs: set[float] = signs) -> Vector:
            y = evaluate_outputs(z)[name]
            signs.update(np.sign(y[np.abs(y) > 0]).tolist())
            return y

        peaks = find_integrand_modes(
            evaluate_output,
            space.dimension,
            start_count,
            context.create_rng("peaks"),
            is_inexpensive=evaluator.is_inexpensive,
        )
        min_log_mass = peaks[0].log_mass - _NEGLIGIBLE_LOG_MASS if peaks else 0.0
        peaks = [p for p in peaks if p.is_smooth or p.log_mass > min_log_mass]
        modes = _tabulate_modes(space, peaks, evaluate_output) if peaks else []
        mean = sum(mode["contribution"] for mode in modes)
        if not (peaks and all(peak.is_smooth for peak in peaks)):
            reason = "has a peak that is not smooth and isolated" if peaks else "has no peak"
            failure = f"the integrand of {name} {reason}, so Laplace's formula fails: use mc run"
            mean = np.nan
        elif len(signs) > 1:
            context.add_warning(f"{name} changes sign, so its peaks may not account for its mean.")
        if overlapping := has_overlapping_modes(peaks):
            context.add_warning(f"The peaks of {name} overlap, so their sum overestimates.")
        outputs[name] = {"mean": Estimate(mean), "modes": modes, "overlapping": overlapping}
        rows += [
            [name, m["contribution"], *list(m["point"].values())[:_MAX_INPUTS_SHOWN]] for m in modes
        ]
    columns = ["Output", "Contribution", *space.names[:_MAX_INPUTS_SHOWN]]
    return Result(
        {"method": "laplace", "outputs": outputs},
        [
            f"{name} has a mean of about {format_value(y['mean'])}, from "
            f"{pluralize(len(y['modes']), 'peak')}."
            for name, y in list(outputs.items())[:3]
        ],
        [Table("Most probable points", columns, rows)] if rows else [],
        answers=[Answer(f"outputs.{name}.mean", rtol=1e-4) for name in outputs],
        failure=failure,
    )


def _tabulate_modes(
    space: InputSpace, peaks: Sequence[Mode], evaluate: Callable[[Matrix], Vector]
) -> list[dict[str, Any]]:
    z = np.array([peak.point for peak in peaks])
    return [
        {
            "point": dict(zip(space.names, point.tolist(), strict=True)),
            "value": float(value),
            "contribution": float(np.sign(value)) * exp(min(peak.log_mass, 709)),
        }
        for peak, point, value in zip(peaks, space.from_normal(z), evaluate(z), strict=True)
    ]
