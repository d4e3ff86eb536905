"""Test functions with random inputs, and their statistics by brute force without numeth.

No method is tuned on these. Each formula is valid both in a spec and as NumPy code.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

QUANTILE_LEVEL = 0.95
_FUNCTIONS = ("abs", "cos", "exp", "floor", "log", "pi", "sin", "sqrt", "tanh", "where")
_NAMESPACE = {name: getattr(np, name) for name in _FUNCTIONS}
_NAMESPACE |= {"max": np.maximum, "min": np.minimum}


def create_uniform(low=0, high=1):
    return {"dist": "uniform", "low": low, "high": high}


def create_normal(mean=0, std=1):
    return {"dist": "normal", "mean": mean, "std": std}


def create_lognormal(log_mean, log_std):
    return {"dist": "lognormal", "log_mean": log_mean, "log_std": log_std}


def _to_scipy_distribution(block):
    if block["dist"] == "uniform":
        return stats.uniform(block["low"], block["high"] - block["low"])
    if block["dist"] == "normal":
        return stats.norm(block["mean"], block["std"])
    return stats.lognorm(block["log_std"], scale=np.exp(block["log_mean"]))


@dataclass(frozen=True)
class UncertaintyProblem:
    kind: str  # smooth, kinked, long-tailed or discontinuous
    inputs: dict  # a spec's `inputs` block
    formula: str

    @property
    def spec(self):
        """The `inputs` and `model` of a spec, with the output y."""
        return {"inputs": self.inputs, "model": {"expression": {"y": self.formula}}}

    def to_inputs(self, u):
        """Map points (n, d) of the unit cube to the inputs' distributions."""
        marginals = map(_to_scipy_distribution, self.inputs.values())
        return np.column_stack([m.ppf(column) for m, column in zip(marginals, u.T, strict=True)])

    def evaluate(self, x):
        return eval(self.formula, _NAMESPACE | dict(zip(self.inputs, x.T, strict=True)))

    @cached_property
    def reference(self):
        """Statistics from 2^18 Sobol' points; `probability` is that of y > `threshold`."""
        d = len(self.inputs)
        u = stats.qmc.Sobol(2 * d, seed=0).random_base2(18) + 2.0**-31
        a, b = self.to_inputs(u[:, :d]), self.to_inputs(u[:, d:])
        y_a, y_b = self.evaluate(a), self.evaluate(b)
        y = np.append(y_a, y_b)
        changes = [self.evaluate(np.where(np.arange(d) == j, b, a)) - y_a for j in range(d)]
        threshold = float(f"{np.quantile(y, 0.97):.4g}")
        return {
            "mean": y.mean(),
            "std": y.std(),
            "quantile": np.quantile(y, QUANTILE_LEVEL),
            "threshold": threshold,
            "probability": np.mean(y > threshold),
            "first": np.mean((y_b - y.mean()) * changes, axis=1) / y.var(),
            "total": np.mean(np.square(changes), axis=1) / (2 * y.var()),
        }


def create_unit_inputs(names):
    return dict.fromkeys(names, create_uniform())


PROBLEMS = {
    "friedman": UncertaintyProblem(
        "smooth",
        create_unit_inputs("abcde"),
        "10*sin(pi*a*b) + 20*(c - 0.5)**2 + 10*d + 5*e",
    ),
    "circuit": UncertaintyProblem(
        "smooth",
        {
            "a": create_uniform(50, 150),
            "b": create_uniform(25, 70),
            "f": create_uniform(0.5, 3),
            "c": create_uniform(1.2, 2.5),
            "d": create_uniform(0.25, 1.2),
            "g": create_uniform(50, 300),
        },
        "((12*b/(a + b) + 0.74 + 0.74*f/c)*g*(d + 9) + 11.35*f) / (g*(d + 9) + f)",
    ),
    "oscillator": UncertaintyProblem(
        "smooth",
        {
            "m": create_normal(1, 0.05),
            "k": create_normal(1.1, 0.1),
            "r": create_normal(0.5, 0.05),
            "f": create_normal(1, 0.2),
            "t": create_normal(1, 0.2),
        },
        "2*f/k*sin(sqrt(k/m)*t/2) - 3*r",
    ),
    "g_function": UncertaintyProblem(
        "kinked",
        create_unit_inputs("abcd"),
        "abs(4*a - 2) * (abs(4*b - 2) + 1)/2 * (abs(4*c - 2) + 4.5)/5.5 * (abs(4*d - 2) + 9)/10",
    ),
    "two_load_paths": UncertaintyProblem(
        "kinked",
        dict.fromkeys("abc", create_normal()),
        "max(2 + a + 0.3*b*c, 1 - 1.5*b + 0.2*a**2)",
    ),
    "contact": UncertaintyProblem(
        "kinked",
        {"f": create_normal(10, 2), "k": create_uniform(4, 6), "g": create_uniform(1.8, 2.8)},
        "f/k + 6*max(f/k - g, 0)",
    ),
    "fatigue": UncertaintyProblem(
        "long-tailed",
        {
            "s": create_lognormal(0, 0.15),
            "c": create_lognormal(0, 0.4),
            "m": create_normal(3, 0.2),
            "r": create_uniform(0, 0.5),
        },
        "c*(1.3*s)**m + r",
    ),
    "resonance": UncertaintyProblem(
        "long-tailed",
        {"w": create_normal(0.7, 0.12), "z": create_uniform(0.05, 0.1), "f": create_normal(1, 0.1)},
        "f / sqrt((1 - w**2)**2 + (2*z*w)**2)",
    ),
    "corner_peak": UncertaintyProblem(
        "long-tailed",
        create_unit_inputs("abcd"),
        "100*(1 + 1.2*a + 0.8*b + 0.5*c + 0.3*d)**-5",
    ),
    "genz_step": UncertaintyProblem(
        "discontinuous",
        create_unit_inputs("abc"),
        "where(max(a - 0.7, b - 0.6) > 0, 0, exp(a + 0.7*b + 0.5*c))",
    ),
    "transition": UncertaintyProblem(
        "discontinuous",
        {"v": create_lognormal(0, 0.3), "d": create_uniform(0.8, 1.2), "r": create_normal(1, 0.1)},
        "r*where(v*d > 1.2, 1.6*v**1.75, v)/d",
    ),
    "staircase": UncertaintyProblem(
        "discontinuous",
        create_unit_inputs("abcd"),
        "floor(2*a + 1.5*b) + 2*c**2 + 0.5*d",
    ),
}
