"""A test for tails so heavy that a sample's standard error is unreliable."""

from math import sqrt

import numpy as np

from numeth_cli.algorithms.probability.weights import compute_effective_sample_size
from numeth_cli.arrays import Array

_MIN_TAIL_COUNT = 10
_MIN_EFFECTIVE_SIZE = 30  # Of the squared magnitudes, for the variance to be reliable regardless.


def has_heavy_tail(magnitudes: Array) -> bool:
    """Return whether a few `magnitudes` dominate, in a tail too heavy for a finite variance.

    Hill's estimator ξ is the mean log excess of the largest √n values; the variance needs ξ < 1/2.
    """
    magnitudes = magnitudes[magnitudes > 0]
    if (k := int(sqrt(magnitudes.size))) < _MIN_TAIL_COUNT:
        return False
    largest = np.partition(magnitudes, -k - 1)[-k - 1 :]
    if np.log(largest[1:] / largest[0]).mean() <= 0.5 * (1 + 1 / sqrt(k)):
        return False
    return compute_effective_sample_size((magnitudes / largest.max()) ** 2) < _MIN_EFFECTIVE_SIZE
