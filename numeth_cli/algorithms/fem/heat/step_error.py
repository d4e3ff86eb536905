"""The global time-discretisation error of the outputs."""

import numpy as np

from numeth_cli.algorithms.fem.heat.schedule import split_steps
from numeth_cli.algorithms.fem.heat.schemes import ORDERS
from numeth_cli.algorithms.fem.heat.simulation import Simulation, Solution
from numeth_cli.arrays import Array


def estimate_step_errors(simulation: Simulation, solution: Solution) -> dict[str, Array]:
    """Return Richardson estimates by output, from a second solve with halved steps."""
    schedule = simulation.case.schedule
    assert schedule is not None
    refined = simulation.run(phases=split_steps(solution.phases, 2)).outputs
    factor = 1 / (1 - 0.5 ** ORDERS[schedule.scheme])
    return {name: factor * np.abs(y - refined[name]) for name, y in solution.outputs.items()}
