"""Gauss quadrature rules for an input's distribution (Golub and Welsch, 1969)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numeth_cli.algorithms.probability.bounded import LogUniform
from numeth_cli.algorithms.probability.distribution import Distribution
from numeth_cli.algorithms.probability.families import Normal
from numeth_cli.algorithms.probability.polynomials import MAX_DEGREE, OrthonormalPolynomials
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.arrays import Matrix, Vector

MAX_POINTS = MAX_DEGREE
_MAX_TAIL_RATIO = 24  # The range of ±8 normal scores over that of ±2; 4 for a normal variable.


@dataclass(frozen=True)
class GaussRuleFamily:
    """The rules of every size for one distribution."""

    marginal: Distribution

    def compute_gauss_rule(self, points: int) -> tuple[Vector, Vector]:
        """Return nodes and weights, each (points,). A discrete marginal returns all its atoms."""
        marginal = self.marginal
        if marginal.discrete:
            values, weights = marginal.build_quadrature()
            return values[weights > 1e-20], weights[weights > 1e-20]
        if isinstance(marginal, Normal) or self._is_heavy_tailed:
            z, weights = np.polynomial.hermite_e.hermegauss(points)
            return marginal.from_normal(z), weights / weights.sum()
        # Golub and Welsch: the nodes are the eigenvalues of the recurrence's Jacobi matrix.
        a, b = np.array(self._polynomials.a[:points]), self._polynomials.b[: points - 1]
        nodes, vectors = np.linalg.eigh(np.diag(a - a[0]) + np.diag(b, -1))
        nodes[np.abs(nodes) < 1e-11 * self._polynomials.b[0]] = 0  # So that odd rules share it.
        nodes = np.exp(a[0] + nodes) if self._polynomials.log else a[0] + nodes
        return np.clip(nodes, *marginal.support), vectors[0] ** 2

    @cached_property
    def _polynomials(self) -> OrthonormalPolynomials:
        log = isinstance(self.marginal, LogUniform)
        return OrthonormalPolynomials.from_marginal(self.marginal, log=log)

    @cached_property
    def _is_heavy_tailed(self) -> bool:
        """Whether to use Gauss-Hermite in the normal score: polynomials in x may not converge."""
        far_low, low, high, far_high = self.marginal.from_normal(np.array([-8.0, -2, 2, 8]))
        return bool(far_high - far_low > _MAX_TAIL_RATIO * (high - low))


def build_rule_families(space: InputSpace) -> list[GaussRuleFamily]:
    """Return a family per column. Dependent columns use their independent normal variable."""
    dependent = set(space.transformed_columns)
    shared = {marginal: GaussRuleFamily(marginal) for marginal in space.marginals}
    standard = GaussRuleFamily(Normal(0, 1))
    return [standard if j in dependent else shared[m] for j, m in enumerate(space.marginals)]


def transform_nodes(space: InputSpace, nodes: Matrix) -> Matrix:
    """Map `nodes` (n, d) of `build_rule_families` to input values."""
    columns = space.transformed_columns
    return space.fill_transformed_columns(nodes.copy(), nodes[:, columns]) if columns else nodes
