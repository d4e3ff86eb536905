"""The nominal point of a study's inputs."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from numeth_cli.arrays import Batch
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.spec.inputs import InputSpec, ScipyInput, is_uncertain


def get_constant_inputs(inputs: Mapping[str, Any], names: Collection[str]) -> Batch:
    """Return the constants among `names`, as a batch of one point."""
    constants = {k: v for k, v in inputs.items() if not isinstance(v, InputSpec | ScipyInput)}
    point = get_nominal_point(constants) if constants.keys() & names else {}
    return {name: value for name, value in point.items() if name in names}


def get_nominal_point(inputs: Mapping[str, Any]) -> Batch:
    """Each input at its `start`, or else its median. Distributions may depend on the others."""
    values: dict[str, Any] = {}
    for input_subset in ({k: v for k, v in inputs.items() if not is_uncertain(v)}, inputs):
        space = build_input_space(input_subset, values=values, unbounded=input_subset is not inputs)
        x = [
            coordinate.marginal.ppf(np.array([0.5]))[0]
            if coordinate.marginal and coordinate.start is None
            else coordinate.start
            for coordinate in space.coordinates
        ]
        batch = space.to_batch(np.array([x], dtype=float))
        values = {name: value[..., 0] for name, value in batch.items()}
    return batch
