"""Time and memory of studies at a large problem size and at ten times that size."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Section, measure_numeth

CUBE = {"x": {"low": 0, "high": 1, "size": 8}}
NONLINEAR_SPEC = {
    "inputs": CUBE,
    "model": {"expression": "sum(x^2) + sin(3*x[0]*x[1]) + exp(x[2] - x[7])"},
}


def write_columns(path, **columns):
    np.savetxt(path, np.c_[*columns.values()], "%.6g", ",", header=",".join(columns), comments="")
    return str(path)


def write_table(directory, rows):
    rng = np.random.default_rng(rows)
    a, b, c = rng.integers(0, 5, (3, rows))
    y = 2 * np.exp(-0.4 * a) + 0.1 * b * c + rng.normal(0, 0.1, rows)
    return write_columns(Path(directory, f"{rows}.csv"), a=a, b=b, c=c, y=y)


def build_curve_spec(point_count):
    inputs = {name: {"low": 0.5, "high": 1} for name in "ab"}
    model = {"expression": {"y": "exp(-b*t)*cos(a*t)"}, "axes": {"y": "t"}}
    axis = f"linspace(0, 10, {point_count})"
    return {"inputs": inputs | {"t": axis}, "model": model, "samples": 2048}


def build_field_spec(point_count):
    field = {"kernel": "exponential", "length": 0.2, "points": f"linspace(0, 1, {point_count})"}
    inputs = {"k": {"dist": "gamma", "shape": 3, "scale": 1, "field": field}}
    return {"inputs": inputs, "model": {"expression": "max(k)"}, "samples": 5000}


def build_copula_spec(sample_count):
    inputs = {name: {"dist": "weibull", "shape": 2, "scale": 1} for name in "ab"}
    return {
        "inputs": inputs | {"c": {"dist": "lognormal", "log_mean": "a", "log_std": 0.2}},
        "copulas": [{"family": "gumbel", "inputs": ["a", "b"], "tau": 0.4}],
        "model": {"expression": "a*b + c"},
        "samples": sample_count,
    }


def build_shapley_spec(input_count):
    names = [f"x{i}" for i in range(input_count)]
    return {
        "method": "shapley",
        "inputs": {name: {"dist": "normal", "mean": 0, "std": 1} for name in names},
        "correlation": {"pearson": [["x0", "x1", 0.6]]},
        "model": {"expression": " + ".join(["x0*x1", *(f"sin({name})" for name in names)])},
    }


def build_cantilever_spec(cell_count):
    side = round((cell_count / 4) ** 0.5)
    return {
        "physics": "elasticity",
        "plane": "stress",
        "mesh": {"rectangle": {"x": [0, 4], "y": [0, 1], "cells": [4 * side, side]}},
        "youngs_modulus": 200e3,
        "poisson_ratio": 0.3,
        "body_force": [0, -1],
        "boundaries": {"left": {"displacement": 0}},
    }


def build_problems(directory):
    def build_factor_spec(rows):
        return {"data": write_table(directory, rows), "factors": ["a", "b", "c"], "response": "y"}

    def build_fit_spec(rows):
        inputs = {name: {"low": 0, "high": 5} for name in "pqr"}
        model = {"expression": "p*exp(-q*a) + r*b*c"}
        observed = {"y": {"std": 0.1}}
        return {
            "data": write_table(directory, rows),
            "inputs": inputs,
            "model": model,
            "observations": observed,
        }

    def build_distribution_spec(rows):
        values = np.random.default_rng(rows).gamma(4, 2, rows)
        return {"data": write_columns(Path(directory, f"x{rows}.csv"), x=values), "columns": ["x"]}

    def build_discrepancy_spec(rows):
        t = np.linspace(0, 10, rows)
        y = 3 * np.exp(-0.3 * t) + 0.1 * np.sin(t) + np.random.default_rng(1).normal(0, 0.05, rows)
        discrepancy = {"std": "s", "length": "l", "along": "t"}
        return {
            "data": write_columns(Path(directory, f"decay{rows}.csv"), t=t, y=y),
            "inputs": {name: {"low": 0.01, "high": 5} for name in "pqsl"},
            "model": {"expression": "p*exp(-q*t)"},
            "observations": {"y": {"std": 0.05, "discrepancy": discrepancy}},
        }

    def build_split_plot_spec(rows):
        rng = np.random.default_rng(rows)
        plot, (b, c) = rng.integers(0, rows // 10, rows), rng.integers(0, 3, (2, rows))
        y = plot % 3 + b * c + rng.normal(size=rows)[plot] + rng.normal(size=rows)
        path = Path(directory, f"plots{rows}.csv")
        data = write_columns(path, plot=plot, a=plot % 3, b=b, c=c, y=y)
        return {"data": data, "factors": ["a", "b", "c"], "whole_plots": "plot", "response": "y"}

    def build_mixture_spec(rows):
        rng = np.random.default_rng(rows)
        a, b, c = rng.dirichlet(np.ones(3), rows).T
        y, z = rng.normal([a + 3 * a * b, b - c], 0.05)
        return {
            "data": write_columns(Path(directory, f"blends{rows}.csv"), a=a, b=b, c=c, y=y, z=z),
            "factors": ["a", "b", "c"],
            "mixture": ["a", "b", "c"],
            "response": ["y", "z"],
            "degree": 2,
            "goals": {"y": {"maximize": [0, 2]}, "z": {"minimize": [-1, 1]}},
        }

    def build_plate_spec(cells):
        side = round(cells**0.5)
        mesh = {"rectangle": {"x": [0, 3], "y": [0, 1], "cells": [side, side]}}
        edges = {"all": {"robin": {"h": 5, "ambient": 0}}}
        return {"mesh": mesh, "conductivity": "1 + x*y", "source": 1, "boundaries": edges}

    def build_normal_inputs(size):
        return {"x": {"dist": "normal", "mean": 0, "std": 1, "size": size}}

    return [
        ("fem solve", "cells", 100_000, build_plate_spec),
        ("mc run", "samples", 5_000_000, lambda n: NONLINEAR_SPEC | {"samples": n}),
        ("mc sensitivity", "base samples", 100_000, lambda n: NONLINEAR_SPEC | {"samples": n}),
        (
            "mc reliability",
            "inputs",
            100,
            lambda n: {
                "inputs": build_normal_inputs(n),
                "model": {"expression": f"sum(x)/sqrt({n})"},
                "failure": "y > 4",
            },
        ),
        (
            "doe design",
            "runs",
            500,
            lambda n: {"inputs": CUBE, "design": {"method": "lhs", "runs": n}},
        ),
        ("doe analyze", "rows", 20_000, build_factor_spec),
        ("rsm fit", "rows", 20_000, lambda n: build_factor_spec(n) | {"degree": 3}),
        (
            "surrogate fit",
            "runs",
            200,
            lambda n: NONLINEAR_SPEC | {"design": {"method": "sobol", "runs": n}},
        ),
        (
            "opt minimize",
            "variables",
            50,
            lambda n: {
                "inputs": {"x": {"start": -1, "size": n}},
                "objective": "sum((x - 1)^2) + sum((x[1:] - x[:-1]^2)^2)",
            },
        ),
        ("opt fit", "rows", 20_000, build_fit_spec),
        ("bayes calibrate", "rows", 300, build_fit_spec),
        ("perm group", "points", 100, lambda n: {"named": f"S{n}"}),
        ("fem solve", "elastic cells", 1600, build_cantilever_spec),
        ("mc run", "points of a curve", 500, build_curve_spec),
        ("mc run", "points of a random field", 200, build_field_spec),
        ("mc run", "samples of dependent inputs", 100_000, build_copula_spec),
        ("mc sensitivity", "inputs, by Shapley effects", 4, build_shapley_spec),
        ("dist fit", "values", 20_000, build_distribution_spec),
        ("doe analyze", "rows of a split plot", 300, build_split_plot_spec),
        ("rsm fit", "blends with two goals", 200, build_mixture_spec),
        ("opt fit", "rows with a discrepancy", 1000, build_discrepancy_spec),
    ]


def run():
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for study, unit, size, build_spec in build_problems(directory):
            specs = [build_spec(n) | {"study": study, "seed": 1} for n in (size, 10 * size)]
            a, b = (measure_numeth(spec, report=True, rounds=1) for spec in specs)
            memory = [round(a.megabytes), round(b.megabytes)]
            rows.append([f"`{study}`", f"{size:,} {unit}", a.seconds, b.seconds, *memory])
    columns = ["Study", "Size", "Seconds", "At 10x", "MB", "At 10x"]
    return [Section("Ten times the size", "Whole processes, with their reports.", columns, rows)]
