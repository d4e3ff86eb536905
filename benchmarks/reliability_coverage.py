"""How often the 95% intervals of each reliability method hold the true probability."""

import numpy as np

from benchmarks.harness import Section
from benchmarks.reliability import TARGET_COV, solve
from benchmarks.reliability_problems import PUBLISHED

PROBLEMS = ["four-branch", "RP8", "RP22", "RP25", "RP28", "RP54", "RP75", "plane-100"]
# The method, `is_inexpensive`, the seed count, and the problems that it cannot solve.
METHODS = {
    "`auto`, formula": ("auto", True, 400, []),
    "`auto`, per point": ("auto", False, 600, []),
    "`monte_carlo`": ("monte_carlo", False, 600, ["RP28", "plane-100"]),
    "`importance`": ("importance", False, 600, []),
    "`subset`": ("subset", False, 400, []),
}


def build_row(label):
    method, is_inexpensive, seeds, excluded_problems = METHODS[label]
    problems = [PUBLISHED[name] for name in PROBLEMS if name not in excluded_problems]
    calls, covered, ratios = [], [], []
    for seed in range(seeds):
        problem = problems[seed % len(problems)]
        call_count, p = solve(method, problem, seed, is_inexpensive, 10**7)
        calls.append(call_count)
        covered.append(p.low <= problem.probability <= p.high)
        ratios.append(p.value / problem.probability)
    errors = np.array(ratios) - 1
    percentages = [f"{np.mean(covered):.1%}", f"{errors.mean():+.1%}", f"{abs(errors).max():.0%}"]
    return [label, len(problems), seeds, int(np.median(calls)), *percentages]


def build_sections(rows):
    method = (
        f"The share of seeds for which the 95% interval holds the truth, at `target_cov: "
        f"{TARGET_COV}`. The seeds take these problems in turn, less those beyond a method's "
        f"reach: {', '.join(PROBLEMS)}. Chance alone moves a coverage by 0.9 to 1.4 points."
    )
    columns = ["Method", "Problems", "Seeds", "Median calls", "Coverage", "Bias", "Largest error"]
    return [Section("Reliability: coverage", method, columns, rows)]


def run():
    return build_sections([build_row(label) for label in METHODS])
