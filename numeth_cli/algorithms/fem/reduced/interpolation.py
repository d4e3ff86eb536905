"""Affine approximation, to round-off, for a mesh that moves with one parameter.

Matrices and loads are analytic in a thickness or a radius. They are assembled at Chebyshev points,
and the leading singular vectors of their variation become terms of the expansion.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.reduced.affine import (
    AffineExpansion,
    AffineForm,
    AffineFunctional,
    NotAffineError,
)
from numeth_cli.arrays import Array, Vector

_DEGREES = (16, 32)
_TRUNCATION_TOLERANCE = 3e-12  # of the entries that vary
_POLYNOMIALS_KEY = "Chebyshev polynomials"  # in VariableValues; not a valid parameter name
_RANGE_MARGIN = 0.02  # relative to the sampled range
_MIN_LOW_FRACTION = 0.9  # of the smallest positive sample, which keeps the range positive
_COERCIVITY_STRIDE = 8  # between the Chebyshev points at which coercivity is estimated


@dataclass(frozen=True)
class ParameterRange:
    """A parameter's range mapped to [−1, 1]; logarithmically if positive, to resolve 1/x."""

    name: str
    low: float
    high: float

    @classmethod
    def from_samples(cls, name: str, values: Vector) -> ParameterRange:
        low, high = float(values.min()), float(values.max())
        margin = _RANGE_MARGIN * (high - low) or 1e-3 * abs(high) or 1e-9
        floor = _MIN_LOW_FRACTION * low if low > 0 else -np.inf
        return cls(name, max(low - margin, floor), high + margin)

    def contains_values(self, values: Vector) -> Array:
        return (self.low <= values) & (values <= self.high)

    def to_reference(self, x: Array) -> Array:
        transform = np.log if self.low > 0 else np.asarray
        low, high = transform(self.low), transform(self.high)
        return 2 * (transform(x) - low) / (high - low) - 1

    def from_reference(self, xi: float) -> float:
        fraction = (xi + 1) / 2
        if self.low > 0:
            return float(self.low * (self.high / self.low) ** fraction)
        return self.low + (self.high - self.low) * fraction


@dataclass(frozen=True, eq=False)
class _ChebyshevSeries:
    coefficients: Vector

    def __call__(self, values: VariableValues) -> Array:
        return values[_POLYNOMIALS_KEY] @ self.coefficients


def interpolate_affine_form(
    build_form: Callable[[float], AffineForm],
    parameter_range: ParameterRange,
    bound_coercivity: Callable[[float], float],
) -> AffineForm:
    """Interpolate `build_form` over the range. `bound_coercivity` is relative to the reference."""
    build_cached_form = cache(build_form)
    finest = np.cos(np.linspace(np.pi, 0, _DEGREES[-1] + 1))
    for degree in _DEGREES:
        nodes = finest[:: _DEGREES[-1] // degree]
        forms = [build_cached_form(parameter_range.from_reference(node)) for node in nodes.tolist()]
        try:
            interpolant = _interpolate_forms(forms, np.linalg.inv(chebvander(nodes, degree)))
        except NotAffineError:
            continue
        points = map(parameter_range.from_reference, finest[::_COERCIVITY_STRIDE].tolist())
        alpha = min(map(bound_coercivity, points))
        return _finalize_form(interpolant, forms[:: degree // 2], parameter_range, degree, alpha)
    raise NotAffineError


def _finalize_form(
    form: AffineForm,
    samples: Sequence[AffineForm],
    parameter_range: ParameterRange,
    degree: int,
    min_coercivity: float,
) -> AffineForm:
    def extend_values(values: VariableValues) -> VariableValues:
        xi = parameter_range.to_reference(values[parameter_range.name])
        return {**values, _POLYNOMIALS_KEY: chebvander(xi, degree)}

    def bound_coercivity(values: VariableValues, reference: VariableValues, count: int) -> Vector:
        bounds = [sample.bound_coercivity(values, reference, count) for sample in samples]
        return min_coercivity * np.min(bounds, axis=0)

    return replace(form, extend_values=extend_values, bound_coercivity=bound_coercivity)


def _interpolate_forms(forms: Sequence[AffineForm], to_series: Array) -> AffineForm:
    def interpolate_fields(owners: Sequence[object], *fields: str) -> list[AffineExpansion]:
        return [_interpolate_expansions([getattr(x, f) for x in owners], to_series) for f in fields]

    functionals = {
        name: AffineFunctional(*interpolate_fields([f.functionals[name] for f in forms], *vars(x)))
        for name, x in forms[0].functionals.items()
    }
    operator, load, lift = interpolate_fields(forms, "operator", "load", "lift")
    return replace(forms[0], operator=operator, load=load, lift=lift, functionals=functionals)


def _interpolate_expansions(
    expansions: Sequence[AffineExpansion], to_series: Array
) -> AffineExpansion:
    interpolant = AffineExpansion(expansions[0].size)
    if any(expansion.factors != expansions[0].factors for expansion in expansions):
        raise NotAffineError
    for index, factors in enumerate(expansions[0].factors):
        parts = np.array([expansion.parts[index] for expansion in expansions])
        varying_indices = np.flatnonzero(np.ptp(parts, axis=0))
        series = to_series @ parts[:, varying_indices]
        threshold = _TRUNCATION_TOLERANCE * np.linalg.norm(series[0])
        if np.linalg.norm(series[-2:]) > threshold:
            raise NotAffineError
        mean = parts[0].copy()
        mean[varying_indices] = series[0]
        interpolant.add_term(factors, mean)
        weights, singular_values, modes = np.linalg.svd(series[1:], full_matrices=False)
        for mode in np.flatnonzero(singular_values > threshold):
            part = np.zeros(interpolant.size)
            part[varying_indices] = singular_values[mode] * modes[mode]
            interpolant.add_term((*factors, _ChebyshevSeries(np.append(0, weights[:, mode]))), part)
    return interpolant
