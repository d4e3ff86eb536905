from math import factorial, sqrt

import numpy as np
import pytest
from scipy.special import eval_hermitenorm

from numeth_cli.algorithms.probability.families import Normal
from numeth_cli.algorithms.probability.polynomials import OrthonormalPolynomials


def test_normal_marginal_gives_hermite_polynomials():
    z = np.linspace(-3, 3, 7)
    expected = np.array([eval_hermitenorm(k, z) / sqrt(factorial(k)) for k in range(9)])
    psi = OrthonormalPolynomials.from_marginal(Normal(5, 2))
    assert psi(5 + 2 * z, 8) == pytest.approx(expected, abs=1e-10)
