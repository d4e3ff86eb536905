from math import exp, log, nan

import pytest

from numeth_cli.algorithms.optimization.local.line_search import (
    SUFFICIENT_DECREASE,
    find_wolfe_step,
)

MERIT_FUNCTIONS = {
    "parabola": (lambda a: (a - 3) ** 2, lambda a: 2 * (a - 3)),
    "shallow": (lambda a: -a / (a * a + 2), lambda a: (a * a - 2) / (a * a + 2) ** 2),
    "wall": (lambda a: exp(min(5 * a, 700)) - 20 * a, lambda a: 5 * exp(min(5 * a, 700)) - 20),
    "domain": (lambda a: -3 * a - log(1 - a) if a < 1 else nan, lambda a: 1 / (1 - a) - 3),
}


@pytest.mark.parametrize("initial_step", [1e-4, 1.0, 1e3])
@pytest.mark.parametrize("curvature", [0.1, 0.9])
@pytest.mark.parametrize("name", MERIT_FUNCTIONS)
def test_the_step_meets_the_strong_wolfe_conditions(name, curvature, initial_step):
    phi, slope = MERIT_FUNCTIONS[name]
    alpha = find_wolfe_step(phi, slope, initial_step, curvature)
    assert phi(alpha) <= phi(0) + SUFFICIENT_DECREASE * alpha * slope(0)
    assert abs(slope(alpha)) <= curvature * abs(slope(0))
