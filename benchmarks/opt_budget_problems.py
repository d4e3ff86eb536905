"""Design problems with two objectives or with chance constraints, and their exact solutions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri

REFERENCE_POINT = 1.1  # in each objective, with the exact front scaled to the unit square


@dataclass(frozen=True)
class ParetoProblem:
    objectives: tuple[str, str]
    bounds: dict[str, tuple[float, float]]
    build_pareto_superset: Callable[[], np.ndarray]  # (variables, points)

    def evaluate_objectives(self, x):
        scope = vars(np) | dict(zip(self.bounds, x, strict=True))
        return np.array([eval(formula, scope) for formula in self.objectives]).T

    def compute_hypervolume_gaps(self, design_sets):
        """Return the fraction of the exact front's hypervolume that each set (n, d) lacks."""
        front = extract_front(self.evaluate_objectives(self.build_pareto_superset()))
        ideal, span = front.min(axis=0), np.ptp(front, axis=0)

        def compute_hypervolume(values):
            f = np.minimum((extract_front(values) - ideal) / span, REFERENCE_POINT)
            return np.diff(f[:, 0], append=REFERENCE_POINT) @ (REFERENCE_POINT - f[:, 1])

        volumes = [
            compute_hypervolume(self.evaluate_objectives(np.transpose(x))) for x in design_sets
        ]
        return 1 - np.array(volumes) / compute_hypervolume(front)


def extract_front(values):
    values = values[np.lexsort(values.T[::-1])]
    return values[values[:, 1] < np.minimum.accumulate(np.append(np.inf, values[:-1, 1]))]


PARETO_PROBLEMS = {
    "Branin-Currin": ParetoProblem(
        (
            "(15*b - 5.1*(15*a - 5)**2/(4*pi**2) + 5*(15*a - 5)/pi - 6)**2"
            " + 10*(1 - 1/(8*pi))*cos(15*a - 5) + 10",
            "(1 - exp(-1/(2*b + 1e-12))) * (2300*a**3 + 1900*a**2 + 2092*a + 60)"
            " / (100*a**3 + 500*a**2 + 4*a + 20)",
        ),
        {"a": (0, 1), "b": (0, 1)},
        lambda: np.reshape(np.meshgrid(*[np.linspace(0, 1, 1500)] * 2), (2, -1)),
    ),
    "ZDT3": ParetoProblem(
        ("a", "1 + 3*(b + c + d) - sqrt(a*(1 + 3*(b + c + d))) - a*sin(10*pi*a)"),
        dict.fromkeys("abcd", (0, 1)),
        lambda: np.outer([1, 0, 0, 0], np.linspace(0, 1, 20_000)),
    ),
}


@dataclass(frozen=True)
class ReliabilityProblem:
    """Each output g of `model` has the limit prob(g < 0) <= `max_probability`."""

    inputs: dict[str, dict]  # the two design variables first
    model: dict[str, str]
    objective: str
    max_probability: float
    compute_probabilities: Callable[[float, float], list[float]]
    near_optimum: tuple[float, float]
    explicit_constraints: tuple[str, ...] = ()  # each is at most 0

    @property
    def variables(self):
        return list(self.inputs)[:2]

    def evaluate_formula(self, formula, design):
        return eval(formula, dict(zip(self.variables, design, strict=True)))

    def compute_optimal_objective(self):
        scale = np.array(self.near_optimum)

        def evaluate_margins(x):
            indices = ndtri(self.max_probability) - ndtri(self.compute_probabilities(*x * scale))
            explicit = [-self.evaluate_formula(c, x * scale) for c in self.explicit_constraints]
            return np.append(np.minimum(indices, 10), explicit)

        result = minimize(
            lambda x: np.log(self.evaluate_formula(self.objective, x * scale)),
            np.ones(2),
            method="SLSQP",
            constraints={"type": "ineq", "fun": evaluate_margins},
            options={"eps": 1e-5},
        )
        assert result.success, result.message
        return float(np.exp(result.fun))


def build_normal_input(mean, std):
    return {"dist": "normal", "mean": mean, "std": std}


def build_lognormal_input(median, log_std):
    return {"dist": "lognormal", "log_mean": float(np.log(median)), "log_std": log_std}


def compute_cantilever_probabilities(w, t):
    """Stress is linear in normal loads. Deflection is normal in E given the loads."""
    a, b = 600 / (w * w * t), 600 / (w * t * t)
    stress = ndtr((500 * a + 1000 * b - 40_000) / np.linalg.norm([100 * a, 100 * b, 2000]))
    z, weights = np.polynomial.hermite_e.hermegauss(60)
    load = np.hypot((500 + 100 * z[:, None]) / w**2, (1000 + 100 * z) / t**2)
    conditional = ndtr((4e6 * load / (w * t * 2.2535) - 2.9e7) / 1.45e6)
    return [stress, weights @ conditional @ weights / (2 * np.pi)]


def compute_column_probabilities(b, h):
    log_median = np.log(0.6 * np.pi**2 * 1e4 * b * h**3 / (12 * 3000**2))
    return [ndtr((np.log(1.4622e6) - log_median) / np.linalg.norm([0.1, 0.05, 0.02]))]


def compute_oscillating_probabilities(d1, d2):
    """The first limit state is a sum of two independent terms, each taken at 50,000 quantiles."""
    levels = (np.arange(50_000) + 0.5) / 50_000
    x1, x2 = d1 + 0.1 * ndtri(levels), d2 + 0.1 * ndtri(levels)
    second_terms = np.sort(-1.1 * x2 * np.sin(2 * x2))
    conditional = np.interp(x1 * np.sin(4 * x1), second_terms, levels, 0, 1)
    return [conditional.mean(), ndtr((3 - d1 - d2) / np.sqrt(0.02))]


RELIABILITY_PROBLEMS = {
    "cantilever": ReliabilityProblem(
        {
            "w": {"low": 1, "high": 4},
            "t": {"low": 1, "high": 4},
            "R": build_normal_input(40_000, 2000),
            "E": build_normal_input(2.9e7, 1.45e6),
            "X": build_normal_input(500, 100),
            "Y": build_normal_input(1000, 100),
        },
        {
            "g1": "R - 600*Y/(w*t**2) - 600*X/(w**2*t)",
            "g2": "2.2535 - 4e6/(E*w*t)*sqrt((Y/t**2)**2 + (X/w**2)**2)",
        },
        "w*t",
        0.00135,
        compute_cantilever_probabilities,
        (2.45, 3.89),
    ),
    "column buckling": ReliabilityProblem(
        {
            "b": {"low": 150, "high": 350},
            "h": {"low": 150, "high": 350},
            "k": build_lognormal_input(0.6, 0.1),
            "E": build_lognormal_input(1e4, 0.05),
            "L": build_lognormal_input(3000, 0.01),
        },
        {"g": "k*pi**2*E*b*h**3/(12*L**2) - 1.4622e6"},
        "b*h",
        0.05,
        compute_column_probabilities,
        (238, 238),
        ("h - b",),
    ),
    "oscillating limit state": ReliabilityProblem(
        {
            "d1": {"low": 0, "high": 3.7},
            "d2": {"low": 0, "high": 4},
            "x1": build_normal_input("d1", 0.1),
            "x2": build_normal_input("d2", 0.1),
        },
        {"g1": "-x1*sin(4*x1) - 1.1*x2*sin(2*x2)", "g2": "x1 + x2 - 3"},
        "(d1 - 3.7)**2 + (d2 - 4)**2",
        0.02275,
        compute_oscillating_probabilities,
        (2.84, 3.23),
    ),
}
