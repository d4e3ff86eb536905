import numpy as np
import pytest

from numeth_cli.formula import parse_formula
from numeth_cli.formula.intervals import compute_enclosure


@pytest.mark.parametrize(
    "text",
    [
        "exp(-((t - a)/0.1)^2)",
        "1/cosh(t - a)^2",
        "1/(1 + abs(t)^1.5)",
        "sin(3*t)^3",
        "cos(a*t)",
        "mod(t, a)",
        "where(t > 0 and not t > a, 2, -1)",
        "max(0, -1, 1 - hypot(t, 0.5))",
    ],
)
def test_the_bounds_equal_the_sampled_range(text):
    formula, edges = parse_formula(text), np.linspace(-3.01, 3.02, 12)
    samples = formula({"a": 0.7, "t": np.linspace(edges[:-1], edges[1:], 20_001)})
    low, high = compute_enclosure(formula, {"a": 0.7}, {"t": (edges[:-1], edges[1:])})
    assert low == pytest.approx(samples.min(axis=0), abs=1e-4)
    assert high == pytest.approx(samples.max(axis=0), abs=1e-4)


@pytest.mark.parametrize("text", ["1/t", "t^-1", "tan(2*t)"])
def test_a_pole_is_unbounded(text):
    assert compute_enclosure(parse_formula(text), {}, {"t": (-1.0, 1.0)}) == (-np.inf, np.inf)
