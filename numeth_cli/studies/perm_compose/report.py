"""The matrix table of `perm compose`."""

from dataclasses import replace
from functools import reduce

import numpy as np

from numeth_cli.algorithms.permutations.algebra import Permutation, to_permutation_matrix
from numeth_cli.results import Result
from numeth_cli.studies.common.permutations.report import build_matrices_table

_MAX_DISPLAYED_COLUMNS = 30


def add_matrix_product(result: Result, factors: list[Permutation], product: Permutation) -> Result:
    """Return `result` with a check of D(s)D(t) = D(st) by matrix multiplication."""
    matrices = {f"D(s{i})": to_permutation_matrix(p) for i, p in enumerate(factors, 1)}
    matrix_product = reduce(np.matmul, matrices.values())
    expected = to_permutation_matrix(product)
    holds = bool((matrix_product == expected).all())
    label = f"D({' '.join(f's{i}' for i in range(1, len(factors) + 1))})"
    is_displayable = (len(factors) + 1) * product.size <= _MAX_DISPLAYED_COLUMNS
    displayed = matrices | {label: expected} if is_displayable else {}
    note = f"{' '.join(matrices)} {'=' if holds else '≠'} {label}, by multiplying the matrices."
    table = build_matrices_table("Matrices of the factors", displayed, note)
    homomorphism = {"factors": list(matrices.values()), "product": matrix_product, "holds": holds}
    *tables, convention = result.tables
    values = result.values | {"homomorphism": homomorphism}
    return replace(result, values=values, tables=[*tables, table, convention])
