"""The ranking table of a model comparison."""

from typing import Any

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.results import Table, format_value


def build_ranking_table(ranked_names: list[str], candidates: dict[str, dict[str, Any]]) -> Table:
    rows = []
    for name in ranked_names:
        candidate = candidates[name]
        p, std_error = candidate["probability"], candidate["probability_std_error"]
        probability = format_value(Estimate(p, max(std_error, 1e-5 * p)))
        terms = (f"{candidate[key]:.2f}" for key in ("fit", "complexity"))
        rows.append((name, probability, candidate["log_evidence"], *terms))
    return Table(
        "Candidates",
        ["Candidate", "Probability", "Log evidence", "Fit", "Complexity"],
        rows,
        "Log evidence = fit (the mean log likelihood) − complexity (the information gained). "
        "Wider priors lower the evidence.",
    )
