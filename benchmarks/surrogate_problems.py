"""Standard test functions for emulators, each on the unit cube, and one trial of a fitter."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt


def _scale_to_bounds(u, *ranges):
    low, high = np.array(ranges).T
    return (low + u * (high - low)).T


def evaluate_branin(u):
    a, b = _scale_to_bounds(u, (-5, 10), (0, 15))
    return (b - 5.1 * (a / (2 * pi)) ** 2 + 5 * a / pi - 6) ** 2 + (10 - 1.25 / pi) * cos(a) + 10


def evaluate_hartmann(u):
    widths = np.array([[3, 10, 30], [0.1, 10, 35]] * 2)
    centres = [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    return -exp(-(widths * (u[:, None] - 1e-4 * np.array(centres)) ** 2).sum(2)) @ [1, 1.2, 3, 3.2]


def evaluate_ishigami(u):
    a, b, c = (pi * (2 * u - 1)).T
    return (1 + 0.1 * c**4) * sin(a) + 7 * sin(b) ** 2


def evaluate_otl_circuit(u):
    ranges = (50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300)
    rb1, rb2, rf, rc1, rc2, gain = _scale_to_bounds(u, *ranges)
    load = gain * (rc2 + 9)
    base = 12 * rb2 / (rb1 + rb2)
    return ((base + 0.74) * load + 11.35 * rf + 0.74 * rf * load / rc1) / (load + rf)


def evaluate_piston(u):
    ranges = (30, 60), (0.005, 0.02), (0.002, 0.01), (1e3, 5e3), (9e4, 11e4), (290, 296), (340, 360)
    mass, area, v0, k, p0, ambient, t0 = _scale_to_bounds(u, *ranges)
    force, gas = p0 * area + 19.62 * mass - k * v0 / area, p0 * v0 * ambient / t0
    volume = area / (2 * k) * (sqrt(force**2 + 4 * k * gas) - force)
    return 2 * pi * sqrt(mass / (k + area**2 * gas / volume**2))


def evaluate_borehole(u):
    rw, r, tu, hu = _scale_to_bounds(
        u[:, :4], (0.05, 0.15), (100, 5e4), (63070, 115600), (990, 1110)
    )
    tl, hl, length, kw = _scale_to_bounds(
        u[:, 4:], (63.1, 116), (700, 820), (1120, 1680), (9855, 12045)
    )
    return 2 * pi * (hu - hl) / (log(r / rw) * (1 / tu + 1 / tl) + 2 * length / (rw**2 * kw))


def evaluate_wing_weight(u):
    area, fuel, aspect, sweep, q = _scale_to_bounds(
        u[:, :5], (150, 200), (220, 300), (6, 10), (-10, 10), (16, 45)
    )
    ranges = (0.5, 1), (0.08, 0.18), (2.5, 6), (1700, 2500), (0.025, 0.08)
    taper, thickness, load, gross, paint = _scale_to_bounds(u[:, 5:], *ranges)
    c = cos(np.radians(sweep))
    shape = (aspect / c**2) ** 0.6 * taper**0.04 * (100 * thickness / c) ** -0.3
    return (
        0.036 * area**0.758 * fuel**0.0035 * q**0.006 * shape * (load * gross) ** 0.49
        + area * paint
    )


def evaluate_robot_arm(u):
    return np.abs((u[:, :4] * exp(2j * pi * u[:, 4:].cumsum(axis=1))).sum(axis=1))


def evaluate_oblique_kink(u):
    return np.abs(u[:, 0] + 0.5 * u[:, 1] - 0.7) + sin(3 * u[:, 1]) * u[:, 2]


def evaluate_friedman(u):
    return 10 * sin(pi * u[:, 0] * u[:, 1]) + 20 * (u[:, 2] - 0.5) ** 2 + 10 * u[:, 3] + 5 * u[:, 4]


@dataclass(frozen=True)
class SurrogateProblem:
    function: Callable
    inputs: int
    runs: int
    rough: bool = False  # The peers are then given a Matérn kernel.
    noise: float = 0.0  # They are told that there is some.


PROBLEMS = {
    "branin": SurrogateProblem(evaluate_branin, 2, 40),
    "hartmann": SurrogateProblem(evaluate_hartmann, 3, 100),
    "ishigami": SurrogateProblem(evaluate_ishigami, 3, 100),
    "circuit": SurrogateProblem(evaluate_otl_circuit, 6, 100),
    "piston": SurrogateProblem(evaluate_piston, 7, 150),
    "borehole": SurrogateProblem(evaluate_borehole, 8, 200),
    "wing": SurrogateProblem(evaluate_wing_weight, 10, 150),
    "robot_arm": SurrogateProblem(evaluate_robot_arm, 8, 200, rough=True),
    "kink": SurrogateProblem(evaluate_oblique_kink, 3, 100, rough=True),
    "noisy": SurrogateProblem(evaluate_friedman, 5, 150, noise=0.5),
}


def run_trial(fit_and_predict, problem, seed):
    """RMSE and coverage of the noise-free function, and the seconds to fit and predict."""
    from scipy.stats import qmc

    rng = np.random.default_rng(seed)
    x = qmc.Sobol(problem.inputs, seed=100 + seed).random_base2(8)[: problem.runs]
    y = problem.function(x) + problem.noise * rng.normal(size=len(x))
    x_test = rng.random((1000, problem.inputs))
    start = time.process_time()
    mean, std = fit_and_predict(x, y, x_test, problem)
    seconds = time.process_time() - start
    errors = np.ravel(mean) - problem.function(x_test)
    covered = np.abs(errors) <= 1.96 * np.ravel(std)
    return {"rmse": sqrt(np.mean(errors**2)), "coverage": covered.mean(), "seconds": seconds}
