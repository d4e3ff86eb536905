import numpy as np
import pytest

from numeth_cli.algorithms.surrogates.gp.crossed_points import multiply_crossed_kernel
from numeth_cli.algorithms.surrogates.gp.kernels import Kernel

INVERSE_LENGTHS = np.array([1.0, 2.0, 3.0, 0.5])


def build_crossed_points(designs, draws):
    return np.array([[u[0], d[0], u[1], d[1]] for d in designs for u in draws])


@pytest.mark.parametrize("design_count", [1, 3])
@pytest.mark.parametrize(
    "kernel",
    [
        Kernel("squared_exponential", INVERSE_LENGTHS),
        Kernel("squared_exponential", INVERSE_LENGTHS, np.arange(4.0), auxiliary=True),
        Kernel("matern52", INVERSE_LENGTHS, anova_weights=np.array([0.2, 1.0, 0.7, 0.5])),
    ],
)
def test_the_factored_product_equals_the_direct_product(kernel, design_count):
    rng = np.random.default_rng(0)
    training_points, weights, draws = rng.random((20, 4)), rng.normal(size=20), rng.random((300, 2))
    for _ in range(3):  # The second call fills the cache, and the third reads it.
        points = build_crossed_points(rng.random((design_count, 2)), draws)
        actual = multiply_crossed_kernel(kernel, points, training_points, weights)
        assert actual == pytest.approx(kernel(points, training_points) @ weights, abs=1e-12)


def test_uncrossed_points_and_inseparable_kernels_are_not_factored():
    rng = np.random.default_rng(0)
    points = build_crossed_points(rng.random((2, 2)), rng.random((300, 2)))
    training = rng.random((20, 4)), np.ones(20)
    assert multiply_crossed_kernel(Kernel("matern52", INVERSE_LENGTHS), points, *training) is None
    kernel = Kernel("squared_exponential", INVERSE_LENGTHS)
    assert multiply_crossed_kernel(kernel, points[:-1], *training) is None
    for column in (0, 1):
        perturbed = points.copy()
        perturbed[-1, column] += 0.1
        assert multiply_crossed_kernel(kernel, perturbed, *training) is None
