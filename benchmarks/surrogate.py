"""One Gaussian-process fit against egobox, SMT and scikit-learn: error, coverage and time."""

from statistics import geometric_mean, mean

from benchmarks.harness import Section, measure_peer
from benchmarks.surrogate_problems import PROBLEMS

SEEDS = 10
PEERS = ("scikit-learn", "egobox", "SMT")
LIBRARIES = ("numeth", *PEERS)


def run_trials(library):
    return measure_peer("surrogate_trials.py", library, SEEDS, rounds=1).output


def summarize_trials(trials, key, aggregate=geometric_mean):
    """For each function, a figure for each library."""
    return {
        name: [aggregate([trial[key] for trial in trials[library][name]]) for library in LIBRARIES]
        for name in PROBLEMS
    }


def append_peer_ratios(metrics):
    """Each function's figures and the best peer's over numeth's, then the mean of those ratios."""
    rows = [[name, *row, min(row[1:]) / row[0]] for name, row in metrics.items()]
    return [*rows, ["geometric mean", *[""] * len(LIBRARIES), geometric_mean(r[-1] for r in rows)]]


def build_error_section(trials):
    rows = append_peer_ratios(summarize_trials(trials, "rmse"))
    worst = append_peer_ratios(summarize_trials(trials, "rmse", max))
    sizes = [f"{problem.runs} in {problem.inputs}" for problem in PROBLEMS.values()]
    method = (
        f"The RMSE on 1,000 random points, as the geometric mean over {SEEDS} scrambles of the "
        "Sobol' design. numeth has its defaults. The peers are told to use Matérn 5/2 on the two "
        "rough functions, and SMT and scikit-learn to learn the noise of the noisy one; egobox "
        "interpolates it. The advantage is the best peer's error over numeth's. The last two "
        "columns compare each library's worst seed."
    )
    columns = ["Function", "Runs in inputs", *LIBRARIES, "Advantage", "Worst seed", "Advantage"]
    table = [
        [row[0], size, *row[1:], worst_row[1], worst_row[-1]]
        for row, size, worst_row in zip(rows, [*sizes, ""], worst, strict=True)
    ]
    return Section("Surrogates: error", method, columns, table)


def build_coverage_section(trials):
    average, worst = (
        summarize_trials(trials, "coverage", mean),
        summarize_trials(trials, "coverage", min),
    )
    rows = [[name, *(f"{c:.0%}" for c in (*average[name], worst[name][0]))] for name in PROBLEMS]
    method = "The share of noise-free values inside the 95% intervals, in the same trials."
    columns = ["Function", *LIBRARIES, "numeth's worst seed"]
    return Section("Surrogates: coverage", method, columns, rows)


def build_timing_section(trials):
    method = (
        "Processor seconds on one thread to fit and predict, in the same trials. numeth's include "
        "its choice of kernel, warping and logarithm. SMT makes one start, scikit-learn three and "
        "egobox its default number."
    )
    rows = append_peer_ratios(summarize_trials(trials, "seconds"))
    return Section("Surrogates: time of a fit", method, ["Function", *LIBRARIES, "Advantage"], rows)


def run():
    trials = {library: run_trials(library) for library in LIBRARIES}
    return [
        build_error_section(trials),
        build_coverage_section(trials),
        build_timing_section(trials),
    ]
