import pytest

from numeth_cli.errors import SpecError

WEIGHTINGS = ["galerkin", "collocation", "least_squares"]
# Boundary conditions that exp(x) satisfies at x = 0 and x = 1.
ENDS = {
    "dirichlet": ({"dirichlet": 1}, {"dirichlet": "exp(1)"}),
    "neumann": ({"neumann": -1}, {"neumann": "2*exp(1)"}),
    "robin": ({"robin": {"h": 2, "ambient": 0.5}}, {"robin": {"h": 1, "ambient": "3*exp(1)"}}),
}


@pytest.fixture
def mwr(run_spec):
    return lambda **keys: run_spec({"study": "fem mwr", "mesh": {"interval": {"x": [0, 1]}}} | keys)


@pytest.mark.parametrize(
    ("weighting", "coefficient"),
    [("galerkin", 5 / 22), ("collocation", 2 / 9), ("least_squares", 65 / 282)],
)
def test_one_term_matches_closed_form(mwr, weighting, coefficient):
    """u = a x(1 − x) in −u″ + u = x."""
    result = mwr(
        reaction=1,
        source="x",
        boundaries={"all": {"dirichlet": 0}},
        terms=1,
        weighting=weighting,
        outputs={"middle": {"point": 0.5}},
    )
    assert result["outputs.middle"] == pytest.approx(coefficient / 4)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize(("basis", "error"), [("polynomial", 1e-12), ("sine", 2e-3)])
@pytest.mark.parametrize(
    ("left", "right"), [("dirichlet", "robin"), ("neumann", "neumann"), ("robin", "dirichlet")]
)
def test_thirty_terms_converge_for_all_boundary_conditions(
    mwr, left, right, basis, error, weighting
):
    result = mwr(
        conductivity="1 + x",
        reaction="2 + x",
        boundaries={"left": ENDS[left][0], "right": ENDS[right][1]},
        basis=basis,
        terms=30,
        weighting=weighting,
        exact="exp(x)",
    )
    assert result["errors.max"] < error
    assert result["condition_number"] < 1e3


def test_collocation_rejects_discontinuous_conductivity(mwr):
    with pytest.raises(SpecError, match="jumps"):
        mwr(conductivity="where(x < 0.4, 1, 2)", reaction=1, weighting="collocation")


def test_domain_outputs_of_a_parabola(mwr):
    outputs = {kind: {kind: "domain"} for kind in ("min", "max", "mean", "integral")}
    result = mwr(source=2, boundaries={"all": {"dirichlet": 0}}, outputs=outputs)
    expected = {"min": 0, "max": 1 / 4, "mean": 1 / 6, "integral": 1 / 6}
    assert result["outputs"] == pytest.approx(expected, abs=1e-9)
