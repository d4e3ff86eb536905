"""The default optimiser beside SciPy's defaults, on standard problems, with calls counted."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from scipy import optimize

from benchmarks.harness import Section, run_numeth
from benchmarks.opt_problems import GLOBAL, LOCAL, Case
from numeth_cli.errors import RunError
from numeth_cli.formula import FormulaChain, parse_formula

SEEDS = range(3)
COLUMNS = [
    "problem",
    "SciPy",
    "SciPy calls",
    "numeth, formulas",
    "formula calls",
    "numeth, black box",
    "black-box calls",
]

MODEL = """
from numeth_cli.formula import FormulaChain, parse_formula

CHAIN = FormulaChain({{name: parse_formula(text) for name, text in {!r}.items()}})


def outputs(**x):
    return {{name: float(y) for name, y in CHAIN(x).items()}}
"""


class BlackBox:
    """A case's objective and constraints (≥ 0 or = 0) from one call, counting distinct points."""

    def __init__(self, case: Case):
        comparisons = [parse_formula(text).split_comparison() for text in case.conditions]
        residuals = [
            f"({b}) - ({a})" if op == "<=" else f"({a}) - ({b})" for a, op, b in comparisons
        ]
        self.kinds = ["eq" if op == "==" else "ineq" for _, op, _ in comparisons]
        self.chain = FormulaChain(
            {f"y{i}": parse_formula(t) for i, t in enumerate([case.objective, *residuals])}
        )
        self.cache = {}

    def __call__(self, x):
        if (key := tuple(x)) not in self.cache:
            values = self.chain({f"x{i + 1}": value for i, value in enumerate(x)})
            self.cache[key] = [float(y) for y in values.values()]
        return self.cache[key]

    def compute_violation(self, x):
        residuals = zip(self(x)[1:], self.kinds, strict=True)
        return max(
            (abs(residual) if kind == "eq" else -residual for residual, kind in residuals),
            default=0,
        )


def run_scipy(case, seed):
    box = BlackBox(case)
    parts = [(kind, lambda x, i=i: box(x)[i]) for i, kind in enumerate(box.kinds, 1)]
    with warnings.catch_warnings(action="ignore"):
        if case.start:
            constraints = [{"type": kind, "fun": part} for kind, part in parts]
            start = np.array(case.start, dtype=float)
            result = optimize.minimize(
                lambda x: box(x)[0], start, bounds=case.bounds, constraints=constraints
            )
        else:
            limits = {"eq": 0, "ineq": np.inf}
            constraints = [optimize.NonlinearConstraint(g, 0, limits[kind]) for kind, g in parts]
            result = optimize.differential_evolution(
                lambda x: box(x)[0], case.bounds, constraints=constraints, rng=seed
            )
    return case.is_solved(box(result.x)[0], box.compute_violation(result.x)), len(box.cache)


def run_numeth_case(case, seed, *, as_black_box):
    spec, box = case.build_spec() | {"seed": seed}, BlackBox(case)
    with tempfile.TemporaryDirectory() as directory:
        if as_black_box:
            path = Path(directory, "model.py")
            path.write_text(
                MODEL.format({name: formula.text for name, formula in box.chain.items()})
            )
            relations = [{"eq": "==", "ineq": ">="}[kind] for kind in box.kinds]
            spec |= {
                "model": {"python": f"{path}:outputs"},
                "objective": "y0",
                "constraints": [f"y{i} {relation} 0" for i, relation in enumerate(relations, 1)],
                "execution": {"on_failure": "skip"},
            }
        try:
            outcome = run_numeth(spec, workers=1)
        except RunError:
            return False, 0
    calls = outcome["evaluations"] + outcome["gradient_evaluations"]
    return case.is_solved(outcome["objective"], outcome["max_violation"]), calls


def measure_case(case):
    """Return the name, then each optimiser's solved count and median calls."""
    seeds, row = [0] if case.start else SEEDS, [case.name]
    for optimizer in (
        run_scipy,
        partial(run_numeth_case, as_black_box=False),
        partial(run_numeth_case, as_black_box=True),
    ):
        solved, calls = zip(*(optimizer(case, seed) for seed in seeds), strict=True)
        row += [sum(solved), int(np.median(calls))]
    return row


def build_section(title, method, rows, runs):
    shared = [row for row in rows if all(solved == runs for solved in row[1::2])]
    total = [f"all {len(rows)}"]
    for k in (1, 3, 5):
        total += [sum(row[k] for row in rows), round(geometric_mean(row[k + 1] for row in shared))]
    criteria_text = (
        " Solved means within 1e-5 of the best known value, with no violation above 1e-5. A call is"
        " a distinct point, or an exact gradient. The first row has the solved runs in all, and the"
        f" geometric mean of calls over the {len(shared)} problems that all three always solve."
    )
    return Section(title, method + criteria_text, COLUMNS, [total, *rows])


def build_sections(local_rows, global_rows):
    local = "The default from each problem's usual start, beside `scipy.optimize.minimize`."
    global_method = (
        f"The default with no start, beside SciPy's `differential_evolution`; {len(SEEDS)} seeds."
    )
    return [
        build_section("Local optimisation", local, local_rows, 1),
        build_section("Global optimisation", global_method, global_rows, len(SEEDS)),
    ]


def run():
    return build_sections(
        [measure_case(case) for case in LOCAL], [measure_case(case) for case in GLOBAL]
    )
