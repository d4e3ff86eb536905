"""The true error of `mc integrate` under its defaults, on smooth and rough integrands."""

from math import cos, exp, sin, sqrt

from scipy import stats

from benchmarks.harness import Section, run_numeth

NORMAL = {"dist": "normal", "mean": 0, "std": 1}
UNIT = {"low": 0, "high": 1}
# The formula, its inputs' distribution and number, and the exact mean.
INTEGRANDS = [
    ("exp(sum(x)/4)", UNIT, 8, (4 * (exp(1 / 4) - 1)) ** 8),
    ("cos(sum(x))", UNIT, 5, cos(2.5) * (2 * sin(0.5)) ** 5),
    ("exp(3*sum(x))", NORMAL, 2, exp(9)),
    ("sum(abs(x))", NORMAL, 5, 5 * stats.halfnorm.mean()),
    ("sqrt(sum(x^2))", NORMAL, 20, stats.chi(20).mean()),
    ("where(sum(x) > 2, 1, 0)", NORMAL, 3, stats.norm.sf(2 / sqrt(3))),
]


def run():
    rows = []
    for formula, x, size, exact in INTEGRANDS:
        model = {"expression": {"y": formula}}
        spec = {"seed": 1, "inputs": {"x": x | {"size": size}}, "model": model}
        outcome = run_numeth(spec | {"study": "mc integrate"})
        monte_carlo = run_numeth(spec | {"study": "mc run", "samples": outcome["evaluations"]})
        mean = outcome["outputs.y.mean"]
        errors = [mean["value"] - exact, (mean["high"] - mean["low"]) / 2]
        errors.append(monte_carlo["outputs.y.mean.value"] - exact)
        formatted_errors = [f"{abs(error / exact):.1e}" for error in errors]
        rows.append([f"`{formula}`", size, outcome["outputs.y.method"], *formatted_errors])
    method = (
        "Relative errors of the mean by `method: auto` within 100,000 evaluations, beside random "
        "sampling with as many. The first two have uniform inputs, the rest normal."
    )
    columns = ["Integrand", "Inputs", "Chosen", "Error", "Stated half-width", "Random sampling"]
    return [Section("Integration: accuracy", method, columns, rows)]
