"""Simplex-lattice and simplex-centroid designs, crossed with any process factors."""

from collections.abc import Sequence
from math import comb, prod

import numpy as np

from numeth_cli.algorithms.designs import classical, mixtures
from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.designs.mixtures import Mixture
from numeth_cli.algorithms.regression.polynomial_basis import build_variables
from numeth_cli.algorithms.regression.scheffe import MAX_DEGREE, enumerate_mixture_terms
from numeth_cli.arrays import Matrix
from numeth_cli.errors import SpecError
from numeth_cli.studies.common.designs import spec as specs
from numeth_cli.studies.common.designs.points import (
    DesignMatrix,
    decode_level_indices,
    require_design_memory,
)


def build_simplex_design(
    spec: specs.SimplexLattice | specs.SimplexCentroid, factors: Sequence[Factor], mixture: Mixture
) -> DesignMatrix:
    """The simplex is that of the pseudo-components, which start at the lower bounds."""
    q, is_lattice = len(mixture.columns), isinstance(spec, specs.SimplexLattice)
    vertices = mixture.from_pseudo_components(factors, np.eye(q)).diagonal()
    for j, vertex in zip(mixture.columns, vertices, strict=True):
        if vertex > factors[j].high * (1 + 1e-9):
            message = f"the upper bound of {factors[j].name} cuts off a corner of the simplex"
            raise SpecError(f"{message}: use `method: d_optimal`", "design.method")
    others = [j for j in range(len(factors)) if j not in mixture.columns]
    settings = [factors[j].list_settings(2) for j in others]
    degree = spec.degree if isinstance(spec, specs.SimplexLattice) else 2
    blend_count = comb(q + degree - 1, degree) if is_lattice else 2**q
    require_design_memory(blend_count * prod(map(len, settings)), len(factors))
    shares = (
        mixtures.build_simplex_lattice(q, degree)
        if is_lattice
        else mixtures.build_simplex_centroid(q)
    )
    if spec.check_blends:
        shares = np.vstack([shares, np.full(q, 1 / q), (np.eye(q) + 1 / q) / 2])
        shares = shares[np.sort(np.unique(shares.round(12), axis=0, return_index=True)[1])]
    indices = classical.build_full_factorial([len(shares), *map(len, settings)])
    x = np.empty((len(indices), len(factors)))
    blends = mixture.round_amounts(factors, mixture.from_pseudo_components(factors, shares))
    x[:, mixture.columns] = blends[indices[:, 0]]
    if others:
        x[:, others] = decode_level_indices(settings, indices[:, 1:])
    terms = enumerate_mixture_terms(factors, mixture, min(degree, MAX_DEGREE))
    two_level = [v for v, var in enumerate(build_variables(factors)) if var.factor in others]
    return DesignMatrix(x, terms=[term for term in terms if all(term[v] < 2 for v in two_level)])


def compute_central_blend(factors: Sequence[Factor], mixture: Mixture) -> Matrix:
    """Return the blend (1, q) within the bounds that is nearest to equal pseudo-components."""
    shares = np.full((1, len(mixture.columns)), 1 / len(mixture.columns))
    blend = mixture.project_blends(factors, mixture.from_pseudo_components(factors, shares))
    return mixture.round_amounts(factors, blend)
