"""Parametric families in unconstrained coordinates θ, with starting values for a search."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from math import inf, pi, sqrt

import numpy as np
import scipy

from numeth_cli.algorithms.fitting.sample import CensoredSample
from numeth_cli.algorithms.probability import scipy_family
from numeth_cli.algorithms.probability.conditional import (
    PointwiseDistribution,
    build_pointwise_distribution,
)
from numeth_cli.arrays import Array, Matrix, Vector

NAMED_PARAMETERS = {
    "normal": ("mean", "std"),
    "lognormal": ("log_mean", "log_std"),
    "gumbel": ("location", "scale"),
    "weibull": ("shape", "scale"),
    "gamma": ("shape", "scale"),
    "exponential": ("mean",),
    "beta": ("alpha", "beta"),
    "uniform": ("low", "high"),
    "triangular": ("low", "mode", "high"),
}
_LOCATIONS = {"mean", "location", "loc", "low", "mode", "high"}  # In the units of the data.
_SHAPE_GRID = (-0.5, -0.2, -0.05, 0.05, 0.2, 0.5, 0.9, 1.5, 3.0, 6.0, 15.0, 50.0)
_MAX_GRID_SIZE = 150


@dataclass(frozen=True)
class Family:
    """A named family or one of `scipy.stats`. θ holds the logarithm of a positive parameter."""

    name: str
    fixed: Mapping[str, float]
    free: tuple[str, ...]
    is_positive: tuple[bool, ...]

    @classmethod
    def from_name(cls, name: str, fixed: Mapping[str, float]) -> Family:
        free = tuple(each for each in list_parameters(name) if each not in fixed)
        if name in NAMED_PARAMETERS:
            signed = set() if name == "exponential" else {*_LOCATIONS, "log_mean"}
            return cls(name, fixed, free, tuple(each not in signed for each in free))
        shapes = _list_valid_shapes(name, fixed)
        is_positive = [
            each == "scale" or (shapes.get(each, -np.ones(1)) > 0).all() for each in free
        ]
        return cls(name, fixed, free, tuple(map(bool, is_positive)))

    @property
    def is_discrete(self) -> bool:
        return self.name not in NAMED_PARAMETERS and scipy_family.is_discrete(self.name)

    @property
    def is_location(self) -> Array:
        return np.isin(self.free, [*_LOCATIONS]) & ~np.array(self.is_positive)

    @np.errstate(over="ignore")
    def to_parameters(self, theta: Array) -> dict[str, Array]:
        """Return the free parameters, from `theta` of shape (..., p)."""
        values = np.where(self.is_positive, np.exp(theta), theta)
        return {name: values[..., j] for j, name in enumerate(self.free)}

    def build_distribution(self, theta: Array) -> PointwiseDistribution:
        """Return distributions that broadcast against values of shape (..., n)."""
        fixed = {name: np.array(value) for name, value in self.fixed.items()}
        parameters = self.to_parameters(theta[..., None, :])
        return build_pointwise_distribution(self.name, fixed | parameters)

    @np.errstate(all="ignore")
    def compute_log_likelihood(self, theta: Array, sample: CensoredSample) -> Array:
        """Return ℓ(θ) for `theta` of shape (..., p), and -inf where it is undefined or infinite."""
        distribution = self.build_distribution(theta)
        terms = distribution.log_pdf(sample.values)
        if sample.sides.any():
            scores = distribution.to_normal(sample.values)
            terms = np.where(sample.sides, scipy.special.log_ndtr(-sample.sides * scores), terms)
        total = (terms * sample.counts).sum(axis=-1)
        return np.where(np.isfinite(total), total, -inf)

    @np.errstate(all="ignore")
    def list_starts(self, sample: CensoredSample) -> Matrix:
        """Return candidates for θ of shape (count, p), some of which may be infeasible."""
        if self.name in NAMED_PARAMETERS:
            starts = _match_moments(self.name, sample)
        else:
            starts = _match_quantiles(self, sample)
        values = np.column_stack([starts[name] for name in self.free])
        return np.where(self.is_positive, np.log(values), values)


def list_parameters(name: str) -> tuple[str, ...]:
    """Return the parameters that are estimated unless fixed."""
    if name in NAMED_PARAMETERS:
        return NAMED_PARAMETERS[name]
    shapes, optional = scipy_family.get_family_parameters(name)
    return tuple(shapes if scipy_family.is_discrete(name) else shapes + optional)


def compute_mean_and_std(values: Vector, counts: Vector) -> tuple[float, float]:
    mean = values @ counts / counts.sum()
    return mean, np.sqrt((values - mean) ** 2 @ counts / counts.sum())


def _match_moments(name: str, sample: CensoredSample) -> dict[str, Array]:
    x = sample.values
    mean, std = compute_mean_and_std(x, sample.counts)
    log_mean, log_std = compute_mean_and_std(np.log(x), sample.counts)
    ratio, margins = sqrt(6) / pi, np.array([1e-12, 0.1]) * (np.ptp(x) + 1e-3 * abs(mean))
    low, high = x.min() - margins, x.max() + margins
    starts: dict[str, Callable[[], tuple[Array | float, ...]]] = {
        "normal": lambda: (mean, std),
        "lognormal": lambda: (log_mean, log_std),
        "gumbel": lambda: (mean - np.euler_gamma * ratio * std, ratio * std),
        "weibull": lambda: (1 / (ratio * log_std), np.exp(log_mean + 0.45 * log_std)),
        "gamma": lambda: ((mean / std) ** 2, std**2 / mean),
        "exponential": lambda: (mean,),
        "beta": lambda: (2.0, 2.0),
        "uniform": lambda: (low, high),
        "triangular": lambda: (low, np.full(2, mean), high),
    }
    return dict(zip(NAMED_PARAMETERS[name], map(np.atleast_1d, starts[name]()), strict=True))


def _list_valid_shapes(name: str, fixed: Mapping[str, float]) -> dict[str, Array]:
    """Return those points of a grid of shape parameters that SciPy accepts."""
    names = scipy_family.get_family_parameters(name)[0]
    if not names:
        return {}
    grid = np.array([*product(*([fixed[n]] if n in fixed else _SHAPE_GRID for n in names))])
    with np.errstate(all="ignore"):
        low, _ = getattr(scipy.stats, name).support(*grid.T)
    grid = np.random.default_rng(0).permutation(grid[~np.isnan(low)])[:_MAX_GRID_SIZE]
    return dict(zip(names, grid.T, strict=True))


def _match_quantiles(family: Family, sample: CensoredSample) -> dict[str, Array]:
    """For each shape, match `loc` and `scale` to the quartiles, and to the extremes."""
    shapes = _list_valid_shapes(family.name, family.fixed)
    if family.is_discrete:
        return shapes
    tails = np.array([[0.25], [0.5 / sample.size]])
    ppf = getattr(scipy.stats, family.name).ppf
    low, high = ppf(tails, **shapes), ppf(1 - tails, **shapes)
    levels = np.append(tails, 1 - tails)
    quantiles = np.quantile(sample.values, levels, method="inverted_cdf", weights=sample.counts)
    x_low, x_high = quantiles.reshape(2, 2, 1)
    if "loc" in family.fixed:
        scale = (x_high - family.fixed["loc"]) / high
    else:
        scale = (x_high - x_low) / (high - low)
    loc = x_low - family.fixed.get("scale", scale) * low
    starts = shapes | {"loc": loc, "scale": scale}
    return {name: np.broadcast_to(value, low.shape).ravel() for name, value in starts.items()}
