"""Continuous families by name, with their alternative parameterisations."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Any

from numeth_cli.algorithms.probability.bounded import Beta, Triangular, Uniform
from numeth_cli.algorithms.probability.distribution import (
    Distribution,
    require_condition,
    require_positive,
)
from numeth_cli.algorithms.probability.families import Gamma, Gumbel, LogNormal, Normal, Weibull
from numeth_cli.algorithms.probability.truncated import Truncated


def _build_exponential(mean: float, std: float | None = None) -> Distribution:
    """Return an exponential distribution, shifted to start at mean - std if `std` is given."""
    if std is None:
        require_positive(mean=mean)
        return Weibull(1.0, mean)
    require_positive(std=std)
    return Weibull(1.0, std, mean - std)


def _build_exponential_from_rate(rate: float) -> Distribution:
    require_positive(rate=rate)
    return Weibull(1.0, 1 / rate)


def _build_beta(alpha: float, beta: float, low: float = 0.0, high: float = 1.0) -> Distribution:
    return Beta(low, high, alpha, beta)


MOMENT_KEYS = ("mean", "std")
FAMILIES: dict[str, dict[tuple[str, ...], Any]] = {
    "normal": {MOMENT_KEYS: lambda mean, std: Normal(mean, std)},
    "lognormal": {MOMENT_KEYS: LogNormal.from_moments, ("log_mean", "log_std"): LogNormal},
    "gumbel": {MOMENT_KEYS: Gumbel.from_moments, ("location", "scale"): Gumbel},
    "weibull": {MOMENT_KEYS: Weibull.from_moments, ("shape", "scale"): Weibull},
    "gamma": {MOMENT_KEYS: Gamma.from_moments, ("shape", "scale"): Gamma},
    "exponential": {
        ("mean",): _build_exponential,
        MOMENT_KEYS: _build_exponential,
        ("rate",): _build_exponential_from_rate,
    },
    "beta": {MOMENT_KEYS: Beta.from_moments, ("alpha", "beta"): _build_beta},
    "uniform": {("low", "high"): Uniform},
    "triangular": {("low", "mode", "high"): Triangular},
}
_BOUNDED_FAMILIES = ("beta", "uniform", "triangular")


def build_named_distribution(family: str, parameters: Mapping[str, float]) -> Distribution:
    """Build `family` from a parameter set. `low` and `high` truncate an unbounded family."""
    own = {name: value for name, value in parameters.items() if name not in ("low", "high")}
    build: Callable[..., Distribution] = next(
        b for names, b in FAMILIES[family].items() if set(names) - {"low", "high"} == set(own)
    )
    if family in _BOUNDED_FAMILIES:
        return build(**parameters)
    low, high = parameters.get("low", -inf), parameters.get("high", inf)
    return truncate_distribution(build(**own), low, high)


def truncate_distribution(base: Distribution, low: float, high: float) -> Distribution:
    if low <= base.support[0] and high >= base.support[1]:
        return base
    require_condition(
        not base.discrete, "a discrete family cannot be truncated: use `dist: discrete`"
    )
    return Truncated(base, low, high)
