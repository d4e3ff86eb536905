"""The plot of the evidence of each candidate model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numeth_cli.arrays import Vector


def plot_evidence(
    names: Sequence[str], mean_log_likelihoods: Vector, log_evidences: Vector, figure: Any
) -> None:
    """Plot log evidence = mean log likelihood − information gain for each candidate."""
    axes = figure.subplots()
    positions = np.arange(len(names))
    axes.hlines(positions, log_evidences, mean_log_likelihoods, color="grey", label="Complexity")
    axes.plot(mean_log_likelihoods, positions, "o", markerfacecolor="white", label="Fit")
    axes.plot(log_evidences, positions, "o", label="Log evidence")
    axes.set(
        yticks=positions,
        yticklabels=names,
        ylim=(len(names) - 0.5, -0.5),
        xlabel="Nats (higher is better)",
    )
    figure.legend(loc="outside upper center", ncols=3)
