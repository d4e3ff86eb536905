"""Reliability problems in standard normal space, each with its true failure probability.

`PUBLISHED` follows the TNO Black-box Reliability Challenge, as collected in otbenchmark, with the
probabilities recomputed to five digits. `AWKWARD` are synthetic: each defeats a common method, and
each has a probability in closed form or as an integral in one variable.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import log1p, sqrt

import numpy as np
from scipy.special import chdtrc, gammaincc, log_ndtr, ndtr

ROOT2 = sqrt(2)


@dataclass(frozen=True)
class ReliabilityProblem:
    dimension: int
    g: Callable[[np.ndarray], np.ndarray]  # of points (n, d); failure is g <= 0
    probability: float


def transform_to_lognormal(u, mean, std):
    variance = log1p((std / mean) ** 2)
    return mean * np.exp(sqrt(variance) * u - variance / 2)


def transform_to_exponential(u):
    return -log_ndtr(-u)


def evaluate_four_branch(u):
    along, across = (u[:, 0] + u[:, 1]) / ROOT2, u[:, 0] - u[:, 1]
    return np.minimum(3 + 0.1 * across**2 - abs(along), 7 / ROOT2 - abs(across))


def evaluate_rp8(u):
    strength = transform_to_lognormal(u[:, :4], 120, 12) @ [1, 2, 2, 1]
    return (
        strength
        - 5 * transform_to_lognormal(u[:, 4], 50, 10)
        - 5 * transform_to_lognormal(u[:, 5], 40, 8)
    )


def evaluate_rp57(u):
    x, y = u.T
    return np.minimum(np.maximum(y**3 - x**2 + 3, 2 - x - 8 * y), (x + 3) ** 2 + (y + 3) ** 2 - 4)


def build_linear_problem(dimension, beta):
    return ReliabilityProblem(
        dimension, lambda u: beta - u.sum(axis=1) / sqrt(dimension), float(ndtr(-beta))
    )


def build_bivariate_problem(g, probability):
    return ReliabilityProblem(2, lambda u: g(*u.T), probability)


PUBLISHED = {
    "four-branch": ReliabilityProblem(2, evaluate_four_branch, 2.2228e-3),
    "RP8": ReliabilityProblem(6, evaluate_rp8, 7.8979e-4),
    "RP22": build_bivariate_problem(
        lambda x, y: 2.5 - (x + y) / ROOT2 + 0.1 * (x - y) ** 2, 4.2073e-3
    ),
    "RP25": build_bivariate_problem(
        lambda x, y: np.maximum(x**2 - 8 * y + 16, y - 16 * x + 32), 4.1486e-5
    ),
    "RP28": build_bivariate_problem(
        lambda x, y: (78064 + 11710 * x) * (0.0104 + 0.00156 * y) - 146.14, 1.4533e-7
    ),
    "RP54": ReliabilityProblem(
        20, lambda u: transform_to_exponential(u).sum(axis=1) - 8.951, 9.9060e-4
    ),
    "RP57": ReliabilityProblem(2, evaluate_rp57, 2.8238e-2),
    "RP63": ReliabilityProblem(
        100, lambda u: 0.1 * (u[:, 1:] ** 2).sum(axis=1) - 4.5 - u[:, 0], 3.7694e-4
    ),
    "RP75": build_bivariate_problem(lambda x, y: 3 - x * y, 9.8193e-3),
    "RP107": build_linear_problem(10, 5),
    "RP111": build_bivariate_problem(lambda x, y: 12.5 - abs(x * y), 8.0351e-7),
    "plane-100": build_linear_problem(100, 5),
}


def compute_union_probability(*probabilities):
    """The probability of the union of independent events."""
    return -float(np.expm1(np.log1p(-np.array(probabilities)).sum()))


def integrate_standard_normal(conditional):
    """E[conditional(z)] for a standard normal z."""
    z = np.linspace(-12, 12, 24001)
    return float(np.trapezoid(conditional(z) * np.exp(-(z**2) / 2), z) / sqrt(2 * np.pi))


def evaluate_hidden_branch(u):
    """The likelier branch is flat until it is nearly reached (after Breitung, 2019)."""
    x, y = u[:, 0], u[:, 1]
    return np.minimum(
        np.where(x <= 3.5, 0.85 - 0.1 * x, 4 - x), np.where(y <= 2, 2.3 - y, 0.5 - 0.1 * y)
    )


def build_paraboloid_problem(dimension, beta, curvature):
    def evaluate_limit_state(u):
        return beta - u[:, 0] - curvature / 2 * (u[:, 1:] ** 2).sum(axis=1)

    tail = integrate_standard_normal(
        lambda z: chdtrc(dimension - 1, np.maximum(2 * (beta - z) / curvature, 0))
    )
    return ReliabilityProblem(dimension, evaluate_limit_state, tail)


def build_noisy_linear_problem(dimension, beta, noise):
    """Noise that is repeatable, like an iterative solver's, and uniform with this std."""

    def evaluate_limit_state(u):
        uniform_noise = (1e4 * np.sin(1e5 * u @ np.sqrt(np.arange(2, dimension + 2)))) % 1 - 0.5
        return beta - u.sum(axis=1) / sqrt(dimension) + noise * sqrt(12) * uniform_noise

    shifts = noise * sqrt(12) * (np.arange(1000) - 499.5) / 1000
    return ReliabilityProblem(dimension, evaluate_limit_state, float(ndtr(shifts - beta).mean()))


def evaluate_rounded_four_branch(u):
    return np.array([float(f"{value:.5e}") for value in 100 + evaluate_four_branch(u)]) - 100


def evaluate_discrete_load(u):
    """A load that is 2 higher one time in fifty, in a discrete input."""
    return 4.5 - u[:, 1:].sum(axis=1) / sqrt(u.shape[1] - 1) - 2 * (ndtr(u[:, 0]) > 0.98)


_STEPPED = float(0.98 * ndtr(-4.5) + 0.02 * ndtr(-2.5))
_P2, _P4 = float(ndtr(-2)), float(ndtr(-4))

PATHOLOGICAL = {
    "hidden-branch-2": ReliabilityProblem(
        2, evaluate_hidden_branch, compute_union_probability(_P4, ndtr(-5))
    ),
    "hidden-branch-30": ReliabilityProblem(
        30, evaluate_hidden_branch, compute_union_probability(_P4, ndtr(-5))
    ),
    "series-10": ReliabilityProblem(
        10, lambda u: 4 - u.max(axis=1), compute_union_probability(*[_P4] * 10)
    ),
    "series-50": ReliabilityProblem(
        50, lambda u: 4 - u.max(axis=1), compute_union_probability(*[_P4] * 50)
    ),
    "parallel-5": ReliabilityProblem(5, lambda u: 1.5 - u.min(axis=1), float(ndtr(-1.5)) ** 5),
    "mixed-8": ReliabilityProblem(
        8,
        lambda u: np.minimum(4 - u[:, 0], 5 * (2 - u[:, 1:4].min(axis=1))),
        compute_union_probability(_P4, _P2**3),
    ),
    "bowl-10": build_paraboloid_problem(10, 5, 0.2),
    "bowl-100": build_paraboloid_problem(100, 7, 0.06),
    "sphere-5": ReliabilityProblem(5, lambda u: 30 - (u**2).sum(axis=1), float(chdtrc(5, 30))),
    "sphere-50": ReliabilityProblem(50, lambda u: 100 - (u**2).sum(axis=1), float(chdtrc(50, 100))),
    "exponentials-10": ReliabilityProblem(
        10, lambda u: 30 - transform_to_exponential(u).sum(axis=1), gammaincc(10, 30)
    ),
    "noisy-2": build_noisy_linear_problem(2, 4, 0.1),
    "noisy-20": build_noisy_linear_problem(20, 4, 0.03),
    "six-digits": ReliabilityProblem(2, evaluate_rounded_four_branch, 2.2228e-3),
    "stepped-3": ReliabilityProblem(3, evaluate_discrete_load, _STEPPED),
    "stepped-8": ReliabilityProblem(8, evaluate_discrete_load, _STEPPED),
    "stepped-20": ReliabilityProblem(20, evaluate_discrete_load, _STEPPED),
    "pass-or-fail-4": ReliabilityProblem(4, lambda u: 0.5 - (u.sum(axis=1) > 8), _P4),
    "slot-2": build_bivariate_problem(lambda x, y: abs(x) - 1e-4, float(2 * ndtr(1e-4) - 1)),
    "remote-5": build_linear_problem(5, 9),
    "likely-3": build_linear_problem(3, -1),
}
