"""Model calls and true error of `mc reliability` on a per-point function, beside OpenTURNS."""

import numpy as np

from benchmarks.harness import Section, measure_peer
from benchmarks.reliability_problems import PATHOLOGICAL, PUBLISHED
from numeth_cli.algorithms.reliability.limit_state import LimitState
from numeth_cli.algorithms.reliability.methods import compute_confidence_interval, run_sampling

TARGET_COV = 0.1
SEEDS, PEER_SEEDS = 20, 5


def solve(method, problem, seed, is_inexpensive=False, budget=10**5):
    """(calls, estimate), as the study finds them; the model is called directly, to save time."""
    g = LimitState(lambda u, _: problem.g(u), problem.dimension, budget, is_inexpensive)
    result = run_sampling(method, g, TARGET_COV, np.random.default_rng(seed))
    return g.call_count, compute_confidence_interval(result.estimate, 0.95)


def format_rms_error(values, problem):
    return f"{np.sqrt(np.mean((np.array(values) / problem.probability - 1) ** 2)):.0%}"


def build_numeth_cells(problem):
    calls, estimates = zip(*(solve("auto", problem, seed) for seed in range(SEEDS)), strict=True)
    covered = np.mean([p.low <= problem.probability <= p.high for p in estimates])
    error = format_rms_error([p.value for p in estimates], problem)
    return [
        problem.dimension,
        problem.probability,
        int(np.median(calls)),
        max(calls),
        error,
        f"{covered:.0%}",
    ]


def build_published_row(name):
    problem = PUBLISHED[name]
    row = [name, *build_numeth_cells(problem)[:-1]]
    peer = measure_peer("reliability_openturns.py", name, PEER_SEEDS, rounds=1).output
    for runs in peer.values():
        calls, values = zip(*runs, strict=True)
        row += (
            ["–", "fails"]
            if None in values
            else [int(np.median(calls)), format_rms_error(values, problem)]
        )
    return row


def build_pathological_row(name):
    return [name, *build_numeth_cells(PATHOLOGICAL[name])]


def build_sections(published, pathological):
    numeth_columns = ["Problem", "Inputs", "Probability", "Calls", "Most calls", "Error"]
    return [
        Section(
            "Reliability: calls and true error",
            f"`auto` with `target_cov: {TARGET_COV}` on a per-point function, over {SEEDS} seeds: "
            f"median and largest calls, and the root-mean-square true error. OpenTURNS, over "
            f"{PEER_SEEDS} seeds and aiming at the same target, runs subset simulation (sized by "
            "a pilot that is not counted), and FORM followed by importance sampling, which is "
            "cheaper where it works.",
            [*numeth_columns, "Subset calls", "Subset error", "FORM + IS calls", "FORM + IS error"],
            published,
        ),
        Section(
            "Reliability: awkward limit states",
            "The same on synthetic problems that defeat common methods, within the default "
            "100,000 calls. Coverage is that of the 95% interval.",
            [*numeth_columns, "Coverage"],
            pathological,
        ),
    ]


def run():
    return build_sections(
        list(map(build_published_row, PUBLISHED)), list(map(build_pathological_row, PATHOLOGICAL))
    )
