"""The features, Gaussian processes and exhausted basins of Bayesian optimisation."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from numeth_cli.algorithms.optimization.domain import Domain
from numeth_cli.algorithms.surrogates.gp.fitting import (
    FittedGaussianProcess,
    GpOptions,
    fit_gaussian_process,
)
from numeth_cli.algorithms.surrogates.gp.process import GaussianProcess
from numeth_cli.algorithms.surrogates.gp.transforms import IDENTITY, AsinhTransform
from numeth_cli.arrays import Array, Indices, Matrix, Vector

# The asinh transform must lower the leave-one-out NLPD by this much, in nats per point.
_MIN_NLPD_IMPROVEMENT = 0.7
_RESELECTION_GROWTH = 1.5  # of the data, between selections of the kernel and the transform
_LINEAR_QUANTILE = 0.25  # the asinh transform is nearly linear up to this quantile of |y - centre|
_BASIN_TOLERANCE = 0.01  # a rise along a descent path, relative to the objective's range


@dataclass(frozen=True)
class FeatureEncoder:
    """Maps the unit cube to features: one column per number, and one-hot columns per category."""

    domain: Domain
    symmetry_group: Indices | None = None  # permutations of the variables, one per row

    def __call__(self, u: Matrix) -> Matrix:
        domain = self.domain
        if not domain.is_integer.any():
            return u
        x = domain.from_unit(u)
        ordered = np.where(domain.is_integer, domain.to_unit(x), u)[:, self._variable_indices]
        is_categorical = domain.is_categorical[self._variable_indices]
        return np.where(
            is_categorical, 0.5 * (x[:, self._variable_indices] == self._levels), ordered
        )

    @cached_property
    def symmetry(self) -> Indices | None:
        """The symmetry group as permutations of the features."""
        if self.symmetry_group is None:
            return None
        indices = self._variable_indices
        return np.searchsorted(indices, self.symmetry_group[:, indices]) + self._levels

    @cached_property
    def _variable_indices(self) -> Indices:
        counts = np.where(self.domain.is_categorical, self.domain.high + 1, 1).astype(int)
        return np.repeat(np.arange(counts.size), counts)

    @cached_property
    def _levels(self) -> Indices:
        indices = self._variable_indices
        return np.arange(indices.size) - np.searchsorted(indices, indices)


def fit_search_process(
    x: Matrix,
    y: Vector,
    symmetry: Indices | None,
    previous: FittedGaussianProcess | None = None,
    *,
    is_objective: bool,
) -> FittedGaussianProcess:
    """Fit `y` (n,) at the features `x` (n, d), with the asinh transform if it predicts better.

    The transform is centred on an objective's minimum, or on zero to preserve a constraint's sign.
    """
    options = GpOptions(warping=False, anova=False, symmetry=symmetry)
    centre = float(y.min()) if is_objective else 0.0
    sizes = np.abs(y - centre)
    width = float(np.quantile(sizes, _LINEAR_QUANTILE) + 1e-6 * sizes.max()) or 1.0
    asinh = AsinhTransform(centre, width)
    if previous is not None and len(y) < _RESELECTION_GROWTH * previous.last_search_size:
        transform = IDENTITY if previous.transform == IDENTITY else asinh
        return fit_gaussian_process(x, y, options, previous, transform=transform, search=False)
    identity_fit = fit_gaussian_process(x, y, options)
    quick_fit = fit_gaussian_process(x, y, replace(options, quick=True), transform=asinh)
    if quick_fit.loo_nlpd < identity_fit.loo_nlpd:  # Only then is a kernel search worth its cost.
        asinh_fit = fit_gaussian_process(x, y, options, transform=asinh)
        if identity_fit.loo_nlpd - asinh_fit.loo_nlpd > _MIN_NLPD_IMPROVEMENT:
            return asinh_fit
    return identity_fit


@dataclass(frozen=True)
class ExhaustedBasin:
    """A local minimum with negligible expected improvement, and the process at that step."""

    process: GaussianProcess
    minimizer: Vector
    objective_values: Vector

    def contains_points(
        self, u: Matrix, objective_values: Vector, features: FeatureEncoder
    ) -> Array:
        """Return whether the mean descends from each of `u` (n, d) to the minimiser or a copy."""
        group = features.symmetry_group
        copies = self.minimizer[None] if group is None else self.minimizer[group]
        nearest = copies[((copies**2).sum(axis=1) - 2 * u @ copies.T).argmin(axis=1)]
        paths = u[:, None] + np.linspace(0.2, 1, 5)[:, None] * (nearest - u)[:, None]
        path_means = self.process.mean(features(paths.reshape(-1, u.shape[1]))).reshape(len(u), -1)
        known_values = np.sort(self.objective_values)
        z = self.process.transform(known_values)
        start_values = np.interp(objective_values, known_values, z)
        increments = np.diff(np.column_stack([start_values, path_means]), axis=1)
        return increments.max(axis=1) < _BASIN_TOLERANCE * np.ptp(z)
