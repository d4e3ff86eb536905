"""Random fields as inputs, against their covariance functions."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.spatial.distance import cdist

from numeth_cli.algorithms.probability.field_kernels import MaternKernel
from numeth_cli.algorithms.probability.karhunen_loeve import decompose_on_points, expand_on_box
from numeth_cli.errors import SpecError

STANDARD = {"dist": "normal", "mean": 0, "std": 1}
SMOOTH = {"kernel": "squared_exponential", "length": 0.5}
LINE = np.linspace(0, 1, 41)
ROD = """
parameters: {k: 1, resistivity: 1/k}
mesh: {interval: {x: [0, 1], cells: 40}}
conductivity: 1/resistivity
boundaries: {left: {dirichlet: 0}, right: {neumann: 1}}
outputs: {end: {point: 1}}
"""


def build_spec(study, field, formula="g[0]", **keys):
    inputs = {"g": STANDARD | {"field": field}} | keys.pop("inputs", {})
    return {
        "study": study,
        "seed": 1,
        "inputs": inputs,
        "model": {"expression": {"y": formula}},
    } | keys


def compute_smooth_covariance(x):
    return np.exp(-(np.subtract.outer(x, x) ** 2) / (2 * SMOOTH["length"] ** 2))


def test_exponential_eigenvalues_solve_the_transcendental_equation():
    kernel, c = MaternKernel(0.5), 1 / 0.4

    def compute_residual(w):
        return (w * w - c * c) * np.sin(2 * w) - 2 * c * w * np.cos(2 * w)

    brackets = [(k * np.pi / 2 + 1e-6, (k + 1) * np.pi / 2) for k in range(6)]
    roots = np.array([optimize.brentq(compute_residual, *bracket) for bracket in brackets])
    expected = 2 * c / (roots**2 + c**2)
    box = expand_on_box(kernel, (0.4,), ((1, 3),), None)
    assert box.spectrum.eigenvalues[:6] == pytest.approx(expected, rel=1e-5)
    spectrum, _ = decompose_on_points(kernel, np.array([0.4]), np.linspace(1, 3, 201)[None], None)
    assert spectrum.eigenvalues[:6] == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    ("smoothness", "lengths", "correlate"),
    [
        (0.5, (0.5, 0.1), lambda d: np.exp(-d)),
        (1.5, (0.4, 0.2), lambda d: (1 + 3**0.5 * d) * np.exp(-(3**0.5) * d)),
        (np.inf, (1.0, 0.6, 2.0), lambda d: np.exp(-d * d / 2)),
    ],
)
def test_truncation_biases_neither_points_nor_averages(smoothness, lengths, correlate):
    bounds = ((0, 1),) * len(lengths)
    expansion = expand_on_box(MaternKernel(smoothness), lengths, bounds, None)
    rng = np.random.default_rng(0)
    for width in (1, 0.1):
        points = width * rng.random((len(lengths), 400))
        basis = expansion.build_basis(points)
        covariance, expected = basis @ basis.T, correlate(cdist(*[points.T / lengths] * 2))
        assert np.diag(covariance) == pytest.approx(1)
        assert np.abs(covariance - expected).max() < 0.05
        assert covariance.mean() == pytest.approx(expected.mean(), rel=0.01)


def test_the_tensor_grid_gives_the_same_realization_as_the_basis():
    expansion = expand_on_box(MaternKernel(1.5), (0.2, 0.1), ((0, 1), (2, 3)), None)
    rng = np.random.default_rng(0)
    points, xi = (
        rng.random((2, 500)) + np.array([[0], [2]]),
        rng.standard_normal(expansion.coefficient_count),
    )
    assert len(expansion.frequencies)
    expected = expansion.build_basis(points) @ xi
    grids = expansion.synthesize_realization(xi)
    assert expansion.interpolate_realization(grids, points) == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("smoothness", [0.5, 1.5, 2.5])
def test_closed_form_kernels_match_the_bessel_form(smoothness):
    assert MaternKernel(smoothness)(3 * LINE) == pytest.approx(
        MaternKernel(smoothness + 1e-9)(3 * LINE)
    )


def test_points_from_a_table_have_the_marginal_and_a_length_for_each_axis(run_spec, write):
    write("nodes.csv", "id,X,Y\n7,0,0\n8,1,0\n9,0,1\n")
    field = {"kernel": "exponential", "length": [2, 0.5], "points": "nodes.csv"}
    inputs = {"g": {"dist": "lognormal", "log_mean": 0, "log_std": 1, "field": field}}
    spec = build_spec(
        "mc run", field, "log(g[0])*log(g)", inputs=inputs, sampler="sobol", samples=2**13
    )
    outcome = run_spec(spec, report=True)
    means = [outcome["outputs"][f"y[{i}]"]["mean"]["value"] for i in range(3)]
    assert means == pytest.approx(np.exp([0, -0.5, -2]), abs=0.01)
    assert outcome["distributions.g.mean"] == pytest.approx(np.exp(0.5))
    assert list((outcome.directory / "figures").glob("field-1-realizations*"))


def test_a_field_is_one_group_in_sensitivity(run_spec):
    field = SMOOTH | {"points": LINE.tolist()}
    outcome = run_spec(build_spec("mc sensitivity", field, "sum(g)/41 + a", inputs={"a": STANDARD}))
    variance = compute_smooth_covariance(LINE).mean()
    indices = {name: each["value"] for name, each in outcome["outputs.y.total"].items()}
    assert indices == pytest.approx(
        {"g": variance / (1 + variance), "a": 1 / (1 + variance)}, abs=0.01
    )


def test_a_budgeted_study_emulates_in_the_coefficients(run_spec):
    field = SMOOTH | {"points": "linspace(0, 1, 201)"}
    outcome = run_spec(
        build_spec(
            "mc run", field, "sum(g)/201", max_evaluations=16, samples=2**12, sampler="sobol"
        )
    )
    expected = compute_smooth_covariance(np.linspace(0, 1, 201)).mean() ** 0.5
    assert outcome["outputs.y.std.value"] == pytest.approx(expected, rel=0.01)


def test_form_gives_a_field_one_importance_factor(run_spec):
    keys = {"inputs": {"a": STANDARD}, "failure": "y > 9", "method": "form"}
    outcome = run_spec(
        build_spec("mc reliability", SMOOTH | {"points": [0, 0.2, 1]}, "2*g[1] + a", **keys)
    )
    assert outcome["probability.value"] == pytest.approx(stats.norm.sf(9 / 5**0.5), rel=1e-3)
    assert outcome["design_points"][0]["importance"] == pytest.approx({"g": 0.8, "a": 0.2}, 1e-3)


def test_a_field_sets_a_finite_element_parameter(run_spec, write):
    write("rod.yaml", ROD)
    inputs = {"k": {"dist": "lognormal", "log_mean": 0, "log_std": 0.3, "field": SMOOTH}}
    keys = {"method": "sparse_grid", "level": 2, "execution": {"workers": 1}}
    outcome = run_spec(
        {"study": "mc integrate", "inputs": inputs, "model": {"fem": "rod.yaml"}} | keys
    )
    # u(1) is the integral of 1/k.
    covariance = np.exp(0.09) * np.expm1(
        0.09 * compute_smooth_covariance((np.arange(200) + 0.5) / 200)
    )
    assert outcome["outputs.end.mean.value"] == pytest.approx(np.exp(0.045), rel=1e-3)
    assert outcome["outputs.end.variance.value"] == pytest.approx(covariance.mean(), rel=0.01)


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (SMOOTH, "needs `points`"),
        (SMOOTH | {"points": [1, 1]}, "positive extent"),
        (SMOOTH | {"points": [0, 1], "length": [1, 2]}, "2 values for 1 axes"),
        (SMOOTH | {"points": "linspace(0, 2000, 1100)"}, "at most one `length` apart"),
        (SMOOTH | {"points": [0, 1], "smoothness": 2}, "kernel: matern"),
    ],
)
def test_an_invalid_field_is_refused(run_spec, field, message):
    with pytest.raises(SpecError, match=message):
        run_spec(build_spec("mc run", field))
