import pytest


@pytest.fixture
def solve_solid(solve):
    """`fem solve` of elasticity, by default with E = 200 and ν = 0.3."""

    def solve_solid(**keys):
        defaults = {"physics": "elasticity", "youngs_modulus": 200, "poisson_ratio": 0.3}
        return solve(**defaults | {"estimate_error": False} | keys)

    return solve_solid
