"""The covariance of a random field's expansion, against its kernel."""

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.harness import Section
from numeth_cli.algorithms.probability.field_kernels import MaternKernel
from numeth_cli.algorithms.probability.karhunen_loeve import expand_on_box

KERNELS = {"exponential": 0.5, "matern32": 1.5, "squared_exponential": np.inf}
DOMAINS = ((1, 0.3), (1, 0.01), (2, 0.3), (2, 0.03), (3, 0.3), (3, 0.1))  # dimension and length
WIDTHS, POINT_COUNT = (1, 0.3, 0.1, 0.03), 1500


def build_row(name, dimension, length):
    kernel, rng = MaternKernel(KERNELS[name]), np.random.default_rng(0)
    expansion = expand_on_box(kernel, (length,) * dimension, ((0, 1),) * dimension, None)
    average_errors, correlation_errors = [], []
    for width in WIDTHS:
        corner = (1 - width) * rng.random((dimension, 1))
        points = corner + width * rng.random((dimension, POINT_COUNT))
        basis, expected = expansion.build_basis(points), kernel(cdist(points.T, points.T) / length)
        covariance = basis @ basis.T
        average_errors.append(abs(covariance.mean() / expected.mean() - 1))
        correlation_errors.append(np.abs(covariance - expected).max())
    return [
        name,
        dimension,
        length,
        expansion.coefficient_count,
        f"{max(average_errors):.1%}",
        f"{max(1 / expansion.spectrum.variance_fraction - 1, 0):.1%}",
        f"{max(correlation_errors):.3f}",
    ]


def run():
    method = (
        f"On the unit cube, at {POINT_COUNT:,} random points in each of four boxes of width 1 to "
        "0.03. Average is the largest relative error in the variance of a box's average, and "
        "Rescaled the factor by which scaling up the same modes would inflate it. Correlation is "
        "the largest error between two points."
    )
    columns = ["Kernel", "Axes", "Length", "Coefficients", "Average", "Rescaled", "Correlation"]
    rows = [build_row(name, *domain) for name in KERNELS for domain in DOMAINS]
    return [Section("Truncation of random fields", method, columns, rows)]
