"""Copula families by name, parameterised by Kendall's tau."""

from collections.abc import Collection

import numpy as np

from numeth_cli.algorithms.probability.archimedean import (
    ArchimedeanCopula,
    ClaytonCopula,
    FrankCopula,
    GumbelCopula,
)
from numeth_cli.algorithms.probability.copulas import Copula, GaussianCopula, StudentCopula
from numeth_cli.algorithms.probability.distribution import require_condition
from numeth_cli.arrays import Matrix

ARCHIMEDEAN_FAMILIES: dict[str, type[ArchimedeanCopula]] = {
    "gumbel": GumbelCopula,
    "clayton": ClaytonCopula,
    "frank": FrankCopula,
}
DEFAULT_DOF = 4.0
MAX_ARCHIMEDEAN_DIMENSION = 100  # The coefficients of ψ⁽ᵐ⁾ grow like m!.
MAX_ARCHIMEDEAN_TAU = 0.99  # Frank's exp(θ) overflows above 0.994.
_MIN_TAU = 1e-9  # A smaller one is independence.


def build_copula(
    family: str,
    columns: list[int],
    tau: float | Matrix,
    *,
    dof: float = DEFAULT_DOF,
    reflected: Collection[int] = (),
) -> Copula:
    """Return the copula of `columns` with Kendall's `tau`. Raises ParameterError.

    `tau` holds for every pair; `gaussian` and `student_t` also take a matrix. The `reflected`
    columns have u replaced by 1 - u afterwards, which rotates the copula.
    """
    size = len(columns)
    signs = np.where(np.isin(columns, list(reflected)), -1.0, 1.0)
    if family not in ARCHIMEDEAN_FAMILIES or np.abs(tau).max() < _MIN_TAU:
        correlation = np.sin(np.pi / 2 * np.asarray(tau)) * np.outer(signs, signs)
        np.fill_diagonal(correlation, 1)
        require_condition(
            np.linalg.eigvalsh(correlation)[0] > 1e-12,
            f"`tau` is not attainable by {size} variables: the correlation matrix sin(pi*tau/2) "
            "is not positive definite",
        )
        gaussian = GaussianCopula.from_correlation(columns, correlation)
        return StudentCopula(columns, gaussian, dof) if family == "student_t" else gaussian
    require_condition(np.ndim(tau) == 0, f"{family} takes one `tau` for all pairs, not a matrix")
    require_condition(
        size <= MAX_ARCHIMEDEAN_DIMENSION,
        f"{family} takes at most {MAX_ARCHIMEDEAN_DIMENSION} variables, not {size}",
    )
    value = float(tau)
    if value < 0 and family == "frank" and size == 2:
        value, signs[1] = -value, -signs[1]
    require_condition(
        0 < value <= MAX_ARCHIMEDEAN_TAU,
        f"{family} needs `tau` between 0 and {MAX_ARCHIMEDEAN_TAU}, not {value:g}; for negative "
        "dependence, give a positive `tau` and list an input under `reflect`",
    )
    copula_class = ARCHIMEDEAN_FAMILIES[family]
    return copula_class(columns, copula_class.solve_theta(value), signs)
