"""D-efficiency of a design for a polynomial model."""

from collections.abc import Sequence

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.regression.polynomial_basis import Term, build_variables
from numeth_cli.arrays import Matrix


def compute_d_efficiency(factors: Sequence[Factor], coded: Matrix, terms: Sequence[Term]) -> float:
    """Return |XᵀX/n|^(1/p) for the runs `coded` (n, k): 1 for an orthogonal two-level design."""
    columns = []
    for variable in build_variables(factors):
        factor, column = factors[variable.factor], coded[:, variable.factor]
        if variable.level is not None:  # Helmert contrasts, scaled to 1 for a balanced design.
            index, level = np.rint(factor.to_natural(column)), variable.level
            column = (index == level) * level - 1.0 * (index < level)
            column *= np.sqrt(len(factor.levels) / (level * (level + 1)))
        columns.append(column)
    z = np.array(columns).T
    x = np.array([np.prod(z**term, axis=1) for term in terms]).T
    if np.linalg.matrix_rank(x) < len(terms):
        return 0.0
    return float(np.exp(np.linalg.slogdet(x.T @ x / len(x))[1] / len(terms)))
