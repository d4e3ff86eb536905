"""The figures of `mc run`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.names import strip_index
from numeth_cli.results import DeferredPlot, Figure

if TYPE_CHECKING:  # the process that draws needs none of these
    from numeth_cli.algorithms.sampling.accumulators import SampleAccumulator
    from numeth_cli.algorithms.sampling.chunk import SampleChunk
    from numeth_cli.studies.common.sampling.fields import MonteCarloEstimates

MAX_PANELS = 4
MIN_PLOTTED_SAMPLE_COUNT = 32


def build_figures(
    estimates: MonteCarloEstimates,
    pilot: SampleChunk,
    history: Callable[[], list[SampleAccumulator]],
    confidence: float,
) -> list[Figure]:
    varying = [name for name, y in estimates.outputs.items() if y.max > y.min]
    scalars = [name for name in varying if not name.endswith("]")]
    vectors = list(dict.fromkeys(strip_index(name) for name in varying if name not in scalars))
    shown, figures = (scalars or varying)[: MAX_PANELS if scalars else 1], []
    if shown:
        pilot_count = pilot.shape[0] * pilot.shape[1]
        caption = f"From the first {pilot_count:,} samples. " if pilot_count < estimates.n else ""
        caption += "Dots mark the estimated quantiles."
        if len(shown) < len(varying):
            caption += f" {len(shown)} of {len(varying)} varying outputs are shown."
        draw: Callable[[Any], object] = DeferredPlot(
            _plot_distributions, partial(_sort_samples, shown, estimates, pilot)
        )
        size = _get_figure_size(len(shown))
        figures.append(Figure("distribution", "Histogram and CDF", draw, caption, size))
    if vectors:
        draw = partial(_plot_vector_profiles, vectors[:MAX_PANELS], estimates)
        size = _get_figure_size(min(len(vectors), MAX_PANELS))
        figures.append(Figure("vectors", "Vector outputs, element by element", draw, size=size))
    events = [name for name, p in estimates.probabilities.items() if p.value > 0][:MAX_PANELS]
    if (shown or events) and estimates.n > MIN_PLOTTED_SAMPLE_COUNT:
        draw = DeferredPlot(_plot_convergence, partial(_tabulate_history, shown, events, history))
        caption = f"Each estimate as the sample grew, with its {100 * confidence:g}% interval "
        caption += "for the sampling error alone."
        size = _get_figure_size((len(shown) + len(events) + 1) // 2)
        figures.append(Figure("convergence", "Convergence", draw, caption, size))
    return figures


def _get_figure_size(rows: int) -> tuple[float, float]:
    return 7.0, 0.8 + 2.2 * rows


def _sort_samples(
    names: Sequence[str], estimates: MonteCarloEstimates, pilot: SampleChunk
) -> dict[str, tuple[Vector, Vector, Vector]]:
    """Return each output's finite values in order, their weights, and its estimated quantiles."""
    samples = {}
    for name in names:
        y = pilot.outputs[name].ravel()
        order = np.argsort(y)[: np.isfinite(y).sum()]
        weights = np.ones(y.size) if pilot.weights is None else pilot.weights.ravel()
        quantiles = np.array([q.value for q in estimates.outputs[name].quantiles])
        samples[name] = y[order], weights[order] / weights[order].sum(), quantiles
    return samples


def _plot_distributions(samples: Mapping[str, tuple[Vector, Vector, Vector]], figure: Any) -> None:
    panels = figure.subplots(len(samples), 2, squeeze=False)
    for (name, (y, weights, quantiles)), (left, right) in zip(samples.items(), panels, strict=True):
        if not y.size:
            continue
        cumulative = np.cumsum(weights)
        _plot_histogram(left, y, weights, cumulative)
        left.set_xlabel(name)
        indices = np.unique(np.searchsorted(cumulative[:-1], np.linspace(0, 1, 1001)))
        right.step(np.r_[y[0], y[indices]], np.r_[0, cumulative[indices]], where="post")
        right.plot(quantiles, np.interp(quantiles, y, cumulative), "o", color="C1", markersize=4)
        right.set(xlabel=name, ylabel="Cumulative probability", xlim=left.get_xlim())
        for axes in (left, right):
            axes.locator_params(axis="x", nbins=5)


def _plot_histogram(axes: Any, y: Vector, weights: Vector, cumulative: Vector) -> None:
    atoms, index = np.unique(y, return_inverse=True)
    if atoms.size <= min(30, y.size // 3):
        axes.vlines(atoms, 0, np.bincount(index, weights), linewidth=4)
        axes.set(ylabel="Probability", ylim=(0, None))
        return
    # Trim 0.1% of the mass, or a heavy tail would leave nearly all of it in one bin.
    low, high = y[np.searchsorted(cumulative[:-1], [5e-4, 1 - 5e-4])]
    low, high = (low, high) if high > low else (y[0], y[-1])
    edge_count = int(np.clip(2 * y.size ** (1 / 3), 5, 80))
    edges = np.unique(np.linspace(low, high, edge_count))
    if edges.size > 1:
        axes.stairs(np.histogram(y, edges, weights=weights)[0] / np.diff(edges), edges, fill=True)
    axes.set_ylabel("Probability density")


def _plot_vector_profiles(
    names: Sequence[str], estimates: MonteCarloEstimates, figure: Any
) -> None:
    for name, axes in zip(names, figure.subplots(len(names), squeeze=False)[:, 0], strict=True):
        elements = [y for key, y in estimates.outputs.items() if key.startswith(f"{name}[")]
        mean = np.array([y.mean.value for y in elements])
        std = np.array([y.std.value for y in elements])
        axes.plot(mean, label="mean")
        axes.fill_between(range(mean.size), mean - std, mean + std, alpha=0.25, label="± std")
        axes.set(xlabel="Element", ylabel=name)
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend()


def _tabulate_history(
    outputs: Sequence[str], events: Sequence[str], history: Callable[[], list[SampleAccumulator]]
) -> dict[str, Matrix]:
    """Return, by label, rows of the sample size, the estimate and the ends of its interval."""
    checkpoints = [each for each in history() if each.n >= MIN_PLOTTED_SAMPLE_COUNT]
    series: dict[str, list[Estimate]] = {
        **{f"Mean of {name}": [c.estimate_mean(name) for c in checkpoints] for name in outputs},
        **{f"P({name})": [c.estimate_probability(name) for c in checkpoints] for name in events},
    }
    return {
        label: np.array(
            [[c.n, e.value, e.low, e.high] for c, e in zip(checkpoints, estimates, strict=True)]
        ).T
        for label, estimates in series.items()
    }


def _plot_convergence(series: Mapping[str, Matrix], figure: Any) -> None:
    for index, (label, (n, value, low, high)) in enumerate(series.items(), 1):
        axes = figure.add_subplot((len(series) + 1) // 2, min(len(series), 2), index)
        axes.plot(n, value, marker="o", markersize=3)
        axes.fill_between(n, low, high, alpha=0.25, linewidth=0)
        axes.set(xscale="log", xlabel="Samples", ylabel=label)
        if label.startswith("P(") and np.nanmax(high) > 4 * high[-1]:
            axes.set_ylim(0, 4 * high[-1])
